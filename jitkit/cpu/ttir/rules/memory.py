"""Loads and stores.

An access takes the first of three ways that its pointers and mask allow, at run time:

1. Whole rows, with no mask: a load borrows the tensor's memory, and a store computes straight
   into it.
2. Vector by vector: one plain load or store where the lanes are adjacent and all wanted.
3. Element by element, for the lanes that are wanted. Masked-off elements are never touched.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from jitkit import mlir
from jitkit.cpu.emit import I1, I32, I64, PTR, VOID, Function, Module, Type, Value, constant
from jitkit.cpu.ttir import index as ix
from jitkit.cpu.ttir.affine import Analysis, Form
from jitkit.cpu.ttir.build import (
    TRUE,
    all_of,
    call_shared,
    either,
    known,
    lane_set,
)
from jitkit.cpu.ttir.dtypes import held_as
from jitkit.cpu.ttir.index import Shape
from jitkit.cpu.ttir.lowering import EVERYWHERE, HEAVY, Lowering, Rule
from jitkit.cpu.ttir.rules.conversions import cast
from jitkit.cpu.ttir.tiles import Point, Tile, Uniform, filled, permute, sweep, view
from jitkit.cpu.ttir.workspace import SCRATCH_BYTES, Buffer, Loan, in_memory, size_of

_MIN_ROW_BITS = 2


class Rows(NamedTuple):
    """A tile as rows of adjacent elements in a tensor, if `usable` holds at run time."""

    buffer: Buffer
    usable: Value


@dataclass
class Access:
    """Pointers and their mask, with the axis of adjacent elements turned to come last."""

    cx: Lowering
    type: Type
    pointers: Tile
    mask: Tile
    shape: Shape
    order: list[int]

    @staticmethod
    def of(cx: Lowering, pointers: mlir.Value, mask: Tile | None) -> "Access":
        type, shape = in_memory(held_as(pointers.type.pointee)), pointers.type.shape
        axes = [axis for axis, extent in enumerate(shape) if extent > 1]
        adjacent = (a for a in reversed(axes) if _is_adjacent(cx[pointers], shape, a, type))
        if len(axes) > 1 and (last := next(adjacent, None)) is not None:
            axes = [*(axis for axis in axes if axis != last), last]
        order = [bit for axis in reversed(axes) for bit in ix.axis_bits(shape, axis)]
        turned = permute(cx[pointers], order), permute(mask or filled(I1, True), order)
        return Access(cx, type, *turned, tuple(shape[axis] for axis in axes), order)

    def whole(self) -> tuple[Analysis, Form | None]:
        analysis = Analysis(Point(self.cx.f, ix.lane_bits(len(self.order))))
        return analysis, analysis.form(self.pointers, analysis.point.index)

    def rows(self, analysis: Analysis, form: Form | None) -> Rows | None:
        f, width = self.cx.f, len(self.order)
        if form is None:
            return None
        steps = ix.dense_steps(width, size_of(self.type))
        gaps = (bit for bit in range(width) if form.stride(bit) != {None: steps[bit]})
        columns = next(gaps, width)
        if columns < _MIN_ROW_BITS:
            return None
        stride = form.even_stride(f, range(columns, width)) if columns < width else None
        unmasked = analysis.all_true(self.mask, analysis.point.index)
        if not unmasked or (columns < width and not stride):
            return None
        buffer = Buffer(self.type, f.cast("inttoptr", form.base, PTR), steps[:columns], stride)
        return Rows(buffer, all_of(f, form.guard, unmasked))

    def each_vector(
        self,
        adjacent: Callable[[Point, Value], None],
        scattered: Callable[[Point, Value], None],
        partial: Callable[[Point, Value], None],
    ) -> None:
        """Calls one of the three for each vector: with its address, addresses or set of lanes."""
        f, row_bits = self.cx.f, ix.log2(self.shape[-1])
        lane_width = min(self.cx.lane_width, row_bits if row_bits >= _MIN_ROW_BITS else 3)
        with sweep(f, self.shape, lane_width) as point:
            wanted = lane_set(f, point.vector(self.mask))
            is_unmasked = isinstance(self.mask, Uniform) and self.mask.value == TRUE
            full = TRUE if is_unmasked else f.compare("eq", wanted, -1)
            start, is_adjacent = self._vector_start(point)

            def whole_vector() -> None:
                inner = point.branch()
                if start:
                    adjacent(inner, f.cast("inttoptr", start, PTR))
                else:
                    scattered(inner, f.cast("inttoptr", inner.vector(self.pointers), PTR))

            condition = all_of(f, full, is_adjacent)
            either(f, condition, whole_vector, lambda: partial(point.branch(), wanted))

    def _vector_start(self, point: Point) -> tuple[Value | None, Value]:
        """The first lane's address and whether the others follow it, unless they never do."""
        f, size = point.f, size_of(self.type)
        form = Analysis(point).form(self.pointers, point.index)
        stride = form and form.even_stride(f, range(ix.log2(point.lanes)))
        if not form or not stride or known(stride) not in (None, size):
            return None, TRUE
        unit = TRUE if known(stride) else f.compare("eq", stride, size)
        return form.base, all_of(f, form.guard, unit)

    def move_lanes(self, point: Point, wanted: Value, vector: Value, *, store: bool) -> None:
        """Moves the wanted lanes between their addresses and the vector at `vector`."""
        f, addresses = point.f, self.cx.workspace.base
        f.store(point.vector(self.pointers), addresses)
        word = Type(f"i{self.type.bits}")
        name = f"{'store' if store else 'load'}_lanes.{word}"
        arguments = addresses, vector, f.cast("zext", wanted, I64)
        call_shared(f, VOID, name, lambda g: _move_lanes(g, word, store=store), *arguments)


