#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <variant>

// Which noise the steps get. docs/correlated.md has the details.
namespace shoal {

/// Fresh noise in each step: ordinary DP-SGD.
struct Independent {
  bool operator==(const Independent&) const = default;
};

/// Each step adds fresh noise, and takes back part of the noise of the steps before it. A record
/// may then take part only once in each period, so the batches are drawn in a cycle. For Shuffle,
/// Poisson and BallsInBins.
///
/// A plan chooses whichever of the first three is left out, and Plan::noise() has all three.
struct Correlated {
  /// How many steps' draws make up one step's noise. Each costs as much time as independent noise.
  std::optional<std::int64_t> bands;
  /// How much of the last step's draw is taken back: at least 0, and below 1.
  std::optional<double> strength;
  /// In steps. Under Shuffle it is the epoch, under Poisson at most dataset_size / batch_size, and
  /// under BallsInBins it divides the epoch.
  std::optional<std::int64_t> period;

  /// The most bands that the plan may choose.
  std::int64_t max_bands = 16;
  /// The optimizer's. It guides the choice, and never enters epsilon.
  double momentum = 0;

  bool operator==(const Correlated&) const = default;
};

using Noise = std::variant<Independent, Correlated>;

inline constexpr std::int64_t kMaxBands = 1024;
inline constexpr std::int64_t kMaxCorrelatedSteps = 10'000'000;

/// Throws std::invalid_argument unless each setting is in its range.
void validate(const Correlated& noise);

/// "independent" or "correlated".
std::string_view name_of(const Noise& noise);

}  // namespace shoal
