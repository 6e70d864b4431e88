#include "launch/cuda_function.h"

#include <unistd.h>

#include <cstring>
#include <optional>

#include "launch/cuda_constants.h"
#include "launch/error.h"

namespace jitkit::cuda {
namespace {

// A descriptor's items are its base, its shape, its strides and whether it pads with NaN.
void encode_tensor_map(const Slot& slot, const Launch& launch) {
  const TensorMap& map = *slot.tensor_map;
  const size_t rank = map.box.size();
  const Argument* items = launch.arguments + slot.argument + 1;
  uint64_t shape[5], strides[5], last_byte = 0;
  uint32_t box[5];
  const uint32_t unit_strides[5] = {1, 1, 1, 1, 1};
  for (size_t axis = 0; axis < rank; ++axis) {  // the driver wants the fastest axis first
    box[axis] = map.box[rank - 1 - axis];
    shape[axis] = items[rank - axis].integer;
    strides[axis] = items[2 * rank - axis].integer * map.element_size;
    last_byte += (shape[axis] - 1) * strides[axis];
  }
  auto* words = reinterpret_cast<uint64_t*>(launch.params + slot.offset);
  JITKIT_CUDA(cuTensorMapEncodeTiled, words, map.element_type, rank, items[0].address, shape,
              strides + 1, box, unit_strides, 0, map.swizzle, kPromoteL2To128Bytes,
              items[2 * rank + 1].integer);
  // Drivers up to CUDA 13.1 set a bit that is wrong for small tensors; Triton clears it too.
  static const bool sets_wrong_bit = driver_version() <= 13010;
  if (sets_wrong_bit && last_byte + 1 < 128 * 1024) words[1] &= ~(uint64_t{1} << 21);
}

void order(Handle earlier, Handle later) {
  if (std::max(uintptr_t(earlier), kStreamLegacy) == std::max(uintptr_t(later), kStreamLegacy)) {
    return;
  }
  Event event;
  event.record(earlier);
  event.block(later);
}

// Stream-ordered, so it needs no synchronisation and can be captured.
class Scratch {
 public:
  Scratch(Handle pool, uint64_t bytes_per_block, const Launch& launch) : stream_(launch.stream) {
    size_t bytes;
    if (__builtin_mul_overflow(bytes_per_block, launch.grid.volume(), &bytes)) bytes = SIZE_MAX;
    JITKIT_CUDA(cuMemAllocFromPoolAsync, &address_, bytes, pool, stream_);
    std::memcpy(launch.param_addresses[launch.slots->size() - 2], &address_, sizeof address_);
  }
  ~Scratch() { api.cuMemFreeAsync(address_, stream_); }
  Scratch(const Scratch&) = delete;

 private:
  Address address_;
  Handle stream_;
};

class CudaFunction final : public Function {
 public:
  CudaFunction(Gpu& gpu, const std::string& cubin, Needs own_needs)
      : Function(std::move(own_needs)), context_(gpu.context()), module_(gpu, cubin, needs) {
    RelaxedCapture relaxed;
    if (!needs.constants.empty()) constants_.emplace(gpu, cubin, needs);
    if (needs.scratch) scratch_pool_ = gpu.scratch_pool();
  }

  void launch(const Launch& launch) override {
    ContextScope scope(context_);
    for (const Slot& slot : *launch.slots) {
      if (slot.tensor_map) encode_tensor_map(slot, launch);
    }
    for (Handle other : *launch.other_streams) order(other, launch.stream);
    std::optional<Scratch> scratch;
    if (scratch_pool_) scratch.emplace(scratch_pool_, needs.scratch, launch);
    if (!constants_) {
      if (!captured_) note_capture(launch.stream);
      module_.launch(launch);
    } else if (note_capture(launch.stream)) {
      constants_->launch_captured(launch);
    } else {
      constants_->launch_eagerly(module_, launch);
    }
    for (Handle other : *launch.other_streams) order(launch.stream, other);
  }

  static void release(CudaFunction* function) {
    // A graph may outlive its kernel, and a forked child must not touch its parent's driver.
    if (function->captured_ || function->process_ != getpid()) return;
    try {
      ContextScope scope(function->context_);
      RelaxedCapture relaxed;
      delete function;
    } catch (const Error&) {
      // The driver has shut down, and the module with it.
    }
  }

 private:
  bool note_capture(Handle stream) {
    if (uintptr_t(stream) <= kStreamLegacy) return false;  // it cannot be captured
    int status;
    JITKIT_CUDA(cuStreamIsCapturing, stream, &status);
    if (status) captured_ = true;
    return status;
  }

  const Handle context_;
  Module module_;
  std::atomic<bool> captured_{false};
  Handle scratch_pool_ = nullptr;
  std::optional<ConstantMemory> constants_;
  const pid_t process_ = getpid();
};

}  // namespace

std::shared_ptr<Function> load(int device, const std::string& cubin, Needs needs) {
  Gpu& gpu = Gpu::at(device);
  ContextScope scope(gpu.context());
  return {new CudaFunction(gpu, cubin, std::move(needs)), CudaFunction::release};
}

}  // namespace jitkit::cuda
