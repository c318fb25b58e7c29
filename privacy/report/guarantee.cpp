#include "privacy/report/guarantee.h"

#include <algorithm>
#include <cmath>
#include <limits>

namespace shoal::reporting {

bool follows_plan(const Report& report) {
  return report.plan && std::isfinite(report.epsilon) &&
         report.plan->epsilon_after(report.steps) == report.epsilon;
}

Guarantee run_guarantee(const Report& report) {
  return {Guarantee::Source::run, report.epsilon,   report.planned_epsilon,
          report.delta,           report.adjacency, report.unit};
}

std::optional<Guarantee> total_guarantee(const Report& report) {
  if (!report.total_epsilon) {
    return {};
  }
  return Guarantee{Guarantee::Source::total,
                   *report.total_epsilon,
                   report.planned_total_epsilon.value_or(*report.total_epsilon),
                   report.delta,
                   report.total_adjacency.empty() ? report.adjacency : report.total_adjacency,
                   report.unit};
}

std::optional<Guarantee> dataset_guarantee(const Report& report) {
  using enum Guarantee::Source;
  if (!report.budget && !report.total_epsilon && report.total_epsilon_note.empty() &&
      report.runs.size() < 2) {
    return {};
  }
  constexpr double kUnbounded = std::numeric_limits<double>::infinity();
  const auto unbounded = [&](Guarantee::Source source) {
    return Guarantee{source, kUnbounded, kUnbounded, report.delta, report.adjacency, report.unit};
  };
  const auto is_void = [](const LedgerRun& each) { return std::isinf(each.epsilon); };
  if (std::isinf(report.epsilon) || std::isinf(report.total_epsilon.value_or(0)) ||
      std::ranges::any_of(report.runs, is_void)) {
    return unbounded(total);
  }
  if (const auto& limit = report.budget) {
    return Guarantee{budget,       limit->epsilon,   limit->epsilon,
                     limit->delta, limit->adjacency, limit->unit};
  }
  return total_guarantee(report).value_or(unbounded(no_total));
}

Guarantee leading_guarantee(const Report& report) {
  const Guarantee own = run_guarantee(report);
  return report.of_ledger || !describes_run(report) ? dataset_guarantee(report).value_or(own) : own;
}

std::vector<double> hit_rates(const Report& report, const Guarantee& guarantee, When when,
                              const std::vector<double>& false_alarm_rates) {
  const bool so_far = when == When::so_far;
  const double epsilon = so_far ? guarantee.epsilon : guarantee.planned_epsilon;
  const std::int64_t steps = so_far ? report.steps : report.planned_steps;
  std::optional<PrivacyCurve> curve;
  if (guarantee.source == Guarantee::Source::total) {
    curve = so_far ? report.total_curve : report.planned_total_curve;
  } else if (guarantee.source == Guarantee::Source::run && follows_plan(report)) {
    if (steps == 0) {
      return false_alarm_rates;
    }
    curve = PrivacyCurve({report.plan->event(steps)}, report.plan->adjacency());
  }
  const std::vector<double> misses =
      curve ? curve->tradeoff(false_alarm_rates) : std::vector<double>(false_alarm_rates.size(), 0);
  std::vector<double> hits(misses.size());
  std::ranges::transform(false_alarm_rates, misses, hits.begin(), [&](double rate, double miss) {
    // The definition, applied to the attack's alarms and to its silences. Past the numerical range
    // of the curve, that one point is the better bound.
    return std::min({1 - miss, std::exp(epsilon) * rate + guarantee.delta,
                     1 - std::exp(-epsilon) * (1 - rate - guarantee.delta)});
  });
  return hits;
}

}  // namespace shoal::reporting
