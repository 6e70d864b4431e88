"""Guesses where a load or store will go when it next runs, so that the lines can be prefetched."""

from typing import NamedTuple

from jitkit.devices.cpu.emit import I64, Function, Value
from jitkit.devices.cpu.ttir import index as ix
from jitkit.devices.cpu.ttir.build import CACHE_LINE, fold, prefetch, repeat
from jitkit.devices.cpu.ttir.index import Index
from jitkit.devices.cpu.ttir.schedule import dependents
from jitkit.devices.cpu.ttir.tiles import Point
from jitkit.model import mlir

_MOST_LINES = 16
_PHASES = ("tt.reduce", "tt.scan", "tt.dot", "tt.dot_scaled")


def has_phases(kernel: mlir.Op) -> bool:
    """Whether a program runs several loops in turn, and so leaves each of its tensors idle."""
    loaded = dependents(kernel, "tt.load")
    return any(
        op.name in _PHASES or (op.name == "tt.load" and op.operands[0] in loaded)
        for op in kernel.walk()
    )


class Iteration(NamedTuple):
    is_first: Value
    is_last: Value


def predict(
    f: Function, address: Value, history: Value, iteration: Iteration | None
) -> tuple[Value, Value]:
    """Returns an access's next address and its usual step, given three words of its `history`.

    It will probably move as far as it last did. In a loop, the move from the last iteration to the
    first of the next program is kept apart.
    """
    number, steps, jumps = (
        f.cast("ptrtoint", address, I64),
        *(f.offset(history, n) for n in (8, 16)),
    )
    moved = f.binary("sub", number, f.load(I64, history))
    f.store(number, history)
    if not iteration:
        return f.offset(address, moved), moved
    f.store(moved, f.select(iteration.is_first, jumps, steps))
    step = f.load(I64, steps)
    return f.offset(address, f.select(iteration.is_last, f.load(I64, jumps), step)), step


class Forecast(NamedTuple):
    """Contiguous rows, `stride` bytes apart. A wrong guess only wastes prefetches."""

    address: Value
    stride: Value
    step: Value
    """How far the access moves each time."""
    rows: int
    columns: int
    size: int
    """The bytes in an element."""

    def prefetch(self, point: Point, index: Index) -> None:
        """Prefetches the elements at `index`, if the loop visits each once, in whole vectors."""
        f, width, lanes = point.f, ix.log2(self.columns), ix.lane_bits(ix.log2(point.lanes or 1))
        if len(index) != len(point.index) or index[: len(lanes)] != lanes:
            return
        columns, rows = index[:width], index[width:]
        steps = ix.dense_steps(len(rows))
        row = fold(f, "add", ix.counter_offset(f, rows, steps), ix.static_offset(rows, steps))
        address = f.offset(self.address, fold(f, "mul", row, self.stride))
        address = f.offset(address, ix.counter_offset(f, columns, ix.dense_steps(width, self.size)))
        for done in range(0, point.lanes, self.columns):
            start = f.offset(address, fold(f, "mul", self.stride, done // self.columns))
            self._prefetch_columns(f, start, min(point.lanes, self.columns), level=1)

    def prefetch_share(
        self, f: Function, first: Value, count: int, total: int, later: Value
    ) -> None:
        """Prefetches `count` of the rows' `total` equal parts, starting with part `first`, for the
        access that comes `later` than the next.
        """
        start = f.binary("udiv", fold(f, "mul", first, self.rows), total)
        top = f.offset(self.address, fold(f, "mul", self.step, later))
        with repeat(f, -(-count * self.rows // total)) as row:
            address = f.offset(top, f.binary("mul", fold(f, "add", start, row), self.stride))
            self._prefetch_columns(f, address, self.columns, level=2)

    def _prefetch_columns(self, f: Function, address: Value, count: int, level: int) -> None:
        for offset in range(0, count * self.size, CACHE_LINE)[:_MOST_LINES]:
            prefetch(f, f.offset(address, offset), level)
