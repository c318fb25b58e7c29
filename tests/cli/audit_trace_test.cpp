#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_floating_point.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <fstream>
#include <set>

#include "tests/audit/simulated_traces.h"
#include "tests/support/command.h"

namespace shoal {
namespace {

using Catch::Matchers::ContainsSubstring;
using Catch::Matchers::WithinRel;
using detail::text;
using testing::run_shoal;
using Kinds = std::set<std::string>;

const std::string kNoise = " --noise-multiplier 1 --delta 1e-5 ";

testing::CommandResult audit_sample(const std::string& name, const std::string& flags) {
  return run_shoal(text("audit trace ", testing::data_file("traces/" + name), kNoise, flags,
                        " --batch-size 32 --dataset-size ", name == "padded.csv" ? 101 : 320));
}

nlohmann::json audit_batches(const testing::Batches& batches, int origin,
                             const std::string& flags) {
  const testing::ScratchDirectory scratch;
  std::ofstream file(scratch / "log.csv");
  file << "step,index\n";
  for (std::size_t step = batches.size(); step-- > 0;) {
    for (const std::int64_t index : batches[step]) {
      file << step + origin << ',' << index << '\n';
    }
  }
  file.close();
  return run_shoal(text("audit trace - --json", kNoise, flags, " < ", scratch / "log.csv")).json();
}

Kinds kinds_in(const nlohmann::json& report) {
  Kinds kinds;
  for (const auto& finding : report["findings"]) {
    kinds.insert(finding["kind"].get<std::string>());
  }
  return kinds;
}

}  // namespace

TEST_CASE("logs of Opacus runs get their findings, and the epsilon that holds") {
  const auto [name, claim, kinds, epsilon] =
      GENERATE(table<std::string, std::string, Kinds, double>({
          {"poisson.csv", "poisson", {}, 4.69},
          {"shuffled.csv", "shuffle", {}, 9.997},
          {"shuffled.csv", "poisson", {"not_poisson"}, 9.997},
          {"no_set_epoch.csv", "shuffle", {"same_order_every_epoch"}, 9.997},
          {"unsplit.csv", "poisson", {"batch_size", "repeated_in_step", "not_poisson"}, 20.125},
          {"padded.csv", "shuffle", {"batch_size", "repeated_in_epoch"}, 11.480},
      }));
  const auto result = audit_sample(name, "--json --sampler " + claim);
  INFO(result.out);
  CHECK(result.status == (kinds.empty() ? 0 : 1));
  CHECK(kinds_in(result.json()) == kinds);
  CHECK_THAT(result.json()["epsilon"].get<double>(), WithinRel(epsilon, 1e-3));
  CHECK(result.json()["adjacency"] == (name == "poisson.csv" ? "add_remove" : "zero_out"));
  CHECK_THAT(result.json()["claimed_epsilon"].get<double>(),
             WithinRel(claim == "poisson" ? 4.69 : 9.997, 1e-3));
}

TEST_CASE("the readable audit gives both figures, and what a log can and cannot show") {
  const std::string out = audit_sample("shuffled.csv", "--sampler poisson").out;
  CHECK_THAT(out, ContainsSubstring("9.99") && ContainsSubstring("4.6") &&
                      ContainsSubstring("secret") && ContainsSubstring("prove") &&
                      !ContainsSubstring("drawn by the poisson"));
}

TEST_CASE("a contradicted claim keeps its adjacency's sensitivity and its noise schedule") {
  // Four uses at sensitivity 2 and at half the noise are both a Gaussian mechanism with mu = 4.
  const std::string flags = GENERATE("--adjacency replace_one", "--noise-schedule 0.5,0.5");
  const auto report = audit_sample("shuffled.csv", "--json --sampler poisson " + flags).json();
  CHECK_THAT(report["epsilon"].get<double>(), WithinRel(24.382, 1e-3));
}

TEST_CASE("the claimed steps and epsilon are held against the log") {
  const auto with = [](const std::string& flags) {
    return audit_sample("poisson.csv", "--json --sampler poisson " + flags).json();
  };
  CHECK(kinds_in(with("--epochs 4 --claimed-epsilon 4.7")).empty());
  CHECK(kinds_in(with("--claimed-epsilon 4")) == Kinds{"claimed_epsilon"});
  CHECK(kinds_in(with("--steps 30")) == Kinds{"steps"});
  CHECK(with("--steps 30")["epsilon"] > 4.69);
  const auto cut_short = with("--steps 100000");
  CHECK(kinds_in(cut_short).contains("steps"));
  CHECK(cut_short["epsilon"] >= cut_short["claimed_epsilon"]);
}

TEST_CASE("steps may count from 1, come in any order, and be empty") {
  const Sampling sampling =
      GENERATE(Sampling(Poisson{100, 8}), Sampling(Shuffle{100, 8}), Sampling(BallsInBins{100, 8}));
  const std::string flags = text("--dataset-size 100 --batch-size 8 --sampler ", name_of(sampling));
  const testing::Batches batches = testing::drawn_batches(sampling, 26, 1);
  const auto from_zero = audit_batches(batches, 0, flags);
  CHECK(kinds_in(from_zero).empty());
  CHECK(audit_batches(batches, 1, flags) == from_zero);
}

TEST_CASE("an ambiguous log exits with 2, and the flags in the message give the clean result") {
  testing::Batches batches = testing::drawn_batches(Shuffle{100, 8}, 26, 1);
  const testing::ScratchDirectory scratch;
  std::ofstream file(scratch / "log.csv");
  file << "index,step,who\n";
  for (int step = 0, row = 0; step < std::ssize(batches); ++step) {
    for (const std::int64_t index : batches[step]) {
      file << row++ << ',' << step % 13 * 10 << ',' << index + 1 << '\n';
    }
  }
  file.close();
  const std::string claim = "--dataset-size 100 --batch-size 8 --sampler shuffle ";
  const std::string command = text("audit trace --json ", scratch / "log.csv", kNoise, claim);
  const std::string flags = "--index-column \"who\" --first-index 1 --steps-restart --step-labels";
  const auto asked = run_shoal(command);
  CHECK(asked.status == 2);
  CHECK_THAT(asked.err, ContainsSubstring(flags));
  CHECK(run_shoal(command + flags).json() == audit_batches(batches, 0, claim));
  CHECK(run_shoal(command + "--as-written").status == 1);
  CHECK_THAT(run_shoal(command + "--first-index 2").err, ContainsSubstring("0 or 1, got 2"));
}

TEST_CASE("empty batches at either end of a log are no finding where they are likely") {
  const testing::Batches batches{{}, {2}, {0, 1}, {}, {1, 2}, {0}, {0, 1, 2}, {}, {}};
  const std::string flags = "--dataset-size 3 --batch-size 1 --sampler balls_in_bins ";
  CHECK(kinds_in(audit_batches(batches, 0, flags + "--steps 9")).empty());
  CHECK(kinds_in(audit_batches(batches, 1, flags + "--steps 9")).empty());
  CHECK_THAT(audit_batches(batches, 0, flags)["warnings"].dump(), ContainsSubstring("State the"));
}

TEST_CASE("an order that was never shuffled gets a warning, since epsilon is the same") {
  testing::Batches batches(20);
  for (int index = 0; index < 200; ++index) {
    batches[index / 10].push_back(index);
  }
  const auto report =
      audit_batches(batches, 0, "--dataset-size 200 --batch-size 10 --sampler shuffle");
  CHECK_THAT(report["warnings"].dump(), ContainsSubstring("does not look shuffled"));
}

TEST_CASE("audit scores exits with 1 above the claim, and with 2 for bad input") {
  const testing::ScratchDirectory scratch;
  std::ofstream file(scratch / "scores.csv");
  file << "included,score\n";
  for (int canary = 0; canary < 1000; ++canary) {
    file << (canary >= 500) << ',' << canary << '\n';
  }
  file.close();
  const std::string command = text("audit scores ", scratch / "scores.csv", " --delta 1e-5 ");
  const auto refuted = run_shoal(command + "--claimed-epsilon 2 --json");
  CHECK(refuted.status == 1);
  CHECK(refuted.json()["epsilon_lower_bound"] > 3.5);
  CHECK(run_shoal(command + "--claimed-epsilon 8").status == 0);
  CHECK(run_shoal(command + "--confidence 95").status == 2);
  CHECK(run_shoal("audit scores - --delta 1e-5 < /dev/null").status == 2);
  CHECK(audit_sample("absent.csv", "--sampler poisson").status == 2);
}

}  // namespace shoal
