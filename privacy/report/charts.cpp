#include "privacy/report/charts.h"

#include <algorithm>
#include <cmath>

#include "privacy/accounting/curve.h"
#include "privacy/accounting/figures.h"
#include "privacy/base/require.h"
#include "privacy/sampling/traits.h"

namespace shoal::reporting {
namespace {

using accounting::rounded_up;
using detail::text;

// Still an upper bound, and as fine as a plot can show.
double plotted_epsilon(const Report& report, std::int64_t steps, double delta) {
  constexpr double kResolution = 0.35;
  const auto workload =
      accounting::Workload::of({report.plan->event(steps)}, report.plan->adjacency());
  return epsilon_of(workload, report.plan->accountant_after(report.steps), delta, kResolution)
      .epsilon;
}

Axis epsilon_axis(double highest) {
  return {"epsilon", 0, std::clamp(highest * 1.05, 1e-9, 1e300)};
}

Chart against_steps(const Report& report) {
  const std::int64_t last = std::max(report.steps, report.planned_steps);
  const double last_epsilon = report.plan->epsilon_after(last);
  Chart chart{.title = "ε against steps",
              .caption = text("At δ = ", report.delta, ". The dot is this report",
                              report.steps < last ? "; dashes are the rest of the plan." : "."),
              .x = {"steps", 0, std::max(5.0, static_cast<double>(last))},
              .y = epsilon_axis(last_epsilon),
              .marker = {static_cast<double>(report.steps), report.epsilon}};
  // Without amplification the curve is a staircase, and costs nothing to work out.
  const bool stairs = !detail::traits_of(report.plan->sampling()).amplified &&
                      report.plan->noise_schedule().size() < 10'000;
  const int count = stairs ? 400 : 14;
  chart.dashed_line.push_back(chart.marker);
  for (int i = 0; i <= count; ++i) {
    const double steps = std::ceil(static_cast<double>(last) * std::pow(1.0 * i / count, 2));
    const bool spent = steps < chart.marker.x;
    if (steps != chart.marker.x) {
      const double epsilon = plotted_epsilon(report, std::llround(steps), report.delta);
      (spent ? chart.line : chart.dashed_line)
          .push_back({steps, std::min(epsilon, spent ? report.epsilon : last_epsilon)});
    }
  }
  chart.line.push_back(chart.marker);
  return chart;
}

Chart against_delta(const Report& report) {
  const double least = std::max(report.delta / 1e4, std::min(report.delta, 1e-300));
  const double most = std::max(report.delta, std::min(0.1, report.delta * 1e4));
  Chart chart{.title = "ε against δ",
              .caption = "Every point on this curve holds at once. The dot is this report.",
              .x = {"delta", least, most, true},
              .marker = {report.delta, report.epsilon}};
  constexpr int kCount = 10;
  for (int i = 0; i <= kCount; ++i) {
    const double delta = least * std::pow(most / least, 1.0 * i / kCount);
    chart.line.push_back({delta, plotted_epsilon(report, report.steps, std::min(delta, most))});
  }
  chart.y = epsilon_axis(chart.line.front().y);
  return chart;
}

Chart best_attack(const Report& report) {
  constexpr int kDecades = 4;
  constexpr std::size_t kPerDecade = 20;
  std::vector<double> rates;
  for (std::size_t i = 0; i <= kDecades * kPerDecade; ++i) {
    rates.push_back(std::pow(10.0, static_cast<double>(i) / kPerDecade - kDecades));
  }
  const std::vector<double> misses =
      PrivacyCurve({report.plan->event(report.steps)}, report.plan->adjacency()).tradeoff(rates);
  Chart chart{.title = "The best membership attack",
              .x = {"false-positive rate", rates.front(), 1, true},
              .y = {"true-positive rate", rates.front(), 1, true},
              .dashed_line = {{rates.front(), rates.front()}, {1, 1}}};
  for (std::size_t i = 0; i < rates.size(); ++i) {
    chart.line.push_back({rates[i], 1 - misses[i]});
  }
  chart.marker = chart.line[2 * kPerDecade];
  chart.caption = text("An attack that wrongly flags 1% of non-members finds at most ",
                       rounded_up(100 * chart.marker.y, 3), "% of members. Dashes are guessing.");
  return chart;
}

}  // namespace

std::vector<Chart> charts_of(const Report& report) {
  if (!report.plan || std::isinf(report.epsilon) ||
      report.plan->epsilon_after(report.steps) != report.epsilon) {
    return {};
  }
  return {against_steps(report), against_delta(report), best_attack(report)};
}

}  // namespace shoal::reporting
