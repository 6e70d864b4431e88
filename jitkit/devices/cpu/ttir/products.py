"""Emits the function for C += A @ B, which keeps a block of C in registers.

A is read one word at a time. B is packed into panels as wide as the block, so that the innermost
loop reads it sequentially. A word is one element, or several for a dot instruction.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

from jitkit.devices.cpu.emit import I32, VOID, Function, Type, Value, constant
from jitkit.devices.cpu.machine import Machine
from jitkit.devices.cpu.ttir import index as ix
from jitkit.devices.cpu.ttir.build import TRUE, all_of, call_out_of_line, either, fold, repeat
from jitkit.devices.cpu.ttir.forecasts import Forecast
from jitkit.devices.cpu.ttir.multipliers import BfloatPairs, Multiplier, WidenedPairs
from jitkit.devices.cpu.ttir.workspace import size_of

_Sums = list[list[Value]]


class Operands(NamedTuple):
    c: Value
    a: Value
    a_stride: Value
    """The distance between A's rows."""
    b: Value
    terms: Value
    """How many products to add. Each one's A and B follow those of the one before."""
    spare: Value
    """Room for one more row of C."""
    is_safe: Value
    """Whether the factors are large enough for `BfloatPairs`."""


@dataclass(frozen=True)
class Product:
    type: Type
    m: int
    n: int
    k: int
    """The length of each sum, in words."""
    machine: Machine
    multiplier: Multiplier
    starts_at_zero: bool = False
    """Whether C is all zeros, and so need not be read."""
    most_terms: int = 1

    @property
    def word(self) -> Type:
        return I32 if self.multiplier.element else self.type

    @property
    def lanes(self) -> int:
        return min(self.n, self.machine.vector_bytes // size_of(self.type))

    @property
    def panel(self) -> int:
        """The number of columns in a register block of C."""
        return min(self.n, self.lanes * self.machine.vector_registers // 8)

    def row_blocks(self) -> list[tuple[int, int]]:
        """Splits C's rows into blocks that fill up to three quarters of the registers, as (rows,
        count) pairs.
        """
        tallest = min(self.machine.vector_registers * 3 // 4 * self.lanes // self.panel, 12)
        count = -(-self.m // tallest)
        rows, taller = divmod(self.m, count)
        return [block for block in ((rows + 1, taller), (rows, count - taller)) if block[1]]

    def packed_steps(self, matrices: int) -> list[int]:
        size = size_of(self.type)
        return [
            *ix.dense_steps(ix.log2(self.panel), size),
            *ix.dense_steps(ix.log2(self.n // self.panel), size * self.panel * self.k),
            *ix.dense_steps(ix.log2(self.k), size * self.panel),
            *ix.dense_steps(ix.log2(matrices), size * self.n * self.k),
        ]

    def call(self, f: Function, operands: Operands, forecasts: Sequence[Forecast]) -> None:
        """Multiplies, and meanwhile prefetches one tile of each forecast for each term."""
        shapes = "".join(f".{each.rows}x{each.columns}x{each.size}" for each in forecasts)
        places = (part for each in forecasts for part in (each.address, each.stride, each.step))
        define = partial(self._define, forecasts)
        call_out_of_line(f, VOID, self._name + shapes, define, *operands, *places)

    @property
    def _name(self) -> str:
        sizes = f"{self.m}x{self.n}x{self.k}x{self.most_terms}"
        return f"dot.{self.multiplier.name}.{self.type}.{sizes}{'.zero' * self.starts_at_zero}"

    def _define(self, shapes: Sequence[Forecast], f: Function) -> None:
        whole, places = Operands(*f.params[:7]), iter(f.params[7:])
        forecasts = [Forecast(next(places), next(places), next(places), *s[3:]) for s in shapes]
        done, panels = 0, self.n // self.panel
        with repeat(f, panels) as panel:
            column = fold(f, "mul", panel, self.panel)
            b = f.offset(whole.b, fold(f, "mul", column, self.k), self.type)
            if self.multiplier.left_offset:
                self._find_excess(f, whole._replace(b=b))
            for rows, count in self.row_blocks():
                with repeat(f, count) as block:
                    row = fold(f, "add", fold(f, "mul", block, rows), done)
                    c = f.offset(
                        whole.c, fold(f, "add", fold(f, "mul", row, self.n), column), self.type
                    )
                    a = f.offset(whole.a, fold(f, "mul", row, whole.a_stride))
                    # Each block prefetches in proportion to its share of C.
                    share = (
                        fold(f, "add", fold(f, "mul", panel, self.m), row),
                        rows,
                        self.m * panels,
                    )
                    ahead = [partial(each.prefetch_share, f, *share) for each in forecasts]
                    self._guarded_block(f, rows, whole._replace(c=c, a=a, b=b), ahead)
                done += rows * count
        f.do("ret void")

    def _find_excess(self, f: Function, operands: Operands) -> None:
        """Stores in the spare row what the offset of A's numbers adds to each column of a panel."""
        offset = constant(self.word.times(self.lanes), self.multiplier.left_offset)
        sums = [[constant(offset.type, 0)] * (self.panel // self.lanes)]
        self._store(f, operands.spare, self._accumulate(f, sums, operands, left=offset))

    def _guarded_block(
        self, f: Function, rows: int, block: Operands, ahead: Sequence[Callable[[Value], None]]
    ) -> None:
        sums = self._initial(f, block.c, rows)
        if self.multiplier.left_offset:
            excess = [f.load(sums[0][0].type, place) for place in self._places(f, block.spare, 0)]
            sums = [[f.binary("sub", *pair) for pair in zip(r, excess, strict=True)] for r in sums]
        is_safe = TRUE
        if isinstance(self.multiplier, BfloatPairs):
            every = [each for row in sums for each in row]
            is_normal = TRUE if self.starts_at_zero else BfloatPairs.are_not_subnormal(f, every)
            is_safe = all_of(f, block.is_safe, is_normal)

        def together() -> None:
            self._store(f, block.c, self._accumulate(f, sums, block, ahead))

        def row_by_row() -> None:
            exact = replace(self, multiplier=WidenedPairs())
            with repeat(f, rows) as row:
                c = f.offset(block.c, fold(f, "mul", row, self.n), self.type)
                a = f.offset(block.a, fold(f, "mul", row, block.a_stride))
                call_out_of_line(f, VOID, exact._name, exact._define_row, *block._replace(c=c, a=a))

        either(f, is_safe, together, row_by_row)

    def _define_row(self, f: Function) -> None:
        row = Operands(*f.params)
        self._store(f, row.c, self._accumulate(f, self._initial(f, row.c, 1), row))
        f.do("ret void")

    def _accumulate(
        self,
        f: Function,
        sums: _Sums,
        block: Operands,
        ahead: Sequence[Callable[[Value], None]] = (),
        left: Value | None = None,
    ) -> _Sums:
        """Adds the products to `sums`. If `left` is given, it stands for every word of A."""
        slots = [[f.variable(each.type) for each in row] for row in sums]
        for row_slots, row_sums in zip(slots, sums, strict=True):
            for slot, value in zip(row_slots, row_sums, strict=True):
                f.store(value, slot)
        unroll = min(2 if self.machine.vector_registers < 32 else 1, self.k)
        with repeat(f, block.terms if self.most_terms > 1 else 1) as term:
            for prefetch in ahead:
                prefetch(term)
            a = f.offset(block.a, fold(f, "mul", term, self.m * self.k), self.word)
            b = f.offset(block.b, fold(f, "mul", term, self.k * self.n), self.word)
            a_rows = [f.offset(a, fold(f, "mul", block.a_stride, row)) for row in range(len(sums))]
            with repeat(f, self.k // unroll) as group:
                for step in range(unroll):
                    k = fold(f, "add", fold(f, "mul", group, unroll), step)
                    self._step(f, slots, a_rows, b, k, left)
        return [[f.load(self.type.times(self.lanes), slot) for slot in row] for row in slots]

    def _step(
        self, f: Function, slots: _Sums, a_rows: list[Value], b: Value, k: Value, left: Value | None
    ) -> None:
        b_row = self._places(f, f.offset(b, fold(f, "mul", k, self.panel), self.word), 0)
        right = [f.load(self.word.times(self.lanes), place) for place in b_row]
        for a_row, row_slots in zip(a_rows, slots, strict=True):
            word = left or f.splat(f.load(self.word, f.offset(a_row, k, self.word)), self.lanes)
            for factor, slot in zip(right, row_slots, strict=True):
                total = f.load(self.type.times(self.lanes), slot)
                f.store(self.multiplier(f, word, factor, total), slot)

    def _places(self, f: Function, block: Value, row: int) -> list[Value]:
        columns = range(0, self.panel, self.lanes)
        return [f.offset(block, row * self.n + column, self.type) for column in columns]

    def _initial(self, f: Function, c: Value, rows: int) -> _Sums:
        type = self.type.times(self.lanes)
        if self.starts_at_zero:
            return [[constant(type, 0)] * (self.panel // self.lanes)] * rows
        return [[f.load(type, place) for place in self._places(f, c, row)] for row in range(rows)]

    def _store(self, f: Function, c: Value, sums: _Sums) -> None:
        for row, values in enumerate(sums):
            for value, place in zip(values, self._places(f, c, row), strict=True):
                f.store(value, place)
