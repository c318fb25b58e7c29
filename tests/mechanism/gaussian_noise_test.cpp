#include "src/mechanism/gaussian_noise.h"

#include <sys/wait.h>
#include <torch/torch.h>
#include <unistd.h>

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <numeric>

#include "privacy/sampling/batch_source.h"

namespace shoal::detail {

TEST_CASE("the noise is the same for every thread count and world size") {
  const auto dtype = GENERATE(torch::kFloat, torch::kDouble);
  constexpr std::int64_t kCount = 100'003;
  const bool is_filtered = GENERATE(false, true);
  GaussianNoise noise(Key::insecure_from_seed(1),
                      is_filtered ? std::vector{1.0, -0.6, -0.2} : std::vector{1.0});
  const torch::Tensor sum = torch::linspace(-1, 1, kCount, dtype);
  const auto noised = [&](int threads, int world_size) {
    const int usual_threads = at::get_num_threads();
    at::set_num_threads(threads);
    torch::Tensor result = sum.clone();
    for (int rank = 0; rank < world_size; ++rank) {
      const std::int64_t start = share_start(kCount, rank, world_size);
      noise.add_to(result.narrow(0, start, share_size(kCount, rank, world_size)),
                   {.step = 3, .offset = start, .stddev = 2, .scale = 0.25});
    }
    at::set_num_threads(usual_threads);
    return result;
  };
  const torch::Tensor alone = noised(1, 1);
  CHECK(std::abs((alone - sum / 4).std().item<double>() - 0.5 * std::sqrt(is_filtered ? 1.4 : 1)) <
        0.005);
  CHECK(alone.equal(noised(3, 1)));
  CHECK(alone.equal(noised(2, 3)));
  CHECK(alone.equal(noised(1, 7)));
}

TEST_CASE("a forked child never repeats its parent's noise, or its sibling's") {
  GaussianNoise noise(Key::insecure_from_seed(2));
  using Draw = std::array<double, 4>;
  const auto draw = [&] {
    Draw values{};
    noise.add_to(torch::from_blob(values.data(), {4}, torch::kDouble), {.stddev = 1});
    return values;
  };
  const auto draw_in_child = [&] {
    std::array<int, 2> ends{};
    REQUIRE(pipe(ends.data()) == 0);
    const pid_t child = fork();
    if (child == 0) {
      _exit(write(ends[1], draw().data(), sizeof(Draw)) < 0 ? 1 : 0);
    }
    close(ends[1]);
    Draw values{};
    REQUIRE(read(ends[0], values.data(), sizeof(Draw)) == sizeof(Draw));
    close(ends[0]);
    waitpid(child, nullptr, 0);
    return values;
  };
  const Draw parent = draw();
  const Draw child = draw_in_child();
  CHECK(child != parent);
  CHECK(child != draw_in_child());
  CHECK(draw() == parent);
}

TEST_CASE("a forked child starts the filter afresh") {
  GaussianNoise noise(Key::insecure_from_seed(2), {1, -0.9});
  const auto variance_at = [&](std::uint64_t step) {
    std::vector<double> values(4000);
    noise.add_to(torch::from_blob(values.data(), {4000}, torch::kDouble),
                 {.step = step, .stddev = 1});
    return std::inner_product(values.begin(), values.end(), values.begin(), 0.0) / 4000;
  };
  CHECK(std::abs(variance_at(5) - 1.81) < 0.2);
  const pid_t child = fork();
  if (child == 0) {
    _exit(std::abs(variance_at(5) - 1) < 0.15 && std::abs(variance_at(6) - 1.81) < 0.25 ? 0 : 1);
  }
  int status = -1;
  waitpid(child, &status, 0);
  CHECK(status == 0);
}

TEST_CASE("noise is refused where it could not be added in full") {
  GaussianNoise noise{Key()};
  CHECK_NOTHROW(noise.add_to(torch::zeros({0}), {.stddev = 1}));
  for (const torch::Tensor& slice : {torch::zeros({4}, torch::kBFloat16), torch::zeros({4, 2}).t(),
                                     torch::empty({4}, torch::kMeta)}) {
    CHECK_THROWS_AS(noise.add_to(slice, {.stddev = 1}), std::invalid_argument);
  }
}

TEST_CASE("the GPU's noise is the CPU's", "[gpu]") {
  if (!torch::cuda::is_available()) {
    SKIP("no GPU");
  }
  const auto dtype = GENERATE(torch::kFloat, torch::kDouble);
  GaussianNoise noise(Key::insecure_from_seed(3),
                      GENERATE(std::vector{1.0}, std::vector{1.0, -0.6, -0.2}));
  const NoiseRequest request{.step = 7, .offset = 5, .stddev = 2, .scale = 0.25};
  const torch::Tensor on_cpu = torch::linspace(-1, 1, 1'000'003, dtype);
  const torch::Tensor on_gpu = on_cpu.cuda();
  noise.add_to(on_cpu, request);
  noise.add_to(on_gpu, request);
  CHECK(on_gpu.cpu().equal(on_cpu));
}

}  // namespace shoal::detail
