#include "privacy/accounting/cells.h"

#include <algorithm>
#include <cmath>

#include <utility>

namespace shoal::accounting {
namespace {

// 1 - e^-x. The series is good to 2e-11 of it, and several times faster than the library.
double one_less_exp(double x) {
  if (x > 0.1) {
    return 1 - std::exp(-x);
  }
  const double square = x * x;
  const double high = (1. / 120 - x * (1. / 720)) + square * (1. / 5040);
  return x * ((1 - x * 0.5) + square * ((1. / 6 - x * (1. / 24)) + square * high));
}

}  // namespace

double Law::quantile(double probability) const {
  for (const Atom& atom : atoms) {
    probability -= atom.mass;
    if (probability <= 0) {
      return atom.value;
    }
  }
  return atoms.back().value;
}

void Law::restore_total() {
  double total = 0;
  for (const Atom& atom : atoms) {
    total += atom.mass;
  }
  const double factor = (1 - lost) / total;
  if (std::abs(factor - 1) < 1e-9) {  // Anything more is no round-off, and stays.
    for (Atom& atom : atoms) {
      atom.mass *= factor;
    }
  }
}

std::vector<double> sinh_grid(double low, double high, double centre, double scale, int points) {
  high = std::max(high, low + std::abs(low) * 1e-14 + 1e-40);
  centre = std::clamp(centre, low, high);
  scale = std::clamp(scale, (high - low) * 1e-15, (high - low) * 1e3);
  const double first = std::asinh((low - centre) / scale);
  const double last = std::asinh((high - centre) / scale);
  const double step = (last - first) / points;
  std::vector<double> edges{low};
  for (auto k = static_cast<int>(first / step); k * step < last; ++k) {
    const double edge = centre + scale * std::sinh(k * step);
    if (edge > edges.back() && edge < high) {
      edges.push_back(edge);
    }
  }
  edges.push_back(high);
  return edges;
}

Cells::Cells(std::vector<double> edges, Values values)
    : edges_(std::move(edges)), values_(values), sums_(edges_.size() - 1) {}

double Cells::excess_at(double distance) const {
  return values_ == Values::losses ? one_less_exp(distance) : distance;
}

void Cells::add(const Law& law) {
  lost_ += law.lost;
  std::size_t cell = 0;
  for (const Atom& atom : law.atoms) {
    if (atom.value > edges_.back()) {
      lost_ += atom.mass;
      continue;
    }
    while (atom.value > edges_[cell + 1]) {
      ++cell;
    }
    add_to_cell(cell, atom.mass, atom.mass * excess_at(std::max(0.0, atom.value - edges_[cell])));
  }
}

void Cells::add_sum(const Law& first, const Law& second) {
  lost_ += first.lost + second.lost * (1 - first.lost);
  const bool same = &first == &second;
  // Each partner's cell only rises from one atom to the next, and the partners do not wait for
  // each other.
  std::vector<std::size_t> cell_of(second.atoms.size());
  for (std::size_t i = 0; i < first.atoms.size(); ++i) {
    const double shift = first.atoms[i].value;
    const double weight = first.atoms[i].mass;
    const auto add_pair = [&](std::size_t j, double factor) {
      const double value = second.atoms[j].value + shift;
      std::size_t cell = cell_of[j];
      cell += static_cast<std::size_t>(value > edges_[cell + 1]);  // Too erratic for a branch.
      while (value > edges_[cell + 1]) {
        ++cell;
      }
      cell_of[j] = cell;
      const double mass = second.atoms[j].mass * factor;
      add_to_cell(cell, mass, mass * excess_at(value - edges_[cell]));
    };
    for (std::size_t j = 0; j < (same ? i : cell_of.size()); ++j) {
      add_pair(j, same ? 2 * weight : weight);
    }
    if (same) {
      add_pair(i, weight);
    }
  }
}

Law Cells::spread() const {
  Law law{.lost = lost_};
  law.atoms.reserve(edges_.size());
  double from_below = 0;
  for (std::size_t cell = 0; cell < sums_.size(); ++cell) {
    const auto [mass, excess] = sums_[cell];
    const double upper = std::clamp(excess / excess_at(edges_[cell + 1] - edges_[cell]), 0.0, mass);
    law.atoms.push_back({edges_[cell], from_below + (mass - upper)});
    from_below = upper;
  }
  law.atoms.push_back({edges_.back(), from_below});
  return law;
}

Law Cells::merged() const {
  Law law{.lost = lost_};
  for (std::size_t cell = 0; cell < sums_.size(); ++cell) {
    if (const auto [mass, excess] = sums_[cell]; mass > 0) {
      const double distance = -std::log1p(-excess / mass * (1 - 1e-10));
      law.atoms.push_back({std::min(edges_[cell] + distance, edges_[cell + 1]), mass});
    }
  }
  return law;
}

}  // namespace shoal::accounting