def _is_adjacent(pointers: Tile, shape: Shape, axis: int, type: Type) -> bool:
    """Only a guess at the best order, so the code that the analysis emits is thrown away."""
    bit, width = ix.axis_bits(shape, axis).start, ix.width_of(shape)
    index = ix.fixed_bits(0, bit) + ix.lane_bits(1) + ix.fixed_bits(0, width - bit - 1)
    form = Analysis(Point(Module().function("unused", VOID, []), index)).form(pointers, index)
    return form is not None and form.stride(0) == {None: size_of(type)}


def _move_lanes(f: Function, word: Type, *, store: bool) -> None:
    addresses, vector, wanted = f.params
    f.jump("lane")
    f.start("lane")
    left = f.value(I64, f"phi i64 [{wanted.ref}, %entry], [%rest, %lane]")
    lane = f.intrinsic("cttz", left, TRUE)
    places = f.load(PTR, f.offset(addresses, lane, I64)), f.offset(vector, lane, word)
    target, source = places if store else reversed(places)
    f.store(f.load(word, source), target)
    f.do(f"%rest = and {left}, {f.binary('sub', left, 1).ref}")
    f.branch(f.compare("ne", Value(I64, "%rest"), 0), "lane", "done")
    f.start("done")
    f.do("ret void")


def gather(f: Function, type: Type, addresses: Value) -> Value:
    lanes = addresses.type.lanes
    vector = type.times(lanes)
    name = f"llvm.masked.gather.{vector.suffix}.{addresses.type.suffix}"
    everything = constant(I1.times(lanes), True)
    return f.call(vector, name, addresses, constant(I32, 1), everything, Value(vector, "poison"))


def _scatter(f: Function, value: Value, addresses: Value) -> None:
    name = f"llvm.masked.scatter.{value.type.suffix}.{addresses.type.suffix}"
    f.call(VOID, name, value, addresses, constant(I32, 1), constant(I1.times(value.type.lanes), 1))


def _load(cx: Lowering, op: mlir.Op) -> Tile:
    _, mask, other = [*cx.operands(op), None, None][:3]
    access = Access.of(cx, op.operands[0], mask)
    other = cast(cx, "zext", other, access.type) if other else filled(access.type, 0)
    if op.flag("isVolatile"):
        cx.f.do("fence acquire")
    if access.shape:
        turned = _load_tile(access, permute(other, access.order), lend=not op.flag("isVolatile"))
        tile = view(turned, access.order, len(access.order))
    else:
        tile = _load_scalar(access, other)
    return cast(cx, "trunc", tile, held_as(op.result.type.element))


