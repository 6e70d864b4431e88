// The current device, and the interface through which torch reaches streams and events.
#include <c10/core/impl/DeviceGuardImplInterface.h>

#include <climits>

#include "sim/device.h"
#include "sim/heap.h"
#include "sim/ordering.h"
#include "sim/streams.h"

namespace jitkit::sim {
namespace {

using c10::Device, c10::DeviceIndex, c10::Stream, streams::event_at;

thread_local DeviceIndex current_index = 0;

class Guard final : public c10::impl::DeviceGuardImplInterface {
  c10::DeviceType type() const override { return device_type; }
  DeviceIndex deviceCount() const noexcept override { return heap::device_count(); }

  Device getDevice() const override { return {device_type, current_index}; }
  void setDevice(Device device) const override { current_index = resolve_index(device.index()); }
  void uncheckedSetDevice(Device device) const noexcept override { current_index = device.index(); }
  Device exchangeDevice(Device device) const override {
    return {device_type, exchange_index(device.index())};
  }
  void synchronizeDevice(DeviceIndex index) const override { streams::synchronize_device(index); }

  Stream getDefaultStream(Device device) const override {
    return streams::from_handle(device.index(), 0);
  }
  Stream getStream(Device device) const override { return streams::current(device.index()).stream; }
  Stream getNewStream(Device device, int priority) const override {
    return streams::from_pool(device.index(), priority);
  }
  Stream getStreamFromGlobalPool(Device device, bool is_urgent) const override {
    return getNewStream(device, is_urgent ? INT_MIN : 0);
  }
  Stream exchangeStream(Stream next) const override {
    const Stream before = getStream(next.device());
    streams::make_current(next);
    return before;
  }
  // A program that sees a query succeed may rely on the work being finished.
  bool queryStream(const Stream& stream) const override {
    streams::synchronize(streams::queue_of(stream), "Stream.query()");
    return true;
  }
  void synchronizeStream(const Stream& stream) const override {
    streams::flag_synchronization();
    streams::synchronize(streams::queue_of(stream), "Stream.synchronize()");
  }
  void recordDataPtrOnStream(const c10::DataPtr& data, const Stream& stream) const override {
    ordering::record_stream(data.get(), stream);
  }

  // These two override functions that only the later versions of torch have.
  virtual void* getStreamNativeHandle(const Stream stream) const {
    return reinterpret_cast<void*>(stream.id());
  }
  virtual bool isStreamCapturing(const Stream& stream) const {
    return bool(streams::capture_of(streams::queue_of(stream)));
  }

  void record(void** event, const Stream& stream, DeviceIndex index,
              c10::EventFlag) const override {
    TORCH_CHECK(!is_cuda() || index < 0 || index == stream.device_index(), "Event device index ",
                int(index), " does not match recording stream's device index ",
                int(stream.device_index()), ".");
    if (!*event) *event = new streams::Event;
    streams::record(event_at(*event), streams::queue_of(stream));
  }
  void destroyEvent(void* event, DeviceIndex) const noexcept override {
    delete static_cast<streams::Event*>(event);
  }
  void block(void* event, const Stream& stream) const override {
    streams::wait(streams::queue_of(stream), event_at(event));
  }
  bool queryEvent(void* event) const override {
    synchronizeEvent(event);
    return true;
  }
  void synchronizeEvent(void* event) const override { streams::synchronize(event_at(event)); }
  double elapsedTime(void* start, void* end, DeviceIndex) const override {
    return streams::milliseconds_between(event_at(start), event_at(end));
  }
};

}  // namespace

DeviceIndex resolve_index(DeviceIndex index) {
  TORCH_CHECK(index < heap::device_count(), is_cuda() ? "CUDA error: " : "",
              "invalid device ordinal: there is no ", Device(device_type, index),
              ", since jk.sim.enable() was given devices=", heap::device_count(),
              is_cuda() ? ". With jitkit run, --devices sets that number." : ".");
  return index < 0 ? current_index : index;
}

DeviceIndex exchange_index(DeviceIndex index) {
  return std::exchange(current_index, resolve_index(index));
}

void register_devices() { c10::impl::DeviceGuardImplRegistrar(device_type, new Guard); }

}  // namespace jitkit::sim
