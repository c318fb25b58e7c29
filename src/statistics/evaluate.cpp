#include <ATen/ATen.h>
#include <ATen/core/grad_mode.h>

#include <nlohmann/json.hpp>
#include <set>

#include "privacy/base/require.h"
#include "shoal/statistics.h"
#include "src/distributed/communicator.h"

namespace shoal {
namespace {

Shard shard_to_evaluate(std::int64_t dataset_size, const std::optional<Shard>& given,
                        const World& world) {
  if (!given) {
    return {dataset_size, world.rank(), world.size(), {.strategy = ShardStrategy::contiguous}};
  }
  detail::require(given->dataset_size() == dataset_size && given->rank() == world.rank() &&
                      given->world_size() == world.size(),
                  "the shard must be for ", dataset_size, " records and rank ", world.rank(),
                  " of ", world.size(), ", got ", given->dataset_size(), " and rank ",
                  given->rank(), " of ", given->world_size());
  detail::require(given->dropped() == 0, "the shard leaves ", given->dropped(),
                  " records without an owner; make it without drop_last");
  return *given;
}

std::map<std::string, Moments> evaluate_own(const MetricFunction& metrics, const Shard& shard,
                                            std::int64_t batch_size) {
  detail::require(batch_size >= 1, "batch_size must be at least 1, got ", batch_size);
  const at::NoGradGuard no_grad;
  const at::Tensor owned = at::tensor(shard.owned_indices(), at::kLong);
  std::map<std::string, Moments> moments;
  for (const at::Tensor& indices : owned.split(batch_size)) {
    if (indices.numel() == 0) {
      continue;
    }
    for (const auto& [name, values] : metrics(indices)) {
      detail::require(values.defined() && values.dim() >= 1 && values.size(0) == indices.numel(),
                      "metric \"", name, "\" must have one row for each given index; do not ",
                      "average or sum it");
      moments[name].add(values);
    }
  }
  return moments;
}

}  // namespace

std::map<std::string, Moments> evaluate(const MetricFunction& metrics, std::int64_t dataset_size,
                                        const EvaluateOptions& options) {
  const World world = detail::world_from(options.process_group, std::nullopt);
  std::map<std::string, Moments> own;
  nlohmann::json own_names = nlohmann::json::array();
  const detail::Meeting meeting =
      detail::Communicator(world).meet("evaluate()", [&](detail::Words& words) {
        const Shard shard = shard_to_evaluate(dataset_size, options.shard, world);
        words = {dataset_size, static_cast<std::int64_t>(shard.fingerprint())};
        own = evaluate_own(metrics, shard, options.batch_size);
        for (const auto& [name, moments] : own) {
          own_names.push_back(name);
        }
      });
  meeting.throw_if_failed();
  detail::require(meeting.ranks_unlike_first(0).empty() && meeting.ranks_unlike_first(1).empty(),
                  "evaluate() needs the same dataset_size and partition on every rank");

  std::set<std::string> names;
  for (const std::string& text : world.all_gather(own_names.dump())) {
    names.merge(nlohmann::json::parse(text).get<std::set<std::string>>());
  }
  std::map<std::string, Moments> all;
  for (const std::string& name : names) {
    all[name] = own[name].reduce(world);
    detail::require(all[name].count() == dataset_size, "metric \"", name, "\" must be given once ",
                    "for each of the ", dataset_size, " records, got ", all[name].count(), " rows");
  }
  return all;
}

}  // namespace shoal
