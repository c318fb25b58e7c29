#include "privacy/base/process.h"

#include <pthread.h>
#include <unistd.h>

#include <atomic>

namespace shoal::detail {
namespace {

std::atomic<std::uint64_t> fork_depth{0};

}  // namespace

ProcessIdentity ProcessIdentity::current() {
  // Should registering fail, or a child be made without fork(), the process id still differs.
  [[maybe_unused]] static const int registered =
      pthread_atfork(nullptr, nullptr, [] { ++fork_depth; });
  return {.pid = getpid(), .forks = fork_depth.load()};
}

}  // namespace shoal::detail
