#include "src/cli/output.h"

#include <iostream>

#include "privacy/base/require.h"
#include "shoal/privacy/errors.h"
#include "src/cli/page_file.h"

namespace shoal::cli {

std::vector<Flag> output_flags() {
  return {{"--json", "", "Print one JSON object, with infinity as \"inf\""},
          {"--markdown", "", "Print the report as Markdown, for a model card"},
          {"--html", "FILE", "Also write the report as one self-contained web page"}};
}

void check_output_flags(const Arguments& arguments) {
  detail::require(!arguments.has("--json") || !arguments.has("--markdown"),
                  "--json and --markdown both go to standard output; give only one of them");
}

void print_outcome(const Outcome& outcome, const Arguments& arguments) {
  const Report& report = outcome.report;
  if (const auto path = arguments.text("--html")) {
    write_page(*path, report);
  }
  if (arguments.has("--json")) {
    for (const std::string& warning : report.warnings) {
      print_notice("warning", warning);
    }
    std::cout << (outcome.json ? *outcome.json : report.to_json()) << '\n';
  } else {
    std::cout << (arguments.has("--markdown") ? report.to_markdown() : report.to_text() + '\n');
  }
  if (!std::cout.flush()) {
    throw FileError("cannot write to standard output");
  }
}

void print_notice(std::string_view kind, std::string_view message) {
  std::cerr << "shoal: " << kind << ": " << detail::printable(message) << '\n';
}

}  // namespace shoal::cli
