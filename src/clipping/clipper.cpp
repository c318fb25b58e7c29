#include "src/clipping/clipper.h"

#include <ATen/ATen.h>

#include <algorithm>
#include <unordered_set>

#include "privacy/base/require.h"
#include "src/clipping/bounds.h"
#include "src/clipping/clipped_sum.h"
#include "src/independence/inspector.h"

namespace shoal::clipping {
namespace {

Slots trainable_slots(const Model& model) {
  Slots slots;
  std::unordered_set<const c10::TensorImpl*> seen;
  std::int64_t offset = 0;
  for (const auto& [name, parameter] : model.parameters) {
    if (!parameter.defined() || !parameter.requires_grad() ||
        !seen.insert(parameter.unsafeGetTensorImpl()).second) {
      continue;
    }
    detail::require(
        parameter.is_leaf() && parameter.is_floating_point() && parameter.layout() == at::kStrided,
        "Parameter '", name,
        "' must be a dense leaf tensor of real numbers. Convert it or freeze it.");
    detail::require(slots.empty() || parameter.device() == slots[0].parameter.device(),
                    "Parameter '", name, "' is on ", parameter.device(),
                    ", unlike those before it. Move all trainable parameters to one device.");
    slots.push_back({name, parameter, offset});
    offset += parameter.numel();
  }
  detail::require(offset > 0,
                  "The model has no trainable parameter. Set requires_grad on at least one.");
  return slots;
}

Model without_absent_parameters(Model model) {
  std::erase_if(model.parameters, [](const auto& named) { return !named.second.defined(); });
  return model;
}

}  // namespace

struct Clipper::State {
  State(Model of, const ClipperOptions& options)
      : model(without_absent_parameters(std::move(of))),
        slots(trainable_slots(model)),
        bounds(options.clipping, options.clip_norm, options.adaptive, slots, model.parameters),
        inspector(model, slots, options.planned_steps),
        method(options.method),
        on_graph(method != ClippingMethod::one_at_a_time) {
    for (const auto& [name, parameter] : model.parameters) {
      trainable.push_back(parameter.requires_grad());
    }
  }

  // Returns whether this batch may be clipped from the graph.
  bool check(const LossFunction& loss_fn, const at::Tensor& indices) {
    const Clearance clearance = inspector.check(loss_fn, indices, bounds.smallest());
    if (method == ClippingMethod::one_at_a_time) {
      return false;
    }
    if (clearance.obstacle) {
      leave_graph(*clearance.obstacle);
    } else if (clearance.settled) {
      on_graph = true;
    }
    return on_graph && clearance.settled;
  }

  // Until the next check.
  void leave_graph(const std::string& obstacle) {
    if (method == ClippingMethod::graph) {
      throw PrivacyError("clipping_method is 'graph', but " + obstacle +
                         ". Use 'auto', which then clips one example at a time.");
    }
    on_graph = false;
    if (std::exchange(warned, true)) {
      return;
    }
    warn("Clipping one example at a time, which is exact but slow, because " + obstacle +
         ". Set clipping_method to 'one_at_a_time' to accept that, or register a rule.");
  }

  BatchDiagnostics from_graph(const LossFunction& loss_fn, const at::Tensor& indices,
                              const ClippedSum& sum) {
    BatchDiagnostics diagnostics;
    std::vector<Part> parts;
    inspector.train(loss_fn, indices, [&](const at::Tensor& losses) {
      parts = example_gradients(losses, trace_layouts(losses, slots), slots);
      diagnostics.losses = losses.detach();
    });
    diagnostics.norms =
        at::tensor(sum.add_batch(std::move(parts), diagnostics.losses), at::kDouble);
    return diagnostics;
  }

