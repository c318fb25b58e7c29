#pragma once

#include <ATen/core/Tensor.h>

#include <vector>

#include "shoal/federated.h"
#include "src/independence/client_watch.h"
#include "src/model/buffer_copies.h"

namespace shoal::detail {

// Lends one model to each client in turn, and takes back every trace of the client.
class ClientTrainer {
 public:
  // Throws std::invalid_argument if the model has nothing to train.
  ClientTrainer(Model model, std::int64_t clients, double learning_rate, std::int64_t steps);
  ClientTrainer(const ClientTrainer&) = delete;
  ClientTrainer& operator=(const ClientTrainer&) = delete;

  // Both are flat. `gradient` is the mean over the local steps, without the correction.
  struct Result {
    at::Tensor change;
    at::Tensor gradient;
  };
  // Local SGD, with `correction`, if defined, added to each gradient. The model is then as before.
  Result train(std::int64_t client, const ClientLossFunction& loss_fn,
               const at::Tensor& correction);

  // Adds `rate` times a flat vector to the trainable parameters.
  void move_by(const at::Tensor& flat, double rate) const;

  independence::ClientWatch& watch() { return watch_; }
  const Model& model() const { return model_; }
  // Of a flat vector: float32, or float64 if any parameter is.
  std::int64_t size() const { return size_; }
  const at::TensorOptions& flat_options() const { return flat_options_; }

 private:
  at::Tensor flattened(const std::vector<at::Tensor>& tensors) const;
  at::Tensor gradient_of(const at::Tensor& loss) const;
  void restore(const NamedTensors& buffers, const std::vector<at::Tensor>& weights);

  Model model_;
  independence::ClientWatch watch_;
  double learning_rate_;
  std::int64_t steps_;
  // Each once, even if it is tied.
  std::vector<at::Tensor> trainable_;
  // A client's data can reach these too, as through an embedding's max_norm.
  NamedTensors frozen_;
  model::BufferCopies frozen_copies_;
  std::int64_t size_ = 0;
  at::TensorOptions flat_options_ = at::dtype(at::kFloat);
};

}  // namespace shoal::detail
