#include "src/independence/provenance/pattern.h"

#include <c10/util/accumulate.h>

#include <algorithm>
#include <numeric>

#include "src/compat/memory.h"
#include "src/compat/sparse.h"

namespace shoal::provenance {
namespace {

// Past these, tags are joined rather than kept apart.
constexpr std::int64_t kMostTagsOfWhole = std::int64_t{1} << 24;
constexpr std::int64_t kMostExactTagsOfPart = std::int64_t{1} << 16;

}  // namespace

// In bytes.
struct Pattern::View {
  explicit View(const at::Tensor& tensor)
      : sizes(tensor.sizes()),
        strides(tensor.strides()),
        element(tensor.element_size()),
        offset(tensor.storage_offset() * element),
        bytes(static_cast<std::int64_t>(tensor.storage().nbytes())) {
    for (std::int64_t dim = 0; dim < tensor.dim(); ++dim) {
      strides[dim] *= element;
      if (sizes[dim] > 1) {
        order.push_back(dim);
      }
    }
    std::ranges::sort(order, {}, [&](std::int64_t dim) { return strides[dim]; });
  }

  // The bytes from the first to the last of an element and its neighbours along `dims`.
  std::int64_t reach(at::IntArrayRef dims) const {
    std::int64_t reach = element;
    for (const std::int64_t dim : dims) {
      reach += (sizes[dim] - 1) * strides[dim];
    }
    return reach;
  }
  // Size 1 but along `dims`.
  Shape only(at::IntArrayRef dims) const {
    Shape kept(sizes.size(), 1);
    for (const std::int64_t dim : dims) {
      kept[dim] = sizes[dim];
    }
    return kept;
  }
  std::int64_t common_divisor(std::int64_t divisor, at::IntArrayRef dims) const {
    for (const std::int64_t dim : dims) {
      divisor = std::gcd(divisor, strides[dim]);
    }
    return divisor;
  }

