#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <optional>

#include "shoal/engine.h"
#include "shoal/privacy/audit.h"

// An attack on shoal itself, which sees what the guarantee allows: every noisy gradient.
namespace shoal {

struct CanaryOptions {
  /// Left out, 2000, or every record if there are fewer.
  std::optional<std::int64_t> count;
  /// Far above the clip norm, so that a canary stands out if clipping fails.
  double gradient_norm = 1e4;
  /// Decides which records become canaries, and their coins. Rank 0's is used.
  std::optional<Key> key;
  /// The launcher's ranks if left out.
  std::optional<World> process_group;
  at::Device device = at::kCPU;
};

/// Records of a run whose gradients each point along an axis of their own. A fair coin decides for
/// each whether it contributes that gradient or nothing.
class Canaries {
 public:
  /// Collective.
  explicit Canaries(std::int64_t dataset_size, const CanaryOptions& options = {});

  /// One weight for each canary. Give it to the engine, alone or beside a model's parameters.
  const at::Tensor& parameter() const { return parameter_; }
  /// For the loss function. A canary takes the place of the record at its index; the other records
  /// keep their entries of `record_losses`, or contribute nothing if it is left out.
  at::Tensor losses(const at::Tensor& indices,
                    const std::optional<at::Tensor>& record_losses = {}) const;
  /// Call after each step, to read parameter()'s noisy gradient. Under adaptive clipping, pass the
  /// bound that the step used.
  void observe(double clip_norm = 1);
  /// The lower bound on epsilon from the steps so far, with a finding if it is above the claim's.
  ScoreAudit audit(const Report& claim, double confidence = 0.95) const;

 private:
  at::Tensor records_;
  at::Tensor gradients_;
  at::Tensor parameter_;
  at::Tensor sum_;
  at::Tensor lowest_;
  at::Tensor highest_;
};

/// Runs `plan` on an engine with these options and on canaries alone, and audits its report.
/// Collective. `canaries` is CanaryOptions::count.
ScoreAudit audit_canaries(const Plan& plan, const EngineOptions& options = {.clip_norm = 1.0},
                          std::optional<std::int64_t> canaries = {}, double confidence = 0.95);

}  // namespace shoal
