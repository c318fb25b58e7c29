#include <catch2/catch_approx.hpp>

#include "tests/ledger/support.h"
#include "tests/support/warnings.h"

using namespace shoal;
using namespace shoal::testing;
using Catch::Approx;
using ledger::Position;
using ledger::Writer;

namespace {

struct PlainLedger {
  CapturedWarnings warnings;
  ScratchDirectory scratch;
  std::filesystem::path path = scratch / "ledger";
};

ledger::RunInfo run_with(const Sampling& sampling, std::int64_t steps, double noise,
                         PlanOptions options = {.delta = 1e-5}) {
  options.steps = steps;
  options.noise_multiplier = noise;
  return {Plan(sampling, options)};
}

}  // namespace

// The figures are those of dp-accounting 0.6.0's PLDAccountant, with a grid of 2e-4.
TEST_CASE_METHOD(PlainLedger, "runs of different adjacencies have a total under a common one") {
  write_run(path, run_with(Poisson{1000, 1000}, 1, 8), 1);
  SECTION("zero_out") {
    write_run(path, run_with(Poisson{1000, 10}, 1000, 1), 300);
    CHECK(report_ledger(path).total_adjacency == "add_remove");
    write_run(path, run_with(Shuffle{1000, 100}, 30, 4), 30);
    for (const std::int64_t run : {1, 3}) {
      const Report report = report_ledger(path, run);
      CHECK(report.total_adjacency == "zero_out");
      CHECK(*report.total_epsilon == Approx(2.0635968).epsilon(1e-3));
      CHECK(*report.planned_total_epsilon == Approx(2.6025922).epsilon(1e-3));
      CHECK(report.total_curve->epsilon(1e-5) == report.total_epsilon);
      CHECK(report.runs.at(run - 1).epsilon == report.epsilon);
      CHECK(report.runs.at(1).steps == 300);
      CHECK((report.run == run && report.of_ledger && report.caveats.empty()));
    }
  }
  SECTION("replace_one") {
    write_run(
        path,
        run_with(Poisson{1000, 10}, 300, 1, {.delta = 1e-5, .adjacency = Adjacency::replace_one}),
        300);
    CHECK(report_ledger(path, 1).total_adjacency == "replace_one");
    CHECK(*report_ledger(path, 1).total_epsilon == Approx(1.8027002).epsilon(1e-3));
  }
  CHECK(warnings.messages().empty());
}

TEST_CASE_METHOD(PlainLedger, "the default run is the last one written to") {
  const Position position = crash(path, 20, 0);
  crash(path, 1, 0);
  CHECK(report_ledger(path).run == 2);
  Writer writer(path, full_batch_run());
  writer.resume(position, full_batch_plan());
  CHECK(report_ledger(path).run == 1);
  put_bytes(path, bytes_of(path) + R"({"type":"res)");
  CHECK(audit_ledger(path).run == 1);
}

TEST_CASE_METHOD(PlainLedger, "a writer's report tells of the rest of its ledger") {
  Writer first(path, full_batch_run());
  take_steps(first, 3);
  CHECK(first.report().runs.empty());
  const Position position = first.position();

  const Report before_a_step = Writer(path, full_batch_run()).report();
  CHECK((before_a_step.run == 2 && !before_a_step.of_ledger));
  CHECK(*before_a_step.total_epsilon == Approx(first.report().epsilon));
  CHECK(*before_a_step.planned_total_epsilon == Approx(full_batch_run(640).plan.epsilon()));

  first.close();
  CHECK(first.report().caveats.empty());
  Writer second(path, full_batch_run());
  second.resume(position, full_batch_plan());
  take_steps(second, 1);
  CHECK(has_caveat(first.report(), "4 steps"));
  std::filesystem::remove(path);
  CHECK(has_caveat(second.report(), "cannot be read"));
}

