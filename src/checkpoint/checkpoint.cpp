// Engine::save() and Engine::load().

#include <ATen/ATen.h>

#include <algorithm>
#include <unordered_map>

#include "privacy/base/require.h"
#include "shoal/engine.h"
#include "src/checkpoint/record.h"
#include "src/checkpoint/tensors.h"
#include "src/engine/engine_state.h"
#include "src/model/gradients.h"

namespace shoal {
namespace {

// Weights keep their own names, so that any safetensors reader can load them into the model.
constexpr std::string_view kReservedPrefix = "shoal/";
constexpr std::string_view kOptimizerPrefix = "shoal/optimizer/";
constexpr std::string_view kExtraPrefix = "shoal/extra/";
constexpr std::size_t kMostDifferencesShown = 8;

using TensorsByName = std::map<std::string, at::Tensor>;
using Descriptions = std::map<std::string, std::string>;

TensorsByName weights_by_name(const Model& model, bool trainable_only) {
  TensorsByName weights;
  for (const auto& [name, tensor] : model.parameters) {
    if (tensor.defined() && (tensor.requires_grad() || !trainable_only)) {
      detail::require(weights.emplace(name, tensor).second, "two parameters are named ", name);
    }
  }
  for (const auto& [name, tensor] : model.buffers()) {
    if (tensor.defined()) {
      weights.emplace(name, tensor);
    }
  }
  return weights;
}

Descriptions describe_parameters(const Model& model) {
  Descriptions descriptions;
  for (const auto& [name, tensor] : model.parameters) {
    if (tensor.defined()) {
      descriptions[name] =
          (tensor.requires_grad() ? "trainable " : "frozen ") + checkpoint::type_and_shape(tensor);
    }
  }
  return descriptions;
}

std::vector<std::string> names_of_optimized(const Model& model, const Optimizer& optimizer) {
  std::unordered_map<const void*, std::string> names;
  for (const auto& [name, tensor] : model.parameters) {
    names.emplace(tensor.unsafeGetTensorImpl(), name);
  }
  std::vector<std::string> optimized;
  for (const at::Tensor& tensor : optimizer.parameters()) {
    optimized.push_back(names[tensor.unsafeGetTensorImpl()]);
  }
  return optimized;
}

// Only adaptive clipping keeps a count after the slots.
bool adapts_its_bound(const clipping::Clipper& clipper) {
  const clipping::Slot& last = clipper.slots().back();
  return clipper.sum_size() > last.offset + last.parameter.numel();
}

void append_under(std::string_view prefix, const NamedTensors& tensors, NamedTensors& all) {
  for (const auto& [name, tensor] : tensors) {
    all.emplace_back(std::string(prefix) + name, tensor);
  }
}

void require_no_difference(const std::filesystem::path& path, std::string_view subject,
                           const std::vector<std::string>& differences) {
  if (differences.empty()) {
    return;
  }
  std::string message = detail::text("checkpoint ", path.string(), " does not fit this engine's ",
                                     subject, ". The checkpoint's against this engine's:");
  for (std::size_t line = 0; line < std::min(differences.size(), kMostDifferencesShown); ++line) {
    message += "\n  " + differences[line];
  }
  if (differences.size() > kMostDifferencesShown) {
    message += detail::text("\n  and ", differences.size() - kMostDifferencesShown, " more");
  }
  throw PrivacyError(message);
}

std::vector<std::string> model_differences(const checkpoint::Record& record,
                                           const checkpoint::Header& header, const Model& model) {
  // By name: what the checkpoint has, and what the model has.
  std::map<std::string, std::pair<std::string, std::string>> sides;
  for (const auto& [name, description] : record.parameters) {
    sides[name].first = description;
  }
  for (const auto& [name, description] : describe_parameters(model)) {
    sides[name].second = description;
  }
  const TensorsByName weights = weights_by_name(model, /*trainable_only=*/false);
  for (const checkpoint::StoredTensor& stored : header.tensors) {
    if (stored.name.starts_with(kReservedPrefix)) {
      continue;
    }
    if (auto& [saved, own] = sides[stored.name]; saved == own) {
      saved = checkpoint::type_and_shape(stored);
      own =
          weights.contains(stored.name) ? checkpoint::type_and_shape(weights.at(stored.name)) : "";
    }
  }
  std::vector<std::string> differences;
  for (const auto& [name, both] : sides) {
    if (const auto& [saved, own] = both; saved != own) {
      differences.push_back(detail::text(name, ": ", saved.empty() ? "absent" : saved, " against ",
                                         own.empty() ? "absent" : own));
    }
  }
  return differences;
}

// An optimizer's state goes by position, so another order would hand it to the wrong parameters.
std::vector<std::string> optimizer_differences(const std::vector<std::string>& saved,
                                               const std::vector<std::string>& own) {
  if (own.empty() || saved == own) {
    return {};
  }
  if (saved.size() != own.size()) {
    return {detail::text("parameters in the optimizer: ", saved.size(), " against ", own.size())};
  }
  const auto [first, second] = std::ranges::mismatch(saved, own);
  return {detail::text("parameter ", first - saved.begin(), " of the optimizer: ", *first,
                       " against ", *second)};
}

SavedState copy_of_state(SavedState state) {
  for (auto& [name, tensor] : state.tensors) {
    tensor = tensor.detach().to(at::kCPU, tensor.scalar_type(), false, /*copy=*/true);
  }
  return state;
}

void restore_weights(const checkpoint::Loaded& loaded, const Model& model) {
  const at::NoGradGuard no_grad;
  const TensorsByName weights = weights_by_name(model, /*trainable_only=*/false);
  for (const checkpoint::StoredTensor& stored : loaded.header().tensors) {
    if (stored.name.starts_with(kReservedPrefix)) {
      continue;
    }
    at::Tensor target = weights.at(stored.name);
    at::Tensor source = loaded.tensor(stored);
    // An expanded buffer, such as position ids, can only be written where it has memory.
    for (std::int64_t dim = 0; dim < target.dim(); ++dim) {
      if (target.stride(dim) == 0 && target.size(dim) > 1) {
        target = target.narrow(dim, 0, 1);
        source = source.narrow(dim, 0, 1);
      }
    }
    target.copy_(source);
  }
}

}  // namespace

void Engine::save(const std::filesystem::path& path, const SaveOptions& options) {
  State& state = *state_;
  state.run->require_idle();
  detail::Communicator(world()).together("save()", [&] {
    if (world().rank() != 0) {
      return;
    }
    NamedTensors tensors;
    for (const auto& [name, tensor] : weights_by_name(state.model, options.trainable_only)) {
      detail::require(!name.starts_with(kReservedPrefix), "a weight's name must not start with \"",
                      kReservedPrefix, "\", got ", name);
      tensors.emplace_back(name, tensor);
    }
    const SavedState optimizer = state.optimizer.save_state();
    append_under(kOptimizerPrefix, optimizer.tensors, tensors);
    append_under(kExtraPrefix, options.extra.tensors, tensors);

    const detail::ResumePoint point = state.run->resume_point();
    checkpoint::Record record{.plan = plan(),
                              .position = point.position,
                              .order_seed = point.order_seed,
                              .clipping = state.clipper->description(),
                              .parameters = describe_parameters(state.model),
                              .optimized = names_of_optimized(state.model, state.optimizer),
                              .optimizer = optimizer.json,
                              .extra = options.extra.json};
    if (adapts_its_bound(*state.clipper)) {
      record.adaptive_clip_norm = clip_norm();
    }
    checkpoint::write_tensors(path, record.to_metadata(), tensors);
  });
}

SavedState Engine::load(const std::filesystem::path& path, const LoadOptions& options) {
  State& state = *state_;
  state.run->require_idle();
  const detail::Communicator communicator(world());
  const checkpoint::Loaded loaded(path, world());
  const auto record = checkpoint::Record::from_metadata(loaded.header().metadata, path.string());

  SavedState extra;
  SavedState earlier_optimizer;
  communicator.together("load()", [&] {
    require_no_difference(path, "plan", record.plan.differences(plan()));
    require_no_difference(path, "model", model_differences(record, loaded.header(), state.model));
    require_no_difference(
        path, "optimizer",
        optimizer_differences(record.optimized, names_of_optimized(state.model, state.optimizer)));
    if (record.clipping != state.clipper->description()) {
      warn(detail::text("The checkpoint was saved with other clipping (", record.clipping,
                        "). The run goes on with this engine's (", state.clipper->description(),
                        "), at the same epsilon."));
    }
    extra = {loaded.tensors_under(kExtraPrefix), record.extra};
    earlier_optimizer = copy_of_state(state.optimizer.save_state());
  });

  // The optimizer and the ledger may each refuse, and only the optimizer can be put back.
  try {
    communicator.together("loading the optimizer", [&] {
      state.optimizer.load_state({loaded.tensors_under(kOptimizerPrefix), record.optimizer});
    });
    state.run->resume({record.position, record.order_seed}, options.assume_no_lost_steps);
  } catch (...) {
    state.optimizer.load_state(earlier_optimizer);
    throw;
  }

  communicator.together("loading the weights", [&] {
    restore_weights(loaded, state.model);
    detail::clear_gradients(state.model, state.optimizer);
    if (record.adaptive_clip_norm) {
      state.clipper->restore_clip_norm(*record.adaptive_clip_norm);
    }
  });
  return extra;
}

}  // namespace shoal
