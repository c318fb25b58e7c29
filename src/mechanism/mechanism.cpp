#include "shoal/mechanism.h"

#include <ATen/ATen.h>

#include <nlohmann/json.hpp>

#include "privacy/base/require.h"
#include "shoal/privacy/errors.h"
#include "src/mechanism/run.h"

namespace shoal {
namespace {

// Sums in double, so that no row exceeds the bound by more than the sum's own rounding.
void add_clipped_rows(const at::Tensor& contributions, double clip_norm, const at::Tensor& sum) {
  at::Tensor rows = contributions.detach().to(sum.device(), at::kDouble, false, /*copy=*/true);
  rows.masked_fill_(rows.isfinite().all(1, /*keepdim=*/true).logical_not(), 0);
  // Relative to its largest entry, a row's squares neither overflow nor vanish.
  const at::Tensor largest = rows.abs().amax(1).clamp_min(std::numeric_limits<double>::min());
  rows.div_(largest.unsqueeze(1));
  const at::Tensor weights = at::minimum(largest, clip_norm / at::linalg_vector_norm(rows, 2, 1));
  sum.add_(at::mv(rows.t(), weights));
}

}  // namespace

Mechanism::Mechanism(const Plan& plan, const MechanismOptions& options) : options_(options) {
  const World world = detail::world_from(options.process_group, options.timeout);
  detail::Communicator(world).together("Mechanism()", [&] {
    detail::require(options.size >= 1, "size must be at least 1, got ", options.size);
    detail::require_positive("clip_norm", options.clip_norm);
    detail::require(options.dtype == at::kFloat || options.dtype == at::kDouble,
                    "dtype must be float32 or float64, got ", options.dtype);
  });
  run_ = std::make_unique<detail::Run>(
      plan, world,
      detail::RunOptions{.size = options.size,
                         .sum_options = at::dtype(options.dtype).device(options.device),
                         .purpose = options.purpose,
                         .clipping = "flat, norm " + nlohmann::json(options.clip_norm).dump(),
                         .physical_batch_size = options.physical_batch_size,
                         .key = options.key,
                         .ledger = options.ledger,
                         .shard = options.shard});
  options_.key.reset();
}

Mechanism::Mechanism(Mechanism&&) noexcept = default;
Mechanism& Mechanism::operator=(Mechanism&&) noexcept = default;
Mechanism::~Mechanism() = default;

at::Tensor Mechanism::step(const ContributionFunction& contributions) {
  const auto add = [&](const at::Tensor& indices, const at::Tensor& sum) {
    const std::int64_t count = indices.numel();
    const at::Tensor rows = contributions(indices);
    if (!rows.defined() || rows.dim() != 2 || rows.size(0) != count) {
      throw PrivacyError(
          "the function must return a matrix with one row for each given index, so that each "
          "record is clipped on its own");
    }
    detail::require(rows.size(1) == options_.size, "each row must have size = ", options_.size,
                    " values, got ", rows.size(1));
    detail::require(!rows.is_complex(), "the rows must be real, got ", rows.scalar_type());
    add_clipped_rows(rows, options_.clip_norm, sum);
    return rows.size(0);
  };
  return run_->step({.sensitivity = options_.clip_norm, .add = add}).noisy_mean;
}

bool Mechanism::done() const {
  return run_->done();
}

std::int64_t Mechanism::steps_taken() const {
  return run_->steps_taken();
}

Report Mechanism::report() const {
  return run_->report();
}

void Mechanism::close() {
  run_->close();
}

const Plan& Mechanism::plan() const {
  return run_->plan();
}

const World& Mechanism::world() const {
  return run_->world();
}

}  // namespace shoal
