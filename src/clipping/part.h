#pragma once

#include <vector>

#include "src/clipping/graph/view.h"
#include "src/clipping/terms/term.h"

namespace shoal::clipping {

// Each example's gradient at some places of the flat sum, all in one group. Parts do not overlap.
struct Part {
  std::size_t group = 0;
  TermPtr term;
  // One of the term's shape, or several runs of values that the term holds end to end.
  std::vector<View> places;

  // `values` has the term's shape.
  void add_to(const at::Tensor& sum, const at::Tensor& values, double factor = 1) const;
  void add_weighted(const Backend& backend, const at::Tensor& sum, const Weights* weights) const;
};

// Whether the part is so small that a launch of its own would cost more than its arithmetic.
bool is_worth_bundling(const Part& part, const Backend& backend);
// Joins such parts, as far as their groups, their types and the back end allow.
std::vector<Part> bundled(const std::vector<Part>& parts, const Backend& backend);

}  // namespace shoal::clipping
