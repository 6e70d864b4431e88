"""Tiles that are stored in memory, and the allocator for the worker thread's workspace."""

from collections.abc import Sequence

from jitkit.devices.cpu.emit import I1, I8, Function, Type, Value
from jitkit.devices.cpu.ttir import index as ix
from jitkit.devices.cpu.ttir.build import CACHE_LINE, concatenate, fold, shuffle
from jitkit.devices.cpu.ttir.forecasts import Forecast
from jitkit.devices.cpu.ttir.index import Index
from jitkit.devices.cpu.ttir.schedule import Time
from jitkit.devices.cpu.ttir.tiles import Point, Storage, Tile
from jitkit.model import cpu_abi

SCRATCH_BYTES = 1024
"""The bytes at the start of the workspace that are used to pass vectors to out-of-line functions.
"""
_HEADER_BYTES = SCRATCH_BYTES + 1024


def in_memory(type: Type) -> Type:
    return I8.times(type.lanes) if type.scalar == I1 else type


def size_of(type: Type) -> int:
    return in_memory(type).bits // 8


class Buffer(Tile):
    """A tile in memory.

    Each low bit of the index adds its entry of `steps` to the byte offset, and any higher bits
    count rows that are `row_stride` bytes apart.
    """

    grains = frozenset([0])
    forecast: Forecast | None = None
    """For a store's target, where that store will probably go next."""

    def __init__(
        self, type: Type, address: Value, steps: Sequence[int], row_stride: Value | None = None
    ) -> None:
        self.type, self.address, self.steps, self.row_stride = type, address, steps, row_stride
        dense = ix.dense_steps(len(steps), size_of(type))
        gaps = (bit for bit, step in enumerate(steps) if step != dense[bit])
        self.adjacent_bits = next(gaps, len(steps))

    def address_of(self, f: Function, index: Index) -> Value:
        """Returns the address of the element in lane 0."""
        return self._move(f, self._start(f, index), self._static_move(index, 0))

    def emit(self, point: Point, index: Index) -> Value:
        """Loads the contiguous pieces that hold the lanes' elements, and shuffles them."""
        f, stored = point.f, in_memory(self.type)
        if not ix.has_lanes(index):
            return f.cast("trunc", f.load(stored, self.address_of(f, index)), self.type)
        width = self._piece_width(index)
        piece_index = ix.fixed_bits(0, width) + index[width:]
        moves = [self._static_move(piece_index, lane) for lane in range(point.lanes)]
        distinct = list(dict.fromkeys(moves))
        start = self._start(f, index)
        pieces = [f.load(stored.times(1 << width), self._move(f, start, m)) for m in distinct]
        steps = ix.dense_steps(width)
        picks = [
            (distinct.index(move) << width) + ix.static_offset(index[:width], steps, lane)
            for lane, move in enumerate(moves)
        ]
        return f.cast("trunc", shuffle(f, concatenate(f, pieces), picks), self.type)

    def write(self, f: Function, index: Index, value: Value) -> None:
        """Stores one vector.

        The lanes must be the index's lowest bits, and at most `adjacent_bits` of them.
        """
        stored, address = f.cast("zext", value, in_memory(self.type)), self.address_of(f, index)
        line = CACHE_LINE // size_of(self.type)
        if self.sources or stored.type.lanes <= line:
            f.store(stored, address)
            return
        # LLVM would write a tensor's higher line first, which upsets the processor's prefetcher.
        for first in range(0, stored.type.lanes, line):
            part = shuffle(f, stored, range(first, first + line))
            f.do(f"store volatile {part}, {f.offset(address, first, stored.type.scalar)}, align 1")

    def _piece_width(self, index: Index) -> int:
        """Returns the log2 of the elements to load at once.

        A piece may include unused elements, so that a `tt.split` still loads whole vectors.
        """
        width = unused = 0
        for position, bit in enumerate(index[: self.adjacent_bits]):
            unused += bit.source == "fixed"
            if isinstance(bit.source, ix.Counter) or unused > 2:
                break
            if bit.source == "lane":
                width = position + 1
        return width

    def _start(self, f: Function, index: Index) -> Value:
        """Returns the part of an address that depends on the loop counters.

        `_move` adds the rest.
        """
        columns, rows = index[: len(self.steps)], index[len(self.steps) :]
        address = self.address
        if self.row_stride:
            row = ix.counter_offset(f, rows, ix.dense_steps(len(rows)))
            address = f.offset(address, fold(f, "mul", row, self.row_stride))
        return f.offset(address, ix.counter_offset(f, columns, self.steps))

    def _static_move(self, index: Index, lane: int) -> tuple[int, int]:
        """Returns the part of an address that is known at compile time, as rows and bytes."""
        columns, rows = index[: len(self.steps)], index[len(self.steps) :]
        row = ix.static_offset(rows, ix.dense_steps(len(rows)), lane)
        return row, ix.static_offset(columns, self.steps, lane)

    def _move(self, f: Function, start: Value, move: tuple[int, int]) -> Value:
        address, (rows, offset) = start, move
        if rows and self.row_stride:
            address = f.offset(address, fold(f, "mul", self.row_stride, rows))
        return f.offset(address, offset) if offset else address


