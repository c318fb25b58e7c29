#include <algorithm>
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include "tests/ledger/support.h"
#include "tests/support/command.h"

namespace shoal::testing {
namespace {

using Catch::Matchers::ContainsSubstring;
using Catch::Matchers::StartsWith;

constexpr const char* kOneStep = " --sampler full_batch --steps 1 --delta 1e-5";

TEST_CASE("--markdown prints any command's report as Markdown") {
  const ScratchDirectory scratch;
  put_bytes(scratch / "scores.csv", "included,score\n1,0.9\n0,0.1\n");
  put_bytes(scratch / "trace.csv", "step,index\n0,0\n0,1\n");
  for (const std::string& command :
       {std::string("account --noise-multiplier 1") + kOneStep,
        std::string("calibrate --epsilon 1") + kOneStep,
        "audit trace " + (scratch / "trace.csv").string() +
            " --dataset-size 2 --noise-multiplier 1" + kOneStep,
        "audit scores " + (scratch / "scores.csv").string() + " --delta 1e-5"}) {
    CAPTURE(command);
    const std::string text = run_shoal(command).out;
    const CommandResult markdown = run_shoal(command + " --markdown");
    CHECK(markdown.status == 0);
    CHECK_THAT(markdown.out, StartsWith("## " + text.substr(0, text.find('\n'))) &&
                                 ContainsSubstring("\n|---|---|\n"));
    const CommandResult both = run_shoal(command + " --markdown --json");
    CHECK(both.status == 2);
    CHECK(both.out.empty());
    CHECK_THAT(both.err, ContainsSubstring("give only one"));
  }
}

TEST_CASE("both commands on a ledger lead with its total or its budget, in every form") {
  const ScratchDirectory scratch;
  const std::string path = scratch / "ledger";
  const bool budgeted = GENERATE(false, true);
  if (budgeted) {
    REQUIRE(run_shoal("ledger create --epsilon 6 --delta 1e-5 " + path).status == 0);
  }
  for (const int steps : {99, 1}) {
    ledger::Writer writer(path, full_batch_run(steps, 10));
    take_steps(writer, steps);
  }
  // Together they are one Gaussian mechanism with mu = 1. The last one alone has epsilon = 0.3407.
  const std::string figure = budgeted ? "budget: epsilon = 6 at" : "2 runs: epsilon = 4.378 at";
  const std::string hit_rate = budgeted ? "at most 99.8%" : "at most 9.24%";
  for (const char* command : {"report ", "audit ledger "}) {
    const std::string both = command + path + " --html " + (scratch / "page.html").string();
    const std::string text = run_shoal(both).out;
    for (const std::string& form :
         {text, run_shoal(both + " --markdown").out, bytes_of(scratch / "page.html")}) {
      CHECK_THAT(form, ContainsSubstring(hit_rate) && ContainsSubstring("0.3407"));
      CHECK(form.find(figure) < form.find("Who is protected"));
      CHECK(form.find("0.3407") > form.find("Runs, each by itself"));
    }
  }
}

TEST_CASE("an escape code in any argument is spelled out, and never reaches the terminal") {
  const std::string account = std::string("account --noise-multiplier 1") + kOneStep;
  const std::string command = GENERATE_COPY(
      account + " --unit ", account + " --markdown --unit ", account + " --json --unit ",
      account + " --adjacency ", account + " --at-epsilon ", account + " --html missing/",
      account + " --", account + " ", std::string(), std::string("report "),
      std::string("audit ledger "), std::string("audit scores --delta 1e-5 "));
  CAPTURE(command);
  // ESC, a one-character CSI, a right-to-left override, and a byte of Latin-1.
  const CommandResult result = run_shoal(command + "'x\x1b[2J\r\u009b\u202ey\u202c\xe9'");
  const std::string shown = result.out + result.err;
  CHECK(std::ranges::all_of(
      shown, [](char letter) { return letter == '\n' || (letter >= ' ' && letter <= '~'); }));
  CHECK_THAT(shown, ContainsSubstring("u202e"));
}

}  // namespace
}  // namespace shoal::testing
