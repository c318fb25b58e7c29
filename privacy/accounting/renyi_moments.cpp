#include "privacy/accounting/renyi_moments.h"

#include "privacy/accounting/numeric.h"

namespace shoal::accounting {
namespace {

constexpr double kMostPoints = 2e4;
// In deviations of the noise, how far an integral goes past its last peak.
constexpr double kIntegralMargin = 10;
constexpr std::size_t kMostNoiseLevels = 64;

// log(r^order - 1 - order * (r - 1)) for r = e^loss, which is never negative inside the log.
double log_convex_part(double loss, double tilt) {
  const double order = 1 + tilt;
  const double gain = std::expm1(loss);
  if (std::abs(order * loss) < 1e-3) {
    const double series = 1 + (tilt - 1) * gain / 3 * (1 + (tilt - 2) * gain / 4);
    return std::log(order * tilt / 2 * series) + 2 * std::log(std::abs(gain));
  }
  if (loss < 1 && order * loss < 700) {
    return std::log(std::exp(loss) * std::expm1(tilt * loss) - tilt * gain);
  }
  const double rest = -std::expm1(-tilt * loss) + tilt * std::expm1(-loss) * std::exp(-tilt * loss);
  return order * loss + std::log(rest);
}

// The trapezoid rule for the mean of a function of a standard normal, given the function's logs.
class NormalIntegral {
 public:
  void add(double z, double log_value) {
    const double term = log_value - z * z / 2;
    sum_ = term > peak_ ? sum_ * std::exp(peak_ - term) + 1 : sum_ + std::exp(term - peak_);
    peak_ = std::max(peak_, term);
  }

  // log(1 + the integral), with the integral raised by the share `allowance`.
  double log1p(double spacing, double allowance) const {
    const double log_integral =
        peak_ + std::log(sum_ * spacing / std::sqrt(2 * std::numbers::pi)) + allowance;
    return log_integral > 40 ? log_integral : std::log1p(std::exp(log_integral));
  }

