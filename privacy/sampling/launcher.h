#pragma once

#include <optional>

namespace shoal::detail {

struct Placement {
  int rank = 0;
  int world_size = 1;
  int local_rank = 0;
  bool operator==(const Placement&) const = default;
};

// Where the launcher put this process, from the first of these that is set: RANK, WORLD_SIZE and
// LOCAL_RANK; Open MPI's variables; PMI's; Slurm's. The process is alone only if none is set.
// Variables that are incomplete or malformed throw std::invalid_argument.
Placement launcher_placement();

// The given values, checked, with the launcher's for those left out.
Placement resolve_placement(std::optional<int> rank, std::optional<int> world_size);

// Throws std::invalid_argument unless 0 <= rank < world_size.
void validate_rank(int rank, int world_size);

}  // namespace shoal::detail
