#include "src/clipping/backends/cpu/kernels/kernels.h"

#include <algorithm>
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators_range.hpp>
#include <cmath>
#include <random>
#include <set>
#include <string>
#include <vector>

#include "tests/kernels/vector_targets.h"

namespace shoal::clipping {
namespace {

using testing::ForcedTarget;
using testing::vector_targets;

// The most that one rounding to float32 changes a number, relatively.
constexpr double kRounding = 0x1p-24;
constexpr double kGramMargin = kGramRoundings * kRounding;
// Lies after each output, and must still be there afterwards.
constexpr float kFence = -7;

// Its rows are unaligned and lie between NaNs, which spoil the result of a kernel that strays.
class Matrix {
 public:
  template <typename Entry>
  Matrix(std::int64_t count, std::int64_t width, Entry entry)
      : count_(count), width_(width), values_(kGap + count * (width + kGap) + kWidestVector, NAN) {
    for (std::int64_t row = 0; row < count; ++row) {
      for (std::int64_t column = 0; column < width; ++column) {
        values_[place(row, column)] = entry(row, column);
      }
    }
  }

  FloatRows rows() const { return {values_.data() + kGap, count_, width_, width_ + kGap}; }
  double operator()(std::int64_t row, std::int64_t column) const {
    return values_[place(row, column)];
  }

 private:
  static constexpr std::int64_t kGap = 3;

  std::int64_t place(std::int64_t row, std::int64_t column) const {
    return kGap + row * (width_ + kGap) + column;
  }

  std::int64_t count_;
  std::int64_t width_;
  std::vector<float> values_;
};

Matrix random_matrix(std::int64_t count, std::int64_t width, std::mt19937& random) {
  std::uniform_real_distribution<float> uniform(-1, 1);
  return {count, width, [&](std::int64_t, std::int64_t) { return uniform(random); }};
}

// The worst difference from a sum in double, as a share of the sum of its terms' sizes.
class WorstError {
 public:
  template <typename Term>
  void compare(double found, std::int64_t terms, Term term) {
    double sum = 0;
    double mass = 1e-300;
    for (std::int64_t k = 0; k < terms; ++k) {
      sum += term(k);
      mass += std::abs(term(k));
    }
    worst_ = std::max(worst_, std::isnan(found) ? HUGE_VAL : std::abs(found - sum) / mass);
  }

  double value() const { return worst_; }