class SplitBuffer(Buffer):
    """A row in two parts: its first `head` bytes are at `address`, and the others are at their
    usual offsets in `rest`.
    """

    GRANULE = 256
    """`head` is a multiple of this or the whole row, so that no vector straddles the two parts."""

    def __init__(self, address: Value, head: Value, rest: Buffer) -> None:
        super().__init__(rest.type, address, rest.steps)
        self.head, self.rest, self.split_rows = head, rest, (self,)
        self.adjacent_bits = min(self.adjacent_bits, ix.log2(self.GRANULE // size_of(rest.type)))

    def _start(self, f: Function, index: Index) -> Value:
        return ix.counter_offset(f, index, self.steps)

    def _move(self, f: Function, start: Value, move: tuple[int, int]) -> Value:
        offset = fold(f, "add", start, move[1])
        in_head = f.compare("ult", offset, self.head)
        return f.offset(f.select(in_head, self.address, self.rest.address), offset)


class Local(Buffer):
    """A buffer in the workspace."""

    def __init__(self, type: Type, address: Value, steps: Sequence[int], storage: Storage) -> None:
        super().__init__(type, address, steps)
        self.storage = storage
        self.sources = frozenset([storage])


class Workspace:
    """Allocates buffers, reusing the memory of dead ones so that a program stays in the cache."""

    def __init__(self, f: Function, base: Value) -> None:
        self.f, self.base = f, base
        self.live: list[Local] = []
        self._peak, self._lasting = _HEADER_BYTES, iter(range(SCRATCH_BYTES, _HEADER_BYTES, 32))

    @property
    def size(self) -> int:
        return _round_up(self._peak, cpu_abi.WORKSPACE_ALIGNMENT)

    def allocate(self, type: Type, steps: Sequence[int], now: Time, until: Time) -> Local:
        self.live = [
            buffer
            for buffer in self.live
            if max(buffer.storage.reserved_until, buffer.storage.read_until) >= now
        ]
        # An extra cache line lets a run end with a whole vector. It also keeps large buffers from
        # being a multiple of 4096 bytes apart, which causes cache conflicts.
        size = _round_up(size_of(type) << len(steps), CACHE_LINE) + CACHE_LINE
        offset = _HEADER_BYTES
        for taken in sorted((buffer.storage for buffer in self.live), key=lambda s: s.offset):
            if offset + size <= taken.offset:
                break
            offset = taken.offset + taken.size
        self._peak = max(self._peak, offset + size)
        storage = Storage(offset, size, until)
        self.live.append(Local(type, self.address_of(storage), steps, storage))
        return self.live[-1]

    def lasting_words(self) -> Value | None:
        """Returns four words that keep their values from one program to the next, if any are left.

        They start with arbitrary values.
        """
        offset = next(self._lasting, None)
        return self.f.offset(self.base, offset) if offset else None

    def address_of(self, storage: Storage) -> Value:
        return self.f.offset(self.base, storage.offset)


def _round_up(size: int, unit: int) -> int:
    return -(-size // unit) * unit
