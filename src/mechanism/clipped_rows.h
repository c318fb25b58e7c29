#pragma once

#include <ATen/core/Tensor.h>

#include <string>

// Flat clipping of vectors that records hand over whole, one in each row of a matrix.
namespace shoal::detail {

// A row that is not finite counts as zero.
void add_clipped_rows(const at::Tensor& rows, double clip_norm, const at::Tensor& sum);

// For the ledger.
std::string describe_row_clipping(double clip_norm);

}  // namespace shoal::detail
