#include "src/independence/provenance/rule.h"

#include <algorithm>
#include <numeric>

namespace shoal::provenance {

const c10::IValue& Operands::argument(std::string_view name) const {
  static const c10::IValue none;
  const auto found = std::ranges::find(op.arguments, name, &compat::Operator::Argument::name);
  return found == op.arguments.end() ? none : arguments[found - op.arguments.begin()];
}

const Input* Operands::find(std::string_view name) const {
  const auto found = std::ranges::find(inputs, name, &Input::name);
  return found == inputs.end() ? nullptr : &*found;
}

Shape Operands::dims() const {
  const std::int64_t rank = first().tags.rank();
  const c10::IValue& named = argument("dim").isNone() ? argument("dims") : argument("dim");
  Shape dims = named.isNone()  ? Shape()
               : named.isInt() ? Shape{named.toInt()}
                               : named.toDimVector();
  if (dims.empty() || rank == 0) {
    dims.resize(rank);
    std::iota(dims.begin(), dims.end(), 0);
  }
  for (std::int64_t& dim : dims) {
    dim = wrapped(dim, rank);
  }
  return dims;
}

Tag Operands::everything() const {
  Tag all;
  for (const Input& input : inputs) {
    all = join(all, input.tags.joined(join));
  }
  return all;
}

void RuleTable::add(std::initializer_list<const char*> names, const Rule& rule) {
  for (const char* name : names) {
    rules_[name] = rule;
  }
}

const Rule* RuleTable::find(const std::string& name) const {
  auto found = rules_.find(name);
  if (found == rules_.end() && name.ends_with('_')) {
    found = rules_.find(name.substr(0, name.size() - 1));
  }
  return found == rules_.end() ? nullptr : &found->second;
}

const Rule* find_rule(const compat::Operator& op) {
  static const RuleTable rules = [] {
    RuleTable table;
    add_dimension_rules(table);
    add_elementwise_rules(table);
    add_indexing_rules(table);
    add_layer_rules(table);
    add_recurrent_rules(table);
    add_sorting_rules(table);
    return table;
  }();
  static const Rule pointwise{elementwise};
  const Rule* named = rules.find(op.name);
  return named == nullptr && op.pointwise ? &pointwise : named;
}

const Rule* find_sparse_rule(const compat::Operator& op) {
  static const RuleTable rules = [] {
    RuleTable table;
    add_sparse_rules(table);
    return table;
  }();
  if (const Rule* own = rules.find(op.name)) {
    return own;
  }
  const Rule* usual = find_rule(op);
  return usual != nullptr && usual->takes_sparse ? usual : nullptr;
}

}  // namespace shoal::provenance
