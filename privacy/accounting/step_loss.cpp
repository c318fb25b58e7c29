#include "privacy/accounting/step_loss.h"

#include <array>
#include <utility>

namespace shoal::accounting {
namespace {

// Outputs are measured in deviations of the noise, so the means are multiples of 1 / sigma.

MixturePair swapped(const MixturePair& pair) {
  return {pair.rate, pair.sigma, -pair.q_mean, -pair.p_mean, -pair.to, -pair.from, pair.weight};
}

double loss_at(const MixturePair& pair, double output) {
  const auto log_ratio = [&](int mean) {
    const double shift = mean / pair.sigma;
    return log_mixture(pair.rate, shift * (output - shift / 2));
  };
  return log_ratio(pair.p_mean) - log_ratio(pair.q_mean);
}

// The inverse of loss_at(), which rises.
double output_at(const MixturePair& pair, double loss) {
  if (std::isinf(loss)) {
    return loss;
  }
  if (pair.p_mean <= 0) {
    return -output_at(swapped(pair), -loss);
  }
  const double rate = pair.rate;
  const double unit = 1 / pair.sigma;
  if (pair.q_mean == 0) {
    const double shift = pair.p_mean * unit;
    if (std::abs(loss) < 1) {
      return shift / 2 + std::log1p(std::max(-1.0, std::expm1(loss) / rate)) / shift;
    }
    const double absent = std::min(1.0, (1 - rate) * std::exp(std::min(-loss, 700.0)));
    return shift / 2 + (loss + std::log1p(-absent) - std::log(rate)) / shift;
  }
  const double odds = (1 - rate) / rate;
  if (pair.q_mean < 0) {
    const double size = std::abs(loss);
    const double log_term = (unit * unit + size) / 2 + std::log(-std::expm1(-size) * odds / 2);
    const double angle =
        log_term > 30 ? log_term + std::numbers::ln2 : std::asinh(std::exp(log_term));
    return std::copysign(size / 2 + angle, loss) / unit;
  }
  const double term = -4 * std::exp(-unit * unit - loss) * std::expm1(-loss) * odds;
  return 1.5 * unit + (loss + std::log1p(term / (2 + 2 * std::sqrt(1 + term)))) / unit;
}

// A cut through a normal law, kept as its smaller side so that differences keep their digits.
struct Cut {
  double tail;
  bool above_mean;

