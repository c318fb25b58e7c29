#include "src/clipping/clipper.h"

#include <ATen/ATen.h>

#include <algorithm>
#include <cmath>

#include "src/clipping/clipped_example.h"
#include "src/clipping/streamed_example.h"
#include "src/compat/autograd.h"

namespace shoal::clipping {

Clipper::Clipper(const model::Parameters& parameters, Clipping kind, const ClipNorm& clip_norm,
                 const AdaptiveClipping& adaptive, const std::optional<PrivateLoss>& private_loss)
    : parameters_(parameters),
      fingerprint_(parameters.fingerprint()),
      clip_norm_(clip_norm),
      bounds_(kind, clip_norm, adaptive, private_loss, parameters.slots(), parameters.all()) {}

void Clipper::follow_slots() {
  if (fingerprint_ != parameters_.fingerprint()) {
    bounds_ = bounds_.for_slots(clip_norm_, parameters_.slots(), parameters_.all());
    fingerprint_ = parameters_.fingerprint();
  }
}

std::int64_t Clipper::sum_size() const {
  return parameters_.flat_size() + (bounds_.releases_loss() ? 1 : 0) + (bounds_.counts() ? 1 : 0);
}

std::unique_ptr<ClippedBatch> Clipper::clip_batch(const at::Tensor& losses, Witness& witness,
                                                  const model::Sum& sum,
                                                  compat::HostTransfer& transfer) {
  const model::Slots& slots = parameters_.slots();
  return std::make_unique<ClippedBatch>(losses, trace_layouts(losses, slots), witness, slots,
                                        bounds_, backends_.for_device(sum.device()), sum, kept_,
                                        transfer);
}

BatchFigures Clipper::add_batch(ClippedBatch& batch, const model::Sum& sum) const {
  BatchFigures figures = batch.add_to_sum();
  add_losses(figures.losses, sum);
  return figures;
}

BatchFigures Clipper::add_example(const at::Tensor& loss, const model::Sum& sum) const {
  BatchFigures figures{compat::HostTransfer().add(loss.detach()).values(), {NAN}};
  add_losses(figures.losses, sum);
  if (std::isfinite(figures.losses[0])) {
    figures.norms[0] = holds_whole_gradient()
                           ? add_whole_example(loss, sum)
                           : add_streamed_example(loss, parameters_.slots(), bounds_, sum);
  }
  return figures;
}

// Only if it is no more than twice as large as a window, which a rank must hold anyway.
bool Clipper::holds_whole_gradient() const {
  return parameters_.size() <= 2 * std::ranges::max(parameters_.window_sizes());
}

double Clipper::add_whole_example(const at::Tensor& loss, const model::Sum& sum) const {
  const model::Slots& slots = parameters_.slots();
  const Tensors gradients =
      compat::parameter_gradients(loss, at::ones_like(loss), model::parameters_of(slots));
  std::vector<Part> parts;
  for (std::size_t slot = 0; slot < slots.size(); ++slot) {
    if (gradients[slot].defined()) {
      View place = View::whole(gradients[slot].sizes());
      place.offset = slots[slot].offset;
      parts.push_back({bounds_.group_of(slot),
                       dense_term(gradients[slot].unsqueeze(0)),
                       {place},
                       slots[slot].window});
    }
  }
  sort_by_window(parts);
  const Backend& backend = plain_backend(sum.device());
  const auto as_it_is = [&](const Part& part, at::ScalarType type) {
    return part.term->dense(backend, 0, 1, type)[0];
  };
  return add_clipped_example(parts, as_it_is, sum.scalar_type(), bounds_, backend, sum);
}

void Clipper::add_losses(const std::vector<double>& losses, const model::Sum& sum) const {
  if (bounds_.releases_loss()) {
    sum.flat()[parameters_.flat_size()].add_(bounds_.scaled_sum_of(losses));
  }
}

std::optional<double> Clipper::private_loss_in(const at::Tensor& noisy_mean) const {
  if (!bounds_.releases_loss()) {
    return std::nullopt;
  }
  return bounds_.unscaled_loss(noisy_mean[parameters_.flat_size()].item<double>());
}

void Clipper::adapt(const at::Tensor& noisy_mean) {
  if (bounds_.counts()) {
    bounds_.adapt(noisy_mean[-1].item<double>());
  }
}

}  // namespace shoal::clipping
