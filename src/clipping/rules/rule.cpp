#include "src/clipping/rules/rule.h"

#include <mutex>

#include "privacy/base/require.h"

namespace shoal::clipping {
namespace {

const RuleTable& builtin_rules() {
  static const RuleTable rules = [] {
    RuleTable table;
    add_bag_rules(table);
    add_convolution_rules(table);
    add_dimension_rules(table);
    add_elementwise_rules(table);
    add_indexing_rules(table);
    add_joining_rules(table);
    add_leading_dimension_rules(table);
    add_normalization_rules(table);
    add_product_rules(table);
    add_recurrence_rules(table);
    add_view_rules(table);
    return table;
  }();
  return rules;
}

struct UserRules {
  std::mutex mutex;
  RuleTable table;
};

// Never destroyed: a rule may hold Python objects, which must not outlive the interpreter's end.
UserRules& user_rules() {
  static auto* const rules = new UserRules;
  return *rules;
}

}  // namespace

void RuleTable::add(std::initializer_list<std::string> names, Rule rule) {
  const auto shared = std::make_shared<const Rule>(std::move(rule));
  for (const auto& name : names) {
    rules_[name] = shared;
  }
}

std::shared_ptr<const Rule> RuleTable::find(const std::string& name) const {
  const auto found = rules_.find(name);
  return found == rules_.end() ? nullptr : found->second;
}

std::shared_ptr<const Rule> find_rule(const Operation& operation) {
  const std::string name = operation.node.name();
  if (auto rule = builtin_rules().find(name); rule && operation.node.is_builtin()) {
    return rule;
  }
  const std::scoped_lock lock(user_rules().mutex);
  if (auto rule = user_rules().table.find(name)) {
    return rule;
  }
  static const auto guessing = std::make_shared<const Rule>(guessing_rule());
  static const auto for_one_example =
      std::make_shared<const Rule>(Rule{std::mem_fn(&Operation::all_of_sole_owner)});
  if (!operation.node.is_builtin()) {
    return guessing;
  }
  if (operation.owners.is_sole()) {
    return for_one_example;
  }
  operation.refuse("has no clipping rule");
}

void add_user_rule(const std::string& name, Rule rule) {
  detail::require(!builtin_rules().find(name), "'", name,
                  "' has a built-in rule, which cannot be replaced. Wrap the operation in an "
                  "autograd function of your own, and register a rule for that.");
  rule.from_user = true;
  // Destroyed after the lock is released, as that may wait for Python.
  std::shared_ptr<const Rule> replaced;
  const std::scoped_lock lock(user_rules().mutex);
  replaced = user_rules().table.find(name);
  user_rules().table.add({name}, std::move(rule));
}

}  // namespace shoal::clipping
