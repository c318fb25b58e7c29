#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "shoal/clipping.h"
#include "shoal/model.h"
#include "shoal/privacy/errors.h"
#include "src/model/slot.h"

namespace shoal::clipping {

struct ClipperOptions {
  ClipNorm clip_norm;
  Clipping clipping = Clipping::flat;
  ClippingMethod method = ClippingMethod::automatic;
  AdaptiveClipping adaptive;
  // The checks also run in the last of these, so that no run ends long after its last check.
  std::int64_t planned_steps = 0;
};

// The model lets examples affect one another, or keeps statistics of them.
class UnsafeModel : public PrivacyError {
 public:
  UnsafeModel(const std::string& message, bool voids_earlier_steps)
      : PrivacyError(message), voids_earlier_steps_(voids_earlier_steps) {}

  // Whether steps already released may have had the same fault.
  bool voids_earlier_steps() const { return voids_earlier_steps_; }

 private:
  bool voids_earlier_steps_;
};

// One value for each example of a physical batch. Not covered by the guarantee.
struct BatchDiagnostics {
  at::Tensor losses;
  at::Tensor norms;  // before clipping, in double
};

// Adds each example's clipped gradient to a flat sum, and checks that the model allows that.
class Clipper {
 public:
  Clipper(Model model, const ClipperOptions& options);
  Clipper(const Clipper&) = delete;
  Clipper& operator=(const Clipper&) = delete;
  ~Clipper();

  // The parameters that were trainable at construction, each once.
  const std::vector<Slot>& slots() const;
  // The length of the flat sum: the slots, and after them adaptive clipping's scaled count.
  std::int64_t sum_size() const;
  // The flat sum's device and type: float32, or float64 if any parameter is.
  at::TensorOptions sum_options() const;
  // The most that one example can add to the whole flat sum in this step, in the L2 norm.
  double sensitivity() const;

  // Call on every attempt at a step, also when this rank's share is empty. `step` decides whether
  // the checks are due. Refuses a model whose set of trainable parameters has changed.
  void begin_step(std::int64_t step);
  // Adds one physical batch, which is not empty, to `sum`. If it throws, `sum` is to be discarded.
  BatchDiagnostics accumulate(const LossFunction& loss_fn, const at::Tensor& indices,
                              const at::Tensor& sum);
  // Call with the released sum, noised and divided by the plan's batch size.
  void end_step(const at::Tensor& noisy_mean);

  // Whether the loss function is being called for a check.
  bool checking() const;
  // `graph` or `one_at_a_time`; before the first batch, the one that will be tried.
  ClippingMethod last_method() const;

  // The bound on the gradient. Only adaptive clipping changes it, and a checkpoint keeps it.
  double clip_norm() const;
  void restore_clip_norm(double clip_norm);
  // The options in one line that is equal on two ranks only if they clip alike.
  std::string description() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace shoal::clipping
