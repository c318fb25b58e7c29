#include "src/clipping/graph/trace.h"

#include <algorithm>
#include <ranges>
#include <unordered_set>

#include "src/clipping/graph/strided.h"
#include "src/compat/nodes.h"

namespace shoal::clipping {
namespace {

// Replayed gradients are kept for every example. Past this many values, that is too much memory.
constexpr std::int64_t kMostReplayedValues = std::int64_t{1} << 28;

// A product of a parameter and something without a gradient looks like a shared value, but that
// something may be the batch itself.
bool may_multiply_data(const Node& node) {
  // For each product, its first factor among the node's inputs.
  static const std::unordered_map<std::string, std::size_t> products{
      {"AddbmmBackward0", 1},  {"AddmmBackward0", 1}, {"AddmvBackward0", 1},
      {"BaddbmmBackward0", 1}, {"BmmBackward0", 0},   {"ConvolutionBackward0", 0},
      {"DotBackward0", 0},     {"MmBackward0", 0},    {"MkldnnRnnLayerBackward0", 0},
      {"MvBackward0", 0}};
  const auto product = products.find(node.name());
  return product != products.end() && !(node.next_edge(product->second).is_valid() &&
                                        node.next_edge(product->second + 1).is_valid());
}

Layouts layouts_of_all_inputs(const Rule& rule, const Operation& operation) {
  Layouts layouts = rule.layouts(operation);
  layouts.resize(operation.inputs.size());
  return layouts;
}

class Tracer {
 public:
  Tracer(const at::Tensor& losses, const Slots& slots) : slots_(slots), examples_(losses.numel()) {
    for (std::size_t slot = 0; slot < slots.size(); ++slot) {
      slot_of_leaf_.emplace(slots[slot].parameter.unsafeGetTensorImpl(), slot);
    }
    const Edge root = edge_of(losses);
    const auto nodes = nodes_below(root.function);
    for (const auto& node : nodes) {
      mark_if_live(*node);
    }
    if (!is_live(root)) {
      return;
    }
    assign(root, {Layout::owned, 1});
    for (const auto& node : std::views::reverse(nodes)) {
      visit(node);
    }
    if (replayed_values_ * examples_ > kMostReplayedValues) {
      throw Unsupported(
          "the weights that are computed from parameters are too large to hold a gradient for each "
          "example of a physical batch");
    }
  }

  Trace take() { return std::move(trace_); }

 private:
  struct Known {
    // For each output; empty if no gradient reaches it.
    c10::SmallVector<std::optional<Layout>, 2> layouts;
    bool replayed = false;
  };

  std::optional<std::size_t> slot_of(const Node& node) const {
    const at::Tensor leaf = leaf_of(node);
    const auto found = slot_of_leaf_.find(leaf.unsafeGetTensorImpl());
    return found == slot_of_leaf_.end() ? std::nullopt : std::optional(found->second);
  }

  bool is_live(const Edge& edge) const { return live_.contains(edge.function.get()); }

  // A custom function is live whatever its inputs, as it may reach parameters by itself.
  void mark_if_live(const Node& node) {
    if (std::ranges::any_of(node.next_edges(), [&](const Edge& edge) { return is_live(edge); }) ||
        slot_of(node) || !is_builtin(node)) {
      live_[&node].layouts.resize(node.num_inputs());
    }
  }

  void assign(const Edge& edge, Layout layout) {
    if (layout.kind == Layout::broadcast) {
      layout.kind = Layout::shared;
    }
    auto& known = live_.at(edge.function.get()).layouts[edge.input_nr];
    if (known && *known != layout) {
      throw Unsupported("the result of " + edge.function->name() +
                        " is used with the examples in two different places");
    }
    known = layout;
  }

  void visit(const NodePtr& node) {
    const auto found = live_.find(node.get());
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
    if (has_gradient_hooks(*node)) {
      throw Unsupported(node->name() + " has a gradient hook");
    }
    if (owned && shared) {
      throw Unsupported(node->name() + " has both per-example and shared results");
    }
    if (shared) {
      visit_shared(*node, known.replayed);
    } else if (const auto slot = slot_of(*node)) {
      throw Unsupported("parameter '" + slots_[*slot].name + "' has a row for each example");
    } else {
      visit_owned(node, known);
    }
  }

  void visit_shared(const Node& node, bool replayed) {
    if (!is_builtin(node) || may_multiply_data(node)) {
      throw Unsupported(node.name() +
                        " makes a value that all examples share from what may be data");
    }
    if (const auto slot = slot_of(node); slot && replayed) {
      trace_.replayed_slots.push_back(*slot);
      replayed_values_ += slots_[*slot].parameter.numel();
    }
    for (const Edge& edge : node.next_edges()) {
      if (!is_live(edge)) {
        continue;
      }
      assign(edge, {Layout::shared});
      live_.at(edge.function.get()).replayed |= replayed;
    }
  }

