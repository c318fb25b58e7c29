#pragma once

// What a recurrent cell does between its matrix products, for one sequence at one time. The gates
// lie one after another, in LibTorch's order.

#include <cstdint>

namespace shoal::clipping {

enum class Cell { relu, tanh, gru, lstm };

constexpr std::int64_t gates_of(Cell cell) {
  return cell == Cell::lstm ? 4 : cell == Cell::gru ? 3 : 1;
}

struct CellStep {
  Cell cell;
  std::int64_t width;
  // Going forwards, the input's part of them, which is replaced by their activations.
  float* gates;
  // What else the way back needs: an LSTM's earlier memory, or the state's part of a GRU's last
  // gate.
  float* kept;
};

// Advances `state`, and an LSTM's `memory`.
void run_cell(const CellStep& step, const float* from_state, float* state, float* memory);

struct CellGradients {
  // Of this step's output. It may be null.
  const float* output;
  // They come from the later step. They leave for the earlier one, but for what goes by the weight.
  float* state;
  float* memory;
  // Of the gates' two parts, which differ only for a GRU.
  float* from_input;
  float* from_state;
};
void run_cell_backwards(const CellStep& step, const float* earlier_state,
                        const CellGradients& gradients);

}  // namespace shoal::clipping
