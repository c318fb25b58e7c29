#include <algorithm>
#include <cmath>

#include "privacy/accounting/figures.h"
#include "privacy/base/text.h"
#include "privacy/report/guarantee.h"
#include "privacy/report/outline.h"

namespace shoal {
namespace {

using accounting::exactly;
using accounting::rounded_up;
using detail::text;
using reporting::Guarantee;

std::string counted(std::size_t count, const char* noun) {
  return text(count, " ", noun, count == 1 ? "" : "s");
}

std::string epsilon_and_delta(const Guarantee& guarantee) {
  std::string words =
      text("epsilon = ", rounded_up(guarantee.epsilon), " at delta = ", exactly(guarantee.delta));
  if (guarantee.unfinished()) {
    words += text(" so far, and ", rounded_up(guarantee.planned_epsilon), " by the end of ",
                  guarantee.source == Guarantee::Source::run ? "the plan" : "every plan");
  }
  return words;
}

std::string runs_of_ledger(const Report& report) {
  return report.runs.size() > 1 ? counted(report.runs.size(), "run") : "runs";
}

std::string dataset_headline(const Report& report, const Guarantee& dataset) {
  if (dataset.source == Guarantee::Source::no_total) {
    return text("No total for the dataset: the ledger's ", runs_of_ledger(report),
                " cannot be combined, and together reveal more than any one of them");
  }
  if (std::isinf(dataset.epsilon)) {
    return "No privacy guarantee holds for the dataset (epsilon = inf): a run of its ledger has "
           "none";
  }
  return text("Privacy guarantee for the dataset, ",
              dataset.source == Guarantee::Source::budget
                  ? "which is its ledger's budget"
                  : "over the ledger's " + runs_of_ledger(report),
              ": ", epsilon_and_delta(dataset));
}

std::string what_the_ledger_holds(const Report& report, const Guarantee& dataset) {
  const std::string holds =
      text("Its ledger holds ", report.runs.size() > 1 ? "" : "other ", runs_of_ledger(report));
  if (dataset.source == Guarantee::Source::budget) {
    return text(report.runs.size() > 1 ? holds + ", and its" : "Its ledger's",
                " budget is the dataset's guarantee: ", epsilon_and_delta(dataset));
  }
  if (dataset.source == Guarantee::Source::no_total) {
    return holds + ", which reveal more and cannot be combined into a total";
  }
  return std::isinf(dataset.epsilon) ? holds + ", and NO GUARANTEE holds for them (epsilon = inf)"
                                     : text(holds, ", which total ", epsilon_and_delta(dataset));
}

std::string statement_of(const Report& report) {
  const auto dataset = reporting::dataset_guarantee(report);
  const Guarantee leading = reporting::leading_guarantee(report);
  if (leading.source != Guarantee::Source::run) {
    return dataset_headline(report, leading);
  }
  if (std::isinf(leading.epsilon)) {
    return "No privacy guarantee holds (epsilon = inf)";
  }
  return dataset ? text("Privacy guarantee of this run alone: ", epsilon_and_delta(leading), ". ",
                        what_the_ledger_holds(report, *dataset))
                 : "Privacy guarantee: " + epsilon_and_delta(leading);
}

std::string cautions_of(const Report& report) {
  std::vector<std::string> cautions = report.caveats;
  if (report.findings && !report.findings->empty()) {
    cautions.push_back(counted(report.findings->size(), "finding") + " below");
  }
  if (report.nominal_epsilon.value_or(report.epsilon) < report.epsilon) {
    cautions.emplace_back("the smaller, nominal epsilon is no guarantee");
  }
  std::string words;
  for (const std::string& caution : cautions) {
    words += (words.empty() ? " (CAUTION: " : "; ") + caution;
  }
  return text(report.secure ? "" : " (NOT SECURE: seeded key)", words, words.empty() ? "" : ")");
}

}  // namespace

std::string Report::headline() const {
  if (!void_reason.empty()) {
    return reporting::on_one_line("No privacy guarantee holds (epsilon = inf): " + void_reason);
  }
  if (!reporting::describes_run(*this) && !budget) {
    return findings && !findings->empty() ? "Privacy audit: " + counted(findings->size(), "finding")
                                          : "Privacy audit: no findings, which is not a guarantee";
  }
  return reporting::on_one_line(statement_of(*this) + cautions_of(*this));
}

}  // namespace shoal
