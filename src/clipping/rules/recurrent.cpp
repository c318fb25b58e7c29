// Operations on packed rows, in which each sequence is one example's.

#include "src/clipping/recurrent/layer.h"
#include "src/clipping/rules/rule.h"
#include "src/compat/device.h"
#include "src/compat/own_node.h"
#include "src/compat/packed_rows.h"

namespace shoal::clipping {
namespace {

// Gives each of `owners` a share in the sequence that sequence_of() gives for its row.
template <typename SequenceOf>
void claim_sequences(const Operation& operation, const SequenceOf& sequence_of,
                     Owners::List& sequences) {
  operation.refuse_if_mixing(operation.axis().dim != 0);
  const Owners::List rows = operation.row_owners();
  for (std::size_t row = 0; row < rows.size(); ++row) {
    operation.refuse_if_mixing(!claim(sequences[sequence_of(row)], rows[row]));
  }
}

Layouts packed_layout(const Operation& operation) {
  const auto saved = compat::saved_packing(operation.node);
  const auto of_rows = compat::sequences_of_rows(compat::integers_of(saved.batch_sizes.read()));
  const std::int64_t dim = saved.batch_first ? 0 : 1;
  Owners::List sequences((*operation.inputs[0])[dim], Owners::kNobody);
  claim_sequences(operation, [&](std::size_t row) { return of_rows[row]; }, sequences);
  return {operation.with_rows(0, dim, std::move(sequences))};
}

Layouts recurrence_layouts(std::span<const Operation> results) {
  const Operation& first = results[0];
  const BatchSizes& batch_sizes = batch_sizes_of(first.node);
  const auto of_rows = compat::sequences_of_rows(batch_sizes);
  Owners::List sequences(batch_sizes[0], Owners::kNobody);
  for (const Operation& result : results) {
    const auto sequence_of = [&](std::size_t row) {
      return result.output_number == 0 ? of_rows[row] : static_cast<std::int64_t>(row);
    };
    claim_sequences(result, sequence_of, sequences);
  }
  Owners::List rows;
  for (const std::int64_t sequence : of_rows) {
    rows.push_back(sequences[sequence]);
  }
  return {first.with_rows(0, 0, rows), first.with_rows(1, 0, sequences),
          first.with_rows(2, 0, sequences), first.with_rows(3, 0, rows),
          first.with_rows(4, 0, rows)};
}

Layouts gates_layouts(const Operation& /*operation*/) {
  return {};
}

Terms gates_gradients(const Operation& operation, const at::Tensor& gradient,
                      const Backend& backend) {
  Terms terms(2);
  if (operation.needs(0)) {
    const at::Tensor rows = compat::saved_by_own_node(operation.node, 0).read();
    terms[0] = outer_products(operation, gradient, rows, backend);
  }
  if (operation.needs(1)) {
    terms[1] = dense_term(operation.sum_by_example(gradient));
  }
  return terms;
}

Layouts second_derivative_layouts(const Operation& operation) {
  operation.refuse("takes a second derivative");
}

}  // namespace

void add_recurrence_rules(RuleTable& table) {
  table.add({"PackPaddedSequenceBackward0"}, {packed_layout});
  table.add({kRecurrenceNodeName}, {.joint_layouts = recurrence_layouts});
  table.add({kGatesNodeName}, {gates_layouts, gates_gradients});
  table.add({compat::kSecondDerivativeName}, {second_derivative_layouts});
}

}  // namespace shoal::clipping
