// The kernels and variables that loaded libraries have registered. None is ever destroyed.
#pragma once

#include <atomic>
#include <mutex>
#include <optional>

#include "core/variant.h"
#include "cudart/failures.h"
#include "cudart/machine.h"

namespace jitkit::cudart {

struct Library;

// One variable for all of a file's kernels, although each of them is a module of its own.
struct Variable {
  Library& library;
  int unit;
  std::string name;
  const char* shadow;  // The host half's variable, which has the first value.
  size_t size;
  Space space;
  std::map<int, char*> storage = {};  // By device.
};

// A variant with what its launches need. jitkit/cpp_extension/runtime/kernels.py makes it.
struct Plan {
  uint64_t device_and_mode;
  uint32_t block;  // It is zero on a GPU, where one binary serves all blocks.
  const Plan* next;

  void* source;            // The Python object, which owns the variant.
  const Variant* variant;  // It is null if the GPU would refuse the block.
  uint32_t static_shared, most_threads, launch_bounds;
  bool is_checked;
  std::vector<SharedVariable> variables;
  std::vector<Variable*> declarations;  // One for each of `variables`.
  std::vector<Origin> origins;
};

// What a GPU's compiler says of a kernel.
struct Resources {
  uint32_t static_shared, constant, local, registers, most_threads, capability;
};

struct Kernel {
  Library& library;
  size_t index;
  int unit;
  std::string mangled;  // The name of a class inside it.
  std::vector<HostParameter> parameters;
  std::string name = {};  // Python sets it before the first plan.

  std::atomic<const Plan*> plans = nullptr;
  // cudaFuncSetAttribute sets these, each for one device.
  struct Settings {
    std::atomic<int> max_dynamic_shared = -1, carveout = -1, non_portable_cluster = 0;
  };
  static constexpr int kMostDevices = 64;
  std::unique_ptr<Settings[]> settings = std::make_unique<Settings[]>(kMostDevices);

  std::mutex mutex = {};  // It guards the answers that Python has given, by device and mode.
  std::map<uint64_t, Resources> resources = {};
  std::map<std::tuple<uint64_t, uint32_t, size_t>, int> occupancies = {};
};

struct Library {
  void* source;  // The Python object.
  std::vector<Kernel*> kernels = {};
  std::vector<Variable*> variables = {};

  // On a GPU, this orders the launches that copy variables in and out of their modules.
  std::mutex mutex = {};
  std::map<int, void*> last_use = {};  // An event for each device.
};

// Whatever registers on this thread belongs to that library. It returns the one before.
Library* exchange_loading(Library* library);

Kernel& kernel_at(const void* stub);

inline uint64_t with_mode(Device device) {
  return device.id() | uint64_t{launcher->device_types[device.type].mode} << 48;
}

// variables.cpp
Variable& add_variable(Library& library, int unit, std::string name, const char* shadow,
                       size_t size, Space space);
char* storage_of(Variable& variable, int device);
void reset_variables(int device);  // It is for a device whose kernels the CPU runs.

// Runs a launch whose module copies its variables from a real GPU's memory, and back.
void launch_with_variables(Kernel& kernel, const Plan& plan, Device device, Launch& launch);

// functions.cpp
int64_t max_dynamic_shared(const Kernel& kernel, int device, uint32_t static_shared);
int blocks_per_multiprocessor(Kernel& kernel, Device device, uint32_t threads, size_t shared);

}  // namespace jitkit::cudart
