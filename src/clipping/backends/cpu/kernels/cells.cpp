#include "src/clipping/backends/cpu/kernels/cells.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "src/clipping/backends/cpu/kernels/cells.cpp"
#include <hwy/foreach_target.h>

#include "src/clipping/backends/cpu/kernels/vectors.h"

// This must follow the choice of a target.
#include <hwy/contrib/math/math-inl.h>

HWY_BEFORE_NAMESPACE();
namespace shoal::clipping::HWY_NAMESPACE {
namespace {

// Some neighbouring units of a cell.
template <typename Tag>
struct Units {
  using Values = hn::Vec<Tag>;

  HWY_INLINE Values load(const float* values, std::int64_t gate = 0) const {
    return hn::LoadU(Tag(), values + gate * width + first);
  }
  HWY_INLINE void store(Values values, float* result, std::int64_t gate = 0) const {
    hn::StoreU(values, Tag(), result + gate * width + first);
  }

  // Highway's functions lose a NaN, and have a limited range.
  static HWY_INLINE Values sigmoid(Values x) {
    const Values power = hn::Exp(Tag(), hn::Min(hn::Neg(x), hn::Set(Tag(), 80)));
    return hn::IfThenElse(hn::IsNaN(x), x, hn::Div(one(), hn::Add(one(), power)));
  }
  static HWY_INLINE Values tanh(Values x) {
    return hn::IfThenElse(hn::IsNaN(x), x, hn::Tanh(Tag(), x));
  }
  // Both from the function's value.
  static HWY_INLINE Values sigmoid_slope(Values y) { return hn::NegMulAdd(y, y, y); }
  static HWY_INLINE Values tanh_slope(Values y) { return hn::NegMulAdd(y, y, one()); }
  static HWY_INLINE Values one() { return hn::Set(Tag(), 1); }

