#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include "privacy/accounting/correlated.h"
#include "privacy/accounting/figures.h"
#include "privacy/accounting/noise_choice.h"
#include "privacy/audit/readers.h"
#include "privacy/audit/trace_cycle.h"
#include "privacy/audit/trace_reading.h"
#include "privacy/base/memory.h"
#include "privacy/report/sampling_assumption.h"
#include "privacy/sampling/traits.h"
#include "shoal/privacy/audit.h"

namespace shoal {
namespace {

using detail::require;
using detail::text;

// The square of the most that one record shifts the output, in clip norms.
double exposure_under(const Plan& plan, const detail::Trace& trace,
                      const detail::TraceSummary& summary) {
  if (const auto correlation = detail::correlation_of(plan.noise())) {
    return detail::largest_correlated_exposure(summary, trace.rows, correlation->filter());
  }
  const bool constant = plan.noise_schedule().empty() || plan.noise_multiplier() == 0;
  return detail::largest_exposure(trace.rows, [&](std::int32_t step) {
    return constant
               ? 1
               : std::pow(plan.noise_multiplier() / plan.noise_multiplier_at(step - summary.origin),
                          2);
  });
}

// Given its batches, a run is one Gaussian mechanism for each record.
void withdraw_amplification(Report& report, const Plan& plan, double exposure) {
  const Adjacency adjacency =
      plan.adjacency() == Adjacency::replace_one ? Adjacency::replace_one : Adjacency::zero_out;
  const double mu = exposure == 0 ? 0 : std::sqrt(exposure) / plan.noise_multiplier();
  report.nominal_epsilon = report.epsilon;
  report.epsilon = report.planned_epsilon =
      mu == 0 ? 0 : PrivacyCurve({{Poisson{1, 1}, {{1 / mu, 1}}}}, adjacency).epsilon(plan.delta());
  report.adjacency = name_of(adjacency);
  report.accountant = name_of(Accountant::pld);
  report.epsilon_lower_bound.reset();
  report.plan.reset();
  std::erase(report.assumptions, reporting::sampling_assumption(plan));
  report.assumptions.push_back(text(
      "The log contradicts the claimed sampler, so no amplification is credited: the run counts "
      "as a Gaussian mechanism with mu = ",
      mu, adjacency == Adjacency::replace_one ? ", doubled for replace_one" : "",
      ". The order of the records did not depend on their contents."));
}

void add_warnings(Report& report, const detail::Trace& logged, const detail::TraceSummary& trace,
                  bool steps_claimed) {
  if (!steps_claimed && detail::chance_of_empty_step(trace.sampling) > detail::kLikelyEmpty) {
    report.warnings.emplace_back(
        "empty batches are likely here, and a log may not show those at its ends. State the "
        "number of steps, or epsilon may cover too few.");
  }
  // Where the guarantee does not count on a random order, a poor one is no finding.
  if (!detail::traits_of(trace.sampling).amplified && report.findings->empty()) {
    detail::Findings order;
    // Later epochs in the same order are no further evidence.
    const auto period = detail::period_of(report.noise);
    detail::check_neighbouring_records(
        period && trace.steps > *period
            ? detail::summary_of_periods(trace, logged.rows, *period, 1, 1)
            : trace,
        0, "order", order);
    for (const Finding& finding : order.list()) {
      report.warnings.push_back(
          text("the order does not look shuffled: ", finding.message,
               ". Epsilon still holds, unless the records are sorted by their contents."));
    }
  }
}

}  // namespace

Report audit_trace(const std::filesystem::path& path, const Sampling& sampling,
                   const PlanOptions& claim, std::optional<double> claimed_epsilon,
                   const TraceFormat& format) {
  validate(sampling);
  require(format.first_index == 0 || format.first_index == 1, "first_index must be 0 or 1, got ",
          format.first_index);
  require(batch_size(sampling) <= detail::kMaxRows, "a trace has at most ", detail::kMaxRows,
          " rows, so batch_size cannot be ", batch_size(sampling));
  require(std::isfinite(claimed_epsilon.value_or(0)) && claimed_epsilon.value_or(0) >= 0,
          "claimed_epsilon must be finite and at least 0, got ", claimed_epsilon.value_or(0));
  const std::optional<std::int64_t> period =
      detail::period_of(accounting::stated_noise(sampling, claim.noise));
  const bool steps_claimed = claim.steps || claim.epochs;
  std::optional<Plan> plan = steps_claimed ? std::optional(Plan(sampling, claim)) : std::nullopt;

  detail::LineReader lines(path);
  const auto [trace, summary, findings, notes] = detail::explaining_memory(
      [&] {
        return detail::settled_reading(
            detail::read_trace(lines, format), format,
            {sampling, period, plan ? std::optional(plan->steps()) : std::nullopt});
      },
      [&] { return detail::need_of_file(lines); });
  if (!plan) {
    PlanOptions whole_log = claim;
    whole_log.steps = summary.steps;
    plan.emplace(sampling, whole_log);
  }

  Report report = make_report(*plan, plan->steps());
  report.steps = report.planned_steps = summary.steps;
  report.findings = findings.list();
  report.details.push_back({"claimed_epsilon", claimed_epsilon.value_or(report.epsilon)});
  report.details.push_back({"rows", summary.rows});
  report.assumptions.emplace_back(
      "The log is true and complete, and the noise and clipping, which it does not show, were as "
      "claimed.");
  report.not_covered.emplace_back(
      "The log itself. It is secret, like any finding that quotes it: whoever has it knows every "
      "batch, and gets no amplification. An audit can refute a claim but never prove it.");
  if (!findings.list().empty()) {
    withdraw_amplification(report, *plan, exposure_under(*plan, trace, summary));
    // A log that was cut short must not make the run look cheaper than claimed.
    const bool cut_short = trace.last_step + 1 - summary.origin < plan->steps();
    if (cut_short && *report.nominal_epsilon > report.epsilon) {
      report.epsilon = report.planned_epsilon = *report.nominal_epsilon;
    }
  }
  report.warnings.insert(report.warnings.end(), notes.begin(), notes.end());
  add_warnings(report, trace, summary, steps_claimed);
  if (report.epsilon > claimed_epsilon.value_or(std::numeric_limits<double>::infinity())) {
    report.findings->push_back(
        {"claimed_epsilon", text("the claimed epsilon of ", *claimed_epsilon, " is below the ",
                                 accounting::rounded_up(report.epsilon), " that holds")});
  }
  return report;
}

}  // namespace shoal
