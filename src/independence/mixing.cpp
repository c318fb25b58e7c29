#include "src/independence/mixing.h"

#include <ATen/ATen.h>

#include <algorithm>
#include <cmath>

#include "src/independence/steady_mode.h"

namespace shoal::clipping {
namespace {

// Honest models differ by about 1e-6 between batch sizes.
constexpr double kSameGradient = 1e-4;
// Rounding can tip a ReLU or a maximum, which leaves the loss as it was, and moves the gradient by
// less than this in all but tiny layers. Half precision moves it by about a tenth as much.
constexpr double kRoundedGradient = 0.1;
// One rounding error may be this many times another of the same sum.
constexpr double kRoundingSpread = 10;
constexpr std::int64_t kMostProbes = 6;
constexpr std::int64_t kMostFiniteExamples = 16;
constexpr int kRepeatsBeforeRefusal = 16;

bool values_close(const at::Tensor& first, const at::Tensor& second, double relative,
                  double absolute) {
  return at::allclose(first, second, relative, absolute, /*equal_nan=*/true);
}

// Large losses have informative gradients, where a tiny one may be mostly rounding. One probe moves
// through the batch from its end, for mixing that touches only some places.
std::vector<std::int64_t> choose_probes(const at::Tensor& losses, std::int64_t round) {
  const std::int64_t size = losses.numel();
  const at::Tensor order = losses.abs().argsort(/*stable=*/true, 0, /*descending=*/true);
  std::vector<std::int64_t> probes{order[0].item<std::int64_t>()};
  const auto add = [&](std::int64_t position) {
    if (std::ranges::find(probes, position) == probes.end()) {
      probes.push_back(position);
    }
  };
  add(round % 2 == 0 ? size - 1 - (round / 2) % size : (round / 2) % size);
  for (std::int64_t rank = 1; rank < size && std::ssize(probes) < kMostProbes; ++rank) {
    add(order[rank].item<std::int64_t>());
  }
  return probes;
}

class MixingCheck {
 public:
  MixingCheck(const Trial& trial, at::Tensor indices, std::int64_t round, double clip_norm)
      : trial_(trial),
        indices_(std::move(indices)),
        round_(round),
        negligible_(1e-3 * std::min(clip_norm, 1.0)) {}

  MixingResult run() {
    Measurement batch = measure_probes();
    // One example that is not finite spoils autograd's gradient of every other.
    if (!std::isfinite(gradient_norm(batch.gradient))) {
      batch = {};
      keep_finite_examples();
      if (indices_.numel() < 2) {
        return {Verdict::postponed, indices_};
      }
      batch = measure_probes();
    }
    return {judge(std::move(batch)), indices_};
  }

 private:
  enum class Finding { same, unexplained, by_size, by_content, grossly_by_content };

  at::Tensor alone(std::int64_t position) const { return indices_.narrow(0, position, 1); }

  // The first check is wider, as some faults touch only some examples: padding, the short ones.
  at::IntArrayRef screened() const {
    return at::IntArrayRef(probes_).slice(0, round_ == 0 ? probes_.size() : 2);
  }

  Measurement measure_probes() {
    return trial_.measure(indices_, [&](const at::Tensor& losses) {
      draws_ = SteadyMode::replaced_draws();
      probes_ = choose_probes(losses, round_);
      return at::zeros_like(losses).index_fill_(0, at::tensor(screened()), 1);
    });
  }

  void keep_finite_examples() {
    std::vector<std::int64_t> finite;
    for (std::int64_t i = 0; i < indices_.numel() && std::ssize(finite) < kMostFiniteExamples;
         ++i) {
      if (std::isfinite(gradient_norm(trial_.measure(alone(i), 0).gradient))) {
        finite.push_back(i);
      }
    }
    indices_ = indices_.index_select(0, at::tensor(finite));
  }

  // Nearly always, one pass over the batch and a few over single examples settle it.
  Verdict judge(Measurement batch) const {
    double largest = gradient_norm(batch.gradient);
    Tensors losses_alone;
    for (const std::int64_t probe : screened()) {
      const Measurement single = trial_.measure(alone(probe), 0);
      largest = std::max(largest, gradient_norm(single.gradient));
      batch.gradient = gradient_difference(std::move(batch.gradient), single.gradient);
      losses_alone.push_back(single.losses);
    }
    const double difference = gradient_norm(std::exchange(batch.gradient, {}));
    if (largest == 0) {
      // Constant draws can leave nothing to learn from, such as a mask that hides no token.
      return draws_.real + draws_.integer == 0 ? Verdict::independent : Verdict::inconclusive;
    }
    if (losses_alone[0].equal(losses_alone[1]) && picks_its_own_records(batch.losses)) {
      return Verdict::ignores_indices;
    }
    return difference <= kSameGradient * largest ? Verdict::independent : look_closer(batch.losses);
  }

