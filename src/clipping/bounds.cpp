#include "src/clipping/bounds.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <map>

#include "privacy/base/require.h"

namespace shoal::clipping {
namespace {

// Keeps automatic clipping from magnifying a vanishing gradient without end.
constexpr double kAutomaticStability = 0.01;
// The adaptive bound stays within this factor of where it started.
constexpr double kAdaptiveRange = 1e9;

// The fewest digits that tell this value from every other.
std::string exact_digits(double value) {
  std::array<char, 32> digits{};
  return {digits.data(), std::to_chars(digits.data(), digits.data() + digits.size(), value).ptr};
}

bool layer_holds(const std::string& layer, const std::string& parameter) {
  return layer.empty() || parameter == layer || parameter.starts_with(layer + ".");
}

void require_fraction(std::string_view name, double value) {
  detail::require(value > 0 && value < 1, name, " must lie strictly between 0 and 1, got ", value);
}

}  // namespace

Bounds::Bounds(Clipping kind, const ClipNorm& clip_norm, const AdaptiveClipping& adaptive,
               const model::Slots& slots, const NamedTensors& names)
    : kind_(kind), adaptive_(adaptive), group_of_slot_(slots.size()), description_(name_of(kind)) {
  if (const auto* layers = std::get_if<LayerBounds>(&clip_norm)) {
    detail::require(kind == Clipping::per_layer,
                    "clip_norm has a bound for each layer, but clipping is '", name_of(kind),
                    "'. Set clipping to 'per_layer', or give one number.");
    assign_by_name(*layers, slots, names);
  } else {
    const double bound = std::get<double>(clip_norm);
    detail::require_positive("clip_norm", bound);
    description_ += ", norm " + exact_digits(bound);
    if (kind == Clipping::per_layer) {
      split_evenly(bound, slots);
    } else {
      bounds_ = {bound};
    }
  }
  initial_clip_norm_ = this->clip_norm();
  if (counts()) {
    require_fraction("target_quantile", adaptive.target_quantile);
    require_fraction("budget_share", adaptive.budget_share);
    detail::require_positive("The rate of adaptive clipping", adaptive.rate);
    description_ += " at first, quantile " + exact_digits(adaptive.target_quantile) + ", rate " +
                    exact_digits(adaptive.rate) + ", budget share " +
                    exact_digits(adaptive.budget_share);
  }
}

Bounds Bounds::for_slots(const ClipNorm& clip_norm, const model::Slots& slots,
                         const NamedTensors& names) const {
  Bounds bounds(kind_, clip_norm, adaptive_, slots, names);
  bounds.restore(this->clip_norm());
  return bounds;
}

void Bounds::split_evenly(double clip_norm, const model::Slots& slots) {
  std::map<std::string, std::size_t> layers;
  for (std::size_t slot = 0; slot < slots.size(); ++slot) {
    const std::string& name = slots[slot].name;
    const std::size_t dot = name.rfind('.');
    const std::string layer = dot == std::string::npos ? "" : name.substr(0, dot);
    group_of_slot_[slot] = layers.emplace(layer, layers.size()).first->second;
  }
  bounds_.assign(layers.size(), clip_norm / std::sqrt(static_cast<double>(layers.size())));
}

void Bounds::assign_by_name(const LayerBounds& layers, const model::Slots& slots,
                            const NamedTensors& names) {
  for (const auto& [layer, bound] : layers) {
    detail::require_positive("clip_norm['" + layer + "']", bound);
    detail::require(
        std::ranges::any_of(
            names, [&layer = layer](const auto& named) { return layer_holds(layer, named.first); }),
        "clip_norm names '", layer,
        "', which is no parameter or module of the model. Use names like '", slots[0].name, "'.");
    description_ += ", " + layer + " " + exact_digits(bound);
  }
  std::map<std::string, std::size_t> used;
  for (std::size_t slot = 0; slot < slots.size(); ++slot) {
    const LayerBounds::value_type* closest = nullptr;
    for (const auto& [name, parameter] : names) {
      if (!parameter.is_same(slots[slot].parameter)) {
        continue;
      }
      for (const auto& layer : layers) {
        if (layer_holds(layer.first, name) &&
            (closest == nullptr || layer.first.size() > closest->first.size())) {
          closest = &layer;
        }
      }
    }
    detail::require(closest != nullptr, "clip_norm has no bound for parameter '", slots[slot].name,
                    "'. Give one for it or for a module that holds it, or freeze it.");
    const auto [group, is_new] = used.emplace(closest->first, used.size());
    if (is_new) {
      bounds_.push_back(closest->second);
    }
    group_of_slot_[slot] = group->second;
  }
}

double Bounds::factor(std::size_t group, double norm) const {
  if (kind_ == Clipping::automatic) {
    return bounds_[group] / (norm + kAutomaticStability);
  }
  return norm > bounds_[group] ? bounds_[group] / norm : 1;
}

double Bounds::clip_norm() const {
  double total = 0;
  for (const double bound : bounds_) {
    total = std::hypot(total, bound);
  }
  return total;
}

double Bounds::sensitivity() const {
  return std::hypot(clip_norm(), vote_weight());
}

// With one noise level for all coordinates, the count then takes budget_share of 1 / sigma^2.
double Bounds::vote_weight() const {
  if (!counts()) {
    return 0;
  }
  return bounds_[0] * std::sqrt(adaptive_.budget_share / (1 - adaptive_.budget_share));
}

double Bounds::vote(double norm) const {
  return norm <= bounds_[0] ? vote_weight() : -vote_weight();
}

void Bounds::adapt(double mean_vote) {
  const double unclipped = 0.5 + mean_vote / (2 * vote_weight());
  bounds_[0] =
      std::clamp(bounds_[0] * std::exp(-adaptive_.rate * (unclipped - adaptive_.target_quantile)),
                 initial_clip_norm_ / kAdaptiveRange, initial_clip_norm_ * kAdaptiveRange);
}

void Bounds::restore(double clip_norm) {
  detail::require_positive("clip_norm", clip_norm);
  if (counts()) {
    bounds_[0] = clip_norm;
  }
}

}  // namespace shoal::clipping
