// The interface between the CPU device and the kernels that jitkit/devices/cpu compiles. Its
// structs, enums and constants are defined and explained in jitkit/model/cpu_abi.py, and generated
// from there.
#pragma once

#include <cstdint>

#include "drivers/cpu/tables.h"

namespace jitkit {

constexpr uint32_t kMostBlocksAtOnce = 4096;  // about as many as the largest GPUs keep resident

template <class Action>
void each_bit(uint32_t bits, Action action) {
  for (; bits; bits &= bits - 1) action(uint32_t(__builtin_ctz(bits)));
}

// The scheduler's state for one block's threads. Its first member is the current CpuTimeSlice.
struct CpuSchedule;

// Runs the blocks (or programs) first..last-1, numbered with x fastest. The workspace belongs to
// the calling worker, is aligned to kWorkspaceAlignment and is not cleared between calls.
using CpuEntry = void (*)(const CpuLaunch* launch, void* workspace, uint64_t first, uint64_t last);

}  // namespace jitkit

// The helpers that compiled code may import, besides the C library calls that LLVM itself emits.
extern "C" {

// Fails the launch with a printf-style message and sets `stop`. The caller then returns.
void jitkit_fail(const jitkit::CpuLaunch* launch, const char* format, ...);
void jitkit_fail_assertion(const jitkit::CpuLaunch* launch, const char* format, ...);

// CUDA's vprintf: `arguments` holds the values in order, each at its natural alignment.
int32_t jitkit_vprintf(const char* format, const void* arguments);

uint64_t jitkit_nanoseconds();

// Called in each iteration of a loop that may be waiting for another block.
void jitkit_spin(const jitkit::CpuLaunch* launch);

// Arithmetic on `count` lanes. The operands lie one after another; the results replace the first.
void jitkit_rounded_float(float* values, jitkit::RoundedOperation operation,
                          jitkit::RoundingMode mode, int32_t count);
void jitkit_rounded_double(double* values, jitkit::RoundedOperation operation,
                           jitkit::RoundingMode mode, int32_t count);

// The asynchronous operations, which complete at once. Each returns why it fails, or null.
const char* jitkit_mbarrier(jitkit::MbarrierUpdate* update);
const char* jitkit_bulk_copy(jitkit::BulkCopy* copy);
const char* jitkit_wgmma(jitkit::Wgmma* wgmma);
const char* jitkit_replace_in_map(void* map, jitkit::MapField field, uint32_t dimension,
                                  uint64_t value);

// The scheduler, for a block whose threads wait for each other at anything but plain barriers.
// jitkit_schedule_next sets the next time slice, or returns 0 when the block is done. Lanes that
// end a slice without calling one of the jitkit_wait functions have exited.
void jitkit_schedule_start(jitkit::CpuSchedule* schedule, uint32_t threads);
int32_t jitkit_schedule_next(jitkit::CpuSchedule* schedule, const jitkit::CpuLaunch* launch);
void jitkit_wait_spin(jitkit::CpuSchedule* schedule, uint32_t point, uint32_t lanes);
void jitkit_wait_mbarrier(jitkit::CpuSchedule* schedule, uint32_t point, uint32_t lanes);
// The lanes arrive at the cluster's barrier, or if it `blocks`, wait for it.
void jitkit_wait_cluster(jitkit::CpuSchedule* schedule, uint32_t point, uint32_t lanes,
                         int32_t blocks);
void jitkit_wait_barrier(jitkit::CpuSchedule* schedule, uint32_t point, uint32_t lanes,
                         uint32_t barrier, uint32_t threads, int32_t blocks, uint32_t votes);
void jitkit_wait_peers(jitkit::CpuSchedule* schedule, uint32_t point, uint32_t lanes,
                       const uint32_t* members, const uint64_t* offers);
}
