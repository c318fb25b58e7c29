#include "privacy/sampling/launcher.h"

#include <unistd.h>

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <string>
#include <utility>
#include <vector>

#include "shoal/privacy/errors.h"
#include "shoal/privacy/sampler.h"
#include "shoal/privacy/shard.h"

namespace shoal::detail {
namespace {

using Catch::Matchers::ContainsSubstring;

// Stands in for the whole environment for as long as it lives.
class Environment {
 public:
  explicit Environment(std::vector<std::string> variables) : variables_(std::move(variables)) {
    for (std::string& variable : variables_) {
      pointers_.push_back(variable.data());
    }
    pointers_.push_back(nullptr);
    previous_ = std::exchange(environ, pointers_.data());
  }
  Environment(const Environment&) = delete;
  Environment& operator=(const Environment&) = delete;
  ~Environment() { environ = previous_; }

 private:
  std::vector<std::string> variables_;
  std::vector<char*> pointers_;
  char** previous_;
};

Placement placed_by(std::initializer_list<std::string> variables) {
  const Environment environment(variables);
  return launcher_placement();
}

}  // namespace

TEST_CASE("each launcher's variables are read, the innermost launcher's first") {
  CHECK(placed_by({}) == Placement{0, 1, 0});
  CHECK(placed_by({"RANK=5", "WORLD_SIZE=8", "LOCAL_RANK=1"}) == Placement{5, 8, 1});
  CHECK(placed_by({"OMPI_COMM_WORLD_RANK=2", "OMPI_COMM_WORLD_SIZE=3"}) == Placement{2, 3, 0});
  CHECK(placed_by({"PMI_RANK=1", "PMI_SIZE=2", "SLURM_LOCALID=1"}) == Placement{1, 2, 1});
  CHECK(placed_by({"SLURM_PROCID=3", "SLURM_NTASKS=4"}) == Placement{3, 4, 0});
  CHECK(placed_by({"SLURM_PROCID=1", "SLURM_NTASKS=4", "SLURM_STEP_NUM_TASKS=2"}).world_size == 2);
  CHECK(placed_by({"SLURM_PROCID=1", "SLURM_NTASKS=2", "RANK=6", "WORLD_SIZE=8"}).rank == 6);
  CHECK(placed_by({"SLURM_PROCID=0"}) == Placement{0, 1, 0});
}

TEST_CASE("incomplete or malformed variables never mean alone") {
  CHECK_THROWS_WITH(placed_by({"WORLD_SIZE=2"}), ContainsSubstring("RANK is not set"));
  CHECK_THROWS_WITH(placed_by({"RANK=0"}), ContainsSubstring("WORLD_SIZE is not"));
  CHECK_THROWS_WITH(placed_by({"LOCAL_RANK=1"}), ContainsSubstring("one of several"));
  CHECK_THROWS_WITH(placed_by({"RANK=2", "WORLD_SIZE=2"}), ContainsSubstring("must be below"));
  CHECK_THROWS_WITH(placed_by({"RANK=0", "WORLD_SIZE=two"}), ContainsSubstring("\"two\""));
}

TEST_CASE("samplers and shards default to the launcher's ranks") {
  const Environment environment({"RANK=1", "WORLD_SIZE=3", "LOCAL_RANK=1"});
  const Sampler sampler(Poisson{10, 2}, {.key = Key::insecure_from_seed(1)});
  CHECK(sampler.rank() == 1);
  CHECK(sampler.world_size() == 3);
  CHECK(Shard(10).indices() == std::vector<std::int64_t>{1, 4, 7});
  CHECK_THROWS_AS(Sampler(Poisson{10, 2}), PrivacyError);
  CHECK(resolve_placement({}, 1).rank == 0);
  CHECK_THROWS_WITH(resolve_placement({}, 2), ContainsSubstring("give rank as well"));
}

}  // namespace shoal::detail
