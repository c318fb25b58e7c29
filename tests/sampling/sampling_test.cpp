#include "shoal/privacy/sampling.h"

#include <catch2/catch_test_macros.hpp>
#include <stdexcept>

namespace shoal {

TEST_CASE("an epoch covers the short last batch unless it is dropped") {
  CHECK(steps_per_epoch(Poisson{60'000, 2048}) == 30);
  CHECK(steps_per_epoch(Shuffle{60'000, 2048}) == 30);
  CHECK(steps_per_epoch(Shuffle{60'000, 2048, true}) == 29);
  CHECK(steps_per_epoch(Poisson{930, 10}) == 93);
}

TEST_CASE("impossible sizes are refused") {
  CHECK_NOTHROW(validate(Poisson{10, 10}));
  CHECK_THROWS_AS(validate(Poisson{10, 16}), std::invalid_argument);
  CHECK_THROWS_AS(validate(FixedSize{10, 0}), std::invalid_argument);
  CHECK_THROWS_AS(validate(Shuffle{0, 1}), std::invalid_argument);
  CHECK_THROWS_AS(validate(TruncatedPoisson{10, 5, 0}), std::invalid_argument);
}

}  // namespace shoal
