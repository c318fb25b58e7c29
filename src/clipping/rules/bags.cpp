// EmbeddingBag, whose inputs are the table and any weights of the entries.

#include <ATen/ATen.h>

#include <algorithm>

#include "src/clipping/rules/rule.h"
#include "src/clipping/terms/sparse.h"
#include "src/compat/device.h"
#include "src/compat/saved_layers.h"

namespace shoal::clipping {
namespace {

using SavedBag = compat::SavedEmbeddingBag;

// Each with its bag as its source. An entry for padding, or outside all bags, belongs to nobody.
Entries entries_of_bags(const Operation& operation, const SavedBag& saved) {
  Entries entries{.table_rows = compat::integers_of(saved.indices.read())};
  const std::int64_t count = std::ssize(entries.table_rows);
  entries.owners.assign(count, Owners::kNobody);
  entries.sources.assign(count, 0);
  std::vector<std::int64_t> starts = compat::integers_of(saved.offsets.read());
  starts.push_back(count);
  const Owners::List owners = operation.row_owners();
  for (std::int64_t bag = 0; bag < std::ssize(owners); ++bag) {
    for (auto entry = starts[bag]; entry < std::min(starts[bag + 1], count); ++entry) {
      if (entries.table_rows[entry] != saved.padding) {
        entries.owners[entry] = owners[bag];
        entries.sources[entry] = bag;
      }
    }
  }
  return entries;
}

// Counts the entries that have an owner.
std::vector<std::int64_t> sizes_of_bags(const Entries& entries, std::int64_t bags) {
  std::vector<std::int64_t> sizes(bags);
  for (std::size_t entry = 0; entry < entries.owners.size(); ++entry) {
    sizes[entries.sources[entry]] += entries.owners[entry] == Owners::kNobody ? 0 : 1;
  }
  return sizes;
}

// Each value of a bag comes from a row of its own, so the table is taken as one long column.
TermPtr gradients_of_maxima(const Operation& operation, const SavedBag& saved,
                            const std::vector<std::int64_t>& sizes, const at::Tensor& gradient) {
  const std::int64_t width = gradient.size(1);
  const Owners::List owners = operation.row_owners();
  Entries entries{.table_rows = compat::integers_of(saved.maxima.read())};
  for (std::int64_t value = 0; value < gradient.numel(); ++value) {
    entries.owners.push_back(sizes[value / width] == 0 ? Owners::kNobody : owners[value / width]);
    entries.table_rows[value] = entries.table_rows[value] * width + value % width;
    entries.sources.push_back(value);
  }
  return sparse_term(entries, gradient, {(*operation.inputs[0])[0] * width, 1}, operation.examples);
}

Layouts bag_layouts(const Operation& operation) {
  operation.require_other_than(1);
  const SavedBag saved = compat::saved_embedding_bag(operation.node);
  if (saved.scales_by_frequency) {
    operation.refuse("scales its gradient by counts over the batch");
  }
  if (!operation.needs(1)) {
    return {};
  }
  return {{Layout::shared}, operation.with_rows(1, 0, entries_of_bags(operation, saved).owners)};
}

Terms bag_gradients(const Operation& operation, const at::Tensor& gradient,
                    const Backend& /*backend*/) {
  const SavedBag saved = compat::saved_embedding_bag(operation.node);
  Entries entries = entries_of_bags(operation, saved);
  const std::vector<std::int64_t> sizes = sizes_of_bags(entries, gradient.size(0));
  if (saved.mode == SavedBag::max) {
    return {gradients_of_maxima(operation, saved, sizes, gradient)};
  }
  at::Tensor rows = gradient.to(wide_type(gradient));
  if (saved.mode == SavedBag::mean) {
    rows = rows / compat::sent_to(rows.device(), at::tensor(sizes).clamp_min_(1).unsqueeze(1));
  }
  entries.factors = saved.entry_weights.read();
  return {sparse_term(entries, rows, *operation.inputs[0], operation.examples)};
}

}  // namespace

void add_bag_rules(RuleTable& table) {
  table.add({"EmbeddingBagBackward0"}, {bag_layouts, bag_gradients});
}

}  // namespace shoal::clipping
