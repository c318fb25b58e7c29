#include "shoal/privacy/errors.h"

#include <cstdio>
#include <mutex>
#include <utility>

#include "privacy/base/text.h"

namespace shoal {
namespace {

std::mutex handler_mutex;

WarningHandler& current_handler() {
  static WarningHandler handler;
  return handler;
}

}  // namespace

WarningHandler set_warning_handler(WarningHandler handler) {
  const std::lock_guard lock(handler_mutex);
  return std::exchange(current_handler(), std::move(handler));
}

void warn(const std::string& message) {
  std::unique_lock lock(handler_mutex);
  const WarningHandler handler = current_handler();
  lock.unlock();  // The handler may warn, or replace itself.
  const PrivacyWarning warning(detail::printable_lines(message));
  if (handler) {
    handler(warning);
  } else {
    std::fprintf(stderr, "shoal: warning: %s\n", warning.what());
  }
}

}  // namespace shoal
