#include "src/federated/client.h"

#include <ATen/ATen.h>
#include <torch/autograd.h>

#include <map>
#include <unordered_set>

#include "privacy/base/require.h"
#include "shoal/privacy/errors.h"
#include "src/compat/tensors.h"

namespace shoal::detail {

ClientTrainer::ClientTrainer(Model model, std::int64_t clients, double learning_rate,
                             std::int64_t steps)
    : model_(std::move(model)),
      watch_(model_, clients),
      learning_rate_(learning_rate),
      steps_(steps) {
  require_positive("local_learning_rate", learning_rate);
  require(steps >= 1, "local_steps must be at least 1, got ", steps);
  std::unordered_set<const void*> seen;
  for (const auto& [name, parameter] : model_.parameters) {
    if (parameter.defined() && parameter.requires_grad() &&
        seen.insert(compat::identity_of(parameter)).second) {
      require(parameter.is_floating_point(), "parameter ", name, " must be real");
      trainable_.push_back(parameter);
      size_ += parameter.numel();
      if (parameter.scalar_type() == at::kDouble) {
        flat_options_ = flat_options_.dtype(at::kDouble);
      }
    } else if (parameter.defined() && !parameter.requires_grad()) {
      frozen_.emplace_back(name, parameter);
    }
  }
  require(size_ > 0, "the model has no trainable parameter");
  flat_options_ = flat_options_.device(trainable_.front().device());
}

ClientTrainer::Result ClientTrainer::train(std::int64_t client, const ClientLossFunction& loss_fn,
                                           const at::Tensor& correction) {
  frozen_copies_.update(frozen_, model::BufferCopies::Watches::trusted);
  NamedTensors buffers = model_.buffers();
  std::erase_if(buffers, [](const auto& entry) { return !entry.second.defined(); });
  watch_.begin_client(client, buffers);
  for (auto& [name, buffer] : buffers) {
    buffer = buffer.detach().clone();
  }
  std::vector<at::Tensor> weights;
  weights.reserve(trainable_.size());
  for (const at::Tensor& parameter : trainable_) {
    weights.push_back(parameter.detach().clone());
  }

  at::Tensor gradient_sum = at::zeros({size_}, flat_options_);
  at::Tensor change;
  try {
    const at::AutoGradMode with_gradients(true);
    for (std::int64_t step = 0; step < steps_; ++step) {
      const at::Tensor gradient = gradient_of(watch_.follow([&] { return loss_fn(client, step); }));
      gradient_sum += gradient;
      move_by(correction.defined() ? gradient + correction : gradient, -learning_rate_);
    }
    change = flattened(trainable_) - flattened(weights);
  } catch (...) {
    restore(buffers, weights);
    throw;
  }
  restore(buffers, weights);
  return {change, gradient_sum / steps_};
}

void ClientTrainer::move_by(const at::Tensor& flat, double rate) const {
  const at::NoGradGuard no_grad;
  std::int64_t offset = 0;
  for (const at::Tensor& parameter : trainable_) {
    const at::Tensor part = flat.narrow(0, offset, parameter.numel()).view(parameter.sizes());
    parameter.add_(part.to(parameter.device()), rate);
    offset += parameter.numel();
  }
}

at::Tensor ClientTrainer::flattened(const std::vector<at::Tensor>& tensors) const {
  std::vector<at::Tensor> parts;
  parts.reserve(tensors.size());
  for (const at::Tensor& tensor : tensors) {
    parts.push_back(tensor.detach().to_dense().reshape(-1).to(flat_options_));
  }
  return at::cat(parts);
}

at::Tensor ClientTrainer::gradient_of(const at::Tensor& loss) const {
  require(loss.defined() && loss.numel() == 1,
          "a client's loss must be one number, such as the mean over a batch of its data");
  // A client without data may return a constant.
  std::vector<at::Tensor> gradients(trainable_.size());
  if (loss.requires_grad()) {
    gradients = torch::autograd::grad({loss}, trainable_, {}, false, false, /*allow_unused=*/true);
  }
  for (std::size_t index = 0; index < gradients.size(); ++index) {
    if (!gradients[index].defined()) {
      gradients[index] = at::zeros_like(trainable_[index]);
    }
  }
  return flattened(gradients);
}

void ClientTrainer::restore(const NamedTensors& buffers, const std::vector<at::Tensor>& weights) {
  const at::NoGradGuard no_grad;
  compat::HostTransfer transfer;
  frozen_copies_.undo_changes(frozen_, model::BufferCopies::Watches::trusted, transfer);
  for (std::size_t index = 0; index < weights.size(); ++index) {
    trainable_[index].copy_(weights[index]);
    trainable_[index].mutable_grad().reset();
  }
  const std::map<std::string, at::Tensor> saved(buffers.begin(), buffers.end());
  std::string added;
  for (const auto& [name, buffer] : model_.buffers()) {
    if (saved.contains(name)) {
      buffer.set_data(saved.at(name));
    } else if (buffer.defined()) {
      added = name;
    }
  }
  if (!added.empty()) {
    throw PrivacyError(text("the model made the buffer ", added, " from a client's data, which ",
                            "would reach the next client. Run it once on made-up input first"));
  }
  watch_.end_client();
}

}  // namespace shoal::detail
