#include "src/distributed/connection.h"

#include <ATen/Context.h>
#include <netinet/in.h>
#include <sys/socket.h>
#include <unistd.h>

#include <charconv>
#include <cstdlib>
#include <torch/csrc/distributed/c10d/PrefixStore.hpp>
#include <torch/csrc/distributed/c10d/ProcessGroupGloo.hpp>
#include <torch/csrc/distributed/c10d/TCPStore.hpp>
#ifdef USE_C10D_NCCL
#include <torch/csrc/distributed/c10d/ProcessGroupNCCL.hpp>
#endif

#include "privacy/base/require.h"
#include "src/distributed/communicator.h"

namespace shoal::detail {
namespace {

using StorePointer = c10::intrusive_ptr<c10d::Store>;

std::string launcher_variable(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

std::int64_t launcher_number(const char* name, std::int64_t least, std::int64_t most) {
  const std::string value = launcher_variable(name);
  const char* end = value.data() + value.size();
  std::int64_t number = 0;
  const auto parsed = std::from_chars(value.data(), end, number);
  require(parsed.ec == std::errc{} && parsed.ptr == end && number >= least && number <= most, name,
          " must be a whole number from ", least, " to ", most, ", got \"", value, "\"");
  return number;
}

// "gpu[07-09,12]x,big3" gives "gpu07x".
std::string first_slurm_host(const std::string& hosts) {
  std::string host;
  for (std::size_t at = 0; at < hosts.size() && hosts[at] != ','; ++at) {
    if (hosts[at] != '[') {
      host += hosts[at];
      continue;
    }
    host += hosts.substr(at + 1, hosts.find_first_of(",-]", at) - at - 1);
    at = std::min(hosts.find(']', at), hosts.size());
  }
  return host;
}

// The key crosses these sockets, so a job on one host is kept off the network.
bool stays_on_loopback(const Placement& placement, const MasterAddress& master) {
  const std::string ranks_here = launcher_variable("LOCAL_WORLD_SIZE");
  return (master.host == "localhost" || master.host == "127.0.0.1") &&
         (ranks_here.empty() || ranks_here == std::to_string(placement.world_size));
}

// Nothing if the port is taken. The store then shares it with torch.distributed in this process,
// or reports the clash.
std::optional<int> bind_to_loopback(int port) {
  const int descriptor = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
  const int reuse = 1;
  setsockopt(descriptor, SOL_SOCKET, SO_REUSEADDR, &reuse, sizeof reuse);
  sockaddr_in address{};
  address.sin_family = AF_INET;
  address.sin_port = htons(port);
  address.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
  if (bind(descriptor, reinterpret_cast<sockaddr*>(&address), sizeof address) == 0 &&
      listen(descriptor, SOMAXCONN) == 0) {
    return descriptor;
  }
  close(descriptor);
  return std::nullopt;
}

StorePointer open_store(const Placement& placement, const MasterAddress& master, Seconds timeout) {
  c10d::TCPStoreOptions options;
  options.port = master.port;
  options.timeout = in_milliseconds(timeout);
  options.waitWorkers = false;
  options.multiTenant = true;
  // Under torchrun, the launcher itself serves the store.
  options.isServer =
      placement.rank == 0 && launcher_variable("TORCHELASTIC_USE_AGENT_STORE") != "True";
  if (options.isServer && stays_on_loopback(placement, master)) {
    options.masterListenFd = bind_to_loopback(master.port);
    options.useLibUV = false;
  }
  const auto store = c10::make_intrusive<c10d::TCPStore>(master.host, options);

  // A launcher's store outlives its workers, whose keys must not be taken for ours.
  const std::string attempt = "shoal/" + launcher_variable("TORCHELASTIC_RESTART_COUNT");
  const std::int64_t visit = store->add(text(attempt, "/visits/", placement.rank), 1);
  return c10::make_intrusive<c10d::PrefixStore>(text(attempt, "/", visit), store);
}

void wait_for_all_ranks(c10d::Store& store, const Placement& placement, Seconds timeout) {
  std::vector<std::string> keys(placement.world_size);
  for (int rank = 0; rank < placement.world_size; ++rank) {
    keys[rank] = text("joined/", rank);
  }
  store.set(keys[placement.rank], "yes");
  try {
    store.wait(keys, in_milliseconds(timeout));
  } catch (const c10::DistStoreError&) {
    std::vector<int> missing;
    for (int rank = 0; rank < placement.world_size; ++rank) {
      if (!store.check({keys[rank]})) {
        missing.push_back(rank);
      }
    }
    if (!missing.empty()) {
      throw DistributedError(name_ranks(missing) + " did not join");
    }
  }
}

c10::intrusive_ptr<c10d::Backend> connect_gloo(const StorePointer& store,
                                               const Placement& placement, bool loopback,
                                               Seconds timeout) {
  using Gloo = c10d::ProcessGroupGloo;
  c10::intrusive_ptr<Gloo::Options> options;
  if (loopback && launcher_variable("GLOO_SOCKET_IFNAME").empty()) {
    options = Gloo::Options::create(in_milliseconds(timeout));
    options->devices.push_back(Gloo::createDeviceForHostname("127.0.0.1"));
  } else {
    options = Gloo::Options::create_default(in_milliseconds(timeout));
  }
  return c10::make_intrusive<Gloo>(c10::make_intrusive<c10d::PrefixStore>("gloo", store),
                                   placement.rank, placement.world_size, options);
}

}  // namespace

MasterAddress launcher_master_address(const Placement& placement) {
  MasterAddress master{.host = launcher_variable("MASTER_ADDR")};
  for (const char* name : {"SLURM_STEP_NODELIST", "SLURM_JOB_NODELIST"}) {
    if (master.host.empty()) {
      master.host = first_slurm_host(launcher_variable(name));
    }
  }
  if (!launcher_variable("MASTER_PORT").empty()) {
    master.port = static_cast<int>(launcher_number("MASTER_PORT", 1, 65535));
  } else if (!launcher_variable("SLURM_JOB_ID").empty()) {
    // Jobs that share a host get different ports, below those that the system hands out.
    master.port = static_cast<int>(20000 + launcher_number("SLURM_JOB_ID", 0, INT64_MAX) % 10000);
  }
  require(!master.host.empty() && master.port != 0, "this process is rank ", placement.rank, " of ",
          placement.world_size, ", and must not train alone, but ",
          master.host.empty() ? "MASTER_ADDR" : "MASTER_PORT",
          " is not set. Set MASTER_ADDR and MASTER_PORT to rank 0's host and a free port on it, or "
          "launch with torchrun");
  return master;
}

Backends connect_ranks(const Placement& placement, const MasterAddress& master, Seconds timeout) {
  try {
    const StorePointer store = open_store(placement, master, timeout);
    wait_for_all_ranks(*store, placement, timeout);
    Backends backends{
        .host = connect_gloo(store, placement, stays_on_loopback(placement, master), timeout)};
#ifdef USE_C10D_NCCL
    if (at::hasCUDA()) {
      const auto options = c10d::ProcessGroupNCCL::Options::create();
      options->timeout = in_milliseconds(timeout);
      backends.gpu = c10::make_intrusive<c10d::ProcessGroupNCCL>(
          c10::make_intrusive<c10d::PrefixStore>("nccl", store), placement.rank,
          placement.world_size, options);
    }
#endif
    // Rank 0 may serve the store, and must not leave while others still read from it.
    backends.host->barrier()->wait();
    return backends;
  } catch (const std::exception& error) {
    throw DistributedError(text("rank ", placement.rank, " of ", placement.world_size,
                                " could not connect through ", master.host, ":", master.port,
                                " (timeout ", timeout.count(), " s): ", first_line_of(error),
                                ". Check that every rank started, and can reach that address"));
  }
}

std::string first_line_of(const std::exception& error) {
  const auto* torch_error = dynamic_cast<const c10::Error*>(&error);
  const std::string message =
      torch_error != nullptr ? torch_error->what_without_backtrace() : error.what();
  return message.substr(0, message.find('\n'));
}

}  // namespace shoal::detail
