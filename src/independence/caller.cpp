#include "src/independence/caller.h"

#include <ATen/ATen.h>

#include "privacy/base/require.h"
#include "shoal/privacy/errors.h"

namespace shoal::independence {

Task<> Caller::turn() {
  // The last call may have ended in an error that the step went on from.
  state_.end_call();
  co_await calls_.turn();
}

Task<at::Tensor> Caller::losses_of(at::Tensor indices) {
  state_.begin_call();
  // The loss function may change its argument in place.
  at::Tensor losses = co_await calls_.losses_of(indices.clone());
  co_return validated(std::move(losses), indices.numel());
}

at::Tensor Caller::validated(at::Tensor losses, std::int64_t examples) {
  // A squeeze() that is harmless on a batch leaves a scalar of one example.
  if (losses.defined() && losses.dim() == 0 && examples == 1 && seen_vector_of_losses_) {
    losses = losses.unsqueeze(0);
  }
  if (!losses.defined() || losses.dim() != 1 || losses.size(0) != examples) {
    // No length is given, as the size of a batch is secret.
    const std::string got = !losses.defined()   ? "nothing"
                            : losses.dim() == 0 ? "a scalar"
                            : losses.dim() == 1
                                ? "another number of losses"
                                : detail::text("a tensor of ", losses.dim(), " dimensions");
    throw PrivacyError(
        "The loss function must return one loss per given index, in a "
        "one-dimensional tensor, but it returned " +
        got +
        ". Compute the losses of exactly those examples with reduction=\"none\", "
        "and reduce any other dimension within each example.");
  }
  seen_vector_of_losses_ = seen_vector_of_losses_ || examples > 1;
  seen_gradient_ = seen_gradient_ || losses.requires_grad();
  detail::require(losses.is_floating_point(),
                  "The losses must be real floating-point numbers, got ", losses.scalar_type());
  detail::require(seen_gradient_ || examples == 1,
                  "The losses have no gradient. Compute them from the model's parameters, outside "
                  "no_grad and inference mode, and without detaching them.");
  return losses;
}

}  // namespace shoal::independence
