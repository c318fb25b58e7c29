#include "src/clipping/terms/sparse.h"

#include <ATen/ATen.h>

#include <algorithm>
#include <limits>
#include <numeric>

#include "src/compat/device.h"

namespace shoal::clipping {
namespace {

// Rows are formed this many values at a time.
constexpr std::int64_t kValuesOfRowsAtOnce = std::int64_t{1} << 22;
constexpr std::int64_t kMostRowsForEntry = 32;

// For each of `starts`, the sum of the rows that `picks` names from there on, times their factors.
at::Tensor sums_of_picked_rows(const at::Tensor& rows, const at::Tensor& picks,
                               const at::Tensor& starts, const at::Tensor& factors) {
  return std::get<0>(at::embedding_bag(rows, picks, starts, /*scale_grad_by_freq=*/false,
                                       /*mode=*/0, /*sparse=*/false, factors));
}

// Stably, by counting. The keys are below `bound`.
template <typename Key>
std::vector<std::int64_t> sorted_by(const std::vector<std::int64_t>& entries,
                                    const std::vector<Key>& keys, std::int64_t bound) {
  std::vector<std::int64_t> places(bound);
  for (const std::int64_t entry : entries) {
    ++places.at(keys[entry]);
  }
  std::exclusive_scan(places.begin(), places.end(), places.begin(), std::int64_t{0});
  std::vector<std::int64_t> sorted(entries.size());
  for (const std::int64_t entry : entries) {
    sorted[places[keys[entry]]++] = entry;
  }
  return sorted;
}

// The entries that have an owner, by table row and then by owner.
std::vector<std::int64_t> order_of(const Entries& entries, std::int64_t examples,
                                   std::int64_t table_rows) {
  std::vector<std::int64_t> order(entries.owners.size());
  std::iota(order.begin(), order.end(), 0);
  std::erase_if(order, [&](auto entry) { return entries.owners[entry] == Owners::kNobody; });
  order = sorted_by(order, entries.owners, examples);
  // Counting is several times faster, unless most of the table is unused.
  if (table_rows <= kMostRowsForEntry * std::ssize(order)) {
    return sorted_by(order, entries.table_rows, table_rows);
  }
  std::ranges::stable_sort(order, {}, [&](auto entry) { return entries.table_rows[entry]; });
  return order;
}

}  // namespace

SparseTerm::SparseTerm(const Entries& entries, const at::Tensor& sources, Shape table,
                       std::int64_t examples)
    : table_(std::move(table)),
      examples_(examples),
      sources_(sources.to(wide_type(sources))
                   .reshape({-1, c10::multiply_integers(table_) / table_[0]})
                   .contiguous()) {
  merge(entries);
  owners_ = on_device({entries_.owners.begin(), entries_.owners.end()});
}

at::Tensor SparseTerm::on_device(const std::vector<std::int64_t>& values) const {
  return compat::sent_to(sources_.device(), at::tensor(values, at::kLong));
}

void SparseTerm::merge(const Entries& given) {
  const std::vector<std::int64_t> order = order_of(given, examples_, table_[0]);
  const std::int64_t count = std::ssize(given.owners);
  // One more, of 1, is for the merged entries.
  const at::Tensor factors = at::ones({count + 1}, sources_.options());
  if (given.factors.defined()) {
    factors.narrow(0, 0, count).copy_(given.factors);
  }
  std::vector<std::int64_t> kept_factors;
  std::vector<std::int64_t> members;
  std::vector<std::int64_t> starts;
  for (auto first = order.begin(), last = first; first != order.end(); first = last) {
    last = std::find_if(first, order.end(), [&](std::int64_t entry) {
      return given.table_rows[entry] != given.table_rows[*first] ||
             given.owners[entry] != given.owners[*first];
    });
    const bool is_alone = last == first + 1;
    entries_.owners.push_back(given.owners[*first]);
    entries_.table_rows.push_back(given.table_rows[*first]);
    entries_.sources.push_back(is_alone ? given.sources[*first]
                                        : sources_.size(0) + std::ssize(starts));
    kept_factors.push_back(is_alone ? *first : count);
    if (!is_alone) {
      starts.push_back(std::ssize(members));
      members.insert(members.end(), first, last);
    }
  }
  entries_.factors = factors.index_select(0, on_device(kept_factors));
  if (starts.empty()) {
    return;
  }
  const at::Tensor of_members = factors.index_select(0, on_device(members));
  std::ranges::transform(members, members.begin(),
                         [&](auto entry) { return given.sources[entry]; });
  sources_ = at::cat(
      {sources_, sums_of_picked_rows(sources_, on_device(members), on_device(starts), of_members)});
}

at::Tensor SparseTerm::rows() const {
  return sources_.index_select(0, on_device(entries_.sources)).mul_(entries_.factors.unsqueeze(1));
}

at::Tensor SparseTerm::dense(const Backend& /*backend*/, std::int64_t first, std::int64_t count,
                             at::ScalarType type) const {
  std::vector<std::int64_t> chosen;
  std::vector<std::int64_t> sources;
  std::vector<std::int64_t> places;
  for (std::int64_t entry = 0; entry < std::ssize(entries_.owners); ++entry) {
    if (const auto example = entries_.owners[entry] - first; example >= 0 && example < count) {
      chosen.push_back(entry);
      sources.push_back(entries_.sources[entry]);
      places.push_back(example * table_[0] + entries_.table_rows[entry]);
    }
  }
  const at::Tensor rows = sources_.index_select(0, on_device(sources)).to(type) *
                          entries_.factors.index_select(0, on_device(chosen)).to(type).unsqueeze(1);
  return rows.new_zeros({count * table_[0], sources_.size(1)})
      .index_copy_(0, on_device(places), rows)
      .view(with_examples(count, table_));
}

// In double, as a factor may be huge where its source's square would underflow.
void SparseTerm::add_squared_norms(NormTally& tally) {
  const at::Tensor squares = at::linalg_vector_norm(sources_, 2, 1, /*keepdim=*/false, at::kDouble)
                                 .index_select(0, on_device(entries_.sources))
                                 .mul_(entries_.factors)
                                 .square_();
  tally.add_squares(squares.new_zeros({examples_}).index_add_(0, owners_, squares));
}

SumsOfProducts SparseTerm::inner_products_with(const Backend& backend, const at::Tensor& direction,
                                               std::int64_t examples) const {
  const at::Tensor sums = at::zeros({3, examples}, sources_.options().dtype(at::kDouble));
  const at::Tensor table = direction.reshape({table_[0], -1}).to(sources_.scalar_type());
  const at::Tensor places = table_rows();
  const at::Tensor picks = on_device(entries_.sources);
  const std::int64_t step = kValuesOfRowsAtOnce / sources_.size(1) + 1;
  for (std::int64_t start = 0; start < owners_.numel(); start += step) {
    const auto part = [&](const at::Tensor& all) { return all.slice(0, start, start + step); };
    const at::Tensor rows =
        sources_.index_select(0, part(picks)).mul_(part(entries_.factors).unsqueeze(1));
    sums.index_add_(1, part(owners_),
                    backend.sums_of_products(rows.unsqueeze(1),
                                             table.index_select(0, part(places)).unsqueeze(1)));
  }
  return {sums, kRowNormError};
}

void SparseTerm::add_weighted(const Backend& backend, const at::Tensor& target,
                              const Weights* weights) const {
  if (weights != nullptr) {
    SparseTerm weighted = *this;
    weighted.scale(backend, weights->values());
    weighted.add_weighted(backend, target, nullptr);
    return;
  }
  std::vector<std::int64_t> starts;
  std::vector<std::int64_t> places;
  for (std::int64_t entry = 0; entry < std::ssize(entries_.table_rows); ++entry) {
    if (places.empty() || places.back() != entries_.table_rows[entry]) {
      starts.push_back(entry);
      places.push_back(entries_.table_rows[entry]);
    }
  }
  if (places.empty()) {
    return;
  }
  const at::Tensor sums = sums_of_picked_rows(sources_, on_device(entries_.sources),
                                              on_device(starts), entries_.factors);
  Shape shape = table_;
  shape[0] = sums.size(0);
  target.index_add_(0, on_device(places), sums.to(target.scalar_type()).view(shape));
}

// A source that is not finite has made the norm of each example that uses it so, too.
void SparseTerm::erase(const at::Tensor& examples) {
  entries_.factors = entries_.factors.masked_fill(at::isin(owners_, examples), 0);
  sources_ = sources_.nan_to_num(0, 0, 0);
}

// A factor that underflows could be rounded up by much.
void SparseTerm::scale(const Backend& /*backend*/, const at::Tensor& weights) {
  const at::Tensor factors =
      (entries_.factors * weights.index_select(0, owners_)).to(sources_.scalar_type());
  entries_.factors = factors.scalar_type() == at::kFloat
                         ? factors.masked_fill(factors.abs() < std::numeric_limits<float>::min(), 0)
                         : factors;
}

TermPtr sparse_term(const Entries& entries, const at::Tensor& sources, const Shape& table,
                    std::int64_t examples) {
  return std::make_shared<SparseTerm>(entries, sources, table, examples);
}

TermPtr as_ragged(const LookupTerm& lookup) {
  const at::Tensor& indices = lookup.indices();
  Entries entries{.owners = Owners::even(indices.size(0), indices.size(1)).list(indices.numel()),
                  .table_rows = compat::integers_of(indices),
                  .sources = std::vector<std::int64_t>(indices.numel())};
  std::iota(entries.sources.begin(), entries.sources.end(), 0);
  return sparse_term(entries, lookup.rows(), lookup.shape(), indices.size(0));
}

TermPtr joined(const std::vector<const SparseTerm*>& terms) {
  Entries all;
  Tensors factors;
  Tensors sources;
  std::int64_t earlier_sources = 0;
  for (const SparseTerm* term : terms) {
    const Entries& entries = term->entries();
    std::ranges::copy(entries.owners, std::back_inserter(all.owners));
    std::ranges::copy(entries.table_rows, std::back_inserter(all.table_rows));
    std::ranges::transform(entries.sources, std::back_inserter(all.sources),
                           [&](std::int64_t source) { return earlier_sources + source; });
    factors.push_back(entries.factors);
    earlier_sources += sources.emplace_back(term->sources()).size(0);
  }
  all.factors = at::cat(factors);
  return sparse_term(all, at::cat(sources), terms[0]->shape(), terms[0]->examples());
}

}  // namespace shoal::clipping
