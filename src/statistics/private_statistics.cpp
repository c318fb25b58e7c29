#include "shoal/private_statistics.h"

#include <ATen/ATen.h>

#include <nlohmann/json.hpp>

#include "privacy/base/require.h"
#include "shoal/mechanism.h"
#include "src/distributed/agreement.h"
#include "src/distributed/communicator.h"

namespace shoal {
namespace {

// What maps each feature's bounds to -1 and 1.
struct FeatureRange {
  at::Tensor middle;
  at::Tensor half_width;
};

FeatureRange feature_range(const PrivateMomentsOptions& options, std::int64_t features) {
  detail::require(features >= 1, "there must be at least one feature, got ", features);
  const auto for_each_feature = [&](const char* name, const std::vector<double>& bounds) {
    detail::require(bounds.size() == 1 || std::ssize(bounds) == features, name,
                    " must have one bound, or one for each of the ", features, " features, got ",
                    bounds.size());
    return at::tensor(bounds, at::kDouble).expand({features});
  };
  const at::Tensor lower = for_each_feature("lower", options.lower) / 2;
  const at::Tensor upper = for_each_feature("upper", options.upper) / 2;
  detail::require((lower.isfinite() & upper.isfinite() & (lower < upper)).all().item<bool>(),
                  "the bounds must be finite, with lower below upper for every feature");
  return {lower + upper, upper - lower};
}

// For each feature, a record's mean of z and of 2 z^2 - 1, where z is its value scaled to [-1, 1].
at::Tensor scaled_powers(const at::Tensor& rows, const FeatureRange& range) {
  const std::int64_t features = range.middle.numel();
  detail::require(rows.defined() && rows.dim() >= 1 && rows.numel() > 0 && !rows.is_complex() &&
                      (rows.dim() == 1 ? 1 : rows.size(1)) == features,
                  "records must be real, with ", features, " features along dimension 1");
  const at::Tensor values =
      rows.detach().to(at::kCPU, at::kDouble).reshape({rows.size(0), features, -1});
  at::Tensor z = values - range.middle.unsqueeze(1);
  z.div_(range.half_width.unsqueeze(1)).clamp_(-1, 1).nan_to_num_(0);
  return at::cat({z.mean(2), 2 * z.square().mean(2) - 1}, 1);
}

}  // namespace

PrivateMoments private_moments(const std::function<at::Tensor(const at::Tensor& indices)>& rows,
                               std::int64_t dataset_size, std::int64_t features,
                               const PrivateMomentsOptions& options) {
  const World world = detail::world_from(options.process_group, options.timeout);
  FeatureRange range;
  std::optional<Plan> plan;
  detail::Communicator(world).together("private_moments()", [&] {
    range = feature_range(options, features);
    plan.emplace(Poisson{dataset_size, dataset_size},
                 PlanOptions{.delta = options.delta,
                             .steps = 1,
                             .epsilon = options.epsilon,
                             .noise_multiplier = options.noise_multiplier,
                             .adjacency = options.adjacency,
                             .unit = options.unit});
  });
  detail::refuse_differences(world, detail::differences_from_first(
                                        world, {{"lower", nlohmann::json(options.lower).dump()},
                                                {"upper", nlohmann::json(options.upper).dump()}}));

  const double clip_norm = std::sqrt(2.0 * static_cast<double>(features));
  Mechanism mechanism(*plan, {.size = 2 * features,
                              .clip_norm = clip_norm,
                              .physical_batch_size = options.physical_batch_size,
                              .key = options.key,
                              .ledger = options.ledger,
                              .process_group = world,
                              .shard = options.shard,
                              .dtype = at::kDouble,
                              .purpose = "mean and deviation"});
  const at::Tensor release = mechanism.step(
      [&](const at::Tensor& indices) { return scaled_powers(rows(indices), range); });
  mechanism.close();

  const at::Tensor mean = release.narrow(0, 0, features).clamp(-1, 1);
  const at::Tensor mean_square = (release.narrow(0, features, features) + 1) / 2;
  const double noise =
      mechanism.plan().noise_multiplier() * clip_norm / static_cast<double>(dataset_size) / 2;
  const at::Tensor variance = (mean_square - mean.square()).clamp(std::min(noise, 1.0), 1.0);
  return {range.middle + range.half_width * mean, range.half_width * variance.sqrt(),
          mechanism.report()};
}

PrivateMoments private_moments(const at::Tensor& data, const PrivateMomentsOptions& options) {
  const std::optional<Shard>& shard = options.shard;
  detail::Communicator(detail::world_from(options.process_group, options.timeout))
      .together("private_moments() of a tensor", [&] {
        detail::require(data.defined() && data.dim() >= 1,
                        "data must have one row for each record");
        detail::require(!shard || shard->size() == data.size(0),
                        "with a shard, data must hold its ", shard ? shard->size() : 0,
                        " records, in local order, got ", data.size(0));
      });
  const auto rows = [&](const at::Tensor& indices) {
    const at::Tensor local = indices.clone();
    if (shard) {
      for (std::int64_t& index : std::span(local.data_ptr<std::int64_t>(), local.numel())) {
        index = shard->to_local(index).value();
      }
    }
    return data.index({local});
  };
  PrivateMoments moments = private_moments(rows, shard ? shard->dataset_size() : data.size(0),
                                           data.dim() == 1 ? 1 : data.size(1), options);
  if (data.dim() == 1) {
    moments.mean.squeeze_();
    moments.stddev.squeeze_();
  }
  return moments;
}

}  // namespace shoal
