#include "src/independence/steady_mode.h"

#include <ATen/ATen.h>

#include <algorithm>
#include <cmath>
#include <optional>

#include "src/compat/graph.h"
#include "src/compat/kernel_switches.h"
#include "src/compat/tensors.h"
#include "src/independence/fused_dropout.h"
#include "src/independence/recurrences.h"

namespace shoal::independence {
namespace {

// A loop that waits for some random value would never end on constants.
constexpr std::int64_t kMostReplacedDraws = 100'000;

// Samplers that use as much of the random stream as their input asks for, or fill no tensor of
// their own first.
std::optional<at::Tensor> steady_sample(const compat::OperatorCall& call) {
  const std::string& name = call.op().name;
  const c10::IValue& first = call.arguments()[0];
  if (name == "randperm") {
    // Not the identity, which would hide mixing with a partner.
    return at::arange(first.toInt() - 1, -1, -1);
  }
  if (name == "_standard_gamma" || name == "poisson") {
    return name == "poisson" ? first.toTensor().round() : first.toTensor();
  }
  if (name == "_sample_dirichlet") {
    return first.toTensor() / first.toTensor().sum(-1, /*keepdim=*/true);
  }
  if (name == "multinomial") {
    const std::int64_t count = call.argument("num_samples")->toInt();
    const at::Tensor likeliest = first.toTensor().argsort(/*stable=*/true, -1, /*descending=*/true);
    return likeliest.narrow(-1, 0, call.argument("replacement")->toBool() ? 1 : count);
  }
  return std::nullopt;
}

// What a random operation's result is overwritten with: a number or a tensor.
std::optional<c10::IValue> steady_value(const compat::OperatorCall& call, double coin,
                                        ReplacedDraws& replaced) {
  const std::string& name = call.op().name;
  if (name == "bernoulli_" || name == "bernoulli") {
    // What cannot happen, such as masking the padding, must not happen here either.
    const c10::IValue* given = call.argument("p");
    const c10::IValue& chance = given != nullptr ? *given : call.arguments()[0];
    return chance.isTensor() ? c10::IValue(chance.toTensor() > 0)
                             : c10::IValue(chance.toDouble() > 0);
  }
  if (replaced.real + replaced.integer >= kMostReplacedDraws) {
    return {};
  }
  if (name == "random_") {
    ++replaced.integer;
    const c10::IValue* least = call.argument("from");
    return least != nullptr ? *least : c10::IValue(0);
  }
  std::optional<c10::IValue> value;
  if (name == "uniform_") {
    value = std::lerp(call.argument("from")->toDouble(), call.argument("to")->toDouble(), coin);
  } else if (name == "normal_") {
    // Not the mean, which would hide whatever the noise multiplies.
    value = call.argument("mean")->toDouble() + call.argument("std")->toDouble() / 2;
  } else if (name == "normal") {
    value = *call.argument("mean");
  } else if (name == "exponential_") {
    value = 1 / call.argument("lambd")->toDouble();
  } else if (const auto sample = steady_sample(call)) {
    value = *sample;
  }
  (name == "randperm" || name == "multinomial" ? replaced.integer : replaced.real) += value ? 1 : 0;
  return value;
}

void turn_off_fused_dropout(const compat::OperatorCall& call) {
  for (const FusedDropout& fused : kFusedDropouts) {
    if (fused.name == call.op().name) {
      *call.argument(fused.rate) = fused.off;
    }
  }
}

}  // namespace

class SteadyMode::Operators final : public compat::Interceptor {
 public:
  void intercept(compat::OperatorCall& call) override {
    std::optional<c10::IValue> value;
    if (call.op().draws_random_numbers) {
      const c10::NoGradGuard no_grad;
      turn_off_fused_dropout(call);
      value = steady_value(call, settings.coin.value_or(0.5), replaced);
    }
    met_autocast = met_autocast || call.is_under_autocast();
    move_biases_out_of_cell(call);
    std::optional<compat::RecurrencesByStep> by_step;
    if (is_recurrent_network(call)) {
      by_step.emplace();
    }
    if (settings.keeps_autocast) {
      call.run();
    } else {
      call.run_without_autocast();
    }
    note_line();
    if (!value) {
      return;
    }
    // To provenance, this is still the draw.
    const compat::NoInterception unseen;
    const at::Tensor result = compat::values_of(call.results().back().toTensor());
    if (value->isTensor()) {
      result.copy_(value->toTensor().detach());
    } else {
      result.fill_(value->toScalar());
    }
  }

  void note_line() {
    const std::uint64_t next = compat::next_node_number();
    if (settings.current_line && next != (lines.empty() ? first_node : lines.back().first)) {
      lines.emplace_back(next, settings.current_line());
    }
  }

  Settings settings;
  std::uint64_t first_node = compat::next_node_number();
  // Each is that of the nodes before its number.
  std::vector<std::pair<std::uint64_t, std::string>> lines;
  bool met_autocast = false;
  ReplacedDraws replaced;
};

SteadyMode::SteadyMode(const Settings& settings)
    : operators_(std::make_shared<Operators>()), interception_(operators_) {
  operators_->settings = settings;
}

std::string SteadyMode::line_of(std::uint64_t node_number) const {
  const auto& lines = operators_->lines;
  const auto found =
      std::ranges::find_if(lines, [&](auto& line) { return line.first > node_number; });
  return found == lines.end() || node_number < operators_->first_node ? "" : found->second;
}

bool SteadyMode::met_autocast() const {
  return operators_->met_autocast;
}

ReplacedDraws SteadyMode::replaced_draws() const {
  return operators_->replaced;
}

}  // namespace shoal::independence
