#include "src/independence/recurrences.h"

#include <ATen/ATen.h>

#include <algorithm>
#include <array>

#include "src/clipping/backends/cpu/kernels/kernels.h"
#include "src/clipping/recurrent/layer.h"
#include "src/compat/device.h"
#include "src/compat/memory.h"

namespace shoal::independence {
namespace {

using clipping::Cell;
using compat::Tensors;

bool is_call_of(const compat::OperatorCall& call, std::string_view name) {
  return call.op().name == name && !call.op().arguments.back().is_output;
}

std::optional<Cell> cell_of_network(const compat::OperatorCall& call) {
  for (const auto& [name, cell] :
       {std::pair("lstm", Cell::lstm), std::pair("gru", Cell::gru),
        std::pair("rnn_tanh", Cell::tanh), std::pair("rnn_relu", Cell::relu)}) {
    if (call.op().name == name) {
      return cell;
    }
  }
  return std::nullopt;
}

// The arguments of lstm() and its like.
struct Network {
  explicit Network(const compat::OperatorCall& call)
      : input(call.arguments()[0].toTensor()),
        weights(call.argument("params")->toTensorVector()),
        has_biases(call.argument("has_biases")->toBool()),
        layers(call.argument("num_layers")->toInt()),
        directions(call.argument("bidirectional")->toBool() ? 2 : 1) {
    const c10::IValue& given = *call.argument("hx");
    states = given.isTensor() ? Tensors{given.toTensor()} : given.toTensorVector();
  }

  // Whatever does not fit is left to LibTorch, also to give its errors.
  bool suits_own_layers(Cell cell) const {
    const auto is_plain = [](const at::Tensor& tensor) {
      return tensor.scalar_type() == at::kFloat && tensor.numel() != 0 &&
             !compat::is_treated_as_device(tensor.device()) && compat::is_plainly_strided(tensor) &&
             !compat::is_wrapper(tensor);
    };
    const std::int64_t each = has_biases ? 4 : 2;
    if (!is_plain(input) || !std::ranges::all_of(states, is_plain) ||
        !std::ranges::all_of(weights, is_plain) ||
        std::ssize(weights) != layers * directions * each ||
        states.size() != (cell == Cell::lstm ? 2 : 1) || states[0].dim() != 3 ||
        states[0].size(0) != layers * directions || states[0].sizes() != states.back().sizes()) {
      return false;
    }
    const std::int64_t width = states[0].size(2);
    for (std::int64_t number = 0; number < std::ssize(weights); ++number) {
      const std::int64_t inputs = number < directions * each ? input.size(-1) : directions * width;
      compat::Shape shape{clipping::gates_of(cell) * width, number % each == 0 ? inputs : width};
      shape.resize(number % each < 2 ? 2 : 1);
      if (weights[number].sizes() != at::IntArrayRef(shape)) {
        return false;
      }
    }
    return true;
  }

  // Returns the rows, and the last states.
  Tensors run(Cell cell, at::Tensor rows, const clipping::BatchSizes& batch_sizes,
              double dropout) const {
    std::array<Tensors, 2> last;
    for (std::int64_t number = 0; number < layers * directions;) {
      Tensors outputs;
      for (std::int64_t direction = 0; direction < directions; ++direction, ++number) {
        const auto weight = [&](std::int64_t which) {
          return has_biases || which < 2 ? weights[number * (has_biases ? 4 : 2) + which]
                                         : at::Tensor();
        };
        const clipping::Recurred end = clipping::run_layer(
            {cell, direction == 1, weight(0), weight(1), weight(2), weight(3)}, batch_sizes,
            {rows, states[0][number], cell == Cell::lstm ? states[1][number] : at::Tensor()});
        outputs.push_back(end.rows);
        last[0].push_back(end.state);
        last[1].push_back(end.memory);
      }
      rows = directions == 1 ? outputs[0] : at::cat(outputs, 1);
      if (dropout != 0 && number < layers * directions) {
        rows = dropped(rows, batch_sizes, dropout);
      }
    }
    Tensors results{rows};
    for (std::size_t which = 0; which < states.size(); ++which) {
      results.push_back(at::stack(last[which]));
    }
    return results;
  }

  // Padded rows keep their coordinates, which decide their masks.
  at::Tensor dropped(const at::Tensor& rows, const clipping::BatchSizes& batch_sizes,
                     double rate) const {
    const at::Tensor shaped = input.dim() == 2 ? rows : rows.unflatten(0, {-1, batch_sizes[0]});
    return at::dropout(shaped, rate, /*train=*/true).view(rows.sizes());
  }

  at::Tensor input;
  Tensors states;
  Tensors weights;
  bool has_biases;
  std::int64_t layers;
  std::int64_t directions;
};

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

bool is_recurrent_network(const compat::OperatorCall& call) {
  return cell_of_network(call).has_value();
}

bool run_network_by_layer(compat::OperatorCall& call) {
  const std::optional<Cell> cell = cell_of_network(call);
  if (!cell || call.is_under_autocast() || !clipping::kernels_beat_blas()) {
    return false;
  }
  const Network network(call);
  const c10::IValue* packed = call.argument("batch_sizes");
  if (!network.suits_own_layers(*cell) || network.input.dim() != (packed != nullptr ? 2 : 3)) {
    return false;
  }
  const bool batch_first = packed == nullptr && call.argument("batch_first")->toBool();
  const at::Tensor input = batch_first ? network.input.transpose(0, 1) : network.input;
  const clipping::BatchSizes sizes = packed != nullptr
                                         ? compat::integers_of(packed->toTensor())
                                         : clipping::BatchSizes(input.size(0), input.size(1));
  const at::Tensor rows = input.flatten(0, -2);
  if (sizes.empty() || sizes[0] != network.states[0].size(1) || sizes.back() < 1 ||
      !std::ranges::is_sorted(sizes, std::greater()) || c10::sum_integers(sizes) != rows.size(0)) {
    return false;
  }
  const double dropout =
      call.argument("train")->toBool() ? call.argument("dropout")->toDouble() : 0;
  Tensors results = network.run(*cell, rows, sizes, dropout);
  if (packed == nullptr) {
    results[0] = results[0].unflatten(0, input.sizes().slice(0, 2));
    results[0] = batch_first ? results[0].transpose(0, 1) : results[0];
  }
  call.finish_with({results.begin(), results.end()});
  return true;
}

}  // namespace shoal::independence
