// What tests can ask of the stand-in beyond the driver's interface. recorder.py is the client.
#include <utility>

#include "world.h"

using namespace standin;

extern "C" {

// The records since the last call. The text lasts until the next call.
const char* standin_take_log() {
  std::lock_guard guard(world.lock);
  static std::string taken;
  taken = std::exchange(world.log, {});
  return taken.c_str();
}

const char* standin_live_counts() {
  std::lock_guard guard(world.lock);
  size_t allocations = 0;
  for (const auto& [base, allocation] : world.allocations) {
    allocations += allocation->kind <= Allocation::kGraph;
  }
  static std::string counts;
  counts = Json()
               .number("modules", world.modules.live.size())
               .number("events", world.events.live.size())
               .number("streams", world.created_streams.size())
               .number("graphs", world.graphs.live.size() + world.executables.live.size())
               .number("allocations", allocations)
               .str();
  return counts.c_str();
}

const void* standin_binary(size_t index, size_t* size) {
  std::lock_guard guard(world.lock);
  *size = world.binaries.at(index).size();
  return world.binaries[index].data();
}

void standin_set_recording(bool on) { world.recording = on; }
void standin_set_driver_version(int version) { world.driver_version = version; }
void standin_set_capability(int device, int sm) { device_at(device).capability = sm; }
void standin_set_duration(double (*duration)(const char*)) { world.duration = duration; }

// Without one, PTX is refused. It gives a cubin, or null if the PTX is not valid for that GPU.
void standin_set_assembler(const void* (*assemble)(const char*, int)) { world.assemble = assemble; }

// Makes the next call of that entry point fail. False if the error has no such name.
bool standin_inject(const char* function, const char* error) {
  std::lock_guard guard(world.lock);
  for (int code = 1; code <= CUDA_ERROR_UNKNOWN; ++code) {
    const char* name = error_name(static_cast<CUresult>(code));
    if (!name || std::string_view(name) != error) continue;
    world.injected[function] = static_cast<CUresult>(code);
    return true;
  }
  return false;
}

// Withdraws the injected errors that no call has met, and counts them.
size_t standin_withdraw_injected() {
  std::lock_guard guard(world.lock);
  return std::exchange(world.injected, {}).size();
}

// Declares host memory to be a device's or, for device -1, pinned.
void standin_adopt(char* base, size_t size, int device) {
  std::lock_guard guard(world.lock);
  Allocation adopted{device < 0 ? Allocation::kPinned : Allocation::kForeign,
                     &device_at(std::max(device, 0)), base, size};
  world.allocations[reinterpret_cast<uintptr_t>(base)] = std::make_shared<Allocation>(adopted);
}

void standin_disown(char* base) {
  std::lock_guard guard(world.lock);
  world.allocations.erase(reinterpret_cast<uintptr_t>(base));
}

}  // extern "C"
