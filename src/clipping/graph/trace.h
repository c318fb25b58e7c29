#pragma once

#include <vector>

#include "src/clipping/graph/operation.h"
#include "src/clipping/graph/view.h"
#include "src/clipping/rules/rule.h"
#include "src/clipping/types.h"

namespace shoal::clipping {

// A part of a trainable parameter.
struct SlotView {
  std::size_t slot = 0;
  View view;
};

// An input that all examples share. Autograd would sum its gradient over the batch, so each
// example's is formed here instead, and goes on in one of three ways:
//  - with `parameter` alone, the input is that part of a parameter;
//  - with `lookup` too, it is a view of rows looked up in that part, like a position embedding;
//  - with neither, it is computed from parameters, and autograd is replayed: once if it is a single
//    number, such as a penalty on the weights, and otherwise for each example.
struct Cut {
  std::size_t input = 0;
  Layout::Kind kind = Layout::shared;
  Edge edge;
  std::optional<SlotView> parameter;
  std::optional<ViewOfEdge> lookup;
};

// A node with cuts. For an in-place operation on a view, `operation` is the one inside it.
struct Site {
  Node node;
  Operation operation;
  std::shared_ptr<const Rule> rule;
  std::vector<Cut> cuts;
};

// A custom autograd function, with the layouts that its backward pass has yet to bear out. An entry
// is empty where no gradient passes.
struct Guess {
  Node node;
  std::vector<std::optional<Axis>> outputs;
  std::vector<std::optional<Axis>> inputs;
};

struct Trace {
  // Keeps the nodes and edges below valid.
  compat::Graph graph;
  std::vector<Site> sites;
  std::vector<Guess> guesses;
  // Inputs that lead to no trainable parameter, or get no gradient.
  std::vector<std::pair<Node, std::size_t>> dead_ends;
  // The slots behind cuts that are replayed for each example, and behind those of single numbers.
  std::vector<std::size_t> replayed_slots;
  std::vector<std::size_t> slots_behind_numbers;
  // If the former is much work: a node that makes one of those cuts' inputs.
  Node costly_replay;
  bool has_user_rule = false;
};

inline bool is_one_number(const Edge& edge) {
  return c10::multiply_integers(edge.shape()) == 1;
}

// Carries the owners back from `losses`, of at least two examples, to every place where a
// parameter enters. Throws Unsupported unless it can prove each row's owner. Changes nothing.
Trace trace_layouts(const at::Tensor& losses, const Slots& slots);

}  // namespace shoal::clipping
