#include "src/independence/trial.h"

#include <ATen/ATen.h>

#include "src/compat/autograd.h"

namespace shoal::independence {
namespace {

at::Tensor plain_values(const at::Tensor& losses) {
  return losses.detach().to(at::kCPU, at::kDouble, /*non_blocking=*/false, /*copy=*/true);
}

}  // namespace

Trial::Trial(Caller& caller, const Model& model, const model::Slots& slots, UseLosses on_first_call)
    : caller_(caller),
      parameters_(model::parameters_of(slots)),
      on_first_call_(std::move(on_first_call)),
      restore_random_state_(model::save_random_state(model, parameters_[0].device())) {}

Task<> Trial::call(at::Tensor indices, Draws draws, UseLosses use) {
  co_await caller_.turn();
  if (draws == Draws::same) {
    restore_random_state();
  }
  {
    const SteadyMode steady;
    const at::Tensor losses = co_await caller_.losses_of(std::move(indices));
    replaced_draws_ = steady.replaced_draws();
    if (buffers_.calls() == 0) {
      on_first_call_(losses);
    }
    use(losses);
  }
  buffers_.add(caller_.end_call());
}

Task<at::Tensor> Trial::losses(at::Tensor indices, Draws draws) {
  at::Tensor values;
  const auto keep_values = [&](const at::Tensor& losses) { values = plain_values(losses); };
  co_await call(std::move(indices), draws, keep_values);
  co_return values;
}

Task<Measurement> Trial::measure(at::Tensor indices, Weigh weigh) {
  Measurement measurement;
  const auto take_gradient = [&](const at::Tensor& losses) {
    const compat::GraphSummary graph = compat::summarize_graph(losses);
    measurement.losses = plain_values(losses);
    measurement.graph = graph.hash;
    measurement.coarse = !losses.is_cpu() || graph.has_narrow_floats;
    measurement.gradient =
        compat::parameter_gradients(losses, weigh(measurement.losses), parameters_);
  };
  co_await call(std::move(indices), Draws::same, take_gradient);
  for (at::Tensor& part : measurement.gradient) {
    if (part.defined()) {
      part = part.to_dense();
    }
  }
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
