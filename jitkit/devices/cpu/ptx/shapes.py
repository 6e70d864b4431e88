"""Describes how a register's value depends on the lane, which is called its shape.

The lanes form 1, 2 or 4 equal groups. Only the first lane of each is computed at run time, as a
scalar; the others differ from it by offsets known at compile time. So a uniform register is one
group without offsets, an affine one is one group with them, and `row * n + column` in a 16x16 block
is two groups. Every other register is varying, and is computed as a vector.
"""

import functools
from collections.abc import Iterable, Sequence
from typing import NamedTuple, TypeAlias

from jitkit.devices.cpu.ptx.syntax import WARP

PerLane: TypeAlias = tuple[int, ...]

GROUPINGS = (1, 2, 4)
ZEROS: PerLane = (0,) * WARP
EXACT = 64


class Wrap(NamedTuple):
    """The correction for a 64-bit value whose 32-bit index may wrap within a group of lanes.

    Each group carries its index at run time, as a signed `origin`. A lane's value is off by
    `scale * (sext(origin + step) - sext(origin) - step)`, which is nearly always zero.
    """

    steps: PerLane
    scale: int


class Shape(NamedTuple):
    groups: int
    offsets: PerLane = ZEROS
    known: int = 0
    """How many low bits are known at compile time: `EXACT` if all of them are."""
    low: PerLane = ZEROS
    wrap: Wrap | None = None

    @property
    def is_varying(self) -> bool:
        return self.groups == WARP

    @property
    def is_flat(self) -> bool:
        """Whether all lanes in each group have the same value."""
        return self.offsets == ZEROS and self.wrap is None

    @property
    def is_uniform(self) -> bool:
        return self.groups == 1 and self.is_flat

    @property
    def is_carry_free(self) -> bool:
        """Whether the lanes of each group differ in their known low bits only."""
        return self.wrap is None and self.offsets == relative(self.low, self.groups)

    @property
    def constant(self) -> int | None:
        return self.low[0] if self.known == EXACT and self.low == (self.low[0],) * WARP else None

    @property
    def leaders(self) -> range:
        """The first lane of each group."""
        return range(0, WARP, WARP // self.groups)

    @property
    def geometry(self) -> "Shape":
        """The same shape without its knowledge of the low bits."""
        return self._replace(known=0, low=ZEROS)

    def plus(self, offset: int, bits: int) -> "Shape":
        modulus = 1 << min(self.known, bits)
        return (
            self._replace(low=tuple((low + offset) % modulus for low in self.low))
            if offset
            else self
        )

    def split(self, groups: int) -> "Shape":
        """Returns the shape of the same value, described with more groups."""
        if groups == self.groups:
            return self
        wrap = self.wrap and make_wrap(relative(self.wrap.steps, groups), self.wrap.scale)
        return Shape(groups, relative(self.offsets, groups), self.known, self.low, wrap)


UNIFORM = Shape(1)
VARYING = Shape(WARP)


@functools.lru_cache(4096)
def constant(value: int) -> Shape:
    return Shape(1, ZEROS, EXACT, (value % (1 << EXACT),) * WARP)


def relative(values: Sequence[int], groups: int) -> PerLane:
    """Returns each lane's value minus that of its group's first lane."""
    width = WARP // groups
    if width == 1 or values == ZEROS:
        return ZEROS
    return tuple([value - values[lane - lane % width] for lane, value in enumerate(values)])


def signed(value: int, bits: int) -> int:
    half = 1 << (bits - 1)
    return (value + half) % (2 * half) - half


def trailing_zeros(values: Iterable[int], limit: int) -> int:
    """Returns the smallest number of trailing zero bits among `values`, at most `limit`."""
    combined = 1 << limit
    for value in values:
        combined |= value
    return (combined & -combined).bit_length() - 1


def make_wrap(steps: PerLane, scale: int) -> Wrap | None:
    return Wrap(steps, signed(scale, 32)) if steps != ZEROS and scale % (1 << 32) else None


def make(
    bits: int,
    groups: int,
    offsets: Iterable[int],
    known: int,
    low: Iterable[int],
    wrap: Wrap | None = None,
) -> Shape | None:
    """Returns the shape of a `bits`-wide value, or None if its offsets are too large to compare
    safely.
    """
    half = 1 << (bits - 1)
    offsets = tuple([(offset + half) % (2 * half) - half for offset in offsets])
    if max(map(abs, offsets)) >> max(bits - 3, 0):
        return None
    modulus = 1 << min(known, bits)
    low = tuple([value % modulus for value in low])
    return Shape(
        groups, offsets, EXACT if known >= bits else known, low, wrap if bits > 32 else None
    )


@functools.lru_cache(4096)
def flatten(shape: Shape) -> Shape:
    """Returns the shape of an arbitrary function of a value of this shape."""
    groupings = (groups for groups in GROUPINGS if groups >= shape.groups)
    return next((Shape(groups) for groups in groupings if shape.split(groups).is_flat), VARYING)


def meet(a: Shape, b: Shape) -> Shape:
    """Returns the most precise shape that can represent values of both shapes."""
    if a == b:
        return a
    for groups in GROUPINGS:
        if groups < max(a.groups, b.groups):
            continue
        x, y = a.split(groups), b.split(groups)
        if x.offsets == y.offsets and (x.wrap is None or y.wrap is None or x.wrap == y.wrap):
            differences = (p - q for p, q in zip(a.low, b.low, strict=True))
            known = trailing_zeros(differences, min(a.known, b.known))
            low = tuple(value % (1 << known) for value in a.low)
            return Shape(groups, x.offsets, known, low, x.wrap or y.wrap)
    return VARYING


@functools.lru_cache(maxsize=1024)
def of_table(warps: tuple[PerLane, ...]) -> Shape:
    """Returns the shape of a value that is listed for each lane of each warp."""
    shape, *others = (Shape(1, relative(values, 1), EXACT, values) for values in warps)
    for other in others:
        shape = meet(shape, other)
    return shape
