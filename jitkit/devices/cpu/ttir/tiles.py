"""Lazy tiles: expressions that emit one vector of their elements at a time.

A tile has no shape. It is a function of an `Index`, so reshaping it changes nothing.
"""

import functools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TypeVar

from jitkit.devices.cpu.emit import I32, Function, Type, Value, constant, vector
from jitkit.devices.cpu.ttir import index as ix
from jitkit.devices.cpu.ttir.build import fold, resize, same_lanes, spread
from jitkit.devices.cpu.ttir.index import Bit, Index, Shape
from jitkit.devices.cpu.ttir.schedule import Time

_Item = TypeVar("_Item")


@dataclass(eq=False)
class Storage:
    """A range of bytes in the workspace, and how long it stays in use."""

    offset: int
    size: int
    reserved_until: Time
    read_until: Time = ()


class Tile:
    type: Type
    sources: frozenset[Storage] = frozenset()
    """The workspace memory that is read to evaluate this tile."""
    reordered: frozenset[Storage] = frozenset()
    """The sources from which an element is read at a position other than its own."""
    cost = 0
    """A rough count of instructions per vector.

    Index arithmetic is free, since most of it is optimised away.
    """
    depth = 0
    arrangements: frozenset[tuple[int | Bit, ...]] = frozenset([()])
    """The distinct ways in which views rearrange an index on its way to the expression's leaves.

    Each is a view's `picks`, or empty for no change. A leaf's code is emitted once for each.
    """
    grains: frozenset[int] = frozenset()
    """The index bits along which the tiles that this one reads are contiguous in memory.

    Broadcasts are left out if they are fast to read in any order.
    """

    split_rows: "tuple[Tile, ...]" = ()
    """The rows in two parts of which this tile reads each element at its own position."""

    @property
    def contiguous_bit(self) -> int:
        """The index bit along which to read the tile. It is nonzero after a transpose."""
        return max(self.grains, default=0)

    @property
    def is_short(self) -> bool:
        """Whether the tile's code is short enough to repeat for each row of a transposed block."""
        return self.cost <= 3 and self.depth <= 5 and len(self.arrangements) <= 1

    def emit(self, point: "Point", index: Index) -> Value:
        """Emits the elements at `index`.

        The result is a scalar if they cannot differ between lanes.
        """
        raise NotImplementedError


class Point:
    """A point in the code, usually a loop body, where tiles are evaluated and cached."""

    def __init__(self, f: Function, index: Index) -> None:
        self.f, self.index = f, index
        lane_width = sum(bit.source == "lane" for bit in index)
        self.lanes = 1 << lane_width if lane_width else 0
        self.prefetches = False
        """Whether the loop does enough work to hide prefetches of what the next program will read.
        """
        self.parts: Mapping[Tile, Tile] = {}
        """For some split rows, the part in which this point's index lies."""
        self._values: dict[tuple[Tile, Index], Value] = {}

    def at(self, tile: Tile, index: Index) -> Value:
        key = tile, index
        if (value := self._values.get(key)) is None:
            value = self._values[key] = tile.emit(self, index)
        return value

    def assume(self, tile: Tile, index: Index, value: Value) -> None:
        """Makes `value` stand for the tile's elements in all that is evaluated from now on."""
        self._values[tile, index] = value

    def vector(self, tile: Tile) -> Value:
        return spread(self.f, self.at(tile, self.index), self.lanes)

    def branch(self) -> "Point":
        """Returns a copy for use inside a branch, so that values computed there are not reused
        after it.
        """
        inner = Point(self.f, self.index)
        inner._values = dict(self._values)
        return inner


@contextmanager
def sweep(f: Function, shape: Shape, lane_width: int) -> Iterator[Point]:
    """Loops over a whole tile in row-major order, at most 2**lane_width elements at a time."""
    width = ix.width_of(shape)
    lane_width = min(lane_width, width)
    with ix.loops(f, shape, range(lane_width, width)) as counters:
        yield Point(f, ix.lane_bits(lane_width) + counters)


class Uniform(Tile):
    """A scalar, or a tile whose elements are all equal.

    In a vectorised combiner, the value is a vector.
    """

    arrangements = frozenset()

    def __init__(self, value: Value) -> None:
        self.type, self.value = value.type.scalar, value

    def emit(self, point: Point, index: Index) -> Value:
        return self.value


def filled(type: Type, number: float) -> Uniform:
    return Uniform(constant(type, number))


