"""Lowers the ops that combine or look up elements across a tile: reduce, scan, histogram and
gather.

Vector lanes are always the lowest bits of the index, whichever axis is combined. The part of the
axis that lies within the lanes is combined by shuffles, and the rest by the innermost loop.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from jitkit.devices.cpu.emit import I1, I32, I64, Function, Type, Value, constant, vector
from jitkit.devices.cpu.ttir import index as ix
from jitkit.devices.cpu.ttir.build import all_of, either, repeat, shuffle
from jitkit.devices.cpu.ttir.dtypes import NotSupported
from jitkit.devices.cpu.ttir.index import Index, Shape
from jitkit.devices.cpu.ttir.layouts import shared_grain
from jitkit.devices.cpu.ttir.lowering import CHEAP, Lowering, Rule
from jitkit.devices.cpu.ttir.moves import gather
from jitkit.devices.cpu.ttir.regions import Combiner
from jitkit.devices.cpu.ttir.sweeps import along_row
from jitkit.devices.cpu.ttir.tiles import Iota, Point, Tile, filled, permute, rotation, sweep, view
from jitkit.devices.cpu.ttir.workspace import Buffer, in_memory
from jitkit.model import mlir


class _AxisWalk:
    """The loop structure that reductions and scans share."""

    def __init__(
        self, combine: Combiner, tiles: Sequence[Tile], shape: Shape, axis: int, lane_width: int
    ) -> None:
        cx = combine.cx
        self.f, self.combine, self.shape = cx.f, combine, shape
        self.tiles = [cx.row_major(tile, shape) for tile in tiles]
        self.width, self.axis = ix.width_of(shape), ix.axis_bits(shape, axis)
        self.lane_width = min(lane_width, self.width) if self.combine.is_lanewise else 0
        self.axis_lanes = range(self.axis.start, min(self.axis.stop, self.lane_width))
        self.looped_width = len(self.axis) - len(self.axis_lanes)
        lanes = 1 << self.lane_width if self.lane_width else 0
        types = [tile.type.times(lanes) for tile in self.tiles]
        self._carried = [(type, cx.f.variable(type)) for type in types]

    @contextmanager
    def other_axes(self) -> Iterator[tuple[Index, Index]]:
        """Loops over the other axes, and yields the index bits below the combined axis and those
        above it.
        """
        above = range(max(self.axis.stop, self.lane_width), self.width)
        below = range(self.lane_width, max(self.axis.start, self.lane_width))
        with (
            ix.loops(self.f, self.shape, above) as high,
            ix.loops(self.f, self.shape, below) as low,
        ):
            yield low, high

    def point(self, low: Index, step: Value, high: Index) -> Point:
        along = ix.counter_bits(step, self.looped_width)
        return Point(self.f, ix.lane_bits(self.lane_width) + low + along + high)

    @contextmanager
    def steps(self, low: Index, high: Index) -> Iterator[tuple[Point, Value]]:
        """Loops along the combined axis."""
        if low or high:
            with repeat(self.f, 1 << self.looped_width) as step:
                yield self.point(low, step, high), step
        else:
            with along_row(self.f, self.tiles, self.width, self.lane_width) as place:
                yield place

    def carried(self) -> list[Value]:
        return [self.f.load(type, slot) for type, slot in self._carried]

    def carry(self, values: Sequence[Value]) -> None:
        for value, (_, slot) in zip(values, self._carried, strict=True):
            self.f.store(value, slot)

    def accumulate(self, step: Value, values: Sequence[Value]) -> None:
        """Combines `values` into the running result.

        A combiner has no known identity element, so the first step just stores its values.
        """
        if not self.looped_width:
            self.carry(values)
            return
        either(
            self.f,
            self.f.compare("ne", step, 0),
            lambda: self.carry(self.combine(*self.carried(), *values)),
            lambda: self.carry(values),
        )


def _reduce(cx: Lowering, op: mlir.Op) -> Sequence[Tile]:
    tiles, combine = cx.operands(op), Combiner(cx, op)
    shape, axis = op.operands[0].type.shape, op.integer("axis")
    # Four registers of partial results hide the latency of a cheap combiner.
    lane_width = cx.lane_width + (len(tiles) == 1 and tiles[0].cost <= CHEAP)
    bits = ix.axis_bits(shape, axis)
    if bits and bits == range(shared_grain(tiles, shape)) and combine.is_lanewise:
        return _reduce_across(combine, tiles, shape, len(bits), lane_width)
    walk = _AxisWalk(combine, tiles, shape, axis, lane_width)
    return _reduce_into(cx.result_buffers(op), walk)


def _reduce_across(
    combine: Combiner, tiles: Sequence[Tile], shape: Shape, axis_width: int, lane_width: int
) -> Sequence[Tile]:
    """Reduces the last axis of tiles that are contiguous along the axis before it.

    Each lane holds one result, so nothing is transposed. Elements are combined in the same order as
    in a row-major tile: into as many partial results as that has lanes, and those in a tree.
    """
    cx, f = combine.cx, combine.cx.f
    order, (length, count) = rotation(shape, axis_width)
    levels = min(lane_width, axis_width - 1)
    partial = [cx.allocate(tile.type, (count << levels,)) for tile in tiles]
    width, folded = min(cx.lane_width, ix.log2(count)), (length >> levels, count << levels)
    _reduce_into(partial, _AxisWalk(combine, [permute(t, order) for t in tiles], folded, 0, width))

    def at(vector: Value) -> Point:
        counted = ix.counter_bits(vector, ix.log2(count) + levels - width)
        return Point(f, ix.lane_bits(width) + counted)

    if levels:
        with repeat(f, levels) as level:
            half = f.binary("lshr", constant(I64, count << levels >> width + 1), level)
            with repeat(f, half) as step:
                low, high = at(step), at(f.binary("add", step, half))
                values = combine(*map(low.vector, partial), *map(high.vector, partial))
                for buffer, value in zip(partial, values, strict=True):
                    buffer.write(f, low.index, value)
    first = [*range(ix.log2(count)), *ix.fixed_bits(0, levels)]
    return [cx.copy(view(buffer, first, ix.log2(count)), (count,)) for buffer in partial]


def _reduce_into(results: Sequence[Buffer], walk: _AxisWalk) -> Sequence[Tile]:
    f = walk.f
    with walk.other_axes() as (low, high):
        with walk.steps(low, high) as (point, step):
            walk.accumulate(step, [point.vector(tile) for tile in walk.tiles])
        values = walk.carried()
        for bit in reversed(walk.axis_lanes):
            values = walk.combine(*_half(f, values, bit, 0), *_half(f, values, bit, 1))
        index = ix.lane_bits(walk.lane_width - len(walk.axis_lanes)) + low + high
        for result, value in zip(results, values, strict=True):
            result.write(f, index, value)
    return results


def _half(f: Function, values: Sequence[Value], bit: int, which: int) -> list[Value]:
    picks = [lane for lane in range(values[0].type.lanes) if lane >> bit & 1 == which]
    if len(picks) == 1:
        return [f.value(v.type.scalar, f"extractelement {v}, i32 {picks[0]}") for v in values]
    return [shuffle(f, value, picks) for value in values]


def _scan(cx: Lowering, op: mlir.Op) -> Sequence[Tile]:
    f, reverse = cx.f, op.flag("reverse")
    shape, axis = op.result.type.shape, op.integer("axis")
    walk = _AxisWalk(Combiner(cx, op), cx.operands(op), shape, axis, cx.lane_width - 1)
    results, steps = cx.result_buffers(op), 1 << walk.looped_width
    with walk.other_axes() as (low, high), repeat(f, steps) as step:
        point = walk.point(low, f.binary("xor", step, steps - 1) if reverse else step, high)
        values = [point.vector(tile) for tile in walk.tiles]
        for bit in walk.axis_lanes:
            values = _scan_lanes(walk, values, bit, reverse=reverse)
        walk.accumulate(step, values)
        values = walk.carried()
        for result, value in zip(results, values, strict=True):
            result.write(f, point.index, value)
        if walk.axis_lanes:
            along = sum(1 << bit for bit in walk.axis_lanes)
            last = [lane & ~along if reverse else lane | along for lane in range(point.lanes)]
            walk.carry([shuffle(f, value, last) for value in values])
    return results


def _scan_lanes(walk: _AxisWalk, values: list[Value], bit: int, *, reverse: bool) -> list[Value]:
    """Does one step of a scan within a vector: in each pair of scanned groups, the later one is
    combined with the total of the earlier one.
    """
    f, lanes = walk.f, range(values[0].type.lanes)
    within = sum(1 << lower for lower in range(walk.axis.start, bit))
    # In the direction of the scan, the earlier group's last lane holds its total.
    last = 1 << bit if reverse else within
    totals = [lane & ~(within | 1 << bit) | last for lane in lanes]
    combined = walk.combine(*(shuffle(f, value, totals) for value in values), *values)
    is_later = vector(I1, [lane >> bit & 1 != reverse for lane in lanes])
    return [f.select(is_later, new, old) for new, old in zip(combined, values, strict=True)]


def _as_index(f: Function, value: Value, type: Type) -> Value:
    """Zero-extends or truncates, as Triton's GPU code does with an index into a tile."""
    return f.cast("zext" if type.bits > value.type.bits else "trunc", value, type)


