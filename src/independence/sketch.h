#pragma once

#include <ATen/core/Tensor.h>

#include <vector>

namespace shoal::independence {

// Shrinks a large gradient by a random linear map, so that the experiment never holds a whole one.
// Sums and differences carry over exactly. A norm carries over with a standard error of at most 9%,
// whatever the gradient, and the chance that it halves is below 1e-8.
class Sketcher {
 public:
  // For the gradients of these. Each sketcher has another map, so no fault stays hidden from all.
  explicit Sketcher(const std::vector<at::Tensor>& parameters);

  // `sketch` may be undefined, for zero. A small gradient is its own sketch.
  void add(const at::Tensor& gradient, at::Tensor& sketch) const;

 private:
  at::Tensor sketch_of(const at::Tensor& gradient) const;

  // Gaussian, with a column for each row of the longest gradient.
  at::Tensor map_;
};

}  // namespace shoal::independence
