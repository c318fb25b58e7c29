#pragma once

#include <limits>
#include <map>
#include <string>
#include <string_view>
#include <variant>

namespace shoal {

/// How one example's gradient g is bounded.
enum class Clipping {
  flat,       ///< g * min(1, C / |g|)
  per_layer,  ///< the same for each layer, with a bound of its own
  automatic,  ///< g * C / (|g| + 0.01)
  adaptive,   ///< flat, with C following a noisy quantile of the norms
};

/// How per-example gradients are found. Both ways give the same result.
enum class ClippingMethod {
  automatic,      ///< "auto": from the graph where that is exact, else one at a time
  graph,          ///< from the graph; a model that would need the other way is refused
  one_at_a_time,  ///< one backward pass for each example
};

/// Bounds by name, for Clipping::per_layer. A name stands for a parameter, or for all the
/// parameters below a module, which are then clipped together.
using LayerBounds = std::map<std::string, double>;

/// One bound on the whole gradient, or a bound for each layer.
using ClipNorm = std::variant<double, LayerBounds>;

/// The settings of Clipping::adaptive.
struct AdaptiveClipping {
  /// The share of examples that should stay unclipped.
  double target_quantile = 0.5;
  /// The rate of the update C <- C * exp(-rate * (unclipped share - target)).
  double rate = 0.2;
  /// The share of each step's budget, 1 / noise_multiplier^2, that pays for the count.
  double budget_share = 0.05;
  /// The bound stays between these after the first step.
  double min_clip_norm = 0;
  double max_clip_norm = std::numeric_limits<double>::infinity();
};

/// Asks for a mean loss that may be published. It is released with the gradient, in the same
/// noisy sum, so the plan's epsilon covers it.
struct PrivateLoss {
  /// Each loss is clamped to [0, upper] first. One that is not finite counts as `upper`.
  double upper = 0;
  /// The share of each step's budget, 1 / noise_multiplier^2, that pays for it.
  double budget_share = 0.05;
};

std::string_view name_of(Clipping clipping);
/// "auto", "graph" or "one_at_a_time".
std::string_view name_of(ClippingMethod method);

/// The inverses of name_of. They throw std::invalid_argument on any other name.
Clipping parse_clipping(std::string_view name);
ClippingMethod parse_clipping_method(std::string_view name);

}  // namespace shoal
