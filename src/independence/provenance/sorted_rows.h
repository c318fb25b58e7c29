#pragma once

// A mixture of experts sorts the rows of all examples by a key, works on each row, and puts them
// back. So does packing. A sorted row is still its record's, but its place depends on all of them.

#include <cstdint>
#include <vector>

#include "src/independence/provenance/tags.h"

namespace shoal::provenance {

struct Operands;
struct Rule;

// The latest sort of integers from several records. It is empty if there was none.
struct Sorting {
  // Both in the sorted order.
  std::vector<std::int64_t> keys;
  Tags::Values tags;

  // Whether these rows have all the rows of each of their keys.
  bool are_whole_groups(std::int64_t first, std::int64_t count) const;
};

bool has_sorted_rows(const Tags& tags);

// What a rule gives for an operator, corrected: sorted rows that were put back are plain again, and
// those whose places had a say are marked so.
Tags with_order_heeded(const Rule& rule, const Operands& operands);

}  // namespace shoal::provenance
