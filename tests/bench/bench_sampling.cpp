// What a draw costs on a large dataset.

#include <cstdio>
#include <string>

#include "privacy/sampling/batch_source.h"
#include "tests/bench/stopwatch.h"

int main() {  // NOLINT(bugprone-exception-escape)
  using namespace shoal;
  constexpr std::int64_t kBatch = 4096;
  constexpr int kSteps = 1000;
  std::printf("%-18s %12s %14s %16s %12s\n", "batch 4096", "records", "first step, s",
              "later steps, ms", "peak MB");
  for (const Sampling& sampling : std::initializer_list<Sampling>{
           Poisson{10'000'000'000, kBatch}, TruncatedPoisson{10'000'000'000, kBatch, kBatch},
           FixedSize{10'000'000'000, kBatch}, Shuffle{100'000'000, kBatch},
           BallsInBins{100'000'000, kBatch}}) {
    const detail::BatchSource source(sampling, Key());
    const double first = testing::seconds_of([&] { source.batch_at(0); });
    const double later = testing::seconds_of([&] {
      for (int step = 1; step <= kSteps; ++step) {
        source.batch_at(step);
      }
    });
    std::printf("%-18s %12.0e %14.3f %16.3f %12.0f\n", std::string(name_of(sampling)).c_str(),
                static_cast<double>(dataset_size(sampling)), first, later * 1000 / kSteps,
                testing::peak_megabytes());
  }
}
