#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "shoal/privacy/report.h"

// A command turns its arguments into a Report. main.cpp lists the commands, has output.h print
// the report, and exits with 1 for findings or a PrivacyError, and 2 for other errors.
namespace shoal::cli {

struct Flag {
  std::string name;   // "--steps", or "FILE" for a positional argument
  std::string value;  // its placeholder in the help; empty for a switch or a positional argument
  std::string help;
  bool required = false;
};

// What was typed, by Flag::name. A number that is not one throws std::invalid_argument.
struct Arguments {
  std::map<std::string, std::string> typed;

  bool has(const std::string& name) const { return typed.contains(name); }
  std::optional<std::string> text(const std::string& name) const;
  // Finite. Takes 1e-5, 0,5 and 1/60_000.
  std::optional<double> number(const std::string& name) const;
  // Takes 1e6, 60_000 and 60,000.
  std::optional<std::int64_t> whole_number(const std::string& name) const;
  // Numbers with commas or spaces between them; none if the flag is absent.
  std::vector<double> numbers(const std::string& name) const;
};

// A result with its own JSON still fills `report`, for the exit status and the other forms.
struct Outcome {
  Outcome(Report result) : report(std::move(result)) {}

  Report report;
  std::optional<std::string> json;
};

struct Command {
  std::string name;  // "account", or "audit trace" for one of a group
  std::string summary;
  std::string examples;  // lines for the end of --help
  std::vector<Flag> flags;
  Outcome (*run)(const Arguments&);
};

Command account_command();
Command calibrate_command();
Command create_ledger_command();
Command report_command();
Command audit_ledger_command();
Command audit_trace_command();
Command audit_scores_command();

}  // namespace shoal::cli