TEST_CASE_METHOD(PlainLedger, "whatever weakens another run is in the first line") {
  ledger::RunInfo info = full_batch_run();
  const auto first_run = [&](const auto& mishap) {
    Writer writer(path, info);
    take_steps(writer, 300);
    mishap(writer);
  };
  const auto nothing = [](Writer&) {};
  std::string expected;
  SECTION("void") {
    first_run([](Writer& writer) { writer.void_run("a check failed"); });
    expected = "run 1 lost the guarantee";
  }
  SECTION("outside updates") {
    first_run([](Writer& writer) { writer.record_outside_updates(); });
    CHECK(has_caveat(report_ledger(path), "updates without noise"));
    expected = "run 1 also had updates without noise";
  }
  SECTION("seeded") {
    info.secure = false;
    first_run(nothing);
    expected = "run 1 had a seeded key";
  }
  SECTION("no noise") {
    info = full_batch_run(320, 0);
    first_run(nothing);
    expected = "run 1 had no noise";
  }
  SECTION("resumed without the ledger") {
    Writer(path, info).resume(crash(scratch / "other", 5, 0), info.plan, true);
    expected = "run 1 resumed without the ledger";
  }
  SECTION("another unit") {
    info = run_with(Poisson{100, 100}, 320, 20, {.delta = 1e-5, .unit = "user"});
    first_run(nothing);
    expected = "no total";
  }
  SECTION("a smaller delta") {
    info = run_with(Poisson{100, 100}, 320, 20, {.delta = 1e-12});
    first_run(nothing);
    expected = "run 1 alone has epsilon";
  }
  Writer writer(path, full_batch_run());
  take_steps(writer, 1);
  for (const Report& report : {writer.report(), report_ledger(path), audit_ledger(path)}) {
    CHECK_THAT(report.headline(), Catch::Matchers::ContainsSubstring(expected));
  }
}

TEST_CASE_METHOD(PlainLedger, "a run with another unit is warned of before anything is written") {
  write_run(path, full_batch_run(), 2);
  const std::string before = bytes_of(path);
  Writer writer(path, run_with(Poisson{100, 100}, 2, 3, {.delta = 1e-5, .unit = "user"}));
  CHECK(warnings.count("another unit") == 1);
  CHECK(bytes_of(path) == before);
  take_steps(writer, 2);
  CHECK(warnings.count("another unit") == 1);
  CHECK_FALSE(report_ledger(path).total_epsilon);
  CHECK_THAT(report_ledger(path).total_epsilon_note,
             Catch::Matchers::ContainsSubstring("privacy units"));
}

TEST_CASE_METHOD(PlainLedger, "starting a crashed run afresh is warned of, once, with the total") {
  crash(path, 0, 64);
  const std::string before = bytes_of(path);
  const std::int64_t charged = report_ledger(path).steps;
  Writer writer(path, full_batch_run(320, 20 * (1 + 1e-11)));
  const WarningHandler capture = set_warning_handler([&](const PrivacyWarning& warning) {
    report_ledger(path);  // A handler must not find the ledger locked.
    throw warning;
  });
  CHECK_THROWS_AS(take_steps(writer, 1), PrivacyWarning);
  set_warning_handler(capture);
  CHECK(bytes_of(path) == before);

  take_steps(writer, 5);
  write_run(path, full_batch_run(), 1);
  REQUIRE(warnings.messages().size() == 1);
  const std::string& message = warnings.messages().front();
  CHECK(std::stod(message.substr(message.find("epsilon = ") + 10)) ==
        Approx(full_batch_run(320 + charged).plan.epsilon()).epsilon(1e-3));
}

TEST_CASE_METHOD(PlainLedger, "so is starting afresh after an exception has closed the run") {
  write_run(path, full_batch_run(), 5);
  write_run(path, full_batch_run(), 1);
  CHECK(warnings.count("second budget") == 1);
}

TEST_CASE_METHOD(PlainLedger, "what only looks like a second start is silent") {
  std::optional<Writer> live;
  SECTION("a resumed run") {
    const Position position = crash(path, 5, 5);
    Writer writer(path, full_batch_run());
    take_steps(writer, 320 - writer.resume(position, full_batch_plan()));
  }
  SECTION("another plan that stopped early") {
    write_run(path, full_batch_run(200), 5);
  }
  SECTION("a run that is still going") {
    take_steps(live.emplace(path, full_batch_run()), 5);
  }
  SECTION("a crash before the first step") {
    crash(path, 0, 0);
  }
  SECTION("a crash after the last checkpoint") {
    crash(path, 320, 0);
  }
  write_run(path, full_batch_run(), 1);
  crash(path, 5, 5);
  write_run(path, full_batch_run(100), 1);
  CHECK(warnings.messages().empty());
}

TEST_CASE_METHOD(PlainLedger, "the ledger keeps the count of lost and skipped steps") {
  const Position position = crash(path, 4, 3);
  CHECK_FALSE(warns_of(report_ledger(path), "Lost steps"));
  Writer writer(path, full_batch_run());
  CHECK(writer.resume(position, full_batch_plan()) == 8);
  CHECK(report_ledger(path).lost_steps == 4);
  writer.skip_to(10);
  take_steps(writer, 2);
  writer.close();
  write_run(path, full_batch_run(), 1);
  for (const Report& report : {writer.report(), report_ledger(path, 1)}) {
    CHECK(report.lost_steps == 6);
    CHECK(report.runs.at(0).lost_steps == 6);
    CHECK(warns_of(report, "Lost steps: 6 of the 12"));
  }
}
