// Operators with a sparse operand or result. A sparse tensor has one tag for each row.

#include <algorithm>

#include "src/compat/memory.h"
#include "src/compat/sparse.h"
#include "src/independence/provenance/rule.h"

namespace shoal::provenance {
namespace {

// The tensor shares the memory of its parts, and gets their tags whenever it is read.
Tags assembled(const Operands& operands) {
  TORCH_CHECK(compat::is_sparse_matrix(operands.output));
  const compat::SparseParts parts = compat::parts_of(operands.output);
  for (const Input& input : operands.inputs) {
    const void* const memory = compat::memory_of(input.tensor);
    TORCH_CHECK(memory == compat::memory_of(parts.values) ||
                memory == compat::memory_of(parts.places) ||
                (parts.starts.defined() && memory == compat::memory_of(parts.starts)));
  }
  return {};
}

// Its values or its indices, whose last dimension has the entries.
Tags entries_with_their_rows(const Operands& operands) {
  const Input& matrix = operands.first();
  TORCH_CHECK(compat::is_sparse_matrix(matrix.tensor));
  const Tags rows = matrix.tags.expanded({matrix.tensor.size(0), 1});
  Tags::Values entries;
  for (const std::int64_t row : compat::entries_of(matrix.tensor).rows) {
    entries.push_back(rows.values()[row]);
  }
  return {{std::ssize(entries)}, entries};
}

// A row of the result meets only those rows of the right operand that it has entries for.
Tags multiplied_by_entries(const Operands& operands) {
  const std::size_t count = operands.inputs.size();
  const Input& left = operands.inputs[count - 2];
  const Input& right = operands.inputs[count - 1];
  Join& join = operands.join;
  if (!compat::is_sparse_matrix(left.tensor) || !right.tags.varies_along(0)) {
    return multiplied(operands);
  }
  const Tags sources = right.tags.reduced({1}, join);
  Tags tags = left.tags.expanded({left.tensor.size(0), 1});
  const compat::SparseEntries entries = compat::entries_of(left.tensor);
  for (std::size_t entry = 0; entry < entries.rows.size(); ++entry) {
    Tag& tag = tags.values()[entries.rows[entry]];
    tag = join(tag, sources.values()[entries.columns[entry]]);
  }
  return count == 3 ? joined(tags, operands.first().tags, join) : tags;
}

}  // namespace

void add_sparse_rules(RuleTable& table) {
  table.add({"_sparse_coo_tensor_with_dims_and_tensors", "sparse_compressed_tensor",
             "_sparse_compressed_tensor_unsafe"},
            {assembled});
  table.add({"_values", "values", "_indices", "indices", "col_indices"}, {entries_with_their_rows});
  table.add({"_to_sparse", "_to_sparse_csr", "_to_dense", "_coalesce", "_coalesced", "_to_copy",
             "clone", "detach", "mul", "div", "add", "sub", "neg", "abs", "log1p", "sqrt"},
            {elementwise});
  table.add({"mm", "addmm", "_sparse_addmm"}, {multiplied_by_entries});
}

}  // namespace shoal::provenance
