#include "src/independence/steady_mode.h"

#include <ATen/ATen.h>

#include <optional>
#include <string_view>

#include "src/compat/tensors.h"

namespace shoal::independence {
namespace {

// A loop that waits for some random value would never end on constants.
constexpr std::int64_t kMostReplacedDraws = 100'000;

// What a random operation's result is overwritten with: a number or a tensor.
std::optional<c10::IValue> steady_value(const compat::OperatorCall& call, ReplacedDraws& replaced) {
  const std::string_view name = call.name();
  if (name == "aten::bernoulli_" || name == "aten::bernoulli") {
    return 1;
  }
  if (replaced.real + replaced.integer >= kMostReplacedDraws) {
    return {};
  }
  if (name == "aten::random_") {
    ++replaced.integer;
    const c10::IValue* least = call.argument("from");
    return least != nullptr ? *least : c10::IValue(0);
  }
  std::optional<c10::IValue> value;
  if (name == "aten::uniform_") {
    value = (call.argument("from")->toDouble() + call.argument("to")->toDouble()) / 2;
  } else if (name == "aten::normal_") {
    // Not the mean, which would hide whatever the noise multiplies.
    value = call.argument("mean")->toDouble() + call.argument("std")->toDouble() / 2;
  } else if (name == "aten::normal") {
    value = *call.argument("mean");
  } else if (name == "aten::exponential_") {
    value = 1 / call.argument("lambd")->toDouble();
  }
  replaced.real += value ? 1 : 0;
  return value;
}

// Fused kernels draw their masks themselves.
void turn_off_fused_dropout(const compat::OperatorCall& call) {
  const std::string_view name = call.name();
  if (name != "aten::native_dropout" && !name.starts_with("aten::_")) {
    return;
  }
  for (const auto* rate : {name.ends_with("dropout") ? "p" : "dropout_p", "dropout"}) {
    if (c10::IValue* found = call.argument(rate)) {
      *found = 0.0;
    }
  }
}

}  // namespace

class SteadyMode::Operators final : public compat::Interceptor {
 public:
  void intercept(compat::OperatorCall& call) override {
    std::optional<c10::IValue> value;
    if (call.draws_random_numbers()) {
      turn_off_fused_dropout(call);
      value = steady_value(call, replaced);
    }
    call.run_without_autocast();
    if (!value) {
      return;
    }
    const at::Tensor result = compat::values_of(call.last_result());
    if (value->isTensor()) {
      result.copy_(value->toTensor().detach());
    } else {
      result.fill_(value->toScalar());
    }
  }

  ReplacedDraws replaced;
};

SteadyMode::SteadyMode() : operators_(std::make_shared<Operators>()), interception_(operators_) {}

ReplacedDraws SteadyMode::replaced_draws() const {
  return operators_->replaced;
}

}  // namespace shoal::independence
