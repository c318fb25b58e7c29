#include "privacy/accounting/composition.h"

#include <utility>

namespace shoal::accounting {
namespace {

Cumulants sketch_of(const std::vector<Term>& terms, const Aim& aim) {
  Cumulants sketch;
  for (const auto& [loss, count] : terms) {
    const double copies = static_cast<double>(count) * static_cast<double>(terms.size());
    const double low = loss.lowest(Aim::kLowSlack / copies);
    const double high = loss.highest(aim.slack() / copies);
    const double scale = std::max(loss.width(), (high - low) * 1e-5 / std::sqrt(copies));
    sketch.add(loss.on_grid(sinh_grid(low, high, loss.centre(), scale, 128)), count);
  }
  return sketch;
}

}  // namespace

void Cumulants::add(const Law& law, std::int64_t count) {
  Part part{.count = static_cast<double>(count)};
  part.log_atoms.reserve(law.atoms.size());
  for (const auto& [value, mass] : law.atoms) {
    if (mass > 0) {
      part.log_atoms.push_back({value, std::log(mass)});
    }
  }
  lost_ += part.count * law.lost;
  reach_ = std::max({reach_, -law.atoms.front().value, law.atoms.back().value});
  parts_.push_back(std::move(part));
}

double Cumulants::operator()(double tilt) const {
  double total = 0;
  for (const auto& [log_atoms, count] : parts_) {
    double peak = -kInfinity;
    for (const auto& [value, log_mass] : log_atoms) {
      peak = std::max(peak, log_mass + tilt * value);
    }
    double sum = 0;
    for (const auto& [value, log_mass] : log_atoms) {
      if (const double exponent = log_mass + tilt * value - peak; exponent > -50) {
        sum += std::exp(exponent);
      }
    }
    constexpr double kRoundOff = 1e-14;
    total += count * (peak + std::log(sum) + kRoundOff * (1 + std::abs(peak)));
  }
  return total;
}

Profile compose(const std::vector<Term>& terms, const Aim& aim, double enough) {
  const Cumulants sketch = sketch_of(terms, aim);
  if (!(sketch.lost() < aim.delta)) {
    return {};
  }
  const auto moment_bound = [&](double tilt) {
    return epsilon_from_moment(sketch(tilt), tilt, aim.delta - sketch.lost());
  };
  double epsilon = std::max(0.0, sketch.best_tilt(moment_bound).value);
  Profile best{{{epsilon, aim.delta}}};

  // Grids are sized for the epsilon so far. True if that was near enough for them to be right.
  const auto settles = [&](Profile profile) {
    const double guess = epsilon;
    if (const double found = profile.epsilon(aim.delta); found < guess) {
      epsilon = found;
      best = std::move(profile);
    }
    return epsilon > 0.6 * guess;
  };
  constexpr int kMostPasses = 6;
  for (int pass = 0; pass < kMostPasses && epsilon > enough; ++pass) {
    std::optional<Profile> profile = compose_by_fft(terms, sketch, aim, epsilon);
    if (!profile) {
      break;
    }
    if (settles(std::move(*profile))) {
      return best;
    }
  }
  const Aim rough{aim.delta, kRoughResolution, aim.effort};
  for (int pass = 0; pass < kMostPasses && epsilon > enough; ++pass) {
    if (settles(compose_by_squaring(terms, rough, epsilon))) {
      break;
    }
  }
  if (aim.resolution > rough.resolution && epsilon > enough) {
    settles(compose_by_squaring(terms, aim, epsilon));
  }
  return best;
}

}  // namespace shoal::accounting
