"""The structs, enums and constants that kernels compiled for the CPU share with the C++ runtime.

The compilers in `jitkit.devices.cpu` read them here, and `csrc/generate_tables.py` turns them into
C++ headers. The runtime's functions are declared in `csrc/drivers/cpu/abi.h` and
`csrc/analysis/sanitizer/abi.h`.
"""

import enum
from typing import NamedTuple


class Field(NamedTuple):
    """A member of a C++ struct: a scalar of `size` bytes, or an array of `length` of them."""

    cpp_type: str
    size: int
    length: int = 1
    alignment: int = 0
    """For a member that is itself a struct. A scalar is aligned to its size."""


class Struct:
    """A C++ struct whose members lie in the order given, each at its natural alignment."""

    def __init__(self, name: str, **fields: Field) -> None:
        self.name, self.fields = name, fields
        self.offsets: dict[str, int] = {}
        end = 0
        for member, field in fields.items():
            self.offsets[member] = end + -end % (field.alignment or field.size)
            end = self.offsets[member] + field.size * field.length
        self.size = end + -end % max(field.alignment or field.size for field in fields.values())


_U32, _I32, _I64 = Field("uint32_t", 4), Field("int32_t", 4), Field("int64_t", 8)


def _pointer_to(cpp_type: str) -> Field:
    return Field(f"{cpp_type}*", 8)


# The state that all worker threads of one launch share. Stored bundles have these offsets compiled
# in, so new members go at the end.
LAUNCH = Struct(
    "CpuLaunch",
    params=_pointer_to("const void"),  # The kernel's arguments, each at its natural alignment.
    constants=_pointer_to("const void* const"),  # The value of each settable __constant__ symbol.
    stop=_pointer_to("const std::atomic<int32_t>"),  # Nonzero after a failure or Ctrl-C.
    grid=_U32._replace(length=3),
    dynamic_shared=_U32,  # The bytes of dynamic shared memory, at the end of the workspace.
    grid_barrier=_pointer_to("void"),  # Zeroed memory for grid.sync(), in a cooperative launch.
    sites=_pointer_to("const void"),  # In a checked launch, the launched kernel's table of sites.
    spinning_grid=_pointer_to("void"),  # jitkit_spin adds a thread to it if blocks wait too long.
    cluster=_U32._replace(length=3),  # The blocks in a cluster. All are 1 if there is none.
    has_clusters=_U32,
    running_cluster=_pointer_to("void"),  # A cpu::Cluster, if it has more than one block.
    sample=_pointer_to("void"),  # In a profiled launch, where its counts go.
)

# The lanes that the scheduler has chosen to run next, and the results of what they waited for.
# The scheduler's state starts with this struct.
TIME_SLICE = Struct(
    "CpuTimeSlice",
    warp=_U32,
    lanes=_U32,
    point=_U32,  # Where the lanes resume. 0 is the start of the kernel.
    peers=_U32,  # After a warp collective, the lanes that took part.
    votes=_U32,  # After a barrier, the number of threads whose predicate was true.
    voters=_U32,  # After a barrier, the number of threads that arrived.
    operands=_pointer_to("const uint64_t"),  # After a warp collective, each lane's operand.
)

ENTRY = "jitkit_entry"
"""The function that runs a range of blocks. Its type is `CpuEntry` in `csrc/drivers/cpu/abi.h`."""
LANES = MOST_WARPS = 32
NAMED_BARRIERS = 16
SCHEDULE_BYTES = 32768
"""The room for the scheduler's state, at the start of the workspace."""
SHARED_MARGIN = 4096
"""Compiled code may read this far past the end of the workspace, and write back what it read."""
WORKSPACE_ALIGNMENT = 128
SHARED_ALIGNMENT = 1024
"""Kernels round pointers up to this for swizzled tiles, so host and shared addresses must agree."""
CLUSTER_STRIDE = 1 << 24
"""The bytes from the workspace of one block of a cluster to that of the next."""
DEADLOCKED = 1 << 29
"""The scheduler adds this to the resume point of deadlocked lanes, which then report their line."""


class RoundedOperation(enum.IntEnum):
    """The arithmetic that `jitkit_rounded_float` and `jitkit_rounded_double` can do."""

    ADD = 0
    SUB = 1
    MUL = 2
    DIV = 3
    FMA = 4
    SQRT = 5


