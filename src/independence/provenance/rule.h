#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/core/ivalue.h>

#include <functional>
#include <initializer_list>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "src/compat/interception.h"
#include "src/independence/provenance/sorted_rows.h"
#include "src/independence/provenance/tags.h"

namespace shoal::provenance {

// A tensor whose values an operator reads.
struct Input {
  // Of the argument. The tensors of a list share it.
  std::string_view name;
  at::Tensor tensor;
  // With the tensor's rank.
  Tags tags;
};

// How an operator treats rows that were sorted.
enum class Order { row_by_row, reads_by_index, writes_by_index, is_heeded };

// One result of an operator that has run, and all that went into it.
struct Operands {
  const compat::Operator& op;
  std::span<const c10::IValue> arguments;
  // In the order of the arguments.
  std::span<const Input> inputs;
  const at::Tensor& output;
  // Among the operator's results.
  std::size_t output_number;
  std::span<const c10::IValue> results;
  Join& join;
  // The dataset's size.
  std::int64_t records;
  Sorting& sorting;

  // None if there is no such argument.
  const c10::IValue& argument(std::string_view name) const;
  // Null if that argument is no tensor.
  const Input* find(std::string_view name) const;
  const Input& first() const { return inputs.front(); }
  // The dimensions of the first input in the argument `dim` or `dims`; all of them if none is
  // named.
  Shape dims() const;
  // The join of all that the operator read, which is right for any operator.
  Tag everything() const;
};

// What provenance knows of one operator.
struct Rule {
  // The output's tags, in any shape that broadcasts to it. Throws c10::Error for an overload that
  // it does not fit, which then counts as an operator without a rule.
  std::function<Tags(const Operands&)> tags;
  // Only the shape and type of `self` are used.
  bool ignores_self = false;
  // In its in-place form, `self` is overwritten without being read.
  bool overwrites_self = false;
  // Other overloads of this name call other operators, which are followed instead.
  bool only_if_primitive = false;
  Order order = Order::row_by_row;
  // `tags` holds for sparse tensors too.
  bool takes_sparse = false;
};

// Rules by the names of their operators. An in-place form has the rule of the plain one.
class RuleTable {
 public:
  void add(std::initializer_list<const char*> names, const Rule& rule);
  const Rule* find(const std::string& name) const;

 private:
  std::unordered_map<std::string, Rule> rules_;
};

// Null if there is none.
const Rule* find_rule(const compat::Operator& op);
// For a call with a sparse tensor.
const Rule* find_sparse_rule(const compat::Operator& op);

// Each output element depends on the inputs' elements that broadcast to it.
Tags elementwise(const Operands& operands);
// bias + left @ right, alone or batched. `right` may be a vector.
Tags multiplied(const Operands& operands);
// The tags of each index of `dim`, as a vector.
Tags per_index(const Tags& tags, std::int64_t dim, Join& join);

inline std::int64_t wrapped(std::int64_t dim, std::int64_t rank) {
  return dim < 0 ? dim + rank : dim;
}

// One for each file of rules.
void add_dimension_rules(RuleTable& table);
void add_elementwise_rules(RuleTable& table);
void add_indexing_rules(RuleTable& table);
void add_layer_rules(RuleTable& table);
void add_recurrent_rules(RuleTable& table);
void add_sorting_rules(RuleTable& table);
void add_sparse_rules(RuleTable& table);

}  // namespace shoal::provenance
