#include "src/clipping/graph/strided.h"

#include <c10/util/accumulate.h>

namespace shoal::clipping {
namespace {

// Whether the owners along `axis` are (address / stride) mod B, for the axis's own stride.
bool owners_follow_addresses(const Geometry& geometry, Axis axis, std::int64_t examples) {
  const std::int64_t stride = geometry.strides[axis.dim] * axis.run;
  if (stride <= 0 || geometry.offset < 0) {
    return false;
  }
  const std::int64_t period = stride * examples;
  std::int64_t reach = geometry.offset % period + (axis.run - 1) * geometry.strides[axis.dim];
  for (std::int64_t dim = 0; dim < std::ssize(geometry.sizes); ++dim) {
    if (dim != axis.dim) {
      reach += (geometry.sizes[dim] - 1) * (geometry.strides[dim] % period);
    }
  }
  return reach < stride && geometry.sizes[axis.dim] % (axis.run * examples) == 0;
}

}  // namespace

std::int64_t inner_in_same_memory(const Operation& operation, const Geometry& from,
                                  const Geometry& to) {
  const Axis axis = operation.axis();
  if (owners_follow_addresses(from, axis, operation.examples)) {
    const std::int64_t stride = from.strides[axis.dim] * axis.run;
    for (std::int64_t dim = 0; dim < std::ssize(to.sizes); ++dim) {
      if (to.strides[dim] <= 0 || stride % to.strides[dim] != 0) {
        continue;
      }
      const Axis candidate{.dim = dim, .run = stride / to.strides[dim]};
      if (owners_follow_addresses(to, candidate, operation.examples)) {
        return candidate.run * c10::multiply_integers(to.sizes.slice(dim + 1));
      }
    }
  }
  operation.refuse("works on a view that does not hold every example alike");
}

}  // namespace shoal::clipping