def _histogram(cx: Lowering, op: mlir.Op) -> Tile:
    f, (bins,) = cx.f, op.result.type.shape
    shape = op.operands[0].type.shape
    values, mask = cx.computed(cx[op.operands[0]], shape), cx.optional(op, 1) or filled(I1, True)
    # Triton's IR does not say whether an integer is signed, which matters only for the upper half
    # of its range. No GPU compiles a histogram of narrow integers, so there is no behaviour to
    # match.
    if values.type != I1 and bins > 1 << (values.type.bits - 1):
        raise NotSupported(
            f"a histogram of {values.type.bits}-bit integers cannot have {bins} bins. Convert them "
            "with .to(tl.int32), as a GPU requires too"
        )
    counts = cx.copy(filled(I32, 0), (bins,))
    with sweep(f, shape, 0) as point:
        bin = _as_index(f, point.vector(values), I64)
        with f.when(all_of(f, point.vector(mask), f.compare("ult", bin, bins))):
            address = f.offset(counts.address, bin, I32)
            f.store(f.binary("add", f.load(I32, address), 1), address)
    return counts


def _gather(cx: Lowering, op: mlir.Op) -> Tile:
    f, (source, indices), axis = cx.f, op.operands, op.integer("axis")
    table, shape = cx.materialise(cx[source], source.type.shape), indices.type.shape
    along, looked_up = ix.axis_bits(source.type.shape, axis), ix.axis_bits(shape, axis)
    width = ix.width_of(shape)
    # `line` is each element's position in the table if its index along the axis were 0.
    picks = [*range(along.start), *ix.fixed_bits(0, len(along)), *range(looked_up.stop, width)]
    line = view(Iota(), picks, width) if picks else filled(I32, 0)
    (result,) = cx.result_buffers(op)
    stored = in_memory(table.type)
    with sweep(f, shape, cx.lane_width - 1) as point:
        # An index out of range is undefined in Triton, but it is masked so as to stay inside the
        # table.
        index = _as_index(f, point.vector(cx[indices]), I32)
        chosen = f.binary("and", index, (1 << len(along)) - 1)
        position = f.binary("add", point.vector(line), f.binary("shl", chosen, along.start))
        addresses = f.offset(table.address, position, stored)
        found = gather(f, stored.times(point.lanes), addresses)
        result.write(f, point.index, f.cast("trunc", found, table.type))
    return result


RULES: dict[str, Rule] = {
    "tt.reduce": _reduce,
    "tt.scan": _scan,
    "tt.histogram": _histogram,
    "tt.gather": _gather,
}
