#include "src/clipping/clipped_batch.h"

#include <ATen/ATen.h>

#include <algorithm>
#include <cmath>

#include "src/clipping/clipped_example.h"
#include "src/clipping/terms/late_convolution.h"
#include "src/compat/full_precision.h"

namespace shoal::clipping {
namespace {

LateConvolution* late_term_of(const Part& part) {
  return dynamic_cast<LateConvolution*>(part.term.get());
}

}  // namespace

ClippedBatch::ClippedBatch(const at::Tensor& losses, const Trace& trace, Witness& witness,
                           const Slots& slots, const Bounds& bounds,
                           std::unique_ptr<const Backend> backend, model::Sum sum, KeptMemory& kept,
                           compat::HostTransfer& transfer)
    : bounds_(bounds),
      backend_(std::move(backend)),
      sum_(std::move(sum)),
      examples_(losses.numel()),
      streams_(sum_.device()) {
  NormTally fine(*backend_, bounds.groups(), examples_, sum_.device());
  NormTally coarse = fine;
  const auto take = [&](Part part) {
    if (late_term_of(part) == nullptr) {
      NormTally& tally = part.term->is_coarse(*backend_) ? coarse : fine;
      tally.set_group(part.group);
      part.term->add_squared_norms(tally);
    }
    parts_.push_back(std::move(part));
  };
  const auto group_of = [&](std::size_t slot) { return bounds.group_of(slot); };
  find_example_gradients(losses, trace,
                         {slots, *backend_, kept, streams_, witness, group_of, take});
  sort_by_window(parts_);

  const compat::FullPrecision full_precision;
  const at::Tensor verdicts =
      weigh(fine.totals(), has_coarse_part() ? coarse.totals() : at::Tensor());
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

at::Tensor ClippedBatch::weigh(const at::Tensor& fine_norms, const at::Tensor& coarse_norms) {
  const bool is_coarse = coarse_norms.defined();
  const Weigher weigher(bounds_, is_coarse);
  measure_late_parts(weigher, fine_norms, coarse_norms);
  const at::Tensor norms = is_coarse ? fine_norms + coarse_norms : fine_norms;
  const Weighing weighing =
      backend_->traits().is_host ? weigher.by_loop(norms) : weigher.by_operators(norms);
  all_weights_ = weighing.weights.to(sum_.scalar_type());
  for (std::int64_t group = 0; group < all_weights_.size(0); ++group) {
    weights_.emplace_back(light_view(all_weights_, {examples_}, {1}, group * examples_));
  }
  if (is_coarse) {
    weighing.verdicts[2].copy_(is_within_bounds_after_scaling(fine_norms));
  }
  return weighing.verdicts;
}

void ClippedBatch::measure_late_parts(const Weigher& weigher, const at::Tensor& fine_norms,
                                      const at::Tensor& coarse_norms) {
  std::vector<LateConvolution*> terms;
  std::vector<std::int64_t> groups;
  for (const Part& part : parts_) {
    if (LateConvolution* const term = late_term_of(part)) {
      terms.push_back(term);
      groups.push_back(static_cast<std::int64_t>(part.group));
    }
  }
  if (terms.empty()) {
    return;
  }
  const bool is_coarse = coarse_norms.defined();
  auto fine = fine_norms.accessor<double, 3>();
  const auto coarse = (is_coarse ? coarse_norms : fine_norms).accessor<double, 3>();
  LateConvolution::sum_ahead(terms, [&](auto example, auto squares, auto weights) {
    for (std::size_t i = 0; i < terms.size(); ++i) {
      fine[0][groups[i]][example] += squares[i];
    }
    for (std::size_t i = 0; i < terms.size(); ++i) {
      const auto total = [&](int row) {
        return fine[row][groups[i]][example] + (is_coarse ? coarse[row][groups[i]][example] : 0);
      };
      weights[i] = static_cast<float>(weigher.weight(groups[i], total(0), total(1)));
    }
  });
}

at::Tensor ClippedBatch::is_within_bounds_after_scaling(const at::Tensor& fine_norms) {
  NormTally scaled(*backend_, bounds_.groups(), examples_, sum_.device());
  for (const Part& part : parts_) {
    if (part.term->is_coarse(*backend_)) {
      part.term->scale(*backend_, weights_[part.group].values());
      scaled.set_group(part.group);
      part.term->add_squared_norms(scaled);
    }
  }
  const at::Tensor added =
      scaled.totals().addcmul_(fine_norms, all_weights_.to(at::kDouble).square()).sum(0);
  return added.le(bounds_.on(sum_.device()).square() * (1 + kIgnoredError)).all(0);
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
      figures.norms[example] = add_alone(example, is_reliable ? sum_.scalar_type() : at::kDouble);
    }
  }

  const at::Tensor erased_examples =
      erased.empty() ? at::Tensor() : compat::sent_to(sum_.device(), at::tensor(erased));
  // Last first: those are the tensors still in the cache.
  for (; !parts_.empty(); parts_.pop_back()) {
    const Part& part = parts_.back();
    if (!erased.empty()) {
      part.term->erase(erased_examples);
    }
    part.add_weighted(*backend_, sum_.window(part.window),
                      part.term->is_coarse(*backend_) ? nullptr : &weights_[part.group]);
  }
  sum_.close_window();
  bounds_.add_votes(voting, sum_.flat());
  return figures;
}

}  // namespace shoal::clipping