 private:
  double worst_ = 0;
};

double gram_error(const Matrix& matrix) {
  const FloatRows rows = matrix.rows();
  std::vector<double> gram(rows.count * rows.count, NAN);
  gram.push_back(kFence);
  write_gram(rows, gram.data());
  REQUIRE(gram.back() == kFence);
  WorstError error;
  for (std::int64_t i = 0; i < rows.count; ++i) {
    for (std::int64_t j = 0; j < rows.count; ++j) {
      error.compare(gram[i * rows.count + j], rows.width,
                    [&](std::int64_t k) { return matrix(i, k) * matrix(j, k); });
    }
  }
  return error.value();
}

std::vector<std::int64_t> offsets(std::int64_t count, std::int64_t step) {
  std::vector<std::int64_t> result(count);
  for (std::int64_t i = 0; i < count; ++i) {
    result[i] = i * step;
  }
  return result;
}

// Of left @ right, or of left.T @ right.
double product_error(const Matrix& left, bool transposed, const Matrix& right) {
  const FloatRows stored = left.rows();
  const FloatRows rows =
      transposed ? FloatRows{stored.data, stored.width, stored.count, 1} : stored;
  const std::int64_t width = right.rows().width;
  std::vector<float> product(rows.count * width, NAN);
  product.push_back(kFence);
  const auto across = offsets(rows.count, rows.stride);
  const auto down = offsets(rows.width, transposed ? stored.stride : 1);
  multiply({rows.data, across, down}, right.rows(), {product.data(), width, false, 64});
  REQUIRE(product.back() == kFence);
  WorstError error;
  for (std::int64_t i = 0; i < rows.count; ++i) {
    for (std::int64_t j = 0; j < width; ++j) {
      error.compare(product[i * width + j], rows.width, [&](std::int64_t k) {
        return (transposed ? left(k, i) : left(i, k)) * right(k, j);
      });
    }
  }
  return error.value();
}

}  // namespace

TEST_CASE("a row's squared norm is right at every edge, and where all squares round alike") {
  std::mt19937 random(1);
  std::uniform_real_distribution<float> uniform(1, 2);
  for (const std::int64_t width : {0, 1, 15, 16, 17, 255, 256, 257, 272, 784, 65536}) {
    const float repeated = uniform(random);
    const Matrix matrix(3, width, [&](std::int64_t row, std::int64_t) {
      return row == 0 ? repeated : -uniform(random);
    });
    std::vector<double> squares{NAN, NAN, NAN, kFence};
    write_squared_norms(matrix.rows(), squares.data());
    REQUIRE(squares.back() == kFence);
    WorstError error;
    for (std::int64_t row = 0; row < 3; ++row) {
      error.compare(squares[row], width,
                    [&](std::int64_t k) { return std::pow(matrix(row, k), 2); });
    }
    CHECK(error.value() <= 17 * kRounding);
  }
}

TEST_CASE("a Gram matrix is right at every edge of a tile, a vector and a block") {
  const ForcedTarget target(GENERATE(from_range(vector_targets())));
  std::mt19937 random(1);
  for (const std::int64_t count : {0, 1, 2, 3, 4, 5, 6, 7, 11, 12, 13, 25}) {
    for (const std::int64_t width :
         {0, 1, 3, 4, 5, 7, 8, 9, 15, 16, 17, 31, 127, 129, 511, 513, 1023, 1024, 1025, 2063}) {
      CAPTURE(target.name(), count, width);
      CHECK(gram_error(random_matrix(count, width, random)) < 1e-6);
    }
  }
  for (const std::int64_t count : {95, 96, 97, 203}) {
    CAPTURE(target.name(), count);
    CHECK(gram_error(random_matrix(count, 32, random)) < 1e-6);
  }
}

TEST_CASE("a Gram matrix stays within its margin where every product rounds the same way") {
  const ForcedTarget target(GENERATE(from_range(vector_targets())));
  std::mt19937 random(2);
  for (const std::int64_t width : {1023, 1024, 4099}) {
    const Matrix levels = random_matrix(48, 1, random);
    const Matrix constant_rows(48, width, [&](std::int64_t row, std::int64_t) {
      return static_cast<float>(levels(row, 0));
    });
    CAPTURE(target.name(), width);
    CHECK(gram_error(constant_rows) < kGramMargin);
  }
}

TEST_CASE("a Gram matrix stays within its margin where large products come first") {
  const ForcedTarget target(GENERATE(from_range(vector_targets())));
  // Each small product that follows a large one in its lane is lost whole.
  const float small = std::sqrt(0.999F * static_cast<float>(kRounding));
  for (const std::int64_t large : {1, 4, 8, 16}) {
    const Matrix rows(
        2, 4096, [&](std::int64_t, std::int64_t column) { return column < large ? 1 : small; });
    CAPTURE(target.name(), large);
    CHECK(gram_error(rows) < kGramMargin);
  }
}

TEST_CASE("a value that is not finite spoils its own row and column of a Gram matrix, alone") {
  const ForcedTarget target(GENERATE(from_range(vector_targets())));
  constexpr std::int64_t kCount = 7;
  constexpr std::int64_t kWidth = 19;
  for (const float bad : {NAN, INFINITY}) {
    for (std::int64_t place = 0; place < kCount * kWidth; ++place) {
      std::vector<float> values(kCount * kWidth, 1);
      values[place] = bad;
      std::vector<double> gram(kCount * kCount);
      write_gram({values.data(), kCount, kWidth, kWidth}, gram.data());
      std::int64_t wrong = 0;
      for (std::int64_t i = 0; i < kCount * kCount; ++i) {
        const bool spoilt = i / kCount == place / kWidth || i % kCount == place / kWidth;
        wrong += spoilt ? std::isfinite(gram[i]) : gram[i] != kWidth;
      }
      CAPTURE(target.name(), bad, place);
      CHECK(wrong == 0);
    }
  }
}

TEST_CASE("a product is right at every edge of a tile, with either layout on the left") {
  const ForcedTarget target(GENERATE(from_range(vector_targets())));
  std::mt19937 random(3);
  for (const std::int64_t count : {1, 2, 3, 4, 5, 7, 8, 9, 17}) {
    for (const std::int64_t depth : {0, 1, 2, 25, 169}) {
      for (const std::int64_t width : {1, 5, 16, 17, 31, 32, 33, 48, 64, 75}) {
        CAPTURE(target.name(), count, depth, width);
        const Matrix right = random_matrix(depth, width, random);
        const double limit = static_cast<double>(depth + 1) * kRounding;
        CHECK(product_error(random_matrix(count, depth, random), false, right) < limit);
        CHECK(product_error(random_matrix(depth, count, random), true, right) < limit);
      }
    }
  }
}

TEST_CASE("a product is added to what is there, and its lower half may be all that is written") {
  const ForcedTarget target(GENERATE(from_range(vector_targets())));
  std::mt19937 random(6);
  constexpr std::int64_t kSide = 150;
  const Matrix columns = random_matrix(70, kSide, random);
  const auto across = offsets(kSide, 1);
  const auto down = offsets(70, columns.rows().stride);
  std::vector<float> gram(kSide * kSide, 1);
  multiply({columns.rows().data, across, down}, columns.rows(),
           {.data = gram.data(), .stride = kSide, .add = true, .lower_half = true});
  WorstError error;
  for (std::int64_t i = 0; i < kSide; ++i) {
    for (std::int64_t j = 0; j <= i; ++j) {
      error.compare(gram[i * kSide + j], 71,
                    [&](std::int64_t k) { return k == 70 ? 1 : columns(k, i) * columns(k, j); });
    }
  }
  CHECK(error.value() < 71 * kRounding);
  CHECK(gram[kSide - 1] == 1);
}

TEST_CASE("each channel of a depthwise product has its own left operand") {
  const ForcedTarget target(GENERATE(from_range(vector_targets())));
  std::mt19937 random(7);
  for (const std::int64_t width : {1, 4, 19, 32}) {
    const Matrix image = random_matrix(14, width, random);
    const Matrix responses = random_matrix(5, width, random);
    const auto taps = offsets(9, image.rows().stride);
    const auto places = offsets(5, image.rows().stride);
    std::vector<float> found(9 * width + 1, kFence);
    multiply_by_channel({image.rows().data, taps, places}, responses.rows(), {found.data(), width});
    WorstError error;
    for (std::int64_t i = 0; i < 9 * width; ++i) {
      error.compare(found[i], 5, [&](std::int64_t k) {
        return image(i / width + k, i % width) * responses(k, i % width);
      });
    }
    CHECK(error.value() < 6 * kRounding);
    CHECK(found.back() == kFence);
  }
}

TEST_CASE("a matrix is copied rightly, as it is or transposed") {
  const ForcedTarget target(GENERATE(from_range(vector_targets())));
  std::mt19937 random(8);
  for (const std::int64_t count : {1, 3, 4, 18, 37}) {
    for (const std::int64_t width : {1, 4, 7, 16, 35}) {
      const Matrix matrix = random_matrix(count, width, random);
      const FloatRows rows = matrix.rows();
      std::vector<float> same(count * width + 1, kFence);
      std::vector<float> turned = same;
      copy_matrix(rows, 1, same.data(), width);
      copy_matrix({rows.data, width, count, 1}, rows.stride, turned.data(), count);
      std::int64_t wrong = 0;
      for (std::int64_t i = 0; i < count * width; ++i) {
        wrong +=
            same[i] != matrix(i / width, i % width) || turned[i] != matrix(i % count, i / count);
      }
      CHECK((wrong == 0 && same.back() == kFence && turned.back() == kFence));
    }
  }
}

TEST_CASE("a matrix is scaled and copied in strips, and nothing between them is written") {
  const ForcedTarget target(GENERATE(from_range(vector_targets())));
  std::mt19937 random(9);
  for (const std::int64_t count : {1, 20}) {
    for (const std::int64_t width : {1, 5, 6, 7, 12, 35}) {
      for (const std::int64_t step : {1, 2}) {
        const Matrix matrix = random_matrix(count, width * step, random);
        const Matrix factors = random_matrix(1, count, random);
        const std::int64_t stride = count * kStripWidth + 1;
        std::vector<float> found((width / kStripWidth + 1) * stride, kFence);
        std::vector<float> expected = found;
        for (std::int64_t row = 0; row < count; ++row) {
          for (std::int64_t column = 0; column < width; ++column) {
            expected[column / kStripWidth * stride + row * kStripWidth + column % kStripWidth] =
                static_cast<float>(matrix(row, column * step) * factors(0, row));
          }
        }
        copy_in_strips({matrix.rows().data, count, width, matrix.rows().stride}, step,
                       factors.rows().data, found.data(), stride);
        CAPTURE(target.name(), count, width, step);
        CHECK(found == expected);
      }
    }
  }
}

TEST_CASE("a channel's sums are right in either layout") {
  const ForcedTarget target(GENERATE(from_range(vector_targets())));
  std::mt19937 random(9);
  constexpr std::int64_t kSide = 21;
  const Matrix gradient = random_matrix(kSide, kSide, random);
  const Matrix input = random_matrix(kSide, kSide, random);
  const Matrix means = random_matrix(1, kSide, random);
  for (const bool channels_last : {false, true}) {
    std::vector<float> products(kSide);
    std::vector<float> sums(kSide);
    add_channel_sums(gradient.rows(), channels_last, input.rows().data, means.rows().data,
                     products.data(), sums.data());
    WorstError error;
    for (std::int64_t i = 0; i < kSide; ++i) {
      const auto at = [&](const Matrix& matrix, std::int64_t k) {
        return channels_last ? matrix(k, i) : matrix(i, k);
      };
      error.compare(sums[i], kSide, [&](std::int64_t k) { return at(gradient, k); });
      error.compare(products[i], kSide,
                    [&](std::int64_t k) { return (at(input, k) - means(0, i)) * at(gradient, k); });
    }
    CHECK(error.value() < 24 * kRounding);
  }
}

TEST_CASE("a layer norm's gradients are added to what is there") {
  std::mt19937 random(4);
  for (const std::int64_t count : {0, 1, 2, 13}) {
    for (const std::int64_t width : {1, 3, 4, 7, 8, 17, 67}) {
      const Matrix gradient = random_matrix(count, width, random);
      const Matrix input = random_matrix(count, width, random);
      const Matrix means = random_matrix(1, count, random);
      const Matrix inverses = random_matrix(1, count, random);
      std::vector<float> scale(width + 1, kFence);
      std::vector<float> shift(width + 1, kFence);
      add_layer_norm_gradients(gradient.rows(), input.rows().data, means.rows().data,
                               inverses.rows().data, scale.data(), shift.data());
      WorstError error;
      for (std::int64_t i = 0; i < width; ++i) {
        error.compare(scale[i], count + 1, [&](std::int64_t k) {
          return k == count ? kFence
                            : (input(k, i) - means(0, k)) * inverses(0, k) * gradient(k, i);
        });
        error.compare(shift[i], count + 1,
                      [&](std::int64_t k) { return k == count ? kFence : gradient(k, i); });
      }
      CAPTURE(count, width);
      CHECK(error.value() < static_cast<double>(count + 3) * kRounding);
      CHECK((scale.back() == kFence && shift.back() == kFence));
    }
  }
}

TEST_CASE("sums of products are right at every edge of a vector and a run") {
  const ForcedTarget target(GENERATE(from_range(vector_targets())));
  std::mt19937 random(5);
  for (const std::int64_t count : {0, 1, 3, 4, 15, 16, 17, 255, 256, 257, 5000}) {
    const Matrix matrix = random_matrix(2, count, random);
    const FloatRows rows = matrix.rows();
    const ProductTotals found = sums_of_products(rows.data, rows.data + rows.stride, count);
    const auto product = [&](std::int64_t k) { return matrix(0, k) * matrix(1, k); };
    WorstError error;
    error.compare(found.sum, count, product);
    error.compare(found.mass, count, [&](std::int64_t k) { return std::abs(product(k)); });
    double largest[2] = {};
    for (std::int64_t k = 0; k < 2 * count; ++k) {
      largest[k % 2] = std::max(largest[k % 2], std::abs(matrix(k % 2, k / 2)));
    }
    CAPTURE(target.name(), count);
    CHECK(error.value() <= 20 * kRounding);
    CHECK(found.largest == largest[0] + largest[1]);
  }
}

TEST_CASE("BLAS is left only for vectors with fused multiply-adds") {
  const ForcedTarget target(GENERATE(from_range(vector_targets())));
  const std::set<std::string> fused{"AVX2", "AVX3", "NEON", "NEON_WITHOUT_AES"};
  CAPTURE(target.name());
  CHECK(kernels_beat_blas() == fused.contains(target.name()));
}

}  // namespace shoal::clipping
