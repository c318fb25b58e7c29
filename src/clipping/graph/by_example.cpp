// Takes tensors that have an operation's rows apart, by the examples that own them.

#include <ATen/ATen.h>

#include "src/clipping/backends/backend.h"
#include "src/clipping/graph/operation.h"
#include "src/compat/device.h"

namespace shoal::clipping {
namespace {

// As Operation::fold, for rows with any owners.
at::Tensor fold_ragged(const Operation& operation, const at::Tensor& gradient,
                       at::IntArrayRef shape) {
  // All of one example's output counts as a single row.
  const std::int64_t axis = operation.owners.is_sole() ? -1 : operation.axis().dim;
  const std::int64_t missing = operation.rank() - std::ssize(shape);
  // Only a repeat along the first dimension leaves several rows to one copy of its input.
  const std::int64_t together = axis == 0 && missing == 0 ? shape[0] : 1;
  Shape split{axis < 0 ? 1 : operation.output[axis] / together, together};
  Shape summed;
  for (std::int64_t dim = 0; dim < operation.rank(); ++dim) {
    const std::int64_t kept = dim < missing ? 1 : shape[dim - missing];
    if (dim == axis) {
      continue;
    }
    if (const std::int64_t copies = operation.output[dim] / kept; copies != 1) {
      summed.push_back(std::ssize(split));
      split.push_back(copies);
    }
    split.push_back(kept);
  }
  const at::Tensor rows = (axis < 0 ? gradient : gradient.movedim(axis, 0)).reshape(split);
  return operation.sum_by_example(
      summed.empty() ? rows : rows.sum(summed, /*keepdim=*/false, wide_type(rows)), together);
}

}  // namespace

at::Tensor Operation::by_example(const at::Tensor& tensor, std::int64_t dim) const {
  const std::int64_t run = axis().rows.run();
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

at::Tensor Operation::sum_by_example(const at::Tensor& rows, std::int64_t together) const {
  const auto type = wide_type(rows);
  if (is_even()) {
    return by_example(rows, 0).sum(1, /*keepdim=*/false, type);
  }
  // One more place takes the rows of nobody.
  const Owners own = axis().rows;
  const at::Tensor places =
      at::tensor(own.with_run(own.run() / together).list(rows.size(0)), at::kLong).add_(1);
  Shape shape(rows.sizes());
  shape[0] = examples + 1;
  return at::zeros(shape, rows.options().dtype(type))
      .index_add_(0, compat::sent_to(rows.device(), places), rows.to(type))
      .slice(0, 1);
}

at::Tensor Operation::fold(const at::Tensor& gradient, at::IntArrayRef shape) const {
  const Shape result = with_examples(examples, shape);
  if (!is_even()) {
    return fold_ragged(*this, gradient, shape).reshape(result);
  }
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
