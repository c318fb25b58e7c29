#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <cmath>
#include <nlohmann/json.hpp>
#include <regex>

#include "privacy/report/charts.h"
#include "shoal/privacy/report.h"

namespace shoal {
namespace {

using Catch::Matchers::ContainsSubstring;
using Catch::Matchers::StartsWith;

// One Gaussian mechanism with mu = sqrt(steps) / 10. At mu = 1, epsilon is 4.3772.
Report gaussian_report(std::int64_t steps = 100, const std::string& unit = "record") {
  return make_report(
      Plan(Poisson{100, 100}, {.delta = 1e-5, .steps = 100, .noise_multiplier = 10, .unit = unit}),
      steps);
}

// The second of two runs. Its own epsilon is 0.3407.
Report small_run_of_study() {
  Report report = gaussian_report(1);
  report.planned_epsilon = report.epsilon;
  report.planned_steps = 1;
  report.run = 2;
  report.runs = {{1, "training", 2.9, 2.9, 1e-5, 50, 50, 7, "poisson", "add_remove", "record"},
                 {2, "moments", report.epsilon, report.epsilon, 1e-5, 1, 1, 0, "poisson",
                  "add_remove", "record"}};
  report.total_epsilon = report.planned_total_epsilon = 2.95;
  report.total_adjacency = "zero_out";
  return report;
}

std::string in_one_line(const Report& report) {
  return std::regex_replace(report.to_text(), std::regex("\\s+"), " ");
}

TEST_CASE("a ledger's report leads with the total in every form, and lists the runs") {
  Report report = small_run_of_study();
  report.of_ledger = true;
  const std::string headline =
      "Privacy guarantee for the dataset, over the ledger's 2 runs: epsilon = 2.95 at delta = "
      "1e-05";
  CHECK_THAT(report.to_text(), StartsWith(headline + "\n"));
  CHECK_THAT(report.to_markdown(), StartsWith("## " + headline + "\n"));
  CHECK_THAT(report.to_html(), ContainsSubstring("2 runs: epsilon = 2.95 at delta = 1e-05</h1>"));
  const std::string words = in_one_line(report);
  CHECK_THAT(words, ContainsSubstring("1 2.9 50 training") && ContainsSubstring("lost steps: 7") &&
                        ContainsSubstring("whether any one record was used"));
  CHECK(words.find("0.3407") > words.find("Not covered"));

  const auto json = nlohmann::json::parse(report.to_json());
  CHECK(json["epsilon"] == report.epsilon);
  CHECK(json["headline"] == headline);
  CHECK(json["of_ledger"] == true);
  CHECK(json["run"] == 2);
  CHECK(json["total_adjacency"] == "zero_out");
  CHECK(json["planned_total_epsilon"] == 2.95);
  CHECK(json["ledger_runs"][0]["lost_steps"] == 7);
}

TEST_CASE("the first line never leaves a small epsilon standing alone") {
  Report report = small_run_of_study();
  report.of_ledger = GENERATE(false, true);
  const auto shows_own_epsilon_if = [&](bool shown) {
    CHECK((report.headline().find("0.3407") != std::string::npos) == shown);
    CHECK((report.headline().find("this run alone") != std::string::npos) == shown);
  };
  SECTION("other runs") {
    CHECK_THAT(report.headline(), ContainsSubstring("epsilon = 2.95"));
  }
  SECTION("a run that has not ended") {
    report.planned_total_epsilon = 6.00001;
    CHECK_THAT(report.headline(), ContainsSubstring("so far, and 6.001 by the end"));
  }
  SECTION("a budget") {
    report.budget = {8, 1e-6, "add_remove", "record", 4, 0.5};
    CHECK_THAT(report.headline(), ContainsSubstring("budget") && !ContainsSubstring("2.95") &&
                                      ContainsSubstring("epsilon = 8 at delta = 1e-06"));
    CHECK(nlohmann::json::parse(report.to_json())["budget"]["used_share"] == 0.5);
  }
  SECTION("a void run, in spite of a budget") {
    report.budget = {8, 1e-6, "add_remove", "record", 4, 0.5};
    report.runs[0].epsilon = HUGE_VAL;
    CHECK_THAT(report.headline(),
               ContainsSubstring("epsilon = inf") && !ContainsSubstring("epsilon = 8"));
  }
  SECTION("runs that cannot be combined") {
    report.total_epsilon = report.planned_total_epsilon = std::nullopt;
    CHECK_THAT(report.headline(), ContainsSubstring("cannot be combined"));
  }
  SECTION("caveats") {
    report.caveats = {"run 1 had a seeded key", "updates without noise"};
    CHECK_THAT(report.headline(),
               ContainsSubstring("(CAUTION: run 1 had a seeded key; updates without noise)"));
  }
  shows_own_epsilon_if(!report.of_ledger);
  CHECK_THAT(report.to_text(), StartsWith(report.headline() + "\n"));
}

TEST_CASE("a run by itself has a plain first line") {
  CHECK(gaussian_report().headline() == "Privacy guarantee: epsilon = 4.378 at delta = 1e-05");
  CHECK_THAT(gaussian_report(1).headline(), ContainsSubstring("so far, and 4.378 by the end"));
}

TEST_CASE("the best attack's hit rate belongs to the guarantee in the first line") {
  // Phi(mu - 2.32635) is 9.2362% at mu = 1, and 3.3899% at mu = 0.5.
  CHECK_THAT(in_one_line(gaussian_report()), ContainsSubstring("at most 9.24% of true cases."));
  CHECK_THAT(in_one_line(gaussian_report(25)),
             ContainsSubstring("at most 3.39% of true cases so far, and 9.24% by the end"));
  CHECK_THAT(in_one_line(gaussian_report(0)), ContainsSubstring("at most 1% of true cases so far"));

  // 0.01 e^2.95 + delta is 19.107%.
  Report report = small_run_of_study();
  CHECK_THAT(in_one_line(report), ContainsSubstring("runs, it finds at most 19.2%"));
  report.of_ledger = true;
  CHECK_THAT(in_one_line(report), ContainsSubstring("rate, it finds at most 19.2%"));
  CHECK(std::abs(reporting::charts_of(report).front().marker.y - 0.19107) < 1e-5);
  // Two halves of the plan make the whole, and twice the plan has mu = 1.41421, or 18.085%.
  const PrivacyEvent half = report.plan->event(50);
  report.total_curve = PrivacyCurve({half, half}, Adjacency::zero_out);
  report.planned_total_curve = PrivacyCurve({half, half, half, half}, Adjacency::zero_out);
  report.planned_total_epsilon = 7;
  CHECK_THAT(in_one_line(report),
             ContainsSubstring("at most 9.24% of true cases so far, and 18.1% by the end"));
  // A budget owes nothing to the runs that happened: 1 - e^-5 (0.99 - delta) is 99.333%.
  report.budget = {5, 1e-5, "add_remove", "record", 4, 0.5};
  CHECK_THAT(
      in_one_line(report),
      ContainsSubstring("At a 1% false-alarm rate, it finds at most 99.4%") &&
          ContainsSubstring("total holds: at a 1% false-alarm rate, it finds at most 9.24%"));
}

TEST_CASE("every form opens with plain sentences and warnings, before any other epsilon") {
  Report report = gaussian_report(25, "patient");
  report.warnings = {"mind the gap"};
  report.lost_steps = 3;
  for (const std::string& form : {in_one_line(report), report.to_markdown(), report.to_html()}) {
    std::size_t at = 0;
    for (const char* words : {"Who is protected", "Each patient in the dataset", "Against what",
                              "any one patient was in the data", "1% false-alarm rate",
                              "Not covered", "mind the gap", "planned epsilon", "lost steps"}) {
      CAPTURE(words);
      at = form.find(words, at);
      REQUIRE(at != std::string::npos);
    }
    CHECK_THAT(form, !ContainsSubstring("more than one patient"));
  }
}

TEST_CASE("a budget with no run yet has a report") {
  const Report report{.budget = Budget{3, 1e-5, "add_remove", "user", 8, 0}, .of_ledger = true};
  CHECK_THAT(report.headline(), ContainsSubstring("budget: epsilon = 3 at delta = 1e-05"));
  for (const std::string& form : {in_one_line(report), report.to_markdown(), report.to_html()}) {
    CHECK_THAT(form, ContainsSubstring("Each user") && ContainsSubstring("at most 20.1%") &&
                         !ContainsSubstring("noise multiplier"));
  }
}

}  // namespace
}  // namespace shoal
