// Tensor maps are opaque, so the stand-in's encoding is its own: every argument, kept whole, so
// that two maps are equal only if they were asked for in the same way.
#include <cstring>

#include "world.h"

using namespace standin;

namespace {

constexpr unsigned kMaxRank = 5;

struct EncodedMap {
  void* address;
  // Drivers up to 13.1 can set bit 21 of this word wrongly for a small tensor, and clients clear
  // it. It is always set here, so that a recording shows whether they did.
  uint64_t flags;
  uint64_t sizes[kMaxRank], strides[kMaxRank - 1];
  uint16_t box[kMaxRank];
  uint8_t steps[kMaxRank];
  uint8_t type, rank, swizzle, promotion, fill;
};
static_assert(sizeof(EncodedMap) <= sizeof(CUtensorMap));

// By CUtensorMapDataType, up to the packed types.
constexpr unsigned kElementBytes[] = {1, 2, 4, 4, 8, 8, 2, 4, 8, 2, 4, 4, 4};

}  // namespace

CUresult cuTensorMapEncodeTiled(CUtensorMap* map, CUtensorMapDataType type, cuuint32_t rank,
                                void* address, const cuuint64_t* sizes, const cuuint64_t* strides,
                                const cuuint32_t* box, const cuuint32_t* steps,
                                CUtensorMapInterleave interleave, CUtensorMapSwizzle swizzle,
                                CUtensorMapL2promotion promotion, CUtensorMapFloatOOBfill fill) {
  return entry(__func__, [&] {
    auto check = [](bool holds, const char* why) { require(holds, CUDA_ERROR_INVALID_VALUE, why); };
    require(current_device().capability >= 90, CUDA_ERROR_NOT_SUPPORTED, "the device has no TMA");
    check(type < std::size(kElementBytes) && interleave == CU_TENSOR_MAP_INTERLEAVE_NONE &&
              swizzle <= CU_TENSOR_MAP_SWIZZLE_128B,
          "the stand-in does not model this layout");
    check(reinterpret_cast<uintptr_t>(map) % 64 == 0, "the map is not aligned to 64 bytes");
    check(reinterpret_cast<uintptr_t>(address) % 16 == 0, "the tensor is not aligned to 16 bytes");
    check(rank >= 1 && rank <= kMaxRank, "the rank is out of range");
    unsigned row_bytes = box[0] * kElementBytes[type];
    check(row_bytes % 16 == 0, "a row of the box is not a multiple of 16 bytes");
    check(!swizzle || row_bytes <= 16u << swizzle, "a row of the box is wider than the swizzle");
    check(!fill || type >= CU_TENSOR_MAP_DATA_TYPE_FLOAT16, "only floats can be filled with NaN");

    EncodedMap encoded;
    std::memset(&encoded, 0, sizeof encoded);
    for (unsigned i = 0; i < rank; ++i) {
      check(sizes[i] >= 1 && sizes[i] <= 1ull << 32, "a size is out of range");
      check(box[i] >= 1 && box[i] <= 256, "a side of the box is out of range");
      check(steps[i] >= 1 && steps[i] <= 8, "an element stride is out of range");
      encoded.sizes[i] = sizes[i];
      encoded.box[i] = box[i];
      encoded.steps[i] = steps[i];
      if (i + 1 == rank) break;
      check(strides[i] % 16 == 0 && strides[i] < 1ull << 40, "a stride is misaligned or too long");
      encoded.strides[i] = strides[i];
    }
    encoded.address = address;
    encoded.flags = 1 << 21;
    encoded.type = type;
    encoded.rank = rank;
    encoded.swizzle = swizzle;
    encoded.promotion = promotion;
    encoded.fill = fill;
    std::memset(map, 0, sizeof *map);
    std::memcpy(map, &encoded, sizeof encoded);
  });
}
