"""Chooses the order in which tiles are computed and stored.

A reduction over a tensor's outer axis loads [X, R] tiles that are contiguous along X. If the work
on them follows that order, and so do the accumulators, nothing is transposed. These are guesses at
what is fastest: every order is right.
"""

import math
from collections.abc import Iterable

from jitkit.devices.cpu.ttir import index as ix
from jitkit.devices.cpu.ttir.index import Shape
from jitkit.devices.cpu.ttir.tiles import Tile
from jitkit.model import mlir

_SHORTEST_COLUMN = 8
"""A transposed tile with fewer elements along its contiguous axis would waste most of a vector."""

_SUMS = ("tt.addptr", "arith.addi")
_KEEP_STEP = ("tt.broadcast", "arith.extsi", "arith.subi", "arith.remsi")
_NEED_ROWS = ("tt.dot", "tt.dot_scaled", "tt.scan", "tt.trans", "tt.reshape")


def shared_grain(tiles: Iterable[Tile], shape: Shape) -> int:
    """Returns the index bit along which all the tiles are contiguous, or 0 if it is not worth
    following.
    """
    grains = {bit for tile in tiles for bit in tile.grains}
    grain = grains.pop() if len(grains) == 1 else 0
    return grain if math.prod(shape) >> grain >= _SHORTEST_COLUMN else 0


def carried_grain(loop: mlir.Op, shape: Shape) -> int:
    """Returns the index bit along which the loop's tiles of this shape should be contiguous."""
    if len(shape) != 2 or shape[0] < _SHORTEST_COLUMN:
        return 0
    ops = [op for op in loop.walk() if op.results and op.result.type.shape == shape]
    loads = [op for op in ops if op.name == "tt.load"]
    if not loads or any(op.name in _NEED_ROWS for op in ops):
        return 0
    return ix.log2(shape[1]) if all(_counting_axes(op.operands[0]) == {0} for op in loads) else 0


def _counting_axes(start: mlir.Value) -> set[int]:
    """Returns the axes of a matrix along which its pointers seem to be adjacent."""
    pending: list[tuple[mlir.Value, int | None]] = [(start, None)]
    seen, axes = set(), set()
    while pending:
        value, axis = item = pending.pop()
        if item in seen or value.type.size == 1:
            continue
        seen.add(item)
        if not (op := value.producer):
            pending += [(initial, axis) for initial in _initial_values(value)]
        elif op.name == "tt.make_range" and axis is not None:
            axes.add(axis)
        elif op.name == "tt.expand_dims":
            pending.append((op.operands[0], 1 - op.integer("axis")))
        elif op.name in _SUMS + _KEEP_STEP:
            pending += [(each, axis) for each in op.operands[: 1 + (op.name in _SUMS)]]
    return axes


def _initial_values(argument: mlir.Value) -> list[mlir.Value]:
    """Returns the value with which a loop's argument starts, or nothing if it is no loop's."""
    block = argument.users[0].block
    while argument not in block.arguments and block.parent:
        block = block.parent.block
    if not block.parent or block.parent.name != "scf.for":
        return []
    return [block.parent.operands[2 + block.arguments.index(argument)]]
