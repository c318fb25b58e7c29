#include "shoal/privacy/ledger.h"

#include "src/cli/command.h"

namespace shoal::cli {
namespace {

std::vector<Flag> ledger_flags() {
  return {{"LEDGER", "", "The file that a run kept with `ledger`, or - for standard input", true},
          {"--run", "N", "Which of the ledger's runs, counted from 1; by default the last"}};
}

template <Report (*read)(const std::filesystem::path&, std::optional<std::int64_t>)>
Outcome on_ledger(const Arguments& arguments) {
  const std::string path = arguments.text("LEDGER").value();
  return read(path == "-" ? "/dev/stdin" : path, arguments.whole_number("--run"));
}

}  // namespace

Command report_command() {
  return {"report", "The guarantee of a run, from its ledger",
          "  shoal report run.jsonl\n"
          "  shoal report sweep.jsonl --run 3 --json\n",
          ledger_flags(), on_ledger<report_ledger>};
}

Command audit_ledger_command() {
  return {"audit ledger", "Recompute epsilon from a ledger, and find damage, edits and mismatches",
          "  shoal audit ledger run.jsonl\n", ledger_flags(), on_ledger<audit_ledger>};
}

}  // namespace shoal::cli
