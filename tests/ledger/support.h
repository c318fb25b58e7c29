#pragma once

#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_exception.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <cmath>

#include "privacy/ledger/entry.h"
#include "privacy/ledger/writer.h"
#include "shoal/privacy/errors.h"
#include "shoal/privacy/ledger.h"
#include "tests/support/files.h"
#include "tests/support/paths.h"

namespace shoal::testing {

// Full batches are the quickest to account, and have a closed form.
inline ledger::RunInfo full_batch_run(std::int64_t steps = 320, double noise_multiplier = 20) {
  return {Plan(Poisson{100, 100},
               {.delta = 1e-5, .steps = steps, .noise_multiplier = noise_multiplier}),
          "training", "flat, norm 1"};
}

inline Plan full_batch_plan() {
  return full_batch_run().plan;
}

inline void take_steps(ledger::Writer& writer, std::int64_t count) {
  for (std::int64_t step = 0; step < count; ++step) {
    writer.charge(writer.steps());
  }
}

inline void write_run(const std::filesystem::path& path, const ledger::RunInfo& info, int steps) {
  ledger::Writer writer(path, info);
  take_steps(writer, steps);
}

inline std::vector<std::string> lines_of(const std::string& text) {
  std::vector<std::string> lines;
  std::istringstream stream(text);
  for (std::string line; std::getline(stream, line);) {
    lines.push_back(line);
  }
  return lines;
}

// What someone who knows the format would do after an edit.
inline std::string resealed(const std::string& text) {
  ledger::ChecksumChain chain;
  std::string result;
  for (const std::string& line : lines_of(text)) {
    result += chain.seal(line.substr(0, line.rfind(R"(,"checksum")")));
  }
  return result;
}

inline auto says(const std::string& text) {
  return Catch::Matchers::MessageMatches(Catch::Matchers::ContainsSubstring(text));
}

inline bool warns_of(const Report& report, std::string_view text) {
  return std::ranges::any_of(report.warnings, [&](const std::string& warning) {
    return warning.find(text) != warning.npos;
  });
}

inline bool has_caveat(const Report& report, std::string_view text) {
  return std::ranges::any_of(
      report.caveats, [&](const std::string& caveat) { return caveat.find(text) != caveat.npos; });
}

// Runs `work` in a child process, and returns the status with which it exits.
template <typename Work>
int in_child(Work work) {
  const pid_t child = fork();
  if (child == 0) {
    try {
      work();
      _exit(0);
    } catch (...) {
      _exit(99);
    }
  }
  int status = 0;
  waitpid(child, &status, 0);
  return WEXITSTATUS(status);
}

// Takes `before` steps, notes the position, takes `after` more, and dies without closing.
inline ledger::Position crash(const std::filesystem::path& path, int before, int after) {
  const std::filesystem::path note = path.string() + ".position";
  REQUIRE(in_child([&] {
            ledger::Writer writer(path, full_batch_run());
            take_steps(writer, before);
            put_bytes(note, writer.position().to_json());
            take_steps(writer, after);
            _exit(0);
          }) == 0);
  return ledger::Position::from_json(bytes_of(note));
}

}  // namespace shoal::testing
