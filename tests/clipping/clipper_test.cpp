// The clipper on LibTorch's own modules. The rules and checks are tested in full from Python.

#include <torch/torch.h>

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

#include "shoal/clipping_rule.h"
#include "shoal/engine.h"
#include "tests/support/warnings.h"

namespace {

namespace nn = torch::nn;
using Catch::Matchers::ContainsSubstring;
using shoal::ClippingMethod;

constexpr std::int64_t kExamples = 6;

at::Tensor losses_of(nn::Sequential& model, const at::Tensor& rows) {
  return (model->forward(rows) - 1).square().flatten(1).mean(1);
}

// One row for each example, computed in double.
at::Tensor loop_gradients(const nn::Sequential& model, const at::Tensor& data) {
  nn::Sequential copy(std::dynamic_pointer_cast<nn::SequentialImpl>(model->clone()));
  copy->to(at::kDouble);
  std::vector<at::Tensor> rows;
  for (const at::Tensor& row : data.to(at::kDouble).split(1)) {
    const auto gradients = torch::autograd::grad({losses_of(copy, row)}, copy->parameters());
    rows.push_back(nn::utils::parameters_to_vector(gradients));
  }
  return at::stack(rows);
}

// Without noise or an optimizer, it leaves the clipped mean of all examples in `.grad`.
shoal::Engine bare_engine(const shoal::Model& model, const shoal::EngineOptions& options) {
  const shoal::testing::CapturedWarnings about_no_noise;
  const shoal::Plan plan(shoal::Poisson{kExamples, kExamples},
                         {.delta = 1e-6, .steps = 1, .noise_multiplier = 0});
  return {model, nullptr, plan, options};
}

shoal::StepResult step_on(shoal::Engine& engine, nn::Sequential& model, const at::Tensor& data) {
  return engine.step(
      [&](const at::Tensor& indices) { return losses_of(model, data.index_select(0, indices)); });
}

// Returns the method that was used.
ClippingMethod require_equals_loop(nn::Sequential model, const at::Tensor& data,
                                   ClippingMethod method = ClippingMethod::automatic) {
  const at::Tensor gradients = loop_gradients(model, data);
  const at::Tensor norms = gradients.norm(2, 1);
  const auto bound = norms.median().item<double>();
  const at::Tensor expected = at::matmul((bound / norms).clamp_max(1), gradients);

  shoal::Engine engine =
      bare_engine(model, {.clip_norm = bound, .physical_batch_size = 4, .clipping_method = method});
  const shoal::Unprotected found = step_on(engine, model, data).unprotected;
  REQUIRE(at::allclose(found.norms, norms.index_select(0, found.indices), 1e-4));
  std::vector<at::Tensor> means;
  for (const at::Tensor& parameter : model->parameters()) {
    means.push_back(parameter.grad());
  }
  const at::Tensor sum = nn::utils::parameters_to_vector(means) * kExamples;
  REQUIRE(((sum - expected).norm() / expected.norm()).item<double>() < 1e-4);
  return engine.clipping_method();
}

struct Square : torch::autograd::Function<Square> {
  static at::Tensor forward(torch::autograd::AutogradContext* context, const at::Tensor& x) {
    context->save_for_backward({x});
    return x * x;
  }
  static std::vector<at::Tensor> backward(torch::autograd::AutogradContext* context,
                                          const std::vector<at::Tensor>& gradients) {
    // The examples meet here, if to no effect, so following the gradient proves nothing.
    return {2 * context->get_saved_variables()[0] * gradients[0] + 0 * gradients[0].sum()};
  }
};

}  // namespace

TEST_CASE("Both ways of clipping convolutions and linear layers equal a loop in double") {
  const auto method = GENERATE(ClippingMethod::graph, ClippingMethod::one_at_a_time);
  torch::manual_seed(0);
  const nn::Sequential model(nn::Conv2d(nn::Conv2dOptions(1, 16, 4).stride(2).padding(1)),
                             nn::Tanh(), nn::MaxPool2d(nn::MaxPool2dOptions(2).stride(1)),
                             nn::Conv2d(16, 32, 3), nn::Flatten(), nn::Linear(128, 20), nn::Tanh(),
                             nn::Linear(20, 3));
  REQUIRE(require_equals_loop(model, at::randn({kExamples, 1, 10, 10}), method) == method);
}

TEST_CASE(
    "A custom function that is in doubt goes one at a time, with one warning, until it has a "
    "rule") {
  torch::manual_seed(0);
  const auto square = [](const at::Tensor& x) { return Square::apply(x); };
  const nn::Sequential model(nn::Linear(3, 4), nn::Functional(square), nn::Linear(4, 2));
  const at::Tensor data = at::randn({kExamples, 3});
  const std::string name = square(at::ones({1}).requires_grad_()).grad_fn()->name();

  const shoal::testing::CapturedWarnings warnings;
  REQUIRE(require_equals_loop(model, data) == ClippingMethod::one_at_a_time);
  REQUIRE(warnings.count(name) == 1);

  shoal::register_rule(name, {.input_dims = [](torch::autograd::Node&, std::int64_t dim) {
                         return std::vector<std::optional<std::int64_t>>{dim};
                       }});
  REQUIRE(require_equals_loop(model, data) == ClippingMethod::graph);
  REQUIRE(warnings.messages().size() == 1);
}

TEST_CASE("BatchNorm is refused in training mode, by name or by experiment") {
  torch::manual_seed(0);
  nn::Sequential model(nn::Linear(3, 4), nn::BatchNorm1d(4), nn::Linear(4, 2));
  const at::Tensor data = at::randn({kExamples, 3});

  shoal::Engine by_name = bare_engine(model, {.clip_norm = 1.0});
  REQUIRE_THROWS_WITH(step_on(by_name, model, data), ContainsSubstring("BatchNorm in '1'"));

  model->eval();
  REQUIRE_NOTHROW(step_on(by_name, model, data));

  model->train();
  shoal::Engine unnamed = bare_engine(model->named_parameters(), {.clip_norm = 1.0});
  REQUIRE_THROWS_WITH(step_on(unnamed, model, data), ContainsSubstring("mixes examples"));

  // That engine did not know of the running statistics, so the data is still in them.
  model->eval();
  shoal::Engine later = bare_engine(model, {.clip_norm = 1.0});
  REQUIRE_THROWS_WITH(step_on(later, model, data), ContainsSubstring("statistics of the data"));
}
