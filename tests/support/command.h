#pragma once

#include <sys/wait.h>

#include <cstdlib>
#include <nlohmann/json.hpp>
#include <string>

#include "tests/support/files.h"
#include "tests/support/paths.h"

namespace shoal::testing {

struct CommandResult {
  int status;
  std::string out;
  std::string err;

  nlohmann::json json() const { return nlohmann::json::parse(out); }
};

// Runs the shoal program of this build. The shell reads `arguments`, so they may redirect input.
inline CommandResult run_shoal(const std::string& arguments) {
  const ScratchDirectory scratch;
  const auto quoted = [](const std::filesystem::path& path) { return "'" + path.string() + "'"; };
  const std::string line = quoted(program("shoal")) + " >" + quoted(scratch / "out") + " 2>" +
                           quoted(scratch / "err") + " " + arguments;
  const int status = std::system(line.c_str());  // NOLINT(bugprone-command-processor)
  return {WIFEXITED(status) ? WEXITSTATUS(status) : -1, bytes_of(scratch / "out"),
          bytes_of(scratch / "err")};
}

}  // namespace shoal::testing
