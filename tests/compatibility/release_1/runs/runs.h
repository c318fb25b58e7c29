#pragma once

#include <shoal/shoal.h>
#include <torch/torch.h>

#include <algorithm>
#include <nlohmann/json.hpp>

// The runs that wrote cpp_*/, as a user's program would set them up again.
namespace release_1 {

using Json = nlohmann::json;

inline constexpr std::int64_t kRecords = 100;
inline constexpr std::int64_t kStepsPerEpoch = 20;

struct Settings {
  shoal::Sampling sampling = shoal::Poisson{kRecords, 5};
  shoal::PlanOptions plan{.delta = 1e-5, .steps = 100, .noise_multiplier = 2.0};
  shoal::EngineOptions engine{.clip_norm = 1.0};
  std::shared_ptr<torch::optim::Optimizer> optimizer;
};

inline Settings settings_of(const std::string& name, const std::vector<at::Tensor>& weights) {
  namespace optim = torch::optim;
  Settings settings;
  if (name == "poisson") {
    settings.engine.clipping = shoal::Clipping::adaptive;
    settings.optimizer = std::make_shared<optim::Adam>(weights, 0.01);
  } else if (name == "truncated_poisson") {
    settings.sampling = shoal::TruncatedPoisson{kRecords, 5, 12};
    settings.plan.noise_schedule = {1.5, 1.0};
    settings.engine.clipping = shoal::Clipping::per_layer;
    settings.engine.clip_norm = shoal::LayerBounds{{"layer.weight", 1.0}, {"layer.bias", 0.5}};
    settings.optimizer =
        std::make_shared<optim::SGD>(weights, optim::SGDOptions(0.01).momentum(0.9));
  } else if (name == "fixed_size") {
    settings.sampling = shoal::FixedSize{kRecords, 5};
    settings.plan.unit = "user";
    settings.engine.clipping = shoal::Clipping::automatic;
    settings.optimizer = std::make_shared<optim::RMSprop>(
        weights, optim::RMSpropOptions(0.01).momentum(0.5).centered(true));
  } else if (name == "shuffle") {
    settings.sampling = shoal::Shuffle{kRecords + 3, 5, true};
    settings.engine.clipping = shoal::Clipping::adaptive;
    settings.optimizer =
        std::make_shared<optim::AdamW>(weights, optim::AdamWOptions(0.01).amsgrad(true));
  } else if (name == "balls_in_bins") {
    settings.sampling = shoal::BallsInBins{kRecords, 5};
    settings.optimizer = std::make_shared<optim::Adagrad>(weights, 0.01);
  } else if (name == "no_optimizer") {
    settings.engine.key = shoal::Key::insecure_from_seed(1);
  } else {
    throw std::invalid_argument("there is no run named " + name);
  }
  return settings;
}

struct Network : torch::nn::Module {
  torch::nn::Linear layer = register_module("layer", torch::nn::Linear(3, 2));
  at::Tensor gain = register_parameter("gain", torch::ones(2), /*requires_grad=*/false);
  at::Tensor offset = register_buffer("offset", torch::zeros(2));

  at::Tensor forward(const at::Tensor& x) { return layer(x) * gain + offset; }
};

template <typename Number = double>
std::vector<Number> numbers_of(const at::Tensor& tensor) {
  const at::Tensor flat = tensor.detach().to(c10::CppTypeToScalarType<Number>::value).contiguous();
  return {flat.data_ptr<Number>(), flat.data_ptr<Number>() + flat.numel()};
}

inline Json described(const shoal::SavedState& extra) {
  Json tensors = Json::object();
  for (const auto& [name, tensor] : extra.tensors) {
    tensors[name] = numbers_of(tensor);
  }
  return {{"json", Json::parse(extra.json)}, {"tensors", tensors}};
}

// Read from LibTorch's own types, so that it does not rest on what shoal saves of them.
inline Json described(const torch::optim::OptimizerParamState& state) {
  namespace optim = torch::optim;
  if (const auto* sgd = dynamic_cast<const optim::SGDParamState*>(&state)) {
    return {{"momentum_buffer", numbers_of(sgd->momentum_buffer())}};
  }
  if (const auto* adam = dynamic_cast<const optim::AdamParamState*>(&state)) {
    return {{"step", adam->step()},
            {"exp_avg", numbers_of(adam->exp_avg())},
            {"exp_avg_sq", numbers_of(adam->exp_avg_sq())}};
  }
  if (const auto* adamw = dynamic_cast<const optim::AdamWParamState*>(&state)) {
    return {{"step", adamw->step()},
            {"exp_avg", numbers_of(adamw->exp_avg())},
            {"exp_avg_sq", numbers_of(adamw->exp_avg_sq())},
            {"max_exp_avg_sq", numbers_of(adamw->max_exp_avg_sq())}};
  }
  if (const auto* rmsprop = dynamic_cast<const optim::RMSpropParamState*>(&state)) {
    return {{"step", rmsprop->step()},
            {"square_avg", numbers_of(rmsprop->square_avg())},
            {"momentum_buffer", numbers_of(rmsprop->momentum_buffer())},
            {"grad_avg", numbers_of(rmsprop->grad_avg())}};
  }
  const auto& adagrad = dynamic_cast<const optim::AdagradParamState&>(state);
  return {{"step", adagrad.step()}, {"sum", numbers_of(adagrad.sum())}};
}

// What one process holds: a fresh model, optimizer and engine.
struct Run {
  Run(const std::string& name, const std::filesystem::path& ledger)
      : settings(settings_of(name, model.layer->parameters())), engine(make_engine(ledger)) {}

  shoal::Engine make_engine(const std::filesystem::path& ledger) {
    settings.engine.ledger = ledger;
    return {model, settings.optimizer ? shoal::Optimizer(*settings.optimizer) : nullptr,
            shoal::Plan(settings.sampling, settings.plan), settings.engine};
  }

  // Returns each step's records.
  std::vector<std::vector<std::int64_t>> take(std::int64_t steps) {
    std::vector<std::vector<std::int64_t>> batches;
    while (std::ssize(batches) < steps) {
      const shoal::StepResult result = engine.step([&](const at::Tensor& indices) {
        return (model.forward(x.index({indices})) - 1).square().sum(1);
      });
      std::ranges::sort(batches.emplace_back(numbers_of<std::int64_t>(result.unprotected.indices)));
    }
    return batches;
  }

  Json state() const {
    Json state{{"clip_norm", engine.clip_norm()}};
    for (const auto& tensors : {model.named_parameters(), model.named_buffers()}) {
      for (const auto& item : tensors) {
        state["weights"][item.key()] = numbers_of(item.value());
      }
    }
    if (settings.optimizer) {
      state["learning_rate"] = settings.optimizer->param_groups().front().options().get_lr();
      for (const at::Tensor& weight : model.layer->parameters()) {
        state["optimizer"].push_back(
            described(*settings.optimizer->state().at(weight.unsafeGetTensorImpl())));
      }
    }
    return state;
  }

  Network model;
  Settings settings;
  at::Tensor x = torch::arange(shoal::dataset_size(settings.sampling) * 3).sin().view({-1, 3});
  shoal::Engine engine;
};

}  // namespace release_1
