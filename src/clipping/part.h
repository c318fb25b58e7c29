#pragma once

#include <vector>

#include "src/clipping/graph/view.h"
#include "src/clipping/terms/term.h"

namespace shoal::clipping {

// Each example's gradient at some places of the sum, all in one group and one window. Parts do not
// overlap.
struct Part {
  std::size_t group = 0;
  TermPtr term;
  // One of the term's shape, or several runs of values that the term holds end to end.
  std::vector<View> places;
  std::size_t window = 0;

  // Both add to `base`, which is the part's window of a sum. `values` has the term's shape.
  void add_to(const at::Tensor& base, const at::Tensor& values, double factor = 1) const;
  void add_weighted(const Backend& backend, const at::Tensor& base, const Weights* weights) const;
};

// So that each window is opened once.
void sort_by_window(std::vector<Part>& parts);

// Whether the part is so small that a launch of its own would cost more than its arithmetic.
bool is_worth_bundling(const Part& part, const Backend& backend);
// Joins such parts, as far as their groups, windows and types and the back end allow.
std::vector<Part> bundled(const std::vector<Part>& parts, const Backend& backend);

}  // namespace shoal::clipping
