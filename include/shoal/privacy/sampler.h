#pragma once

#include <cstddef>
#include <cstdint>
#include <iterator>
#include <memory>
#include <optional>
#include <set>
#include <vector>

#include "shoal/privacy/key.h"
#include "shoal/privacy/sampling.h"

namespace shoal {

namespace detail {
class BatchSource;
}

struct SamplerOptions {
  /// A fresh key if left out. Several ranks need one that they share.
  std::optional<Key> key;
  /// The launcher's if left out: RANK and WORLD_SIZE, or the variables of Slurm or MPI.
  std::optional<int> rank;
  std::optional<int> world_size;
};

/// This rank's share of each global batch, one epoch for each pass:
///
///     for (const std::vector<std::int64_t>& indices : sampler) { ... }
///
/// The ranks' shares are disjoint, differ in size by at most one, and together are the batch that
/// one process would draw. A share may be empty. Nothing is padded.
///
/// It also fits `torch::data::make_data_loader(dataset, std::move(sampler), options)`. The loader's
/// `batch_size` and `drop_last` then have no effect, and an empty share reaches the dataset too.
class Sampler {
 public:
  /// Walks through one epoch. It stays valid after the sampler has moved on, or is gone.
  class Iterator {
   public:
    using value_type = std::vector<std::int64_t>;
    using difference_type = std::ptrdiff_t;

    value_type operator*() const;
    Iterator& operator++();
    void operator++(int) { ++*this; }
    bool operator==(std::default_sentinel_t) const { return step_ >= steps_; }

   private:
    friend class Sampler;
    explicit Iterator(const Sampler& sampler);

    std::shared_ptr<const detail::BatchSource> source_;
    int rank_;
    int world_size_;
    std::int64_t epoch_;
    std::int64_t steps_;
    std::int64_t step_ = 0;
  };

  /// Throws PrivacyError if there are several ranks and they do not share the key.
  explicit Sampler(const Sampling& sampling, const SamplerOptions& options = {});

  // A copy would serve the same draws again without a warning.
  Sampler(const Sampler&) = delete;
  Sampler& operator=(const Sampler&) = delete;
  Sampler(Sampler&&) = default;
  Sampler& operator=(Sampler&&) = default;

  /// Starts a pass over epoch(), and moves epoch() on by one. Warns if that epoch was served
  /// before.
  Iterator begin();
  std::default_sentinel_t end() const { return {}; }

  /// Chooses the next pass's epoch. The same key and epoch give the same batches.
  void set_epoch(std::int64_t epoch);
  /// The epoch of the next pass.
  std::int64_t epoch() const { return epoch_; }
  /// The number of steps in an epoch, which is the same on every rank.
  std::int64_t size() const;

  const Sampling& sampling() const { return sampling_; }
  int rank() const { return rank_; }
  int world_size() const { return world_size_; }

  // What LibTorch's data loader asks of a sampler.
  using BatchRequestType = std::vector<std::size_t>;
  struct LoaderRequest {
    BatchRequestType indices;
    /// The loader drops a short request and aborts on an empty one, so none admits to being either.
    static std::size_t size() { return SIZE_MAX; }
    operator BatchRequestType() const { return indices; }
  };
  /// Starts a pass, as begin() does.
  void reset() { loader_pass_ = begin(); }
  /// That pass's next share, or nothing at its end.
  std::optional<LoaderRequest> next(std::size_t ignored_batch_size = 0);

 private:
  Sampling sampling_;
  std::shared_ptr<const detail::BatchSource> source_;
  int rank_ = 0;
  int world_size_ = 1;
  std::int64_t epoch_ = 0;
  std::set<std::int64_t> served_epochs_;
  std::optional<Iterator> loader_pass_;
};

}  // namespace shoal
