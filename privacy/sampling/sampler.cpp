#include "shoal/privacy/sampler.h"

#include <limits>

#include "privacy/base/require.h"
#include "privacy/sampling/batch_source.h"
#include "privacy/sampling/launcher.h"
#include "shoal/privacy/errors.h"

namespace shoal {

Sampler::Sampler(const Sampling& sampling, const SamplerOptions& options) : sampling_(sampling) {
  const detail::Placement placement = detail::resolve_placement(options.rank, options.world_size);
  rank_ = placement.rank;
  world_size_ = placement.world_size;
  const Key key = options.key ? *options.key : Key();
  source_ = std::make_shared<const detail::BatchSource>(sampling, key);
  if (world_size_ > 1 && !key.is_shared()) {
    throw PrivacyError(detail::text(
        "a sampler on ", world_size_,
        " ranks needs a key that they share: with keys of their own they would draw different "
        "batches, and a record could enter one step twice. Pass a shared key (Key.shared() in "
        "Python), or Key.insecure_from_seed(n) in a test"));
  }
}

Sampler::Iterator Sampler::begin() {
  if (served_epochs_.contains(epoch_)) {
    warn(detail::text("epoch ", epoch_,
                      " of this sampler is being served again, with the same batches. Accounting "
                      "assumes fresh draws: give set_epoch a new number, or do not call it"));
  }
  Iterator pass(*this);
  served_epochs_.insert(epoch_++);
  return pass;
}

void Sampler::set_epoch(std::int64_t epoch) {
  detail::require(epoch >= 0 && epoch <= std::numeric_limits<std::int64_t>::max() / 2,
                  "epoch must be at least 0 and below 2^62, got ", epoch);
  epoch_ = epoch;
}

std::int64_t Sampler::size() const {
  return steps_per_epoch(sampling_);
}

std::optional<Sampler::LoaderRequest> Sampler::next(std::size_t /*ignored_batch_size*/) {
  if (!loader_pass_) {
    reset();
  }
  if (*loader_pass_ == end()) {
    return std::nullopt;
  }
  const std::vector<std::int64_t> share = **loader_pass_;
  ++*loader_pass_;
  return LoaderRequest{{share.begin(), share.end()}};
}

Sampler::Iterator::Iterator(const Sampler& sampler)
    : source_(sampler.source_),
      rank_(sampler.rank_),
      world_size_(sampler.world_size_),
      epoch_(sampler.epoch_),
      steps_(sampler.size()) {
  detail::require(source_ != nullptr, "this sampler was moved from");
}

Sampler::Iterator::value_type Sampler::Iterator::operator*() const {
  return detail::share_of(source_->batch(epoch_, step_), rank_, world_size_);
}

Sampler::Iterator& Sampler::Iterator::operator++() {
  ++step_;
  return *this;
}

}  // namespace shoal
