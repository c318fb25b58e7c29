#include "src/clipping/graph/operation.h"

#include <numeric>

#include "src/clipping/graph/view.h"

namespace shoal::clipping {
namespace {

// Gives each row of `dim` whole to the example that owns some of it, if there is only one.
std::optional<Owners> owners_of_whole_rows(const Operation& operation, std::int64_t dim) {
  const at::IntArrayRef shape = operation.output;
  const std::int64_t stride = c10::multiply_integers(shape.slice(dim + 1));
  const std::int64_t block = std::gcd(operation.owners.run(), stride);
  const std::int64_t blocks = c10::multiply_integers(shape) / block;
  if (stride * shape[dim] <= operation.owners.run() || blocks > kLongestTable) {
    return std::nullopt;
  }
  Owners::List rows(shape[dim], Owners::kNobody);
  for (std::int64_t element = 0; element < blocks * block; element += block) {
    if (!claim(rows[element / stride % shape[dim]], operation.owners.at(element))) {
      return std::nullopt;
    }
  }
  return Owners::listed(std::move(rows), operation.examples);
}

}  // namespace

bool Operation::is_parameter(std::size_t input) const {
  return needs(input) && node.input(input).node &&
         follow_views(node.input(input)).base.node.leaf().defined();
}

Axis Operation::axis() const {
  if (owners.is_sole()) {
    return {0, owners};
  }
  std::int64_t stride = 1;
  for (std::int64_t dim = rank() - 1; dim >= 0; stride *= output[dim--]) {
    if (owners.run() % stride == 0 && (stride * output[dim]) % owners.period() == 0) {
      return {dim, owners.with_run(owners.run() / stride)};
    }
  }
  // Where few elements get a gradient, several dimensions may fit. An even one is the likeliest.
  std::optional<Axis> found;
  for (std::int64_t dim = 0; dim < rank() && !(found && found->rows.is_even()); ++dim) {
    if (const auto rows = owners_of_whole_rows(*this, dim); rows && (!found || rows->is_even())) {
      found = {dim, *rows};
    }
  }
  if (!found) {
    refuse("has its examples spread over several dimensions");
  }
  return *found;
}

Owners::List Operation::row_owners() const {
  const Axis own = axis();
  return own.rows.list(output.empty() ? 1 : output[own.dim]);
}

Layout Operation::along(std::size_t input, const Axis& axis) const {
  if (!needs(input)) {
    return {};
  }
  if (axis.rows.is_sole()) {
    return {Layout::owned, axis.rows};
  }
  const at::IntArrayRef shape = *inputs[input];
  refuse_if_mixing(axis.dim < 0 || axis.dim >= std::ssize(shape) ||
                   shape[axis.dim] % axis.rows.period() != 0);
  const std::int64_t stride = c10::multiply_integers(shape.slice(axis.dim + 1));
  return {Layout::owned, axis.rows.with_run(axis.rows.run() * stride)};
}

Layout Operation::with_rows(std::size_t input, std::int64_t dim, Owners::List rows) const {
  return needs(input) ? along(input, {dim, Owners::listed(std::move(rows), examples)}) : Layout{};
}

Layout Operation::picked(std::size_t input, std::int64_t dim,
                         c10::function_ref<std::int64_t(std::int64_t)> source) const {
  if (!needs(input)) {
    return {};
  }
  const Owners::List own = row_owners();
  Owners::List rows(inputs[input]->empty() ? 1 : (*inputs[input])[dim], Owners::kNobody);
  for (std::int64_t row = 0; row < std::ssize(own); ++row) {
    const std::int64_t from = source(row);
    refuse_if_mixing(from >= 0 && from < std::ssize(rows) && !claim(rows[from], own[row]));
  }
  return with_rows(input, dim, std::move(rows));
}

Layout Operation::along(std::size_t input, std::int64_t dim) const {
  if (!needs(input)) {
    return {};
  }
  const Axis own = axis();
  const Layout layout = along(input, {dim, own.rows});
  refuse_if_mixing(!own.rows.is_sole() && (*inputs[input])[dim] != output[own.dim]);
  return layout;
}

Layouts Operation::all_along(std::int64_t dim) const {
  Layouts layouts;
  for (std::size_t input = 0; input < inputs.size(); ++input) {
    layouts.push_back(along(input, dim));
  }
  return layouts;
}

Layouts Operation::all_of_sole_owner() const {
  return Layouts(inputs.size(), {Layout::owned, owners});
}

Layout Operation::broadcast(std::size_t input) const {
  if (!needs(input)) {
    return {};
  }
  const Shape& shape = *inputs[input];
  // One example's single row has the shape of a bias.
  if (shape == output && !(owners.is_sole() && is_parameter(input))) {
    return {Layout::owned, owners};
  }
  const std::int64_t dim = axis().dim - (rank() - std::ssize(shape));
  const bool is_shared =
      dim < 0 || shape.empty() ||
      (owners.is_sole() && (output[0] == shape[0]) ? is_parameter(input) : shape[dim] == 1);
  return is_shared ? Layout{Layout::broadcast} : along(input, dim);
}

void Operation::refuse(const std::string& what) const {
  throw Unsupported(node, what);
}

void Operation::refuse_if_mixing(bool acts_along_examples) const {
  if (acts_along_examples) {
    refuse("acts along the dimension that holds the examples");
  }
}

void Operation::require_other_than(std::int64_t dim) const {
  refuse_if_mixing(wrap_dim(dim, rank()) == axis().dim);
}

}  // namespace shoal::clipping
