#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "src/compat/backend.h"

namespace shoal::compat {

// c10d's key-value store, through which ranks that have no process group yet find each other.
class Rendezvous {
 public:
  struct Options {
    std::string host;
    int port = 0;
    int rank = 0;
    int size = 1;
    Backend::Timeout timeout{};
    // Whether this process serves the store, and if so, on a socket that is already listening.
    bool serves = false;
    std::optional<int> socket;
  };

  explicit Rendezvous(Options options);
  ~Rendezvous();

  // Waits for all ranks, and returns those that did not come in time.
  std::vector<int> join();
  // Gloo, and NCCL where there is a GPU. With `loopback`, Gloo stays off the network.
  Backends connect(bool loopback) const;

 private:
  struct Store;

  std::vector<int> gather_ranks();
  std::vector<int> follow_first_rank();
  std::vector<int> missing_ranks() const;

  Options options_;
  std::unique_ptr<Store> store_;
};

}  // namespace shoal::compat
