#include "shoal/privacy/report.h"

#include <algorithm>
#include <limits>
#include <ostream>

#include "privacy/accounting/correlated.h"
#include "privacy/base/text.h"
#include "privacy/report/independence.h"
#include "privacy/report/sampling_assumption.h"
#include "privacy/sampling/traits.h"

namespace shoal {
namespace {

using detail::text;

std::vector<std::string> assumptions_of(const Plan& plan, const Report& report) {
  return {
      "Whoever runs the training is trusted with the data (the central model).",
      text("Each index of the dataset holds all the data of one ", plan.unit(),
           ", and has its gradient clipped. It is assumed that fetching one ", plan.unit(),
           " reads no other."),
      reporting::independence_assumption(report),
      reporting::sampling_assumption(plan),
      text("The noise is Gaussian, ",
           detail::correlated_in(plan.noise()) != nullptr ? "correlated from step to step"
                                                          : "fresh in each step",
           ", and secret. Any dropout masks are secret too."),
      "The sizes, the noise multiplier and the number of steps are public, and fixed beforehand.",
      "Every noisy update may be published, and so every checkpoint and the final model.",
  };
}

std::vector<std::string> not_covered_by(const Plan& plan) {
  return {
      "Uses of the data that are not counted above: runs, tuning, preprocessing and evaluation.",
      "Losses, gradient norms, batch sizes and indices that are logged without noise.",
      text("Data that is spread over several indices. Epsilon is for one ", plan.unit(),
           " at a time, and is larger for several together."),
      "Side channels such as timing and memory use. The noise is exact, but the rounding errors in "
      "the sum of the gradients are not counted.",
  };
}

}  // namespace

Report make_report(const Plan& plan, std::int64_t steps) {
  Report report;
  report.epsilon = plan.epsilon_after(steps);
  report.planned_epsilon = plan.epsilon();
  report.delta = plan.delta();
  report.noise_multiplier = plan.noise_multiplier();
  report.noise = plan.noise();
  report.steps = steps;
  report.planned_steps = plan.steps();
  report.sampler = name_of(plan.sampling());
  report.adjacency = name_of(plan.adjacency());
  report.unit = plan.unit();
  report.accountant = name_of(plan.accountant_after(steps));
  report.dataset_size = dataset_size(plan.sampling());
  report.batch_size = batch_size(plan.sampling());
  report.nominal_epsilon = plan.nominal_epsilon_after(steps);
  if (!detail::traits_of(plan.sampling()).amplified) {
    report.epsilon_lower_bound =
        epsilon_lower_bound(plan.event(steps), plan.adjacency(), plan.delta());
  }
  report.assumptions = assumptions_of(plan, report);
  report.not_covered = not_covered_by(plan);
  report.warnings = plan.warnings();
  if (plan.accountant() == Accountant::pld && plan.accountant_after(steps) == Accountant::rdp) {
    report.warnings.emplace_back(
        "these settings are past the numerical range of the pld accountant, so epsilon comes from "
        "the rdp accountant. It holds, but is looser.");
  }
  if (accounting::uses_cyclic_bound(plan.sampling(), plan.noise())) {
    report.warnings.push_back(
        text("the bound for correlated noise under ", report.sampler,
             " is shoal's own derivation, and "
             "has had no outside review. Under shuffle, the bound is a published one."));
  }
  report.plan = plan;
  return report;
}

void Report::mark_insecure() {
  secure = false;
  const std::string warning =
      "seeded key: anyone who knows or guesses the seed can work out the batches and the noise, "
      "and against them no guarantee holds. Use a seed only for tests.";
  if (std::ranges::find(warnings, warning) == warnings.end()) {
    warnings.push_back(warning);
  }
}

void Report::void_guarantee(const std::string& reason) {
  epsilon = planned_epsilon = std::numeric_limits<double>::infinity();
  for (std::optional<double>* total : {&total_epsilon, &planned_total_epsilon}) {
    if (*total) {
      *total = epsilon;
    }
  }
  total_curve = planned_total_curve = std::nullopt;
  for (Detail& detail : details) {
    if (detail.name == "planned_total_epsilon") {
      detail.value = epsilon;
    }
  }
  for (LedgerRun& listed : runs) {
    if (listed.number == run) {
      listed.epsilon = listed.planned_epsilon = epsilon;
      listed.independence = name_of(Independence::assumed);
    }
  }
  if (void_reason.find(reason) == std::string::npos) {
    void_reason += (void_reason.empty() ? "" : "; ") + reason;
  }
  reporting::show_independence(*this, Independence::assumed);
}

std::ostream& operator<<(std::ostream& out, const Report& report) {
  return out << report.to_text();
}

}  // namespace shoal
