"""How many blocks of a kernel fit on one SM at a time, and which resource limits them.

The rules are those of NVIDIA's occupancy calculator, `cuda_occupancy.h`, with shared memory taking
as much of the L1 cache as it may.
"""

from typing import Literal, NamedTuple

from jitkit.model.gpu_models import Architecture

Limiter = Literal["warps", "blocks", "registers", "shared memory", "barriers"]


class Occupancy(NamedTuple):
    blocks: int
    """The blocks that are resident on one SM. It is zero if the kernel cannot be launched."""
    fraction: float
    """The resident warps, over the most that an SM holds."""
    limiter: Limiter
    """The resource that allows the fewest blocks. On a tie, it is the first in `limits`."""
    limits: dict[Limiter, int]
    """The blocks that each resource allows. One that the kernel does not use is left out."""


def occupancy(
    architecture: Architecture, threads: int, registers: int, shared: int, barriers: int = 1
) -> Occupancy:
    """The occupancy of an NVIDIA GPU by blocks of `threads` threads, which must be positive.

    `registers` is per thread, `shared` is a block's static and dynamic bytes together, and
    `barriers` is the number of hardware barriers that a block uses.
    """
    capability = architecture.capability
    warps = -(-threads // architecture.warp_size)
    most_warps = architecture.threads_per_sm // architecture.warp_size
    limits: dict[Limiter, int] = {
        "warps": most_warps // warps if threads <= architecture.threads_per_block else 0,
        "blocks": architecture.blocks_per_sm,
    }
    if registers:
        limits["registers"] = architecture.warps_with(registers) // warps
    # The driver reserves some shared memory in each block, from sm_80 on.
    taken = shared + architecture.shared_per_sm - architecture.shared_per_block
    if taken:
        unit = 128 if capability >= 80 else 256
        limits["shared memory"] = architecture.shared_per_sm // (taken + -taken % unit)
    if barriers and capability >= 90:
        per_block = 2 if capability <= 100 else 1
        limits["barriers"] = per_block * architecture.blocks_per_sm // barriers
    limiter = min(limits, key=limits.__getitem__)
    return Occupancy(limits[limiter], limits[limiter] * warps / most_warps, limiter, limits)
