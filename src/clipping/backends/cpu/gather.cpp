#include "src/clipping/backends/cpu/gather.h"

#include <ATen/ATen.h>

#include <cstring>
#include <vector>

namespace shoal::clipping {
namespace {

using ByteOffsets = std::vector<std::int64_t>;

// Where the elements of dimensions [first, last) of `view` lie, in row-major order.
ByteOffsets offsets_of(const at::Tensor& view, std::int64_t first, std::int64_t last) {
  ByteOffsets offsets{0};
  for (std::int64_t dim = first; dim < last; ++dim) {
    const std::int64_t size = view.size(dim);
    const std::int64_t step = view.stride(dim) * view.element_size();
    ByteOffsets finer(offsets.size() * size);
    for (std::size_t i = 0; i < offsets.size(); ++i) {
      for (std::int64_t k = 0; k < size; ++k) {
        finer[i * size + k] = offsets[i] + k * step;
      }
    }
    offsets = std::move(finer);
  }
  return offsets;
}

// The bytes that can be moved at once along `dim`: a power of two that divides its length.
std::int64_t piece_bytes(const at::Tensor& view, std::int64_t dim) {
  const std::int64_t run = (view.stride(dim) == 1 ? view.size(dim) : 1) * view.element_size();
  return std::min<std::int64_t>(run & -run, 64);
}

template <std::int64_t Bytes>
void copy_pieces(const at::Tensor& view, const ByteOffsets& outer, const ByteOffsets& inner,
                 const at::Tensor& result) {
  const std::size_t step = Bytes / view.element_size();
  const std::int64_t* const pieces = inner.data();
  const std::size_t count = inner.size();
  auto* target = static_cast<char*>(result.mutable_data_ptr());
  for (std::int64_t matrix = 0; matrix < view.size(0); ++matrix) {
    const char* const source = static_cast<const char*>(view.const_data_ptr()) +
                               matrix * view.stride(0) * view.element_size();
    for (const std::int64_t line : outer) {
      for (std::size_t i = 0; i < count; i += step, target += Bytes) {
        std::memcpy(target, source + line + pieces[i], Bytes);
      }
    }
  }
}

}  // namespace

at::Tensor gather_on_cpu(const at::Tensor& view, std::int64_t row_dims, bool by_columns) {
  if (view.is_contiguous() && !by_columns) {
    return view.flatten(1, row_dims).flatten(2);
  }
  ByteOffsets outer = offsets_of(view, 1, row_dims + 1);
  ByteOffsets inner = offsets_of(view, row_dims + 1, view.dim());
  const std::int64_t along_row = piece_bytes(view, view.dim() - 1);
  const std::int64_t along_column = piece_bytes(view, row_dims);
  by_columns = by_columns || along_column > along_row;
  if (by_columns) {
    std::swap(outer, inner);
  }
  const at::Tensor result =
      at::empty({view.size(0), std::ssize(outer), std::ssize(inner)}, view.options());
  switch (by_columns ? along_column : along_row) {
    case 64:
      copy_pieces<64>(view, outer, inner, result);
      break;
    case 32:
      copy_pieces<32>(view, outer, inner, result);
      break;
    case 16:
      copy_pieces<16>(view, outer, inner, result);
      break;
    case 8:
      copy_pieces<8>(view, outer, inner, result);
      break;
    case 4:
      copy_pieces<4>(view, outer, inner, result);
      break;
    default:
      return view.flatten(1, row_dims).flatten(2);
  }
  return by_columns ? result.mT() : result;
}

}  // namespace shoal::clipping