  Shape sizes;
  Shape strides;
  std::int64_t element;
  std::int64_t offset;
  std::int64_t bytes;
  // The dimensions of several elements, by rising stride.
  Shape order;
};

Tags Pattern::read(const at::Tensor& tensor, Join& join) const {
  const auto all = [&] { return Tags({std::ssize(tags_)}, tags_).joined(join); };
  if (compat::is_sparse(tensor) && std::ssize(tags_) == tensor.size(0)) {
    return Tags({tensor.size(0)}, tags_).leading_in(tensor.dim());
  }
  if (tags_.size() == 1 || !compat::is_plainly_strided(tensor)) {
    return Tags(all()).with_rank(tensor.dim());
  }
  if (tensor.numel() == 0) {
    return Tags().with_rank(tensor.dim());
  }
  const View view(tensor);
  const std::int64_t period = block_ * std::ssize(tags_);
  Shape moving;
  std::ranges::copy_if(view.order, std::back_inserter(moving),
                       [&](std::int64_t dim) { return view.strides[dim] % period != 0; });

  // The tags cannot vary along the innermost dimensions that together stay within one block.
  for (std::int64_t inner = std::ssize(moving); inner >= 0; --inner) {
    const at::IntArrayRef outer = at::IntArrayRef(moving).slice(inner);
    const std::int64_t room = view.common_divisor(block_, outer);
    if (view.offset % room + view.reach(at::IntArrayRef(moving).slice(0, inner)) > room) {
      continue;
    }
    Shape sizes = view.only(outer);
    Tags::Values values;
    values.reserve(c10::multiply_integers(sizes));
    for_each_offset(sizes, view.strides, view.strides, [&](std::int64_t at, std::int64_t) {
      values.push_back(tags_[(view.offset + at) % period / block_]);
    });
    return Tags(std::move(sizes), std::move(values)).simplified();
  }
  // One element spans several blocks, as the memory is viewed as a wider type.
  return Tags(all()).with_rank(tensor.dim());
}

void Pattern::write(const at::Tensor& tensor, const Tags& tags, Join& join) {
  if (compat::is_sparse(tensor)) {
    tags_ = tags.with_rank(tensor.dim()).reduced_from(1, join).values();
    return;
  }
  if (!compat::is_plainly_strided(tensor)) {
    tags_ = {tags.joined(join)};
    return;
  }
  if (tensor.numel() == 0) {
    return;
  }
  const View view(tensor);
  if (tensor.is_non_overlapping_and_dense() && tensor.numel() * view.element == view.bytes) {
    write_whole(view, tags.with_rank(tensor.dim()), join);
  } else {
    write_part(view, tags.with_rank(tensor.dim()), join);
  }
}

void Pattern::write_whole(const View& view, Tags tags, Join& join) {
  // The dimensions from the innermost along which the tags vary to the outermost.
  at::IntArrayRef span = view.order;
  while (!span.empty()) {
    if (!tags.varies_along(span.back())) {
      span = span.slice(0, span.size() - 1);
    } else if (!tags.varies_along(span.front())) {
      span = span.slice(1);
    } else if (span.size() > 1 && c10::multiply_integers(view.only(span)) > kMostTagsOfWhole) {
      tags = tags.reduced(span.slice(0, 1), join);
    } else {
      break;
    }
  }
  block_ = span.empty() ? 1 : view.strides[span.front()];
  const Shape sizes = view.only(span);
  tags_.assign(c10::multiply_integers(sizes), Tag());
  for_each_offset(sizes, view.strides, tags.strides(), [&](std::int64_t at, std::int64_t tag) {
    tags_[at / block_] = tags.values()[tag];
  });

  // Rows of [examples * tokens, width] come in runs, each of which becomes one block.
  std::int64_t run = std::ssize(tags_);
  for (std::int64_t i = 1; i < std::ssize(tags_) && run > 1; ++i) {
    run = tags_[i] == tags_[i - 1] ? run : std::gcd(run, i);
  }
  if (run > 1) {
    for (std::int64_t i = 0; i * run < std::ssize(tags_); ++i) {
      tags_[i] = tags_[i * run];
    }
    tags_.resize(tags_.size() / run);
    block_ *= run;
  }
}

void Pattern::write_part(const View& view, const Tags& tags, Join& join) {
  // The innermost dimensions that make one stretch of memory with one tag.
  std::size_t inner = 0;
  const at::IntArrayRef order = view.order;
  while (inner < order.size() && !tags.varies_along(order[inner]) &&
         view.strides[order[inner]] == view.reach(order.slice(0, inner))) {
    ++inner;
  }
  const std::int64_t earlier_block = tags_.size() == 1 ? 0 : block_;
  std::int64_t block = view.common_divisor(
      std::gcd(std::gcd(earlier_block, view.offset), view.reach(order.slice(0, inner))),
      order.slice(inner));

  // A write to a few columns of large rows would take a tag for each element. The rows are then
  // tagged as wholes, and keep what they had too.
  bool replaces = true;
  if (view.bytes / block > kMostExactTagsOfPart && !tags.is_uniform()) {
    for (inner = 0; !tags.varies_along(order[inner]);) {
      ++inner;
    }
    block = view.common_divisor(earlier_block, order.slice(inner));
    block = block == 0 ? view.element : block;
    replaces = false;
  }
  // Elements that share their memory share their tags.
  for (std::size_t at = 0; at < order.size(); ++at) {
    replaces = replaces && view.strides[order[at]] >= view.reach(order.slice(0, at));
  }

  refine(block, view.bytes);
  const std::int64_t reach = view.reach(order.slice(0, inner));
  for_each_offset(view.only(order.slice(inner)), view.strides, tags.strides(),
                  [&](std::int64_t at, std::int64_t index) {
                    const Tag tag = tags.values()[index];
                    const std::int64_t start = view.offset + at;
                    for (std::int64_t i = start / block_; i * block_ < start + reach; ++i) {
                      tags_[i] = replaces ? tag : join(tags_[i], tag);
                    }
                  });
}

void Pattern::refine(std::int64_t block, std::int64_t bytes) {
  const std::int64_t count = (bytes + block - 1) / block;
  if (block == block_ && count == std::ssize(tags_)) {
    return;
  }
  Tags::Values tags(count, tags_[0]);
  for (std::int64_t i = 0; tags_.size() > 1 && i < count; ++i) {
    tags[i] = tags_[i * block / block_ % std::ssize(tags_)];
  }
  block_ = block;
  tags_ = std::move(tags);
}

}  // namespace shoal::provenance
