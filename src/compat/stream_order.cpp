#include "src/compat/stream_order.h"

#include <c10/core/Event.h>
#include <c10/core/StreamGuard.h>
#include <c10/core/impl/VirtualGuardImpl.h>

#include <algorithm>

namespace shoal::compat {
namespace {

c10::Stream current_stream_on(c10::Device device) {
  return c10::impl::VirtualGuardImpl(device.type()).getStream(device);
}

void make_wait(const c10::Stream& waiting, const c10::Stream& awaited) {
  c10::Event event(awaited.device_type());
  event.record(awaited);
  event.block(waiting);
}

}  // namespace

StreamOrder::StreamOrder(c10::Device device) : callers_(current_stream_on(device)) {}

void StreamOrder::run_on_callers_stream(c10::function_ref<void()> work) {
  const c10::Stream current = current_stream_on(callers_.device());
  if (current == callers_) {
    work();
    return;
  }
  if (std::ranges::find(others_, current) == others_.end()) {
    others_.push_back(current);
  }
  make_wait(callers_, current);
  const c10::StreamGuard guard(callers_);
  work();
  make_wait(current, callers_);
}

void StreamOrder::hand_back() const {
  for (const c10::Stream& other : others_) {
    make_wait(other, callers_);
  }
}

}  // namespace shoal::compat