  std::int64_t first;
  std::int64_t width;
};

template <typename Tag>
HWY_INLINE void forwards(const Units<Tag>& at, const CellStep& step, const float* from_state,
                         float* state, float* memory) {
  const auto sum = [&](std::int64_t gate) HWY_ATTR {
    return hn::Add(at.load(step.gates, gate), at.load(from_state, gate));
  };
  if (step.cell == Cell::relu || step.cell == Cell::tanh) {
    const auto x = sum(0);
    const auto y =
        step.cell == Cell::tanh ? at.tanh(x) : hn::IfThenZeroElse(hn::Lt(x, hn::Zero(Tag())), x);
    at.store(y, step.gates);
    at.store(y, state);
  } else if (step.cell == Cell::gru) {
    const auto reset = at.sigmoid(sum(0));
    const auto update = at.sigmoid(sum(1));
    const auto recalled = at.load(from_state, 2);
    const auto fresh = at.tanh(hn::MulAdd(reset, recalled, at.load(step.gates, 2)));
    at.store(reset, step.gates, 0);
    at.store(update, step.gates, 1);
    at.store(fresh, step.gates, 2);
    at.store(recalled, step.kept);
    at.store(hn::MulAdd(update, hn::Sub(at.load(state), fresh), fresh), state);
  } else {
    const auto input = at.sigmoid(sum(0));
    const auto forget = at.sigmoid(sum(1));
    const auto fresh = at.tanh(sum(2));
    const auto output = at.sigmoid(sum(3));
    const auto earlier = at.load(memory);
    const auto now = hn::MulAdd(forget, earlier, hn::Mul(input, fresh));
    at.store(input, step.gates, 0);
    at.store(forget, step.gates, 1);
    at.store(fresh, step.gates, 2);
    at.store(output, step.gates, 3);
    at.store(earlier, step.kept);
    at.store(now, memory);
    at.store(hn::Mul(output, at.tanh(now)), state);
  }
}

template <typename Tag>
HWY_INLINE void backwards(const Units<Tag>& at, const CellStep& step, const float* earlier_state,
                          const CellGradients& gradients) {
  const auto zero = hn::Zero(Tag());
  const auto of_state = hn::Add(at.load(gradients.state),
                                gradients.output != nullptr ? at.load(gradients.output) : zero);
  const auto gate = [&](std::int64_t number) HWY_ATTR { return at.load(step.gates, number); };
  at.store(zero, gradients.state);
  if (step.cell == Cell::relu) {
    at.store(hn::IfThenZeroElse(hn::Le(gate(0), zero), of_state), gradients.from_input);
  } else if (step.cell == Cell::tanh) {
    at.store(hn::Mul(of_state, at.tanh_slope(gate(0))), gradients.from_input);
  } else if (step.cell == Cell::gru) {
    const auto kept = hn::Mul(of_state, gate(1));
    const auto of_fresh = hn::Mul(hn::Sub(of_state, kept), at.tanh_slope(gate(2)));
    const auto of_reset = hn::Mul(hn::Mul(of_fresh, at.load(step.kept)), at.sigmoid_slope(gate(0)));
    const auto of_update = hn::Mul(hn::Mul(of_state, hn::Sub(at.load(earlier_state), gate(2))),
                                   at.sigmoid_slope(gate(1)));
    for (float* const part : {gradients.from_input, gradients.from_state}) {
      at.store(of_reset, part, 0);
      at.store(of_update, part, 1);
    }
    at.store(of_fresh, gradients.from_input, 2);
    at.store(hn::Mul(of_fresh, gate(0)), gradients.from_state, 2);
    at.store(kept, gradients.state);
  } else {
    const auto earlier = at.load(step.kept);
    const auto shown = at.tanh(hn::MulAdd(gate(1), earlier, hn::Mul(gate(0), gate(2))));
    const auto of_memory =
        hn::MulAdd(hn::Mul(of_state, gate(3)), at.tanh_slope(shown), at.load(gradients.memory));
    float* const of_gates = gradients.from_input;
    at.store(hn::Mul(hn::Mul(of_memory, gate(2)), at.sigmoid_slope(gate(0))), of_gates, 0);
    at.store(hn::Mul(hn::Mul(of_memory, earlier), at.sigmoid_slope(gate(1))), of_gates, 1);
    at.store(hn::Mul(hn::Mul(of_memory, gate(0)), at.tanh_slope(gate(2))), of_gates, 2);
    at.store(hn::Mul(hn::Mul(of_state, shown), at.sigmoid_slope(gate(3))), of_gates, 3);
    at.store(hn::Mul(of_memory, gate(1)), gradients.memory);
  }
}

template <typename Visit>
HWY_INLINE void for_all_units(std::int64_t width, const Visit& visit) {
  using Four = hn::CappedTag<float, 4>;
  constexpr auto kFour = static_cast<std::int64_t>(hn::MaxLanes(Four()));
  std::int64_t first = 0;
  for (; first + kLanes <= width; first += kLanes) {
    visit(Units<Floats>{first, width});
  }
  for (; first + kFour <= width; first += kFour) {
    visit(Units<Four>{first, width});
  }
  for (; first < width; ++first) {
    visit(Units<hn::CappedTag<float, 1>>{first, width});
  }
}

void run_cell(const CellStep& step, const float* from_state, float* state, float* memory) {
  for_all_units(step.width, [&](const auto& units)
                                HWY_ATTR { forwards(units, step, from_state, state, memory); });
}

void run_cell_backwards(const CellStep& step, const float* earlier_state,
                        const CellGradients& gradients) {
  for_all_units(step.width, [&](const auto& units)
                                HWY_ATTR { backwards(units, step, earlier_state, gradients); });
}

}  // namespace
}  // namespace shoal::clipping::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace shoal::clipping {

HWY_EXPORT(run_cell);
HWY_EXPORT(run_cell_backwards);

void run_cell(const CellStep& step, const float* from_state, float* state, float* memory) {
  HWY_DYNAMIC_DISPATCH(run_cell)(step, from_state, state, memory);
}

void run_cell_backwards(const CellStep& step, const float* earlier_state,
                        const CellGradients& gradients) {
  HWY_DYNAMIC_DISPATCH(run_cell_backwards)(step, earlier_state, gradients);
}

}  // namespace shoal::clipping
#endif
