// The back ends' arithmetic, against the same in double.

#include <torch/torch.h>

#include <bit>
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>

#include "src/clipping/backends/cpu/backend.h"
#include "src/clipping/backends/cpu/bfloat16_products.h"
#include "src/clipping/backends/cpu/large_product.h"
#include "src/compat/light_views.h"

namespace shoal::clipping {
namespace {

// The worst difference from first @ second^T, as a share of the sum of its terms' sizes.
double product_error(const at::Tensor& found, const at::Tensor& first, const at::Tensor& second) {
  const at::Tensor left = first.to(at::kDouble);
  const at::Tensor right = second.to(at::kDouble).mT();
  return ((found - left.matmul(right)).abs() / left.abs().matmul(right.abs())).max().item<double>();
}

// Each small square that follows a large one in a float32 sum is lost whole.
at::Tensor large_values_first(std::int64_t width) {
  const at::Tensor rows = at::full({2, 3, width}, 0.99 * 0x1p-12);
  rows.narrow(2, 0, 16).fill_(1);
  return rows;
}

void multiply_tile_slowly(const compat::TileProduct& tile) {
  const auto number = [](std::uint32_t bits) { return std::bit_cast<float>(bits << 16); };
  for (std::int64_t row = 0; row < tile.rows; ++row) {
    for (std::int64_t column = 0; column < tile.columns; ++column) {
      float& sum = tile.result[row * tile.result_stride + column];
      sum = tile.add ? sum : 0;
      for (std::int64_t k = 0; k < tile.inner; ++k) {
        sum += number(tile.left[row * tile.left_stride + k]) *
               number(tile.right[k / 2 * tile.right_stride + column] >> (k % 2 * 16));
      }
    }
  }
}

// Whole numbers, whose sums are exact. Its rows lie between NaNs, which show a kernel that strays.
at::Tensor fenced_bfloat16(std::vector<std::int64_t> shape) {
  const std::int64_t width = std::exchange(shape.back(), shape.back() + 3);
  return at::full(shape, NAN, at::kBFloat16).narrow(-1, 1, width).random_(1, 50);
}

}  // namespace

TEST_CASE("inner products are as exact as each back end says") {
  compat::add_widening_products_to_cpu();
  const CpuBackend cpu(compat::has_bfloat16_tiles());
  const DeviceBackend exact({.take_bfloat16 = true});
  const DeviceBackend with_tf32({.round_float32 = true});
  torch::manual_seed(0);
  const auto type = GENERATE(at::kFloat, at::kBFloat16);
  for (const std::int64_t width : {17, 64, 65, 1024, 4097, 50257}) {
    for (const at::Tensor& rows : {at::randn({2, 3, width}), large_values_first(width),
                                   at::rand({2, 3, 1}).repeat({1, 1, width})}) {
      for (const Backend* backend : std::array<const Backend*, 3>{&cpu, &exact, &with_tf32}) {
        const at::Tensor first = backend->products().operand(rows.to(type));
        for (const at::Tensor& second : {first, first.flip(1)}) {
          const InnerProducts found = backend->inner_products(first, second);
          CAPTURE(type, width, backend == &cpu, backend == &exact);
          CHECK(product_error(found.values, first, second) <= found.error);
        }
      }
    }
  }
}

TEST_CASE("bf16 products are packed rightly at every edge of a tile, a panel and a run") {
  const MultiplyTile multiply = GENERATE(true, false) && compat::has_bfloat16_tiles()
                                    ? compat::multiply_tile
                                    : multiply_tile_slowly;
  torch::manual_seed(1);
  for (const auto [rows, columns, depth] : {std::array<std::int64_t, 3>{1, 1, 1},
                                            {2, 33, 31},
                                            {32, 64, 32},
                                            {33, 5, 513},
                                            {129, 65, 35},
                                            {3, 130, 1025},
                                            {5, 4, 4099}}) {
    CAPTURE(rows, columns, depth);
    const at::Tensor first = fenced_bfloat16({2, rows, depth});
    for (const at::Tensor& second : {first, fenced_bfloat16({2, columns, depth})}) {
      CHECK(product_error(bfloat16_inner_products(first, second, multiply), first, second) == 0);
    }

    const at::Tensor left = fenced_bfloat16({depth, rows});
    const at::Tensor right = fenced_bfloat16({depth, columns});
    const at::Tensor whole = at::zeros({rows + 1, columns + 1});
    const at::Tensor target = whole.narrow(0, 0, rows).narrow(1, 0, columns);
    add_bfloat16_product(target, left, right, multiply);
    add_bfloat16_product(target, left, right, multiply);
    CHECK(product_error(target / 2, left.t(), right.t()) == 0);
    CHECK(whole.count_nonzero().equal(target.count_nonzero()));
  }
}

TEST_CASE("a float32 product is added rightly, whether or not its operands are copied") {
  const std::int64_t height = GENERATE(1, 13, 48, 49, 200);
  const std::int64_t width = GENERATE(16, 70, 272);
  const std::int64_t depth = GENERATE(1, 300);
  // Whole numbers, whose sums are exact.
  const auto numbers = [](at::IntArrayRef shape) { return at::randint(-4, 5, shape, at::kFloat); };
  const at::Tensor second = numbers({depth, width + 3}).narrow(1, 3, width);
  for (const at::Tensor& first : {numbers({depth, height}), numbers({height, depth}).t(),
                                  numbers({depth, height, 2}).select(2, 1)}) {
    for (const at::Tensor& factors : {at::Tensor(), numbers({depth, 1})}) {
      const at::Tensor whole = at::ones({height, width + 1});
      add_float_product(whole.narrow(1, 0, width), first, second, factors);
      const at::Tensor expected = (factors.defined() ? first * factors : first).t().mm(second);
      CHECK(whole.equal(at::constant_pad_nd(expected, {0, 1}) + 1));
    }
  }
}

TEST_CASE("each token of a product gets its example's weight, in any layout") {
  const CpuBackend cpu(/*takes_bfloat16=*/false);
  const DeviceBackend device(Products{});
  const std::int64_t tokens = GENERATE(1, 70);
  // Tall enough for the CPU's kernel.
  const std::int64_t height = std::int64_t{100} * at::get_num_threads();
  const auto in_both_layouts = [&](std::int64_t width) {
    return std::array{at::randint(-4, 5, {5, tokens, width}, at::kFloat),
                      at::randint(-4, 5, {tokens, 5, width}, at::kFloat).transpose(0, 1)};
  };
  const at::Tensor weights = at::arange(10, at::kFloat).slice(0, 1, 10, 2);
  for (const at::Tensor& first : in_both_layouts(height)) {
    for (const at::Tensor& second : in_both_layouts(80)) {
      for (const Backend* backend : std::array<const Backend*, 2>{&cpu, &device}) {
        const at::Tensor target = at::ones({height, 80});
        backend->add_weighted_products(target, first, second, weights);
        CHECK(target.equal(at::einsum("b,bti,btj->ij", {weights, first, second}) + 1));
      }
    }
  }
}

TEST_CASE("the CPU's kernel scales every bf16 number as LibTorch does") {
  const at::Tensor all = at::arange(-32768, 32768, at::kShort).view(at::kBFloat16).repeat({3, 1});
  const at::Tensor weights = at::tensor({1.0F, 0.7F, 0.75F});
  const at::Tensor expected = (all * weights.unsqueeze(1)).to(at::kBFloat16);
  CHECK(CpuBackend(true).scaled(all, weights).allclose(expected, 0, 0, /*equal_nan=*/true));
}

TEST_CASE("a weighted sum of bf16 rows does not round the weights") {
  compat::add_widening_products_to_cpu();
  torch::manual_seed(2);
  const at::Tensor rows = at::randn({5, 300}, at::kBFloat16);
  const at::Tensor weights = at::rand({5});
  const at::Tensor found =
      DeviceBackend({.take_bfloat16 = true}).weighted_sum(rows, Weights(weights));
  CHECK(product_error(found, weights.unsqueeze(0), rows.t()) < 3e-7);
}

TEST_CASE("light views are LibTorch's views, and stay inside their tensor") {
  const at::Tensor base = at::arange(30.0).slice(0, 6).view({2, 3, 4});
  CHECK(compat::light_transpose(base).is_set_to(base.mT()));
  CHECK(compat::light_reshape(base, {6, 4}).is_set_to(base.view({6, 4})));
  CHECK(compat::light_reshape(base.mT(), {2, 12}).equal(base.mT().reshape({2, 12})));
  CHECK(compat::light_view(base, {2}, {12}, 11).is_set_to(base.as_strided({2}, {12}, 17)));
  CHECK_THROWS(compat::light_view(base, {2}, {12}, 12));
}

}  // namespace shoal::clipping
