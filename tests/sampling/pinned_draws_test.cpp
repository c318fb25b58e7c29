#include <catch2/catch_test_macros.hpp>

#include "privacy/sampling/batch_source.h"

namespace shoal::detail {
namespace {

using Batches = std::vector<std::vector<std::int64_t>>;

Batches first_two(const Sampling& sampling) {
  const BatchSource source(sampling, Key::insecure_from_seed(6));
  return {source.batch(0, 0), source.batch(0, 1)};
}

// The first two batches, and the last of the second epoch.
Batches probe(const Sampling& sampling) {
  const BatchSource source(sampling, Key::insecure_from_seed(6));
  Batches batches = first_two(sampling);
  batches.push_back(source.batch(1, steps_per_epoch(sampling) - 1));
  return batches;
}

}  // namespace

TEST_CASE("a seed gives the batches that it gave in version 0.1.0") {
  CHECK(probe(Poisson{20, 5}) ==
        Batches{{3, 5, 9, 11, 17, 18}, {3, 11, 17}, {1, 4, 6, 9, 10, 13, 14, 16, 17, 18, 19}});
  CHECK(first_two(Poisson{kMaxDatasetSize, 2}) == Batches{{498414367442708}, {523991595133108}});
  CHECK(probe(TruncatedPoisson{20, 5, 3}) == Batches{{0, 9, 10}, {1, 10}, {1, 10, 12}});
  CHECK(probe(FixedSize{20, 5}) ==
        Batches{{2, 3, 5, 6, 13}, {8, 10, 12, 16, 18}, {0, 16, 17, 18, 19}});
  CHECK(probe(FixedSize{7, 5}) == Batches{{0, 3, 4, 5, 6}, {0, 1, 2, 5, 6}, {0, 1, 2, 3, 6}});
  CHECK(probe(Shuffle{11, 4}) == Batches{{5, 6, 10, 8}, {9, 3, 2, 1}, {0, 10, 8}});
  CHECK(probe(Shuffle{11, 4, true}) == Batches{{5, 6, 10, 8}, {9, 3, 2, 1}, {4, 7, 6, 9}});
  CHECK(probe(Shuffle{1000, 3}) == Batches{{513, 546, 961}, {710, 746, 667}, {38}});
  CHECK(probe(BallsInBins{20, 5}) == Batches{{2, 8, 14, 16, 18, 19}, {11, 17}, {0, 1, 3, 11, 13}});
}

}  // namespace shoal::detail
