#include "privacy/noise/correlation.h"

#include <nlohmann/json.hpp>

#include "privacy/base/require.h"
#include "privacy/base/variants.h"

namespace shoal {

void validate(const Correlated& noise) {
  using detail::require;
  for (const auto& [name, bands] :
       {std::pair{"bands", noise.bands.value_or(1)}, {"max_bands", noise.max_bands}}) {
    require(bands >= 1 && bands <= kMaxBands, name, " must be between 1 and ", kMaxBands, ", got ",
            bands, "; 16 usually has most of the gain");
  }
  // Nearer to 1, the weights' sum would be lost in their rounding.
  const double strength = noise.strength.value_or(0);
  require(strength >= 0 && strength <= 0.999999,
          "strength must be at least 0 and below 1 (at most 0.999999), got ", strength,
          "; leave it out to have it chosen");
  require(noise.period.value_or(1) >= 1, "period must be at least 1, got ",
          noise.period.value_or(1), "; leave it out to have it chosen");
  require(noise.momentum >= 0 && noise.momentum < 1,
          "momentum must be at least 0 and below 1, got ", noise.momentum,
          "; give the optimizer's, such as 0.9");
}

std::string_view name_of(const Noise& noise) {
  return detail::correlated_in(noise) != nullptr ? "correlated" : "independent";
}

namespace detail {

const Correlated* correlated_in(const Noise& noise) {
  return visit_cases(
      noise, [](const Independent&) -> const Correlated* { return nullptr; },
      [](const Correlated& correlated) { return &correlated; });
}

std::optional<Correlation> correlation_of(const Noise& noise) {
  const Correlated* correlated = correlated_in(noise);
  if (correlated == nullptr) {
    return {};
  }
  validate(*correlated);
  if (!correlated->bands || !correlated->strength || !correlated->period) {
    throw std::invalid_argument(
        "this needs the bands, strength and period of the correlated noise, since epsilon depends "
        "on all three. A plan's noise has them, and so has its report");
  }
  return Correlation{*correlated->bands, *correlated->strength, *correlated->period};
}

std::vector<double> weights_of(const Noise& noise) {
  return correlation_of(noise).value_or(Correlation{1, 0, 1}).filter().weights();
}

std::optional<std::int64_t> period_of(const Noise& noise) {
  const auto correlation = correlation_of(noise);
  return correlation ? std::optional(correlation->period) : std::nullopt;
}

std::string in_words(const Noise& noise) {
  const auto correlation = correlation_of(noise);
  if (!correlation) {
    return std::string(name_of(noise));
  }
  const auto [bands, strength, period] = *correlation;
  return text(name_of(noise), ", with ", bands, bands == 1 ? " band" : " bands", ", strength ",
              nlohmann::json(strength).dump(), " and period ", period);
}

}  // namespace detail
}  // namespace shoal
