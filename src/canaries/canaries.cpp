#include "shoal/canaries.h"

#include <ATen/ATen.h>

#include <cmath>

#include "privacy/base/require.h"
#include "privacy/random/keys.h"
#include "privacy/sampling/draws.h"
#include "src/distributed/agreement.h"
#include "src/distributed/communicator.h"

namespace shoal {
namespace {

constexpr std::int64_t kDefaultCanaries = 2000;
// Fewer could show nothing.
constexpr std::int64_t kFewestCanaries = 20;

void require_confidence(double confidence) {
  detail::require(confidence > 0 && confidence < 1,
                  "confidence must be between 0 and 1, such as 0.95, got ", confidence);
}

}  // namespace

Canaries::Canaries(std::int64_t dataset_size, const CanaryOptions& options) {
  const World world = detail::world_from(options.process_group, std::nullopt);
  const std::int64_t count = options.count.value_or(std::min(dataset_size, kDefaultCanaries));
  detail::refuse_differences(
      world, detail::differences_from_first(
                 world, {{"canaries", detail::text(count, " of ", dataset_size, " records")},
                         {"gradient_norm", detail::text(options.gradient_norm)}}));
  detail::require(count >= kFewestCanaries && count <= dataset_size, "there must be at least ",
                  kFewestCanaries, " canaries, and no more than the ", dataset_size,
                  " records, got ", count);
  detail::require_positive("gradient_norm", options.gradient_norm);

  const Key key = world.shared_key(detail::key_for_new_run(options.key.value_or(Key())));
  detail::RandomStream random(detail::derive_key(key, "canaries"), 0);
  records_ = at::tensor(detail::draw_subset(random, dataset_size, count), at::kLong);
  std::vector<double> gradients(count);
  for (double& gradient : gradients) {
    gradient = random.below(2) == 1 ? options.gradient_norm : 0;
  }
  gradients_ = at::tensor(gradients, at::kFloat);
  parameter_ = at::zeros({count, 1}, at::dtype(at::kFloat).device(options.device)).requires_grad_();
}

at::Tensor Canaries::losses(const at::Tensor& indices,
                            const std::optional<at::Tensor>& record_losses) const {
  const at::Tensor records = indices.cpu().contiguous();
  const at::Tensor nearest = at::searchsorted(records_, records).clamp_max(records_.numel() - 1);
  const at::Tensor is_canary = records_.index({nearest}) == records;
  const at::Device device = parameter_.device();
  at::Tensor own = at::embedding(parameter_, nearest.to(device)).view(-1) *
                   (gradients_.index({nearest}) * is_canary).to(device);
  if (!record_losses) {
    return own;
  }
  detail::require(record_losses->sizes() == indices.sizes(),
                  "record_losses must have one loss for each index");
  return own + *record_losses * is_canary.logical_not().to(record_losses->options());
}

void Canaries::observe(double clip_norm) {
  detail::require_positive("clip_norm", clip_norm);
  detail::require(parameter_.grad().defined(),
                  "the canaries' parameter has no gradient: give it to the engine, and call "
                  "observe() right after a step");
  const at::Tensor seen = parameter_.grad().detach().view(-1).to(at::kCPU, at::kDouble) / clip_norm;
  const bool is_first = !sum_.defined();
  sum_ = is_first ? seen : sum_ + seen;
  lowest_ = is_first ? seen : at::minimum(lowest_, seen);
  highest_ = is_first ? seen : at::maximum(highest_, seen);
}

ScoreAudit Canaries::audit(const Report& claim, double confidence) const {
  require_confidence(confidence);
  detail::require(sum_.defined(), "there is nothing to audit before the first observe()");
  // The sum finds too little noise or clipping. The range finds noise that repeats, as an axis then
  // moves only when its canary is drawn. The two share the chance of error.
  ScoreAuditOptions options{.delta = claim.delta, .confidence = (1 + confidence) / 2};
  if (std::isfinite(claim.epsilon)) {
    options.claimed_epsilon = claim.epsilon;
  }
  const auto audit_of = [&](const at::Tensor& scores) {
    std::vector<CanaryScore> canaries(scores.numel());
    for (std::size_t index = 0; index < canaries.size(); ++index) {
      canaries[index] = {gradients_.const_data_ptr<float>()[index] != 0,
                         scores.const_data_ptr<double>()[index]};
    }
    return audit_scores(canaries, options);
  };
  ScoreAudit best = std::max(audit_of(sum_), audit_of(highest_ - lowest_),
                             [](const ScoreAudit& left, const ScoreAudit& right) {
                               return left.epsilon_lower_bound < right.epsilon_lower_bound;
                             });
  best.confidence = confidence;
  best.thresholds_tried *= 2;
  for (Finding& finding : best.findings) {
    finding.message = detail::text(best.correct_guesses, " of ", best.guesses,
                                   " canaries were guessed right, which with confidence ",
                                   confidence, " refutes the claimed epsilon of ", claim.epsilon);
  }
  return best;
}

ScoreAudit audit_canaries(const Plan& plan, const EngineOptions& options,
                          std::optional<std::int64_t> canaries, double confidence) {
  require_confidence(confidence);
  const auto* bound = std::get_if<double>(&options.clip_norm);
  detail::require(bound != nullptr, "the canaries are one layer, so clip_norm must be one number");
  detail::require_positive("clip_norm", *bound);
  const World world = detail::world_from(options.process_group, options.timeout);
  Canaries planted(dataset_size(plan.sampling()),
                   {.count = canaries,
                    .gradient_norm = CanaryOptions{}.gradient_norm * *bound,
                    .key = options.key,
                    .process_group = world,
                    .device = world.device()});
  Engine engine(NamedTensors{{"canaries", planted.parameter()}}, nullptr, plan, options);
  while (!engine.done()) {
    const double clip_norm = engine.clip_norm();
    engine.step([&](const at::Tensor& indices) { return planted.losses(indices); });
    planted.observe(clip_norm);
  }
  return planted.audit(engine.report(), confidence);
}

}  // namespace shoal
