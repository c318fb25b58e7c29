#include <torch/torch.h>

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>

#include "shoal/privacy/sampler.h"

namespace shoal {
namespace {

struct IndexDataset : torch::data::datasets::Dataset<IndexDataset, std::int64_t> {
  std::int64_t get(std::size_t index) override { return static_cast<std::int64_t>(index); }
  std::optional<std::size_t> size() const override { return 10; }
};

}  // namespace

TEST_CASE("LibTorch's data loader serves a sampler's batches, the empty ones too") {
  const Sampling sampling = GENERATE(Sampling(Poisson{10, 1}), Sampling(Shuffle{10, 4}));
  const std::size_t workers = GENERATE(0, 2);
  const SamplerOptions options{.key = Key::insecure_from_seed(4), .rank = 1, .world_size = 2};
  const auto loader = torch::data::make_data_loader(
      IndexDataset(), Sampler(sampling, options),
      torch::data::DataLoaderOptions(4).drop_last(true).workers(workers));
  Sampler reference(sampling, options);
  for (int epoch = 0; epoch < 3; ++epoch) {
    std::vector<std::vector<std::int64_t>> loaded;
    std::vector<std::vector<std::int64_t>> expected;
    for (const std::vector<std::int64_t>& batch : *loader) {
      loaded.push_back(batch);
    }
    std::ranges::copy(reference, std::back_inserter(expected));
    CHECK(std::ssize(loaded) == steps_per_epoch(sampling));
    CHECK(loaded == expected);
  }
}

}  // namespace shoal