class Iota(Tile):
    """The tile in which each element equals its own row-major position."""

    type = I32

    def first(self, f: Function, index: Index) -> Value:
        """Returns the value in lane 0."""
        steps = ix.dense_steps(len(index))
        counted = resize(f, ix.counter_offset(f, index, steps), I32)
        return fold(f, "add", counted, ix.static_offset(index, steps))

    def emit(self, point: Point, index: Index) -> Value:
        first = self.first(point.f, index)
        if not ix.has_lanes(index):
            return first
        steps = ix.dense_steps(len(index))
        offsets = [ix.static_offset(index, steps, lane) for lane in range(point.lanes)]
        rises = vector(I32, [offset - offsets[0] for offset in offsets])
        return point.f.binary("add", spread(point.f, first, point.lanes), rises)


class Map(Tile):
    """An elementwise function of other tiles.

    The affine analysis recognises the function by `name`.
    """

    def __init__(
        self,
        name: str,
        type: Type,
        compute: Callable[..., Value],
        operands: Sequence[Tile],
        cost: int,
    ) -> None:
        self.name, self.type, self.compute, self.operands = name, type, compute, operands
        self.sources = _union(operand.sources for operand in operands)
        self.reordered = _union(operand.reordered for operand in operands)
        self.split_rows = tuple(dict.fromkeys(row for each in operands for row in each.split_rows))
        self.own_cost = cost
        self.cost = cost + sum(operand.cost for operand in set(operands))
        self.depth = 1 + max(operand.depth for operand in operands)
        self.arrangements = _union(operand.arrangements for operand in operands)
        self.grains = _union(operand.grains for operand in operands)

    def emit(self, point: Point, index: Index) -> Value:
        values = [point.at(operand, index) for operand in self.operands]
        return self.compute(point.f, *same_lanes(point.f, values))


class View(Tile):
    """A tile that rearranges the elements of another."""

    def __init__(self, source: Tile, picks: Sequence[int | Bit], width: int) -> None:
        """Bit k of the source's index is bit `picks[k]` of the view's index, unless `picks[k]` is a
        fixed bit. The view's index has `width` bits.
        """
        self.source, self.picks = source, picks
        self.type, self.cost, self.depth = source.type, source.cost, source.depth + 1
        self.sources = self.reordered = source.sources
        self.arrangements = frozenset(
            _composed(inner, picks) or tuple(picks) for inner in source.arrangements
        )
        moved = (picks[bit] for bit in source.grains if 0 in picks)
        self.grains = frozenset(bit for bit in moved if isinstance(bit, int))
        if len(picks) < width:
            self.grains -= {0}
        elif source.grains and (not self.grains or len(picks) > width):
            self.grains |= {0}  # A part of a tile, as from a split, is best copied at once.

    def source_index(self, index: Index) -> Index:
        return tuple(index[pick] if isinstance(pick, int) else pick for pick in self.picks)

    def emit(self, point: Point, index: Index) -> Value:
        return point.at(self.source, self.source_index(index))


def view(source: Tile, picks: Sequence[int | Bit], width: int) -> Tile:
    """Returns the simplest tile that equals `View(source, picks, width)`."""
    if isinstance(source, View):
        return view(source.source, _composed(source.picks, picks), width)
    if isinstance(source, Uniform) or list(picks) == list(range(width)):
        return source
    return View(source, picks, width)


def permute(source: Tile, order: Sequence[int]) -> Tile:
    """Returns the tile whose index bit k is the source's index bit `order[k]`."""
    return view(source, [order.index(bit) for bit in range(len(order))], len(order))


def permute_leaves(tiles: Iterable[Tile], order: Sequence[int]) -> list[Tile]:
    """Permutes tiles by permuting what they read, where this may undo an earlier permutation."""

    @functools.cache
    def permuted(tile: Tile) -> Tile:
        if not isinstance(tile, Map):
            return permute(tile, order)
        operands = [permuted(operand) for operand in tile.operands]
        return Map(tile.name, tile.type, tile.compute, operands, tile.own_cost)

    return [permuted(tile) for tile in tiles]


def rotation(shape: Shape, bit: int) -> tuple[list[int], Shape]:
    """Returns the order that makes `bit` the lowest, and the shape of a tile so permuted."""
    width = ix.width_of(shape)
    return [*range(bit, width), *range(bit)], (1 << bit, 1 << width - bit)


def _composed(inner: Sequence[int | Bit], outer: Sequence[int | Bit]) -> tuple[int | Bit, ...]:
    """Returns the `picks` of a view of a view."""
    return tuple(outer[pick] if isinstance(pick, int) else pick for pick in inner)


def _union(sets: Iterable[frozenset[_Item]]) -> frozenset[_Item]:
    return frozenset[_Item]().union(*sets)
