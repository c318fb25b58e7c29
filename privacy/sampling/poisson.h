#pragma once

#include <algorithm>
#include <cmath>

#include "privacy/sampling/definition.h"

namespace shoal::detail {

// The number of records that are passed over before the next one joins the batch.
class GeometricSkip {
 public:
  explicit GeometricSkip(double rate)
      : log_miss_(std::log1p(-rate)),
        run_(rate * kLongRun < 1 ? kLongRun : 1),
        hit_within_run_(-std::expm1(run_ * log_miss_)) {}

  // One 53-bit uniform cannot tell neighbours apart fairly in a very long skip. So at tiny rates
  // the whole runs and the remainder, which are independent, are drawn separately.
  double operator()(RandomStream& random) const {
    const double runs = std::floor(std::log(1 - random.unit()) / (run_ * log_miss_));
    if (run_ == 1) {
      return runs;
    }
    const double remainder = std::floor(std::log1p(-random.unit() * hit_within_run_) / log_miss_);
    return runs * run_ + std::min(remainder, run_ - 1);
  }

 private:
  static constexpr double kLongRun = 0x1p24;

  double log_miss_;
  double run_;
  double hit_within_run_;
};

template <>
struct SamplerDefinition<Poisson> {
  static constexpr std::string_view kName = "poisson";
  static constexpr Adjacency kDefaultAdjacency = Adjacency::add_remove;

  static constexpr bool kAmplified = true;
  static constexpr bool kOncePerEpoch = false;
  static constexpr bool kFixedBatchSizes = false;
  static bool independent_draws(const Poisson&) { return true; }

  static Poisson make(std::int64_t records, std::int64_t batch, const OwnSettings&) {
    return {records, batch};
  }
  static OwnSettings own_settings(const Poisson&) { return {}; }
  static void validate_own_settings(const Poisson&) {}

  // Costs O(result).
  static std::vector<std::int64_t> draw_step(const Poisson& sampling, RandomStream& random) {
    const std::int64_t records = sampling.dataset_size;
    const GeometricSkip skip(static_cast<double>(sampling.batch_size) /
                             static_cast<double>(records));
    std::vector<std::int64_t> batch;
    std::int64_t next = 0;
    while (true) {
      // Compared as a double, since a skip past the end may not fit an integer.
      const double skipped = skip(random);
      if (skipped >= static_cast<double>(records - next)) {
        return batch;
      }
      next += static_cast<std::int64_t>(skipped);
      batch.push_back(next++);
    }
  }
};

}  // namespace shoal::detail
