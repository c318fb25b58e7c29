#include "src/distributed/connection.h"

#include <c10/util/ScopeExit.h>
#include <netinet/in.h>
#include <sys/socket.h>
#include <unistd.h>

#include <charconv>
#include <csignal>
#include <cstdlib>

#include "privacy/base/require.h"
#include "src/compat/rendezvous.h"
#include "src/distributed/communicator.h"

namespace shoal::detail {
namespace {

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

// A write to a rank that has died raises SIGPIPE, which would end this one without a word. Threads
// that start while the result lives inherit the blocked signal, and get an error instead.
auto block_broken_pipes() {
  sigset_t broken_pipe;
  sigset_t before;
  sigemptyset(&broken_pipe);
  sigaddset(&broken_pipe, SIGPIPE);
  pthread_sigmask(SIG_BLOCK, &broken_pipe, &before);
  return c10::make_scope_exit([before] { pthread_sigmask(SIG_SETMASK, &before, nullptr); });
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

compat::Backends connect_ranks(const Placement& placement, const MasterAddress& master,
                               Seconds timeout) {
  // Under torchrun, the launcher itself serves the store.
  const bool serves =
      placement.rank == 0 && launcher_variable("TORCHELASTIC_USE_AGENT_STORE") != "True";
  const bool loopback = stays_on_loopback(placement, master);
  const auto unblock = block_broken_pipes();
  try {
    compat::Rendezvous rendezvous(
        {.host = master.host,
         .port = master.port,
         .rank = placement.rank,
         .size = placement.world_size,
         .timeout = in_milliseconds(timeout),
         .serves = serves,
         .socket = serves && loopback ? bind_to_loopback(master.port) : std::nullopt});
    if (const std::vector<int> missing = rendezvous.join(); !missing.empty()) {
      throw DistributedError(name_ranks(missing) + " did not join");
    }
    compat::Backends backends =
        rendezvous.connect(loopback && launcher_variable("GLOO_SOCKET_IFNAME").empty());
    // Rank 0 may serve the store, and must not leave while others still read from it.
    backends.host->barrier();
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
