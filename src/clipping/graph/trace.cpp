#include "src/clipping/graph/trace.h"

#include <algorithm>
#include <ranges>
#include <unordered_map>

#include "src/clipping/graph/strided.h"
#include "src/compat/saved_layers.h"
#include "src/compat/saved_views.h"
#include "src/compat/tensors.h"

namespace shoal::clipping {
namespace {

// Replayed gradients are kept for every example. Past this many values, that is too much memory.
constexpr std::int64_t kMostReplayedValues = std::int64_t{1} << 28;
constexpr std::int64_t kCostlyReplayedValues = std::int64_t{1} << 22;

// A product of a parameter and something without a gradient looks like a shared value, but that
// something may be the batch itself.
bool may_multiply_data(Node node) {
  // For each product, its first factor among the node's inputs.
  static const std::unordered_map<std::string, std::size_t> products{
      {"AddbmmBackward0", 1},  {"AddmmBackward0", 1},      {"AddmvBackward0", 1},
      {"BaddbmmBackward0", 1}, {"BmmBackward0", 0},        {"ConvolutionBackward0", 0},
      {"DotBackward0", 0},     {"MmBackward0", 0},         {"MkldnnRnnLayerBackward0", 0},
      {"MvBackward0", 0},      {"SparseAddmmBackward0", 1}};
  const auto product = products.find(node.name());
  return product != products.end() &&
         !(node.input(product->second).node && node.input(product->second + 1).node);
}

Layouts layouts_of_all_inputs(const Rule& rule, std::span<const Operation> results) {
  Layouts layouts = rule.joint_layouts ? rule.joint_layouts(results) : rule.layouts(results[0]);
  layouts.resize(results[0].inputs.size());
  return layouts;
}

class Tracer {
 public:
  Tracer(const at::Tensor& losses, const Slots& slots) : slots_(slots), examples_(losses.numel()) {
    for (std::size_t slot = 0; slot < slots.size(); ++slot) {
      slot_of_leaf_.emplace(compat::identity_of(slots[slot].parameter), slot);
    }
    trace_.graph = compat::Graph(losses);
    const Edge root = trace_.graph.root();
    const auto& nodes = trace_.graph.nodes();
    for (const Node node : nodes) {
      mark_if_live(node);
    }
    if (!is_live(root)) {
      return;
    }
    assign(root, {Layout::owned, Owners::even(examples_)});
    for (const Node node : std::views::reverse(nodes)) {
      visit(node);
    }
    if (replayed_values_ * examples_ > kMostReplayedValues) {
      throw Unsupported(trace_.costly_replay,
                        "computes weights from parameters that are too large to hold a gradient "
                        "for each example of a physical batch");
    }
    if (replayed_values_ * examples_ < kCostlyReplayedValues) {
      trace_.costly_replay = {};
    }
    if (trace_.sites.empty() && !trace_.guesses.empty()) {
      throw Unsupported(trace_.guesses[0].node, "is the only way to any parameter");
    }
  }

  Trace take() { return std::move(trace_); }

 private:
  struct Known {
    // For each output; empty if no gradient reaches it.
    c10::SmallVector<std::optional<Layout>, 2> layouts;
    bool replayed = false;
    bool behind_number = false;
  };

  std::optional<std::size_t> slot_of(Node node) const {
    const at::Tensor leaf = node.leaf();
    const auto found = slot_of_leaf_.find(compat::identity_of(leaf));
    return found == slot_of_leaf_.end() ? std::nullopt : std::optional(found->second);
  }

  bool is_live(const Edge& edge) const { return live_.contains(edge.node); }

  bool has_live_input(Node node) const {
    for (std::size_t input = 0, count = node.input_count(); input < count; ++input) {
      if (is_live(node.input(input))) {
        return true;
      }
    }
    return false;
  }

  // A custom function is live whatever its inputs, as it may reach parameters by itself.
  void mark_if_live(Node node) {
    if (has_live_input(node) || slot_of(node) || !node.is_builtin()) {
      live_[node].layouts.resize(node.output_count());
    }
  }

