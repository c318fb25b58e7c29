#include "src/independence/recurrences.h"

#include <ATen/ATen.h>

#include <array>

#include "src/compat/kernel_switches.h"

namespace shoal::independence {
namespace {

// cuDNN's numbers for them.
enum class RecurrentCell : std::int64_t { relu, tanh, lstm, gru };

bool is_call_of(const compat::OperatorCall& call, std::string_view name) {
  return call.op().name == name && !call.op().arguments.back().is_output;
}

}  // namespace

bool move_biases_out_of_cell(compat::OperatorCall& call) {
  if (!is_call_of(call, "_thnn_fused_lstm_cell") && !is_call_of(call, "_thnn_fused_gru_cell")) {
    return false;
  }
  for (const auto& [gates, bias] :
       {std::pair("input_gates", "input_bias"), std::pair("hidden_gates", "hidden_bias")}) {
    const c10::IValue given = std::exchange(*call.argument(bias), {});
    if (given.isTensor() && given.toTensor().defined()) {
      const at::Tensor values = call.argument(gates)->toTensor();
      *call.argument(gates) = values + given.toTensor().to(values.scalar_type());
    }
  }
  return true;
}

bool run_network_by_step(compat::OperatorCall& call) {
  // Packed sequences have no dimension of examples, so they would gain nothing.
  if (!is_call_of(call, "_cudnn_rnn") || !call.argument("batch_sizes")->toListRef().empty()) {
    return false;
  }
  const auto argument = [&](const char* name) { return *call.argument(name); };
  const at::Tensor input = argument("input").toTensor();
  const at::Tensor state = argument("hx").toTensor();
  const std::vector<at::Tensor> weights = argument("weight").toTensorVector();
  const auto run = [&](const auto& network, const auto& states) {
    const compat::RecurrencesByStep by_step;
    return network(input, states, weights, /*has_biases=*/argument("weight_stride0").toInt() >= 4,
                   argument("num_layers").toInt(), argument("dropout").toDouble(),
                   argument("train").toBool(), argument("bidirectional").toBool(),
                   argument("batch_first").toBool());
  };
  // The output, the last states and cells, and two workspaces that only cuDNN reads.
  const at::Tensor unused = at::empty({0}, state.options());
  std::array<at::Tensor, 3> found{unused, unused, unused};
  switch (static_cast<RecurrentCell>(argument("mode").toInt())) {
    case RecurrentCell::relu:
      std::tie(found[0], found[1]) =
          run([](const auto&... all) { return at::rnn_relu(all...); }, state);
      break;
    case RecurrentCell::tanh:
      std::tie(found[0], found[1]) =
          run([](const auto&... all) { return at::rnn_tanh(all...); }, state);
      break;
    case RecurrentCell::gru:
      std::tie(found[0], found[1]) = run([](const auto&... all) { return at::gru(all...); }, state);
      break;
    case RecurrentCell::lstm:
      std::tie(found[0], found[1], found[2]) =
          run([](const auto&... all) { return at::lstm(all...); },
              std::vector{state, argument("cx").toTensor()});
      break;
  }
  call.finish_with({found[0], found[1], found[2], unused, unused});
  return true;
}

}  // namespace shoal::independence
