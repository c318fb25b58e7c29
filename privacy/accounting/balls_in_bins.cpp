#include "privacy/accounting/balls_in_bins.h"

#include <utility>

#include "privacy/accounting/composition.h"

// Without the record, an epoch's likelihood ratio is the mean of one independent log-normal ratio
// for each step (Feldman and Shenfeld, 2026). Delta is the mean of a convex function of it in both
// directions, so any spread that keeps its mean is safe in both.
namespace shoal::accounting {
namespace {

// The law of the sum of some steps' ratios. Its first atom is at 0.
struct RatioSum {
  Law law;
  double escaped = 0;  // the part of its mean that was moved to infinity
};

class RatioAdder {
 public:
  RatioAdder(double sigma, double tail_per_step, int points)
      : sigma_(sigma), tail_(tail_per_step), points_(points) {}

  double largest_loss() const { return (0.5 / sigma_ + normal_reach(tail_)) / sigma_; }

  RatioSum one_step() const {
    const double reach = largest_loss();
    const Law losses = shifted_loss(1, sigma_, 1, Direction::with_record)
                           .on_grid(sinh_grid(-reach, reach, 0, scale(1), points_));
    RatioSum sum{.law = {.atoms = {{0, normal_tail(normal_reach(tail_))}}}, .escaped = losses.lost};
    for (const auto& [loss, mass] : losses.atoms) {
      sum.law.atoms.push_back({std::exp(loss), mass * std::exp(-loss)});
    }
    return trimmed(std::move(sum), 1);
  }

  RatioSum operator()(const RatioSum& left, const RatioSum& right, std::int64_t count) const {
    const auto steps = static_cast<double>(count);
    const double low = left.law.atoms[1].value + right.law.atoms[1].value;
    const double high = left.law.atoms.back().value + right.law.atoms.back().value;
    std::vector<double> edges{0, low};
    for (const double loss :
         sinh_grid(std::log(low / steps), std::log(high / steps), 0, scale(steps), points_)) {
      if (const double edge = steps * std::exp(loss); edge > edges.back() && edge < high) {
        edges.push_back(edge);
      }
    }
    if (high > low) {
      edges.push_back(high);
    }
    Cells cells(std::move(edges), Values::ratios);
    cells.add_sum(left.law, right.law);
    return trimmed({cells.spread(), left.escaped + right.escaped}, steps);
  }

 private:
  // A few deviations of the log of the mean ratio.
  double scale(double steps) const {
    return 3 * std::sqrt(std::min(1.0, std::expm1(1 / (sigma_ * sigma_)) / steps));
  }

  // Spreads each tail to 0 and infinity.
  RatioSum trimmed(RatioSum sum, double steps) const {
    std::vector<Atom>& atoms = sum.law.atoms;
    const auto give_up = [&](auto atom, const auto& end) {
      for (double left = tail_ * steps; atom != end; ++atom) {
        left -= atom->mass * std::max(1.0, atom->value / steps);
        if (left < 0) {
          break;
        }
        sum.escaped += atom->mass * atom->value;
        atoms.front().mass += std::exchange(atom->mass, 0);
      }
    };
    give_up(atoms.begin() + 1, atoms.end());
    give_up(atoms.rbegin(), atoms.rend() - 1);
    std::erase_if(atoms, [](const Atom& atom) { return atom.mass == 0 && atom.value > 0; });
    sum.law.restore_total();
    return sum;
  }

  double sigma_;
  double tail_;
  int points_;
};

}  // namespace

std::optional<std::array<StepLoss, 2>> balls_in_bins_loss(std::int64_t bins, std::int64_t steps,
                                                          double sigma, double tail, int points) {
  const auto count = static_cast<double>(steps);
  const double tail_per_step = tail / (count * (1 + work_to_repeat(steps)));
  const RatioAdder adder(sigma, tail_per_step, points);
  if (!(adder.largest_loss() - std::log(tail_per_step) < 680)) {
    return {};
  }
  const RatioSum sum = repeat(adder.one_step(), steps, adder);

  // Each step still to come has a ratio of exactly 1.
  const auto all = static_cast<double>(bins);
  Law with{.lost = sum.escaped / all};
  Law without;
  for (const auto& [value, mass] : sum.law.atoms) {
    const double ratio = (value + (all - count)) / all;
    if (ratio == 0) {
      without.lost += mass;
      continue;
    }
    const double loss = ratio > 0.5 ? std::log1p((value - count) / all) : std::log(ratio);
    with.atoms.push_back({loss, mass * ratio});
    without.atoms.push_back({-loss, mass});
  }
  std::ranges::reverse(without.atoms);
  return {{StepLoss{.law = std::move(with)}, StepLoss{.law = std::move(without)}}};
}

}  // namespace shoal::accounting
