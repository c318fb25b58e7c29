#include "shoal/mechanism.h"

#include <ATen/ATen.h>

#include "privacy/base/require.h"
#include "shoal/privacy/errors.h"
#include "src/mechanism/clipped_rows.h"
#include "src/mechanism/run.h"

namespace shoal {
namespace {

void require_row_for_each(const at::Tensor& rows, std::int64_t records, std::int64_t size) {
  if (!rows.defined() || rows.dim() != 2 || rows.size(0) != records) {
    throw PrivacyError(
        "the function must return a matrix with one row for each given index, so that each "
        "record is clipped on its own");
  }
  detail::require(rows.size(1) == size, "each row must have size = ", size, " values, got ",
                  rows.size(1));
  detail::require(!rows.is_complex(), "the rows must be real, got ", rows.scalar_type());
}

}  // namespace

Mechanism::Mechanism(const Plan& plan, const MechanismOptions& options) : options_(options) {
  const auto common = detail::CommonOptions::of(options);
  detail::Communicator(common.world).stage_on(options.device);
  detail::Communicator(common.world).together("Mechanism()", [&] {
    detail::require(options.size >= 1, "size must be at least 1, got ", options.size);
    detail::require_positive("clip_norm", options.clip_norm);
    detail::require(options.dtype == at::kFloat || options.dtype == at::kDouble,
                    "dtype must be float32 or float64, got ", options.dtype);
  });
  run_ = std::make_unique<detail::Run>(
      plan, common,
      detail::SumOptions{.size = options.size,
                         .type = at::dtype(options.dtype).device(options.device),
                         .purpose = options.purpose,
                         .clipping = detail::describe_row_clipping(options.clip_norm),
                         .physical_batch_size = options.physical_batch_size});
  options_.key.reset();
}

Mechanism::Mechanism(Mechanism&&) noexcept = default;
Mechanism& Mechanism::operator=(Mechanism&&) noexcept = default;
Mechanism::~Mechanism() = default;

at::Tensor Mechanism::step(const ContributionFunction& contributions) {
  detail::OpenStep step = run_->begin(options_.clip_norm);
  try {
    for (const at::Tensor& indices : step.batches()) {
      const std::int64_t records = indices.numel();
      const at::Tensor rows = contributions(indices);
      require_row_for_each(rows, records, options_.size);
      detail::add_clipped_rows(rows, options_.clip_norm, step.sum());
      step.count(rows.size(0));
    }
  } catch (...) {
    step.abandon();
    throw;
  }
  return std::move(step).release().noisy_mean;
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
