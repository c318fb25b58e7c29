#include <nlohmann/json.hpp>

#include "privacy/ledger/entry.h"
#include "tests/ledger/support.h"

using namespace shoal;
using namespace shoal::testing;
using Catch::Matchers::ContainsSubstring;
using ledger::Position;
using ledger::Writer;

namespace {

ledger::RunInfo run_at(Independence level) {
  ledger::RunInfo info = full_batch_run();
  info.independence = level;
  return info;
}

// Adds a line that another program might write, with a valid checksum.
void append_sealed(const std::filesystem::path& path, const std::string& body) {
  const std::string bytes = bytes_of(path);
  const auto last = nlohmann::json::parse(bytes.substr(bytes.rfind('\n', bytes.size() - 2)));
  ledger::ChecksumChain chain;
  chain.restart_from(last.at("checksum").get<std::string>());
  put_bytes(path, bytes + chain.seal(body));
}

}  // namespace

TEST_CASE("a lower level is on disk at once, costs no step, and never rises") {
  const ScratchDirectory scratch;
  const auto path = scratch / "ledger";
  Writer writer(path, run_at(Independence::traced));
  take_steps(writer, 10);
  CHECK(report_ledger(path).independence == "traced");
  const std::int64_t charged = report_ledger(path).steps;
  REQUIRE(charged > 10);

  for (const Independence level : {Independence::tested, Independence::assumed}) {
    writer.lower_independence(level);
    const std::string lowered = bytes_of(path);
    writer.lower_independence(level);
    writer.lower_independence(Independence::traced);
    CHECK(bytes_of(path) == lowered);
    CHECK(report_ledger(path).independence == name_of(level));
    CHECK(report_ledger(path).steps == charged);
    CHECK(writer.report().independence == name_of(level));
  }
  writer.charge(9);
  take_steps(writer, 20);
  append_sealed(path, R"({"type":"settle","run":1,"used":30,"charged":30,"independence":"traced")");
  writer.close();
  const Report audit = audit_ledger(path);
  CHECK(audit.independence == "assumed");
  CHECK(audit.epsilon == full_batch_run().plan.epsilon_after(30));
  CHECK(audit.findings->empty());
}

TEST_CASE("the ledger does not say at which step of a block the level fell") {
  const ScratchDirectory scratch;
  for (const int steps : {9, 13}) {
    const auto path = scratch / std::to_string(steps);
    Writer writer(path, run_at(Independence::traced));
    take_steps(writer, steps);
    writer.lower_independence(Independence::tested);
    CHECK_THAT(bytes_of(path),
               ContainsSubstring(R"("used":8,"charged":16,"independence":"tested")"));
  }
}

TEST_CASE("a run with no step claims nothing, and keeps its level") {
  const ScratchDirectory scratch;
  const auto path = scratch / "ledger";
  Writer writer(path, run_at(Independence::traced));
  CHECK(writer.report().independence == "assumed");
  CHECK_THAT(writer.report().to_text(), ContainsSubstring("no step has been taken"));
  writer.lower_independence(Independence::tested);
  CHECK(report_ledger(path).independence == "assumed");
  take_steps(writer, 1);
  CHECK(report_ledger(path).independence == "tested");
}

TEST_CASE("a resumed run has the weakest level of the checkpoint, the ledger and the writer") {
  const auto levels = {Independence::assumed, Independence::tested, Independence::traced};
  for (const Independence saved : levels) {
    for (const Independence later : levels) {
      for (const Independence own : levels) {
        const ScratchDirectory scratch;
        const auto path = scratch / "ledger";
        Writer first(path, run_at(Independence::traced));
        take_steps(first, 2);
        Position position = first.position();
        position.independence = saved;
        position = Position::from_json(position.to_json());
        take_steps(first, 1);
        first.lower_independence(later);
        first.close();

        Writer second(path, run_at(own));
        second.resume(position, full_batch_plan());
        const Independence weakest = std::min({saved, later, own});
        CHECK(report_ledger(path).independence == name_of(weakest));
        CHECK(second.position().independence == weakest);

        Writer without_ledger(std::nullopt, run_at(own));
        without_ledger.resume(position, full_batch_plan(), /*assume_no_lost_steps=*/true);
        CHECK(without_ledger.position().independence == std::min(saved, own));
      }
    }
  }
}