  // Whether chance or the place in the batch decides the losses, and the indices do not.
  bool picks_its_own_records(const at::Tensor& losses) const {
    const bool all_equal = losses.min().equal(losses.max());
    return (!all_equal || draws_.integer != 0) && trial_.losses(indices_.flip(0)).equal(losses) &&
           distance_between(trial_.measure(alone(probes_[0]), 0).gradient,
                            trial_.measure(alone(probes_[1]), 0).gradient)
                   .absolute == 0;
  }

  // A refusal can void a run, so it takes more than one odd probe, and a model that repeats itself.
  Verdict look_closer(const at::Tensor& losses) const {
    int same = 0;
    int unexplained = 0;
    int by_content = 0;
    int by_size = 0;
    for (const std::int64_t probe : probes_) {
      switch (examine(probe)) {
        case Finding::same:
          ++same;
          break;
        case Finding::unexplained:
          ++unexplained;
          break;
        case Finding::by_size:
          ++by_size;
          break;
        case Finding::by_content:
          ++by_content;
          break;
        case Finding::grossly_by_content:
          by_content += 2;
          break;
      }
      if (by_content + by_size >= 2) {
        // Draws from the host's generators differ with the size of the batch, but not its content.
        const auto draws = by_content >= 2 ? Trial::Draws::same : Trial::Draws::fresh;
        return repeats(losses, draws) ? Verdict::mixing : Verdict::inconclusive;
      }
      if (by_content + by_size == 0 && same + unexplained >= std::ssize(screened()) && same >= 2 &&
          same > unexplained) {
        return Verdict::independent;
      }
    }
    return Verdict::inconclusive;
  }

  Finding examine(std::int64_t probe) const {
    const Measurement in_batch = trial_.measure(indices_, probe);
    const auto compare_with = [&](const at::Tensor& indices, std::int64_t position) {
      Measurement other = trial_.measure(indices, position);
      const Distance distance =
          distance_between(in_batch.gradient, std::exchange(other.gradient, {}));
      return std::pair(std::move(other), distance);
    };
    const auto [single, distance] = compare_with(alone(probe), 0);
    if (distance.relative <= kSameGradient) {
      return Finding::same;
    }
    const bool coarse = in_batch.coarse;
    const bool loss_moved =
        !values_close(in_batch.losses, single.losses, coarse ? 5e-2 : 1e-3, 1e-5);
    const bool gross = distance.absolute > negligible_ &&
                       distance.relative > (loss_moved && !coarse ? 0.1 : 1) * kRoundedGradient;

    // Among copies of itself the example meets the same kernels, so rounding explains nothing.
    const auto [copies, from_copies] = compare_with(alone(probe).repeat({indices_.numel()}), probe);
    const bool same_kernels = copies.graph == in_batch.graph;
    if (same_kernels && from_copies.relative > kSameGradient) {
      return gross || loss_moved ? Finding::grossly_by_content : Finding::by_content;
    }
    if (distance.absolute <= kRoundingSpread * rounding_error(probe)) {
      return Finding::same;
    }
    if (gross) {
      return Finding::by_size;
    }
    const bool rounding =
        coarse || (same_kernels && values_close(in_batch.losses, single.losses, 1e-5, 1e-6));
    return rounding && distance.relative <= kRoundedGradient ? Finding::same : Finding::unexplained;
  }

  // How far a gradient moves when nothing but its rounding changes: far, if its terms cancel.
  double rounding_error(std::int64_t probe) const {
    constexpr double kOddWeight = 0.7;
    const Measurement plain = trial_.measure(alone(probe), 0);
    Measurement scaled = trial_.measure(
        alone(probe), [](const at::Tensor& losses) { return at::full_like(losses, kOddWeight); });
    for (at::Tensor& part : scaled.gradient) {
      if (part.defined()) {
        part = part / kOddWeight;
      }
    }
    const double error = distance_between(plain.gradient, scaled.gradient).absolute;
    // With another loss, it was chance that moved the gradient.
    return std::isfinite(error) && plain.losses.equal(scaled.losses[0]) ? error : 0;
  }

  bool repeats(const at::Tensor& losses, Trial::Draws draws) const {
    for (int repeat = 0; repeat < kRepeatsBeforeRefusal; ++repeat) {
      if (!values_close(trial_.losses(indices_, draws), losses, 1e-6, 0)) {
        return false;
      }
    }
    return true;
  }

  const Trial& trial_;
  at::Tensor indices_;
  std::int64_t round_;
  double negligible_;
  std::vector<std::int64_t> probes_;
  ReplacedDraws draws_;
};

}  // namespace

MixingResult check_mixing(const Trial& trial, const at::Tensor& indices, std::int64_t round,
                          double clip_norm) {
  return MixingCheck(trial, indices, round, clip_norm).run();
}

}  // namespace shoal::clipping
