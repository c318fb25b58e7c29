#include "privacy/report/outline.h"

#include <algorithm>
#include <cmath>

#include "privacy/base/text.h"
#include "privacy/report/guarantee.h"
#include "privacy/report/opening.h"
#include "privacy/report/tables.h"

namespace shoal::reporting {
namespace {

using detail::text;

Outline::Section list_of_findings(const Report& report) {
  Outline::Section list{.title = "Findings"};
  if (report.findings) {
    for (const auto& [kind, message] : *report.findings) {
      list.items.push_back(text(kind, ": ", message));
    }
    list.alarming = !list.items.empty();
    if (!list.alarming) {
      list.items.emplace_back("None. An audit can refute a claim, but never prove it.");
    }
  }
  return list;
}

std::vector<Outline::Section> ready_to_show(std::vector<Outline::Section> sections) {
  std::erase_if(sections, [](const Outline::Section& section) {
    return section.items.empty() && section.rows.empty();
  });
  for (Outline::Section& section : sections) {
    std::ranges::transform(section.items, section.items.begin(), on_one_line);
    for (Outline::Row& row : section.rows) {
      std::ranges::transform(row, row.begin(), on_one_line);
    }
  }
  return sections;
}

bool is_alarming(const Report& report) {
  return std::isinf(dataset_guarantee(report).value_or(run_guarantee(report)).epsilon) ||
         !report.secure || !report.caveats.empty() ||
         (report.findings && !report.findings->empty());
}

}  // namespace

std::string on_one_line(std::string words) {
  std::ranges::replace_if(words, [](char letter) { return letter == '\n' || letter == '\t'; }, ' ');
  return detail::printable(words);
}

std::string run_alone(const Report& report) {
  return report.run > 0 ? text("Run ", report.run, " alone") : "This run alone";
}

Outline outline_of(const Report& report) {
  Outline outline{.headline = report.headline(),
                  .alarming = is_alarming(report),
                  .opening = opening_of(report),
                  .summary = ready_to_show({list_of_findings(report),
                                            {"Warnings", report.warnings, true},
                                            table_of_runs(report),
                                            table_of_totals(report)}),
                  .particulars = ready_to_show({table_of_details(report),
                                                {"Assumptions", report.assumptions},
                                                {"Not covered, in full", report.not_covered}})};
  for (Outline::Sentence& sentence : outline.opening) {
    sentence.words = on_one_line(sentence.words);
  }
  return outline;
}

}  // namespace shoal::reporting
