#include "src/clipping/backends/cpu/kernels/kernels.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "src/clipping/backends/cpu/kernels/copies.cpp"
#include <hwy/foreach_target.h>

#include "src/clipping/backends/cpu/kernels/vectors.h"

HWY_BEFORE_NAMESPACE();
namespace shoal::clipping::HWY_NAMESPACE {
namespace {

// The processor does not foresee short rows that lie far apart.
HWY_INLINE void fetch_later_row(const FloatRows& rows, std::int64_t row) {
  constexpr std::int64_t kRowsAhead = 12;
  if (row + kRowsAhead < rows.count) {
    for (std::int64_t column = 0; column < rows.width; column += kWidestVector) {
      __builtin_prefetch(rows.data + (row + kRowsAhead) * rows.stride + column, /*rw=*/0,
                         /*locality=*/2);
    }
  }
}

void copy_matrix(const FloatRows& rows, std::int64_t step, float* __restrict result,
                 std::int64_t stride) {
  const auto copy_part = [&](std::int64_t top, std::int64_t bottom, std::int64_t left) HWY_ATTR {
    for (std::int64_t row = top; row < bottom; ++row) {
      for (std::int64_t column = left; column < rows.width; ++column) {
        result[row * stride + column] = rows.data[row * rows.stride + column * step];
      }
    }
  };
  if (step == 1) {
    for (std::int64_t row = 0; row < rows.count; ++row) {
      fetch_later_row(rows, row);
      std::int64_t column = 0;
      for (; column + kLanes <= rows.width; column += kLanes) {
        hn::StoreU(hn::LoadU(Floats(), rows.data + row * rows.stride + column), Floats(),
                   result + row * stride + column);
      }
      copy_part(row, row + 1, column);
    }
  } else if (rows.stride == 1) {
    const std::int64_t count = rows.count / 4 * 4;
    const std::int64_t width = rows.width / 4 * 4;
    clipping::transpose(reinterpret_cast<const std::uint32_t*>(rows.data), step, width, count,
                        reinterpret_cast<std::uint32_t*>(result), stride);
    copy_part(0, count, width);
    copy_part(count, rows.count, 0);
  } else {
    copy_part(0, rows.count, 0);
  }
}

void copy_gathered(const Gathered& values, float* __restrict result, std::int64_t stride) {
  for (const std::int64_t row : values.rows) {
    for (std::size_t column = 0; column < values.columns.size(); ++column) {
      result[column] = values.data[row + values.columns[column]];
    }
    result += stride;
  }
}

void copy_in_strips(const FloatRows& rows, std::int64_t step, const float* factors,
                    float* __restrict result, std::int64_t stride) {
  for (std::int64_t row = 0; row < rows.count; ++row) {
    const float* const values = rows.data + row * rows.stride;
    const float factor = factors[row];
    float* strip = result + row * kStripWidth;
    const auto copy_vectors = [&](auto tag, std::int64_t column, std::size_t begin,
                                  std::size_t end) HWY_ATTR {
      for (std::size_t i = begin; i < end; i += hn::MaxLanes(tag)) {
        hn::StoreU(hn::Mul(hn::LoadU(tag, values + column + i), hn::Set(tag, factor)), tag,
                   strip + i);
      }
    };
    std::int64_t column = 0;
    if (step == 1) {
      fetch_later_row(rows, row);
      for (; column + kStripWidth <= rows.width; column += kStripWidth, strip += stride) {
        copy_vectors(hn::CappedTag<float, 4>(), column, 0, 4);
        copy_vectors(hn::CappedTag<float, 2>(), column, 4, kStripWidth);
      }
    }
    for (; column < rows.width; column += kStripWidth, strip += stride) {
      for (std::int64_t i = 0; i < kStripWidth && column + i < rows.width; ++i) {
        strip[i] = values[(column + i) * step] * factor;
      }
    }
  }
}

void write_sum_of_shifts(const float* values, Offsets shifts, std::int64_t count,
                         float* __restrict result) {
  for (std::int64_t column = 0; column < count; column += kLanes) {
    Vector sum = hn::Zero(Floats());
    for (const std::int64_t shift : shifts) {
      sum = hn::Add(sum, hn::LoadU(Floats(), values + shift + column));
    }
    hn::StoreU(sum, Floats(), result + column);
  }
}

void add_weighted_rows(const FloatRows& rows, const float* weights, float* __restrict sum) {
  std::int64_t row = 0;
  for (; row + 4 <= rows.count; row += 4) {
    const float* const values = rows.data + row * rows.stride;
    const float* const factors = weights + row;
    for (std::int64_t i = 0; i < rows.width; ++i) {
      sum[i] += factors[0] * values[i] + factors[1] * values[rows.stride + i] +
                factors[2] * values[2 * rows.stride + i] + factors[3] * values[3 * rows.stride + i];
    }
  }
  for (; row < rows.count; ++row) {
    for (std::int64_t i = 0; i < rows.width; ++i) {
      sum[i] += weights[row] * rows.data[row * rows.stride + i];
    }
  }
}

}  // namespace
}  // namespace shoal::clipping::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace shoal::clipping {

HWY_EXPORT(copy_matrix);
HWY_EXPORT(copy_gathered);
HWY_EXPORT(copy_in_strips);
HWY_EXPORT(write_sum_of_shifts);
HWY_EXPORT(add_weighted_rows);

void copy_matrix(const FloatRows& rows, std::int64_t step, float* result, std::int64_t stride) {
  HWY_DYNAMIC_DISPATCH(copy_matrix)(rows, step, result, stride);
}

void copy_gathered(const Gathered& values, float* result, std::int64_t stride) {
  HWY_DYNAMIC_DISPATCH(copy_gathered)(values, result, stride);
}

void copy_in_strips(const FloatRows& rows, std::int64_t step, const float* factors, float* result,
                    std::int64_t stride) {
  HWY_DYNAMIC_DISPATCH(copy_in_strips)(rows, step, factors, result, stride);
}

void write_sum_of_shifts(const float* values, Offsets shifts, std::int64_t count, float* result) {
  HWY_DYNAMIC_DISPATCH(write_sum_of_shifts)(values, shifts, count, result);
}

void add_weighted_rows(const FloatRows& rows, const float* weights, float* sum) {
  HWY_DYNAMIC_DISPATCH(add_weighted_rows)(rows, weights, sum);
}

}  // namespace shoal::clipping
#endif
