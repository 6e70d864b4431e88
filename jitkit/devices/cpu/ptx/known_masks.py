"""Finds the blocks of a fused kernel whose active lanes are known at compile time.

Such a block's accesses touch only those lanes' elements, with no test and no mask.
"""

from collections import defaultdict
from typing import NamedTuple

from jitkit.devices.cpu.ptx.divergence import Plan
from jitkit.devices.cpu.ptx.flow import Block
from jitkit.devices.cpu.ptx.syntax import ALL_LANES, Table


class _Path(NamedTuple):
    origin: Block
    """The last block that the whole warp ran."""
    lanes: int


def known_masks(plan: Plan) -> dict[Block, int]:
    """Returns the masks of the blocks that a full warp reaches only by branching on tables."""
    arrivals: dict[Block, list[_Path | None]] = defaultdict(list)
    for latch in (block for block in plan.blocks if block.loop):
        arrivals[latch.loop[0]].append(None)
    masks: dict[Block, int] = {}
    for block in plan.blocks if plan.body.is_fused else ():
        path = _Path(block, ALL_LANES) if plan.facts[block].is_full else _joined(arrivals[block])
        taken = _lanes_taking(block)
        if path:
            masks[block] = path.lanes
        for index, target in enumerate(block.targets):
            if target and path and taken is not None:
                lanes = path.lanes & (~taken if index else taken)
                arrivals[target].append(path._replace(lanes=lanes))
            elif target:
                arrivals[target].append(None)
    return masks


def _joined(arrivals: list[_Path | None]) -> _Path | None:
    """Paths from different origins are alternatives, so their lanes do not add up."""
    paths = list(filter(None, arrivals))
    if len(paths) < len(arrivals) or len({path.origin for path in paths}) != 1:
        return None
    return _Path(paths[0].origin, sum(path.lanes for path in paths))


def _lanes_taking(block: Block) -> int | None:
    """Returns the lanes that would go to a block's first target, if that is known."""
    if block.condition is None:
        return ALL_LANES
    writers = [item for item in block.instructions if block.condition in item.outputs]
    source = writers[-1].inputs[0] if writers else None
    if not isinstance(source, Table) or len(source.rows) > 1:
        return None
    return sum(flag << lane for lane, flag in enumerate(source.rows[0]))
