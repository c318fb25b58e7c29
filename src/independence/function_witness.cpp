#include "src/independence/function_witness.h"

#include <ATen/ATen.h>
#include <c10/util/ScopeExit.h>

#include <algorithm>

namespace shoal::independence {
namespace {

using provenance::Tag;
using provenance::Tags;

Tags tags_along(const clipping::Axis& axis, const at::Tensor& tensor) {
  provenance::Shape sizes(tensor.dim(), 1);
  if (!axis.rows.is_sole()) {
    sizes[axis.dim] = tensor.size(axis.dim);
  }
  Tags::Values values;
  for (const std::int32_t owner : axis.rows.list(c10::multiply_integers(sizes))) {
    values.emplace_back(Tag::record, owner);
  }
  return {std::move(sizes), std::move(values)};
}

// What one function did against its guess, or nothing. Its gradients must be seen to come from
// those that it got, so code outside torch earns nothing.
std::optional<std::string> fault_of(const clipping::Guess& guess, const compat::Tensors& results,
                                    provenance::Tracker& tracker) {
  for (std::size_t input = 0; input < guess.inputs.size(); ++input) {
    const at::Tensor& result = results[input];
    if (!guess.inputs[input] || !result.defined()) {
      continue;
    }
    const Tags found = tracker.tags_of(result);
    if (std::ranges::none_of(found.values(), &Tag::is_private)) {
      return "gives a gradient that was not seen to come from the one it got";
    }
    if (const auto cause =
            tracker.first_stranger(found, tags_along(*guess.inputs[input], result))) {
      return "lets several examples meet in " + *cause;
    }
  }
  return std::nullopt;
}

}  // namespace

void FunctionWitness::backward(compat::Rewiring& rewiring, const at::Tensor& losses,
                               const std::vector<clipping::Guess>& guesses,
                               const model::Slots& slots) {
  std::optional<clipping::Unsupported> fault;
  std::optional<compat::Interception> following;
  for (const clipping::Guess& guess : guesses) {
    const auto before = [&](compat::Tensors gradients) {
      for (std::size_t output = 0; output < gradients.size(); ++output) {
        if (at::Tensor& gradient = gradients[output]; guess.outputs[output] && gradient.defined()) {
          gradient = gradient.is_non_overlapping_and_dense() ? gradient : gradient.contiguous();
          tracker_->own(gradient, tags_along(*guess.outputs[output], gradient));
        }
      }
      tracker_->take_exits();
      following.emplace(tracker_);
      return gradients;
    };
    const auto after = [&](const compat::Tensors& results) {
      following.reset();
      const std::set<std::string> exits = tracker_->take_exits();
      const auto what = exits.empty() ? fault_of(guess, results, *tracker_)
                                      : "lets data leave torch by " + *exits.begin();
      if (what && !fault) {
        fault.emplace(guess.node, "has no clipping rule, and its backward pass " + *what);
      }
    };
    rewiring.surround(guess.node, before, after);
  }

  // A function that runs a backward pass of its own reaches parameters past the graph.
  compat::Tensors earlier;
  for (const model::Slot& slot : slots) {
    earlier.push_back(std::exchange(slot.parameter.mutable_grad(), {}));
  }
  const auto restore = c10::make_scope_exit([&] {
    for (std::size_t slot = 0; slot < slots.size(); ++slot) {
      slots[slot].parameter.mutable_grad() = earlier[slot];
    }
  });
  rewiring.backward(losses);
  for (const model::Slot& slot : slots) {
    if (slot.parameter.grad().defined()) {
      throw clipping::Unsupported("a custom autograd function gives the parameter '" + slot.name +
                                  "' a gradient by itself");
    }
  }
  if (fault) {
    throw clipping::Unsupported(*fault);
  }
}

}  // namespace shoal::independence
