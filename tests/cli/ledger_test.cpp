#include "tests/ledger/support.h"
#include "tests/support/command.h"

using namespace shoal;
using namespace shoal::testing;
using Catch::Matchers::ContainsSubstring;

TEST_CASE("ledger create sets a budget once, and never changes a file") {
  const ScratchDirectory scratch;
  const std::string path = scratch / "ledger";
  const std::string create = "ledger create " + path;
  for (const char* bad :
       {" --epsilon 8", " --epsilon 0 --delta 1e-5", " --epsilon 8 --delta 1",
        " --epsilon inf --delta 1e-5", " --epsilon 1,000 --delta 1e-5",
        " --epsilon 8 --delta 1e-5 --adjacency near", " --epsilon 8 --delta 1e-5 --unit ''"}) {
    CAPTURE(bad);
    CHECK(run_shoal(create + bad).status == 2);
    CHECK_FALSE(std::filesystem::exists(path));
  }
  const CommandResult made = run_shoal(create + " --epsilon 2.5 --delta 1e-5 --unit patient");
  CHECK(made.status == 0);
  CHECK_THAT(lines_of(made.out).at(0), ContainsSubstring("epsilon = 2.5 at delta = 1e-05"));
  const std::string bytes = bytes_of(path);
  const auto again = run_shoal(create + " --epsilon 2,5 --delta 1/100_000 --unit patient --json");
  CHECK(again.json()["budget"]["unit"] == "patient");
  CHECK(run_shoal(create + " --epsilon 3 --delta 1e-5 --unit patient").status == 1);
  CHECK(run_shoal("audit ledger " + path).status == 0);
  CHECK(bytes_of(path) == bytes);
  CHECK(run_shoal("ledger").status == 2);
}

TEST_CASE("report and audit ledger read a ledger, and their exit status says what they found") {
  const ScratchDirectory scratch;
  const std::string path = scratch / "ledger";
  for (const int steps : {7, 30}) {
    ledger::RunInfo info = full_batch_run();
    info.independence = Independence::traced;
    ledger::Writer writer(path, info);
    take_steps(writer, steps);
  }
  const CommandResult report = run_shoal("report --json " + path);
  CHECK(report.json()["independence"] == "traced");
  CHECK(report.status == 0);
  CHECK(report.json()["epsilon"] == full_batch_run().plan.epsilon_after(30));
  CHECK(report.json()["planned_epsilon"] == full_batch_run().plan.epsilon());
  CHECK(report.json()["total_epsilon"] > report.json()["epsilon"]);
  CHECK_THAT(run_shoal("report " + path).out, ContainsSubstring("quote this one"));
  CHECK(run_shoal("report --json --run 1 - <" + path).json()["steps"] == 7);
  CHECK(run_shoal("report --run 3 " + path).status == 2);
  const CommandResult clean = run_shoal("audit ledger --json " + path);
  CHECK(clean.status == 0);
  CHECK(clean.json()["findings"] == nlohmann::json::array());

  put_bytes(path,
            with_replaced(bytes_of(path), R"("used":30,"charged":30)", R"("used":3,"charged":3)"));
  const CommandResult edited = run_shoal("audit ledger --json " + path);
  CHECK(edited.status == 1);
  CHECK(edited.json()["epsilon"] == "inf");
  CHECK(edited.json()["findings"][0]["kind"] == "edited");
  CHECK(run_shoal("report " + path).status == 2);

  put_bytes(path, "");
  const CommandResult empty = run_shoal("audit ledger " + path);
  CHECK(empty.status == 2);
  CHECK_THAT(empty.err, ContainsSubstring("is empty"));
}
