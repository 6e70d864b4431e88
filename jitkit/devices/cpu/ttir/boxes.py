"""Recognises masks that keep a rectangle (a box) of a tile, as at the edge of a tensor.

One out-of-line function copies all such tiles, so edges cost little to run and to compile.
"""

from collections.abc import Iterator
from typing import NamedTuple

from jitkit.devices.cpu.emit import I64, VOID, Function, Type, Value, constant
from jitkit.devices.cpu.ttir.affine import ORDERINGS, Analysis, Form, compared_bounds
from jitkit.devices.cpu.ttir.build import (
    CACHE_LINE,
    FALSE,
    all_of,
    call_out_of_line,
    compare,
    fold,
    known,
    resize,
)
from jitkit.devices.cpu.ttir.index import Index
from jitkit.devices.cpu.ttir.tiles import Map, Tile, View
from jitkit.devices.cpu.ttir.workspace import Buffer, SplitBuffer, size_of


class Limit(NamedTuple):
    """A bound on the index that `bits` form: it is less than `value` if `is_end`, and otherwise at
    least `value`.
    """

    bits: range
    value: Value
    is_end: bool


class Box:
    """A mask expressed as limits on the row and the column.

    It is exact if all `guards` are true.
    """

    def __init__(self, analysis: Analysis, columns: int) -> None:
        self.analysis, self.f = analysis, analysis.f
        self.axes = range(columns, len(analysis.point.index)), range(columns)
        self.limits: list[Limit] = []
        self.conditions: list[Value] = []
        """The parts of the mask that are the same for every element."""
        self.guards: list[Value] = []

    @staticmethod
    def of(analysis: Analysis, mask: Tile, columns: int) -> "Box | None":
        box = Box(analysis, columns)
        fits = all(box._add(*part) for part in _conjuncts(mask, analysis.point.index))
        return box if fits else None

    def is_full(self) -> Value:
        reached = (
            compare(self.f, *(("sge", value, 1 << len(bits)) if is_end else ("sle", value, 0)))
            for bits, value, is_end in self.limits
        )
        return all_of(self.f, *self.conditions, *reached)

    def head(self, size: int, guard: Value) -> Value:
        """For a one-row tile, returns the largest `SplitBuffer.head` that covers only unmasked
        elements.
        """
        f = self.f
        first, end = self._interval(self.axes[1], size)
        usable = all_of(f, guard, *self.conditions, compare(f, "eq", first, 0))
        return f.select(usable, f.binary("and", end, -SplitBuffer.GRANULE), 0)

    def end_column(self) -> Value:
        return self._interval(self.axes[1], 1)[1]

    def load(self, tensor: Buffer, backing: Buffer, other: Value, skip: Value) -> None:
        """Copies the box, except the first `skip` bytes of each row, and pads the tile with
        `other`.
        """
        f, bits = self.f, other.type.bits
        word = f.cast("zext", f.cast("bitcast", other, Type(f"i{bits}")), I64)
        pattern = f.binary("mul", word, sum(1 << shift for shift in range(0, 64, bits)))
        size = constant(I64, size_of(backing.type) << len(backing.steps))
        call_out_of_line(
            f, VOID, "load_box", _load_box, *self._geometry(tensor, backing), skip, size, pattern
        )

    def store(self, tensor: Buffer, backing: Buffer, skip: Value) -> None:
        call_out_of_line(
            self.f, VOID, "store_box", _store_box, *self._geometry(tensor, backing), skip
        )

    def _add(self, mask: Tile, index: Index) -> bool:
        if uniform := self.analysis.form(mask, index):
            self.conditions.append(uniform.base)
            self.guards.append(uniform.guard)
            return True
        if not isinstance(mask, Map) or mask.name not in ORDERINGS:
            return False
        forms = self.analysis.operand_forms(mask, index)
        if forms is None:
            return False
        self.guards += [compared_bounds(self.f, mask.name, form).guard for form in forms]
        lesser, greater = forms if "l" in mask.name else reversed(forms)
        return self._add_ordering(lesser, greater, or_equal=mask.name.endswith("e"))

    def _add_ordering(self, lesser: Form, greater: Form, *, or_equal: bool) -> bool:
        """Adds a comparison as a limit, and returns whether that was possible.

        One side must be uniform, and the other must count along the top bits of an axis.
        """
        if len(lesser.terms + greater.terms) != 1:
            return False
        ((bits, stride),) = lesser.terms + greater.terms
        if known(stride) != 1 or not any(
            bits.start in a and bits.stop == a.stop for a in self.axes
        ):
            return False
        f, is_end = self.f, bool(lesser.terms)
        counting, bound = (lesser, greater) if is_end else (greater, lesser)
        value = f.intrinsic("ssub.sat", resize(f, bound.base, I64), resize(f, counting.base, I64))
        if or_equal == is_end:
            value = f.intrinsic("sadd.sat", value, constant(I64, 1))
        self.limits.append(Limit(bits, value, is_end))
        return True

    def _interval(self, axis: range, unit: int) -> list[Value]:
        f = self.f
        ends = [constant(I64, 0), constant(I64, unit << len(axis))]
        for bits, value, is_end in self.limits:
            if bits.start in axis:
                inside = f.intrinsic("smin", value, constant(I64, 1 << len(bits)))
                inside = f.intrinsic("smax", inside, constant(I64, 0))
                scaled = fold(f, "mul", inside, unit << bits.start - axis.start)
                ends[is_end] = f.intrinsic("smin" if is_end else "smax", ends[is_end], scaled)
        return ends

    def _geometry(self, tensor: Buffer, backing: Buffer) -> list[Value]:
        """Returns the arguments for `_copy_box`."""
        f, size = self.f, size_of(backing.type)
        first_row, end_row = self._interval(self.axes[0], 1)
        end_row = f.select(all_of(f, *self.conditions), end_row, 0)
        row_bytes = constant(I64, size << len(self.axes[1]))
        places = [tensor.address, tensor.row_stride or row_bytes, backing.address, row_bytes]
        return [*places, first_row, end_row, *self._interval(self.axes[1], size)]


