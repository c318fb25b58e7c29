#include "src/clipping/terms/lookup.h"

#include <ATen/ATen.h>

namespace shoal::clipping {
namespace {

// [B, size, ...]: for each example, its `rows` summed at its `places`.
at::Tensor sum_rows_at(const at::Tensor& places, const at::Tensor& rows, std::int64_t size) {
  Shape shape(rows.sizes());
  shape[1] = size;
  const at::Tensor sums = at::zeros(shape, rows.options());
  const at::Tensor starts = at::arange(0, rows.size(0) * size, size, places.options());
  sums.flatten(0, 1).index_add_(0, (places + starts.unsqueeze(1)).flatten(), rows.flatten(0, 1));
  return sums;
}

}  // namespace

LookupTerm::LookupTerm(const at::Tensor& indices, const at::Tensor& rows, Shape table,
                       std::int64_t padding)
    : table_(std::move(table)), indices_(indices.to(at::kLong).contiguous()) {
  const std::int64_t tokens = indices.size(1);
  const at::Tensor wide = rows.to(wide_type(rows));
  if (table_[0] <= tokens) {
    rows_ = sum_rows_at(indices_, wide, table_[0]);
    indices_ = at::arange(table_[0], indices_.options()).expand({indices.size(0), -1});
  } else {
    const at::Tensor sorted = std::get<0>(indices_.sort(1));
    rows_ = sum_rows_at(at::searchsorted(sorted, indices_), wide, tokens);
    indices_ = sorted;
  }
  if (padding >= 0) {
    rows_.view({indices.size(0), indices_.size(1), -1})
        .masked_fill_((indices_ == padding).unsqueeze(2), 0);
  }
}

at::Tensor LookupTerm::dense(const Backend& /*backend*/, std::int64_t first, std::int64_t count,
                             at::ScalarType type) const {
  return sum_rows_at(indices_.narrow(0, first, count), rows_.narrow(0, first, count).to(type),
                     table_[0]);
}

SumsOfProducts LookupTerm::inner_products_with(const Backend& backend, const at::Tensor& direction,
                                               std::int64_t examples) const {
  const at::Tensor picked = direction.index_select(0, indices_.flatten()).view({examples, 1, -1});
  return {backend.sums_of_products(rows_.to(picked.scalar_type()).reshape(picked.sizes()), picked),
          kRowNormError};
}

void LookupTerm::add_weighted(const Backend& /*backend*/, const at::Tensor& target,
                              const Weights* weights) const {
  const at::Tensor rows = rows_.to(target.scalar_type());
  const at::Tensor scaled = weights == nullptr ? rows : rows * per_example(weights->values(), rows);
  target.index_add_(0, indices_.flatten(), scaled.flatten(0, 1));
}

void LookupTerm::erase(const at::Tensor& examples) {
  rows_.index_fill_(0, examples, 0);
}

TermPtr joined(const std::vector<const LookupTerm*>& terms) {
  Tensors indices;
  Tensors rows;
  for (const LookupTerm* term : terms) {
    indices.push_back(term->indices());
    rows.push_back(term->rows());
  }
  return lookup_term(at::cat(indices, 1), at::cat(rows, 1), terms[0]->shape(), /*padding=*/-1);
}

TermPtr lookup_term(const at::Tensor& indices, const at::Tensor& rows, const Shape& table,
                    std::int64_t padding) {
  const at::Tensor tokens = indices.reshape({indices.size(0), -1});
  Shape shape(tokens.sizes());
  shape.append(table.begin() + 1, table.end());
  return std::make_shared<LookupTerm>(tokens, rows.reshape(shape), table, padding);
}

}  // namespace shoal::clipping
