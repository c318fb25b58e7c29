#include "privacy/sampling/traits.h"

#include <algorithm>
#include <catch2/catch_test_macros.hpp>
#include <set>

#include "privacy/base/variants.h"
#include "privacy/sampling/batch_source.h"
#include "shoal/privacy/accounting.h"

namespace shoal::detail {

// These go through the variant itself, so a new sampler is held to its traits too.
TEST_CASE("each sampler's traits are true of its draws") {
  for (const Sampling& kind : one_of_each<Sampling>()) {
    const Sampling sampling = with_settings(kind, 1000, 50, {.max_batch_size = 55});
    const SamplerTraits traits = traits_of(sampling);
    CAPTURE(name_of(sampling));
    const BatchSource source(sampling, Key::insecure_from_seed(1));
    const BatchSource resumed(sampling, Key::insecure_from_seed(2), source.order_seed());

    std::set<std::size_t> sizes;
    std::vector<int> uses(1000);
    std::vector<int> uses_if_resumed(1000);
    bool same_batches = true;
    for (std::int64_t step = 0; step < 20; ++step) {
      const std::vector<std::int64_t> batch = source.batch_at(step);
      sizes.insert(batch.size());
      same_batches = same_batches && batch == resumed.batch_at(step);
      for (const std::int64_t record : batch) {
        ++uses[record];
      }
      for (const std::int64_t record : step < 10 ? batch : resumed.batch_at(step)) {
        ++uses_if_resumed[record];
      }
    }
    const bool once_each = std::ranges::count(uses, 1) == 1000;
    CHECK(traits.once_per_epoch == once_each);
    CHECK(traits.fixed_batch_sizes == (sizes.size() == 1));
    CHECK(traits.keeps_order_seed == same_batches);
    CHECK(traits.amplified != same_batches);
    CHECK(traits.resumes_at_next_epoch == (once_each && std::ranges::max(uses_if_resumed) > 1));
  }
}

TEST_CASE("each sampler's name leads back to it") {
  for (const Sampling& kind : one_of_each<Sampling>()) {
    const Sampling sampling = parse_sampling(name_of(kind), 100, 10, 12, true);
    CHECK(sampling.index() == kind.index());
    CHECK(dataset_size(sampling) == 100);
    CHECK(batch_size(sampling) == 10);
  }
}

TEST_CASE("draws count as independent under Poisson, or if every record is always taken") {
  for (const Sampling& sampling :
       std::vector<Sampling>{Poisson{9, 3}, TruncatedPoisson{9, 9, 10}, FixedSize{9, 9},
                             Shuffle{9, 9}, BallsInBins{9, 9}}) {
    CHECK(traits_of(sampling).independent_draws);
  }
  for (const Sampling& sampling :
       std::vector<Sampling>{TruncatedPoisson{9, 9, 9}, TruncatedPoisson{9, 3, 10}, FixedSize{9, 8},
                             Shuffle{9, 8}, BallsInBins{9, 8}}) {
    CHECK_FALSE(traits_of(sampling).independent_draws);
  }
}

TEST_CASE("a sampler's settings are its name, its sizes and its own") {
  using Listed = std::vector<std::pair<std::string, std::string>>;
  CHECK(settings_of(FixedSize{9, 3}) ==
        Listed{{"sampler", "fixed_size"}, {"dataset_size", "9"}, {"batch_size", "3"}});
  const auto own = [](const Sampling& sampling) {
    const Listed all = settings_of(sampling);
    return Listed(all.begin() + 3, all.end());
  };
  CHECK(own(TruncatedPoisson{9, 3, 1}) == Listed{{"max_batch_size", "1"}});
  CHECK(own(Shuffle{9, 3}) == Listed{{"drop_last", "false"}});
  CHECK(own(Shuffle{9, 3, true}) == Listed{{"drop_last", "true"}});
}

}  // namespace shoal::detail
