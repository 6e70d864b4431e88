"""Assigns each thread of a block to a lane of a warp.

Threads fill the warps in order, as on a GPU. Rows whose width is not a multiple of 8 can then start
at any lane, and addresses that depend on the row need gathers. So if a kernel cannot observe which
warp a thread is in, its rows are padded. The spare lanes are idle, or they *mirror* the row's last
thread: they compute and store exactly what it does, so the warp is full and needs no mask.
"""

import math
from typing import NamedTuple

from jitkit.devices.cpu.ptx import shapes, waits
from jitkit.devices.cpu.ptx.syntax import ALL_LANES, WARP, Body, Instruction, Name, align_up

AXES = "xyz"
Dimensions = tuple[int, int, int]

_SMALLEST_GROUP = WARP // max(shapes.GROUPINGS)


class Threads(NamedTuple):
    block: Dimensions
    row: int
    """The number of lanes that one row of the block occupies, padding included."""
    order: Dimensions = (0, 1, 2)
    """The block's axes, starting with the one that runs along a row."""
    mirrors: bool = False

    @property
    def total(self) -> int:
        return math.prod(self.block)

    @property
    def width(self) -> int:
        return self.block[self.order[0]]

    @property
    def rows(self) -> int:
        return self.total // self.width

    @property
    def has_idle_padding(self) -> bool:
        return self.row != self.width and not self.mirrors

    @property
    def warps(self) -> int:
        return -(-self.row * self.rows // WARP)

    @property
    def masks(self) -> tuple[int, ...]:
        """For each warp, the mask of the lanes that run."""
        if self.mirrors:
            return (ALL_LANES,) * self.warps
        used = sum(((1 << self.width) - 1) << self.row * row for row in range(self.rows))
        return tuple((used >> WARP * warp) & ALL_LANES for warp in range(self.warps))

    @property
    def originals(self) -> int:
        """The mask of the lanes that do not mirror another in their row."""
        lanes = (lane for lane in range(WARP) if lane % self.row < self.width or not self.mirrors)
        return sum(1 << lane for lane in lanes)

    def axis(self, axis: str) -> tuple[int, int | None]:
        """Returns the divisor and modulus that turn a row's number into an index across rows."""
        _, inner, outer = self.order
        if AXES.index(axis) == inner:
            return 1, self.block[inner] if self.block[outer] > 1 or self.rows == 1 else None
        return self.block[inner], None if self.block[outer] > 1 else 1

    def indices(self, axis: str) -> tuple[int, ...]:
        """Returns the index in each lane of each warp. `Warp.thread_index` emits the same."""
        lanes = range(self.warps * WARP)
        if AXES.index(axis) == self.order[0]:
            columns = lanes if self.is_one_row else (lane % self.row for lane in lanes)
            return tuple(min(at, self.width - 1) if self.mirrors else at for at in columns)
        divisor, modulus = self.axis(axis)
        rows = (
            min(at // self.row, self.rows - 1) if self.mirrors else at // self.row for at in lanes
        )
        return tuple(row // divisor % modulus if modulus else row // divisor for row in rows)

    @property
    def is_one_row(self) -> bool:
        """Whether idle lanes just count on past the last thread, which keeps the index affine."""
        return self.rows == 1 and self.width > 1


def dense(block: Dimensions) -> Threads:
    return Threads(block, block[0])


def padded(block: Dimensions, body: Body) -> Threads:
    """Returns a layout with idle lanes, unless half would be idle or the kernel could tell."""
    instructions = (item for item in body.statements if isinstance(item, Instruction))
    return dense(block) if any(map(sees_warps, instructions)) else _padded(block, (0, 1, 2))


def mirrored(block: Dimensions, order: Dimensions) -> Threads:
    """Returns a layout whose spare lanes are mirrors, or are idle if its rows are long."""
    layout = _padded(block, order)
    if layout.has_idle_padding and layout.width < WARP:
        return Threads(block, 1 << layout.width.bit_length(), order, mirrors=True)
    return layout


def _padded(block: Dimensions, order: Dimensions) -> Threads:
    width = block[order[0]]
    row = align_up(width, _SMALLEST_GROUP)
    return Threads(block, width if width == math.prod(block) or 2 * width <= row else row, order)


def sees_warps(item: Instruction) -> bool:
    """Whether an instruction depends on which threads share a warp.

    Volatile loads count, since older code relies on a warp's lanes executing them in lockstep.
    """
    opcode = item.opcode
    if waits.is_collective(opcode) or opcode.name in ("activemask", "call"):
        return True
    names = (operand.text for operand in item.inputs if isinstance(operand, Name))
    is_volatile = opcode.name == "ld" and waits.is_poll(opcode)
    return is_volatile or any(name.startswith(("%lane", "%warpid")) for name in names)
