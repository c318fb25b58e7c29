#include "src/clipping/graph/strided.h"

#include <c10/util/accumulate.h>
#include <c10/util/strides.h>

namespace shoal::clipping {
namespace {

// Whether the owner along `axis` is the table's entry for (address / stride), for the axis's own
// stride.
bool owners_follow_addresses(const Geometry& geometry, const Axis& axis) {
  const std::int64_t step = geometry.strides[axis.dim];
  if (step <= 0 || geometry.offset < 0) {
    return false;
  }
  const std::int64_t period = step * axis.rows.period();
  std::int64_t reach = geometry.offset % period + (axis.rows.run() - 1) * step;
  for (std::int64_t dim = 0; dim < std::ssize(geometry.sizes); ++dim) {
    if (dim != axis.dim) {
      reach += (geometry.sizes[dim] - 1) * (geometry.strides[dim] % period);
    }
  }
  return reach < step * axis.rows.run() && geometry.sizes[axis.dim] % axis.rows.period() == 0;
}

// If both hold every example alike.
std::optional<Owners> same_table(const Operation& operation, const Geometry& from,
                                 const Geometry& to) {
  const Axis axis = operation.axis();
  if (axis.rows.is_sole() || !owners_follow_addresses(from, axis)) {
    return std::nullopt;
  }
  const std::int64_t stride = from.strides[axis.dim] * axis.rows.run();
  for (std::int64_t dim = 0; dim < std::ssize(to.sizes); ++dim) {
    if (to.strides[dim] <= 0 || stride % to.strides[dim] != 0) {
      continue;
    }
    const std::int64_t run = stride / to.strides[dim];
    if (owners_follow_addresses(to, {dim, axis.rows.with_run(run)})) {
      return axis.rows.with_run(run * c10::multiply_integers(to.sizes.slice(dim + 1)));
    }
  }
  return std::nullopt;
}

// A view as lines along its last dimension, each within one block of a row-major base.
struct Lines {
  std::int64_t length = 1;
  // That of each line.
  std::vector<std::int64_t> blocks;
};

// `run` is how many of the view's elements are known to belong together.
Lines lines_in_blocks(const Operation& operation, const Geometry& view, const Geometry& base,
                      std::int64_t block, std::int64_t run) {
  const std::int64_t size = c10::multiply_integers(base.sizes);
  bool fits = base.strides == at::IntArrayRef(c10::contiguous_strides(base.sizes));
  const bool has_lines = !view.sizes.empty() && block > 1 && run % view.sizes.back() == 0;
  Lines lines{has_lines ? view.sizes.back() : 1};
  const std::int64_t reach = has_lines ? (lines.length - 1) * view.strides.back() : 0;
  const std::int64_t count = c10::multiply_integers(view.sizes) / lines.length;
  fits = fits && count <= kLongestTable && size / block <= kLongestTable;
  for (std::int64_t line = 0; fits && line < count; ++line) {
    std::int64_t address = view.offset;
    std::int64_t rest = line;
    for (auto dim = std::ssize(view.sizes) - (has_lines ? 2 : 1); dim >= 0; --dim) {
      address += rest % view.sizes[dim] * view.strides[dim];
      rest /= view.sizes[dim];
    }
    fits = address >= 0 && address + reach < size && address % block + reach < block;
    lines.blocks.push_back(address / block);
  }
  if (!fits) {
    operation.refuse("works on a view whose rows cannot be told apart");
  }
  return lines;
}

}  // namespace

Owners owners_of_view(const Operation& operation, const Geometry& base, const Geometry& view) {
  if (operation.owners.is_sole()) {
    return operation.owners;
  }
  if (const auto owners = same_table(operation, base, view)) {
    return *owners;
  }
  const std::int64_t block = operation.owners.run();
  const Lines lines = lines_in_blocks(operation, view, base, block, /*run=*/0);
  Owners::List list;
  for (const std::int64_t number : lines.blocks) {
    list.push_back(operation.owners.at(number * block));
  }
  const Owners owners = Owners::listed(std::move(list), operation.examples);
  return owners.with_run(owners.run() * lines.length);
}

Owners owners_of_base(const Operation& operation, const Geometry& view, const Geometry& base) {
  if (const auto owners = same_table(operation, view, base)) {
    return *owners;
  }
  const std::int64_t block = base.sizes.size() > 1 ? base.sizes.back() : 1;
  const Lines lines = lines_in_blocks(operation, view, base, block,
                                      operation.owners.is_sole() ? 0 : operation.owners.run());
  Owners::List list(c10::multiply_integers(base.sizes) / block, Owners::kNobody);
  for (std::int64_t line = 0; line < std::ssize(lines.blocks); ++line) {
    operation.refuse_if_mixing(
        !claim(list[lines.blocks[line]], operation.owners.at(line * lines.length)));
  }
  const Owners owners = Owners::listed(std::move(list), operation.examples);
  return owners.with_run(owners.run() * block);
}

}  // namespace shoal::clipping
