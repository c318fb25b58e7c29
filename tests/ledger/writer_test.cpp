#include <thread>

#include "tests/ledger/support.h"

using namespace shoal;
using namespace shoal::testing;
using ledger::Position;
using ledger::Writer;

TEST_CASE("a step is on disk when it has been charged, and a clean stop gives the rest back") {
  const ScratchDirectory scratch;
  const auto path = scratch / "ledger";
  Writer writer(path, full_batch_run());
  for (std::int64_t steps = 1; steps <= 45; ++steps) {
    take_steps(writer, 1);
    const std::int64_t charged = report_ledger(path).steps;
    CHECK(charged >= steps);
    CHECK(charged < steps + 10);
    CHECK(writer.report().steps == steps);
  }
  CHECK(report_ledger(path).steps > 45);
  CHECK(warns_of(report_ledger(path), "does not close"));
  writer.close();
  const Report report = report_ledger(path);
  CHECK(report.steps == 45);
  CHECK(report.epsilon == writer.report().epsilon);
  CHECK(report.planned_epsilon == full_batch_run().plan.epsilon());
  CHECK(report.clipping == "flat, norm 1");
  CHECK(report.warnings.empty());
  CHECK_THROWS_MATCHES(take_steps(writer, 1), PrivacyError, says("closed"));
}

TEST_CASE("only the next step can be charged, or the last one again") {
  Writer writer(std::nullopt, full_batch_run(5));
  CHECK_THROWS_AS(writer.charge(-1), PrivacyError);
  CHECK_THROWS_AS(writer.charge(1), PrivacyError);
  take_steps(writer, 2);
  writer.charge(1);
  CHECK(writer.steps() == 2);
  CHECK_THROWS_AS(writer.charge(0), PrivacyError);
  writer.skip_to(4);
  CHECK_THROWS_AS(writer.charge(3), PrivacyError);
  writer.skip_to(99);
  CHECK(writer.steps() == 5);
  CHECK_THROWS_MATCHES(writer.charge(5), PrivacyError, says("used up"));
}

TEST_CASE("lost steps stay charged, at most twice over") {
  for (const int lost : {0, 1, 3, 17, 100}) {
    const ScratchDirectory scratch;
    const auto path = scratch / "ledger";
    const Position position = crash(path, 20, lost);
    Writer writer(path, full_batch_run());
    const std::int64_t resumed = writer.resume(position, full_batch_plan());
    CHECK(resumed >= 20 + lost);
    CHECK(resumed <= 20 + 2 * lost);
    take_steps(writer, 5);
    CHECK(writer.resume(position, full_batch_plan()) == resumed + 5);
    CHECK_THROWS_AS(writer.charge(writer.steps() - 1), PrivacyError);
    writer.close();
    CHECK(report_ledger(path).steps == resumed + 5);
    CHECK(report_ledger(path).lost_steps == resumed + 5 - 20);
    CHECK_FALSE(report_ledger(path).total_epsilon);
  }
}

TEST_CASE("resuming needs the run's own ledger, whole") {
  const ScratchDirectory scratch;
  const auto path = scratch / "ledger";
  const Position position = crash(path, 20, 5);
  const std::string whole = bytes_of(path);

  SECTION("none, or another") {
    for (const auto& other : {std::optional<std::filesystem::path>{}, {scratch / "other"}}) {
      Writer writer(other, full_batch_run());
      CHECK_THROWS_MATCHES(writer.resume(position, full_batch_plan()), PrivacyError,
                           says("assume_no_lost_steps"));
      CHECK(writer.steps() == 0);
      CHECK(writer.resume(position, full_batch_plan(), true) == 20);
      CHECK(warns_of(writer.report(), "assume_no_lost_steps"));
      CHECK(writer.position().assumed_no_lost_steps);
      take_steps(writer, 3);
      CHECK(writer.resume(position, full_batch_plan(), true) == 23);
    }
    CHECK(warns_of(report_ledger(scratch / "other"), "assume_no_lost_steps"));
  }
  SECTION("the assumption does not override a ledger that knows better") {
    Writer writer(path, full_batch_run());
    CHECK(writer.resume(position, full_batch_plan(), true) >= 25);
    CHECK_FALSE(warns_of(writer.report(), "assume_no_lost_steps"));
  }
  SECTION("an old copy, even once it has grown") {
    put_bytes(path, whole.substr(0, whole.find(R"({"type":"settle")")));
    Writer writer(path, full_batch_run());
    CHECK_THROWS_MATCHES(writer.resume(position, full_batch_plan(), true), PrivacyError,
                         says("shorter"));
    take_steps(writer, 20);
    CHECK_THROWS_MATCHES(writer.resume(position, full_batch_plan(), true), PrivacyError,
                         says("differs"));
    CHECK(writer.steps() == 20);
  }
  SECTION("another plan") {
    Writer writer(path, full_batch_run(320, 21));
    CHECK_THROWS_MATCHES(writer.resume(position, full_batch_run(320, 21).plan), PrivacyError,
                         says("noise_multiplier"));
    CHECK(bytes_of(path) == whole);
  }
}

