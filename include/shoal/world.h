#pragma once

#include <ATen/core/Tensor.h>
#include <c10/util/intrusive_ptr.h>

#include <chrono>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

#include "shoal/privacy/key.h"

namespace c10d {
class ProcessGroup;
}

namespace shoal {

namespace detail {
class Communicator;
}

using Seconds = std::chrono::duration<double>;

/// Another rank failed, died or stalled.
class DistributedError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// The ranks that work together, over c10d: Gloo on CPUs and NCCL on GPUs. Copies are cheap, and
/// share one connection.
///
/// Every rank must make the same collective calls in the same order. They take tensors on any
/// device, and throw DistributedError if a rank does not answer within the timeout. The connection
/// is then unusable, and every later collective throws at once.
class World {
 public:
  static constexpr Seconds kDefaultTimeout{600};

  /// The ranks that torchrun, Slurm or MPI started, or this process alone if none did. The first
  /// call connects them through MASTER_ADDR and MASTER_PORT; later calls reuse that connection.
  static World from_launcher(Seconds timeout = kDefaultTimeout);
  /// This process alone, whatever the launcher says.
  static World alone();
  /// The ranks of an existing group. Implicit, so that a group is passed as it is.
  World(const c10::intrusive_ptr<c10d::ProcessGroup>& process_group);

  /// The same ranks, with another limit on the wait for one collective.
  World with_timeout(Seconds timeout) const;

  int rank() const;
  int size() const;
  /// The GPU of this process, by its local rank, or the CPU where there is none.
  at::Device device() const;

  /// Replaces `tensor` by its sum over all ranks.
  void all_reduce(const at::Tensor& tensor) const;
  /// Replaces `tensor` by rank 0's.
  void broadcast(const at::Tensor& tensor) const;
  /// Every rank's tensor, in rank order. They may differ in their first dimension only.
  std::vector<at::Tensor> all_gather(const at::Tensor& tensor) const;
  /// Every rank's text, in rank order.
  std::vector<std::string> all_gather(const std::string& text) const;
  /// Returns once every rank has called it.
  void barrier() const;
  /// Rank 0's `key`, on every rank. It crosses the network unencrypted.
  Key shared_key(const Key& key = Key()) const;

 private:
  friend class detail::Communicator;
  struct Connection;
  World(std::shared_ptr<Connection> connection, Seconds timeout);

  std::shared_ptr<Connection> connection_;
  Seconds timeout_;
};

}  // namespace shoal
