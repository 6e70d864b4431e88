// Each __device__ or __constant__ variable has one storage on each device. The CPU's kernels use it
// directly. A GPU's kernels have copies, which each launch fills first and saves afterwards.
#include <dlfcn.h>

#include "cudart/calls.h"
#include "cudart/copies.h"
#include "cudart/kernels.h"
#include "cudart/stream_state.h"

namespace jitkit::cudart {
namespace {

auto& variables_mutex = *new std::recursive_mutex;
auto& by_shadow = *new std::map<uintptr_t, Variable*>;

Variable* variable_around(uintptr_t address) {
  auto found = by_shadow.upper_bound(address);
  if (found == by_shadow.begin()) return nullptr;
  --found;
  return address - found->first < found->second->size ? found->second : nullptr;
}

// Visits the offset and the value of each word in the shadow that points into its own library.
template <class Visit>
void for_each_address(const Variable& variable, Visit visit) {
  constexpr int kLibraryBits = 32;  // No library is larger, so other words need no look-up.
  Dl_info own, other;
  if (!dladdr(variable.shadow, &own)) return;
  for (size_t at = 0; at + sizeof(uintptr_t) <= variable.size; at += sizeof(uintptr_t)) {
    uintptr_t word;
    std::memcpy(&word, variable.shadow + at, sizeof word);
    if ((word - uintptr_t(own.dli_fbase)) >> kLibraryBits) continue;
    if (dladdr(reinterpret_cast<void*>(word), &other) && other.dli_fbase == own.dli_fbase) {
      visit(at, word);
    }
  }
}

// Only a module knows the address of one of its functions or strings.
bool holds_code_address(const Variable& variable) {
  bool does = false;
  if (variable.space == Space::managed) return false;  // The host may have written anything there.
  for_each_address(variable, [&](size_t, uintptr_t word) { does |= !variable_around(word); });
  return does;
}

// This is for storage in host memory. A variable may start as the address of another.
void set_first_value(const Variable& variable, int device) {
  char* storage = variable.storage.at(device);
  std::memcpy(storage, variable.shadow, variable.size);
  for_each_address(variable, [&](size_t at, uintptr_t word) {
    Variable* other = variable_around(word);
    if (!other) return;
    const char* address = storage_of(*other, device) + (word - uintptr_t(other->shadow));
    std::memcpy(storage + at, &address, sizeof address);
  });
}

// Lets this thread set something up, without spoiling a capture on a real GPU.
struct RelaxedCapture {
  RelaxedCapture() { swap(); }
  ~RelaxedCapture() { swap(); }
  void swap() { call_real("cudaThreadExchangeStreamCaptureMode", &mode); }
  int mode = gpu::kCaptureRelaxed;
};

void copy_on_gpu(void* target, const void* source, size_t size, void* stream) {
  check(call_real("cudaMemcpyAsync", target, source, size, kInferred, stream));
  check(call_real("cudaStreamSynchronize", stream));
}

char* allocate_on_gpu(const Variable& variable) {
  for_each_address(variable, [&](size_t, uintptr_t) {
    fail(Fault::unsupported, "the variable '", variable.name, "' starts as another's address, ",
         "which on a GPU only nvcc's build can share between kernels. Set it with ",
         "cudaMemcpyToSymbol to memory from cudaMalloc.");
  });
  const RelaxedCapture relaxed;
  char* storage;
  void* stream;
  check(call_real("cudaMalloc", &storage, variable.size));
  check(call_real("cudaStreamCreateWithPriority", &stream, kStreamNonBlocking, 0));
  copy_on_gpu(storage, variable.shadow, variable.size, stream);
  check(call_real("cudaStreamDestroy", stream));
  return storage;
}

Variable& variable_at(const void* symbol) {
  const std::lock_guard lock(variables_mutex);
  const auto found = by_shadow.find(uintptr_t(symbol));
  require(found != by_shadow.end(), kInvalidSymbol);
  if (holds_code_address(*found->second)) {
    fail(Fault::unsupported, "the variable '", found->second->name, "' starts as the address of a ",
         "function or a string, which the host cannot have, since each kernel is compiled on its ",
         "own. Pass an index, and choose the function in the kernel.");
  }
  return *found->second;
}

int copy_symbol(const char* call, const void* symbol, const void* other, size_t size, size_t offset,
                CopyKind kind, bool is_target, std::optional<void*> stream) {
  return guarded([&] {
    Variable& variable = variable_at(symbol);
    const CopyKind with_host = is_target ? kHostToDevice : kDeviceToHost;
    require(kind == with_host || kind == kDeviceToDevice || kind == kInferred,
            kInvalidMemcpyDirection);
    if (offset > variable.size || size > variable.size - offset) {
      require(machine().is_checked(), kInvalidValue);
      fail(Fault::sanitizer, call, ": an out-of-bounds access: it copies ", size,
           " bytes at offset ", offset, " of '", variable.name, "', which has ", variable.size,
           ".");
    }
    const char* place = storage_of(variable, current_device().index) + offset;
    void* target = const_cast<void*>(is_target ? place : other);
    const void* source = is_target ? other : place;
    if (!machine().is_real) {
      return copy(call, linear_copy(target, source, size, kInferred), stream.value_or(nullptr),
                  bool(stream));
    }
    if (!stream) return copy_on_gpu(target, source, size, nullptr);
    check(call_real("cudaMemcpyAsync", target, source, size, kInferred, *stream));
  });
}

// A pointer to a variable's storage would not reach the module's copy of it.
void refuse_aliases(const Kernel& kernel, const Plan& plan, const Launch& launch) {
  for (size_t i = 0; i < kernel.parameters.size(); ++i) {
    if (!kernel.parameters[i].is_pointer) continue;
    const uintptr_t address = *static_cast<const uintptr_t*>(launch.arguments[i].address);
    for (size_t k = 0; k < plan.variables.size(); ++k) {
      const Variable& variable = *plan.declarations[k];
      if (address - uintptr_t(plan.variables[k].address) >= variable.size) continue;
      fail(Fault::unsupported, "it uses the variable '", variable.name,
           "' by its name and through ",
           "a parameter, which on a GPU only nvcc's build can do. Use one of the two.");
    }
  }
}

// The CPU runs a kernel whose variables are on a real GPU.
void launch_with_host_copies(const Plan& plan, Launch& launch) {
  std::vector<std::vector<std::max_align_t>> copies;
  std::vector<SharedVariable> variables = plan.variables;
  check(call_real("cudaDeviceSynchronize"));
  for (size_t i = 0; i < variables.size(); ++i) {
    const size_t size = plan.declarations[i]->size;
    variables[i].address = copies.emplace_back(size / sizeof(std::max_align_t) + 1).data();
    copy_on_gpu(variables[i].address, plan.variables[i].address, size, nullptr);
  }
  launch.variables = variables.data();
  launcher->run(*plan.variant, launch);
  for (size_t i = 0; i < variables.size(); ++i) {
    copy_on_gpu(plan.variables[i].address, variables[i].address, plan.declarations[i]->size,
                nullptr);
  }
}

}  // namespace

Variable& add_variable(Library& library, int unit, std::string name, const char* shadow,
                       size_t size, Space space) {
  const std::lock_guard lock(variables_mutex);
  auto* variable = new Variable{library, unit, std::move(name), shadow, size, space};
  library.variables.push_back(variable);
  if (space == Space::managed) heap::add_foreign(heap::Memory::managed, shadow, size);
  // Two files may declare one inline variable, which then has one shadow and one storage.
  return *by_shadow.emplace(uintptr_t(shadow), variable).first->second;
}

char* storage_of(Variable& declared, int device) {
  if (declared.space == Space::managed) return const_cast<char*>(declared.shadow);
  const bool is_real = machine().is_real;
  const std::lock_guard lock(variables_mutex);
  Variable& variable = *by_shadow.at(uintptr_t(declared.shadow));
  char*& storage = variable.storage[device];
  if (storage) return storage;
  if (is_real) return storage = allocate_on_gpu(variable);
  storage = static_cast<char*>(heap::allocate(heap::Memory::variable, variable.size));
  set_first_value(variable, device);
  return storage;
}

void reset_variables(int device) {
  const std::lock_guard lock(variables_mutex);
  for (const auto& [shadow, variable] : by_shadow) {
    if (variable->storage[device]) set_first_value(*variable, device);
  }
}

void launch_with_variables(Kernel& kernel, const Plan& plan, Device device, Launch& launch) {
  if (device.type == Device::cpu) return launch_with_host_copies(plan, launch);
  using Wait = int (*)(void*, void*, unsigned);
  static const auto is_capturing =
      reinterpret_cast<int (*)(void*, int*)>(real_function("cudaStreamIsCapturing"));
  static const auto wait = reinterpret_cast<Wait>(real_function("cudaStreamWaitEvent"));
  static const auto record =
      reinterpret_cast<int (*)(void*, void*)>(real_function("cudaEventRecord"));
  refuse_aliases(kernel, plan, launch);
  int capture = 0;
  check(is_capturing(launch.stream, &capture));
  if (capture) return launcher->run(*plan.variant, launch);
  // Launches on two streams would otherwise each save its own copy over the other's.
  const std::lock_guard lock(kernel.library.mutex);
  void*& event = kernel.library.last_use[device.index];
  if (!event) check(call_real("cudaEventCreateWithFlags", &event, kEventDisableTiming));
  check(wait(launch.stream, event, 0));
  launcher->run(*plan.variant, launch);
  check(record(event, launch.stream));
}

JITKIT_CALL(cudaMemcpyToSymbol, const void* symbol, const void* source, size_t size, size_t offset,
            CopyKind kind) {
  return copy_symbol("cudaMemcpyToSymbol", symbol, source, size, offset, kind, true, {});
}

JITKIT_CALL(cudaMemcpyToSymbolAsync, const void* symbol, const void* source, size_t size,
            size_t offset, CopyKind kind, void* stream) {
  return copy_symbol("cudaMemcpyToSymbolAsync", symbol, source, size, offset, kind, true, stream);
}

JITKIT_CALL(cudaMemcpyFromSymbol, void* target, const void* symbol, size_t size, size_t offset,
            CopyKind kind) {
  return copy_symbol("cudaMemcpyFromSymbol", symbol, target, size, offset, kind, false, {});
}

JITKIT_CALL(cudaMemcpyFromSymbolAsync, void* target, const void* symbol, size_t size, size_t offset,
            CopyKind kind, void* stream) {
  return copy_symbol("cudaMemcpyFromSymbolAsync", symbol, target, size, offset, kind, false,
                     stream);
}

JITKIT_CALL(cudaGetSymbolAddress, void** result, const void* symbol) {
  return guarded([&] {
    Variable& variable = variable_at(symbol);
    if (variable.space == Space::managed && machine().is_real) {
      fail(Fault::unsupported, "a GPU has no address for the __managed__ variable '", variable.name,
           "', unless nvcc builds it. Use cudaMallocManaged.");
    }
    give(result, storage_of(variable, current_device().index));
  });
}

JITKIT_CALL(cudaGetSymbolSize, size_t* result, const void* symbol) {
  return guarded([&] { give(result, variable_at(symbol).size); });
}

}  // namespace jitkit::cudart
