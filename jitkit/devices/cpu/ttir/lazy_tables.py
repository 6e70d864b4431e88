"""A lazy load whose vectors lie anywhere: a table holds the address of each."""

from jitkit.devices.cpu.emit import I64, PTR, VOID, Function, Value, constant, vector
from jitkit.devices.cpu.ttir import index as ix
from jitkit.devices.cpu.ttir.build import CACHE_LINE, FALSE, call_out_of_line, fold, repeat
from jitkit.devices.cpu.ttir.index import Index
from jitkit.devices.cpu.ttir.lazy_loads import EVERYWHERE, Addresses, LazyLoad
from jitkit.devices.cpu.ttir.workspace import Buffer, Local, size_of

_PER_LINE = CACHE_LINE // 8


class _Indirect(Buffer):
    def __init__(self, table: Value, backing: Buffer, lane_width: int) -> None:
        super().__init__(backing.type, table, backing.steps)
        self.adjacent_bits = lane_width

    def _start(self, f: Function, index: Index) -> Value:
        return ix.counter_offset(f, index, self.steps)

    def _move(self, f: Function, start: Value, move: tuple[int, int]) -> Value:
        offset, size = fold(f, "add", start, move[1]), self.steps[self.adjacent_bits]
        entry = f.offset(self.address, f.binary("udiv", offset, size), PTR)
        return f.offset(f.load(PTR, entry), f.binary("and", offset, size - 1))


class LazyTable(LazyLoad):
    """Each vector is in the tensor or in the backing buffer. Entries must be set in order, since
    setting some may overwrite those that follow.
    """

    def __init__(self, f: Function, backing: Local, table: Local) -> None:
        super().__init__(backing)
        self.sources, self._table = backing.sources | table.sources, table
        self._lane_width = len(backing.steps) - len(table.steps)
        self.lanes, self._vector_bytes = 1 << self._lane_width, backing.steps[self._lane_width]
        self._first, self._last = f.variable(I64), f.variable(I64)
        """The range of the tensor's addresses that the table points to."""

    def buffer(self, f: Function) -> Buffer:
        return _Indirect(self._table.address, self.backing, self._lane_width)

    def point_at(self, f: Function, index: Index, length: Value, address: Value) -> None:
        """Points the whole vectors from `index` onwards at adjacent elements of the tensor."""
        first, size = f.cast("ptrtoint", address, I64), f.binary("mul", length, size_of(self.type))
        last = f.binary("add", first, f.binary("sub", size, 1))
        for slot, op, end in ((self._first, "smin", first), (self._last, "smax", last)):
            f.store(f.intrinsic(op, f.load(I64, slot), end), slot)
        self._set(f, index, length, first, FALSE)

    def point_at_backing(
        self, f: Function, index: Index, length: Value, is_repeated: Value = FALSE
    ) -> None:
        """Points the vectors that overlap a run at their own places, or all at the first one's."""
        width = self._lane_width
        start = self.backing.address_of(f, ix.fixed_bits(0, width) + index[width:])
        length = f.binary("add", length, ix.counter_offset(f, index[:width], ix.dense_steps(width)))
        self._set(f, index, length, f.cast("ptrtoint", start, I64), is_repeated)

    def _set(self, f: Function, index: Index, length: Value, first: Value, repeats: Value) -> None:
        entries, span = self._table.address_of(f, index[self._lane_width :]), _PER_LINE * self.lanes
        step = f.select(repeats, constant(I64, 0), self._vector_bytes)
        steps = f.binary("mul", f.splat(step, _PER_LINE), vector(I64, range(_PER_LINE)))
        with repeat(f, f.binary("udiv", f.binary("add", length, span - 1), span)) as line:
            start = f.binary("add", first, f.binary("mul", f.binary("mul", line, _PER_LINE), step))
            addresses = f.binary("add", f.splat(start, _PER_LINE), steps)
            f.store(addresses, f.offset(entries, line, addresses.type))

    def use_backing(self, f: Function, backing: Value) -> None:
        f.store(EVERYWHERE[1], self._first)
        f.store(EVERYWHERE[0], self._last)

    def copy_if_overlapping(self, f: Function, backing: Value, written: Addresses) -> None:
        first, last = f.load(I64, self._first), f.load(I64, self._last)
        low, high = f.intrinsic("smax", first, written[0]), f.intrinsic("smin", last, written[1])
        with f.when(f.compare("sle", low, high)):
            table = f.offset(backing, self._table.storage.offset - self.backing.storage.offset)
            sizes = (constant(I64, n) for n in (1 << len(self._table.steps), self._vector_bytes))
            call_out_of_line(f, VOID, "recall_table", _define_copy, backing, table, *sizes)
            self.use_backing(f, backing)


def _define_copy(f: Function) -> None:
    """Moves each vector to its own place in the backing buffer."""
    backing, table, count, size = f.params
    with repeat(f, count) as number:
        entry, place = (
            f.offset(table, number, PTR),
            f.offset(backing, f.binary("mul", number, size)),
        )
        source = f.load(PTR, entry)
        with f.when(f.compare("ne", source, place)):
            f.call(VOID, "llvm.memcpy.p0.p0.i64", place, source, size, FALSE)
            f.store(place, entry)
    f.do("ret void")
