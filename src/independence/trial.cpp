#include "src/independence/trial.h"

#include <ATen/ATen.h>

#include "src/compat/autograd.h"
#include "src/compat/device.h"
#include "src/compat/kernel_switches.h"
#include "src/model/random_state.h"

namespace shoal::independence {
namespace {

at::Tensor plain_values(const at::Tensor& losses) {
  return losses.detach().to(at::kCPU, at::kDouble, /*non_blocking=*/false, /*copy=*/true);
}

}  // namespace

Trial::Trial(Caller& caller, const Model& model, const model::Slots& slots,
             const SteadyMode::Settings& settings, SeeGraph on_first_call)
    : caller_(caller),
      parameters_(model::parameters_of(slots)),
      sketcher_(parameters_),
      settings_(settings),
      on_device_(compat::is_treated_as_device(parameters_[0].device())),
      on_first_call_(std::move(on_first_call)),
      restore_random_state_(model::save_random_state(model, parameters_[0].device())) {}

Task<> Trial::call(at::Tensor indices, Draws draws, UseLosses use) {
  co_await caller_.turn();
  if (draws == Draws::same) {
    restore_random_state();
  }
  {
    const SteadyMode steady(settings_);
    settings_.current_line = nullptr;
    std::optional<compat::AttentionWithoutPlans> attention;
    if (on_device_) {
      attention.emplace();
    }
    const Answer answer = co_await caller_.answer_for(std::move(indices));
    replaced_draws_ = steady.replaced_draws();
    met_autocast_ = met_autocast_ || steady.met_autocast();
    if (earlier_data_.empty()) {
      earlier_data_ = answer.findings.earlier_data;
    }
    if (changes_.calls() == 0) {
      first_findings_ = answer.findings;
      if (on_first_call_) {
        on_first_call_(answer.losses, steady);
      }
    }
    use(answer.losses);
  }
  model::CallEffects effects = caller_.end_call();
  changes_.add(effects.changes);
  reached_by_data_.merge(effects.reached_by_data);
}

Task<at::Tensor> Trial::losses(at::Tensor indices, Draws draws) {
  at::Tensor values;
  const auto keep_values = [&](const at::Tensor& losses) { values = plain_values(losses); };
  co_await call(std::move(indices), draws, keep_values);
  co_return values;
}

Task<Measurement> Trial::measure(at::Tensor indices, Weigh weigh) {
  Measurement measurement{.gradient = sketcher_.blank_sketches()};
  const auto take_gradient = [&](const at::Tensor& losses) {
    const compat::GraphSummary graph = compat::summarize_graph(losses);
    measurement.losses = plain_values(losses);
    measurement.graph = graph.hash;
    measurement.coarse = on_device_ || graph.has_narrow_floats;
    compat::stream_gradients(losses, weigh(measurement.losses), parameters_, /*keep_graph=*/false,
                             [&](std::size_t slot, const at::Tensor& piece) {
                               sketcher_.add(piece, measurement.gradient[slot]);
                             });
  };
  co_await call(std::move(indices), Draws::same, take_gradient);
  co_return measurement;
}

Task<Measurement> Trial::measure(at::Tensor indices, std::int64_t position) {
  const auto only_one = [position](const at::Tensor& losses) {
    at::Tensor weights = at::zeros_like(losses);
    weights[position].fill_(1);
    return weights;
  };
  Measurement measurement = co_await measure(std::move(indices), only_one);
  measurement.losses = measurement.losses[position];
  co_return measurement;
}

}  // namespace shoal::independence
