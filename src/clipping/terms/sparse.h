#pragma once

#include "src/clipping/backends/runs.h"
#include "src/clipping/graph/owners.h"
#include "src/clipping/terms/lookup.h"

namespace shoal::clipping {

// Entry e adds factors[e] times row sources[e] of some matrix to row table_rows[e] of the gradient
// of example owners[e], which may be nobody.
struct Entries {
  Owners::List owners;
  std::vector<std::int64_t> table_rows;
  std::vector<std::int64_t> sources;
  // Undefined for ones.
  at::Tensor factors;
};

// The gradients of a table, of which each example touches any number of rows. Its memory goes with
// the entries, and not with their width.
class SparseTerm final : public Term {
 public:
  // `sources` has rows of the table's width, in any shape.
  SparseTerm(const Entries& entries, const at::Tensor& sources, Shape table, std::int64_t examples);

  Shape shape() const override { return table_; }
  at::Tensor dense(const Backend& backend, std::int64_t first, std::int64_t count,
                   at::ScalarType type) const override;
  void add_squared_norms(NormTally& tally) override;
  SumsOfProducts inner_products_with(const Backend& backend, const at::Tensor& direction,
                                     std::int64_t examples) const override;
  void add_weighted(const Backend& backend, const at::Tensor& target,
                    const Weights* weights) const override;
  void erase(const at::Tensor& examples) override;
  void scale(const Backend& backend, const at::Tensor& weights) override;

  const Entries& entries() const { return entries_; }
  const at::Tensor& sources() const { return sources_; }
  std::int64_t examples() const { return examples_; }
  // [entries, width]: what each adds.
  at::Tensor rows() const;
  at::Tensor table_rows() const { return on_device(entries_.table_rows); }

 private:
  at::Tensor on_device(const std::vector<std::int64_t>& values) const;
  // Sums the entries of `given` that add to the same row of one gradient.
  void merge(const Entries& given);

  Shape table_;
  std::int64_t examples_;
  // Sorted by table row. No two have the same row and owner, so their squared norms add up.
  Entries entries_;
  at::Tensor sources_;
  at::Tensor owners_;
};

TermPtr sparse_term(const Entries& entries, const at::Tensor& sources, const Shape& table,
                    std::int64_t examples);
TermPtr as_ragged(const LookupTerm& lookup);
// The sum of terms of one shape.
TermPtr joined(const std::vector<const SparseTerm*>& terms);

}  // namespace shoal::clipping