  void visit_owned(const NodePtr& node, const Known& known) {
    std::vector<std::optional<Shape>> inputs(node->num_outputs());
    for (std::size_t input = 0; input < inputs.size(); ++input) {
      const Edge& edge = node->next_edge(input);
      if (is_live(edge)) {
        inputs[input] = shape_of(edge);
      }
      if (inputs[input] && c10::multiply_integers(*inputs[input]) == 0) {
        inputs[input].reset();
      }
      if (edge.is_valid() && !inputs[input]) {
        trace_.dead_ends.emplace_back(node, input);
      }
    }
    for (std::uint32_t output = 0; output < known.layouts.size(); ++output) {
      if (!known.layouts[output]) {
        continue;
      }
      Operation operation{*node, examples_, shape_of(Edge(node, output)),
                          known.layouts[output]->inner, inputs};
      if (auto* in_place = dynamic_cast<torch::autograd::CopySlices*>(node.get())) {
        visit_in_place(node, *in_place, operation);
      } else {
        const auto rule = find_rule(operation);
        const Layouts layouts = layouts_of_all_inputs(*rule, operation);
        if (output != 0 && has_cut(operation, layouts)) {
          operation.refuse("has several results");
        }
        record({node, std::move(operation), rule}, layouts);
      }
    }
  }

  void visit_in_place(const NodePtr& node, const torch::autograd::CopySlices& copy,
                      const Operation& on_base) {
    if (copy.view_fn || !copy.fn) {
      on_base.refuse("works on a view that strides do not describe");
    }
    const std::int64_t inner =
        inner_in_same_memory(on_base, {copy.base.sizes(), copy.base.strides()},
                             {copy.view.sizes(), copy.view.strides(),
                              copy.view.storage_offset() - copy.base.storage_offset()});
    Operation on_view{*copy.fn, examples_, Shape(copy.view.sizes()), inner, on_base.inputs};
    on_view.inputs[0] = on_view.output;
    const auto rule = find_rule(on_view);
    Layouts layouts = layouts_of_all_inputs(*rule, on_view);
    on_view.refuse_if_mixing(layouts.at(0) != Layout{Layout::owned, inner});
    layouts[0] = {Layout::owned, on_base.inner};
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
      const Layout layout = layouts[input];
      if (layout.kind == Layout::shared && !site.rule->gradients) {
        operation.refuse("has no rule for an input that all examples share");
      }
      const Edge& edge = site.node->next_edge(input);
      assign(edge, layout);
      if (layout.kind != Layout::owned) {
        site.cuts.push_back(cut_at(input, layout.kind, edge));
      }
    }
    if (site.cuts.empty()) {
      return;
    }
    const auto& result = site.node->input_metadata(0);
    if (result.layout() != at::kStrided || result.device() != slots_[0].parameter.device() ||
        at::isComplexType(result.dtype().toScalarType())) {
      operation.refuse("has a result that is sparse, complex or on another device");
    }
    trace_.sites.push_back(std::move(site));
  }

  std::optional<SlotView> parameter_behind(const ViewOfEdge& source) const {
    const auto slot = slot_of(*source.base.function);
    return slot ? std::optional(SlotView{*slot, source.view}) : std::nullopt;
  }

  Cut cut_at(std::size_t input, Layout::Kind kind, const Edge& edge) {
    const ViewOfEdge source = follow_views(edge);
    Cut cut{input, kind, edge, parameter_behind(source)};
    const auto* embedding = dynamic_cast<ops::EmbeddingBackward0*>(source.base.function.get());
    if (embedding != nullptr && !embedding->scale_grad_by_freq) {
      cut.parameter = parameter_behind(follow_views(embedding->next_edge(0)));
      if (cut.parameter) {
        cut.lookup = source;
      }
    }
    if (!cut.parameter) {
      live_.at(edge.function.get()).replayed = true;
    }
    return cut;
  }

  const Slots& slots_;
  std::int64_t examples_;
  std::unordered_map<const c10::TensorImpl*, std::size_t> slot_of_leaf_;
  // The nodes that lead to a trainable parameter.
  std::unordered_map<const Node*, Known> live_;
  std::int64_t replayed_values_ = 0;
  Trace trace_;
};

}  // namespace

Trace trace_layouts(const at::Tensor& losses, const Slots& slots) {
  return losses.requires_grad() ? Tracer(losses, slots).take() : Trace{};
}

}  // namespace shoal::clipping
