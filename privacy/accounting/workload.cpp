#include "privacy/accounting/workload.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <string_view>
#include <utility>

#include "privacy/accounting/correlated.h"
#include "privacy/accounting/truncation.h"
#include "privacy/base/require.h"
#include "privacy/base/variants.h"
#include "privacy/sampling/traits.h"
#include "shoal/privacy/errors.h"

namespace shoal::accounting {
namespace {

using Kind = Releases::Kind;

void validate_stages(const PrivacyEvent& event) {
  std::int64_t steps = 0;
  for (const NoiseStage& stage : event.stages) {
    detail::require(std::isfinite(stage.noise_multiplier) && stage.noise_multiplier >= 0,
                    "noise_multiplier must be finite and at least 0, got ", stage.noise_multiplier);
    detail::require(stage.steps >= 0 && stage.steps <= kMaxSteps - steps,
                    "steps must be at least 0 and at most 10^12 in all, got ", stage.steps);
    steps += stage.steps;
  }
}

// The analysis that covers the sampler.
Kind kind_of(const Sampling& sampling, double rate, Adjacency adjacency) {
  const auto unless_full = [rate](Kind kind) { return rate == 1 ? Kind::unamplified : kind; };
  return detail::visit_cases(
      sampling, [&](const Poisson&) { return unless_full(Kind::poisson); },
      [&](const TruncatedPoisson& truncated) {
        const std::int64_t largest =
            truncated.dataset_size + (adjacency == Adjacency::add_remove ? 1 : 0);
        return truncated.max_batch_size < largest ? Kind::truncated : unless_full(Kind::poisson);
      },
      [&](const FixedSize&) { return unless_full(Kind::fixed_size); },
      [](const Shuffle&) { return Kind::unamplified; },
      [&](const BallsInBins&) { return unless_full(Kind::balls_in_bins); });
}

// Why the sampler has no guarantee under add_remove adjacency; empty if it has one.
std::string_view obstacle_to_add_remove(const Sampling& sampling) {
  using Reason = std::string_view;
  return detail::visit_cases(
      sampling, [](const Poisson&) { return Reason(); },
      [](const TruncatedPoisson&) { return Reason(); },
      [](const FixedSize& fixed) {
        if (fixed.batch_size < fixed.dataset_size) {
          return Reason();
        }
        return Reason(" when the batch is the whole dataset: a smaller dataset could not fill it");
      },
      [](const Shuffle&) {
        return Reason(": removing a record moves the boundary of every later batch");
      },
      [](const BallsInBins&) { return Reason(); });
}

// Whether an added record can push another out of its batch.
bool displaces(Kind kind) {
  switch (kind) {
    case Kind::unamplified:
    case Kind::poisson:
    case Kind::balls_in_bins:
      return false;
    case Kind::truncated:
    case Kind::fixed_size:
      break;
  }
  return true;
}

void add_releases(Workload& workload, const Sampling& sampling, std::int64_t steps_of_epoch,
                  const std::vector<NoiseStage>& stages) {
  if (std::ranges::all_of(stages, [](const NoiseStage& stage) { return stage.steps == 0; })) {
    return;
  }
  auto same = std::ranges::find_if(workload.releases, [&](const Releases& other) {
    return other.sampling == sampling && other.steps_of_epoch == steps_of_epoch;
  });
  if (same == workload.releases.end()) {
    const double rate =
        static_cast<double>(batch_size(sampling)) / static_cast<double>(dataset_size(sampling));
    Releases fresh{kind_of(sampling, rate, workload.adjacency), sampling, rate, steps_of_epoch};
    if (fresh.kind == Kind::truncated) {
      const std::int64_t records = dataset_size(sampling);
      const std::int64_t cap = detail::own_settings_of(sampling).max_batch_size.value();
      fresh.truncation = {truncation_of(records, rate, cap), truncation_of(records + 1, rate, cap)};
    }
    same = workload.releases.insert(same, std::move(fresh));
  }
  same->stages.insert(same->stages.end(), stages.begin(), stages.end());
}

}  // namespace

bool supports(const Sampling& sampling, Adjacency adjacency) {
  return adjacency != Adjacency::add_remove || obstacle_to_add_remove(sampling).empty();
}

void require_support(const Sampling& sampling, Adjacency adjacency) {
  if (!supports(sampling, adjacency)) {
    throw PrivacyError(detail::text(
        "the ", name_of(sampling), " sampler has no guarantee under add_remove adjacency",
        obstacle_to_add_remove(sampling),
        ". Use zero_out or replace_one adjacency, or the poisson or balls_in_bins sampler."));
  }
}

double Releases::mu(Adjacency adjacency) const {
  const bool doubled = adjacency == Adjacency::replace_one ||
                       (adjacency == Adjacency::add_remove && displaces(kind));
  const double least = stages.front().noise_multiplier;
  if (least == 0) {
    return std::numeric_limits<double>::infinity();
  }
  double sum = 0;  // relative to the least noise, so that squares stay in range
  for (const auto& [sigma, count] : stages) {
    sum += static_cast<double>(count) * (least / sigma) * (least / sigma);
  }
  return (doubled ? 2 : 1) * std::sqrt(sum) / least;
}

Workload Workload::of(const std::vector<PrivacyEvent>& events, Adjacency adjacency) {
  Workload workload{.adjacency = adjacency};
  for (const PrivacyEvent& given : events) {
    validate(given.sampling);
    validate_stages(given);
    require_support(given.sampling, adjacency);
    const PrivacyEvent event = with_independent_noise(given);
    if (detail::traits_of(event.sampling).once_per_epoch) {
      const auto [whole, partial] = epochs_of(event, Round::down);
      add_releases(workload, event.sampling, steps_per_epoch(event.sampling), whole);
      if (partial.steps > 0) {
        add_releases(workload, event.sampling, partial.steps, {{partial.noise_multiplier, 1}});
      }
    } else {
      add_releases(workload, event.sampling, 0, event.stages);
    }
  }
  for (Releases& releases : workload.releases) {
    releases.stages = sorted_stages(std::move(releases.stages));
  }
  return workload;
}

Workload Workload::scaled(double noise_factor) const {
  Workload result = *this;
  for (Releases& each : result.releases) {
    for (NoiseStage& stage : each.stages) {
      stage.noise_multiplier *= noise_factor;
    }
  }
  return result;
}

double Workload::mu() const {
  double total = 0;
  for (const Releases& each : releases) {
    total = std::hypot(total, each.mu(adjacency));
  }
  return total;
}

Epochs epochs_of(const PrivacyEvent& event, Round round) {
  const std::int64_t length = steps_per_epoch(event.sampling);
  Epochs epochs;
  NoiseStage& open = epochs.partial;
  for (auto [sigma, steps] : event.stages) {
    if (open.steps > 0 && steps > 0) {
      const std::int64_t taken = std::min(steps, length - open.steps);
      open.noise_multiplier = round == Round::down ? std::min(open.noise_multiplier, sigma)
                                                   : std::max(open.noise_multiplier, sigma);
      open.steps = (open.steps + taken) % length;
      steps -= taken;
      if (open.steps == 0) {
        epochs.whole.push_back({open.noise_multiplier, 1});
      }
    }
    if (steps >= length) {
      epochs.whole.push_back({sigma, steps / length});
    }
    if (steps % length > 0) {
      open = {sigma, steps % length};
    }
  }
  return epochs;
}

std::vector<NoiseStage> sorted_stages(std::vector<NoiseStage> stages) {
  std::ranges::sort(stages, {}, &NoiseStage::noise_multiplier);
  std::vector<NoiseStage> result;
  for (const NoiseStage& stage : stages) {
    if (!result.empty() && result.back().noise_multiplier == stage.noise_multiplier) {
      result.back().steps += stage.steps;
    } else if (stage.steps > 0) {
      result.push_back(stage);
    }
  }
  return result;
}

std::vector<NoiseStage> merged_stages(const std::vector<NoiseStage>& stages, std::size_t levels,
                                      Round round) {
  if (stages.size() <= levels) {
    return stages;
  }
  const auto end_of_level = [&](auto first, double log_ratio) {
    return std::ranges::upper_bound(first + 1, stages.end(),
                                    first->noise_multiplier * std::exp(log_ratio), {},
                                    &NoiseStage::noise_multiplier);
  };
  double too_fine = 0;
  double fits = 2000;  // wider than the range of a double
  for (int i = 0; i < 36; ++i) {
    const double middle = (too_fine + fits) / 2;
    auto next = stages.begin();
    for (std::size_t level = 0; level < levels && next != stages.end(); ++level) {
      next = end_of_level(next, middle);
    }
    (next == stages.end() ? fits : too_fine) = middle;
  }
  std::vector<NoiseStage> result;
  for (auto next = stages.begin(); next != stages.end();) {
    const auto end = end_of_level(next, fits);
    result.push_back({(round == Round::down ? next : end - 1)->noise_multiplier, 0});
    for (; next != end; ++next) {
      result.back().steps += next->steps;
    }
  }
  return result;
}

}  // namespace shoal::accounting
