#include "privacy/ledger/totals.h"

#include <limits>
#include <set>
#include <unordered_map>

#include "privacy/accounting/correlated.h"
#include "privacy/accounting/figures.h"
#include "privacy/accounting/plan_state.h"
#include "privacy/accounting/workload.h"
#include "privacy/base/text.h"
#include "privacy/ledger/budget.h"

namespace shoal::ledger {
namespace {

using detail::text;

constexpr double kNoGuarantee = std::numeric_limits<double>::infinity();

std::vector<LedgerRun> listed(const std::vector<RunRecord>& runs) {
  // A plan remembers its figures, and the runs of a sweep have equal plans.
  std::unordered_map<std::string, Plan> distinct;
  std::vector<LedgerRun> list;
  for (const RunRecord& run : runs) {
    const Plan& plan = distinct.try_emplace(run.info.plan.to_json(), run.info.plan).first->second;
    const bool holds = run.void_reason.empty();
    const Independence level =
        holds && run.charged > 0 ? run.info.independence : Independence::assumed;
    list.push_back({.number = std::ssize(list) + 1,
                    .purpose = run.info.purpose,
                    .epsilon = holds ? plan.epsilon_after(run.charged) : kNoGuarantee,
                    .planned_epsilon = holds ? plan.epsilon() : kNoGuarantee,
                    .delta = plan.delta(),
                    .steps = run.charged,
                    .planned_steps = plan.steps(),
                    .lost_steps = run.lost_steps,
                    .sampler = std::string(name_of(plan.sampling())),
                    .adjacency = std::string(name_of(plan.adjacency())),
                    .unit = plan.unit(),
                    .independence = std::string(name_of(level)),
                    .noise = plan.noise()});
  }
  return list;
}

// "run 2" or "run 2 and 3 more", of the runs that the report is not about; empty if there is none.
template <typename Test>
std::string others_that(const Test& test, const Report& report,
                        const std::vector<RunRecord>& runs) {
  std::vector<std::int64_t> numbers;
  for (std::int64_t number = 1; number <= std::ssize(runs); ++number) {
    if (number != report.run && test(runs[number - 1])) {
      numbers.push_back(number);
    }
  }
  if (numbers.empty()) {
    return {};
  }
  return text("run ", numbers.front(),
              numbers.size() > 1 ? text(" and ", numbers.size() - 1, " more") : "");
}

// What weakens the total, though the report's own run may be sound.
void add_faults_of_others(Report& report, const std::vector<RunRecord>& runs) {
  const auto add = [&](const char* fault, const auto& test) {
    if (const std::string subject = others_that(test, report, runs); !subject.empty()) {
      report.caveats.push_back(text(subject, " ", fault));
      report.total_epsilon_note += text(" R", subject.substr(1), " ", fault, ".");
    }
  };
  add("lost the guarantee", [](const RunRecord& run) { return !run.void_reason.empty(); });
  add("had no noise", [](const RunRecord& run) {
    return run.charged > 0 && run.info.plan.noise_multiplier() == 0;
  });
  add("had a seeded key, which is not secure",
      [](const RunRecord& run) { return run.charged > 0 && !run.info.secure; });
  add("resumed without the ledger, so steps may be missing",
      [](const RunRecord& run) { return run.assumed_no_lost_steps; });
  add("also had updates without noise, which epsilon does not cover",
      [](const RunRecord& run) { return run.info.outside_updates; });

  const auto is_unreviewed = [](const RunRecord& run) {
    return run.charged > 0 &&
           accounting::uses_cyclic_bound(run.info.plan.sampling(), run.info.plan.noise());
  };
  if (const std::string subject = others_that(is_unreviewed, report, runs); !subject.empty()) {
    report.total_epsilon_note +=
        text(" For ", subject,
             ", it rests on a bound for correlated noise that has had no outside review.");
  }

  std::int64_t weakest = 0;
  Independence level = parse_independence(report.independence);
  for (std::int64_t number = 1; number <= std::ssize(runs); ++number) {
    if (const RunRecord& run = runs[number - 1]; run.charged > 0 && run.info.independence < level) {
      weakest = number;
      level = run.info.independence;
    }
  }
  if (weakest != 0) {
    report.total_epsilon_note +=
        text(" In run ", weakest, ", independence was only ", name_of(level), ".");
  }
}

void add_composition(Report& report, const std::vector<RunRecord>& runs,
                     const std::optional<BudgetTerms>& budget, Subject subject) {
  const RunRecord& own = runs[report.run - 1];
  std::vector<Stretch> spent;
  std::vector<Stretch> planned;
  bool all_finished = true;
  for (const RunRecord& run : runs) {
    if (run.charged > 0 || (&run == &own && subject == Subject::live)) {
      spent.push_back({run.info.plan, run.charged});
      planned.push_back({run.info.plan, run.info.plan.steps()});
      all_finished &= run.charged == run.info.plan.steps();
    }
  }
  const Adjacency adjacency =
      spent.empty() ? own.info.plan.adjacency() : common_adjacency(spent, budget);
  report.total_adjacency = name_of(adjacency);
  if (std::ranges::any_of(runs, [](const RunRecord& run) { return !run.void_reason.empty(); })) {
    report.total_epsilon = report.planned_total_epsilon = kNoGuarantee;
    report.total_epsilon_note = "No guarantee holds for the runs of the ledger together.";
    return;
  }
  report.total_curve = curve_of(spent, adjacency);
  report.planned_total_curve = all_finished ? *report.total_curve : curve_of(planned, adjacency);
  report.total_epsilon = report.total_curve->epsilon(report.delta);
  report.planned_total_epsilon = report.planned_total_curve->epsilon(report.delta);
  report.total_epsilon_note =
      text("All ", runs.size(), " runs of the ledger together, if no run's noise, sampling or ",
           "length was chosen from what another showed.");
  if (!all_finished) {
    report.details.push_back({"planned_total_epsilon", *report.planned_total_epsilon});
  }
}

void add_budget(Report& report, const std::vector<RunRecord>& runs, const BudgetTerms& terms) {
  report.budget = budget_kept_by(runs, terms);
  if (!report.budget) {
    report.caveats.emplace_back("the runs break the ledger's budget, so it is no guarantee");
  } else if (report.plan && terms.limit.delta != report.delta) {
    if (const auto warning = accounting::delta_warning(terms.limit.delta, report.dataset_size)) {
      report.warnings.push_back("The budget has a " + *warning);
    }
  }
}

// Under another delta or adjacency, one run's figure can exceed that of all together.
void add_larger_run(Report& report) {
  const LedgerRun& largest = *std::ranges::max_element(report.runs, {}, &LedgerRun::epsilon);
  const double leading = report.budget ? report.budget->epsilon : *report.total_epsilon;
  const double delta = report.budget ? report.budget->delta : report.delta;
  const std::string& adjacency = report.budget ? report.budget->adjacency : report.total_adjacency;
  const bool same_terms = largest.delta == delta && largest.adjacency == adjacency;
  if (!same_terms && largest.epsilon > leading * 1.001 && largest.epsilon < kNoGuarantee) {
    report.caveats.push_back(text(
        "run ", largest.number, " alone has epsilon = ", accounting::rounded_up(largest.epsilon),
        " at delta = ", accounting::exactly(largest.delta), " under ", largest.adjacency));
  }
}

}  // namespace

Adjacency common_adjacency(const std::vector<Stretch>& stretches,
                           const std::optional<BudgetTerms>& budget) {
  std::set<Adjacency> chosen;
  for (const Stretch& stretch : stretches) {
    chosen.insert(stretch.plan.adjacency());
  }
  const auto all_support = [&](Adjacency adjacency) {
    return std::ranges::all_of(stretches, [&](const Stretch& stretch) {
      return accounting::supports(stretch.plan.sampling(), adjacency);
    });
  };
  if (budget && chosen.size() > 1 && all_support(budget->limit.adjacency)) {
    return budget->limit.adjacency;
  }
  for (const Adjacency adjacency : {Adjacency::replace_one, Adjacency::add_remove}) {
    if (chosen.contains(adjacency) && all_support(adjacency)) {
      return adjacency;
    }
  }
  return Adjacency::zero_out;
}

PrivacyCurve curve_of(const std::vector<Stretch>& stretches, Adjacency adjacency) {
  std::vector<PrivacyEvent> events;
  events.reserve(stretches.size());
  for (const auto& [plan, steps] : stretches) {
    events.push_back(plan.event(steps));
  }
  return {std::move(events), adjacency};
}

void add_totals(Report& report, const std::vector<RunRecord>& runs,
                const std::optional<BudgetTerms>& budget, Subject subject) {
  if (budget) {
    add_budget(report, runs, *budget);
  }
  if (runs.size() < 2) {
    return;
  }
  report.runs = listed(runs);
  const auto other = std::ranges::find_if(report.runs, [&](const LedgerRun& run) {
    return run.steps > 0 && !same_unit(run.unit, report.unit);
  });
  if (other == report.runs.end()) {
    add_composition(report, runs, budget, subject);
    add_larger_run(report);
  } else {
    report.total_epsilon_note =
        text("This run and run ", other->number, " of the ledger cannot be combined: their ",
             "privacy units differ (", report.unit, " and ", other->unit, ").");
    report.caveats.emplace_back("the runs differ in their unit, so there is no total");
  }
  add_faults_of_others(report, runs);
}

}  // namespace shoal::ledger
