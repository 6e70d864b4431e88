#include "cudart/copies.h"

#include "cudart/calls.h"

namespace jitkit::cudart {
namespace {

// The bytes of one side of a copy.
struct Box {
  Box(const Copy3D::Side& side, Extent extent)
      : extent(extent), pitch(side.memory.pitch), slice(pitch * side.memory.height) {
    if (side.array) fail(Fault::unsupported, "CUDA's arrays need nvcc and a real GPU.");
    require((extent.height <= 1 && extent.depth <= 1) || extent.width <= pitch, kInvalidPitchValue);
    const Extent& at = side.position;
    start = side.memory.address + at.depth * slice + at.height * pitch + at.width;
    block = heap::find(start);
  }

  char* row(size_t index) const {
    return start + index / extent.height * slice + index % extent.height * pitch;
  }
  size_t rows() const { return extent.height * extent.depth; }
  size_t span() const { return row(rows() - 1) - start + extent.width; }
  bool is_on_device() const { return block && block->is_on_device(); }

  Operand operand(const char* name, bool is_written) const {
    const bool is_flat = extent.depth == 1 && extent.height > 1;
    Operand made{name, uintptr_t(start), {1, int64_t(span())}, {0, 1}, {}};
    if (is_flat)
      made = {name, made.start, {int64_t(rows()), int64_t(extent.width)}, {int64_t(pitch), 1}, {}};
    (is_written ? made.reaches.written : made.reaches.read) = {made.start, made.start + span(),
                                                               rows() * extent.width};
    return made;
  }

