#include "src/clipping/recurrent/layer.h"

#include <ATen/ATen.h>

#include <algorithm>
#include <numeric>

#include "src/clipping/backends/choice.h"
#include "src/clipping/backends/cpu/float_products.h"
#include "src/compat/interception.h"
#include "src/compat/own_node.h"
#include "src/compat/parallel.h"

namespace shoal::clipping {
namespace {

constexpr std::int64_t kGatesForOneThread = 4096;

class Gates final : public compat::OwnOperation {
 public:
  std::string name() const override { return kGatesNodeName; }

  Tensors backward(const Tensors& gradients, const Tensors& saved,
                   const std::vector<bool>& needed) const override {
    const at::Tensor& gradient = gradients[0];
    return {needed[0] && gradient.defined() ? gradient.t().mm(saved[0]) : at::Tensor(),
            needed[1] && gradient.defined() ? gradient.sum(0) : at::Tensor()};
  }
};

at::Tensor gates_without_values(const at::Tensor& rows, const at::Tensor& weight,
                                const at::Tensor& bias) {
  const at::Tensor gates = at::empty_strided({rows.size(0), weight.size(0)}, {0, 0}, at::kFloat);
  compat::attach(std::make_shared<Gates>(), {weight, bias}, {gates}, {rows});
  return gates;
}

// A copy to work in, or zeros.
at::Tensor working_copy(const at::Tensor& values, at::IntArrayRef shape) {
  return values.defined() ? values.detach().clone(at::MemoryFormat::Contiguous)
                          : at::zeros(shape, at::kFloat);
}

class Recurrence final : public compat::OwnOperation {
 public:
  enum Saved { gates, kept, earlier_states, input_weight, state_weight };

  Recurrence(Cell cell, bool is_reversed, BatchSizes batch_sizes)
      : cell_(cell), is_reversed_(is_reversed), batch_sizes_(std::move(batch_sizes)) {}

  std::string name() const override { return kRecurrenceNodeName; }
  const BatchSizes& batch_sizes() const { return batch_sizes_; }

  // Also fills `saved`.
  Recurred forward(const RecurrentLayer& layer, const Recurred& start, Tensors& saved) const {
    const std::int64_t rows = start.rows.size(0);
    const std::int64_t width = layer.state_weight.size(1);
    const std::int64_t all_gates = gates_of(cell_) * width;
    const auto linear = [](const at::Tensor& bias, std::int64_t count, std::int64_t columns) {
      return bias.defined() ? bias.expand({count, columns}).clone(at::MemoryFormat::Contiguous)
                            : at::zeros({count, columns}, at::kFloat);
    };
    const auto for_each_row = [&] { return at::empty({rows, width}, at::kFloat); };
    saved = {linear(layer.input_bias, rows, all_gates), for_each_row(), for_each_row(),
             layer.input_weight, layer.state_weight};
    plain_backend(at::kCPU).add_product(saved[gates], start.rows.t(), layer.input_weight.t());

    const Recurred end{for_each_row(), working_copy(start.state, {}),
                       working_copy(start.memory, start.state.sizes())};
    const Panels weight(layer.state_weight.t());
    const at::Tensor bias = linear(layer.state_bias, 1, all_gates);
    const at::Tensor from_state = linear(layer.state_bias, batch_sizes_[0], all_gates);
    for_each_time(!is_reversed_, [&](std::int64_t first, std::int64_t count) {
      weight.multiply({values_at(end.state), count, width, width},
                      {values_at(from_state), all_gates, /*add=*/true});
      for_each_sequence(count, width, [&](std::int64_t i) {
        float* const state = values_at(end.state, i);
        std::copy_n(state, width, values_at(saved[earlier_states], first + i));
        run_cell(step_at(saved, first + i), values_at(from_state, i), state,
                 values_at(end.memory, i));
        std::copy_n(state, width, values_at(end.rows, first + i));
        std::copy_n(values_at(bias), all_gates, values_at(from_state, i));
      });
    });
    return {end.rows, end.state, cell_ == Cell::lstm ? end.memory : at::Tensor()};
  }

