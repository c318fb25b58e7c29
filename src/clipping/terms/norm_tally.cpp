#include "src/clipping/terms/norm_tally.h"

#include <ATen/ATen.h>

#include <algorithm>

#include "src/compat/device.h"

namespace shoal::clipping {
namespace {

// The most that a float32 inner product can lose to underflow.
constexpr double kGramUnderflow = 1e-30;

at::Tensor joined_along(const Tensors& tensors, std::int64_t dim) {
  return tensors.size() == 1 ? tensors[0] : at::cat(tensors, dim);
}

}  // namespace

NormTally::NormTally(const Backend& backend, std::size_t groups, std::int64_t examples,
                     at::Device device)
    : backend_(backend),
      groups_(static_cast<std::int64_t>(groups)),
      examples_(examples),
      device_(device) {}

void NormTally::add_rows(const at::Tensor& rows) {
  add_squares(backend_.squared_row_norms(rows));
}

void NormTally::add_squares(const at::Tensor& squares) {
  squares_.push_back(squares);
  groups_of_squares_.push_back(group_);
}

void NormTally::add_products(const InnerProducts& first, const InnerProducts& second) {
  auto launch = std::ranges::find_if(waiting_, [&](const Launch& other) {
    return other.firsts[0].sizes() == first.values.sizes() &&
           other.firsts[0].dtype() == first.values.dtype() &&
           other.seconds[0].dtype() == second.values.dtype();
  });
  if (launch == waiting_.end()) {
    launch = waiting_.emplace(launch);
  }
  launch->firsts.push_back(first.values);
  launch->seconds.push_back(second.values);
  launch->groups.push_back(group_);
  launch->errors.push_back(first.error + second.error);
  if ((std::ssize(launch->firsts) + 1) * first.values.numel() >
      backend_.traits().values_in_launch) {
    run(*launch);
    waiting_.erase(launch);
  }
}

void NormTally::run(const Launch& launch) {
  sums_.push_back(
      backend_.sums_of_products(joined_along(launch.firsts, 0), joined_along(launch.seconds, 0)));
  groups_of_sums_.insert(groups_of_sums_.end(), launch.groups.begin(), launch.groups.end());
  errors_.insert(errors_.end(), launch.errors.begin(), launch.errors.end());
}

void NormTally::add_sums(const SumsOfProducts& sums) {
  sums_.push_back(sums.sums);
  groups_of_sums_.push_back(group_);
  errors_.push_back(sums.error);
}

at::Tensor NormTally::by_group(const at::Tensor& rows,
                               const std::vector<std::int64_t>& groups) const {
  if (groups_ == 1) {
    return rows.sum(-2, /*keepdim=*/true);
  }
  Shape shape(rows.sizes());
  shape.end()[-2] = groups_;
  return rows.new_zeros(shape).index_add_(-2, compat::sent_to(device_, at::tensor(groups)), rows);
}

// Each entry of sums_ must have one part.
at::Tensor NormTally::totals_by_loop() const {
  const at::Tensor result =
      at::zeros({2, groups_, examples_}, at::device(device_).dtype(at::kDouble));
  auto totals = result.accessor<double, 3>();
  for (std::size_t part = 0; part < sums_.size(); ++part) {
    const auto sums = sums_[part].accessor<double, 2>();
    const std::int64_t group = groups_of_sums_[part];
    for (std::int64_t i = 0; i < examples_; ++i) {
      totals[0][group][i] += sums[0][i];
      totals[1][group][i] += sums[1][i] * errors_[part] + sums[2][i] * kGramUnderflow;
    }
  }
  for (std::size_t part = 0; part < squares_.size(); ++part) {
    const auto squares = squares_[part].accessor<double, 1>();
    for (std::int64_t i = 0; i < examples_; ++i) {
      totals[0][groups_of_squares_[part]][i] += squares[i];
    }
  }
  return result;
}

at::Tensor NormTally::totals() {
  for (const Launch& launch : std::exchange(waiting_, {})) {
    run(launch);
  }
  if (backend_.traits().is_host && errors_.size() == sums_.size()) {
    return totals_by_loop();
  }
  at::Tensor totals;
  if (sums_.empty()) {
    totals = at::zeros({2, groups_, examples_}, at::device(device_).dtype(at::kDouble));
  } else {
    const auto sums = joined_along(sums_, 1).view({3, -1, examples_}).unbind();
    const at::Tensor errors = compat::sent_to(device_, at::tensor(errors_, at::kDouble));
    totals = by_group(
        at::stack({sums[0], (sums[1] * errors.unsqueeze(1)).add_(sums[2], kGramUnderflow)}),
        groups_of_sums_);
  }
  if (!squares_.empty()) {
    totals[0].add_(by_group(at::stack(squares_), groups_of_squares_));
  }
  return totals;
}

}  // namespace shoal::clipping
