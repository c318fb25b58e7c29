#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <exception>
#include <optional>
#include <vector>

#include "shoal/privacy/report.h"
#include "src/distributed/communicator.h"
#include "src/mechanism/portion.h"
#include "src/mechanism/shares.h"
#include "src/model/parameters.h"

namespace shoal::detail {

class Run;

struct Release {
  // The same on every rank. The next step reuses its memory only if nobody still refers to it.
  at::Tensor noisy_mean;
  Draw draw;
};

// A step that Run::begin() has opened:
//
//   OpenStep step = run.begin(sensitivity);
//   for (const at::Tensor& indices : step.batches()) {
//     add_clipped_contributions(indices, step.sum());
//     step.count(indices.numel());
//   }
//   Release release = std::move(step).release();
//
// It ends in release() or abandon(), where the ranks meet; make no other collective call before.
// Any use after that throws std::logic_error. It must not outlive its run.
class OpenStep {
 public:
  OpenStep(OpenStep&& other) noexcept;
  OpenStep& operator=(OpenStep&&) = delete;
  // Abandons the step, if it is still open.
  ~OpenStep();

  // For a sum that is no longer what the run began with. Call it before batches().
  void reshape(std::int64_t size, const at::TensorOptions& type, double sensitivity);
  // For this rank's own random draws in one part of this step, such as a physical batch. It tells
  // nothing of the batch or the noise.
  Key key_for_own_draws(std::int64_t part) const;

  // Charges the step, draws its batch, and cuts this rank's share into physical batches. Whatever
  // is refused before the first call costs nothing.
  const std::vector<at::Tensor>& batches();
  // Zeros at the first call, which allocates it. No record may add more to it than the step's
  // sensitivity, in the L2 norm.
  at::Tensor sum();
  // Says that this many records were added.
  void count(std::int64_t records);

  // For a sum that is sharded: says where the values of sum() lie in the whole of it, and has
  // release() turn `shards` into their noisy mean too, in place.
  void add_shards(std::vector<Stretch> stretches_of_sum, Portion shards);

  // Has release() refuse unless all ranks hold the unsharded ones of these as they are now.
  void compare_weights(const model::Parameters& parameters);
  // How it is known that this rank's records did not affect one another. Left out, it is assumed.
  void set_independence(Independence level);
  // Voids the guarantee of the steps before this one, on all ranks. Abandon this one next.
  void void_earlier_steps();

  // Sums over the ranks, adds noise and divides by the plan's batch size. Throws on all ranks, and
  // releases nothing, if one has abandoned the step or has not counted exactly its share.
  [[nodiscard]] Release release() &&;
  // Releases nothing; the next step retries the same draw. The other ranks throw, and inside a
  // catch block they are told of its exception. If that is a PrivacyError in the run's first step,
  // the charge is given back, as the run has then released nothing at all.
  void abandon() noexcept;

 private:
  friend class Run;
  OpenStep(Run& run, double sensitivity);

  Run& run() const;
  Meeting meet(Run& run, std::exception_ptr failure);
  void require_one_mechanism(const Run& run, const Meeting& meeting) const;
  void add_noise(Run& run, std::int64_t step, const Portion& portion) const;

  static void record_independence(Run& run, const Meeting& meeting);

  // Null once the step has ended.
  Run* run_;
  double sensitivity_;
  Words words_{};
  Draw draw_;
  std::optional<std::vector<at::Tensor>> batches_;
  at::Tensor buffer_;
  std::vector<Stretch> stretches_;
  std::optional<Portion> shards_;
  const model::Parameters* weights_ = nullptr;
};

}  // namespace shoal::detail
