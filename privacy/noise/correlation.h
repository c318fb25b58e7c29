#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "privacy/noise/filter.h"
#include "shoal/privacy/noise.h"

namespace shoal::detail {

// Correlated noise with nothing left to choose.
struct Correlation {
  std::int64_t bands;
  double strength;
  std::int64_t period;

  Filter filter() const { return {bands, strength}; }
  Correlated as_setting() const { return {bands, strength, period}; }
};

// Null for independent noise.
const Correlated* correlated_in(const Noise& noise);

// Empty for independent noise. Throws std::invalid_argument if something is left to choose.
std::optional<Correlation> correlation_of(const Noise& noise);

// These are for any noise that leaves nothing to choose.
std::vector<double> weights_of(const Noise& noise);
std::optional<std::int64_t> period_of(const Noise& noise);
// "correlated, with 16 bands, strength 0.61 and period 59"
std::string in_words(const Noise& noise);

// Calls show(name, value) for each setting, of which independent noise has none.
template <typename Show>
void for_each_noise_setting(const Noise& noise, const Show& show) {
  if (const auto correlation = correlation_of(noise)) {
    const auto [bands, strength, period] = *correlation;
    show("bands", bands);
    show("strength", strength);
    show("period", period);
  }
}

}  // namespace shoal::detail