TEST_CASE("loading a checkpoint does not raise a writer's level") {
  Writer other(std::nullopt, run_at(Independence::traced));
  Writer writer(std::nullopt, run_at(Independence::traced));
  const Position earlier = writer.position();
  take_steps(writer, 1);
  writer.lower_independence(Independence::tested);
  for (const Position& position : {earlier, other.position()}) {
    writer.resume(position, full_batch_plan(), /*assume_no_lost_steps=*/true);
    CHECK(writer.position().independence == Independence::tested);
  }
}

TEST_CASE("what a shoal without levels wrote reads as assumed") {
  CHECK(report_ledger(data_file("version1/ledger.jsonl")).independence == "assumed");

  const ScratchDirectory scratch;
  const auto path = scratch / "ledger";
  Writer writer(path, run_at(Independence::traced));
  take_steps(writer, 2);
  auto position = nlohmann::json::parse(writer.position().to_json());
  writer.close();
  REQUIRE(position.erase("independence") == 1);
  CHECK(Position::from_json(position.dump()).independence == Independence::assumed);

  CHECK(report_ledger(path).independence == "traced");
  append_sealed(path, R"({"type":"resume","run":1,"used":2,"clipping":"flat, norm 1",)"
                      R"("secure":true,"assumed_no_lost_steps":false)");
  CHECK(report_ledger(path).independence == "assumed");
}

TEST_CASE("a level that cannot be recorded can be lowered again") {
  const ScratchDirectory scratch;
  const auto path = scratch / "ledger";
  Writer writer(path, run_at(Independence::traced));
  take_steps(writer, 3);
  const std::string before = bytes_of(path);
  bool refused = false;
  try {
    const FullDisk full(before.size() + 10);
    writer.lower_independence(Independence::tested);
  } catch (const FileError&) {
    refused = true;
  }
  CHECK(refused);
  CHECK(bytes_of(path) == before);
  writer.lower_independence(Independence::tested);
  CHECK(report_ledger(path).independence == "tested");

  writer.close();
  CHECK_THROWS_MATCHES(writer.lower_independence(Independence::assumed), PrivacyError,
                       says("closed"));
}

TEST_CASE("a level counts once its line is whole, as only then is the step released") {
  const ScratchDirectory scratch;
  const auto path = scratch / "ledger";
  Writer writer(path, run_at(Independence::traced));
  take_steps(writer, 2);
  const Position position = writer.position();
  take_steps(writer, 1);
  const std::size_t start = bytes_of(path).size();
  writer.lower_independence(Independence::tested);
  const std::string whole = bytes_of(path);

  const auto copy = scratch / "copy";
  for (std::size_t size = start; size <= whole.size(); ++size) {
    put_bytes(copy, whole.substr(0, size));
    const bool lacks_only_newline = size + 1 >= whole.size();
    const Independence level = lacks_only_newline ? Independence::tested : Independence::traced;
    CHECK(report_ledger(copy).independence == name_of(level));
    Writer resumed(copy, run_at(Independence::traced));
    CHECK(resumed.resume(position, full_batch_plan()) >= 3);
    CHECK(resumed.position().independence == level);
  }
}

TEST_CASE("a ledger that is void, edited or damaged vouches for no level") {
  const ScratchDirectory scratch;
  const auto path = scratch / "ledger";
  Writer writer(path, run_at(Independence::traced));
  take_steps(writer, 2);
  writer.lower_independence(Independence::tested);

  SECTION("void") {
    writer.void_run("a check failed");
  }
  SECTION("edited") {
    put_bytes(path, with_replaced(bytes_of(path), "tested", "traced"));
    CHECK(audit_ledger(path).findings->at(0).kind == "edited");
  }
  SECTION("damaged") {
    append_sealed(path, R"({"type":"settle","run":1,"used":2,"charged":2,"independence":"sure")");
    CHECK_THROWS_MATCHES(report_ledger(path), FileError, says("\"sure\""));
  }
  const Report audit = audit_ledger(path);
  CHECK(audit.independence == "assumed");
  CHECK_THAT(audit.to_json(),
             !ContainsSubstring("This was t") && ContainsSubstring("Nothing here vouches"));
}

TEST_CASE("a total names the weakest run, if that is weaker than the one reported") {
  const ScratchDirectory scratch;
  const auto path = scratch / "ledger";
  for (const auto level : {Independence::assumed, Independence::tested, Independence::traced}) {
    Writer writer(path, run_at(level));
    take_steps(writer, 1);
  }
  CHECK(report_ledger(path).independence == "traced");
  CHECK_THAT(report_ledger(path).total_epsilon_note,
             ContainsSubstring("In run 1, independence was only assumed."));
  CHECK_THAT(report_ledger(path, 1).total_epsilon_note, !ContainsSubstring("independence"));
}
