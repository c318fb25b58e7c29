// What a ledger costs a run, and how long an audit of a million steps takes. The files go into
// TMPDIR, whose disk decides the first figures.

#include <cstdio>
#include <fstream>

#include "privacy/ledger/entry.h"
#include "shoal/privacy/ledger.h"
#include "tests/bench/stopwatch.h"
#include "tests/support/paths.h"

namespace {

using shoal::testing::seconds_of;
namespace ledger = shoal::ledger;

constexpr std::int64_t kMillion = 1'000'000;

ledger::RunInfo run_of(std::int64_t steps) {
  return {shoal::Plan(shoal::Poisson{10 * kMillion, 4096},
                      {.delta = 1e-8, .steps = steps, .noise_multiplier = 1})};
}

void time_writing(const std::filesystem::path& path, std::int64_t steps) {
  const ledger::RunInfo info = run_of(steps);
  const double seconds = seconds_of([&] {
    ledger::Writer writer(path, info);
    for (std::int64_t step = 0; step < steps; ++step) {
      writer.charge(step);
    }
  });
  std::printf("writing %8ld steps: %8.1f ms, under 1%% if a step takes over %.2f ms\n", steps,
              seconds * 1e3, seconds * 1e5 / static_cast<double>(steps));
}

// The longest that a ledger gets without checkpoints, were no step ever reserved ahead.
void write_a_line_for_each_step(const std::filesystem::path& path) {
  ledger::ChecksumChain chain;
  std::ofstream file(path);
  file << chain.seal(ledger::header_body("bench"));
  file << chain.seal(ledger::body_of({1, ledger::BeginEntry{"run", run_of(kMillion)}}));
  for (std::int64_t step = 0; step < kMillion; ++step) {
    const ledger::CountEntry count{ledger::CountEntry::Type::reserve, step, step + 1};
    file << chain.seal(ledger::body_of({1, count}));
  }
}

void time_audit(const char* name, const std::filesystem::path& path) {
  shoal::Report audit;
  const double seconds = seconds_of([&] { audit = shoal::audit_ledger(path); });
  std::printf("auditing %ld steps, %s (%.1f MB): %.2f s, epsilon %.3f, %zu findings\n", audit.steps,
              name, static_cast<double>(file_size(path)) / 1e6, seconds, audit.epsilon,
              audit.findings->size());
}

}  // namespace

int main() {  // NOLINT(bugprone-exception-escape)
  const shoal::testing::ScratchDirectory scratch;
  for (const std::int64_t steps : {std::int64_t{600}, std::int64_t{10'000}, kMillion}) {
    time_writing(scratch / std::to_string(steps), steps);
  }
  time_audit("as written", scratch / std::to_string(kMillion));
  write_a_line_for_each_step(scratch / "longest");
  time_audit("a line for each", scratch / "longest");
}
