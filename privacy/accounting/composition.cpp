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
  for (const Atom& atom : law.atoms) {
    if (atom.mass > 0) {
      part.atoms.push_back(atom);
      part.log_masses.push_back(std::log(atom.mass));
    }
  }
  lost_ += part.count * law.lost;
  reach_ = std::max({reach_, -law.atoms.front().value, law.atoms.back().value});
  parts_.push_back(std::move(part));
}

double Cumulants::blur(double spacing) const {
  double total = 0;
  for (const Part& part : parts_) {
    for (const auto& [value, mass] : part.atoms) {
      // Losses near 0, which is on the grid, hardly move. A wide cell acts like a shift instead.
      total += part.count * mass * spacing * std::min({spacing / 6, std::abs(value), 1.0});
    }
  }
  return total;
}

double Cumulants::operator()(double tilt) const {
  double total = 0;
  for (const auto& [atoms, log_masses, count] : parts_) {
    double peak = -kInfinity;
    for (std::size_t i = 0; i < atoms.size(); ++i) {
      peak = std::max(peak, log_masses[i] + tilt * atoms[i].value);
    }
    double sum = 0;
    for (std::size_t i = 0; i < atoms.size(); ++i) {
      if (const double exponent = log_masses[i] + tilt * atoms[i].value - peak; exponent > -50) {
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

  // Grids are sized for the epsilon so far, so rough passes first bring that near the truth.
  const auto refine = [&](double resolution) {
    const Aim pass{aim.delta, resolution, aim.effort};
    std::optional<Profile> profile = compose_by_fft(terms, sketch, pass, epsilon);
    if (!profile) {
      profile = compose_by_squaring(terms, pass, epsilon);
    }
    if (const double found = profile->epsilon(aim.delta); found < epsilon) {
      epsilon = found;
      best = std::move(*profile);
    }
  };
  constexpr int kMostPasses = 8;
  double guess = kInfinity;
  for (int pass = 0; pass < kMostPasses && epsilon > enough && epsilon < 0.6 * guess; ++pass) {
    guess = epsilon;
    refine(kRoughResolution);
  }
  if (aim.resolution > kRoughResolution && epsilon > enough) {
    refine(aim.resolution);
  }
  return best;
}

}  // namespace shoal::accounting
