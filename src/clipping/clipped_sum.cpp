#include "src/clipping/clipped_sum.h"

#include <ATen/ATen.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#include "src/compat/full_precision.h"

namespace shoal::clipping {
namespace {

constexpr double kNotFinite = std::numeric_limits<double>::quiet_NaN();
// A contribution may exceed its bound by 1e-5 of it, which is 2e-5 of the squared norm. Possible
// error beyond half of that is added to the norm, so that it can only shrink the contribution.
constexpr double kIgnoredError = 1e-5;
// Where the possible error is above this, the norm is of no use, and the example is done in double.
constexpr double kToleratedError = 1.2e-4;
// Squared norms and bounds outside this range overflow or underflow in float32.
constexpr double kLargestInFloat = 1e30;
constexpr double kSmallestInFloat = 1e-20;

bool fits_float(double squared_norm, double bound) {
  return squared_norm <= kLargestInFloat && bound * bound >= kSmallestInFloat;
}

}  // namespace

ClippedSum::ClippedSum(const Slots& slots, const Bounds& bounds, at::Tensor sum)
    : slots_(slots), bounds_(bounds), sum_(std::move(sum)) {}

at::Tensor ClippedSum::gather_norms(const std::vector<SquaredNorms>& by_group,
                                    std::int64_t examples) const {
  const at::Tensor zeros = at::zeros({examples}, sum_.options().dtype(at::kDouble));
  Tensors rows;
  for (const auto member : {&SquaredNorms::value, &SquaredNorms::error}) {
    for (const auto& norms : by_group) {
      rows.push_back((norms.*member).defined() ? norms.*member : zeros);
    }
  }
  return at::stack(rows).cpu().view({2, -1, examples});
}

std::vector<double> ClippedSum::squared_norms_by_group(const Tensors& gradients) const {
  std::vector<SquaredNorms> by_group(bounds_.groups());
  for (std::size_t slot = 0; slot < slots_.size(); ++slot) {
    if (!gradients[slot].defined()) {
      continue;
    }
    by_group[bounds_.group_of(slot)].add({squared_row_norms(gradients[slot].unsqueeze(0))});
  }
  const at::Tensor norms = gather_norms(by_group, 1);
  const auto* values = static_cast<const double*>(norms.const_data_ptr());
  return {values, values + bounds_.groups()};
}

void ClippedSum::add_votes(double votes) const {
  if (bounds_.counts()) {
    sum_[-1].add_(votes);
  }
}

double ClippedSum::add_example(Tensors gradients, const at::Tensor& loss) const {
  const compat::FullPrecision full_precision;
  if (!loss.isfinite().item<bool>()) {
    return kNotFinite;
  }
  for (auto& gradient : gradients) {
    if (gradient.defined()) {
      gradient = gradient.to_dense().to(wide_type(gradient));
    }
  }
  std::vector<double> squares = squared_norms_by_group(gradients);
  if (!fits_float(std::reduce(squares.begin(), squares.end()), bounds_.smallest())) {
    for (auto& gradient : gradients) {
      if (gradient.defined()) {
        gradient = gradient.to(at::kDouble);
      }
    }
    squares = squared_norms_by_group(gradients);
  }
  const double norm = std::sqrt(std::reduce(squares.begin(), squares.end()));
  if (!std::isfinite(norm)) {
    return kNotFinite;
  }
  for (std::size_t slot = 0; slot < slots_.size(); ++slot) {
    if (!gradients[slot].defined()) {
      continue;
    }
    const std::size_t group = bounds_.group_of(slot);
    slots_[slot].view_of(sum_).add_(gradients[slot],
                                    bounds_.factor(group, std::sqrt(squares[group])));
  }
  add_votes(bounds_.vote(norm));
  return norm;
}

Tensors ClippedSum::in_double(const std::vector<Part>& parts, std::int64_t example) const {
  Tensors gradients(slots_.size());
  for (const auto& [slot, use, norms] : parts) {
    if (!gradients[slot].defined()) {
      gradients[slot] =
          at::zeros(slots_[slot].parameter.sizes(), sum_.options().dtype(at::kDouble));
    }
    use.view.of(gradients[slot]).copy_(use.term->dense(example, 1, at::kDouble)[0]);
  }
  return gradients;
}

std::vector<double> ClippedSum::add_batch(std::vector<Part> parts, const at::Tensor& losses) const {
  const compat::FullPrecision full_precision;
  const std::int64_t examples = losses.numel();
  const auto groups = static_cast<std::int64_t>(bounds_.groups());
  std::vector<SquaredNorms> by_group(groups);
  for (const Part& part : parts) {
    by_group[bounds_.group_of(part.slot)].add(part.norms);
  }
  // The one wait for the device in a batch.
  const at::Tensor gathered = gather_norms(by_group, examples);
  const at::Tensor finite_losses = losses.isfinite().cpu();
  const auto values = gathered.accessor<double, 3>()[0];
  const auto errors = gathered.accessor<double, 3>()[1];
  const at::Tensor factors = at::zeros({groups, examples}, at::kDouble);

  std::vector<double> norms(examples, kNotFinite);
  std::vector<std::int64_t> erased;
  double votes = 0;
  const double smallest_bound = bounds_.smallest();
  for (std::int64_t example = 0; example < examples; ++example) {
    double total = 0;
    for (std::int64_t group = 0; group < groups; ++group) {
      total += values[group][example];
    }
    bool reliable = fits_float(total, smallest_bound);
    for (std::int64_t group = 0; group < groups; ++group) {
      // Accuracy matters less in a small part of the gradient that is far from its bound.
      const double bound = bounds_.bound(group);
      const double scale =
          std::max({values[group][example], std::min(bound * bound, total), kSmallestInFloat});
      reliable = reliable && errors[group][example] <= kToleratedError * scale;
    }
    if (!finite_losses.accessor<bool, 1>()[example]) {
      erased.push_back(example);
    } else if (!reliable) {
      erased.push_back(example);
      norms[example] = add_example(in_double(parts, example), losses[example]);
    } else {
      for (std::int64_t group = 0; group < groups; ++group) {
        const double value = std::max(values[group][example], 0.0);
        const double margin = std::max(errors[group][example] - kIgnoredError * value, 0.0);
        factors.accessor<double, 2>()[group][example] =
            bounds_.factor(group, std::sqrt(value + margin));
      }
      norms[example] = std::sqrt(std::max(total, 0.0));
      votes += bounds_.vote(norms[example]);
    }
  }

  const at::Tensor weights = factors.to(sum_.options());
  const at::Tensor erased_examples = at::tensor(erased).to(sum_.device());
  // Last first: those are the tensors still in the cache.
  for (; !parts.empty(); parts.pop_back()) {
    const auto& [slot, use, unused] = parts.back();
    if (!erased.empty()) {
      use.term->erase(erased_examples);
    }
    use.term->add_weighted(use.view.of(slots_[slot].view_of(sum_)),
                           weights[static_cast<std::int64_t>(bounds_.group_of(slot))]);
  }
  add_votes(votes);
  return norms;
}

}  // namespace shoal::clipping
