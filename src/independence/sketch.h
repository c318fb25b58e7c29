#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <vector>

namespace shoal::independence {

// Shrinks a large gradient by a random linear map, so that the experiment never holds a whole one.
// Sums and differences carry over exactly. A norm carries over with a standard error of at most 9%,
// whatever the gradient, and the chance that it halves is below 1e-8.
class Sketcher {
 public:
  // For the gradients of these. Each sketcher has another map, so no fault stays hidden from all.
  explicit Sketcher(const std::vector<at::Tensor>& parameters);

  // Zeros, one for each parameter. They are one block of memory, as small ones that were made
  // during a backward pass would keep the heap from reusing its large gaps.
  std::vector<at::Tensor> blank_sketches() const;
  // A small gradient is its own sketch.
  void add(const at::Tensor& gradient, const at::Tensor& sketch) const;

 private:
  std::vector<std::int64_t> sizes_;
  at::TensorOptions type_;
  // Gaussian, with a column for each row of the longest gradient.
  at::Tensor map_;
};

}  // namespace shoal::independence
