#include <atomic>
#include <barrier>
#include <catch2/catch_approx.hpp>
#include <thread>

#include "tests/ledger/support.h"
#include "tests/support/warnings.h"

using namespace shoal;
using namespace shoal::testing;
using Catch::Approx;
using ledger::Position;
using ledger::Writer;

namespace {

// It has room for two of full_batch_run(), and not for three.
struct BudgetedLedger {
  BudgetedLedger() { create_ledger(path, {.epsilon = 7, .delta = 1e-5}); }

  ScratchDirectory scratch;
  std::filesystem::path path = scratch / "ledger";
};

std::string refusal_of(const std::filesystem::path& path, const ledger::RunInfo& info) {
  try {
    write_run(path, info, 1);
  } catch (const PrivacyError& error) {
    return error.what();
  }
  return {};
}

double number_after(const std::string& words, const std::string& message) {
  const std::size_t at = message.find(words);
  REQUIRE(at != std::string::npos);
  return std::stod(message.substr(at + words.size()));
}

}  // namespace

TEST_CASE_METHOD(BudgetedLedger, "a run takes its whole plan's share of the budget, for good") {
  CHECK(report_ledger(path).budget->used_share == 0);
  write_run(path, full_batch_run(), 1);
  const Budget budget = report_ledger(path).budget.value();
  const double order = budget.order;
  const double room = 7 - std::log(1 - 1 / order) + std::log(1e-5 * order) / (order - 1);
  CHECK(budget.used_share == Approx(320 * order / (2 * 20 * 20) / room));
  CHECK(budget == Budget{7, 1e-5, "zero_out", "record", order, budget.used_share});

  write_run(path, full_batch_run(), 1);
  const std::string before = bytes_of(path);
  CHECK_THROWS_MATCHES(Writer(path, full_batch_run(321)), PrivacyError, says("is left"));
  Writer might_resume(path, full_batch_run());
  CHECK_THROWS_MATCHES(take_steps(might_resume, 1), PrivacyError, says("is left"));
  CHECK_THROWS_MATCHES(might_resume.position(), PrivacyError, says("is left"));
  CHECK_THROWS_MATCHES(might_resume.skip_to(5), PrivacyError, says("is left"));
  CHECK(might_resume.steps() == 0);
  might_resume.close();
  CHECK(bytes_of(path) == before);
  CHECK(*report_ledger(path).planned_total_epsilon < 7);
  CHECK(audit_ledger(path).findings->empty());
}

TEST_CASE_METHOD(BudgetedLedger, "what a refusal says would fit does fit, and little more") {
  write_run(path, full_batch_run(600), 1);
  const std::string before = bytes_of(path);
  for (const Sampling& sampling : std::vector<Sampling>{
           Poisson{1000, 50}, Shuffle{1000, 10}, FixedSize{1000, 20}, BallsInBins{1000, 50}}) {
    const auto refusal_at = [&](PlanOptions options) {
      options.delta = 1e-5;
      put_bytes(path, before);
      return refusal_of(path, {Plan(sampling, options)});
    };
    const std::string message = refusal_at({.steps = 5000, .noise_multiplier = 2});
    CAPTURE(message);
    const double noise = number_after("noise_multiplier = ", message);
    CHECK(refusal_at({.steps = 5000, .noise_multiplier = noise}).empty());
    CHECK_FALSE(refusal_at({.steps = 5000, .noise_multiplier = noise * 0.995}).empty());
    const double epsilon = number_after("target of epsilon = ", message);
    CHECK(refusal_at({.steps = 5000, .epsilon = epsilon}).empty());
    const auto steps = static_cast<std::int64_t>(number_after("steps = ", message));
    CHECK(refusal_at({.steps = steps, .noise_multiplier = 2}).empty());
    CHECK_FALSE(refusal_at({.steps = steps + 1, .noise_multiplier = 2}).empty());
  }
}

