#pragma once

#include <cstddef>
#include <vector>

// Discrete laws, and how they are moved to another grid without gaining privacy.
namespace shoal::accounting {

struct Atom {
  double value;
  double mass;
};

struct Law {
  std::vector<Atom> atoms;  // by rising value
  double lost = 0;          // mass on no atom; in an upper bound, its loss is infinite

  double quantile(double probability) const;
  // Undoes the round-off in the total mass, which would double with every squaring.
  void restore_total();
};

// About `points` edges from `low` to `high`: even within `scale` of `centre`, geometric beyond.
std::vector<double> sinh_grid(double low, double high, double centre, double scale, int points);

// What a law's values are, which decides the mean that a change of grid must keep.
enum class Values {
  losses,  // log(P/Q) under P; keeping the mean of e^-loss keeps the mass of Q
  ratios,  // P/Q under Q; keeping their mean keeps the mass of P
};

// The mass that falls between neighbouring edges of a grid, and where in each cell it lies.
class Cells {
 public:
  Cells(std::vector<double> edges, Values values);

  const std::vector<double>& edges() const { return edges_; }

  // For losses, `excess` is the cell's P-mass less its Q-mass times e^(lower edge).
  void add_to_cell(std::size_t cell, double mass, double excess) {
    sums_[cell].mass += mass;
    sums_[cell].excess += excess;
  }
  void add_lost(double mass) { lost_ += mass; }
  // Atoms below the grid move up to it, and those above it are lost.
  void add(const Law& law);
  // Adds the law of the sum of two independent values. The grid must span every sum.
  void add_sum(const Law& first, const Law& second);

  // Each cell's mass split between its edges, one atom for each edge ("connect the dots",
  // Doroshenko et al., 2022). The original is a post-processing of it, so it is an upper bound.
  Law spread() const;
  // Each cell's losses as one atom. That is a post-processing, and so a lower bound.
  Law merged() const;

 private:
  struct Sums {
    double mass = 0;
    double excess = 0;
  };

  // The excess of a unit of mass that lies `distance` above a cell's lower edge.
  double excess_at(double distance) const;

  std::vector<double> edges_;
  Values values_;
  std::vector<Sums> sums_;
  double lost_ = 0;
};

}  // namespace shoal::accounting
