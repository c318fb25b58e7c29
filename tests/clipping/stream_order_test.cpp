// On a made-up device, whose streams do nothing but note who waits for whom.

#include "src/compat/stream_order.h"

#include <c10/core/StreamGuard.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>

#include <catch2/catch_test_macros.hpp>
#include <string>

#include "privacy/base/require.h"

namespace shoal::compat {
namespace {

constexpr auto kMadeUpType = c10::DeviceType::FPGA;

c10::Stream made_up_stream(c10::StreamId id) {
  return c10::Stream(c10::Stream::UNSAFE, c10::Device(kMadeUpType, 0), id);
}

struct NotingDevice final : c10::impl::DeviceGuardImplInterface {
  c10::DeviceType type() const override { return kMadeUpType; }
  c10::DeviceIndex deviceCount() const noexcept override { return 1; }
  c10::Device getDevice() const override { return current.device(); }
  c10::Device exchangeDevice(c10::Device device) const override { return device; }
  void setDevice(c10::Device /*device*/) const override {}
  void uncheckedSetDevice(c10::Device /*device*/) const noexcept override {}
  c10::Stream getStream(c10::Device /*device*/) const override { return current; }
  c10::Stream exchangeStream(c10::Stream stream) const override {
    return std::exchange(current, stream);
  }
  void record(void** event, const c10::Stream& stream, c10::DeviceIndex /*index*/,
              c10::EventFlag /*flag*/) const override {
    *event = new c10::StreamId(stream.id());
  }
  void block(void* event, const c10::Stream& stream) const override {
    notes += detail::text(stream.id(), " waits for ", *static_cast<c10::StreamId*>(event), "; ");
  }
  void destroyEvent(void* event, c10::DeviceIndex /*index*/) const noexcept override {
    delete static_cast<c10::StreamId*>(event);
  }

  mutable c10::Stream current = made_up_stream(1);
  mutable std::string notes;
};

}  // namespace

TEST_CASE("work for a layer on another stream runs on the caller's, and each waits for the other") {
  static const NotingDevice device;
  c10::impl::registerDeviceGuard(kMadeUpType, &device);
  const auto work = [] { device.notes += detail::text("work on ", device.current.id(), "; "); };
  StreamOrder order(device.getDevice());

  order.run_on_callers_stream(work);
  order.hand_back();
  CHECK(std::exchange(device.notes, "") == "work on 1; ");

  for (const c10::StreamId other : {2, 3, 2}) {
    const c10::StreamGuard guard(made_up_stream(other));
    order.run_on_callers_stream(work);
    CHECK(device.current.id() == other);
    CHECK(std::exchange(device.notes, "") ==
          detail::text("1 waits for ", other, "; work on 1; ", other, " waits for 1; "));
  }
  order.hand_back();
  CHECK(device.notes == "2 waits for 1; 3 waits for 1; ");
}

}  // namespace shoal::compat