  double mass_up_to(const Cut& next) const {
    if (above_mean != next.above_mean) {
      return above_mean ? 0 : 1 - tail - next.tail;
    }
    return std::max(0.0, above_mean ? tail - next.tail : next.tail - tail);
  }
};

// Cuts through G(0), G(p_mean) and G(q_mean) where the pair has the given loss.
std::array<Cut, 3> cuts_at(const MixturePair& pair, double loss) {
  const double output = output_at(pair, std::clamp(loss, pair.from, pair.to));
  const auto cut = [&](int mean) {
    const double score = output - mean / pair.sigma;
    return Cut{normal_tail(std::abs(score)), score > 0};
  };
  const Cut shared = cut(0);
  return {shared, pair.p_mean == 0 ? shared : cut(pair.p_mean),
          pair.q_mean == 0 ? shared : cut(pair.q_mean)};
}

double mass_between(const MixturePair& pair, double low, double high) {
  const auto first = cuts_at(pair, low);
  const auto last = cuts_at(pair, high);
  return pair.weight * ((1 - pair.rate) * first[0].mass_up_to(last[0]) +
                        pair.rate * first[1].mass_up_to(last[1]));
}

void add_pair(const MixturePair& pair, Cells& cells) {
  const std::vector<double>& edges = cells.edges();
  cells.add_to_cell(0, mass_between(pair, -kInfinity, edges.front()), 0);
  cells.add_lost(mass_between(pair, edges.back(), kInfinity));
  auto lower = cuts_at(pair, edges.front());
  for (std::size_t cell = 0; cell + 1 < edges.size() && edges[cell] < pair.to; ++cell) {
    if (edges[cell + 1] <= pair.from) {
      continue;
    }
    const auto upper = cuts_at(pair, edges[cell + 1]);
    const double shared = (1 - pair.rate) * lower[0].mass_up_to(upper[0]);
    const double p_only = pair.rate * lower[1].mass_up_to(upper[1]);
    const double q_only = pair.rate * lower[2].mass_up_to(upper[2]);
    const double edge = edges[cell];
    double excess = shared + p_only;  // Where Q underflows, this rounds the loss up.
    if (std::abs(edge) < 1) {
      excess = (p_only - q_only) - std::expm1(edge) * (shared + q_only);
    } else if (edge < 700 && shared + q_only > 1e-300) {
      excess -= std::exp(edge) * (shared + q_only);
    }
    cells.add_to_cell(cell, pair.weight * (shared + p_only), pair.weight * std::max(0.0, excess));
    lower = upper;
  }
}

// The furthest loss on one `side`, 1 or -1, times that side.
double extent(const StepLoss& loss, double tail, int side) {
  double furthest = -kInfinity;
  for (const MixturePair& pair : loss.pairs) {
    for (const auto& [share, mean] : {std::pair{1 - pair.rate, 0}, {pair.rate, pair.p_mean}}) {
      if (const double mass = pair.weight * share; mass > tail) {
        const double output = mean / pair.sigma + side * normal_reach(tail / mass);
        furthest = std::max(furthest, side * std::clamp(loss_at(pair, output), pair.from, pair.to));
      }
    }
  }
  const std::vector<Atom>& atoms = loss.law.atoms;
  double passed = 0;
  for (std::size_t i = 0; i < atoms.size(); ++i) {
    const Atom& atom = atoms[side > 0 ? atoms.size() - 1 - i : i];
    passed += atom.mass;
    if (passed > tail) {
      furthest = std::max(furthest, side * atom.value);
      break;
    }
  }
  // With little noise, nearly all the mass can sit within rounding of the furthest loss.
  return furthest + std::abs(furthest) * 1e-9 + 1e-40;
}

// The loss `offset` deviations from the likeliest output of the likeliest pair.
double typical_loss(const StepLoss& loss, double offset) {
  if (loss.pairs.empty()) {
    return loss.law.quantile(normal_tail(-offset));
  }
  const MixturePair& pair = *std::ranges::max_element(loss.pairs, {}, &MixturePair::weight);
  return loss_at(pair, (pair.rate < 0.5 ? 0 : pair.p_mean / pair.sigma) + offset);
}

}  // namespace

double StepLoss::lowest(double tail) const {
  return -extent(*this, tail, -1);
}

double StepLoss::highest(double tail) const {
  return extent(*this, tail, 1);
}

double StepLoss::centre() const {
  // The one atom of a glued loss is at 0, and must not be smeared.
  return pairs.empty() || law.atoms.empty() ? typical_loss(*this, 0) : 0;
}

double StepLoss::width() const {
  return typical_loss(*this, 1) - typical_loss(*this, -1);
}

Law StepLoss::on_grid(std::vector<double> edges) const {
  Cells cells(std::move(edges), Values::losses);
  for (const MixturePair& pair : pairs) {
    add_pair(pair, cells);
  }
  cells.add(law);
  Law result = cells.spread();
  result.restore_total();
  return result;
}

void StepLoss::mix_in(const StepLoss& other, double weight) {
  if (weight == 0) {
    return;
  }
  for (MixturePair pair : other.pairs) {
    pair.weight *= weight;
    pairs.push_back(pair);
  }
  for (const Atom& atom : other.law.atoms) {
    law.atoms.push_back({atom.value, atom.mass * weight});
  }
  std::ranges::sort(law.atoms, {}, &Atom::value);
  law.lost += other.law.lost * weight;
}

StepLoss shifted_loss(double rate, double sigma, int shift, Direction direction) {
  const MixturePair pair{rate, sigma, shift, 0};
  return {.pairs = {direction == Direction::with_record || rate == 1 ? pair : swapped(pair)}};
}

StepLoss opposed_loss(double rate, double sigma) {
  return {.pairs = {{rate, sigma, 1, -1}}};
}

StepLoss glued_loss(MixturePair positive, MixturePair negative) {
  positive.from = 0;
  negative.from = 0;
  negative = swapped(negative);
  const double rest =
      1 - mass_between(positive, 0, kInfinity) - mass_between(negative, -kInfinity, 0);
  return {.pairs = {positive, negative}, .law = {.atoms = {{0, std::max(0.0, rest)}}}};
}

}  // namespace shoal::accounting
