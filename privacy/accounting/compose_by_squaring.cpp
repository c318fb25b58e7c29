#include <bit>
#include <utility>

#include "privacy/accounting/composition.h"

namespace shoal::accounting {
namespace {

constexpr double kMostAtomPairs = 4e7;

enum class Side { above, below };

// Joins laws on grids that are fine where the mass is, and geometric along heavy tails.
// A law's `share` is its part in the whole sum, and so of every allowance for error.
class Squaring {
 public:
  Squaring(const std::vector<Term>& terms, const Aim& aim, double guess, Side side)
      : terms_(terms), aim_(aim), leeway_(aim.leeway(guess)), side_(side) {
    double work = static_cast<double>(terms.size());
    for (const Term& term : terms) {
      work += work_to_repeat(term.count);
    }
    const double affordable = std::sqrt(aim.effort * kMostAtomPairs / work);
    points_ = std::max(24, static_cast<int>(aim.resolution * std::min(1600.0, affordable)));
  }

  Law sum_of(std::size_t first, std::size_t count) const {
    const double share = static_cast<double>(count) / static_cast<double>(terms_.size());
    if (count > 1) {
      return add(sum_of(first, count / 2), sum_of(first + count / 2, count - count / 2), share);
    }
    const Term& term = terms_[first];
    const double each = share / static_cast<double>(term.count);
    return repeat(one_step(term.loss, each), term.count,
                  [&](const Law& left, const Law& right, std::int64_t copies) {
                    return add(left, right, each * static_cast<double>(copies));
                  });
  }

 private:
  std::vector<double> grid(double low, double high, double centre, double width,
                           double share) const {
    return sinh_grid(low, high, centre, std::max(width, 2 * leeway_ * std::sqrt(share)), points_);
  }

  Law one_step(const StepLoss& loss, double share) const {
    if (side_ == Side::below) {
      const std::vector<Atom>& atoms = loss.law.atoms;
      Cells cells(grid(atoms.front().value, atoms.back().value, loss.centre(), 0, share),
                  Values::losses);
      cells.add(loss.law);
      return trimmed(cells.merged(), share);
    }
    const double low = loss.lowest(Aim::kLowSlack * share);
    const double high = loss.highest(aim_.slack() * share);
    return trimmed(loss.on_grid(grid(low, high, loss.centre(), 0, share)), share);
  }

  Law add(const Law& left, const Law& right, double share) const {
    Cells cells(grid(left.atoms.front().value + right.atoms.front().value,
                     left.atoms.back().value + right.atoms.back().value,
                     left.quantile(0.5) + right.quantile(0.5),
                     left.quantile(0.75) - left.quantile(0.25), share),
                Values::losses);
    cells.add_sum(left, right);
    return trimmed(side_ == Side::above ? cells.spread() : cells.merged(), share);
  }

  Law trimmed(Law law, double share) const {
    std::vector<Atom>& atoms = law.atoms;
    double top = 0;
    while (atoms.size() > 1 && top + atoms.back().mass <= aim_.slack() * share) {
      top += atoms.back().mass;
      atoms.pop_back();
    }
    double bottom = 0;
    auto kept = atoms.begin();
    for (; kept + 1 != atoms.end() && bottom + kept->mass <= Aim::kLowSlack * share; ++kept) {
      bottom += std::exchange(kept->mass, 0);
    }
    law.lost += top;
    (side_ == Side::above ? kept->mass : law.lost) += bottom;
    std::erase_if(atoms, [](const Atom& atom) { return atom.mass == 0; });
    law.restore_total();
    return law;
  }

  const std::vector<Term>& terms_;
  Aim aim_;
  double leeway_;
  Side side_;
  int points_;
};

// Covers the round-off of positive sums, in the direction of `sign`.
Profile widened(Profile profile, double sign) {
  for (auto& [epsilon, delta] : profile.points) {
    epsilon += sign * 1e-12 * std::abs(epsilon);
    delta *= 1 + sign * 1e-9;
  }
  return profile;
}

}  // namespace

double work_to_repeat(std::int64_t count) {
  const auto bits = static_cast<std::uint64_t>(count);
  // As if half the bits were set, so that neighbouring counts get the same grids.
  return static_cast<double>(std::bit_width(bits)) - 1;
}

Profile compose_by_squaring(const std::vector<Term>& terms, const Aim& aim, double guess) {
  return widened(profile_of(Squaring(terms, aim, guess, Side::above).sum_of(0, terms.size())), 1);
}

Profile compose_from_below(const std::vector<Term>& terms, const Aim& aim, double guess) {
  Law law = Squaring(terms, aim, guess, Side::below).sum_of(0, terms.size());
  law.lost = 0;
  // Below its first point, a profile would take the missing mass to lie there.
  law.atoms.insert(law.atoms.begin(), {std::min(0.0, law.atoms.front().value) - 1, 0});
  return widened(profile_of(law), -1);
}

}  // namespace shoal::accounting
