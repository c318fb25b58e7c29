#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <span>
#include <vector>

namespace shoal::clipping {

// Some examples whose numbers of rows are close, so that padding them wastes little.
struct Bucket {
  std::vector<std::int64_t> examples;
  // [examples, longest]: the number of each row, and whether it is only padding.
  at::Tensor rows;
  at::Tensor is_padding;

  // [examples, longest, ...], with zeros as padding.
  at::Tensor padded(const at::Tensor& all_rows) const;
  // Writes `values`, which have the bucket's examples along `dim`, to their places in `all`.
  void place(const at::Tensor& values, std::int64_t dim, const at::Tensor& all) const;
};

// Rows that are sorted by example, each of which has any number of them.
class Runs {
 public:
  // `starts` has one more entry than there are examples.
  explicit Runs(std::vector<std::int64_t> starts) : starts_(std::move(starts)) {}
  static Runs even(std::int64_t examples, std::int64_t rows_each);

  std::int64_t examples() const { return std::ssize(starts_) - 1; }
  std::int64_t rows() const { return starts_.back(); }
  std::int64_t start(std::int64_t example) const { return starts_[example]; }
  std::int64_t length(std::int64_t example) const { return start(example + 1) - start(example); }
  bool are_even() const;

  // For the same rows, cut into this many each.
  Runs times(std::int64_t parts) const;
  // These examples alone, and their part of `all_rows`.
  Runs only(std::int64_t first, std::int64_t count) const;
  at::Tensor rows_of(const at::Tensor& all_rows, std::int64_t first, std::int64_t count) const;

  std::vector<std::int32_t> owners() const;
  at::Tensor owners_on(at::Device device) const;

  // Together they have each example that has a row.
  std::vector<Bucket> buckets(at::Device device) const;
  Bucket bucket(std::vector<std::int64_t> examples, at::Device device) const;

 private:
  std::vector<std::int64_t> starts_;
};

// Sorts rows by their owners. It keeps each owner's in order, and drops those with a negative one.
class RowSorter {
 public:
  RowSorter(std::span<const std::int32_t> owners, std::int64_t examples, at::Device device);

  const Runs& runs() const { return runs_; }
  // It copies only if it must.
  at::Tensor sorted(const at::Tensor& rows) const;

 private:
  Runs runs_;
  // Undefined if the rows are in order.
  at::Tensor order_;
};

}  // namespace shoal::clipping
