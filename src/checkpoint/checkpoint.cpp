#include "src/checkpoint/checkpoint.h"

#include <ATen/ATen.h>
#include <ATen/core/grad_mode.h>

#include <algorithm>
#include <unordered_map>

#include "privacy/base/require.h"
#include "shoal/privacy/errors.h"
#include "src/checkpoint/record.h"
#include "src/checkpoint/shard_directory.h"
#include "src/checkpoint/tensors.h"
#include "src/compat/memory.h"
#include "src/compat/tensors.h"
#include "src/model/gradients.h"
#include "src/model/sharding.h"

namespace shoal::checkpoint {
namespace {

// Weights keep their own names, so that any safetensors reader can load them into the model.
constexpr std::string_view kReservedPrefix = "shoal/";
constexpr std::string_view kOptimizerPrefix = "shoal/optimizer/";
constexpr std::string_view kExtraPrefix = "shoal/extra/";
constexpr std::size_t kMostDifferencesShown = 8;

using TensorsByName = std::map<std::string, at::Tensor>;
using Descriptions = std::map<std::string, std::string>;

TensorsByName weights_by_name(const Subject& subject, bool trainable_only) {
  const Model& model = subject.model;
  TensorsByName weights;
  for (const auto& [name, tensor] : model.parameters) {
    if (tensor.defined() &&
        (tensor.requires_grad() || subject.trained.contains(name) || !trainable_only)) {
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

const detail::ShardedParameter* sharded_in(const Model& model, const at::Tensor& weight) {
  return detail::find_sharded(model.sharding.get(), weight);
}

// The tensor that the user holds, which has the weight's real shape.
at::Tensor handle_of(const Model& model, const at::Tensor& weight) {
  const detail::ShardedParameter* sharded = sharded_in(model, weight);
  return sharded == nullptr ? weight : sharded->handle;
}

Descriptions describe_parameters(const Model& model) {
  Descriptions descriptions;
  for (const auto& [name, tensor] : model.parameters) {
    if (tensor.defined()) {
      descriptions[name] = (tensor.requires_grad() ? "trainable " : "frozen ") +
                           type_and_shape(handle_of(model, tensor));
    }
  }
  return descriptions;
}

std::vector<std::string> names_of_optimized(const Model& model, const Optimizer& optimizer) {
  std::unordered_map<const void*, std::string> names;
  for (const auto& [name, tensor] : model.parameters) {
    names.emplace(compat::identity_of(tensor), name);
  }
  std::vector<std::string> optimized;
  for (const at::Tensor& tensor : optimizer.parameters()) {
    optimized.push_back(names[compat::identity_of(tensor)]);
  }
  return optimized;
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

std::vector<std::string> model_differences(const Record& record, const Header& header,
                                           const Model& model, const TensorsByName& weights) {
  // By name: what the checkpoint has, and what the model has.
  std::map<std::string, std::pair<std::string, std::string>> sides;
  for (const auto& [name, description] : record.parameters) {
    sides[name].first = description;
  }
  for (const auto& [name, description] : describe_parameters(model)) {
    sides[name].second = description;
  }
  for (const StoredTensor& stored : header.tensors) {
    if (stored.name.starts_with(kReservedPrefix)) {
      continue;
    }
    if (auto& [saved, own] = sides[stored.name]; saved == own) {
      saved = type_and_shape(stored);
      own = weights.contains(stored.name)
                ? type_and_shape(handle_of(model, weights.at(stored.name)))
                : "";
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

void restore_weights(const Loaded& loaded, const Model& model, const TensorsByName& weights) {
  const at::NoGradGuard no_grad;
  for (const StoredTensor& stored : loaded.header().tensors) {
    if (stored.name.starts_with(kReservedPrefix)) {
      continue;
    }
    at::Tensor target = weights.at(stored.name);
    at::Tensor source = loaded.tensor(stored);
    if (const detail::ShardedParameter* sharded = sharded_in(model, target)) {
      const std::int64_t length = sharded->chunk_length(model.sharding->group->size());
      const std::int64_t first = model.sharding->group->rank() * length;
      source = source.slice(sharded->dim, first, first + length).reshape(target.sizes());
    }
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

void require_whole_update(const Subject& subject) {
  if (!subject.update_is_whole) {
    throw PrivacyError(
        "The optimizer's last update was cut short, so some weights may have it and others not. "
        "Nothing was saved. Load the last checkpoint to go on from there.");
  }
}

// A checkpoint's tensors, by the kind of file that they go to.
struct Contents {
  NamedTensors whole;
  NamedTensors sharded;
  std::vector<std::string> sharded_weights;
  std::string optimizer;
  std::string extra;
};

Contents contents_of(const Subject& subject, const TensorsByName& weights,
                     const SavedState& extra) {
  Contents contents{.extra = extra.json};
  for (const auto& [name, tensor] : weights) {
    detail::require(!name.starts_with(kReservedPrefix), "a weight's name must not start with \"",
                    kReservedPrefix, "\", got ", name);
    if (const detail::ShardedParameter* sharded = sharded_in(subject.model, tensor)) {
      contents.sharded.emplace_back(name, sharded->handle);
      contents.sharded_weights.push_back(name);
    } else {
      contents.whole.emplace_back(name, tensor);
    }
  }
  const SavedState optimizer = subject.optimizer.save_state();
  contents.optimizer = optimizer.json;
  for (const auto& [name, tensor] : optimizer.tensors) {
    const bool is_sharded = subject.model.sharding && compat::is_wrapper(tensor);
    (is_sharded ? contents.sharded : contents.whole)
        .emplace_back(std::string(kOptimizerPrefix) + name, tensor);
  }
  for (const auto& [name, tensor] : extra.tensors) {
    contents.whole.emplace_back(std::string(kExtraPrefix) + name, tensor);
  }
  return contents;
}

void write(const Subject& subject, const std::filesystem::path& path, const Contents& contents,
           const std::optional<ShardList>& shards = std::nullopt) {
  const detail::ResumePoint point = subject.run.resume_point();
  const clipping::Bounds& bounds = subject.clipper.bounds();
  Record record{.plan = subject.run.plan(),
                .position = point.position,
                .order_seed = point.order_seed,
                .clipping = bounds.description(),
                .parameters = describe_parameters(subject.model),
                .optimized = names_of_optimized(subject.model, subject.optimizer),
                .optimizer = contents.optimizer,
                .extra = contents.extra,
                .shards = shards};
  for (const auto& [name, tensor] : subject.model.parameters) {
    if (subject.trained.contains(name) && !tensor.requires_grad()) {
      record.frozen_since.push_back(name);
    }
  }
  if (bounds.counts()) {
    record.adaptive_clip_norm = bounds.clip_norm();
  }
  write_tensors(path, record.to_metadata(), contents.whole);
}

void save_sharded(const Subject& subject, const std::filesystem::path& path,
                  const SavedState& extra, bool trainable_only) {
  const World& world = subject.run.world();
  Contents contents;
  detail::Communicator(world).together("save()", [&] {
    require_whole_update(subject);
    contents = contents_of(subject, weights_by_name(subject, trainable_only), extra);
  });
  const bool is_first_replica = subject.model.sharding->replicas->rank() == 0;
  write_shards(path, world, *subject.model.shard_files,
               is_first_replica ? contents.sharded : NamedTensors(), [&](ShardList shards) {
                 shards.weights = contents.sharded_weights;
                 write(subject, main_file_in(path), contents, shards);
               });
}

}  // namespace

bool exists(const Subject& subject, const std::filesystem::path& path) {
  const auto look = [&](detail::Words& found) {
    if (subject.run.world().rank() != 0) {
      return;
    }
    if (subject.model.sharding) {
      require_room_for_directory(path);
    }
    // A file that cannot be looked at may be there, and load() then says what is wrong.
    std::error_code ignored;
    found[0] = std::filesystem::symlink_status(main_file_of(path), ignored).type() !=
               std::filesystem::file_type::not_found;
  };
  const detail::Meeting meeting =
      detail::Communicator(subject.run.world()).meet("start_or_resume()", look);
  meeting.throw_if_failed();
  return meeting.words[0][0] != 0;
}

void save(const Subject& subject, const std::filesystem::path& path, const SavedState& extra,
          bool trainable_only) {
  if (subject.model.sharding) {
    save_sharded(subject, path, extra, trainable_only);
    return;
  }
  const World& world = subject.run.world();
  detail::Communicator(world).together("save()", [&] {
    require_whole_update(subject);
    if (world.rank() != 0) {
      return;
    }
    // A run that was sharded before may go on saving where it did.
    std::error_code ignored;
    const bool was_sharded = std::filesystem::exists(main_file_in(path), ignored);
    write(subject, was_sharded ? main_file_in(path) : path,
          contents_of(subject, weights_by_name(subject, trainable_only), extra));
    if (was_sharded) {
      remove_shards_except(path, "");
    }
  });
}

void save_without_weights(const Subject& subject, const std::filesystem::path& path) {
  require_whole_update(subject);
  if (subject.run.world().rank() == 0) {
    const Contents contents = contents_of(subject, {}, {});
    detail::require(contents.sharded.empty(),
                    "the optimizer's state is sharded, so one rank cannot save it. Call save() on "
                    "all ranks");
    write(subject, path, contents);
  }
}

SavedState load(const Subject& subject, const std::filesystem::path& path,
                bool assume_no_lost_steps) {
  const Model& model = subject.model;
  const Optimizer& optimizer = subject.optimizer;
  const detail::Communicator communicator(subject.run.world());
  const std::filesystem::path main_file = main_file_of(path);
  const Loaded loaded(main_file, subject.run.world());
  const auto record = Record::from_metadata(loaded.header().metadata, path.string());

  SavedState extra;
  SavedState earlier_optimizer;
  std::filesystem::path shards;
  // Listed now: the user's code may be interrupted, so none of it runs once the run has resumed.
  TensorsByName weights;
  std::vector<at::Tensor> optimized;
  communicator.together("load()", [&] {
    weights = weights_by_name(subject, /*trainable_only=*/false);
    optimized = optimizer.parameters();
    require_no_difference(path, "plan",
                          record.plan.differences_beyond_rounding(subject.run.plan()));
    require_no_difference(path, "model",
                          model_differences(record, loaded.header(), model, weights));
    require_no_difference(
        path, "optimizer",
        optimizer_differences(record.optimized, names_of_optimized(model, optimizer)));
    if (const std::string& own = subject.clipper.bounds().description(); record.clipping != own) {
      warn(detail::text("The checkpoint was saved with other clipping (", record.clipping,
                        "). The run goes on with this engine's (", own, "), at the same epsilon."));
    }
    extra = {loaded.tensors_under(kExtraPrefix), record.extra};
    earlier_optimizer = copy_of_state(optimizer.save_state());
    if (record.shards && !model.shard_files) {
      throw FileError(detail::text("checkpoint ", path.string(),
                                   " is sharded, and only shoal's Python package reads shards"));
    }
    if (record.shards) {
      shards = verified_shards(main_file, *record.shards, subject.run.world());
    }
  });

  // The optimizer and the ledger may each refuse, and only the optimizer can be put back.
  try {
    communicator.together("loading the optimizer", [&] {
      if (record.shards) {
        model.shard_files->open(shards);
      }
      optimizer.load_state({loaded.tensors_under(kOptimizerPrefix), record.optimizer});
    });
    subject.run.resume({record.position, record.order_seed}, record.plan, assume_no_lost_steps);
  } catch (...) {
    optimizer.load_state(earlier_optimizer);
    throw;
  }

  communicator.together("loading the weights", [&] {
    restore_weights(loaded, model, weights);
    if (record.shards) {
      NamedTensors in_shards;
      for (const std::string& name : record.shards->weights) {
        in_shards.emplace_back(name, handle_of(model, weights.at(name)));
      }
      model.shard_files->read(in_shards);
    }
    subject.trained.insert(record.frozen_since.begin(), record.frozen_since.end());
    for (const auto& [name, tensor] : model.parameters) {
      if (tensor.defined() && tensor.requires_grad()) {
        subject.trained.insert(name);
      }
    }
    model::clear_gradients(model, optimized);
    if (record.adaptive_clip_norm) {
      subject.clipper.restore_clip_norm(*record.adaptive_clip_norm);
    }
    subject.update_is_whole = true;
    if (const std::int64_t lost = subject.run.lost_steps() - record.position.lost_steps; lost > 0) {
      warn(detail::text("The checkpoint has the weights of step ", record.position.steps,
                        ", and the run goes on after step ", subject.run.steps_taken(),
                        ". The steps in between count towards epsilon, but are lost to the model. "
                        "Advance any scheduler to steps_taken."));
    }
  });
  return extra;
}

std::pair<NamedTensors, std::optional<std::filesystem::path>> unsharded_weights(
    const std::filesystem::path& path) {
  const std::filesystem::path main_file = main_file_of(path);
  const Loaded loaded(main_file, World::alone());
  const auto record = Record::from_metadata(loaded.header().metadata, path.string());
  NamedTensors weights;
  for (const StoredTensor& stored : loaded.header().tensors) {
    if (!stored.name.starts_with(kReservedPrefix)) {
      weights.emplace_back(stored.name, loaded.tensor(stored));
    }
  }
  if (!record.shards) {
    return {weights, std::nullopt};
  }
  return {weights, verified_shards(main_file, *record.shards, World::alone())};
}

}  // namespace shoal::checkpoint