  Tensors backward(const Tensors& gradients, const Tensors& given,
                   const std::vector<bool>& needed) const override {
    Tensors saved = given;
    for (at::Tensor& tensor : saved) {
      tensor = tensor.detach().contiguous();
    }
    const std::int64_t width = saved[kept].size(1);
    const Shape of_states{batch_sizes_[0], width};
    const at::Tensor of_rows = gradients[0].defined() ? gradients[0].contiguous() : at::Tensor();
    const at::Tensor state = working_copy(gradients[1], of_states);
    const at::Tensor memory = working_copy(gradients[2], of_states);
    const at::Tensor from_input = at::empty_like(saved[gates]);
    const at::Tensor from_state = cell_ == Cell::gru ? at::empty_like(from_input) : from_input;
    const Panels weight(saved[state_weight]);
    for_each_time(is_reversed_, [&](std::int64_t first, std::int64_t count) {
      for_each_sequence(count, width, [&](std::int64_t i) {
        const std::int64_t row = first + i;
        run_cell_backwards(
            step_at(saved, row), values_at(saved[earlier_states], row),
            {of_rows.defined() ? values_at(of_rows, row) : nullptr, values_at(state, i),
             values_at(memory, i), values_at(from_input, row), values_at(from_state, row)});
      });
      weight.multiply({values_at(from_state, first), count, from_state.size(1), from_state.size(1)},
                      {values_at(state), width, /*add=*/true});
    });
    return {
        needed[0] ? plain_backend(at::kCPU).product(from_input, saved[input_weight]) : at::Tensor(),
        state, cell_ == Cell::lstm ? memory : at::Tensor(), from_input, from_state};
  }

 private:
  CellStep step_at(const Tensors& saved, std::int64_t row) const {
    return {cell_, saved[kept].size(1), values_at(saved[gates], row), values_at(saved[kept], row)};
  }

  // Calls visit(first row, rows). Sequences that have no row at a time keep their state.
  template <typename Visit>
  void for_each_time(bool forwards, const Visit& visit) const {
    BatchSizes starts(batch_sizes_.size());
    std::exclusive_scan(batch_sizes_.begin(), batch_sizes_.end(), starts.begin(), std::int64_t{0});
    for (std::size_t step = 0; step < starts.size(); ++step) {
      const std::size_t time = forwards ? step : starts.size() - 1 - step;
      visit(starts[time], batch_sizes_[time]);
    }
  }

  template <typename Visit>
  void for_each_sequence(std::int64_t count, std::int64_t width, const Visit& visit) const {
    const std::int64_t grain = kGatesForOneThread / (gates_of(cell_) * width) + 1;
    compat::in_parallel(count, grain, [&](std::int64_t begin, std::int64_t end) {
      for (std::int64_t i = begin; i < end; ++i) {
        visit(i);
      }
    });
  }

  Cell cell_;
  bool is_reversed_;
  BatchSizes batch_sizes_;
};

}  // namespace

const BatchSizes& batch_sizes_of(Node recurrence) {
  return dynamic_cast<const Recurrence&>(*compat::own_operation_of(recurrence)).batch_sizes();
}

Recurred run_layer(const RecurrentLayer& layer, const BatchSizes& batch_sizes,
                   const Recurred& start) {
  const compat::NoInterception unseen;
  const auto recurrence = std::make_shared<Recurrence>(layer.cell, layer.is_reversed, batch_sizes);
  Tensors saved;
  Recurred end;
  {
    const c10::NoGradGuard no_grad;
    end = recurrence->forward(layer, start, saved);
  }
  compat::attach(recurrence,
                 {start.rows, start.state, start.memory,
                  gates_without_values(start.rows, layer.input_weight, layer.input_bias),
                  gates_without_values(saved[Recurrence::earlier_states], layer.state_weight,
                                       layer.state_bias)},
                 {end.rows, end.state, end.memory}, saved);
  return end;
}

}  // namespace shoal::clipping
