#include "src/clipping/bounds.h"

#include <ATen/ATen.h>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <map>

#include "privacy/base/require.h"
#include "src/compat/device.h"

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
               const std::optional<PrivateLoss>& private_loss, const model::Slots& slots,
               const NamedTensors& names)
    : kind_(kind),
      adaptive_(adaptive),
      private_loss_(private_loss),
      group_of_slot_(slots.size()),
      description_(name_of(kind)) {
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
    detail::require(adaptive.min_clip_norm >= 0 && std::isfinite(adaptive.min_clip_norm) &&
                        adaptive.max_clip_norm > adaptive.min_clip_norm,
                    "min_clip_norm must be at least 0 and below max_clip_norm, got ",
                    adaptive.min_clip_norm, " and ", adaptive.max_clip_norm);
    description_ += " at first, quantile " + exact_digits(adaptive.target_quantile) + ", rate " +
                    exact_digits(adaptive.rate) + ", budget share " +
                    exact_digits(adaptive.budget_share);
    if (adaptive.min_clip_norm > 0 || std::isfinite(adaptive.max_clip_norm)) {
      description_ += ", between " + exact_digits(adaptive.min_clip_norm) + " and " +
                      exact_digits(adaptive.max_clip_norm);
    }
  }
  if (private_loss) {
    detail::require_positive("private_loss's upper", private_loss->upper);
    require_fraction("private_loss's budget_share", private_loss->budget_share);
    detail::require(vote_share() + loss_share() < 1,
                    "The budget shares of adaptive clipping and private_loss must leave some for "
                    "the gradient, but are ",
                    vote_share(), " and ", loss_share(), ". Lower one.");
    description_ += "; a mean loss up to " + exact_digits(private_loss->upper) + ", budget share " +
                    exact_digits(private_loss->budget_share);
  }
}

Bounds Bounds::for_slots(const ClipNorm& clip_norm, const model::Slots& slots,
                         const NamedTensors& names) const {
  Bounds bounds(kind_, clip_norm, adaptive_, private_loss_, slots, names);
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
      if (!parameter.is_same(slots[slot].listed())) {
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

at::Tensor Bounds::on(at::Device device) const {
  return compat::sent_to(device, at::tensor(bounds_, at::kDouble).unsqueeze(1));
}

at::Tensor Bounds::factors(const at::Tensor& norms) const {
  const at::Tensor bounds = on(norms.device());
  return bounds /
         (kind_ == Clipping::automatic ? norms + kAutomaticStability : norms.maximum(bounds));
}

double Bounds::factor(std::size_t group, double norm) const {
  const double bound = bounds_[group];
  return bound /
         (kind_ == Clipping::automatic ? norm + kAutomaticStability : std::max(norm, bound));
}

double Bounds::clip_norm() const {
  double total = 0;
  for (const double bound : bounds_) {
    total = std::hypot(total, bound);
  }
  return total;
}

double Bounds::sensitivity() const {
  return std::hypot(std::hypot(clip_norm(), vote_weight()), weight_for(loss_share()));
}

// With one noise level for all coordinates, this one then takes `share` of 1 / sigma^2.
double Bounds::weight_for(double share) const {
  return share == 0 ? 0 : clip_norm() * std::sqrt(share / (1 - vote_share() - loss_share()));
}

double Bounds::scaled_sum_of(const std::vector<double>& losses) const {
  const double upper = private_loss_.value().upper;
  double shares = 0;
  for (const double loss : losses) {
    shares += std::isfinite(loss) ? std::clamp(loss / upper, 0.0, 1.0) : 1;
  }
  return shares * weight_for(loss_share());
}

double Bounds::unscaled_loss(double mean) const {
  return mean / weight_for(loss_share()) * private_loss_.value().upper;
}

void Bounds::add_votes(const std::vector<double>& norms, const at::Tensor& sum) const {
  if (counts()) {
    const auto unclipped =
        std::ranges::count_if(norms, [this](double norm) { return norm <= bounds_[0]; });
    sum[-1].add_(static_cast<double>(2 * unclipped - std::ssize(norms)) * vote_weight());
  }
}

void Bounds::adapt(double mean_vote) {
  const double unclipped = 0.5 + mean_vote / (2 * vote_weight());
  bounds_[0] =
      std::clamp(bounds_[0] * std::exp(-adaptive_.rate * (unclipped - adaptive_.target_quantile)),
                 initial_clip_norm_ / kAdaptiveRange, initial_clip_norm_ * kAdaptiveRange);
  bounds_[0] = std::clamp(bounds_[0], adaptive_.min_clip_norm, adaptive_.max_clip_norm);
}

void Bounds::restore(double clip_norm) {
  detail::require_positive("clip_norm", clip_norm);
  if (counts()) {
    bounds_[0] = clip_norm;
  }
}

}  // namespace shoal::clipping
