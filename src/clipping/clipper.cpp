#include "src/clipping/clipper.h"

#include <ATen/ATen.h>

#include "src/clipping/clipped_sum.h"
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
  return parameters_.size() + (bounds_.releases_loss() ? 1 : 0) + (bounds_.counts() ? 1 : 0);
}

std::vector<double> Clipper::add_batch(const at::Tensor& losses, const at::Tensor& sum) {
  const model::Slots& slots = parameters_.slots();
  std::vector<Part> parts = example_gradients(losses, trace_layouts(losses, slots), slots, kept_);
  std::vector<double> norms =
      ClippedSum(slots, bounds_, sum).add_batch(std::move(parts), losses.detach());
  add_losses(losses, sum);
  return norms;
}

double Clipper::add_example(const at::Tensor& loss, const at::Tensor& sum) const {
  add_losses(loss, sum);
  return ClippedSum(parameters_.slots(), bounds_, sum)
      .add_example(compat::parameter_gradients(loss, at::ones_like(loss),
                                               model::parameters_of(parameters_.slots())),
                   loss.detach().to(sum.device()));
}

void Clipper::add_losses(const at::Tensor& losses, const at::Tensor& sum) const {
  if (bounds_.releases_loss()) {
    sum[parameters_.size()].add_(bounds_.scaled_sum_of(losses.detach()).to(sum.device()));
  }
}

std::optional<double> Clipper::private_loss_in(const at::Tensor& noisy_mean) const {
  if (!bounds_.releases_loss()) {
    return std::nullopt;
  }
  return bounds_.unscaled_loss(noisy_mean[parameters_.size()].item<double>());
}

void Clipper::adapt(const at::Tensor& noisy_mean) {
  if (bounds_.counts()) {
    bounds_.adapt(noisy_mean[-1].item<double>());
  }
}

}  // namespace shoal::clipping
