"""Loads that copy nothing: the tile is read from its tensor until a store may overwrite it.

Each such tile has a backing buffer in the workspace, and is copied there only when necessary. Which
of the two holds the tile is decided at run time. So the code that reads the tile is emitted once,
and is plain vector loads either way.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from jitkit.devices.cpu.emit import I64, PTR, VOID, Function, Value, constant
from jitkit.devices.cpu.ttir.build import FALSE, call_out_of_line, fold, known
from jitkit.devices.cpu.ttir.forecasts import Forecast
from jitkit.devices.cpu.ttir.index import Index
from jitkit.devices.cpu.ttir.tiles import Point, Tile
from jitkit.devices.cpu.ttir.workspace import Buffer, Local, SplitBuffer, size_of

Addresses = tuple[Value, Value]
"""The first and last address of a range, both inclusive."""
EVERYWHERE = constant(I64, -(2**63)), constant(I64, 2**63 - 1)


class LazyLoad(Tile):
    grains = Buffer.grains

    def __init__(self, backing: Local) -> None:
        self.type, self.sources, self.backing = backing.type, backing.sources, backing
        self.forecast: Forecast | None = None

    def emit(self, point: Point, index: Index) -> Value:
        if point.prefetches and self.forecast:
            self.forecast.prefetch(point, index)
        part = point.parts.get(self) if index == point.index else None
        return (part or self.buffer(point.f)).emit(point, index)

    def buffer(self, f: Function) -> Buffer:
        raise NotImplementedError

    def use_backing(self, f: Function, backing: Value) -> None:
        """Records that the whole tile is in its backing buffer, whose address is given."""
        raise NotImplementedError

    def copy_if_overlapping(self, f: Function, backing: Value, written: Addresses) -> None:
        """Copies the tile to its backing buffer if it overlaps the addresses `written`."""
        raise NotImplementedError


class _Placed(LazyLoad):
    """A lazy load that an address and a number of bytes describe."""

    def __init__(self, f: Function, backing: Local) -> None:
        super().__init__(backing)
        self._address, self._bytes = f.variable(PTR), f.variable(I64)

    def _set(self, f: Function, address: Value, count: Value) -> None:
        f.store(address, self._address)
        f.store(count, self._bytes)

    def _get(self, f: Function) -> tuple[Value, Value]:
        return f.load(PTR, self._address), f.load(I64, self._bytes)


class LazyRows(_Placed):
    """A tile that lies wholly in the tensor or wholly in its backing buffer, given by an address
    and a row stride.
    """

    def __init__(self, f: Function, backing: Local, column_bits: int) -> None:
        super().__init__(f, backing)
        self._steps = backing.steps[:column_bits]
        self._rows = 1 << (len(backing.steps) - column_bits)
        self._row_bytes = constant(I64, size_of(backing.type) << column_bits)

    def buffer(self, f: Function) -> Buffer:
        address, stride = self._get(f)
        return Buffer(self.type, address, self._steps, stride if self._rows > 1 else None)

    def point_at(self, f: Function, tensor: Buffer) -> None:
        self._set(f, tensor.address, tensor.row_stride or self._row_bytes)

    def use_backing(self, f: Function, backing: Value) -> None:
        self._set(f, backing, self._row_bytes)

    def copy_if_overlapping(self, f: Function, backing: Value, written: Addresses) -> None:
        (address, stride), rows = self._get(f), constant(I64, self._rows)
        with _copying_if_overlapping(f, written, backing, address, stride, rows, self._row_bytes):
            self.use_backing(f, backing)


class LazyHead(_Placed):
    """A one-row tile whose start lies in the tensor and whose end is in the backing buffer.

    This avoids copying a row that is shorter than its block, which is common.
    """

    def __init__(self, f: Function, backing: Local) -> None:
        super().__init__(f, backing)
        self.split_rows = (self,)

    def buffer(self, f: Function) -> Buffer:
        return SplitBuffer(*self._get(f), self.backing)

    def point_at(self, f: Function, tensor: Buffer, head: Value) -> None:
        self._set(f, tensor.address, head)

    def use_backing(self, f: Function, backing: Value) -> None:
        self._set(f, backing, constant(I64, 0))

    def copy_if_overlapping(self, f: Function, backing: Value, written: Addresses) -> None:
        (address, head), rows = self._get(f), constant(I64, 1)
        with _copying_if_overlapping(f, written, backing, address, head, rows, head):
            self.use_backing(f, backing)


@contextmanager
def _copying_if_overlapping(f: Function, written: Addresses, *tile: Value) -> Iterator[None]:
    """Copies a tile if it overlaps the addresses, and then runs the code emitted in the context."""
    _, address, stride, rows, row_bytes = tile
    low = high = f.cast("ptrtoint", address, I64)
    if known(rows) != 1:
        bottom = f.binary("add", low, f.binary("mul", stride, fold(f, "sub", rows, 1)))
        low, high = f.intrinsic("smin", low, bottom), f.intrinsic("smax", low, bottom)
    ends_after = f.compare("sgt", f.binary("add", high, row_bytes), written[0])
    with f.when(f.binary("and", f.compare("sle", low, written[1]), ends_after)):
        call_out_of_line(f, VOID, "recall", _define_copy, *tile)
        yield


def _define_copy(f: Function) -> None:
    backing, address, stride, rows, row_bytes = f.params
    with f.when(f.compare("ne", address, backing)), f.loop(constant(I64, 0), rows) as row:
        source = f.offset(address, f.binary("mul", row, stride))
        target = f.offset(backing, f.binary("mul", row, row_bytes))
        f.call(VOID, "llvm.memcpy.p0.p0.i64", target, source, row_bytes, FALSE)
    f.do("ret void")
