#include "src/clipping/backends/runs.h"

#include <ATen/ATen.h>

#include <algorithm>
#include <bit>
#include <map>
#include <numeric>

#include "src/clipping/types.h"
#include "src/compat/device.h"

namespace shoal::clipping {
namespace {

std::vector<std::int64_t> starts_of(std::span<const std::int32_t> owners, std::int64_t examples) {
  std::vector<std::int64_t> starts(examples + 1);
  for (const std::int32_t owner : owners) {
    starts[owner + 1] += owner < 0 ? 0 : 1;
  }
  std::partial_sum(starts.begin(), starts.end(), starts.begin());
  return starts;
}

}  // namespace

at::Tensor Bucket::padded(const at::Tensor& all_rows) const {
  Shape shape(rows.sizes());
  shape.resize(all_rows.dim() + 1, 1);
  return all_rows.index_select(0, rows.flatten())
      .unflatten(0, rows.sizes())
      .masked_fill_(is_padding.view(shape), 0);
}

void Bucket::place(const at::Tensor& values, std::int64_t dim, const at::Tensor& all) const {
  all.index_copy_(dim, compat::sent_to(all.device(), at::tensor(examples)), values);
}

Runs Runs::even(std::int64_t examples, std::int64_t rows_each) {
  std::vector<std::int64_t> starts(examples + 1);
  std::iota(starts.begin(), starts.end(), 0);
  return Runs(std::move(starts)).times(rows_each);
}

bool Runs::are_even() const {
  for (std::int64_t example = 1; example < examples(); ++example) {
    if (length(example) != length(0)) {
      return false;
    }
  }
  return true;
}

Runs Runs::times(std::int64_t parts) const {
  Runs finer = *this;
  for (std::int64_t& start : finer.starts_) {
    start *= parts;
  }
  return finer;
}

Runs Runs::only(std::int64_t first, std::int64_t count) const {
  std::vector<std::int64_t> starts(count + 1);
  for (std::int64_t i = 0; i <= count; ++i) {
    starts[i] = start(first + i) - start(first);
  }
  return Runs(std::move(starts));
}

at::Tensor Runs::rows_of(const at::Tensor& all_rows, std::int64_t first, std::int64_t count) const {
  return all_rows.slice(0, start(first), start(first + count));
}

std::vector<std::int32_t> Runs::owners() const {
  std::vector<std::int32_t> owners;
  owners.reserve(rows());
  for (std::int32_t example = 0; example < examples(); ++example) {
    owners.insert(owners.end(), length(example), example);
  }
  return owners;
}

at::Tensor Runs::owners_on(at::Device device) const {
  return compat::sent_to(device, at::tensor(owners(), at::kLong));
}

std::vector<Bucket> Runs::buckets(at::Device device) const {
  // Squared lengths within a factor of two.
  std::map<std::uint64_t, std::vector<std::int64_t>> alike;
  for (std::int64_t example = 0; example < examples(); ++example) {
    if (const auto count = static_cast<std::uint64_t>(length(example)); count != 0) {
      alike[std::bit_ceil(count * count)].push_back(example);
    }
  }
  std::vector<Bucket> buckets;
  buckets.reserve(alike.size());
  for (auto& [size, examples] : alike) {
    buckets.push_back(bucket(std::move(examples), device));
  }
  return buckets;
}

Bucket Runs::bucket(std::vector<std::int64_t> examples, at::Device device) const {
  std::int64_t longest = 1;
  for (const std::int64_t example : examples) {
    longest = std::max(longest, length(example));
  }
  std::vector<std::int64_t> rows(examples.size() * longest, -1);
  for (std::int64_t i = 0; i < std::ssize(examples); ++i) {
    const auto first = rows.begin() + i * longest;
    std::iota(first, first + length(examples[i]), start(examples[i]));
  }
  const at::Tensor places = compat::sent_to(device, at::tensor(rows).view({-1, longest}));
  return {std::move(examples), places.clamp_min(0), places < 0};
}

RowSorter::RowSorter(std::span<const std::int32_t> owners, std::int64_t examples, at::Device device)
    : runs_(starts_of(owners, examples)) {
  if (runs_.rows() == std::ssize(owners) && std::ranges::is_sorted(owners)) {
    return;
  }
  std::vector<std::int64_t> order(runs_.rows());
  std::vector<std::int64_t> placed(examples);
  for (std::int64_t row = 0; row < std::ssize(owners); ++row) {
    if (const std::int32_t owner = owners[row]; owner >= 0) {
      order[runs_.start(owner) + placed[owner]++] = row;
    }
  }
  order_ = compat::sent_to(device, at::tensor(order, at::kLong));
}

at::Tensor RowSorter::sorted(const at::Tensor& rows) const {
  return order_.defined() ? rows.index_select(0, order_) : rows;
}

}  // namespace shoal::clipping
