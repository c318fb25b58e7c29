#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_floating_point.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include "tests/support/command.h"

namespace shoal::testing {
namespace {

using Catch::Matchers::ContainsSubstring;
using Catch::Matchers::WithinAbs;

// The usual example, with one piece of it changed.
std::string example(std::string_view from = "", std::string_view to = "") {
  return with_replaced(
      "account --sampler poisson --dataset-size 60000 --batch-size 600 --noise-multiplier 1 "
      "--steps 1000 --delta 1e-5 --json",
      from, to);
}

TEST_CASE("account gives the example's epsilon, however it is typed") {
  const auto [from, to] = GENERATE(table<std::string, std::string>({
      {"", ""},
      {"poisson", "Poisson --adjacency add-remove --accountant PLD"},
      {"60000", "60_000"},
      {"60000", "60,000"},
      {"60000", "' 60 000 '"},
      {"60000", "+6e4"},
      {"--batch-size 600", "--batch_size=600.0"},
      {"--batch-size 600", "--sample-rate 0,01"},
      {"--dataset-size 60000 --batch-size 600", "--sample-rate 1/100"},
      {"60000 --batch-size 600", "60050 --sample-rate .01"},
      {"--steps 1000", "--epochs 10"},
      {"1e-5", "1/100_000"},
      {"multiplier 1", "multiplier 2 --noise-schedule 0.5,0.5"},
  }));
  const CommandResult result = run_shoal(example(from, to));
  INFO(to << ": " << result.err);
  REQUIRE(result.status == 0);
  CHECK(result.err.empty());
  CHECK(result.json()["epsilon"] == run_shoal(example()).json()["epsilon"]);
  CHECK_THAT(result.json()["epsilon"].get<double>(), WithinAbs(1.8285, 2.6e-4));
}

TEST_CASE("bad usage exits with 2, and says what is wrong") {
  const auto [from, to, words] = GENERATE(table<std::string, std::string, std::string>({
      {"account", "acount", "acount"},
      {"--json", "--jsn", "--jsn"},
      {"--json", "--steps 5", "--steps"},
      {"--json", "--epochs 5", "--epochs"},
      {"--json", "--drop-last", "shuffle"},
      {"--json", "--max-batch-size 700", "truncated_poisson"},
      {"--json", "--sample-rate 0.02", "contradicts"},
      {"--json", "--claimed-epsilon -1", "--claimed-epsilon"},
      {"--json", "--adjacency replace_one --accountant rdp", "pld"},
      {"--delta 1e-5", "", "--delta"},
      {"poisson", "uniform", "balls_in_bins"},
      {"poisson", "truncated_poisson", "max_batch_size"},
      {"poisson", "full_batch", "every record"},
      {"60000", "599", "exceeds"},
      {"60000", "60.000", "ambiguous"},
      {"60000", "1e16", "too large"},
      {"60000", "99999999999999999999999", "too large"},
      {"60000", "0x10", "number"},
      {"60000", "''", "number"},
      {"size 600 ", "size 600.5 ", "whole"},
      {"multiplier 1", "multiplier nan", "finite"},
      {"multiplier 1", "multiplier 1e999", "too large"},
      {"multiplier 1", "multiplier -1", "at least 0"},
      {"multiplier 1", "multiplier 1,100", "ambiguous"},
      {"1000", "-5", "steps"},
      {"1000", "2e12", "10^12"},
      {"1e-5", "0", "delta"},
      {"1e-5", "1/0", "finite"},
  }));
  const CommandResult result = run_shoal(example(from, to));
  INFO(to);
  CHECK(result.status == 2);
  CHECK(result.out.empty());
  CHECK_THAT(result.err, ContainsSubstring(words));
}

TEST_CASE("a mismatch is refused with both figures, unless it is asked for") {
  const CommandResult refused = run_shoal(example("poisson", "shuffle --account-as poisson"));
  CHECK(refused.status == 1);
  CHECK(refused.out.empty());
  CHECK_THAT(refused.err, ContainsSubstring("1.829") && ContainsSubstring("17.86"));
  CHECK(run_shoal(example("poisson", "shuffle --adjacency add_remove")).status == 1);

  const CommandResult warned =
      run_shoal(example("poisson", "shuffle --account-as poisson --on-mismatch warn"));
  REQUIRE(warned.status == 0);
  const nlohmann::json json = warned.json();
  CHECK_THAT(json["epsilon"].get<double>(), WithinAbs(17.857, 1e-3));
  CHECK_THAT(json["nominal_epsilon"].get<double>(), WithinAbs(1.828, 1e-3));
  CHECK_THAT(json["epsilon_lower_bound"].get<double>(), WithinAbs(9.365, 4e-3));
  CHECK(json["warnings"].size() == 1);
}

TEST_CASE("a claimed epsilon is held against the one that holds") {
  const CommandResult holds = run_shoal(example() + " --claimed-epsilon 1.83");
  CHECK(holds.status == 0);
  CHECK(holds.json()["findings"].empty());
  for (const char* sampler : {"fixed_size", "shuffle --account-as poisson --on-mismatch warn"}) {
    const CommandResult fails = run_shoal(example("poisson", sampler) + " --claimed-epsilon 1.83");
    CHECK(fails.status == 1);
    CHECK(fails.json()["findings"][0]["kind"] == "claimed_epsilon");
  }
}

TEST_CASE("the noise multiplier that calibrate prints meets the target") {
  const CommandResult result = run_shoal(
      "calibrate --sampler poisson --sample-rate 0.01 --epsilon 3 --epochs 10 --delta 1e-5");
  REQUIRE(result.status == 0);
  const std::string label = "noise multiplier";
  const double sigma = std::stod(result.out.substr(result.out.find(label) + label.size()));
  const double epsilon =
      run_shoal(example("multiplier 1", "multiplier " + std::to_string(sigma))).json()["epsilon"];
  CHECK(epsilon <= 3);
  CHECK(epsilon > 2.999);
}

TEST_CASE("no noise is an infinite epsilon, with a warning") {
  const CommandResult result = run_shoal(example("multiplier 1", "multiplier 0"));
  CHECK(result.status == 0);
  CHECK(result.json()["epsilon"] == "inf");
  CHECK_THAT(result.err, ContainsSubstring("warning"));
}

TEST_CASE("account also gives delta at an epsilon, and the best attack") {
  const nlohmann::json json =
      run_shoal(
          "account --sampler full_batch --noise-multiplier 1 --steps 1 --delta 0.01 --json "
          "--at-epsilon 4.3771781 --at-false-positive-rate 0.5")
          .json();
  CHECK_THAT(json["delta_at_epsilon"].get<double>(), WithinAbs(1e-5, 1e-10));
  CHECK_THAT(json["max_true_positive_rate"].get<double>(), WithinAbs(0.84134, 1e-4));
  CHECK(json["warnings"].empty());
}

TEST_CASE("the examples in the help run") {
  CHECK_THAT(run_shoal("--version").out, ContainsSubstring("shoal 0."));
  CHECK(run_shoal("").status == 2);
  for (const std::string command : {"account", "calibrate"}) {
    const std::string help = run_shoal(command + " --help").out;
    std::size_t start = help.find("shoal " + command, help.find("Examples:"));
    REQUIRE(start != std::string::npos);
    start += std::string("shoal ").size();
    std::size_t end = help.find('\n', start);
    while (help[end - 1] == '\\') {
      end = help.find('\n', end + 1);
    }
    CHECK_THAT(run_shoal(help.substr(start, end - start)).out,
               ContainsSubstring("Privacy guarantee"));
  }
}

TEST_CASE("--html writes a page, and overwrites nothing but a page") {
  const ScratchDirectory scratch;
  const auto write_to = [](const std::filesystem::path& path) {
    return run_shoal(example() + " --html '" + path.string() + "'");
  };
  for (int time = 0; time < 2; ++time) {
    CHECK(write_to(scratch / "page").status == 0);
  }
  CHECK_THAT(bytes_of(scratch / "page"), ContainsSubstring("<svg") && ContainsSubstring("1.829") &&
                                             !ContainsSubstring("src=") &&
                                             !ContainsSubstring("href"));
  put_bytes(scratch / "ledger", "{}");
  CHECK(write_to(scratch / "ledger").status == 2);
  CHECK(bytes_of(scratch / "ledger") == "{}");
  CHECK_THAT(write_to(scratch / "missing" / "page.html").err, ContainsSubstring("cannot write"));
}

}  // namespace
}  // namespace shoal::testing
