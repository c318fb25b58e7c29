#include <cmath>

#include "privacy/accounting/figures.h"
#include "privacy/accounting/noise_choice.h"
#include "privacy/accounting/plan_state.h"
#include "privacy/base/require.h"
#include "src/cli/claim.h"

namespace shoal::cli {
namespace {

using accounting::exactly;

void check_claim(Report& report, double claimed) {
  report.details.push_back({"claimed_epsilon", claimed});
  report.findings.emplace();
  if (report.epsilon <= claimed) {
    return;
  }
  std::string message =
      detail::text("the claimed epsilon of ", exactly(claimed), " does not hold: the guarantee of ",
                   report.sampler, " is epsilon = ", accounting::rounded_up(report.epsilon, 6));
  if (report.epsilon_lower_bound.value_or(0) > claimed) {
    message += ", and no analysis can claim less than " +
               accounting::rounded_down(*report.epsilon_lower_bound);
  }
  report.findings->push_back({"claimed_epsilon", message});
}

// True if no batch size was given, and none has exactly the rate that was.
bool rate_stands_alone(const Arguments& arguments) {
  if (arguments.has("--batch-size") || arguments.has("--max-batch-size")) {
    return false;
  }
  const auto records = arguments.whole_number("--dataset-size");
  const double batch =
      arguments.number("--sample-rate").value_or(1) * static_cast<double>(records.value_or(0));
  return !records || (*records > 0 && std::abs(batch - std::round(batch)) > 1e-9 * batch);
}

Report report_on_rate(Arguments arguments) {
  const auto records = arguments.whole_number("--dataset-size");
  arguments.typed.erase("--dataset-size");
  const Plan plan(sampling_of(arguments), plan_options_of(arguments));
  Report report = make_report(plan, plan.steps());
  // The plan's sizes only stand in for the rate.
  report.details.push_back({"sample_rate", arguments.number("--sample-rate").value_or(1)});
  std::erase(report.warnings, accounting::delta_warning(report.delta, report.dataset_size));
  report.dataset_size = report.batch_size = 0;
  if (const auto warning =
          records ? accounting::delta_warning(report.delta, *records) : std::nullopt) {
    report.warnings.push_back(*warning);
  }
  return report;
}

Report report_on_sizes(const Arguments& arguments) {
  const Plan plan(sampling_of(arguments), plan_options_of(arguments));
  return make_report(plan, plan.steps());
}

void doubt_chosen_noise(Report& report, const Noise& given, bool checks_claim) {
  const Sampling& sampling = report.plan->sampling();
  if (checks_claim) {
    accounting::stated_noise(sampling, given);
  } else if (accounting::leaves_a_choice(sampling, given)) {
    report.warnings.emplace_back(
        "the noise's settings were chosen here. For a run that has been, give its own --bands, "
        "--strength and --period: epsilon depends on them.");
  }
}

Outcome account(const Arguments& arguments) {
  detail::require(arguments.has("--steps") != arguments.has("--epochs"),
                  "give exactly one of --steps and --epochs");
  const auto claimed = claimed_epsilon_of(arguments);
  const auto at_epsilon = arguments.number("--at-epsilon");
  const auto false_positives = arguments.number("--at-false-positive-rate");
  Report report =
      rate_stands_alone(arguments) ? report_on_rate(arguments) : report_on_sizes(arguments);
  if (!arguments.has("--epsilon")) {
    doubt_chosen_noise(report, plan_options_of(arguments).noise, claimed.has_value());
  }
  if (const auto target = arguments.number("--epsilon")) {
    report.details.push_back({"target_epsilon", *target});
  }
  if (at_epsilon) {
    report.details.push_back({"at_epsilon", *at_epsilon});
    report.details.push_back({"delta_at_epsilon", report.plan->curve().delta(*at_epsilon)});
  }
  if (false_positives) {
    report.details.push_back({"false_positive_rate", *false_positives});
    report.details.push_back(
        {"max_true_positive_rate", 1 - report.plan->curve().tradeoff({*false_positives}).front()});
  }
  if (claimed) {
    check_claim(report, *claimed);
  }
  return report;
}

std::vector<Flag> account_flags(Given given) {
  std::vector<Flag> flags = claim_flags(given);
  flags.push_back({"--at-epsilon", "E", "Also give delta at this epsilon"});
  flags.push_back({"--at-false-positive-rate", "A",
                   "Also give the most members that an attack finds at this rate"});
  return flags;
}

}  // namespace

Command account_command() {
  return {"account", "The epsilon of a run with a given noise multiplier",
          "  shoal account --sampler poisson --dataset-size 60_000 --batch-size 600 \\\n"
          "      --noise-multiplier 1 --epochs 10 --delta 1e-5\n"
          "  # Check a paper that shuffled, but accounted for Poisson sampling\n"
          "  shoal account --sampler shuffle --account-as poisson --on-mismatch warn \\\n"
          "      --sample-rate 0.01 --noise-multiplier 1 --epochs 10 --delta 1e-5 \\\n"
          "      --claimed-epsilon 1.83\n",
          account_flags(Given::noise_multiplier), account};
}

Command calibrate_command() {
  return {"calibrate", "The least noise multiplier that meets a target epsilon",
          "  shoal calibrate --sampler poisson --dataset-size 60_000 --batch-size 2048 \\\n"
          "      --epsilon 3 --epochs 40 --delta 1e-5\n"
          "  shoal calibrate --sampler balls_in_bins --sample-rate 1/100 --epsilon 1 \\\n"
          "      --steps 1e4 --delta 1e-6 --json\n"
          "  shoal calibrate --sampler shuffle --noise correlated --dataset-size 60_000 \\\n"
          "      --batch-size 1024 --epsilon 3 --epochs 10 --delta 1e-5\n",
          account_flags(Given::epsilon), account};
}

}  // namespace shoal::cli
