#include "src/independence/mixing.h"

#include <ATen/ATen.h>

#include <algorithm>
#include <cmath>

#include "src/clipping/clipped_example.h"

namespace shoal::independence {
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

bool same_loss_but_for_rounding(const at::Tensor& first, const at::Tensor& second, bool coarse) {
  return values_close(first, second, coarse ? 5e-2 : 1e-3, 1e-5);
}

// Large losses have informative gradients, where a tiny one may be mostly rounding. One probe moves
// through the batch from its end, for mixing that touches only some places.
std::vector<std::int64_t> choose_probes(const at::Tensor& losses,
                                        const std::vector<std::int64_t>& sizes,
                                        std::int64_t round) {
  const std::int64_t size = losses.numel();
  const at::Tensor order = losses.abs().argsort(/*stable=*/true, 0, /*descending=*/true);
  std::vector<std::int64_t> probes;
  const auto add = [&](std::int64_t position) {
    if (std::ranges::find(probes, position) == probes.end()) {
      probes.push_back(position);
    }
  };
  // The shortest example has the most padding.
  const bool is_padded =
      std::ssize(sizes) == size && std::ranges::min(sizes) < std::ranges::max(sizes);
  add(is_padded ? std::ranges::min_element(sizes) - sizes.begin() : order[0].item<std::int64_t>());
  add(round % 2 == 0 ? size - 1 - (round / 2) % size : (round / 2) % size);
  for (std::int64_t rank = 0; rank < size && std::ssize(probes) < kMostProbes; ++rank) {
    add(order[rank].item<std::int64_t>());
  }
  return probes;
}

}  // namespace

MixingCheck::MixingCheck(Trial& trial, at::Tensor indices, std::int64_t round, double clip_norm)
    : trial_(trial),
      indices_(std::move(indices)),
      round_(round),
      negligible_(1e-3 * std::min(clip_norm, 1.0)) {}

at::Tensor MixingCheck::alone(std::int64_t position) const {
  return indices_.narrow(0, position, 1);
}

// The first experiment is wider, as some faults touch only some examples.
at::IntArrayRef MixingCheck::screened() const {
  return at::IntArrayRef(probes_).slice(0, round_ == 0 ? probes_.size() : 2);
}

Task<> MixingCheck::measure_batch() {
  const auto weigh_probes = [this](const at::Tensor& losses) {
    draws_ = trial_.replaced_draws();
    probes_ = choose_probes(losses, trial_.first_findings().sizes, round_);
    return at::zeros_like(losses).index_fill_(0, at::tensor(screened()), 1);
  };
  batch_ = co_await trial_.measure(indices_, weigh_probes);
}

Task<Verdict> MixingCheck::compare_with_examples() {
  // One example that is not finite spoils autograd's gradient of every other.
  if (!std::isfinite(clipping::norm_of(batch_.gradient))) {
    co_await keep_finite_examples();
    if (indices_.numel() < 2) {
      co_return Verdict::postponed;
    }
    co_await measure_batch();
  }
  co_return co_await judge();
}

Task<> MixingCheck::keep_finite_examples() {
  std::vector<std::int64_t> finite;
  for (std::int64_t i = 0; i < indices_.numel() && std::ssize(finite) < kMostFiniteExamples; ++i) {
    const Measurement single = co_await trial_.measure(alone(i), 0);
    if (std::isfinite(clipping::norm_of(single.gradient))) {
      finite.push_back(i);
    }
  }
  indices_ = indices_.index_select(0, at::tensor(finite, at::kLong));
}

// Nearly always, one pass over the batch and a few over single examples settle it.
Task<Verdict> MixingCheck::judge() {
  double largest = clipping::norm_of(batch_.gradient);
  Tensors losses_alone;
  for (const std::int64_t probe : screened()) {
    const Measurement single = co_await trial_.measure(alone(probe), 0);
    largest = std::max(largest, clipping::norm_of(single.gradient));
    subtract_gradient(batch_.gradient, single.gradient);
    losses_alone.push_back(single.losses);
    losses_agree_ = losses_agree_ &&
                    same_loss_but_for_rounding(batch_.losses[probe], single.losses, batch_.coarse);
  }
  const double difference = clipping::norm_of(batch_.gradient);
  if (largest == 0) {
    // Constant draws can leave nothing to learn from, such as a mask that hides no token.
    co_return draws_.real + draws_.integer == 0 ? Verdict::independent : Verdict::inconclusive;
  }
  if (!trial_.first_findings().losses_followed && losses_alone[0].equal(losses_alone[1])) {
    const bool ignores_indices = co_await picks_its_own_records();
    if (ignores_indices) {
      co_return Verdict::ignores_indices;
    }
  }
  if (difference <= kSameGradient * largest) {
    co_return Verdict::independent;
  }
  co_return co_await look_closer();
}