TEST_CASE_METHOD(BudgetedLedger, "runs that start at the same moment cannot overspend") {
  std::filesystem::remove(path);
  constexpr int kStarters = 8;
  std::barrier together(kStarters);
  std::atomic<int> admitted = 0;
  {
    std::vector<std::jthread> threads;
    threads.reserve(kStarters);
    for (int starter = 0; starter < kStarters; ++starter) {
      threads.emplace_back([&] {
        create_ledger(path, {.epsilon = 7, .delta = 1e-5});
        Writer writer(path, full_batch_run());
        together.arrive_and_wait();
        try {
          writer.position();
          ++admitted;
        } catch (const PrivacyError&) {  // NOLINT(bugprone-empty-catch)
        }
        together.arrive_and_wait();
      });
    }
  }
  CHECK(admitted == 2);
  CHECK(report_ledger(path).runs.size() == 2);
}

TEST_CASE_METHOD(BudgetedLedger, "a crashed run keeps its share, and resumes at no charge") {
  write_run(path, full_batch_run(319), 1);
  const Position position = crash(path, 20, 5);
  const double share = report_ledger(path).budget->used_share;
  CHECK_THAT(refusal_of(path, full_batch_run()),
             Catch::Matchers::ContainsSubstring("Run 2 has the same plan"));

  Writer writer(path, full_batch_run(320, 20 * (1 + 1e-11)));
  take_steps(writer, 320 - writer.resume(position, full_batch_plan()));
  CHECK(writer.report().budget->used_share == share);
}

TEST_CASE_METHOD(BudgetedLedger, "a run without a step holds a share only while it has a writer") {
  write_run(path, full_batch_run(), 1);
  SECTION("a first step that was given back") {
    Writer writer(path, full_batch_run());
    take_steps(writer, 1);
    writer.give_back_first_step();
    CHECK_FALSE(refusal_of(path, full_batch_run()).empty());
    writer.close();
    CHECK(refusal_of(path, full_batch_run()).empty());
  }
  SECTION("a crash after a checkpoint of step 0") {
    const Position position = crash(path, 0, 0);
    const std::string crashed = bytes_of(path);
    CHECK(Writer(path, full_batch_run()).resume(position, full_batch_plan()) == 0);

    // A torn line charges the dead run a block, which must not pass for admission.
    for (const char* torn : {"", R"({"type":"res)"}) {
      put_bytes(path, crashed);
      CHECK(refusal_of(path, full_batch_run()).empty());
      put_bytes(path, bytes_of(path) + torn);
      CHECK_THROWS_MATCHES(Writer(path, full_batch_run()).resume(position, full_batch_plan()),
                           PrivacyError, says("is left"));
      CHECK(audit_ledger(path).findings->empty());
    }
  }
}

TEST_CASE_METHOD(BudgetedLedger, "a run from another ledger must be admitted too") {
  const Position position = crash(scratch / "other", 20, 0);
  write_run(path, full_batch_run(), 1);
  write_run(path, full_batch_run(), 1);
  CHECK_THROWS_MATCHES(Writer(path, full_batch_run()).resume(position, full_batch_plan(), true),
                       PrivacyError, says("is left"));
}

TEST_CASE_METHOD(BudgetedLedger, "a budget has one unit, and an adjacency that runs must support") {
  const auto run_of = [](const Sampling& sampling, const std::string& unit) {
    return ledger::RunInfo{
        Plan(sampling, {.delta = 1e-5, .steps = 10, .noise_multiplier = 6, .unit = unit})};
  };
  for (const Sampling& sampling :
       std::vector<Sampling>{Poisson{100, 100}, Poisson{100, 10}, TruncatedPoisson{100, 10, 20},
                             FixedSize{100, 10}, Shuffle{100, 10}, BallsInBins{100, 10}}) {
    CHECK(refusal_of(path, run_of(sampling,
                                  "b\xe9"
                                  "b\xe9"))
              .empty());
  }
  CHECK(report_ledger(path).total_adjacency == "zero_out");
  CHECK_THROWS_MATCHES(Writer(path, full_batch_run()), PrivacyError, says("unit"));

  const auto strict = scratch / "strict";
  create_ledger(strict, {7, 1e-5, Adjacency::add_remove, "user"});
  CHECK_THROWS_MATCHES(Writer(strict, full_batch_run()), PrivacyError, says("\"user\""));
  CHECK_THROWS_MATCHES(Writer(strict, run_of(Shuffle{100, 10}, "user")), PrivacyError,
                       says("zero_out"));
}

