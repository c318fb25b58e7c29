#include "shoal/privacy/report.h"

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <cmath>
#include <map>
#include <nlohmann/json.hpp>
#include <regex>

#include "privacy/accounting/figures.h"
#include "privacy/base/text.h"
#include "privacy/report/charts.h"
#include "privacy/report/independence.h"
#include "shoal/privacy/errors.h"

namespace shoal {
namespace {

using Catch::Matchers::ContainsSubstring;

Report half_way(const std::string& unit = "user") {
  return make_report(Plan(Poisson{60'000, 600},
                          {.delta = 1e-5, .steps = 2000, .noise_multiplier = 1, .unit = unit}),
                     1000);
}

TEST_CASE("a report states the guarantee and what it rests on") {
  Report report = half_way();
  report.details.push_back({"test_accuracy", 0.85});
  report.details.push_back({"epsilon", 0.0});
  const auto json = nlohmann::json::parse(report.to_json());
  CHECK(json["epsilon"] == report.plan->epsilon_after(1000));
  CHECK(json["planned_epsilon"] == report.plan->epsilon());
  CHECK(json["test_accuracy"] == 0.85);
  CHECK(json["secure"] == true);
  CHECK(json["warnings"].empty());
  CHECK_FALSE(json.contains("nominal_epsilon"));
  for (const char* words : {"epsilon = 1.829", "1000 of 2000", "one user", "add_remove", "poisson",
                            "pld", "Assumptions", "Not covered", "test accuracy"}) {
    CHECK_THAT(report.to_text(), ContainsSubstring(words));
    CHECK_THAT(report.to_html(), ContainsSubstring(words));
  }
}

TEST_CASE("a seeded or void report says so in every form") {
  Report report = half_way();
  report.mark_insecure();
  report.mark_insecure();
  CHECK(report.warnings.size() == 1);
  CHECK_THAT(report.to_text(), ContainsSubstring("NOT SECURE"));
  report.total_epsilon = 3;
  report.void_guarantee("the ledger was edited");
  const auto json = nlohmann::json::parse(report.to_json());
  CHECK(json["secure"] == false);
  for (const char* key : {"epsilon", "planned_epsilon", "total_epsilon"}) {
    CHECK(json[key] == "inf");
  }
  CHECK_THAT(report.to_html(), ContainsSubstring("the ledger was edited") &&
                                   !ContainsSubstring("<svg") && !ContainsSubstring("1.829"));
}

TEST_CASE("levels of independence have names, and are ordered from the weakest") {
  CHECK(parse_independence("assumed") < parse_independence("tested"));
  CHECK(parse_independence("tested") < parse_independence("traced"));
  CHECK(name_of(Independence::traced) == "traced");
  CHECK_THROWS_AS(parse_independence(""), std::invalid_argument);
  CHECK_THROWS_WITH(parse_independence("proved"),
                    "independence must be assumed, tested or traced, got \"proved\"");
}

TEST_CASE("a report explains its own level of independence, and no other, in every form") {
  Report report = half_way();
  CHECK(report.independence == "assumed");
  const std::map<std::string, std::string> meanings{
      {"assumed", "This is assumed: it was not traced"},
      {"tested", "experiments, which can miss rare mixing"},
      {"traced", "through every operation, to its own user alone"}};
  for (const char* level : {"traced", "tested", "assumed"}) {
    reporting::show_independence(report, parse_independence(level));
    CHECK(nlohmann::json::parse(report.to_json())["independence"] == level);
    const std::string unwrapped = std::regex_replace(report.to_text(), std::regex("\\s+"), " ");
    CHECK_THAT(unwrapped, ContainsSubstring(std::string("independence ") + level));
    for (const std::string& form : {unwrapped, report.to_json(), report.to_html()}) {
      CHECK_THAT(form, ContainsSubstring("assumed that fetching one user reads no other"));
      for (const auto& [name, meaning] : meanings) {
        CHECK((form.find(meaning) != form.npos) == (name == level));
      }
    }
  }
}

TEST_CASE("a report says when RDP stands in") {
  const Report report =
      make_report(Plan(Poisson{100, 1}, {.delta = 1e-280, .steps = 9, .noise_multiplier = 1}), 9);
  CHECK(report.accountant == "rdp");
  CHECK_THAT(report.warnings.at(0), ContainsSubstring("rdp"));
}

TEST_CASE("text from a user's file stays text") {
  const std::string hostile = "<script>\"&'\x1b[2J\n\xff";
  Report report = half_way(hostile);
  report.clipping = report.total_epsilon_note = hostile;
  report.warnings.push_back(hostile);
  report.findings = {{hostile, hostile}};
  report.details.push_back({hostile, hostile});
  CHECK_THAT(report.to_html(),
             !ContainsSubstring("<script") && ContainsSubstring("&lt;script&gt;&quot;&amp;&#39;"));
  CHECK_THAT(report.to_text(), !ContainsSubstring("\x1b"));
  CHECK(nlohmann::json::accept(report.to_json()));
  for (const std::string& form : {report.to_text(), report.to_markdown(), report.to_html()}) {
    CHECK(form.find_first_of("\x1b\xff") == std::string::npos);
  }
}

TEST_CASE("only what could mislead or break a reader is spelled out") {
  using detail::printable;
  CHECK(printable("caf\xe9 \x1b[0m\r\n") == R"(caf\xe9 \x1b[0m\x0d\x0a)");
  CHECK(printable("\u009b\u202e\u202c\U000e0041") == R"(\u009b\u202e\u202c\U000e0041)");
  // Overlong, a surrogate, and cut short.
  CHECK(printable("\xc0\x9b\xed\xa0\x80\xe2\x82") == R"(\xc0\x9b\xed\xa0\x80\xe2\x82)");
  const std::string honest = "caf\u00e9 \u60a3\u8005 \u0645\u06cc\u200c\u0631 \U0001f600 C:\\data";
  CHECK(printable(honest) == honest);
  CHECK(detail::printable_lines("a\n\x07") == "a\n\\x07");
}

TEST_CASE("a warning cannot steer the terminal") {
  std::string heard;
  const auto before =
      set_warning_handler([&](const PrivacyWarning& warning) { heard = warning.what(); });
  warn("file \x1b[2J");
  set_warning_handler(before);
  CHECK(heard == R"(file \x1b[2J)");
}

TEST_CASE("the page's plots show the report's own guarantee") {
  const Report report = half_way();
  const auto charts = reporting::charts_of(report);
  REQUIRE(charts.size() == 3);
  const PrivacyCurve curve({report.plan->event(1000)}, Adjacency::add_remove);
  for (const auto& line : {charts[1].line, charts[1].dashed_line}) {
    for (const auto& [steps, epsilon] : line) {
      CHECK(std::abs(epsilon - report.plan->epsilon_after(std::llround(steps))) < 0.01);
    }
  }
  for (const auto& [delta, epsilon] : charts[2].line) {
    CHECK(std::abs(epsilon - curve.epsilon(delta)) < 0.01);
  }
  CHECK(charts[0].marker.y == 1 - curve.tradeoff({0.01})[0]);
}

TEST_CASE("figures are rounded so that bounds stay bounds") {
  using accounting::rounded_down;
  using accounting::rounded_up;
  CHECK(rounded_up(1.82824) == "1.829");
  CHECK(rounded_up(0.85) == "0.85");
  CHECK(rounded_up(9.99901) == "10");
  CHECK(rounded_up(123'441) == "123500");
  CHECK(rounded_up(1.00001e-7) == "1.001e-07");
  CHECK(rounded_up(HUGE_VAL) == "inf");
  CHECK(rounded_down(9.36499) == "9.364");
  CHECK(rounded_down(9.99999) == "9.999");
}

}  // namespace
}  // namespace shoal
