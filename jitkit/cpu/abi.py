"""What a lowered kernel looks like to the CPU device. `csrc/launch/cpu_abi.h` is the other half."""

from dataclasses import dataclass

# void jitkit_entry(const CpuLaunch* launch, void* workspace, uint64_t first, uint64_t last)
ENTRY = "jitkit_entry"

# Byte offsets into CpuLaunch.
PARAMS_OFFSET = 0
CONSTANTS_OFFSET = 8
STOP_OFFSET = 16
GRID_OFFSET = 24
DYNAMIC_SHARED_OFFSET = 36

WORKSPACE_ALIGNMENT = 128


@dataclass(frozen=True)
class Program:
    """A kernel as LLVM IR that defines `ENTRY`."""

    llvm_ir: str
    workspace: int
    """Bytes per worker, a multiple of the alignment. Dynamic shared memory follows them."""
