// Recurrent networks, and packed sequences. Those have one row for each sequence that is long
// enough, time after time, and the numbers of those rows as `batch_sizes`.

#include "src/compat/device.h"
#include "src/compat/packed_rows.h"
#include "src/independence/provenance/rule.h"

namespace shoal::provenance {
namespace {

// The batch sizes only say which rows make a sequence. Wrong ones would join several records here.
Tags sequences_in(const Operands& operands) {
  const Input& data = operands.first();
  const at::Tensor& batch_sizes = operands.find("batch_sizes")->tensor;
  const Tags rows = per_index(data.tags, 0, operands.join).expanded({data.tensor.size(0)});
  Tags::Values sequences(batch_sizes.max().item<std::int64_t>());
  std::int64_t row = 0;
  for (const std::int64_t sequence : compat::sequences_of_rows(compat::integers_of(batch_sizes))) {
    TORCH_CHECK(row < data.tensor.size(0));
    sequences[sequence] = operands.join(sequences[sequence], rows.values()[row++]);
  }
  return {{std::ssize(sequences)}, sequences};
}

Tags rows_of(const Tags& sequences, const at::Tensor& batch_sizes, std::int64_t rank) {
  Tags::Values rows;
  for (const std::int64_t sequence : compat::sequences_of_rows(compat::integers_of(batch_sizes))) {
    rows.push_back(sequences.values()[sequences.is_uniform() ? 0 : sequence]);
  }
  return Tags({std::ssize(rows)}, rows).leading_in(rank);
}

std::int64_t batch_dim_of(const Operands& operands) {
  const c10::IValue& batch_first = operands.argument("batch_first");
  return batch_first.isBool() && batch_first.toBool() ? 0 : 1;
}

Tags along_batch(const Tags& sequences, std::int64_t dim, std::int64_t rank) {
  return (dim == 0 ? sequences : sequences.unsqueezed(0)).leading_in(rank);
}

Tags packed(const Operands& operands) {
  if (operands.output_number == 1) {
    // The first is the number of sequences.
    Tags sizes =
        Tags(operands.inputs[1].tags.joined(operands.join)).expanded(operands.output.sizes());
    sizes.values()[0] = {};
    return sizes;
  }
  const Tags sequences =
      joined(per_index(operands.first().tags, batch_dim_of(operands), operands.join),
             operands.inputs[1].tags, operands.join);
  return rows_of(sequences, operands.results[1].toTensor(), operands.output.dim());
}

// The second result is the lengths.
Tags unpacked(const Operands& operands) {
  return along_batch(sequences_in(operands),
                     operands.output_number == 0 ? batch_dim_of(operands) : 0,
                     operands.output.dim());
}

// A whole network. Its states are [layers, batch, width].
Tags recurrent(const Operands& operands) {
  const Input* batch_sizes = operands.find("batch_sizes");
  const std::int64_t batch_dim = batch_dim_of(operands);
  Tags tags = batch_sizes != nullptr ? sequences_in(operands) : Tags().with_rank(1);
  for (const Input& input : operands.inputs.subspan(batch_sizes != nullptr ? 2 : 0)) {
    tags = joined(tags,
                  input.name == "params" || input.tags.rank() != 3
                      ? input.tags.joined(operands.join)
                      : per_index(input.tags, input.name == "input" ? batch_dim : 1, operands.join),
                  operands.join);
  }
  if (operands.output_number != 0) {
    return along_batch(tags, 1, 3);
  }
  return batch_sizes != nullptr ? rows_of(tags, batch_sizes->tensor, 2)
                                : along_batch(tags, batch_dim, 3);
}

}  // namespace

void add_recurrent_rules(RuleTable& table) {
  table.add({"lstm", "gru", "rnn_tanh", "rnn_relu"},
            {.tags = recurrent, .order = Order::is_heeded});
  table.add({"_pack_padded_sequence"}, {.tags = packed, .order = Order::is_heeded});
  table.add({"_pad_packed_sequence"}, {.tags = unpacked, .order = Order::is_heeded});
}

}  // namespace shoal::provenance
