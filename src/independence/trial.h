#pragma once

#include <functional>

#include "src/compat/autograd.h"

namespace shoal::clipping {

// The losses of a batch, and the gradient of a weighted sum of them.
struct Measurement {
  at::Tensor losses;  // in double, on the CPU
  Tensors gradient;
  // Equal for two graphs with the same operations and shapes, which then round alike.
  std::size_t graph = 0;
  // Whether half precision or TF32 may have been at work.
  bool coarse = false;
};

// How far apart two gradients are.
struct Distance {
  double absolute = 0;
  // Over the larger norm. Infinite if only one of them is finite; 0 if neither is.
  double relative = 0;
};

double gradient_norm(const Tensors& gradient);
Tensors gradient_difference(Tensors first, const Tensors& second);
Distance distance_between(const Tensors& first, const Tensors& second);

// Calls of the loss function for a check.
struct Trial {
  enum class Draws { same, fresh };
  using Use = std::function<void(const at::Tensor& losses)>;
  using Weigh = std::function<at::Tensor(const at::Tensor& losses)>;

  // Hands the losses of `indices` to `use`, in SteadyMode. Every call starts from the same model,
  // and with Draws::same from the same random state.
  std::function<void(const at::Tensor& indices, Draws draws, const Use& use)> call;
  Tensors parameters;

  at::Tensor losses(const at::Tensor& indices, Draws draws = Draws::same) const;
  // `weigh` gets the losses as they are in the result.
  Measurement measure(const at::Tensor& indices, const Weigh& weigh) const;
  // With the gradient of the example at `position`, and only its loss.
  Measurement measure(const at::Tensor& indices, std::int64_t position) const;
};

}  // namespace shoal::clipping
