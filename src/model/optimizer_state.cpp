#include "src/model/optimizer_state.h"

#include <torch/optim/adagrad.h>
#include <torch/optim/adam.h>
#include <torch/optim/adamw.h>
#include <torch/optim/rmsprop.h>
#include <torch/optim/sgd.h>

#include "privacy/base/json_fields.h"
#include "shoal/privacy/errors.h"
#include "src/compat/tensors.h"

namespace shoal::detail {
namespace {

namespace optim = torch::optim;

// One parameter's state, whatever its type.
struct StateFields {
  std::int64_t* step = nullptr;
  std::map<std::string, at::Tensor*> tensors;
};

template <typename State>
StateFields adam_fields(State& state) {
  return {&state.step(),
          {{"exp_avg", &state.exp_avg()},
           {"exp_avg_sq", &state.exp_avg_sq()},
           {"max_exp_avg_sq", &state.max_exp_avg_sq()}}};
}

StateFields fields_of_state(optim::OptimizerParamState& state) {
  if (auto* sgd = dynamic_cast<optim::SGDParamState*>(&state)) {
    return {nullptr, {{"momentum_buffer", &sgd->momentum_buffer()}}};
  }
  if (auto* adam = dynamic_cast<optim::AdamParamState*>(&state)) {
    return adam_fields(*adam);
  }
  if (auto* adamw = dynamic_cast<optim::AdamWParamState*>(&state)) {
    return adam_fields(*adamw);
  }
  if (auto* rmsprop = dynamic_cast<optim::RMSpropParamState*>(&state)) {
    return {&rmsprop->step(),
            {{"square_avg", &rmsprop->square_avg()},
             {"momentum_buffer", &rmsprop->momentum_buffer()},
             {"grad_avg", &rmsprop->grad_avg()}}};
  }
  if (auto* adagrad = dynamic_cast<optim::AdagradParamState*>(&state)) {
    return {&adagrad->step(), {{"sum", &adagrad->sum()}}};
  }
  throw std::invalid_argument(
      "shoal cannot save the state of this optimizer; set save_state and load_state on the "
      "shoal::Optimizer that you give the engine");
}

// A group's algorithm, with the options that decide which tensors its state has.
struct Algorithm {
  std::string name;
  std::unique_ptr<optim::OptimizerParamState> empty_state;
};

Algorithm algorithm_of(const optim::OptimizerParamGroup& group) {
  const optim::OptimizerOptions* options = &group.options();
  if (dynamic_cast<const optim::SGDOptions*>(options) != nullptr) {
    return {"SGD", std::make_unique<optim::SGDParamState>()};
  }
  if (const auto* adam = dynamic_cast<const optim::AdamOptions*>(options)) {
    return {adam->amsgrad() ? "Adam, amsgrad" : "Adam", std::make_unique<optim::AdamParamState>()};
  }
  if (const auto* adamw = dynamic_cast<const optim::AdamWOptions*>(options)) {
    return {adamw->amsgrad() ? "AdamW, amsgrad" : "AdamW",
            std::make_unique<optim::AdamWParamState>()};
  }
  if (const auto* rmsprop = dynamic_cast<const optim::RMSpropOptions*>(options)) {
    return {text("RMSprop", rmsprop->centered() ? ", centered" : "",
                 rmsprop->momentum() > 0 ? ", momentum" : ""),
            std::make_unique<optim::RMSpropParamState>()};
  }
  if (dynamic_cast<const optim::AdagradOptions*>(options) != nullptr) {
    return {"Adagrad", std::make_unique<optim::AdagradParamState>()};
  }
  return {"other", nullptr};
}

std::string describe_groups(const optim::Optimizer& optimizer) {
  std::string description;
  for (const optim::OptimizerParamGroup& group : optimizer.param_groups()) {
    description += text(description.empty() ? "" : "; ", algorithm_of(group).name, " on ",
                        group.params().size(), " parameters");
  }
  return description;
}

nlohmann::json learning_rate_of(const optim::OptimizerParamGroup& group) {
  try {
    return group.options().get_lr();
  } catch (const c10::Error&) {
    // Options of a user's own need not have one.
    return nullptr;
  }
}

std::unique_ptr<optim::OptimizerParamState> restored_state(
    const optim::OptimizerParamGroup& group, const at::Tensor& parameter, const std::string& key,
    const nlohmann::json& steps, const std::map<std::string, at::Tensor>& tensors) {
  std::unique_ptr<optim::OptimizerParamState> state = algorithm_of(group).empty_state;
  require(state != nullptr, "this optimizer has no state that shoal knows");
  const StateFields fields = fields_of_state(*state);
  if (fields.step != nullptr) {
    *fields.step = count_field(steps, key.c_str());
  }
  for (const auto& [name, field] : fields.tensors) {
    if (const auto found = tensors.find(text(key, '.', name)); found != tensors.end()) {
      require(found->second.sizes() == parameter.sizes(), found->first, " has another shape");
      *field = at::empty_like(parameter).copy_(found->second);
    }
  }
  return state;
}

}  // namespace

SavedState save_optimizer_state(const optim::Optimizer& optimizer) {
  SavedState saved;
  nlohmann::json rates = nlohmann::json::array();
  nlohmann::json steps = nlohmann::json::object();
  std::int64_t position = 0;
  for (const optim::OptimizerParamGroup& group : optimizer.param_groups()) {
    rates.push_back(learning_rate_of(group));
    for (const at::Tensor& parameter : group.params()) {
      const std::string key = std::to_string(position++);
      const auto found = optimizer.state().find(compat::optimizer_key_of(parameter));
      if (found == optimizer.state().end()) {
        continue;
      }
      const StateFields fields = fields_of_state(*found->second);
      steps[key] = fields.step == nullptr ? 0 : *fields.step;
      for (const auto& [name, field] : fields.tensors) {
        if (field->defined()) {
          saved.tensors.emplace_back(text(key, '.', name), *field);
        }
      }
    }
  }
  saved.json = nlohmann::json{
      {"libtorch", describe_groups(optimizer)},
      {"learning_rates", rates},
      {"steps",
       steps}}.dump();
  return saved;
}

void load_optimizer_state(optim::Optimizer& optimizer, const SavedState& saved) {
  const std::map<std::string, at::Tensor> tensors(saved.tensors.begin(), saved.tensors.end());
  std::remove_reference_t<decltype(optimizer.state())> states;
  nlohmann::json rates;
  try {
    const nlohmann::json fields = parse_json_object(saved.json);
    require(fields.contains("libtorch"), "it is not that of a C++ LibTorch optimizer");
    require(text_field(fields, "libtorch") == describe_groups(optimizer), "it is for ",
            text_field(fields, "libtorch"), ", and this is ", describe_groups(optimizer));
    rates = json_field(fields, "learning_rates", nlohmann::json::value_t::array);
    require(rates.size() == optimizer.param_groups().size(), "it has other learning rates");
    const nlohmann::json& steps = object_field(fields, "steps");
    std::int64_t position = 0;
    for (const optim::OptimizerParamGroup& group : optimizer.param_groups()) {
      for (const at::Tensor& parameter : group.params()) {
        if (const std::string key = std::to_string(position++); steps.contains(key)) {
          states[compat::optimizer_key_of(parameter)] =
              restored_state(group, parameter, key, steps, tensors);
        }
      }
    }
  } catch (const std::invalid_argument& error) {
    throw PrivacyError(text("the checkpoint's optimizer state does not fit: ", error.what()));
  }
  optimizer.state() = std::move(states);
  for (std::size_t group = 0; group < rates.size(); ++group) {
    if (rates[group].is_number()) {
      optimizer.param_groups()[group].options().set_lr(rates[group].get<double>());
    }
  }
}

}  // namespace shoal::detail
