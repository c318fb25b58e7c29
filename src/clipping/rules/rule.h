#pragma once

#include <functional>
#include <initializer_list>
#include <memory>
#include <span>
#include <string>
#include <unordered_map>

#include "src/clipping/graph/operation.h"
#include "src/clipping/terms/term.h"

namespace shoal::clipping {

// What shoal knows of one kind of backward node.
struct Rule {
  // The layout of each input. Inputs past the end of the result are shared.
  std::function<Layouts(const Operation&)> layouts;
  // Given the output's gradient, each example's gradient of every shared input that needs one, at
  // that input's position. Without it, a shared input is unsupported.
  std::function<Terms(const Operation&, const at::Tensor& gradient, const Backend&)> gradients;
  // Instead of `layouts`, for a node with several results: it gets all that a gradient reaches.
  std::function<Layouts(std::span<const Operation>)> joint_layouts;
  // Only a gradient's own path through the node can show whether the layouts hold.
  bool is_guess = false;
  bool from_user = false;
};

// Rules by the names of their nodes.
class RuleTable {
 public:
  void add(std::initializer_list<std::string> names, Rule rule);
  std::shared_ptr<const Rule> find(const std::string& name) const;

 private:
  std::unordered_map<std::string, std::shared_ptr<const Rule>> rules_;
};

// Throws Unsupported if nothing can be said of the node.
std::shared_ptr<const Rule> find_rule(const Operation& operation);
// For a node that has no built-in rule. It replaces an earlier one of that name.
void add_user_rule(const std::string& name, Rule rule);

// The gradient of a shared operand: for each example, the sum over its rows of `first` x `second`.
// Both are [rows, width], or [groups, rows, width] in a batched product.
TermPtr outer_products(const Operation& operation, const at::Tensor& first,
                       const at::Tensor& second, const Backend& backend);

// One for each file in this directory.
void add_bag_rules(RuleTable& table);
void add_convolution_rules(RuleTable& table);
void add_dimension_rules(RuleTable& table);
void add_elementwise_rules(RuleTable& table);
void add_indexing_rules(RuleTable& table);
void add_joining_rules(RuleTable& table);
void add_leading_dimension_rules(RuleTable& table);
void add_normalization_rules(RuleTable& table);
void add_product_rules(RuleTable& table);
void add_recurrence_rules(RuleTable& table);
void add_view_rules(RuleTable& table);
// For a custom autograd function.
Rule guessing_rule();

}  // namespace shoal::clipping
