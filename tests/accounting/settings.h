#pragma once

#include <cmath>
#include <random>
#include <string>

#include "privacy/accounting/workload.h"
#include "privacy/base/require.h"

namespace shoal::testing {

struct Setting {
  Sampling sampling;
  Adjacency adjacency;
  double sigma;
  std::int64_t steps;
  double delta;

  PrivacyEvent event() const { return {sampling, {{sigma, steps}}}; }
  PrivacyCurve curve() const { return {{event()}, adjacency}; }
  double epsilon() const { return curve().epsilon(delta); }
  std::string text() const {
    return detail::text(name_of(sampling), " ", name_of(adjacency), " N=", dataset_size(sampling),
                        " B=", batch_size(sampling), " sigma=", sigma, " steps=", steps,
                        " delta=", delta);
  }
};

// One random setting for each sampler and each adjacency that it supports.
inline std::vector<Setting> random_settings(std::uint64_t seed) {
  std::mt19937_64 random(seed);
  const auto between = [&](double low, double high) {
    return low * std::pow(high / low, std::generate_canonical<double, 53>(random));
  };
  std::vector<Setting> settings;
  for (const char* name :
       {"poisson", "truncated_poisson", "fixed_size", "shuffle", "balls_in_bins"}) {
    for (const auto adjacency :
         {Adjacency::add_remove, Adjacency::zero_out, Adjacency::replace_one}) {
      const std::int64_t batch = std::llround(between(10, 1000));
      const std::int64_t records = batch * std::llround(between(3, 100));
      const Sampling sampling = parse_sampling(name, records, batch, batch + batch / 4);
      if (accounting::supports(sampling, adjacency)) {
        settings.push_back({sampling, adjacency, between(0.7, 5), std::llround(between(1, 2000)),
                            between(1e-9, 1e-4)});
      }
    }
  }
  return settings;
}

}  // namespace shoal::testing
