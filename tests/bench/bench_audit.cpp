// How the audits' time and memory grow with the file, and how often an honest log draws a finding.

#include <array>
#include <cstdio>
#include <fstream>
#include <random>

#include "shoal/privacy/audit.h"
#include "tests/audit/simulated_traces.h"
#include "tests/bench/stopwatch.h"
#include "tests/support/paths.h"

namespace {

using namespace shoal;

const Sampling kSampling = Poisson{1'000'000, 1000};

void write_trace(const std::filesystem::path& path, std::int64_t rows) {
  const detail::BatchSource source(kSampling, Key::insecure_from_seed(1));
  const bool as_csv = path.extension() == ".csv";
  std::ofstream file(path);
  file << (as_csv ? "step,rank,index\n" : "");
  for (std::int64_t step = 0; step < rows / batch_size(kSampling); ++step) {
    // One index to a line is the slowest form of JSON Lines.
    for (const std::int64_t index : source.batch_at(step)) {
      if (as_csv) {
        file << step << ",0," << index << '\n';
      } else {
        file << R"({"step":)" << step << R"(,"rank":0,"indices":[)" << index << "]}\n";
      }
    }
  }
}

void write_scores(const std::filesystem::path& path, std::int64_t rows) {
  std::mt19937_64 random(1);  // NOLINT(bugprone-random-generator-seed)
  std::normal_distribution<double> noise;
  std::ofstream file(path);
  file << "included,score\n";
  for (std::int64_t row = 0; row < rows; ++row) {
    const auto included = static_cast<int>(random() % 2);
    file << included << ',' << included + noise(random) << '\n';
  }
}

void time_files(std::int64_t rows) {
  for (const std::string name : {"trace.csv", "trace.jsonl", "scores.csv"}) {
    const testing::ScratchDirectory scratch;
    const bool is_trace = name.starts_with("trace");
    (is_trace ? write_trace : write_scores)(scratch / name, rows);
    const double seconds = testing::seconds_of([&] {
      if (is_trace) {
        audit_trace(scratch / name, kSampling, {.delta = 1e-7, .noise_multiplier = 1});
      } else {
        audit_scores(scratch / name, {.delta = 1e-7});
      }
    });
    std::printf("%-12s %10ld rows %6.2f s, peak so far %4.0f MB\n", name.c_str(), rows, seconds,
                testing::peak_megabytes());
  }
}

}  // namespace

int main() {  // NOLINT(bugprone-exception-escape)
  time_files(1'000'000);
  time_files(10'000'000);
  constexpr int kLogs = 21'000;
  constexpr std::array kNames{"poisson", "truncated_poisson", "fixed_size", "shuffle",
                              "balls_in_bins"};
  for (std::size_t sampler = 0; sampler < kNames.size(); ++sampler) {
    std::printf("%-18s %d false alarms in %d honest logs\n", kNames[sampler],
                testing::false_alarms(sampler, kLogs), kLogs);
  }
}
