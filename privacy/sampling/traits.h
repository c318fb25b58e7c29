#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "shoal/privacy/sampling.h"

// What other code may ask about a sampler. Where no trait says what matters, use visit_cases().
namespace shoal::detail {

struct SamplerTraits {
  // The guarantee counts on batches that are random and secret.
  bool amplified;
  // An epoch is drawn as a whole, and takes each record once, unless `drop_last` leaves it out.
  // Otherwise each step is drawn afresh.
  bool once_per_epoch;
  // The size of every batch is known beforehand, and so is public.
  bool fixed_batch_sizes;
  // One record's presence does not change who else is drawn. False claims nothing.
  bool independent_draws;

  // The two below follow from those above.

  // The batches come from the OrderSeed, which a checkpoint keeps.
  bool keeps_order_seed;
  // A resumed run draws anew, which in mid-epoch could take a record twice.
  bool resumes_at_next_epoch;
};

SamplerTraits traits_of(const Sampling& sampling);

// What a sampler has beside its two sizes; empty where it has no such setting. Code that shows them
// all unpacks them with a structured binding, so that it stops compiling when one is added.
struct OwnSettings {
  std::optional<std::int64_t> max_batch_size;
  std::optional<bool> drop_last;
};

OwnSettings own_settings_of(const Sampling& sampling);

// Calls show(name, value) for each own setting that the sampler has.
template <typename Show>
void for_each_own_setting(const Sampling& sampling, const Show& show) {
  const auto [max_batch_size, drop_last] = own_settings_of(sampling);
  if (max_batch_size) {
    show("max_batch_size", *max_batch_size);
  }
  if (drop_last) {
    show("drop_last", *drop_last);
  }
}

// The sampler's name, sizes and own settings, as text for ranks to compare.
std::vector<std::pair<std::string, std::string>> settings_of(const Sampling& sampling);

// The same sampler as `kind`, with these sizes and those of the settings that it has. Throws
// std::invalid_argument if one that it needs is missing. The result is not yet validated.
Sampling with_settings(const Sampling& kind, std::int64_t dataset_size, std::int64_t batch_size,
                       const OwnSettings& settings);

}  // namespace shoal::detail
