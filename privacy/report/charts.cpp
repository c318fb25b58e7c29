#include "privacy/report/charts.h"

#include <algorithm>
#include <cmath>

#include "privacy/accounting/curve.h"
#include "privacy/base/require.h"
#include "privacy/noise/correlation.h"
#include "privacy/report/guarantee.h"
#include "privacy/report/opening.h"
#include "privacy/sampling/traits.h"

namespace shoal::reporting {
namespace {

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
              .caption = text("At δ = ", report.delta, ". The dot is this run",
                              report.steps < last ? "; dashes are the rest of the plan." : "."),
              .x = {"steps", 0, std::max(5.0, static_cast<double>(last))},
              .y = epsilon_axis(last_epsilon),
              .marker = {static_cast<double>(report.steps), report.epsilon}};
  // Without amplification or correlation the curve is a staircase, and costs nothing to work out.
  const bool stairs = !detail::traits_of(report.plan->sampling()).amplified &&
                      detail::correlated_in(report.noise) == nullptr &&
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
              .caption = "Every point on this curve holds at once. The dot is this run.",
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

Chart best_attack(const Report& report, const Guarantee& guarantee) {
  constexpr int kDecades = 4;
  constexpr std::size_t kPerDecade = 20;
  std::vector<double> rates;
  for (std::size_t i = 0; i <= kDecades * kPerDecade; ++i) {
    rates.push_back(std::pow(10.0, static_cast<double>(i) / kPerDecade - kDecades));
  }
  const char* title = guarantee.source == Guarantee::Source::run ? "The best attack"
                      : guarantee.source == Guarantee::Source::budget
                          ? "Whole budget: the best attack"
                          : "All runs together: the best attack";
  const std::vector<double> hits = hit_rates(report, guarantee, When::so_far, rates);
  Chart chart{.title = title,
              .x = {"false-alarm rate", rates.front(), 1, true},
              .y = {"hit rate", rates.front(), 1, true},
              .dashed_line = {{rates.front(), rates.front()}, {1, 1}}};
  for (std::size_t i = 0; i < rates.size(); ++i) {
    chart.line.push_back({rates[i], hits[i]});
  }
  chart.marker = chart.line[2 * kPerDecade];
  chart.caption =
      text("No attack is above the line", guarantee.unfinished() ? " so far" : "", ". The dot is ",
           percent_rounded_up(chart.marker.y), " at 1% false alarms. Dashes are guessing.");
  return chart;
}

}  // namespace

std::vector<Chart> charts_of(const Report& report) {
  std::vector<Chart> charts;
  if (std::isinf(leading_guarantee(report).epsilon)) {
    return charts;
  }
  const auto dataset = dataset_guarantee(report);
  if (dataset ? std::isfinite(dataset->epsilon) : follows_plan(report)) {
    charts.push_back(best_attack(report, dataset.value_or(run_guarantee(report))));
  }
  if (follows_plan(report)) {
    for (Chart chart : {against_steps(report), against_delta(report)}) {
      if (dataset) {
        chart.title = text(run_alone(report), ": ", chart.title);
        chart.caption += " This is not the total.";
      }
      charts.push_back(std::move(chart));
    }
  }
  return charts;
}

}  // namespace shoal::reporting
