#include "privacy/report/independence.h"

#include <array>

#include "privacy/accounting/names.h"
#include "privacy/base/text.h"

namespace shoal {
namespace {

using detail::text;

// In the order of Independence.
constexpr std::array<std::string_view, 3> kIndependenceNames{"assumed", "tested", "traced"};

std::string independence_claim(const Report& report) {
  return text("Each ", report.unit, "'s gradient depends on no other ", report.unit, ". ");
}

struct Grounds {
  std::string in_brief;
  std::string in_full;
};

Grounds grounds_of(const Report& report) {
  const std::string& unit = report.unit;
  if (report.independence == name_of(Independence::traced)) {
    return {text("each loss was followed to its own ", unit, " alone"),
            text("This was traced: in each step that was released, every loss was followed, ",
                 "through every operation, to its own ", unit, " alone, and no data reached the ",
                 "model's state. That it does not depend on the batch's size, on padding or on a ",
                 "branch, and that no code reads a tensor's memory directly (as through DLPack or "
                 "a pointer) to mix examples, was tested by experiment.")};
  }
  if (report.independence == name_of(Independence::tested)) {
    return {text("only experiments show that each loss depends on its own ", unit, " alone"),
            "This was tested: data went where tracing cannot follow (such as NumPy or Python "
            "numbers), so it rests on experiments, which can miss rare mixing."};
  }
  if (!report.void_reason.empty()) {
    return {"no guarantee holds", "Nothing here vouches for this, since no guarantee holds."};
  }
  if (report.steps == 0) {
    return {"no step has been taken",
            "This is assumed: no step has been taken, so none was traced or tested."};
  }
  return {text("it was not traced that each loss depends on its own ", unit, " alone"),
          "This is assumed: it was not traced, as for a Mechanism, a plan alone, or a run that an "
          "older shoal took part in."};
}

}  // namespace

std::string_view name_of(Independence independence) {
  return kIndependenceNames.at(static_cast<std::size_t>(independence));
}

Independence parse_independence(std::string_view name) {
  return static_cast<Independence>(accounting::parse_choice(
      "independence", name, {kIndependenceNames.begin(), kIndependenceNames.end()}));
}

namespace reporting {

void show_independence(Report& report, Independence level) {
  const bool vouches = report.steps > 0 && report.void_reason.empty();
  report.independence = name_of(vouches ? level : Independence::assumed);
  for (std::string& assumption : report.assumptions) {
    if (assumption.starts_with(independence_claim(report))) {
      assumption = independence_assumption(report);
    }
  }
}

std::string independence_assumption(const Report& report) {
  return independence_claim(report) + grounds_of(report).in_full;
}

std::string independence_in_brief(const Report& report) {
  return text(report.independence, " (", grounds_of(report).in_brief, ")");
}

}  // namespace reporting
}  // namespace shoal
