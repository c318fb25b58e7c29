#include "privacy/report/opening.h"

#include <cmath>

#include "privacy/accounting/figures.h"
#include "privacy/base/text.h"
#include "privacy/report/guarantee.h"

// A unit is any noun, so no sentence gives it a plural, an article or a pronoun.
namespace shoal::reporting {
namespace {

using detail::text;

std::string against_what(const Guarantee& guarantee) {
  const std::string question =
      guarantee.adjacency == "add_remove" ? "whether any one " + guarantee.unit + " was in the data"
      : guarantee.adjacency == "zero_out"
          ? "whether any one " + guarantee.unit + " was used"
          : "whether one " + guarantee.unit + " or another was in the data";
  return text("Anyone who sees what ",
              guarantee.source == Guarantee::Source::run ? "this run" : "the ledger's runs",
              " released, such as a model, and tries to tell ", question,
              ", whatever else they know.");
}

std::string attack_in_words(const Report& report, const Guarantee& guarantee) {
  std::string words =
      text("At a 1% false-alarm rate, ", most_hits(report, guarantee), ". Guessing finds 1%.");
  const Guarantee widest = dataset_guarantee(report).value_or(guarantee);
  if (widest.source != guarantee.source) {
    words += std::isinf(widest.epsilon)
                 ? " With the ledger's other runs, no limit is known."
                 : text(" With all the ledger's runs, ", most_hits(report, widest), ".");
  }
  if (widest.source == Guarantee::Source::budget) {
    words += " That allows for the worst use of the whole budget.";
  }
  if (std::isfinite(widest.epsilon) && widest.planned_epsilon > 10) {
    words += " An epsilon above 10 is a weak guarantee.";
  }
  if (!report.secure) {
    words += " No limit holds against anyone who has the seed.";
  }
  if (!report.caveats.empty()) {
    words += " The caution above may undo this.";
  }
  return words;
}

std::string left_out(const Guarantee& guarantee) {
  const std::string rest =
      "figures logged without noise, and anyone with access to the machines that train.";
  if (guarantee.source == Guarantee::Source::run) {
    return "Any other run or use of the data, " + rest;
  }
  return text("Any use of the data outside this ledger, ", rest,
              guarantee.source == Guarantee::Source::budget
                  ? " The budget holds even if runs were chosen from what earlier ones showed."
                  : " The total assumes that no run's noise, sampling or length was chosen from "
                    "what another showed.");
}

}  // namespace

std::string percent_rounded_up(double rate) {
  return accounting::rounded_up(100 * rate, 3) + "%";
}

std::string most_hits(const Report& report, const Guarantee& guarantee) {
  const auto at = [&](When when) {
    return percent_rounded_up(hit_rates(report, guarantee, when, {kFalseAlarmRate}).front());
  };
  return text("it finds at most ", at(When::so_far), " of true cases",
              guarantee.unfinished() ? " so far, and " + at(When::by_the_end) + " by the end" : "");
}

std::vector<Outline::Sentence> opening_of(const Report& report) {
  if (!describes_run(report) && !report.budget) {
    return {{"What this is",
             "An audit looks for evidence against a privacy claim. It gives no guarantee itself."}};
  }
  const Guarantee guarantee = leading_guarantee(report);
  if (guarantee.source == Guarantee::Source::no_total) {
    return {{"Who is protected",
             "This report cannot say. Each run's figure below holds only against someone who sees "
             "that run and no other."},
            {"Best attack", "No limit is known for an attack that sees several of the runs."}};
  }
  if (std::isinf(guarantee.epsilon)) {
    return {{"Who is protected", text("No one. Nothing here limits what the results reveal about "
                                      "any one ",
                                      guarantee.unit.empty() ? "record" : guarantee.unit, ".")},
            {"Best attack", "It may be right every time."}};
  }
  return {{"Who is protected", text("Each ", guarantee.unit, " in the dataset, one at a time.")},
          {"Against what", against_what(guarantee)},
          {"Best attack", attack_in_words(report, guarantee)},
          {"Not covered", left_out(guarantee)}};
}

}  // namespace shoal::reporting
