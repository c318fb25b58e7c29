#include "src/clipping/clipped_batch.h"

#include <ATen/ATen.h>

#include <algorithm>
#include <cmath>

#include "src/clipping/clipped_example.h"
#include "src/compat/full_precision.h"

namespace shoal::clipping {
namespace {

// A contribution may exceed its bound by 1e-5 of it, which is 2e-5 of the squared norm. Possible
// error beyond half of that is added to the norm, so that it can only shrink the contribution.
constexpr double kIgnoredError = 1e-5;
// Where the possible error is above this, the norm is of no use, and the example is done in double.
constexpr double kToleratedError = 1.8e-4;
constexpr double kToleratedCoarseError = 4e-2;
// Rounding a scaled operand seldom moves the norm by as much as this leaves.
constexpr double kCoarseAim = 1 - 1e-3;

}  // namespace

ClippedBatch::ClippedBatch(const at::Tensor& losses, const Trace& trace, Witness& witness,
                           const Slots& slots, const Bounds& bounds,
                           std::unique_ptr<const Backend> backend, model::Sum sum, KeptMemory& kept,
                           compat::HostTransfer& transfer)
    : bounds_(bounds),
      backend_(std::move(backend)),
      sum_(std::move(sum)),
      examples_(losses.numel()),
      streams_(sum_.flat.device()) {
  NormTally fine(*backend_, bounds.groups(), examples_, sum_.flat.device());
  NormTally coarse = fine;
  const auto take = [&](Part part) {
    NormTally& tally = part.term->is_coarse(*backend_) ? coarse : fine;
    tally.set_group(part.group);
    part.term->add_squared_norms(tally);
    parts_.push_back(std::move(part));
  };
  const auto group_of = [&](std::size_t slot) { return bounds.group_of(slot); };
  find_example_gradients(losses, trace,
                         {slots, *backend_, kept, streams_, witness, group_of, take});
  sort_by_window(parts_);

  const compat::FullPrecision full_precision;
  const at::Tensor verdicts =
      at::stack(weigh(fine.totals(), has_coarse_part() ? coarse.totals() : at::Tensor()));
  losses_ = transfer.add(losses.detach());
  verdicts_ = transfer.add(verdicts);
}

ClippedBatch::~ClippedBatch() {
  try {
    streams_.hand_back();
  } catch (const c10::Error&) {  // NOLINT(bugprone-empty-catch): the device's next use fails too.
  }
}

bool ClippedBatch::has_coarse_part() const {
  return std::ranges::any_of(parts_, [&](auto& part) { return part.term->is_coarse(*backend_); });
}

std::vector<at::Tensor> ClippedBatch::weigh(const at::Tensor& fine_norms,
                                            const at::Tensor& coarse_norms) {
  const bool is_coarse = coarse_norms.defined();
  const auto norms = (is_coarse ? fine_norms + coarse_norms : fine_norms).unbind();
  const at::Tensor value = norms[0].clamp_min(0);
  const at::Tensor& error = norms[1];
  const at::Tensor total = value.sum(0);

  // Accuracy matters less in a small part of the gradient that is far from its bound.
  const at::Tensor scale =
      bounds_.groups() == 1 ? value
                            : value.maximum(bounds_.on(sum_.flat.device()).square().minimum(total));
  const at::Tensor tolerated =
      scale.clamp_min(kSmallestInFloat).mul_(is_coarse ? kToleratedCoarseError : kToleratedError);
  const bool bounds_fit = bounds_.smallest() * bounds_.smallest() >= kSmallestInFloat;
  const at::Tensor reliable =
      error.le(tolerated).all(0).logical_and_(total.le(bounds_fit ? kLargestInFloat : -1));

  const at::Tensor margin = error.sub(value, kIgnoredError).clamp_min_(0);
  at::Tensor factors = bounds_.factors((value + margin).sqrt_());
  if (is_coarse) {
    factors = at::where(factors.eq(1), factors, factors * kCoarseAim);
  }
  // A weight of one rounds nothing, so those examples can still be done in double.
  all_weights_ = factors.masked_fill_(reliable.logical_not(), 1).to(sum_.flat.scalar_type());
  for (const at::Tensor& of_group : all_weights_.unbind()) {
    weights_.emplace_back(of_group);
  }
  const at::Tensor within = is_coarse ? is_within_bounds_after_scaling(fine_norms) : reliable;
  return {total, reliable.to(at::kDouble), within.to(at::kDouble)};
}

at::Tensor ClippedBatch::is_within_bounds_after_scaling(const at::Tensor& fine_norms) {
  NormTally scaled(*backend_, bounds_.groups(), examples_, sum_.flat.device());
  for (const Part& part : parts_) {
    if (part.term->is_coarse(*backend_)) {
      part.term->scale(*backend_, weights_[part.group].values());
      scaled.set_group(part.group);
      part.term->add_squared_norms(scaled);
    }
  }
  const at::Tensor added =
      scaled.totals().addcmul_(fine_norms, all_weights_.to(at::kDouble).square()).sum(0);
  return added.le(bounds_.on(sum_.flat.device()).square() * (1 + kIgnoredError)).all(0);
}

double ClippedBatch::add_alone(std::int64_t example, at::ScalarType type) const {
  const auto unscaled = [&](const Part& part, at::ScalarType in_type) {
    const at::Tensor gradient = part.term->dense(*backend_, example, 1, in_type)[0];
    return part.term->is_coarse(*backend_) ? gradient / weights_[part.group].values()[example]
                                           : gradient;
  };
  return add_clipped_example(parts_, unscaled, type, bounds_, *backend_, sum_);
}

BatchFigures ClippedBatch::add_to_sum() {
  const compat::FullPrecision full_precision;
  // The one wait for the device in a batch.
  const std::vector<double> verdicts = verdicts_.values();
  BatchFigures figures{losses_.values(), std::vector<double>(examples_, NAN)};
  std::vector<std::int64_t> erased;
  std::vector<double> voting;
  for (std::int64_t example = 0; example < examples_; ++example) {
    const bool is_reliable = verdicts[examples_ + example] != 0;
    const bool is_within_bounds = verdicts[2 * examples_ + example] != 0;
    if (!std::isfinite(figures.losses[example])) {
      erased.push_back(example);
    } else if (is_reliable && is_within_bounds) {
      figures.norms[example] = voting.emplace_back(std::sqrt(verdicts[example]));
    } else {
      erased.push_back(example);
      figures.norms[example] =
          add_alone(example, is_reliable ? sum_.flat.scalar_type() : at::kDouble);
    }
  }

  const at::Tensor erased_examples =
      erased.empty() ? at::Tensor() : compat::sent_to(sum_.flat.device(), at::tensor(erased));
  // Last first: those are the tensors still in the cache.
  for (; !parts_.empty(); parts_.pop_back()) {
    const Part& part = parts_.back();
    if (!erased.empty()) {
      part.term->erase(erased_examples);
    }
    part.add_weighted(*backend_, sum_,
                      part.term->is_coarse(*backend_) ? nullptr : &weights_[part.group]);
  }
  sum_.close_window();
  bounds_.add_votes(voting, sum_.flat);
  return figures;
}

}  // namespace shoal::clipping
