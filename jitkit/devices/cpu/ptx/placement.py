"""Chooses which thread runs in which lane, for a kernel that cannot tell.

If `threadIdx.x` walks down a column, each lane's address is in another row. With `threadIdx.y`
along the lanes, the same accesses are contiguous.
"""

from collections import Counter
from collections.abc import Callable, Iterable

from jitkit.devices.cpu.ptx import flow, runs, shapes, threads, waits
from jitkit.devices.cpu.ptx.divergence import Plan
from jitkit.devices.cpu.ptx.syntax import (
    ALL_LANES,
    WARP,
    Address,
    Body,
    Instruction,
    Variable,
    bits_of,
)
from jitkit.devices.cpu.ptx.threads import Dimensions, Threads

# An access counts this many times as much for each loop around it.
_ITERATIONS = 8
_SCATTERED = 2 * WARP


def choose(block: Dimensions, body: Body, plan_for: Callable[[Threads], Plan]) -> Plan:
    """Returns the plan of the layout whose accesses cost least."""
    if not may_move(body):
        return plan_for(threads.padded(block, body))
    plan = plan_for(threads.mirrored(block, (0, 1, 2)))
    if has_scattered_accesses(plan, plan.blocks) and not _may_rely_on_lockstep(plan):
        orders = [order for order in ((1, 0, 2), (2, 0, 1)) if block[order[0]] > 1]
        for other in (plan_for(threads.mirrored(block, order)) for order in orders):
            plan = other if 4 * _cost(other) < 3 * _cost(plan) else plan
    return plan


def may_move(body: Body) -> bool:
    """Whether a kernel's effect is the same in any order of threads, and if a thread is run by two
    lanes at once.
    """
    return all(_may_move(item) for item in body.statements if isinstance(item, Instruction))


def has_scattered_accesses(plan: Plan, blocks: Iterable[flow.Block]) -> bool:
    return any(_moves(plan, item) > runs.FEW for block in blocks for item in block.instructions)


def _may_move(item: Instruction) -> bool:
    if threads.sees_warps(item) or item.opcode.name in ("atom", "red", "trap", "brkpt", "mbarrier"):
        return False
    if item.opcode.name == "cp" and item.opcode.has("bulk", "mbarrier"):
        return False
    # Such a variable's address may be stored, and differs from lane to lane.
    bases = (x.base if isinstance(x, Address) else x for x in item.inputs)
    return not any(
        isinstance(x, Variable) and x.space == "local" and not x.is_interleaved for x in bases
    )


def _may_rely_on_lockstep(plan: Plan) -> bool:
    """Whether shared memory is both read and written between two barriers.

    A row's threads may then be exchanging values with no `__syncwarp`. That is a race, but one that
    works on a GPU, and it keeps working here while the row stays in one warp.
    """

    def onwards(block: flow.Block) -> list[flow.Block]:
        return [to for to in block.successors if not to.starts_with(waits.is_barrier)]

    def blocks_with(name: str) -> set[flow.Block]:
        return {
            block
            for block in plan.blocks
            if any(x.opcode.name == name and x.opcode.has("shared") for x in block.instructions)
        }

    loading, storing = blocks_with("ld"), blocks_with("st")
    pairs = (loading, storing), (storing, loading)
    return any(later.intersection(flow.reachable(first, onwards)) for first, later in pairs)


def _cost(plan: Plan) -> int:
    """Estimates the vector and scalar moves that all of a block's accesses take."""
    depths = Counter(block for latch in plan.blocks for block in latch.loop)
    costs = (
        _moves(plan, item) * _ITERATIONS ** depths[block]
        for block in plan.blocks
        for item in block.instructions
    )
    return int(sum(costs)) * plan.symbols.warps


def _moves(plan: Plan, access: Instruction) -> int:
    if access.opcode.name not in ("ld", "st"):
        return 0
    shape = plan.shape_of(access.inputs[0])
    if shape.is_varying:
        return _SCATTERED
    if not shapes.flatten(shape).is_varying:
        return shapes.flatten(shape).groups
    size = bits_of(access.opcode.types[0]) // 8 * len(access.outputs or access.inputs[1:])
    return len(runs.pattern_of(shape, size, 1, ALL_LANES).runs(0))
