// Secure noise, with its rounding and scaling, against torch.randn, interleaved in one run.

#include <ATen/Parallel.h>
#include <ATen/ops/zeros.h>

#include <algorithm>
#include <cstdio>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include "privacy/noise/filter.h"
#include "privacy/random/stream.h"
#include "src/mechanism/gaussian_noise.h"
#include "tests/bench/stopwatch.h"
#include "tests/kernels/vector_targets.h"

namespace {

struct Contender {
  std::string name;
  std::function<void()> run;
  std::int64_t target = shoal::testing::kBestTarget;
  std::vector<double> seconds;
};

void compare(std::int64_t count) {
  using namespace shoal::detail;
  const shoal::Key key;
  GaussianNoise noise(key);
  // Just below a power of two, the grid is finest, and so the most values need refining.
  const NoiseRequest request{.stddev = 1.99, .scale = 0.5};
  const at::Tensor values = at::zeros({count});
  const std::span floats(values.data_ptr<float>(), count);
  std::vector<std::uint32_t> words(1024);
  const Filter filter(16, 0.61);

  // In place, which spares torch.randn the allocation.
  std::vector<Contender> contenders{{"torch.randn", [&] { values.normal_(); }},
                                    {"shoal", [&] { noise.add_to(values, request); }},
                                    {"  one thread, ChaCha20 alone", [&] {
                                       KeyStream stream(key, 0);
                                       for (std::int64_t done = 0; done < count;
                                            done += std::ssize(words)) {
                                         stream.fill(words);
                                       }
                                     }}};
  for (const std::int64_t target : shoal::testing::vector_targets()) {
    contenders.push_back({std::string("  one thread, ") + hwy::TargetName(target),
                          [&] { add_noise(floats, key, request); }, target});
  }
  if (count <= 2'000'000) {
    contenders.push_back({"  one thread, 16 bands", [&] {
                            add_noise(floats, key,
                                      {.step = 15, .stddev = 1.99, .weights = filter.weights()});
                          }});
  }
  for (std::int64_t round = 0; round < std::max<std::int64_t>(9, 30'000'000 / count); ++round) {
    for (Contender& contender : contenders) {
      const shoal::testing::ForcedTarget target(contender.target);
      contender.seconds.push_back(shoal::testing::seconds_of(contender.run));
    }
  }

  std::printf("%-30s %9s %15s %7s\n", (std::to_string(count) + " values").c_str(), "ns/value",
              "quartiles", "ratio");
  const auto quartile = [count](Contender& contender, std::size_t which) {
    std::ranges::sort(contender.seconds);
    return contender.seconds[contender.seconds.size() * which / 4] * 1e9 /
           static_cast<double>(count);
  };
  for (Contender& contender : contenders) {
    std::printf("%-30s %9.2f %8.2f %6.2f %7.2f\n", contender.name.c_str(), quartile(contender, 2),
                quartile(contender, 1), quartile(contender, 3),
                quartile(contender, 2) / quartile(contenders.front(), 2));
  }
}

}  // namespace

int main() {  // NOLINT(bugprone-exception-escape)
  at::set_num_threads(2);
  for (const std::int64_t count : {26'000, 2'000'000, 20'000'000}) {
    compare(count);
  }
}
