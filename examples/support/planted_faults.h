#pragma once

#include <ATen/ATen.h>
#include <ATen/CPUGeneratorImpl.h>

#include "shoal/canaries.h"

// Runs that break their claim. The engine has no switch for that, and reports each of them truly:
// the fault is that the audit is handed the report of another plan.
namespace examples {

enum class Fault { none, small_noise, no_clipping, repeated_noise };

inline shoal::ScoreAudit audit_with_fault(const shoal::Plan& claimed, Fault fault,
                                          const shoal::Key& key) {
  double clip_norm = 1;
  double noise_multiplier = claimed.noise_multiplier();
  switch (fault) {
    case Fault::none:
      return shoal::audit_canaries(claimed, {.clip_norm = clip_norm, .key = key});
    case Fault::small_noise:
      noise_multiplier /= 10;
      break;
    case Fault::no_clipping:
      // A bound that no gradient reaches, with as much noise as before.
      clip_norm = 1e6;
      noise_multiplier /= clip_norm;
      break;
    case Fault::repeated_noise:
      // None from the engine; one vector is added to every step below.
      noise_multiplier = 0;
      break;
  }
  const shoal::Plan actual(
      claimed.sampling(),
      {.delta = claimed.delta(), .steps = claimed.steps(), .noise_multiplier = noise_multiplier});
  shoal::Canaries canaries(shoal::dataset_size(claimed.sampling()), {.key = key});
  const at::Tensor repeated =
      at::randn(canaries.parameter().sizes(), at::detail::createCPUGenerator()) *
      claimed.noise_multiplier() / shoal::batch_size(claimed.sampling());

  shoal::Engine engine(shoal::NamedTensors{{"canaries", canaries.parameter()}}, nullptr, actual,
                       {.clip_norm = clip_norm, .key = key});
  while (!engine.done()) {
    engine.step([&](const at::Tensor& indices) { return canaries.losses(indices); });
    if (fault == Fault::repeated_noise) {
      canaries.parameter().mutable_grad() += repeated;
    }
    canaries.observe();
  }
  return canaries.audit(shoal::make_report(claimed, claimed.steps()));
}

}  // namespace examples
