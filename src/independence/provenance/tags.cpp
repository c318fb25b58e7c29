#include "src/independence/provenance/tags.h"

#include <c10/util/Exception.h>
#include <c10/util/accumulate.h>

#include <algorithm>
#include <numeric>

namespace shoal::provenance {
namespace {

// Only tags that vary along different dimensions, and so mix, make an array this large.
constexpr std::int64_t kMostJoinedTags = std::int64_t{1} << 24;

}  // namespace

Tags::Tags(Shape sizes, Values values) : sizes_(std::move(sizes)), values_(std::move(values)) {
  TORCH_CHECK(c10::multiply_integers(sizes_) == std::ssize(values_));
  // A tensor without elements has nothing to tag.
  if (values_.empty()) {
    std::ranges::fill(sizes_, 1);
    values_.emplace_back();
  }
}

Tags Tags::numbered(Tag::Kind kind, std::int64_t count, std::int64_t dim, std::int64_t rank) {
  Shape sizes(rank, 1);
  sizes[dim] = count;
  Values values(count);
  for (std::int64_t i = 0; i < count; ++i) {
    values[i] = {kind, i};
  }
  return {std::move(sizes), std::move(values)};
}

bool Tags::broadcasts_to(at::IntArrayRef shape) const {
  for (std::int64_t back = 1; back <= rank(); ++back) {
    const std::int64_t size = sizes_[rank() - back];
    if (size != 1 && (back > std::ssize(shape) || size != shape[shape.size() - back])) {
      return false;
    }
  }
  return true;
}

bool Tags::has_several_records() const {
  const auto* first = std::ranges::find_if(values_, &Tag::is_private);
  return std::any_of(first, values_.end(),
                     [&](Tag tag) { return tag.is_private() && tag != *first; });
}

Shape Tags::strides() const {
  Shape strides(rank());
  std::int64_t stride = 1;
  for (std::int64_t dim = rank() - 1; dim >= 0; stride *= sizes_[dim--]) {
    strides[dim] = varies_along(dim) ? stride : 0;
  }
  return strides;
}

Tags Tags::with_rank(std::int64_t rank) const {
  Shape sizes(rank, 1);
  const std::int64_t kept = std::min(rank, this->rank());
  std::copy_n(sizes_.end() - kept, kept, sizes.end() - kept);
  return {std::move(sizes), values_};
}

Tags Tags::leading_in(std::int64_t rank) const {
  Shape sizes = sizes_;
  sizes.resize(rank, 1);
  return {std::move(sizes), values_};
}

Tags Tags::unsqueezed(std::int64_t dim) const {
  TORCH_CHECK(dim >= 0 && dim <= rank());
  Shape sizes = sizes_;
  sizes.insert(sizes.begin() + dim, 1);
  return {std::move(sizes), values_};
}

Tags Tags::squeezed(at::IntArrayRef dims) const {
  Shape sizes;
  for (std::int64_t dim = 0; dim < rank(); ++dim) {
    if (std::ranges::find(dims, dim) == dims.end()) {
      sizes.push_back(sizes_[dim]);
    }
  }
  return {std::move(sizes), values_};
}

Tags Tags::expanded(at::IntArrayRef sizes) const {
  TORCH_CHECK(broadcasts_to(sizes));
  const Shape strides = with_rank(std::ssize(sizes)).strides();
  Values values;
  values.reserve(c10::multiply_integers(sizes));
  for_each_offset(sizes, strides, strides,
                  [&](std::int64_t at, std::int64_t) { values.push_back(values_[at]); });
  return {Shape(sizes), std::move(values)};
}

template <typename Merge>
bool Tags::try_reducing(std::int64_t dim, const Merge& merge) {
  const std::int64_t length = sizes_[dim];
  const std::int64_t inner = c10::multiply_integers(at::IntArrayRef(sizes_).slice(dim + 1));
  Values values;
  for (std::int64_t start = 0; start < std::ssize(values_); start += length * inner) {
    for (std::int64_t first = start; first < start + inner; ++first) {
      Tag tag = values_[first];
      for (std::int64_t i = 1; i < length; ++i) {
        if (const Tag next = values_[first + i * inner]; next != tag && !merge(tag, next)) {
          return false;
        }
      }
      values.push_back(tag);
    }
  }
  sizes_[dim] = 1;
  values_ = std::move(values);
  return true;
}

Tags Tags::reduced(at::IntArrayRef dims, Join& join) const {
  Tags result = *this;
  for (const std::int64_t dim : dims) {
    TORCH_CHECK(dim >= 0 && dim < rank());
    if (result.varies_along(dim)) {
      result.try_reducing(dim, [&](Tag& tag, Tag next) {
        tag = join(tag, next);
        return true;
      });
    }
  }
  return result;
}

Tags Tags::reduced_from(std::int64_t first, Join& join) const {
  Shape dims(std::max<std::int64_t>(rank() - first, 0));
  std::iota(dims.begin(), dims.end(), first);
  return reduced(dims, join);
}

Tag Tags::joined(Join& join) const {
  return std::accumulate(values_.begin(), values_.end(), Tag(), std::ref(join));
}

Tags Tags::simplified() const {
  Tags result = *this;
  for (std::int64_t dim = rank() - 1; dim >= 0; --dim) {
    if (result.varies_along(dim)) {
      result.try_reducing(dim, [](Tag&, Tag) { return false; });
    }
  }
  return result;
}

Tags Tags::coarsened(bool only_one_record) const {
  Tags result = simplified();
  if (result.is_uniform() || !(only_one_record || result.has_several_records())) {
    return result;
  }
  const auto absorb_public = [](Tag& tag, Tag next) {
    const bool one_is_public = tag.is_public() || next.is_public();
    tag = tag.is_public() ? next : tag;
    return one_is_public && tag.kind() == Tag::record;
  };
  for (std::int64_t dim = rank() - 1; dim >= 0; --dim) {
    if (result.varies_along(dim)) {
      result.try_reducing(dim, absorb_public);
    }
  }
  return result;
}

Tags joined(const Tags& first, const Tags& second, Join& join) {
  const std::int64_t rank = std::max(first.rank(), second.rank());
  const Tags left = first.with_rank(rank);
  const Tags right = second.with_rank(rank);
  Shape sizes(rank);
  std::ranges::transform(left.sizes(), right.sizes(), sizes.begin(), std::ranges::max);
  TORCH_CHECK(left.broadcasts_to(sizes) && right.broadcasts_to(sizes));
  const std::int64_t count = c10::multiply_integers(sizes);
  if (count > std::max({kMostJoinedTags, std::ssize(left.values()), std::ssize(right.values())})) {
    return Tags(join(left.joined(join), right.joined(join))).with_rank(rank);
  }
  Tags::Values values;
  values.reserve(count);
  for_each_offset(sizes, left.strides(), right.strides(), [&](std::int64_t at, std::int64_t other) {
    values.push_back(join(left.values()[at], right.values()[other]));
  });
  return {std::move(sizes), std::move(values)};
}

}  // namespace shoal::provenance