class RoundingMode(enum.IntEnum):
    """PTX's names for rounding to nearest, towards zero, down and up."""

    RN = 0
    RZ = 1
    RM = 2
    RP = 3


# Everything below is the sanitizer's.


ADDRESS_BITS = 52
"""A checked address has a tag above these bits, which names its origin: the argument or array that
it came from. The kernel's parameters are the first origins, and its arrays follow. The tag is
`2 * origin + 1`, so that the sum or difference of two pointers has no valid tag."""
WRAPPED = 1 << 63
"""The bit of a checked address which says that its 32-bit index overflowed."""
MOST_ORIGINS = (WRAPPED >> ADDRESS_BITS) // 2 - 1
ANY_ORIGIN = -1
"""The origin of a site whose addresses must be asked for their tags at run time."""
NO_ORIGIN = -2
MOST_SITES = 1 << 17


class Flag(enum.IntFlag):
    """What the instruction at a site does."""

    READS = 1
    WRITES = 2
    STRONG = 4  # The access is atomic or volatile.
    IN_SHARED = 8  # The addresses are offsets from the start of shared memory.
    ALIGNED = 16  # All threads must reach this barrier through the same instruction.
    WAITS = 32  # The barrier blocks, unlike `bar.arrive`.
    ASYNC = 64  # The access happens at some time between the instruction and a wait.
    MULTIPLIES = 128  # The instruction is a wgmma.
    NOTES_ADDRESS = 256  # It makes no access. The asynchronous operation that follows does.
    REDUCES = 512  # The access is an atomic update whose result is unused.
    SKIPPABLE = 1024  # The kernel asks which lanes were refused, and leaves them out.
    IN_TRITON = 2048  # The instruction is in the PTX that Triton made.


class Event(enum.IntEnum):
    """What an instruction does to the asynchronous operations before it.

    The operand of a wait is the number of groups that may stay unfinished.
    """

    COMMIT_COPIES = 0
    WAIT_FOR_COPIES = 1
    ATTACH_COPIES = 2  # The mbarrier at the noted address now tracks the thread's cp.async.
    COMMIT_BULK = 3
    WAIT_FOR_BULK = 4
    WAIT_FOR_BULK_READS = 5
    COMMIT_WGMMA = 6
    WAIT_FOR_WGMMA = 7
    START_ACCUMULATING = 8
    READ_ACCUMULATOR = 9  # The operand is the site that started accumulating.
    POLL = 10  # Of the mbarrier at the noted address. The operand says if the phase had ended.
    FENCE = 11
    PROXY_FENCE = 12
    CLUSTER_ARRIVE = 13
    CLUSTER_WAIT = 14


class Order(enum.IntFlag):
    """The memory ordering that an instruction establishes, and its scope."""

    RELEASE = 1
    ACQUIRE = 2
    ACROSS_BLOCKS = 4
    WITHIN_BLOCK = 8


class Space(enum.IntEnum):
    """The kind of memory that an origin lies in."""

    UNKNOWN = 0
    NULL = 1
    TENSOR = 2
    VARIABLE = 3
    CONSTANT = 4
    SHARED = 5
    RESERVED = 6
    LOCAL = 7


# One checked instruction. Loads at fixed distances from one pointer are checked as a batch, and
# their sites are adjacent in the table.
SITE = Struct(
    "Site",
    place=_pointer_to("const char"),  # The source file and line.
    origin=_I32,
    flags=_U32,
    width=_U32,  # The bytes that each lane accesses.
    alignment=_U32,
    element=_U32,  # The bytes in each component of a vector.
    used=_U32,  # A bit for each component of a loaded vector that the kernel uses.
    needed=_U32,  # A bit for each component that must have been initialised.
    displacement=_U32,  # The distance from the address that is passed for the whole batch.
    count=_U32,  # The number of loads in the batch.
    reach=_U32,  # The bytes that the batch spans.
)

# The addresses of a warp whose lanes form equal groups, with each lane at a fixed offset from the
# first lane of its group.
PATTERN = Struct(
    "Pattern",
    groups=_I64,
    lowest=_I64,  # The smallest offset.
    highest=_I64,  # The largest offset.
    bits=_I64,  # The bitwise or of all offsets, for checking their alignment.
    step=_I64,  # The distance between neighbouring lanes of a group, or 0 if it varies.
    offsets=_I64._replace(length=LANES),
)
