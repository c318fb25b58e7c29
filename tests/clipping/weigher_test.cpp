// The weights that scale examples to their bounds, and the term that needs them early.

#include "src/clipping/weigher.h"

#include <torch/torch.h>

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>

#include "src/clipping/backends/cpu/backend.h"
#include "src/clipping/terms/late_convolution.h"

namespace shoal::clipping {
namespace {

Bounds bounds_of_two_layers(Clipping kind, double clip_norm) {
  const NamedTensors names{{"a.weight", at::zeros(1)}, {"b.weight", at::zeros(1)}};
  const Slots slots{{names[0].first, names[0].second}, {names[1].first, names[1].second}};
  return {kind, clip_norm, {}, std::nullopt, slots, names};
}

// [2, groups, examples]: every size of square, with errors on both sides of each tolerance.
at::Tensor hostile_norms(std::int64_t groups) {
  constexpr std::int64_t kExamples = 4000;
  const auto draw = [&](const std::vector<double>& values) {
    return at::tensor(values).index(
        {at::randint(std::ssize(values), {groups, kExamples}, at::kLong)});
  };
  const at::Tensor squares = draw({-1e-3, 0, 1e-30, 1e-9, 0.3, 1, 7, 1e29, 1e31, INFINITY, NAN});
  return at::stack(
      {squares, squares.abs() * draw({0, 1e-6, 1e-4, 1e-3, 0.1, NAN}) + draw({0, 1e-26})});
}

TEST_CASE("the loop weighs examples as the operators do") {
  const auto kind = GENERATE(Clipping::flat, Clipping::per_layer, Clipping::automatic);
  const Bounds bounds = bounds_of_two_layers(kind, GENERATE(1e-12, 1.0));
  const Weigher weigher(bounds, /*is_coarse=*/GENERATE(false, true));
  torch::manual_seed(0);
  const at::Tensor norms = hostile_norms(static_cast<std::int64_t>(bounds.groups()));
  const Weighing found = weigher.by_loop(norms);
  const Weighing expected = weigher.by_operators(norms);
  CHECK(found.weights.allclose(expected.weights, 1e-14, 0));
  CHECK(found.verdicts.allclose(expected.verdicts, 0, 0, /*equal_nan=*/true));
  CHECK(found.verdicts[1].any().item<bool>() == (bounds.smallest() > 0.1));
}

TEST_CASE("a late convolution adds the weights that it gets, whichever it foresaw") {
  torch::manual_seed(0);
  const at::Tensor images = at::randn({5, 3, 6});
  const at::Tensor responses = at::randn({5, 4, 6});
  LateConvolution term(
      {images,
       responses,
       {.weight = {4, 3, 3}, .stride = {1}, .padding = {1}, .dilation = {1}, .places = {6}},
       Runs::even(5, 1)});
  const at::Tensor patches = at::constant_pad_nd(images, {1, 1}).unfold(2, 3, 1);
  at::Tensor gradients = at::einsum("bop,bipk->boik", {responses, patches});

  const at::Tensor squares = at::zeros(5, at::kDouble);
  LateConvolution::sum_ahead({&term}, [&](std::int64_t example, auto square, auto weight) {
    squares.data_ptr<double>()[example] = square[0];
    weight[0] = 0.5;
  });
  CHECK(squares.to(at::kFloat).allclose(gradients.square().sum({1, 2, 3})));

  const Weights weights(at::tensor({0.5F, 0.5F, GENERATE(0.5F, 0.25F), 0.5F, 0.5F}));
  if (GENERATE(false, true)) {
    term.erase(at::tensor({1}, at::kLong));
    gradients[1].zero_();
  }
  const at::Tensor sum = at::zeros({4, 3, 3});
  term.add_weighted(CpuBackend(/*takes_bfloat16=*/false), sum, &weights);
  CHECK(sum.allclose(at::einsum("b,boik->oik", {weights.values(), gradients}), 1e-4, 1e-5));
}

}  // namespace
}  // namespace shoal::clipping
