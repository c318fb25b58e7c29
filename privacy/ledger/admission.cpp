#include "privacy/ledger/admission.h"

#include "privacy/accounting/figures.h"
#include "privacy/base/text.h"
#include "privacy/ledger/budget.h"
#include "privacy/ledger/totals.h"
#include "shoal/privacy/errors.h"

namespace shoal::ledger {
namespace {

using detail::text;

bool has_begun_plan(const RunRecord& run, const Plan& plan) {
  return run.holds_its_plan() && run.info.plan.differences_beyond_rounding(plan).empty();
}

// The latest run with this plan that stopped before its end and was not started afresh since; or 0.
// It may be closed, as an exception that ends a program closes its runs.
std::int64_t crashed_run_with(const File& file, const Plan& plan) {
  const std::vector<RunRecord>& runs = file.contents().runs();
  std::int64_t latest_start = 0;
  for (std::int64_t number = std::ssize(runs); number >= 1; --number) {
    const RunRecord& run = runs[number - 1];
    if (!has_begun_plan(run, plan)) {
      continue;
    }
    if (run.used < plan.steps() && run.last_line > latest_start && !file.has_other_writer(number)) {
      return number;
    }
    latest_start = std::max(latest_start, run.first_line);
  }
  return 0;
}

}  // namespace

void require_admission(const File& file, const RunRecord& run) {
  const Contents& contents = file.contents();
  const std::int64_t own = contents.number_of(run.id);
  if (!contents.budget() || (own != 0 && contents.runs()[own - 1].holds_its_plan())) {
    return;
  }
  std::vector<RunRecord> holders;
  for (std::int64_t number = 1; number <= std::ssize(contents.runs()); ++number) {
    const RunRecord& other = contents.runs()[number - 1];
    if (number == own) {
      continue;
    }
    if (!other.holds_its_plan() && file.has_other_writer(number)) {
      RunRecord& waiting = holders.emplace_back(other);
      waiting.charged_only_by_recovery = false;
    } else if (other.charged > 0) {
      holders.push_back(other);
    }
  }
  if (const auto obstacle = obstacle_to(run.info.plan, *contents.budget(), holders)) {
    const std::int64_t crashed = crashed_run_with(file, run.info.plan);
    throw PrivacyError(text(
        "ledger ", contents.name(), " does not admit this run: ", *obstacle,
        crashed == 0 ? ""
                     : text(". Run ", crashed, " has the same plan and did not ",
                            "finish; to resume it from its checkpoint costs ", "nothing more")));
  }
}

bool has_resumable_run(const Contents& contents, const Plan& plan) {
  return std::ranges::any_of(contents.runs(),
                             [&](const RunRecord& run) { return has_begun_plan(run, plan); });
}

std::optional<std::string> unit_warning(const Contents& contents, const Plan& plan) {
  const auto other = std::ranges::find_if(contents.runs(), [&](const RunRecord& run) {
    return run.charged > 0 && !same_unit(run.info.plan.unit(), plan.unit());
  });
  if (other == contents.runs().end()) {
    return {};
  }
  return text("another unit: this run's unit is \"", plan.unit(), "\", and that of run ",
              contents.number_of(other->id), " in ledger ", contents.name(), " is \"",
              other->info.plan.unit(),
              "\", so the ledger will have no total. If they are the same thing, give every plan "
              "the same unit.");
}

std::optional<std::string> void_budget_warning(const Contents& contents) {
  const auto voided = std::ranges::find_if(
      contents.runs(), [](const RunRecord& run) { return !run.void_reason.empty(); });
  if (!contents.budget() || voided == contents.runs().end()) {
    return {};
  }
  return text("void budget: run ", contents.number_of(voided->id), " of ledger ", contents.name(),
              " has no guarantee, so the budget is no longer one for the dataset. This run's own "
              "epsilon still holds.");
}

std::optional<std::string> restart_warning(const File& file, const Plan& plan) {
  const std::int64_t crashed = crashed_run_with(file, plan);
  if (crashed == 0) {
    return {};
  }
  const Contents& contents = file.contents();
  std::vector<Stretch> stretches{{plan, plan.steps()}};
  for (const RunRecord& run : contents.runs()) {
    if (run.charged > 0 && same_unit(run.info.plan.unit(), plan.unit())) {
      stretches.push_back({run.info.plan, run.charged});
    }
  }
  const double total =
      curve_of(stretches, common_adjacency(stretches, contents.budget())).epsilon(plan.delta());
  return text(
      "second budget: run ", crashed, " of ledger ", contents.name(),
      " has the same plan, and stopped after ", contents.runs()[crashed - 1].charged, " of ",
      plan.steps(),
      " steps were charged. This is a new run, which adds to that: by its end the total is ",
      "epsilon = ", accounting::rounded_up(total), ", where the plan alone has ",
      accounting::rounded_up(plan.epsilon()),
      ". To go on with the old run, load its checkpoint. Save one before the first step, "
      "so that there always is one.");
}

}  // namespace shoal::ledger