  void assign(const Edge& edge, Layout layout) {
    if (layout.kind == Layout::broadcast) {
      layout.kind = Layout::shared;
    }
    auto& known = live_.at(edge.node).layouts[edge.output];
    if (known && *known != layout) {
      const bool both_owned = known->kind == Layout::owned && layout.kind == Layout::owned;
      const auto merged = both_owned ? known->owners.merged(layout.owners) : std::nullopt;
      if (!merged) {
        throw Unsupported(edge.node, "has a result that is used with the examples in two places");
      }
      layout.owners = *merged;
    }
    known = layout;
  }

  void visit(Node node) {
    const auto found = live_.find(node);
    if (found == live_.end()) {
      return;
    }
    const Known& known = found->second;
    const auto count = [&](Layout::Kind kind) {
      return std::ranges::count_if(
          known.layouts, [&](const auto& layout) { return layout && layout->kind == kind; });
    };
    const bool owned = count(Layout::owned) != 0;
    const bool shared = count(Layout::shared) != 0;
    if (!owned && !shared) {
      return;
    }
    if (node.has_gradient_hooks()) {
      throw Unsupported(node, "has a gradient hook");
    }
    if (owned && shared) {
      throw Unsupported(node, "has both per-example and shared results");
    }
    if (shared) {
      visit_shared(node, known);
    } else if (const auto slot = slot_of(node)) {
      throw Unsupported("parameter '" + slots_[*slot].name + "' has a row for each example");
    } else {
      visit_owned(node, known);
    }
  }

  void visit_shared(Node node, const Known& known) {
    if (!node.is_builtin() || may_multiply_data(node)) {
      throw Unsupported(node, "makes a value that all examples share from what may be data");
    }
    const auto slot = slot_of(node);
    if (slot && known.replayed) {
      trace_.replayed_slots.push_back(*slot);
      replayed_values_ += slots_[*slot].parameter.numel();
    }
    if (slot && known.behind_number) {
      trace_.slots_behind_numbers.push_back(*slot);
    }
    for (std::size_t input = 0, count = node.input_count(); input < count; ++input) {
      const Edge edge = node.input(input);
      if (!is_live(edge)) {
        continue;
      }
      assign(edge, {Layout::shared});
      live_.at(edge.node).replayed |= known.replayed;
      live_.at(edge.node).behind_number |= known.behind_number;
    }
  }

  void visit_owned(Node node, const Known& known) {
    std::vector<std::optional<Shape>> inputs(node.input_count());
    for (std::size_t input = 0; input < inputs.size(); ++input) {
      const Edge edge = node.input(input);
      if (is_live(edge)) {
        inputs[input] = edge.shape();
      }
      if (inputs[input] && c10::multiply_integers(*inputs[input]) == 0) {
        inputs[input].reset();
      }
      if (edge.node && !inputs[input]) {
        trace_.dead_ends.emplace_back(node, input);
      }
    }
    std::vector<Operation> results;
    for (std::uint32_t output = 0; output < known.layouts.size(); ++output) {
      if (known.layouts[output]) {
        results.push_back({node, examples_, node.output(output).shape(),
                           known.layouts[output]->owners, inputs, output});
      }
    }
    if (const auto in_place = compat::saved_in_place(node)) {
      visit_in_place(node, *in_place, results[0]);
      return;
    }
    for (const Operation& operation : results) {
      const auto rule = find_rule(operation);
      const bool is_joint = static_cast<bool>(rule->joint_layouts);
      const Layouts layouts = layouts_of_all_inputs(
          *rule, is_joint ? std::span<const Operation>(results) : std::span(&operation, 1));
      if (operation.output_number != 0 && has_cut(operation, layouts)) {
        operation.refuse("has several results");
      }
      if (rule->is_guess) {
        note_guess(results, layouts);
      }
      record({node, operation, rule}, layouts);
      if (is_joint) {
        return;
      }
    }
  }

  void note_guess(const std::vector<Operation>& results, const Layouts& layouts) {
    const Operation& first = results[0];
    Guess guess{first.node};
    guess.outputs.resize(first.node.output_count());
    guess.inputs.resize(layouts.size());
    for (const Operation& result : results) {
      guess.outputs[result.output_number] = result.axis();
    }
    for (std::size_t input = 0; input < layouts.size(); ++input) {
      if (first.needs(input)) {
        guess.inputs[input] =
            Operation{first.node, examples_, *first.inputs[input], layouts[input].owners}.axis();
      }
    }
    trace_.guesses.push_back(std::move(guess));
  }

