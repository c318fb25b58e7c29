#pragma once

#include <cstdint>
#include <vector>

#include "shoal/clipping.h"
#include "src/clipping/backends/choice.h"
#include "src/clipping/bounds.h"
#include "src/clipping/clipped_batch.h"
#include "src/clipping/kept_memory.h"
#include "src/model/parameters.h"

namespace shoal::clipping {

// Adds each example's clipped gradient to the sum. It takes for granted that each loss depends
// on its own example alone.
class Clipper {
 public:
  // Throws std::invalid_argument for bounds that do not fit.
  Clipper(const model::Parameters& parameters, Clipping kind, const ClipNorm& clip_norm,
          const AdaptiveClipping& adaptive, const std::optional<PrivateLoss>& private_loss);

  // Fits the bounds to the slots, if those have changed. Throws as the constructor does.
  void follow_slots();

  // The length of the flat sum: its slots, then any private loss, then adaptive clipping's count.
  std::int64_t sum_size() const;

  // Each of these uses up the graph.

  // For at least two examples, with one backward pass. It neither waits for the device nor changes
  // `sum`, until add_batch() gets the result. Throws Unsupported if the graph cannot give each
  // example's gradient.
  std::unique_ptr<ClippedBatch> clip_batch(const at::Tensor& losses, Witness& witness,
                                           const model::Sum& sum, compat::HostTransfer& transfer);
  BatchFigures add_example(const at::Tensor& loss, const model::Sum& sum) const;

  BatchFigures add_batch(ClippedBatch& batch, const model::Sum& sum) const;

  // Both take the released sum, noised and divided by the plan's batch size. Call them in this
  // order, as the loss was scaled by the bound.
  std::optional<double> private_loss_in(const at::Tensor& noisy_mean) const;
  // Moves an adaptive bound.
  void adapt(const at::Tensor& noisy_mean);

  const Bounds& bounds() const { return bounds_; }
  void restore_clip_norm(double clip_norm) { bounds_.restore(clip_norm); }

 private:
  bool holds_whole_gradient() const;
  double add_whole_example(const at::Tensor& loss, const model::Sum& sum) const;
  void add_losses(const std::vector<double>& losses, const model::Sum& sum) const;

  const model::Parameters& parameters_;
  std::int64_t fingerprint_;
  ClipNorm clip_norm_;
  Bounds bounds_;
  BackendChoice backends_;
  KeptMemory kept_;
};

}  // namespace shoal::clipping
