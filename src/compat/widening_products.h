#pragma once

// Matrix products of 16-bit operands with a float32 result, which LibTorch's CPU has no operator
// for.

#include <cstdint>

namespace shoal::compat {

// Gives the overloads of mm, bmm and addmm that take `out_dtype` a slow kernel for the CPU, for the
// rest of the process, where they have none. They are as strict about types as CUDA's.
void add_widening_products_to_cpu();

// Whether the processor has bf16 instructions, and multiply_tile() can use them.
bool has_bfloat16_tiles();

// result = left @ right, or += with `add`. oneDNN generates and keeps code for each set of sizes.
struct TileProduct {
  std::int64_t rows;
  std::int64_t columns;
  // Even.
  std::int64_t inner;
  // Rows of bf16.
  const std::uint16_t* left;
  std::int64_t left_stride;
  // Each word holds one column's values from two neighbouring rows.
  const std::uint32_t* right;
  std::int64_t right_stride;
  float* result;
  std::int64_t result_stride;
  bool add;
};
void multiply_tile(const TileProduct& tile);
// Frees the processor's tile registers. A thread calls it after its last tile.
void end_tiles();

}  // namespace shoal::compat