  Extent extent;
  size_t pitch, slice;
  char* start;
  std::optional<heap::Block> block;
};

// CUDA refuses such a call, but few programs read the status, so the sanitizer reports it.
template <class... Parts>
[[noreturn]] void refuse_call(const char* call, const Parts&... parts) {
  if (machine().is_checked()) fail(Fault::sanitizer, call, ": ", parts...);
  throw Failure{kInvalidValue};
}

// `is_exempt` is for a call that an extension makes with CPU tensors.
void check_box(const char* call, const char* side, const Box& box, bool wants_device,
               bool is_exempt) {
  require(box.start, kInvalidValue);
  if (!box.block) {
    if (!wants_device || is_exempt) return;
    refuse_call(call, "its ", side, " is host memory, where the call needs the device's. Check ",
                "the order of the arguments, and the direction of a copy.");
  }
  if (box.block->is_freed) refuse_call(call, "a use after free: its ", side, " has been freed.");
  const size_t room = box.block->start + box.block->size - uintptr_t(box.start);
  if (box.span() > room && box.block->memory != heap::Memory::registered) {
    refuse_call(call, "an out-of-bounds access: it spans ", box.span(), " bytes of its ", side,
                ", whose allocation ends after ", room, ". Check the size, which is in bytes.");
  }
}

bool may_use_cpu_tensors(bool has_device_memory) {
  return !is_program() && (machine().type == Device::cpu || !has_device_memory);
}

bool is_empty(Extent extent) { return !extent.width || !extent.height || !extent.depth; }

Work no_work(const char* call) {
  return {call, {}, [](auto&) {}};
}

Copy3D::Side side_of(const void* address, size_t pitch) {
  return {nullptr, {}, {static_cast<char*>(const_cast<void*>(address)), pitch, pitch, 0}};
}

Work fill_box(const char* call, const Box& box, unsigned value, unsigned element_size) {
  check_box(call, "target", box, true, may_use_cpu_tensors(false));
  const auto run = [=](auto&) {
    for (size_t index = 0; index < box.rows(); ++index) {
      char* row = box.row(index);
      if (element_size == 1) std::memset(row, value, box.extent.width);
      for (size_t at = 0; element_size > 1 && at < box.extent.width; at += element_size) {
        std::memcpy(row + at, &value, element_size);
      }
    }
  };
  return {call, {box.operand("target", true)}, run};
}

void fill(const char* call, PitchedPointer memory, int value, Extent extent, void* stream) {
  if (is_empty(extent)) return;
  streams::submit(stream, fill_box(call, Box({nullptr, {}, memory}, extent), value, 1));
}

void fill(const char* call, void* target, size_t pitch, int value, Extent extent, void* stream) {
  fill(call, side_of(target, pitch).memory, value, extent, stream);
}

}  // namespace

Copy3D linear_copy(void* target, const void* source, size_t size, CopyKind kind) {
  return {side_of(source, size), side_of(target, size), {size, 1, 1}, kind};
}

Work copy_work(const char* call, const Copy3D& copy) {
  require(unsigned(copy.kind) <= kInferred, kInvalidMemcpyDirection);
  if (is_empty(copy.extent)) return no_work(call);
  const Box target(copy.target, copy.extent), source(copy.source, copy.extent);
  const bool is_exempt = may_use_cpu_tensors(target.is_on_device() || source.is_on_device());
  // As on a GPU, a side that the direction calls the host's may be the device's too.
  const bool is_internal = copy.kind == kDeviceToDevice;
  check_box(call, "target", target, is_internal || copy.kind == kHostToDevice, is_exempt);
  check_box(call, "source", source, is_internal || copy.kind == kDeviceToHost, is_exempt);
  const auto run = [=](auto&) {
    for (size_t index = 0; index < target.rows(); ++index) {
      std::memmove(target.row(index), source.row(index), target.extent.width);
    }
  };
  return {call, {source.operand("source", false), target.operand("target", true)}, run};
}

Work fill_work(const char* call, const MemsetNode& fill) {
  require(fill.element_size == 1 || fill.element_size == 2 || fill.element_size == 4,
          kInvalidValue);
  const Extent extent{fill.width * fill.element_size, fill.height, 1};
  if (is_empty(extent)) return no_work(call);
  return fill_box(call, Box(side_of(fill.target, fill.pitch), extent), fill.value,
                  fill.element_size);
}

void copy(const char* call, const Copy3D& copy, void* stream, bool is_async) {
  const auto is_on_device = [](const Copy3D::Side& side) {
    const std::optional<heap::Block> block = heap::find(side.memory.address);
    return block && block->is_on_device();
  };
  if (!is_async) streams::refuse_in_any_capture();
  streams::submit(stream, copy_work(call, copy));
  // Even an asynchronous copy to pageable memory has finished when its call returns.
  const bool waits = is_async
                         ? !heap::find(copy.target.memory.address) && !streams::is_capturing(stream)
                         : !is_on_device(copy.source) || !is_on_device(copy.target);
  if (waits) streams::synchronize(stream);
}

JITKIT_CALL(cudaMemcpy, void* target, const void* source, size_t size, CopyKind kind) {
  const auto body = [&] { copy("cudaMemcpy", linear_copy(target, source, size, kind), {}, false); };
  return serve(__func__, body, target, source, size, kind);
}

JITKIT_CALL(cudaMemcpyAsync, void* target, const void* source, size_t size, CopyKind kind,
            void* stream) {
  const auto body = [&] {
    copy("cudaMemcpyAsync", linear_copy(target, source, size, kind), stream, true);
  };
  return serve(__func__, body, target, source, size, kind, stream);
}

JITKIT_CALL(cudaMemcpyPeer, void* target, int to, const void* source, int from, size_t size) {
  const auto body = [&] {
    streams::synchronize_device();
    copy("cudaMemcpyPeer", linear_copy(target, source, size, kDeviceToDevice), {}, false);
  };
  return serve(__func__, body, target, to, source, from, size);
}

JITKIT_CALL(cudaMemcpyPeerAsync, void* target, int to, const void* source, int from, size_t size,
            void* stream) {
  const auto body = [&] {
    copy("cudaMemcpyPeerAsync", linear_copy(target, source, size, kDeviceToDevice), stream, true);
  };
  return serve(__func__, body, target, to, source, from, size, stream);
}

JITKIT_CALL(cudaMemcpy2D, void* target, size_t target_pitch, const void* source,
            size_t source_pitch, size_t width, size_t height, CopyKind kind) {
  const Copy3D rows{
      side_of(source, source_pitch), side_of(target, target_pitch), {width, height, 1}, kind};
  const auto body = [&] { copy("cudaMemcpy2D", rows, {}, false); };
  return serve(__func__, body, target, target_pitch, source, source_pitch, width, height, kind);
}

JITKIT_CALL(cudaMemcpy2DAsync, void* target, size_t target_pitch, const void* source,
            size_t source_pitch, size_t width, size_t height, CopyKind kind, void* stream) {
  const Copy3D rows{
      side_of(source, source_pitch), side_of(target, target_pitch), {width, height, 1}, kind};
  const auto body = [&] { copy("cudaMemcpy2DAsync", rows, stream, true); };
  return serve(__func__, body, target, target_pitch, source, source_pitch, width, height, kind,
               stream);
}

JITKIT_CALL(cudaMemcpy3D, const Copy3D* box) {
  return serve(__func__, [&] { copy("cudaMemcpy3D", given(box), {}, false); }, box);
}

JITKIT_CALL(cudaMemcpy3DAsync, const Copy3D* box, void* stream) {
  const auto body = [&] { copy("cudaMemcpy3DAsync", given(box), stream, true); };
  return serve(__func__, body, box, stream);
}

JITKIT_CALL(cudaMemset, void* target, int value, size_t size) {
  const auto body = [&] { fill("cudaMemset", target, size, value, {size, 1, 1}, {}); };
  return serve(__func__, body, target, value, size);
}

JITKIT_CALL(cudaMemsetAsync, void* target, int value, size_t size, void* stream) {
  const auto body = [&] { fill("cudaMemsetAsync", target, size, value, {size, 1, 1}, stream); };
  return serve(__func__, body, target, value, size, stream);
}

JITKIT_CALL(cudaMemset2D, void* target, size_t pitch, int value, size_t width, size_t height) {
  const auto body = [&] { fill("cudaMemset2D", target, pitch, value, {width, height, 1}, {}); };
  return serve(__func__, body, target, pitch, value, width, height);
}

JITKIT_CALL(cudaMemset2DAsync, void* target, size_t pitch, int value, size_t width, size_t height,
            void* stream) {
  const auto body = [&] {
    fill("cudaMemset2DAsync", target, pitch, value, {width, height, 1}, stream);
  };
  return serve(__func__, body, target, pitch, value, width, height, stream);
}

JITKIT_CALL(cudaMemset3D, PitchedPointer target, int value, Extent extent) {
  const auto body = [&] { fill("cudaMemset3D", target, value, extent, {}); };
  return serve(__func__, body, target, value, extent);
}

JITKIT_CALL(cudaMemset3DAsync, PitchedPointer target, int value, Extent extent, void* stream) {
  const auto body = [&] { fill("cudaMemset3DAsync", target, value, extent, stream); };
  return serve(__func__, body, target, value, extent, stream);
}

}  // namespace jitkit::cudart
