#include "src/compat/rendezvous.h"

#include <ATen/Context.h>

#include <torch/csrc/distributed/c10d/PrefixStore.hpp>
#include <torch/csrc/distributed/c10d/ProcessGroupGloo.hpp>
#include <torch/csrc/distributed/c10d/TCPStore.hpp>
#ifdef USE_C10D_NCCL
#include <torch/csrc/distributed/c10d/ProcessGroupNCCL.hpp>
#endif

#include "privacy/base/require.h"

namespace shoal::compat {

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

  // A launcher's store outlives its workers, whose keys must not be taken for ours.
  const std::int64_t visit =
      store_->keys->add(detail::text(options_.prefix, "/visits/", options_.rank), 1);
  store_->keys = store_->under(detail::text(options_.prefix, "/", visit));
}

Rendezvous::~Rendezvous() = default;

std::vector<int> Rendezvous::join() const {
  std::vector<std::string> names(options_.size);
  for (int rank = 0; rank < options_.size; ++rank) {
    names[rank] = detail::text("joined/", rank);
  }
  store_->keys->set(names[options_.rank], "yes");
  std::vector<int> missing;
  try {
    store_->keys->wait(names, options_.timeout);
  } catch (const c10::DistStoreError&) {
    for (int rank = 0; rank < options_.size; ++rank) {
      if (!store_->keys->check({names[rank]})) {
        missing.push_back(rank);
      }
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
    const auto nccl = c10d::ProcessGroupNCCL::Options::create();
    nccl->timeout = options_.timeout;
    backends.gpu.emplace(c10::make_intrusive<c10d::ProcessGroupNCCL>(
        store_->under("nccl"), options_.rank, options_.size, nccl));
  }
#endif
  return backends;
}

}  // namespace shoal::compat