  BatchDiagnostics one_at_a_time(const LossFunction& loss_fn, const at::Tensor& indices,
                                 const ClippedSum& sum) {
    const Tensors parameters = parameters_of(slots);
    Tensors losses;
    std::vector<double> norms;
    for (const at::Tensor& index : indices.split(1)) {
      inspector.train(loss_fn, index, [&](const at::Tensor& loss) {
        losses.push_back(loss.detach().to(slots[0].parameter.device()));
        norms.push_back(sum.add_example(parameter_gradients(loss, at::ones_like(loss), parameters),
                                        losses.back()));
      });
    }
    return {at::cat(losses), at::tensor(norms, at::kDouble)};
  }

  Model model;
  Slots slots;
  Bounds bounds;
  Inspector inspector;
  ClippingMethod method;
  // For each of the model's parameters, at construction.
  std::vector<bool> trainable;
  bool on_graph;
  bool warned = false;
};

Clipper::Clipper(Model model, const ClipperOptions& options)
    : state_(std::make_unique<State>(std::move(model), options)) {}

Clipper::~Clipper() = default;

const std::vector<Slot>& Clipper::slots() const {
  return state_->slots;
}

std::int64_t Clipper::sum_size() const {
  const Slot& last = state_->slots.back();
  return last.offset + last.parameter.numel() + (state_->bounds.counts() ? 1 : 0);
}

at::TensorOptions Clipper::sum_options() const {
  const bool any_double = std::ranges::any_of(
      state_->slots, [](const Slot& slot) { return slot.parameter.scalar_type() == at::kDouble; });
  return at::device(state_->slots[0].parameter.device())
      .dtype(any_double ? at::kDouble : at::kFloat);
}

double Clipper::sensitivity() const {
  return state_->bounds.sensitivity();
}

void Clipper::begin_step(std::int64_t step) {
  for (std::size_t i = 0; i < state_->trainable.size(); ++i) {
    const auto& [name, parameter] = state_->model.parameters[i];
    if (parameter.requires_grad() != state_->trainable[i]) {
      throw PrivacyError("Parameter '" + name + "' was " +
                         (state_->trainable[i] ? "frozen" : "unfrozen") +
                         " after the engine was made. Set requires_grad before making the engine; "
                         "to hold a parameter still for a while, set its learning rate to 0.");
    }
  }
  state_->inspector.begin_step(step);
}

BatchDiagnostics Clipper::accumulate(const LossFunction& loss_fn, const at::Tensor& indices,
                                     const at::Tensor& sum) {
  State& state = *state_;
  const ClippedSum clipped(state.slots, state.bounds, sum);
  // One example has nothing to mix with, and needs no trace.
  if (indices.numel() == 1) {
    return state.one_at_a_time(loss_fn, indices, clipped);
  }

  const bool checked = state.inspector.check_is_due();
  std::optional<BatchDiagnostics> diagnostics;
  if (checked ? state.check(loss_fn, indices) : state.on_graph) {
    try {
      diagnostics = state.from_graph(loss_fn, indices, clipped);
    } catch (const Unsupported& obstacle) {
      // The model has taken a new path, which may be one to refuse.
      if (!checked) {
        state.check(loss_fn, indices);
      }
      state.leave_graph(obstacle.what());
    }
  }
  if (!diagnostics) {
    diagnostics = state.one_at_a_time(loss_fn, indices, clipped);
  }
  // A buffer has changed that did not before.
  if (!checked && state.inspector.check_is_due()) {
    state.check(loss_fn, indices);
  }
  return *diagnostics;
}

void Clipper::end_step(const at::Tensor& noisy_mean) {
  state_->inspector.end_step();
  if (state_->bounds.counts()) {
    state_->bounds.adapt(noisy_mean[-1].item<double>());
  }
}

bool Clipper::checking() const {
  return state_->inspector.checking();
}

ClippingMethod Clipper::last_method() const {
  return state_->on_graph ? ClippingMethod::graph : ClippingMethod::one_at_a_time;
}

double Clipper::clip_norm() const {
  return state_->bounds.clip_norm();
}

void Clipper::restore_clip_norm(double clip_norm) {
  state_->bounds.restore(clip_norm);
}

std::string Clipper::description() const {
  return state_->bounds.description();
}

}  // namespace shoal::clipping
