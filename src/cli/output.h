#pragma once

#include <string_view>
#include <vector>

#include "src/cli/command.h"

// Everything that the command prints. Users' text is escaped, so that it cannot steer a terminal.
namespace shoal::cli {

// The flags that every command has, and that choose the form of its report.
std::vector<Flag> output_flags();
// Throws std::invalid_argument if they contradict each other. Call it before a command acts.
void check_output_flags(const Arguments& arguments);

// To standard output, and to any page. Throws FileError.
void print_outcome(const Outcome& outcome, const Arguments& arguments);

// One line on standard error, such as "shoal: error: ...".
void print_notice(std::string_view kind, std::string_view message);

}  // namespace shoal::cli
