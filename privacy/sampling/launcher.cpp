#include "privacy/sampling/launcher.h"

#include <array>
#include <charconv>
#include <cstdlib>
#include <string_view>

#include "privacy/base/require.h"

namespace shoal::detail {
namespace {

struct Launcher {
  const char* rank;
  const char* world_size;
  const char* local_rank;
};

// torchrun and mpirun come first, since they may run inside a Slurm job. Within Slurm, the size of
// the step that started this process comes before the size of the whole job.
constexpr std::array<Launcher, 5> kLaunchers{{
    {"RANK", "WORLD_SIZE", "LOCAL_RANK"},
    {"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK"},
    {"PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID"},
    {"SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID"},
    {"SLURM_PROCID", "SLURM_NTASKS", "SLURM_LOCALID"},
}};

std::optional<int> read_variable(const char* name) {
  const char* found = std::getenv(name);
  if (found == nullptr || *found == '\0') {
    return std::nullopt;
  }
  const std::string_view digits(found);
  int value = 0;
  const auto [end, error] = std::from_chars(found, found + digits.size(), value);
  require(error == std::errc() && *end == '\0' && value >= 0, "the environment variable ", name,
          " must be a whole number, at least 0, got \"", digits, "\"");
  return value;
}

Placement read_placement(const Launcher& launcher, int world_size) {
  const std::optional<int> rank = read_variable(launcher.rank);
  require(rank || world_size == 1, launcher.world_size, " is ", world_size, ", but ", launcher.rank,
          " is not set; start each rank with a launcher such as torchrun or srun, or set RANK=0 "
          "and WORLD_SIZE=1 to run alone");
  require(rank.value_or(0) < world_size, launcher.rank, " must be below ", launcher.world_size,
          ", got ", rank.value_or(0), " and ", world_size);
  // srun sets only Slurm's local rank, also when the others are PMI's or were copied by a script.
  std::optional<int> local_rank = read_variable(launcher.local_rank);
  if (!local_rank) {
    local_rank = read_variable("SLURM_LOCALID");
  }
  return {rank.value_or(0), world_size, local_rank.value_or(0)};
}

}  // namespace

Placement launcher_placement() {
  for (const Launcher& launcher : kLaunchers) {
    if (const std::optional<int> world_size = read_variable(launcher.world_size)) {
      return read_placement(launcher, *world_size);
    }
  }
  // A rank without a size is refused on rank 0 too, which would otherwise go on alone.
  for (const Launcher& launcher : kLaunchers) {
    // Slurm gives a batch script itself the id 0, with no task count unless one was asked for.
    const bool from_slurm = std::string_view(launcher.rank).starts_with("SLURM");
    const std::optional<int> rank = read_variable(launcher.rank);
    require(!rank || (from_slurm && rank == 0), launcher.rank, " is set, but ", launcher.world_size,
            " is not; set RANK and WORLD_SIZE on every rank");
  }
  const int local_rank = read_variable("LOCAL_RANK").value_or(0);
  require(local_rank == 0, "LOCAL_RANK is ", local_rank,
          ", so this process is one of several ranks; set RANK and WORLD_SIZE on every rank");
  return {};
}

Placement resolve_placement(std::optional<int> rank, std::optional<int> world_size) {
  if (rank && world_size) {
    validate_rank(*rank, *world_size);
    return {*rank, *world_size, read_variable("LOCAL_RANK").value_or(0)};
  }
  Placement placement = launcher_placement();
  if (world_size == 1) {
    return {.local_rank = placement.local_rank};
  }
  // The launcher's rank means nothing in a world of another size: every process might be rank 0.
  require(world_size.value_or(placement.world_size) == placement.world_size, "world_size is ",
          world_size.value_or(0), ", but the launcher's is ", placement.world_size,
          "; give rank as well, or leave both out");
  placement.rank = rank.value_or(placement.rank);
  validate_rank(placement.rank, placement.world_size);
  return placement;
}

void validate_rank(int rank, int world_size) {
  require(world_size >= 1, "world_size must be at least 1, got ", world_size);
  require(rank >= 0 && rank < world_size, "rank must be between 0 and ", world_size - 1,
          " when world_size is ", world_size, ", got ", rank);
}

}  // namespace shoal::detail
