#include "src/clipping/weigher.h"

#include <ATen/ATen.h>

#include <algorithm>
#include <cmath>

#include "src/clipping/clipped_example.h"

namespace shoal::clipping {
namespace {

// Where the possible error is above this, the norm is of no use, and the example is done in double.
constexpr double kToleratedError = 1.8e-4;
constexpr double kToleratedCoarseError = 4e-2;
// Rounding a scaled operand seldom moves the norm by as much as this leaves.
constexpr double kCoarseAim = 1 - 1e-3;

}  // namespace

double Weigher::tolerated_error() const {
  return is_coarse_ ? kToleratedCoarseError : kToleratedError;
}

double Weigher::largest_square() const {
  return bounds_.smallest() * bounds_.smallest() >= kSmallestInFloat ? kLargestInFloat : -1;
}

Weighing Weigher::by_operators(const at::Tensor& norms) const {
  const auto rows = norms.unbind();
  const at::Tensor value = rows[0].clamp_min(0);
  const at::Tensor& error = rows[1];
  const at::Tensor total = value.sum(0);

  // Accuracy matters less in a small part of the gradient that is far from its bound.
  const at::Tensor scale = bounds_.groups() == 1
                               ? value
                               : value.maximum(bounds_.on(norms.device()).square().minimum(total));
  const at::Tensor tolerated = scale.clamp_min(kSmallestInFloat).mul_(tolerated_error());
  const at::Tensor reliable = error.le(tolerated).all(0).logical_and_(total.le(largest_square()));

  const at::Tensor margin = error.sub(value, kIgnoredError).clamp_min_(0);
  at::Tensor weights = bounds_.factors((value + margin).sqrt_());
  if (is_coarse_) {
    weights = at::where(weights.eq(1), weights, weights * kCoarseAim);
  }
  const at::Tensor verdict = reliable.to(at::kDouble);
  return {weights.masked_fill_(reliable.logical_not(), 1), at::stack({total, verdict, verdict})};
}

double Weigher::weight(std::size_t group, double square, double error) const {
  const double value = std::max(square, 0.0);
  const double margin = std::max(error - value * kIgnoredError, 0.0);
  const double factor = bounds_.factor(group, std::sqrt(value + margin));
  return is_coarse_ && factor != 1 ? factor * kCoarseAim : factor;
}

Weighing Weigher::by_loop(const at::Tensor& norms) const {
  const std::int64_t groups = norms.size(1);
  const std::int64_t examples = norms.size(2);
  const Weighing result{at::empty({groups, examples}, norms.options()),
                        at::empty({3, examples}, norms.options())};
  const auto given = norms.accessor<double, 3>();
  auto weights = result.weights.accessor<double, 2>();
  auto verdicts = result.verdicts.accessor<double, 2>();
  const double largest = largest_square();
  for (std::int64_t example = 0; example < examples; ++example) {
    // std::max keeps a NaN that comes first.
    double total = 0;
    for (std::int64_t group = 0; group < groups; ++group) {
      total += std::max(given[0][group][example], 0.0);
    }
    bool is_reliable = total <= largest;
    for (std::int64_t group = 0; group < groups; ++group) {
      const double bound = bounds_.of(group);
      const double scale =
          std::max({given[0][group][example], std::min(bound * bound, total), kSmallestInFloat});
      is_reliable = is_reliable && given[1][group][example] <= scale * tolerated_error();
    }
    for (std::int64_t group = 0; group < groups; ++group) {
      weights[group][example] =
          is_reliable ? weight(group, given[0][group][example], given[1][group][example]) : 1;
    }
    verdicts[0][example] = total;
    verdicts[1][example] = verdicts[2][example] = is_reliable ? 1 : 0;
  }
  return result;
}

}  // namespace shoal::clipping
