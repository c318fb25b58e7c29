#include "src/clipping/graph/operation.h"

#include <ATen/ATen.h>

#include "src/clipping/backends/backend.h"

namespace shoal::clipping {

Axis Operation::axis() const {
  std::int64_t stride = 1;
  for (std::int64_t dim = rank() - 1; dim >= 0; stride *= output[dim--]) {
    if (inner % stride == 0 && (stride * output[dim]) % (inner * examples) == 0) {
      return {.dim = dim, .run = inner / stride};
    }
  }
  refuse("has its examples spread over several dimensions");
}

Layout Operation::along(std::size_t input, Axis axis) const {
  if (!needs(input)) {
    return {};
  }
  const at::IntArrayRef shape = *inputs[input];
  refuse_if_mixing(axis.dim < 0 || axis.dim >= std::ssize(shape) ||
                   shape[axis.dim] % (axis.run * examples) != 0);
  return {Layout::owned, axis.run * c10::multiply_integers(shape.slice(axis.dim + 1))};
}

Layout Operation::along(std::size_t input, std::int64_t dim) const {
  if (!needs(input)) {
    return {};
  }
  const Axis own = axis();
  const Layout layout = along(input, {.dim = dim, .run = own.run});
  refuse_if_mixing((*inputs[input])[dim] != output[own.dim]);
  return layout;
}

Layouts Operation::all_along(std::int64_t dim) const {
  Layouts layouts;
  for (std::size_t input = 0; input < inputs.size(); ++input) {
    layouts.push_back(along(input, dim));
  }
  return layouts;
}

Layout Operation::broadcast(std::size_t input) const {
  if (!needs(input)) {
    return {};
  }
  const Shape& shape = *inputs[input];
  if (shape == output) {
    return {Layout::owned, inner};
  }
  const std::int64_t dim = axis().dim - (rank() - std::ssize(shape));
  return dim < 0 || shape[dim] == 1 ? Layout{Layout::broadcast} : along(input, dim);
}

void Operation::refuse(const std::string& what) const {
  throw Unsupported(node.name() + " " + what);
}

void Operation::refuse_if_mixing(bool acts_along_examples) const {
  if (acts_along_examples) {
    refuse("acts along the dimension that holds the examples");
  }
}

void Operation::require_other_than(std::int64_t dim) const {
  refuse_if_mixing(wrap_dim(dim, rank()) == axis().dim);
}

at::Tensor Operation::by_example(const at::Tensor& tensor, std::int64_t dim) const {
  const std::int64_t run = axis().run;
  if (tensor.size(dim) != run * examples) {
    return tensor.unflatten(dim, {-1, examples, run}).movedim(dim + 1, 0).flatten(dim + 1, dim + 2);
  }
  // The same in one call, where each example has one run.
  Shape sizes(tensor.sizes());
  Shape strides(tensor.strides());
  sizes[dim] = run;
  sizes.insert(sizes.begin(), examples);
  strides.insert(strides.begin(), run * tensor.stride(dim));
  return light_view(tensor, sizes, strides);
}

at::Tensor Operation::fold(const at::Tensor& gradient, at::IntArrayRef shape) const {
  const at::Tensor rows = by_example(gradient, axis().dim);
  const std::int64_t missing = rank() - std::ssize(shape);
  Shape split{examples};
  Shape summed;
  for (std::int64_t dim = 0; dim < rank(); ++dim) {
    const std::int64_t kept = dim < missing ? 1 : shape[dim - missing];
    if (const std::int64_t copies = rows.size(dim + 1) / kept; copies != 1) {
      summed.push_back(std::ssize(split));
      split.push_back(copies);
    }
    if (kept != 1) {
      split.push_back(kept);
    }
  }
  Shape result{examples};
  result.append(shape.begin(), shape.end());
  if (summed.empty()) {
    return light_reshape(rows, result);
  }
  return light_reshape(light_reshape(rows, split).sum(summed, /*keepdim=*/false, wide_type(rows)),
                       result);
}

at::Tensor Operation::fold_to_channels(const at::Tensor& gradient) const {
  Shape shape(rank() - 1, 1);
  shape[0] = output[1];
  return fold(gradient, shape).flatten(1);
}

}  // namespace shoal::clipping
