#include "src/compat/rendezvous.h"

#include <ATen/Context.h>

#include <thread>
#include <torch/csrc/distributed/c10d/PrefixStore.hpp>
#include <torch/csrc/distributed/c10d/ProcessGroupGloo.hpp>
#include <torch/csrc/distributed/c10d/TCPStore.hpp>

#ifdef USE_C10D_NCCL
#if __has_include(<torch/csrc/distributed/c10d/ProcessGroupNCCL.hpp>)
#include <torch/csrc/distributed/c10d/ProcessGroupNCCL.hpp>
using NcclBackend = c10d::ProcessGroupNCCL;
#else
#include <torch/csrc/distributed/c10d/nccl2/ProcessGroupNCCL.hpp>
using NcclBackend = c10d::nccl2::ProcessGroupNCCL;
#endif
#endif

#include "privacy/base/require.h"

namespace shoal::compat {
namespace {

constexpr std::chrono::milliseconds kTimeBetweenLooks{5};

std::string joined_key(int rank) {
  return detail::text("joined/", rank);
}

}  // namespace

struct Rendezvous::Store {
  c10::intrusive_ptr<c10d::Store> under(const std::string& prefix) const {
    return c10::make_intrusive<c10d::PrefixStore>(prefix, keys);
  }

  c10::intrusive_ptr<c10d::Store> keys;
};

Rendezvous::Rendezvous(Options options)
    : options_(std::move(options)), store_(std::make_unique<Store>()) {
  c10d::TCPStoreOptions tcp;
  tcp.port = options_.port;
  tcp.timeout = options_.timeout;
  tcp.waitWorkers = false;
  tcp.multiTenant = true;
  tcp.isServer = options_.serves;
  if (options_.socket) {
    tcp.masterListenFd = options_.socket;
    tcp.useLibUV = false;
  }
  store_->keys = c10::make_intrusive<c10d::TCPStore>(options_.host, tcp);
  store_->keys = store_->under("shoal");
}

Rendezvous::~Rendezvous() = default;

// A launcher's store outlives its workers, whose keys must not be taken for ours. Nor do nodes
// agree on the number of restarts. So each rank calls with a number that the store has not given
// out before, and rank 0 answers with its own, which names this attempt.
std::vector<int> Rendezvous::join() {
  return options_.rank == 0 ? gather_ranks() : follow_first_rank();
}

std::vector<int> Rendezvous::gather_ranks() {
  const c10::intrusive_ptr<c10d::Store> common = store_->keys;
  const std::string attempt = std::to_string(common->add("numbers", 1));
  store_->keys = store_->under(attempt);
  store_->keys->set(joined_key(0), "yes");
  const auto deadline = std::chrono::steady_clock::now() + options_.timeout;
  while (true) {
    const std::vector<int> missing = missing_ranks();
    if (missing.empty() || std::chrono::steady_clock::now() > deadline) {
      return missing;
    }
    for (const int rank : missing) {
      if (const std::string call = detail::text("call/", rank); common->check({call})) {
        common->set("answer/" + common->get_to_str(call), attempt);
      }
    }
    std::this_thread::sleep_for(kTimeBetweenLooks);
  }
}

std::vector<int> Rendezvous::follow_first_rank() {
  const std::string number = std::to_string(store_->keys->add("numbers", 1));
  store_->keys->set(detail::text("call/", options_.rank), number);
  try {
    store_->keys->wait({"answer/" + number}, options_.timeout);
  } catch (const c10::DistStoreError&) {
    return {0};
  }
  store_->keys = store_->under(store_->keys->get_to_str("answer/" + number));
  store_->keys->set(joined_key(options_.rank), "yes");
  std::vector<std::string> keys(options_.size);
  for (int rank = 0; rank < options_.size; ++rank) {
    keys[rank] = joined_key(rank);
  }
  try {
    store_->keys->wait(keys, options_.timeout);
  } catch (const c10::DistStoreError&) {
    return missing_ranks();
  }
  return {};
}

std::vector<int> Rendezvous::missing_ranks() const {
  std::vector<int> missing;
  for (int rank = 0; rank < options_.size; ++rank) {
    if (!store_->keys->check({joined_key(rank)})) {
      missing.push_back(rank);
    }
  }
  return missing;
}

Backends Rendezvous::connect(bool loopback) const {
  using Gloo = c10d::ProcessGroupGloo;
  const auto gloo = loopback ? Gloo::Options::create(options_.timeout)
                             : Gloo::Options::create_default(options_.timeout);
  if (loopback) {
    gloo->devices.push_back(Gloo::createDeviceForHostname("127.0.0.1"));
  }
  Backends backends;
  backends.host.emplace(
      c10::make_intrusive<Gloo>(store_->under("gloo"), options_.rank, options_.size, gloo));
#ifdef USE_C10D_NCCL
  if (at::hasCUDA()) {
    const auto nccl = NcclBackend::Options::create();
    nccl->timeout = options_.timeout;
    backends.gpu.emplace(c10::make_intrusive<NcclBackend>(store_->under("nccl"), options_.rank,
                                                          options_.size, nccl));
  }
#endif
  return backends;
}

}  // namespace shoal::compat
