#include "src/distributed/staging.h"

#include <torch/torch.h>

#include <catch2/catch_test_macros.hpp>

#include "tests/support/ranks.h"

namespace shoal::detail {

TEST_CASE("each rank stages on a GPU of its own, however it was launched") {
  const auto gpu = [](const GpuHints& hints) { return device_of_rank(hints).str(); };
  for (int rank = 0; rank < 4; ++rank) {
    const std::string own = "cuda:" + std::to_string(rank);
    CHECK(gpu({.rank = rank, .gpus = 4}) == own);
    CHECK(gpu({.local_rank = rank, .rank = 7 - rank, .gpus = 4}) == own);
    CHECK(gpu({.chosen = c10::Device(own), .local_rank = 1, .rank = 2, .gpus = 4}) == own);
    CHECK(gpu({.local_rank = rank, .rank = rank, .gpus = 1}) == "cuda:0");
    CHECK(gpu({.local_rank = rank, .rank = rank}) == "cpu");
  }
  CHECK(gpu({.rank = 1, .current_gpu = 3, .gpus = 4}) == "cuda:3");
}

TEST_CASE("a group that lacks a backend which it needs gets advice") {
  const c10::Device gpu("cuda:0");
  CHECK(testing::mentions(advice_on_backends(false, true, gpu).value(),
                          {"watchdog", "cpu:gloo,cuda:nccl"}));
  CHECK(testing::mentions(advice_on_backends(true, false, gpu).value(),
                          {"through the host", "cpu:gloo,cuda:nccl"}));
  CHECK(!advice_on_backends(true, true, gpu));
  CHECK(!advice_on_backends(true, false, c10::kCPU));
}

}  // namespace shoal::detail
