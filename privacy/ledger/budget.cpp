#include "privacy/ledger/budget.h"

#include <cmath>
#include <limits>
#include <nlohmann/json.hpp>

#include "privacy/accounting/figures.h"
#include "privacy/accounting/renyi_filter.h"
#include "privacy/base/text.h"
#include "privacy/noise/correlation.h"

namespace shoal::ledger {
namespace {

using accounting::exactly;
using accounting::rounded_down;
using accounting::rounded_up;
using detail::text;

// A plan that asks for a stricter adjacency than the budget's stays within the budget under both.
double share_of(const Plan& plan, std::int64_t steps, const BudgetTerms& terms) {
  if (!accounting::supports(plan.sampling(), terms.limit.adjacency)) {
    return std::numeric_limits<double>::infinity();
  }
  const accounting::RenyiFilter filter(terms.limit.epsilon, terms.limit.delta, terms.order);
  const auto under = [&](Adjacency adjacency) {
    return filter.share_of(accounting::Workload::of({plan.event(steps)}, adjacency));
  };
  const double own = under(plan.adjacency());
  return plan.adjacency() == terms.limit.adjacency ? own
                                                   : std::max(own, under(terms.limit.adjacency));
}

double share_of(const RunRecord& run, const BudgetTerms& terms) {
  const Plan& plan = run.info.plan;
  return share_of(plan, run.charged_only_by_recovery ? run.charged : plan.steps(), terms);
}

Plan with_noise(const Plan& plan, double noise_multiplier) {
  nlohmann::json settings = nlohmann::json::parse(plan.to_json());
  settings["noise_multiplier"] = noise_multiplier;
  return Plan::from_json(settings.dump());
}

std::optional<double> least_noise_within(double left, const Plan& plan, const BudgetTerms& terms) {
  const auto fits = [&](double noise) {
    return share_of(with_noise(plan, noise), plan.steps(), terms) <= left;
  };
  double too_little = 1e-6;
  double enough = 1e9;
  if (!fits(enough)) {
    return {};
  }
  while (enough > too_little * 1.0002) {
    const double middle = std::sqrt(too_little * enough);
    (fits(middle) ? enough : too_little) = middle;
  }
  return enough;
}

std::int64_t most_steps_within(double left, const Plan& plan, const BudgetTerms& terms) {
  std::int64_t fit = 0;
  std::int64_t too_many = plan.steps();
  while (too_many - fit > 1) {
    const std::int64_t middle = (fit + too_many) / 2;
    (share_of(plan, middle, terms) <= left ? fit : too_many) = middle;
  }
  return fit;
}

std::string what_would_fit(double left, const Plan& plan, const BudgetTerms& terms) {
  const std::optional<double> noise = least_noise_within(left, plan, terms);
  if (!noise) {
    return "No amount of noise would make it fit";
  }
  std::string advice = "It would fit with noise_multiplier = " + rounded_up(*noise);
  // In a mismatch, a target is for the nominal epsilon.
  if (const double epsilon = plan.account_as() ? 0 : with_noise(plan, *noise).epsilon();
      epsilon > 0) {
    advice += text(" (or a target of epsilon = ", rounded_down(epsilon * 0.999, 3), ")");
  }
  // A shorter plan would spread a schedule otherwise.
  if (const auto steps = plan.noise_schedule().empty() ? most_steps_within(left, plan, terms) : 0;
      steps > 0) {
    advice += text(", or with steps = ", steps, " at its present noise_multiplier of ",
                   exactly(plan.noise_multiplier()));
  }
  if (detail::correlated_in(plan.noise()) != nullptr) {
    advice += ", if the noise stays " + detail::in_words(plan.noise());
  }
  return advice;
}

}  // namespace

std::string limit_in_words(const BudgetOptions& limit) {
  return text("epsilon = ", exactly(limit.epsilon), " at delta = ", exactly(limit.delta));
}

std::optional<std::string> obstacle_to(const Plan& plan, const BudgetTerms& terms,
                                       const std::vector<RunRecord>& holders) {
  const BudgetOptions& limit = terms.limit;
  const std::string unit =
      limit.unit.value_or(holders.empty() ? plan.unit() : holders.front().info.plan.unit());
  if (!same_unit(unit, plan.unit())) {
    return text("its budget is for the unit \"", unit, "\", and the plan's unit is \"", plan.unit(),
                "\". If they are the same thing, give the plan the budget's unit; if not, the run "
                "needs a ledger of its own");
  }
  if (!accounting::supports(plan.sampling(), limit.adjacency)) {
    return text("its budget is under ", name_of(limit.adjacency), " adjacency, which this ",
                name_of(plan.sampling()),
                " sampling cannot support. Use the poisson or balls_in_bins sampler, or a ledger "
                "with a budget under zero_out adjacency");
  }
  double left = 1;
  for (const RunRecord& run : holders) {
    left -= share_of(run, terms);
  }
  left = std::max(0.0, left);
  const double needed = share_of(plan, plan.steps(), terms);
  if (needed <= left) {
    return {};
  }
  return text(rounded_down(100 * left, 3), "% of its budget (", limit_in_words(limit),
              ") is left, and the plan ",
              plan.noise_multiplier() == 0 ? "has no noise"
                                           : text("needs ", rounded_up(100 * needed, 3), "%"),
              ". ", what_would_fit(left, plan, terms));
}

std::optional<Budget> budget_kept_by(const std::vector<RunRecord>& runs, const BudgetTerms& terms) {
  std::optional<std::string> unit = terms.limit.unit;
  double admitted = 0;
  double recovered = 0;
  for (const RunRecord& run : runs) {
    if (run.holds_its_plan()) {
      admitted += share_of(run, terms);
      unit = unit.value_or(run.info.plan.unit());
      if (!same_unit(*unit, run.info.plan.unit())) {
        return {};
      }
    } else if (run.charged > 0) {
      recovered += share_of(run, terms);
    }
  }
  // The processor that admitted them may have rounded otherwise.
  if (!(admitted <= 1 + 1e-9)) {
    return {};
  }
  return Budget{terms.limit.epsilon,
                terms.limit.delta,
                std::string(name_of(terms.limit.adjacency)),
                unit.value_or(runs.empty() ? PlanOptions().unit : runs.back().info.plan.unit()),
                terms.order,
                std::min(1.0, admitted + recovered)};
}

}  // namespace shoal::ledger
