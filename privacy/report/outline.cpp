#include "privacy/report/outline.h"

#include <algorithm>
#include <cmath>

#include "privacy/accounting/figures.h"
#include "privacy/base/text.h"
#include "privacy/report/independence.h"
#include "privacy/sampling/traits.h"

namespace shoal::reporting {
namespace {

using accounting::exactly;
using accounting::rounded_down;
using accounting::rounded_up;
using detail::text;

std::string headline_of(const Report& report) {
  if (!report.void_reason.empty()) {
    return "No privacy guarantee holds (epsilon = inf): " + report.void_reason;
  }
  if (!describes_run(report)) {
    return "Privacy audit";
  }
  if (std::isinf(report.epsilon)) {
    return "No privacy guarantee holds (epsilon = inf)";
  }
  return text("Privacy guarantee: epsilon = ", rounded_up(report.epsilon),
              " at delta = ", exactly(report.delta),
              report.secure ? "" : " (NOT SECURE: seeded key)");
}

std::string adjacency_text(const Report& report) {
  const char* change = report.adjacency == "add_remove" ? " added or removed"
                       : report.adjacency == "zero_out" ? " made to contribute nothing"
                                                        : " exchanged for another";
  return text(report.adjacency, " (one ", report.unit, change, ")");
}

std::string sampler_text(const Report& report) {
  std::string words = report.sampler;
  if (report.dataset_size > 0) {
    words += text(", batch size ", report.batch_size, ", dataset size ", report.dataset_size);
  }
  if (report.plan) {
    const auto [max_batch_size, drop_last] = detail::own_settings_of(report.plan->sampling());
    words += max_batch_size ? text(", batches cut to ", *max_batch_size) : "";
    words += drop_last.value_or(false) ? ", short batch dropped" : "";
  }
  return words;
}

std::string noise_text(const Report& report) {
  // Up, so that whoever copies it gets no less noise than was accounted.
  std::string words = rounded_up(report.noise_multiplier, 6);
  if (report.plan && !report.plan->noise_schedule().empty()) {
    const auto [least, most] = std::ranges::minmax(report.plan->noise_schedule());
    words += text(", times a schedule of ", report.plan->noise_schedule().size(), " factors from ",
                  least, " to ", most);
  }
  return words;
}

std::vector<Outline::Row> figures_of(const Report& report) {
  std::vector<Outline::Row> rows;
  if (report.steps != report.planned_steps) {
    rows.push_back(
        {"planned epsilon", rounded_up(report.planned_epsilon) +
                                " (quote this one if the run stops because of what it showed)"});
  }
  if (report.nominal_epsilon) {
    const bool named = report.plan && report.plan->account_as();
    rows.push_back(
        {"nominal epsilon",
         text(rounded_up(*report.nominal_epsilon), " (no guarantee",
              named ? text(": as if drawn by ", name_of(*report.plan->account_as())) : "", ")")});
  }
  if (report.epsilon_lower_bound) {
    rows.push_back({"epsilon lower bound",
                    rounded_down(*report.epsilon_lower_bound) + " (no analysis can claim less)"});
  }
  if (const std::string& note = report.total_epsilon_note; report.total_epsilon || !note.empty()) {
    rows.push_back(
        {"total epsilon", (report.total_epsilon ? rounded_up(*report.total_epsilon) : "none") +
                              (note.empty() ? "" : " (" + note + ")")});
  }
  return rows;
}

std::vector<Outline::Row> settings_of(const Report& report) {
  std::vector<Outline::Row> rows{
      {"privacy unit", "one " + report.unit},
      {"adjacency", adjacency_text(report)},
      {"sampler", sampler_text(report)},
      {"steps", report.steps == report.planned_steps
                    ? text(report.steps)
                    : text(report.steps, " of ", report.planned_steps, " planned")},
      {"noise multiplier", noise_text(report)},
      {"accountant",
       report.accountant + (report.accountant == "rdp" ? " (Renyi differential privacy)"
                                                       : " (privacy loss distributions)")}};
  if (!report.clipping.empty()) {
    rows.push_back({"clipping", report.clipping});
  }
  rows.push_back({"independence", independence_in_brief(report)});
  return rows;
}

Outline::Row row_of(const Detail& detail) {
  Outline::Row row{detail.name};
  std::ranges::replace(row.label, '_', ' ');
  if (const auto* flag = std::get_if<bool>(&detail.value)) {
    row.value = *flag ? "yes" : "no";
  } else if (const auto* number = std::get_if<double>(&detail.value)) {
    row.value =
        detail.name.ends_with("lower_bound") ? rounded_down(*number, 6) : rounded_up(*number, 6);
  } else {
    row.value = std::visit([](const auto& value) { return text(value); }, detail.value);
  }
  return row;
}

}  // namespace

Outline outline_of(const Report& report) {
  Outline outline{headline_of(report)};
  if (describes_run(report)) {
    outline.rows = figures_of(report);
    std::ranges::move(settings_of(report), std::back_inserter(outline.rows));
  }
  std::ranges::transform(report.details, std::back_inserter(outline.rows), row_of);
  if (report.findings) {
    Outline::List list{"Findings", {}, !report.findings->empty()};
    for (const auto& [kind, message] : *report.findings) {
      list.items.push_back(text(kind, ": ", message));
    }
    if (list.items.empty()) {
      list.items.emplace_back("None. An audit can refute a claim, but never prove it.");
    }
    outline.lists.push_back(std::move(list));
  }
  outline.lists.push_back({"Warnings", report.warnings, true});
  outline.lists.push_back({"Assumptions", report.assumptions});
  outline.lists.push_back({"Not covered", report.not_covered});
  std::erase_if(outline.lists, [](const Outline::List& list) { return list.items.empty(); });
  return outline;
}

}  // namespace shoal::reporting