TEST_CASE_METHOD(BudgetedLedger, "a run is charged under its own adjacency if that costs more") {
  const Plan plan(
      Poisson{100, 100},
      {.delta = 1e-5, .steps = 320, .noise_multiplier = 20, .adjacency = Adjacency::replace_one});
  CHECK_THROWS_MATCHES(Writer(path, {plan}), PrivacyError, says("100% of its budget"));
}

TEST_CASE_METHOD(BudgetedLedger, "a budget refuses a run without noise, and tells of a void one") {
  const CapturedWarnings warnings;
  CHECK_THROWS_MATCHES(Writer(path, full_batch_run(5, 0)), PrivacyError, says("has no noise"));
  Writer first(path, full_batch_run());
  take_steps(first, 1);
  first.void_run("a check failed");
  write_run(path, full_batch_run(), 1);
  CHECK(warnings.count("void budget") == 1);
  CHECK(report_ledger(path).headline().starts_with("No privacy guarantee"));
}

TEST_CASE_METHOD(BudgetedLedger, "a budget's delta that is large for the dataset is warned of") {
  create_ledger(scratch / "lax", {.epsilon = 7, .delta = 0.01});
  write_run(scratch / "lax", full_batch_run(), 1);
  write_run(path, full_batch_run(), 1);
  CHECK(warns_of(report_ledger(scratch / "lax"), "large delta"));
  CHECK(report_ledger(path).warnings.empty());
}

TEST_CASE_METHOD(BudgetedLedger, "a budget is set once") {
  write_run(path, full_batch_run(), 3);
  const std::string before = bytes_of(path);
  create_ledger(path, {.epsilon = 7, .delta = 1e-5});
  for (const BudgetOptions& other : {BudgetOptions{8, 1e-5}, BudgetOptions{7, 1e-6},
                                     BudgetOptions{7, 1e-5, Adjacency::add_remove},
                                     BudgetOptions{7, 1e-5, Adjacency::zero_out, "user"}}) {
    CHECK_THROWS_MATCHES(create_ledger(path, other), PrivacyError, says("cannot become"));
  }
  CHECK(bytes_of(path) == before);

  write_run(scratch / "plain", full_batch_run(), 1);
  CHECK_THROWS_MATCHES(create_ledger(scratch / "plain", {7, 1e-5}), PrivacyError,
                       says("without a budget"));
  put_bytes(scratch / "notes", "notes");
  CHECK_THROWS_AS(create_ledger(scratch / "notes", {7, 1e-5}), FileError);
  CHECK(bytes_of(scratch / "notes") == "notes");
  for (const BudgetOptions& bad : {BudgetOptions{NAN, 1e-5}, BudgetOptions{7, 0},
                                   BudgetOptions{1e-300, 1e-300}, BudgetOptions{INFINITY, 1e-5}}) {
    CHECK_THROWS_AS(create_ledger(scratch / "new", bad), std::invalid_argument);
  }
  CHECK_FALSE(std::filesystem::exists(scratch / "new"));
}

TEST_CASE_METHOD(BudgetedLedger, "an edited budget is no guarantee") {
  write_run(path, full_batch_run(), 320);
  write_run(path, full_batch_run(), 320);
  const std::string edited = with_replaced(bytes_of(path), R"("epsilon":7.0)", R"("epsilon":5.0)");
  for (const auto& [bytes, kind] : {std::pair{edited, "edited"}, {resealed(edited), "overspent"}}) {
    put_bytes(path, bytes);
    const Report audit = audit_ledger(path);
    CHECK(audit.findings->at(0).kind == kind);
    CHECK_FALSE(audit.budget);
    CHECK_FALSE(audit.caveats.empty());
  }
  CHECK(has_caveat(report_ledger(path), "break the ledger's budget"));
}