// Whether chance or the place in the batch decides the losses, and the indices do not.
Task<bool> MixingCheck::picks_its_own_records() const {
  const at::Tensor& losses = batch_.losses;
  if (losses.min().equal(losses.max()) && draws_.integer == 0) {
    co_return false;
  }
  const at::Tensor of_reversed = co_await trial_.losses(indices_.flip(0));
  if (!of_reversed.equal(losses)) {
    co_return false;
  }
  const Measurement first = co_await trial_.measure(alone(probes_[0]), 0);
  const Measurement second = co_await trial_.measure(alone(probes_[1]), 0);
  co_return distance_between(first.gradient, second.gradient).absolute == 0;
}

// A refusal can void a run, so it takes more than one odd probe, and a model that repeats itself.
Task<Verdict> MixingCheck::look_closer() const {
  int same = 0;
  int unexplained = 0;
  int by_content = 0;
  int by_size = 0;
  for (const std::int64_t probe : probes_) {
    const Finding finding = co_await examine(probe);
    switch (finding) {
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
      // Draws that are not held still may shift with an example's neighbours. So chance must have
      // no say at all, unless provenance has seen the mixing too.
      const bool seen = by_content >= 2 && !trial_.first_findings().mixing.empty();
      const auto draws = seen ? Trial::Draws::same : Trial::Draws::fresh;
      const bool repeatable = co_await repeats(draws);
      co_return repeatable ? Verdict::mixing : Verdict::inconclusive;
    }
    if (by_content + by_size == 0 && same + unexplained >= std::ssize(screened()) && same >= 2 &&
        same > unexplained) {
      co_return Verdict::independent;
    }
  }
  co_return Verdict::inconclusive;
}

Task<MixingCheck::Finding> MixingCheck::examine(std::int64_t probe) const {
  const Measurement in_batch = co_await trial_.measure(indices_, probe);
  const auto distance_to = [&](const Measurement& other) {
    return distance_between(in_batch.gradient, other.gradient);
  };
  const Measurement single = co_await trial_.measure(alone(probe), 0);
  const Distance distance = distance_to(single);
  if (distance.relative <= kSameGradient) {
    co_return Finding::same;
  }
  // Some kernels do not repeat themselves, and only what is well above their spread counts.
  const Measurement again = co_await trial_.measure(indices_, probe);
  const double spread = distance_to(again).relative;
  const double same = kSameGradient + kRoundingSpread * spread;
  if (distance.relative <= same) {
    co_return spread <= kRoundedGradient / kRoundingSpread ? Finding::same : Finding::unexplained;
  }
  const bool coarse = in_batch.coarse;
  const bool loss_moved = !same_loss_but_for_rounding(in_batch.losses, single.losses, coarse);
  const bool gross = distance.absolute > negligible_ &&
                     distance.relative > (loss_moved && !coarse ? 0.1 : 1) * kRoundedGradient;

  // Some kernels sum in an order that the rest of the batch decides.
  const double error = co_await rounding_error(probe);
  if (distance.absolute <= kRoundingSpread * error) {
    co_return Finding::same;
  }

  // Among copies of itself the example meets the same kernels, so rounding explains nothing.
  const at::Tensor repeated = alone(probe).repeat({indices_.numel()});
  const Measurement copies = co_await trial_.measure(repeated, probe);
  const Distance from_copies = distance_to(copies);
  const bool same_kernels = copies.graph == in_batch.graph;
  if (same_kernels && from_copies.relative > same) {
    co_return gross || loss_moved ? Finding::grossly_by_content : Finding::by_content;
  }
  if (gross) {
    co_return Finding::by_size;
  }
  const bool rounding =
      coarse || (same_kernels && values_close(in_batch.losses, single.losses, 1e-5, 1e-6));
  co_return rounding&& distance.relative <= kRoundedGradient ? Finding::same : Finding::unexplained;
}

// How far a gradient moves when nothing but its rounding changes: far, if its terms cancel.
Task<double> MixingCheck::rounding_error(std::int64_t probe) const {
  constexpr double kOddWeight = 0.7;
  const Measurement plain = co_await trial_.measure(alone(probe), 0);
  const auto odd_weight = [](const at::Tensor& losses) {
    return at::full_like(losses, kOddWeight);
  };
  const Measurement scaled = co_await trial_.measure(alone(probe), odd_weight);
  for (const at::Tensor& part : scaled.gradient) {
    part.div_(kOddWeight);
  }
  const double error = distance_between(plain.gradient, scaled.gradient).absolute;
  // With another loss, it was chance that moved the gradient.
  co_return std::isfinite(error) && plain.losses.equal(scaled.losses[0]) ? error : 0;
}

Task<bool> MixingCheck::repeats(Trial::Draws draws) const {
  for (int repeat = 0; repeat < kRepeatsBeforeRefusal; ++repeat) {
    const at::Tensor again = co_await trial_.losses(indices_, draws);
    if (!values_close(again, batch_.losses, 1e-6, 0)) {
      co_return false;
    }
  }
  co_return true;
}

}  // namespace shoal::independence