 private:
  double peak_ = -1e300;
  double sum_ = 0;
};

double gaussian_log_moment(double shift, double tilt) {
  return tilt * shift * (1 + tilt) * shift / 2;
}

// The moment is convex in the pair of laws, so telling the attacker who was drawn only raises it.
double revealed_log_moment(double rate, double shift, double tilt) {
  return log_mixture(rate, gaussian_log_moment(shift, tilt));
}

// The pair (M(p), M(q)) of step_loss.h.
struct PairMeans {
  int p;
  int q;
};

// Of the loss that glued_loss() makes of these pairs. Infinite if that is too much work.
double glued_log_moment(double rate, double shift, PairMeans positive, PairMeans negative,
                        double tilt) {
  // The integrands and their slopes are 0 where the loss is, so the error is of order spacing^4.
  const double spacing = 0.1 / std::max(1.0, 2 * shift);
  const double points = ((4 + 3 * tilt) * shift + kIntegralMargin) / spacing;
  if (!(points <= kMostPoints)) {
    return kInfinity;
  }
  const auto log_ratio = [&](int mean, double z) {
    return log_mixture(rate, mean * shift * (z - mean * shift / 2));
  };
  NormalIntegral excess;
  const auto add = [&](PairMeans pair, double z) {
    const double log_q = log_ratio(pair.q, z);
    excess.add(z, log_q + log_convex_part(log_ratio(pair.p, z) - log_q, tilt));
  };
  for (int i = 1; i <= points; ++i) {
    add(positive, (positive.p + positive.q) * shift / 2 + i * spacing);
    add({negative.q, negative.p}, (negative.p + negative.q) * shift / 2 + i * spacing);
  }
  return excess.log1p(spacing, 1e-4);
}

double poisson_step_log_moment(double rate, double shift, Adjacency adjacency, double tilt) {
  if (adjacency != Adjacency::replace_one) {
    return poisson_log_moment(rate, shift, tilt, kMostPoints);
  }
  return std::min(revealed_log_moment(rate, 2 * shift, tilt),
                  glued_log_moment(rate, shift, {1, -1}, {1, -1}, tilt));
}

double fixed_size_log_moment(double rate, double shift, Adjacency adjacency, double tilt) {
  if (adjacency == Adjacency::add_remove) {
    return poisson_log_moment(rate, 2 * shift, tilt, kMostPoints);
  }
  if (adjacency == Adjacency::replace_one) {
    return std::min(revealed_log_moment(rate, 2 * shift, tilt),
                    glued_log_moment(rate, shift, {2, 0}, {2, 0}, tilt));
  }
  return std::min(revealed_log_moment(rate, shift, tilt),
                  std::max(glued_log_moment(rate, shift, {2, 1}, {1, 0}, tilt),
                           glued_log_moment(rate, shift, {1, 0}, {2, 1}, tilt)));
}

double truncated_log_moment(const Releases& releases, double shift, Adjacency adjacency,
                            double tilt) {
  const double uncut = poisson_step_log_moment(releases.rate, shift, adjacency, tilt);
  const auto mixed = [&](const Truncation& cut) {
    const double rise = fixed_size_log_moment(cut.rate, shift, adjacency, tilt) - uncut;
    return uncut + log_mixture(cut.probability, std::max(0.0, rise));
  };
  const double own_size = mixed(releases.truncation[0]);
  return adjacency == Adjacency::add_remove ? std::max(own_size, mixed(releases.truncation[1]))
                                            : own_size;
}

// Without the record, an epoch's likelihood ratio R is the mean of `bins` lognormals.

// log E[R^power]. A whole power is a moment of multinomial counts, which are negatively associated,
// so it is at most that of independent counts: of Poisson steps. Between, the log is convex.
double bins_log_moment(double bins, double shift, double power) {
  const auto at_whole = [&](double whole) {
    return whole <= 1 ? 0 : bins * poisson_log_moment(1 / bins, shift, whole - 1, kMostPoints);
  };
  const double below = std::floor(power);
  return power == below ? at_whole(below)
                        : std::lerp(at_whole(below), at_whole(below + 1), power - below);
}

// log E[R^-power]. R is at least the geometric mean. Also, a gamma density with the lognormal's
// mean and variance crosses it three times, and so has the larger mean of any function with a
// negative third derivative; for the gamma's moment, digamma(x) > log(x - 1/2) gives a bound.
double bins_log_inverse_moment(double bins, double shift, double power) {
  const double by_geometric_mean = power * shift * shift / 2 * (1 + power / bins);
  const double room = bins / std::expm1(shift * shift) - power - 0.5;
  return room > 0 ? std::min(by_geometric_mean, power * (power + 1) / (2 * room))
                  : by_geometric_mean;
}

// An epoch that was started counts in full.
double epoch_log_moment(double bins, double shift, Adjacency adjacency, double tilt) {
  if (adjacency != Adjacency::replace_one) {
    return std::max(bins_log_moment(bins, shift, 1 + tilt),
                    bins_log_inverse_moment(bins, shift, tilt));
  }
  // Hoelder's inequality splits a replacement into a removal and an addition.
  double best = kInfinity;
  for (const double exponent : {1.125, 1.25, 1.5, 2.0}) {
    const double conjugate = exponent / (exponent - 1);
    best = std::min(best, bins_log_moment(bins, shift, exponent * (1 + tilt)) / exponent +
                              bins_log_inverse_moment(bins, shift, conjugate * tilt) / conjugate);
  }
  return best;
}

double release_log_moment(const Releases& releases, double shift, Adjacency adjacency,
                          double tilt) {
  switch (releases.kind) {
    case Releases::Kind::poisson:
      return poisson_step_log_moment(releases.rate, shift, adjacency, tilt);
    case Releases::Kind::truncated:
      return truncated_log_moment(releases, shift, adjacency, tilt);
    case Releases::Kind::fixed_size:
      return fixed_size_log_moment(releases.rate, shift, adjacency, tilt);
    case Releases::Kind::balls_in_bins:
      return epoch_log_moment(static_cast<double>(steps_per_epoch(releases.sampling)), shift,
                              adjacency, tilt);
    case Releases::Kind::unamplified:
      break;
  }
  return kInfinity;
}

}  // namespace

double poisson_log_moment(double rate, double shift, double tilt, double most_points) {
  const double by_convexity = revealed_log_moment(rate, shift, tilt);
  // The integrand is analytic, so the trapezoid rule is exact to the last digits at this spacing.
  const double spacing = 0.5 / std::max(1.0, shift);
  const double points = (std::max(2.0, 1 + tilt) * shift + 2 * kIntegralMargin) / spacing;
  if (!(points <= most_points) || tilt < 1e-6) {
    return by_convexity;
  }
  NormalIntegral excess;
  for (int i = 0; i <= points; ++i) {
    const double z = i * spacing - kIntegralMargin;
    excess.add(z, log_convex_part(log_mixture(rate, shift * (z - shift / 2)), tilt));
  }
  return std::min(by_convexity, excess.log1p(spacing, 1e-7));
}

double log_moment_of(const Workload& workload, double tilt) {
  double total = 0;
  for (const Releases& releases : workload.releases) {
    const double unamplified = gaussian_log_moment(releases.mu(workload.adjacency), tilt);
    if (std::isinf(unamplified)) {
      return kInfinity;
    }
    double amplified = 0;
    for (const auto& [sigma, count] :
         merged_stages(releases.stages, kMostNoiseLevels, Round::down)) {
      amplified += static_cast<double>(count) *
                   release_log_moment(releases, 1 / sigma, workload.adjacency, tilt);
    }
    total += std::fmin(unamplified, amplified);
  }
  return total;
}

}  // namespace shoal::accounting