TEST_CASE("a run has one writer") {
  const ScratchDirectory scratch;
  const auto path = scratch / "ledger";
  Writer first(path, full_batch_run());
  take_steps(first, 3);
  const Position position = first.position();
  report_ledger(path);  // Closing another descriptor must not drop the lock.

  Writer second(path, full_batch_run());
  CHECK_THROWS_MATCHES(second.resume(position, full_batch_plan()), PrivacyError,
                       says("another writer"));
  CHECK(in_child([&] { Writer(path, full_batch_run()).resume(position, full_batch_plan()); }) ==
        99);
  take_steps(first, 3);  // The next step is now reserved, so nothing would be written for it.
  CHECK(in_child([&] { take_steps(first, 1); }) == 99);
  CHECK(in_child([&] { first.close(); }) == 0);
  CHECK(report_ledger(path).steps == 7);
  first.close();
  CHECK(second.resume(position, full_batch_plan()) == 6);
}

TEST_CASE("a dead writer's child does not keep the run locked") {
  const ScratchDirectory scratch;
  std::array<int, 2> release{};
  REQUIRE(pipe(release.data()) == 0);
  in_child([&] {
    Writer writer(scratch / "ledger", full_batch_run());
    put_bytes(scratch / "position", writer.position().to_json());
    std::array<int, 2> started{};
    char byte = 0;
    if (pipe(started.data()) == 0 && fork() == 0) {
      close(release[1]);
      close(started[1]);
      _exit(static_cast<int>(read(release[0], &byte, 1)));
    }
    close(started[1]);
    _exit(static_cast<int>(read(started[0], &byte, 1)));
  });
  Writer writer(scratch / "ledger", full_batch_run());
  CHECK_NOTHROW(
      writer.resume(Position::from_json(bytes_of(scratch / "position")), full_batch_plan()));
  close(release[0]);
  close(release[1]);
}

TEST_CASE("runs write to one ledger at the same time") {
  const ScratchDirectory scratch;
  const auto path = scratch / "ledger";
  {
    std::vector<std::jthread> threads;
    threads.reserve(4);
    for (int run = 0; run < 4; ++run) {
      threads.emplace_back([&] {
        Writer writer(path, full_batch_run(30));
        take_steps(writer, 25);
      });
    }
  }
  for (int run = 1; run <= 4; ++run) {
    const Report audit = audit_ledger(path, run);
    CHECK(audit.steps == 25);
    CHECK(audit.findings->empty());
  }
}

TEST_CASE("a step that cannot be recorded is not charged") {
  const ScratchDirectory scratch;
  const auto path = scratch / "ledger";
  Writer writer(path, full_batch_run());
  take_steps(writer, 4);
  const std::string before = bytes_of(path);

  SECTION("a full disk") {
    std::string error;
    {
      const FullDisk full(before.size() + 10);
      try {
        take_steps(writer, 1);
      } catch (const FileError& refusal) {
        error = refusal.what();
      }
    }
    CHECK(error.starts_with("cannot write ledger"));
    CHECK(writer.steps() == 4);
    CHECK(bytes_of(path) == before);
    take_steps(writer, 1);
    writer.close();
    CHECK(report_ledger(path).steps == 5);
  }
  SECTION("a ledger that was removed") {
    std::filesystem::remove(path);
    CHECK_THROWS_MATCHES(take_steps(writer, 1), FileError, says("removed"));
    CHECK(writer.report().steps == 4);
  }
  SECTION("a ledger that was emptied") {
    put_bytes(path, "");
    CHECK_THROWS_MATCHES(take_steps(writer, 1), FileError, says("cut"));
  }
}

TEST_CASE("a writer leaves alone what is no ledger") {
  const ScratchDirectory scratch;
  for (const char* text : {"notes", "a,b\n1,2\n", "{\"a\":1}"}) {
    put_bytes(scratch / "file", text);
    CHECK_THROWS_MATCHES(Writer(scratch / "file", full_batch_run()), FileError,
                         says("not a shoal"));
    CHECK(bytes_of(scratch / "file") == text);
  }
  CHECK_THROWS_MATCHES(Writer(scratch / "no/ledger", full_batch_run()), FileError,
                       says("No such file"));
  CHECK_THROWS_AS(Writer(scratch / ".", full_batch_run()), FileError);
  CHECK_THROWS_MATCHES(Writer("/dev/null", full_batch_run()), FileError, says("regular"));
}

TEST_CASE("a seeded key and a void guarantee stay with the run") {
  const ScratchDirectory scratch;
  const auto path = scratch / "ledger";
  ledger::RunInfo seeded = full_batch_run();
  seeded.secure = false;
  Writer first(path, seeded);
  take_steps(first, 2);
  const Position position = first.position();
  first.void_run("the model mixes examples");
  first.close();

  Writer second(path, full_batch_run());
  second.resume(position, full_batch_plan());
  for (const Report& report : {second.report(), report_ledger(path)}) {
    CHECK_FALSE(report.secure);
    CHECK(std::isinf(report.epsilon));
    CHECK(report.void_reason == "the model mixes examples");
  }
  CHECK(audit_ledger(path).findings->at(0).kind == "void");
}

TEST_CASE("steps of a run that is left for another are not forgotten") {
  const ScratchDirectory scratch;
  const auto path = scratch / "ledger";
  const Position position = crash(path, 20, 0);
  Writer writer(path, full_batch_run());
  take_steps(writer, 7);
  CHECK(writer.resume(position, full_batch_plan()) == 20);
  CHECK(report_ledger(path, 2).steps == 7);

  Writer alone(std::nullopt, full_batch_run());
  take_steps(alone, 7);
  alone.resume(position, full_batch_plan(), true);
  CHECK(warns_of(alone.report(), "7 steps of another"));
}
