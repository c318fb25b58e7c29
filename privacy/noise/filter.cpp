#include "privacy/noise/filter.h"

#include <algorithm>
#include <cmath>
#include <complex>
#include <numbers>
#include <numeric>
#include <ranges>

namespace shoal::detail {
namespace {

// Smaller entries count as 0, as subnormal numbers are slow. The margins cover far more.
constexpr double kNegligibleEntry = 1e-30;

}  // namespace

Filter::Filter(std::int64_t bands, double strength) : weights_(bands, 1) {
  for (std::int64_t j = 1; j < bands; ++j) {
    const auto lag = static_cast<double>(j);
    weights_[j] = weights_[j - 1] * (lag - 1 - strength) / lag;
  }
}

template <typename Uses, typename Visit>
void Filter::apply(std::int64_t steps, const Uses& uses, const Visit& visit) const {
  const std::int64_t bands = std::ssize(weights_);
  // Each entry is kept twice, so that the latest ones always lie in a row, newest first.
  std::vector<double> recent(2 * bands);
  std::int64_t place = 0;
  std::int64_t last_above_zero = -bands;
  for (std::int64_t step = 0; step < steps; ++step) {
    place = (place == 0 ? bands : place) - 1;
    double entry = uses(step);
    if (step - last_above_zero < bands) {
      entry -= std::transform_reduce(weights_.begin() + 1, weights_.end(),
                                     recent.begin() + place + 1, 0.0);
    }
    entry = entry < kNegligibleEntry ? 0 : entry;
    last_above_zero = entry > 0 ? step : last_above_zero;
    recent[place] = recent[place + bands] = entry;
    visit(entry);
  }
}

// All terms of these sums have one sign, so each operation adds one rounding to the relative error.
double Filter::margin_after(std::int64_t steps) const {
  return 1 + 0x1p-51 * static_cast<double>((steps + 1) * std::ssize(weights_));
}

double Filter::shift(std::int64_t steps, const std::function<double(std::int64_t)>& uses) const {
  double squares = 0;
  apply(steps, uses, [&](double entry) { squares += entry * entry; });
  return std::sqrt(squares) * margin_after(steps);
}

double Filter::shift_in_one_order(std::int64_t steps, std::int64_t period) const {
  // A record that comes later in the order has the same pattern, with less of its tail.
  std::int64_t next_use = 0;
  return shift(steps, [&](std::int64_t step) {
    const bool is_used = step == next_use;
    next_use += is_used ? period : 0;
    return is_used ? 1.0 : 0.0;
  });
}

double Filter::shift_of_each_use(std::int64_t period) const {
  // The weights nearly cancel at frequency 0, so their rounding is allowed for absolutely.
  const double rounding = 0x1p-48 * static_cast<double>(weights_.size());
  const double turn = 2 * std::numbers::pi / static_cast<double>(period);
  double sum = 0;
  for (std::int64_t k = 0; k < period; ++k) {
    const std::complex<double> root = std::polar(1.0, turn * static_cast<double>(k));
    std::complex<double> response;
    for (const double weight : weights_ | std::views::reverse) {
      response = response * root + weight;
    }
    const double gain = std::sqrt(std::norm(response)) - rounding;
    sum += 1 / (gain * gain);
  }
  return std::sqrt(sum / static_cast<double>(period)) * margin_after(period);
}

std::vector<double> Filter::overlaps(std::int64_t steps) const {
  // The column times its own transpose is C applied to the column read backwards.
  std::vector<double> column;
  apply(
      steps, [](std::int64_t step) { return step == 0 ? 1.0 : 0.0; },
      [&](double entry) { column.push_back(entry); });
  std::vector<double> result;
  const double margin = margin_after(2 * steps);
  apply(
      steps, [&](std::int64_t step) { return column[steps - 1 - step]; },
      [&](double entry) { result.push_back(entry * margin); });
  std::ranges::reverse(result);
  return result;
}

double Filter::error(std::int64_t steps, double momentum) const {
  // What is left, after `lag` steps, of one step's draw.
  double added = 0;
  double left = 0;
  double sum = 0;
  std::int64_t lag = 0;
  for (; lag < steps && (lag < std::ssize(weights_) || std::abs(left - added) > 1e-9 * added);
       ++lag) {
    added += lag < std::ssize(weights_) ? weights_[lag] : 0;
    left = momentum * left + (1 - momentum) * added;
    sum += static_cast<double>(steps - lag) * left * left;
  }
  const auto later = static_cast<double>(steps - lag);
  sum += later * (later + 1) / 2 * added * added;
  return steps == 0 ? 0 : std::sqrt(sum / static_cast<double>(steps));
}

}  // namespace shoal::detail
