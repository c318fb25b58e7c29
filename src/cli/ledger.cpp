#include "shoal/privacy/ledger.h"

#include "privacy/base/require.h"
#include "src/cli/command.h"

namespace shoal::cli {
namespace {

std::vector<Flag> ledger_flags() {
  return {{"LEDGER", "", "The file that a run kept with `ledger`, or - for standard input", true},
          {"--run", "N",
           "Which of the ledger's runs, counted from 1; by default the last one written to"}};
}

template <Report (*read)(const std::filesystem::path&, std::optional<std::int64_t>)>
Outcome on_ledger(const Arguments& arguments) {
  const std::string path = arguments.text("LEDGER").value();
  return read(path == "-" ? "/dev/stdin" : path, arguments.whole_number("--run"));
}

Outcome create_with_budget(const Arguments& arguments) {
  const std::string path = arguments.text("PATH").value();
  detail::require(path != "-", "a ledger must be a file, as runs add to it; give a path");
  BudgetOptions budget{.epsilon = arguments.number("--epsilon").value(),
                       .delta = arguments.number("--delta").value(),
                       .unit = arguments.text("--unit")};
  if (const auto adjacency = arguments.text("--adjacency")) {
    budget.adjacency = parse_adjacency(*adjacency);
  }
  create_ledger(path, budget);
  return report_ledger(path);
}

}  // namespace

Command create_ledger_command() {
  return {"ledger create",
          "Make a ledger that refuses runs beyond a budget",
          "  shoal ledger create study.jsonl --epsilon 8 --delta 1e-5\n",
          {{"PATH", "", "The new file. One that has this budget already is left as it is", true},
           {"--epsilon", "E", "The most that all its runs together may spend", true},
           {"--delta", "D", "The delta of that guarantee", true},
           {"--adjacency", "NAME", "zero_out (the default), add_remove or replace_one"},
           {"--unit", "NAME", "The unit that every run must have; by default the first run's"}},
          create_with_budget};
}

Command report_command() {
  return {"report", "The guarantee for a dataset and its runs, from their ledger",
          "  shoal report run.jsonl\n"
          "  shoal report sweep.jsonl --run 3 --json\n",
          ledger_flags(), on_ledger<report_ledger>};
}

Command audit_ledger_command() {
  return {"audit ledger", "Recompute epsilon from a ledger, and find damage, edits and mismatches",
          "  shoal audit ledger run.jsonl\n", ledger_flags(), on_ledger<audit_ledger>};
}

}  // namespace shoal::cli