def _load_scalar(access: Access, other: Tile) -> Tile:
    cx, f = access.cx, access.cx.f
    result = f.variable(access.type)
    address = f.cast("inttoptr", cx.first_element(access.pointers), PTR)
    either(
        f,
        cx.first_element(access.mask),
        lambda: f.store(f.load(access.type, address), result),
        lambda: f.store(cx.first_element(other), result),
    )
    return Uniform(f.load(access.type, result))


def _load_tile(access: Access, other: Tile, *, lend: bool) -> Tile:
    cx, f = access.cx, access.cx.f
    home = cx.allocate(access.type, access.shape)
    is_large = len(access.order) > cx.lane_width
    rows = access.rows(*access.whole()) if lend and is_large else None
    if rows is None:
        _copy_in(access, home, other)
        return home
    loan = Loan(f, home, len(rows.buffer.steps))
    cx.loans.append(loan)

    def copy() -> None:
        _copy_in(access, home, other)
        loan.point_at(f, home.address, None)

    tensor = rows.buffer
    either(f, rows.usable, lambda: loan.point_at(f, tensor.address, tensor.row_stride), copy)
    return loan


def _copy_in(access: Access, home: Buffer, other: Tile) -> None:
    f = access.cx.f

    def adjacent(point: Point, address: Value) -> None:
        home.write(f, point.index, f.load(access.type.times(point.lanes), address))

    def scattered(point: Point, addresses: Value) -> None:
        home.write(f, point.index, gather(f, access.type, addresses))

    def partial(point: Point, wanted: Value) -> None:
        home.write(f, point.index, point.vector(other))
        with f.when(f.compare("ne", wanted, 0)):
            access.move_lanes(point, wanted, home.address_of(f, point.index), store=False)

    access.each_vector(adjacent, scattered, partial)


def _store(cx: Lowering, op: mlir.Op) -> None:
    f = cx.f
    access = Access.of(cx, op.operands[0], cx[op.operands[2]] if op.operands[2:] else None)
    turned = permute(cast(cx, "zext", cx[op.operands[1]], access.type), access.order)
    value = cx.row_major(turned, access.shape)
    if value.cost > HEAVY and access.shape:
        value = cx.materialise(value, access.shape)  # Its code would be written three times.
    analysis, form = access.whole()
    if cx.live_loans():
        cx.before_write(_written_range(f, form, access.type))
    if not access.shape:
        with f.when(cx.first_element(access.mask)):
            address = f.cast("inttoptr", cx.first_element(access.pointers), PTR)
            f.store(cx.first_element(value), address)
        return
    rows = access.rows(analysis, form) if len(access.order) > cx.lane_width else None
    if rows is None:
        _copy_out(access, value)
    else:
        tensor, shape = rows.buffer, access.shape
        either(
            f, rows.usable, lambda: cx.fill(tensor, value, shape), lambda: _copy_out(access, value)
        )


def _written_range(f: Function, form: Form | None, type: Type) -> tuple[Value, Value]:
    if form is None:
        return EVERYWHERE
    low, high, guard = form.bounds(f)
    last = f.intrinsic("sadd.sat", high, constant(I64, size_of(type) - 1))
    return f.select(guard, low, EVERYWHERE[0]), f.select(guard, last, EVERYWHERE[1])


def _copy_out(access: Access, value: Tile) -> None:
    f = access.cx.f

    def partial(point: Point, wanted: Value) -> None:
        with f.when(f.compare("ne", wanted, 0)):
            spilled = f.offset(access.cx.workspace.base, SCRATCH_BYTES // 2)
            f.store(point.vector(value), spilled)
            access.move_lanes(point, wanted, spilled, store=True)

    access.each_vector(
        lambda point, address: f.store(point.vector(value), address),
        lambda point, addresses: _scatter(f, point.vector(value), addresses),
        partial,
    )


RULES: dict[str, Rule] = {"tt.load": _load, "tt.store": _store}
