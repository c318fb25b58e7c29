#include <ATen/ATen.h>

#include "privacy/base/require.h"
#include "shoal/statistics.h"
#include "src/statistics/rows.h"

namespace shoal {
namespace {

// The rows of a Moments' state, which is replaced and never changed, so that copies may share it.
// The mean is origin + offset: one double near 1e9 is too coarse to merge variances with.
enum MomentsRow : std::int64_t { kSumRow, kSumErrorRow, kOriginRow, kOffsetRow, kSquaresRow };

}  // namespace

void Moments::add(const at::Tensor& values, const std::optional<at::Tensor>& mask) {
  at::Tensor rows = detail::real_rows(values, mask);
  detail::require(!rows.is_complex(), "values must be real, got ", rows.scalar_type());
  rows = rows.to(at::kDouble);
  const at::Tensor sum = rows.sum(0);
  const at::Tensor origin = sum / rows.size(0);
  at::Tensor deviations = rows - origin;
  const at::Tensor offset = deviations.mean(0);
  const at::Tensor squares = deviations.sub_(offset).square_().sum(0);

  Moments batch;
  batch.count_ = rows.size(0);
  batch.state_ = at::stack({sum, at::zeros_like(sum), origin, offset, squares}).cpu();
  merge(batch);
}

void Moments::merge(const Moments& other) {
  if (other.count_ == 0 && state_.defined()) {
    return;
  }
  if (count_ == 0) {
    *this = other;
    return;
  }
  const at::Tensor& a = state_;
  const at::Tensor& b = other.state_;
  detail::require(a.sizes() == b.sizes(), "all rows must have one shape, got ", b.sizes().slice(1),
                  " after ", a.sizes().slice(1));
  const at::Tensor sum = a[kSumRow] + b[kSumRow];
  // Knuth's two-sum: exactly what that addition rounded away.
  const at::Tensor added = sum - a[kSumRow];
  const at::Tensor lost = ((a[kSumRow] - (sum - added)) + (b[kSumRow] - added)).nan_to_num(0, 0, 0);

  // Chan, Golub and LeVeque's pairwise update.
  const double share =
      static_cast<double>(other.count_) / static_cast<double>(count_ + other.count_);
  const at::Tensor gap = (b[kOriginRow] - a[kOriginRow]) + (b[kOffsetRow] - a[kOffsetRow]);
  const at::Tensor squares =
      a[kSquaresRow] + b[kSquaresRow] + gap.square() * (share * static_cast<double>(count_));
  state_ = at::stack({sum, a[kSumErrorRow] + b[kSumErrorRow] + lost, a[kOriginRow],
                      a[kOffsetRow] + gap * share, squares});
  count_ += other.count_;
}

Moments Moments::reduce(const World& process_group) const {
  const bool has_rows = count_ > 0;
  const at::Tensor counts =
      detail::concatenate_ranks(process_group, at::full({has_rows ? 1 : 0}, count_, at::kLong));
  const at::Tensor states = detail::concatenate_ranks(
      process_group, has_rows ? state_.unsqueeze(0) : at::empty({0}, at::kDouble));
  Moments all = counts.numel() == 0 ? *this : Moments();
  for (std::int64_t index = 0; index < counts.numel(); ++index) {
    Moments part;
    part.count_ = counts[index].item<std::int64_t>();
    part.state_ = states[index].clone();
    all.merge(part);
  }
  return all;
}

at::Tensor Moments::sum() const {
  return state_.defined() ? state_[kSumRow] + state_[kSumErrorRow] : at::zeros({}, at::kDouble);
}

at::Tensor Moments::mean() const {
  return sum() / count_;
}

at::Tensor Moments::variance(std::int64_t correction) const {
  detail::require(correction >= 0, "correction must be at least 0, got ", correction);
  return count_ > correction ? state_[kSquaresRow] / (count_ - correction)
                             : at::full_like(sum(), NAN);
}

at::Tensor Moments::stddev(std::int64_t correction) const {
  return variance(correction).sqrt();
}

}  // namespace shoal
