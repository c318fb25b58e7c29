#include "src/independence/steady_mode.h"

#include <ATen/ATen.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/library.h>

#include <optional>
#include <string_view>

namespace shoal::clipping {
namespace {

// The one key above autocast and autograd that LibTorch leaves free for a mode like this.
constexpr auto kSteadyKey = c10::DispatchKey::TESTING_ONLY_GenericMode;
// A loop that waits for some random value would never end on constants.
constexpr std::int64_t kMostReplacedDraws = 100'000;

thread_local ReplacedDraws replaced_on_thread;

// The arguments of one call, at the top of the dispatcher's stack.
class Arguments {
 public:
  Arguments(const c10::FunctionSchema& schema, torch::jit::Stack& stack)
      : schema_(schema), first_(stack.data() + stack.size() - schema.arguments().size()) {}

  c10::IValue* find(std::string_view name) const {
    const auto index = schema_.argumentIndexWithName(name);
    return index ? first_ + *index : nullptr;
  }
  c10::IValue value_or(std::string_view name, const c10::IValue& otherwise) const {
    const c10::IValue* found = find(name);
    return found != nullptr ? *found : otherwise;
  }

 private:
  const c10::FunctionSchema& schema_;
  c10::IValue* first_;
};

// What a random operation's result is overwritten with: a number or a tensor.
std::optional<c10::IValue> steady_value(std::string_view name, const Arguments& arguments) {
  if (name == "aten::bernoulli_" || name == "aten::bernoulli") {
    return 1;
  }
  if (replaced_on_thread.real + replaced_on_thread.integer >= kMostReplacedDraws) {
    return {};
  }
  if (name == "aten::random_") {
    ++replaced_on_thread.integer;
    return arguments.value_or("from", 0);
  }
  std::optional<c10::IValue> value;
  if (name == "aten::uniform_") {
    value = (arguments.find("from")->toDouble() + arguments.find("to")->toDouble()) / 2;
  } else if (name == "aten::normal_") {
    // Not the mean, which would hide whatever the noise multiplies.
    value = arguments.find("mean")->toDouble() + arguments.find("std")->toDouble() / 2;
  } else if (name == "aten::normal") {
    value = *arguments.find("mean");
  } else if (name == "aten::exponential_") {
    value = 1 / arguments.find("lambd")->toDouble();
  }
  replaced_on_thread.real += value ? 1 : 0;
  return value;
}

// Fused kernels draw their masks themselves.
void turn_off_fused_dropout(std::string_view name, const Arguments& arguments) {
  if (name != "aten::native_dropout" && !name.starts_with("aten::_")) {
    return;
  }
  for (const auto* rate : {name.ends_with("dropout") ? "p" : "dropout_p", "dropout"}) {
    if (c10::IValue* found = arguments.find(rate)) {
      *found = 0.0;
    }
  }
}

void run_steadily(const c10::OperatorHandle& operation, c10::DispatchKeySet keys,
                  torch::jit::Stack* stack) {
  const c10::impl::ExcludeDispatchKeyGuard no_autocast(c10::autocast_dispatch_keyset);
  std::optional<c10::IValue> value;
  if (operation.hasTag(at::Tag::nondeterministic_seeded)) {
    const Arguments arguments(operation.schema(), *stack);
    turn_off_fused_dropout(operation.schema().name(), arguments);
    value = steady_value(operation.schema().name(), arguments);
  }
  const c10::DispatchKeySet below(c10::DispatchKeySet::FULL_AFTER, kSteadyKey);
  operation.redispatchBoxed((keys & below) - c10::autocast_dispatch_keyset, stack);
  if (!value) {
    return;
  }
  const at::Tensor result = stack->back().toTensor().variable_data();
  if (value->isTensor()) {
    result.copy_(value->toTensor().detach());
  } else {
    result.fill_(value->toScalar());
  }
}

c10::DispatchKey registered_steady_key() {
  // Never destroyed, as the dispatcher may be gone first.
  [[maybe_unused]] static const auto* const library = [] {
    auto* fallback = new torch::Library(torch::Library::IMPL, "_", kSteadyKey, __FILE__, __LINE__);
    fallback->fallback(torch::CppFunction::makeFromBoxedFunction<&run_steadily>());
    return fallback;
  }();
  return kSteadyKey;
}

}  // namespace

SteadyMode::SteadyMode() : included_(registered_steady_key()) {
  replaced_on_thread = {};
}

ReplacedDraws SteadyMode::replaced_draws() {
  return replaced_on_thread;
}

}  // namespace shoal::clipping
