#include "src/independence/caller.h"

#include <ATen/ATen.h>

#include "privacy/base/require.h"
#include "shoal/privacy/errors.h"

namespace shoal::independence {

Task<> Caller::turn() {
  // The last call may have ended in an error that the step went on from.
  end_call();
  co_await calls_.turn();
}

Task<Answer> Caller::answer_for(at::Tensor indices) {
  const std::int64_t examples = indices.numel();
  provenance::Tracker::Options options;
  options.examples = examples;
  options.records = records_;
  options.current_line = model_.current_line;
  options.is_in_gradient_scaler = model_.is_in_gradient_scaler;
  options.is_in_model = [this](const at::Tensor& tensor) { return state_.is_own_memory(tensor); };
  options.before_write = [this](const at::Tensor& tensor) { state_.before_write(tensor); };
  const auto tracker = std::make_shared<provenance::Tracker>(std::move(options));
  // The loss function may change its argument in place.
  indices = indices.clone();
  tracker->own(indices, provenance::Tags::numbered(provenance::Tag::record, examples, 0, 1));

  Answer answer;
  followed_all_ = false;
  state_.begin_call();
  passes_.begin_pass();
  try {
    const compat::Interception following(tracker);
    answer.losses = co_await calls_.losses_of(std::move(indices));
  } catch (...) {
    passes_.throw_any_refusal();
    throw;
  }
  answer.losses = validated(std::move(answer.losses), examples);
  answer.findings = tracker->judge(answer.losses);
  if (answer.findings.scaled_losses) {
    throw PrivacyError(
        "The losses were multiplied by GradScaler.scale(). Clipping would take that factor out of "
        "the gradients, and the scaler would then divide by it again. Return the losses unscaled, "
        "and use bfloat16 autocast, which needs no scaler.");
  }
  followed_all_ = answer.findings.values_left.empty();
  witness_.follow_with(tracker);
  co_return answer;
}

model::CallEffects Caller::end_call() {
  witness_.follow_with(nullptr);
  end_pass();
  return state_.end_call(/*keep_caches=*/std::exchange(followed_all_, false));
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
        "and reduce any other dimension within each example. The `.loss` of a transformers "
        "model is a mean over the batch: pass its logits to shoal.language_model_loss instead.");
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
