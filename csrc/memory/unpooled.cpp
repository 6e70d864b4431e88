#include "memory/unpooled.h"

#include "memory/cuda_memory_api.h"
#include "memory/stream_pool.h"

namespace jitkit::memory {
namespace {

void destroy(Unpooled* block) {
  try {
    const cuda::ContextScope scope(cuda::Gpu::at(block->tensor.device.index).context());
    const cuda::RelaxedCapture relaxed;
    JITKIT_CUDA_MEMORY(cuMemFree_v2, reinterpret_cast<cuda::Address>(block->tensor.data));
  } catch (const Error&) {  // the driver has shut down or failed, and takes the memory with it
  }
  delete block;
}

}  // namespace

Unpooled* allocate_unpooled(int device, size_t nbytes, cuda::Handle stream) {
  const cuda::ContextScope scope(cuda::Gpu::at(device).context());
  if (is_capturing(stream)) {
    fail(Fault::unsupported, "unpooled cannot run during graph capture, since a replay could ",
         "outlive the allocation. Make the copy before the capture.");
  }
  const cuda::RelaxedCapture relaxed;
  cuda::Address address;
  JITKIT_CUDA_MEMORY(cuMemAlloc_v2, &address, nbytes);
  auto* block = new Unpooled{{}, nullptr, destroy, int64_t(nbytes)};
  block->tensor.data = reinterpret_cast<char*>(address);
  block->tensor.device = {Device::cuda, device};
  block->tensor.rank = 1;
  block->tensor.dtype = {DType::uint, 8, 1};
  block->tensor.shape = &block->size;
  return block;
}

}  // namespace jitkit::memory
