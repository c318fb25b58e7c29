#pragma once

#include <ATen/core/Tensor.h>

#include <array>
#include <cstdint>
#include <exception>
#include <functional>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include "shoal/world.h"

namespace shoal::detail {

// What one rank tells the others at a meeting.
using Words = std::array<std::int64_t, 10>;

// The failure of a rank that gave up its work without an error.
class Abandoned : public std::runtime_error {
 public:
  Abandoned() : std::runtime_error("abandoned the step") {}
};

struct Meeting {
  // In rank order. A rank that failed sends what it had filled in by then.
  std::vector<Words> words;
  // This rank's own exception, or else one that names the ranks that failed. Null if none did.
  std::exception_ptr failure;

  void throw_if_failed() const;
  // The ranks whose word at `position` is not rank 0's.
  std::vector<int> ranks_unlike_first(std::size_t position) const;
};

// The collectives beneath World.
//
// Gloo aborts the process if ranks pass different sizes to one collective. So every operation
// starts with a meeting, whose size is fixed, and goes on only once the ranks know that they agree.
class Communicator {
 public:
  explicit Communicator(World world) : world_(std::move(world)) {}

  // Says where this rank works. A group without a backend for the CPU sends even its small messages
  // from a GPU, and NCCL fails if two ranks pick the same one.
  void stage_on(at::Device device) const;
  // Warns if the group's backends suit a sum on `device` badly.
  void warn_of_backends(at::Device device) const;

  // Other ranks, with this world's timeout and the device that it stages on.
  World alike(const World& others) const;
  // Makes every later collective throw `cause` at once, as the ranks are no longer in step.
  void give_up(const std::string& cause) const;

  // Exchanges each rank's words, and whether it has failed. Throws DistributedError on all ranks if
  // they name different operations.
  Meeting meet(std::string_view operation, const Words& words, std::exception_ptr failure) const;
  // The same after running `work`, which fills in the words, may throw, and is not collective.
  Meeting meet(std::string_view operation, const std::function<void(Words&)>& work) const;
  // Runs `work` on this rank, and throws on all ranks if it threw on any. The others get the
  // message of a PrivacyError, FileError or std::invalid_argument, and else a DistributedError.
  void together(std::string_view operation, const std::function<void()>& work) const;
  // Rank 0's text, on every rank.
  std::string broadcast_text(const std::string& content) const;

  // The rest hold no meeting: the ranks must already agree on types and sizes.

  void sum(const at::Tensor& tensor) const;
  void broadcast(const at::Tensor& tensor) const;
  // Every rank's bytes, given the length of each.
  std::vector<at::Tensor> gather_bytes(const at::Tensor& bytes,
                                       const std::vector<std::int64_t>& lengths) const;
  std::vector<std::string> gather_texts(const std::string& content,
                                        const std::vector<std::int64_t>& lengths) const;

  // `buffer` is flat, and is cut into one equal slice for each rank.
  at::Tensor own_slice(const at::Tensor& buffer) const;
  // Leaves the sum over all ranks in own_slice(), and anything in the other slices.
  void sum_into_own_slice(const at::Tensor& buffer) const;
  // Fills each other slice from the rank that owns it.
  void gather_slices(const at::Tensor& buffer) const;

 private:
  // Calls `collective(backend, contiguous tensor on its device, timeout)`.
  template <typename Collective>
  void exchange(const at::Tensor& tensor, const Collective& collective) const;

  World world_;
};

// The world that the options `process_group` and `timeout` ask for.
World world_from(const std::optional<World>& process_group, std::optional<Seconds> timeout);

// "rank 1", "ranks 1 and 3", "ranks 1, 2 and 3".
std::string name_ranks(const std::vector<int>& ranks);
// One line for each note that is not empty, led by its rank.
std::string list_by_rank(const std::vector<std::string>& notes);
// Tells accidental differences apart. It is no cryptographic hash.
std::int64_t digest_of(std::string_view bytes);
// A flat byte view of a contiguous tensor.
at::Tensor bytes_of(const at::Tensor& tensor);

}  // namespace shoal::detail