  void visit_in_place(Node node, const compat::SavedInPlace& in_place, const Operation& on_base) {
    if (!in_place.operation || !in_place.operation.is_builtin()) {
      on_base.refuse("works in place on a view, with a custom function or without strides");
    }
    Operation on_view{in_place.operation, examples_, Shape(in_place.view.sizes),
                      owners_of_view(on_base, in_place.base, in_place.view), on_base.inputs};
    on_view.inputs[0] = on_view.output;
    const auto rule = find_rule(on_view);
    Layouts layouts = layouts_of_all_inputs(*rule, {&on_view, 1});
    on_view.refuse_if_mixing(layouts.at(0) != Layout{Layout::owned, on_view.owners});
    layouts[0] = {Layout::owned, on_base.owners};
    on_view.inputs[0] = on_base.inputs[0];
    for (std::size_t input = 0; input < on_view.inputs.size(); ++input) {
      if (on_view.needs(input) && layouts.at(input).kind == Layout::shared) {
        on_view.refuse("takes a parameter while it works in place on a view");
      }
    }
    record({node, std::move(on_view), rule}, layouts);
  }

  static bool has_cut(const Operation& operation, const Layouts& layouts) {
    for (std::size_t input = 0; input < operation.inputs.size(); ++input) {
      if (operation.needs(input) && layouts.at(input).kind != Layout::owned) {
        return true;
      }
    }
    return false;
  }

  void record(Site site, const Layouts& layouts) {
    const Operation& operation = site.operation;
    trace_.has_user_rule |= site.rule->from_user;
    for (std::size_t input = 0; input < operation.inputs.size(); ++input) {
      if (!operation.needs(input)) {
        continue;
      }
      const Layout& layout = layouts[input];
      if (layout.kind == Layout::shared && !site.rule->gradients) {
        operation.refuse("has no rule for an input that all examples share");
      }
      if (layout.kind == Layout::owned && layout.owners.is_nobody()) {
        trace_.dead_ends.emplace_back(site.node, input);
        continue;
      }
      const Edge edge = site.node.input(input);
      assign(edge, layout);
      if (layout.kind != Layout::owned) {
        site.cuts.push_back(cut_at(input, layout.kind, edge));
      }
    }
    if (site.cuts.empty()) {
      return;
    }
    const at::TensorOptions result = site.node.output(0).options();
    if (result.layout() != at::kStrided || result.device() != slots_[0].parameter.device() ||
        at::isComplexType(result.dtype().toScalarType())) {
      operation.refuse("has a result that is sparse, complex or on another device");
    }
    trace_.sites.push_back(std::move(site));
  }

  std::optional<SlotView> parameter_behind(const ViewOfEdge& source) const {
    const auto slot = slot_of(source.base.node);
    return slot ? std::optional(SlotView{*slot, source.view}) : std::nullopt;
  }

  Cut cut_at(std::size_t input, Layout::Kind kind, const Edge& edge) {
    const ViewOfEdge source = follow_views(edge);
    Cut cut{input, kind, edge, parameter_behind(source)};
    const auto embedding = compat::saved_embedding(source.base.node);
    if (embedding && !embedding->scales_by_frequency) {
      cut.parameter = parameter_behind(follow_views(source.base.node.input(0)));
      if (cut.parameter) {
        cut.lookup = source;
      }
    }
    if (!cut.parameter && is_one_number(edge)) {
      live_.at(edge.node).behind_number = true;
    } else if (!cut.parameter) {
      live_.at(edge.node).replayed = true;
      if (const auto size = c10::multiply_integers(edge.shape()); size > largest_replayed_) {
        largest_replayed_ = size;
        trace_.costly_replay = source.base.node;
      }
    }
    return cut;
  }

  const Slots& slots_;
  std::int64_t examples_;
  std::unordered_map<const void*, std::size_t> slot_of_leaf_;
  // The nodes that lead to a trainable parameter.
  std::unordered_map<Node, Known, Node::Hash> live_;
  std::int64_t replayed_values_ = 0;
  std::int64_t largest_replayed_ = 0;
  Trace trace_;
};

}  // namespace

Trace trace_layouts(const at::Tensor& losses, const Slots& slots) {
  return losses.requires_grad() ? Tracer(losses, slots).take() : Trace{};
}

}  // namespace shoal::clipping