def _conjuncts(mask: Tile, index: Index) -> Iterator[tuple[Tile, Index]]:
    pending, seen = [(mask, index)], set()
    while pending:
        tile, index = part = pending.pop()
        if part in seen:
            continue
        seen.add(part)
        if isinstance(tile, View):
            pending.append((tile.source, tile.source_index(index)))
        elif isinstance(tile, Map) and tile.name == "and":
            pending += [(operand, index) for operand in tile.operands]
        else:
            yield part


def _copy_box(f: Function, *, store: bool) -> None:
    tensor, stride, backing, row_bytes, first_row, end_row, first_byte, end_byte, skip = f.params[
        :9
    ]
    first_byte = f.intrinsic("smax", first_byte, skip)
    with f.when(f.compare("slt", first_byte, end_byte)), f.loop(first_row, end_row) as row:
        places = [
            f.offset(base, f.binary("add", f.binary("mul", row, step), first_byte))
            for base, step in ((tensor, stride), (backing, row_bytes))
        ]
        target, source = places if store else reversed(places)
        length = f.binary("sub", end_byte, first_byte)
        f.call(VOID, "llvm.memcpy.p0.p0.i64", target, source, length, FALSE)
    f.do("ret void")


def _store_box(f: Function) -> None:
    _copy_box(f, store=True)


def _load_box(f: Function) -> None:
    """Pads the tile in whole cache lines from the first element outside the box, and then copies
    the box.
    """
    _, _, backing, row_bytes, first_row, end_row, first_byte, end_byte, _, size, pattern = f.params
    whole_rows = f.binary("mul", end_row, row_bytes)
    is_wide = f.compare("eq", end_byte, row_bytes)
    covered = f.select(is_wide, whole_rows, f.intrinsic("smin", end_byte, whole_rows))
    covered = f.select(f.compare("eq", f.binary("or", first_row, first_byte), 0), covered, 0)
    line = f.splat(pattern, CACHE_LINE // 8)
    with f.loop(f.binary("and", covered, -CACHE_LINE), size, CACHE_LINE) as offset:
        f.store(line, f.offset(backing, offset))
    _copy_box(f, store=False)
