#pragma once

#include <ATen/core/DimVector.h>
#include <c10/util/ArrayRef.h>
#include <c10/util/SmallVector.h>

#include <cstdint>

#include "src/independence/provenance/tag.h"

namespace shoal::provenance {

using Shape = at::DimVector;

// Calls visit(first offset, second offset) for each index of `sizes`, in row-major order.
template <typename Visit>
void for_each_offset(at::IntArrayRef sizes, at::IntArrayRef first_strides,
                     at::IntArrayRef second_strides, const Visit& visit, std::int64_t first = 0,
                     std::int64_t second = 0) {
  while (!sizes.empty() && sizes.back() == 1) {
    sizes = sizes.slice(0, sizes.size() - 1);
  }
  if (sizes.empty()) {
    visit(first, second);
    return;
  }
  for (std::int64_t i = 0; i < sizes[0]; ++i) {
    if (sizes.size() == 1) {
      visit(first, second);
    } else {
      for_each_offset(sizes.slice(1), first_strides.slice(1), second_strides.slice(1), visit, first,
                      second);
    }
    first += first_strides[0];
    second += second_strides[0];
  }
}

// The tags of a tensor's elements, as an array that broadcasts to its shape. A dimension along
// which they do not vary has size 1, so most tensors have one tag for each example.
class Tags {
 public:
  using Values = c10::SmallVector<Tag, 4>;

  Tags(Tag tag = {}) : values_{tag} {}
  // `values` are in row-major order.
  Tags(Shape sizes, Values values);
  // Tags of `kind`, numbered from 0 along dimension `dim` of a tensor with `rank` dimensions.
  static Tags numbered(Tag::Kind kind, std::int64_t count, std::int64_t dim, std::int64_t rank);

  const Shape& sizes() const { return sizes_; }
  std::int64_t rank() const { return std::ssize(sizes_); }
  const Values& values() const { return values_; }
  Values& values() { return values_; }
  bool is_uniform() const { return values_.size() == 1; }
  bool varies_along(std::int64_t dim) const { return sizes_[dim] != 1; }
  bool broadcasts_to(at::IntArrayRef shape) const;
  bool has_several_records() const;
  // Row-major, but 0 where the size is 1.
  Shape strides() const;

  // With dimensions of size 1 put in front, or behind.
  Tags with_rank(std::int64_t rank) const;
  Tags leading_in(std::int64_t rank) const;
  Tags unsqueezed(std::int64_t dim) const;
  // Without `dims`, along which they must not vary.
  Tags squeezed(at::IntArrayRef dims) const;
  Tags expanded(at::IntArrayRef sizes) const;
  // Joined along `dims`, which get size 1.
  Tags reduced(at::IntArrayRef dims, Join& join) const;
  // Joined along all dimensions from `first` on.
  Tags reduced_from(std::int64_t first, Join& join) const;
  Tag joined(Join& join) const;

  // The same tags, in the smallest array.
  Tags simplified() const;
  // Also gives public values, such as padding, to the record in whose row they lie. That is done
  // only where the rows are plain to see: where several records remain, or there is only one.
  Tags coarsened(bool only_one_record) const;

 private:
  // Changes nothing, and returns false, if `merge` refuses some pair of tags along `dim`.
  template <typename Merge>
  bool try_reducing(std::int64_t dim, const Merge& merge);

  Shape sizes_;
  Values values_;
};

// Element by element, with broadcasting.
Tags joined(const Tags& first, const Tags& second, Join& join);

}  // namespace shoal::provenance
