#pragma once

#include <memory>
#include <vector>

#include "src/clipping/bounds.h"
#include "src/clipping/example_gradients.h"
#include "src/clipping/weigher.h"
#include "src/compat/device.h"
#include "src/model/sum.h"

namespace shoal::clipping {

// One value for each example of a physical batch. Not covered by the guarantee.
struct BatchFigures {
  std::vector<double> losses;
  // Before clipping.
  std::vector<double> norms;
};

// A batch's gradients, with the weights that scale them to their bounds. An example whose loss or
// gradient is not finite adds nothing, and its norm is NaN.
class ClippedBatch {
 public:
  // Runs the backward pass, which uses up the graph, and does not wait for the device. What the
  // host must know goes by `transfer`. `trace` is that of `losses`.
  ClippedBatch(const at::Tensor& losses, const Trace& trace, Witness& witness, const Slots& slots,
               const Bounds& bounds, std::unique_ptr<const Backend> backend, model::Sum sum,
               KeptMemory& kept, compat::HostTransfer& transfer);
  ClippedBatch(const ClippedBatch&) = delete;
  ClippedBatch& operator=(const ClippedBatch&) = delete;
  ~ClippedBatch();

  // Adds the gradients and the votes. Call it once.
  BatchFigures add_to_sum();

 private:
  // Finds the weights, from two NormTally's totals. Returns [3, examples]: each squared norm,
  // whether that can be relied on, and whether the example is within its bounds once it is scaled.
  at::Tensor weigh(const at::Tensor& fine_norms, const at::Tensor& coarse_norms);
  // Adds their squared norms to `fine_norms`.
  void measure_late_parts(const Weigher& weigher, const at::Tensor& fine_norms,
                          const at::Tensor& coarse_norms);
  at::Tensor is_within_bounds_after_scaling(const at::Tensor& fine_norms);
  double add_alone(std::int64_t example, at::ScalarType type) const;
  bool has_coarse_part() const;

  const Bounds& bounds_;
  std::unique_ptr<const Backend> backend_;
  model::Sum sum_;
  std::int64_t examples_;
  compat::StreamOrder streams_;
  std::vector<Part> parts_;
  // By group.
  std::vector<Weights> weights_;
  at::Tensor all_weights_;
  compat::HostTransfer::Ticket losses_;
  compat::HostTransfer::Ticket verdicts_;
};

}  // namespace shoal::clipping
