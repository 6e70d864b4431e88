"""Emits the slow path of a load or store, for partial warps and scattered addresses.

The code is kept out of line, in one function for each kind of access.
"""

from jitkit.devices.cpu.emit import I32, I64, PTR, VOID, Function, Type, Value, constant, vector
from jitkit.devices.cpu.ptx import lanes
from jitkit.devices.cpu.ptx.shapes import GROUPINGS, relative
from jitkit.devices.cpu.ptx.syntax import WARP
from jitkit.devices.cpu.ptx.values import WarpValue
from jitkit.devices.cpu.ptx.warp import Warp, leave, unlikely


def move(
    warp: Warp, base: Value, offsets: WarpValue, buffer: Value, width: int, *, stores: bool
) -> None:
    """Copies `width` bytes for each active lane between `base + offsets` and `buffer`."""

    def define(fn: Function) -> None:
        _Mover(fn, fn.params[:3], offsets.with_fields(fn.params[3:]), width, stores).define()

    fn, arguments, done = warp.fn, [base, buffer, warp.mask], warp.fn.fresh("moved")
    # With padded rows no warp is ever full, so this case is common enough to emit inline.
    if warp.symbols.threads.has_idle_padding:
        _Mover(fn, arguments, offsets, width, stores).try_rows(done)
    key = offsets.shape.geometry, offsets.bits, width, stores
    warp.call_subroutine(key, define, *arguments, *offsets.fields)
    fn.jump(done)
    fn.start(done)


class _Mover:
    def __init__(
        self, fn: Function, arguments: list[Value], offsets: WarpValue, width: int, stores: bool
    ) -> None:
        self._fn, self._offsets, self._width, self._stores = fn, offsets, width, stores
        self._base, self._buffer, self._mask = arguments
        self._consecutive = tuple(range(0, WARP * width, width))
        self._unit = lanes.integer(8 * width) if width <= 8 else I64.times(width // 8)

    def define(self) -> None:
        fn, offsets = self._fn, self._offsets
        self.try_rows("moved")
        values = offsets.vector(fn)
        array = lanes.Array.of(fn, values)
        with fn.when(fn.compare("eq", self._mask, lanes.FULL)):
            if offsets.shape.is_varying:
                self._move_if_consecutive(values)
            with fn.loop(constant(I32, 0), WARP) as lane:
                self._move_lane(array[lane], lane)
            leave(fn)
        with lanes.each(fn, self._mask) as lane:
            self._move_lane(array[lane], lane)
        fn.jump("moved")
        fn.start("moved")
        fn.do("ret void")

    def try_rows(self, done: str) -> None:
        """Does the access with masked vector moves and jumps to `done`, where that is possible."""
        fn, length = self._fn, self._row_length()
        if length is None:
            return
        rows, wrapped = fn.fresh("rows"), fn.fresh("wrapped")
        has_wrapped = fn.binary("xor", self._offsets.follows_offsets(fn), True)
        fn.branch(unlikely(fn, has_wrapped), wrapped, rows)
        fn.start(rows)
        for first in range(0, WARP, length):
            self._move_masked(first, length)
        fn.jump(done)
        fn.start(wrapped)

    def _row_length(self) -> int | None:
        """Returns how many lanes in a row have consecutive addresses, or None if masked moves
        cannot be used.
        """
        shape = self._offsets.shape
        for groups in GROUPINGS if self._width in (4, 8) else ():
            wanted = relative(self._consecutive, groups)
            if groups >= shape.groups and shape.split(groups).offsets == wanted:
                return WARP // groups
        return None

    def _pointer(self, offset: Value) -> Value:
        fn = self._fn
        return lanes.pointer(fn, fn.binary("add", self._base, lanes.resize(fn, offset, 64, True)))

    def _copy(self, type: Type, memory: Value, buffer: Value) -> None:
        source, target = (buffer, memory) if self._stores else (memory, buffer)
        self._fn.store(self._fn.load(type, source), target)

    def _move_lane(self, offset: Value, lane: Value) -> None:
        self._copy(
            self._unit, self._pointer(offset), self._fn.offset(self._buffer, lane, self._unit)
        )

    def _move_if_consecutive(self, values: Value) -> None:
        """Tests at run time for consecutive addresses, which the analysis often cannot prove."""
        fn, first = self._fn, lanes.extract(self._fn, values, 0)
        steps = vector(values.type.scalar, self._consecutive)
        matches = fn.compare("eq", values, fn.binary("add", lanes.spread(fn, first), steps))
        with fn.when(fn.compare("eq", lanes.to_mask(fn, matches), lanes.FULL)):
            self._copy(I64.times(WARP * self._width // 8), self._pointer(first), self._buffer)
            leave(fn)

    def _move_masked(self, first: int, length: int) -> None:
        fn, type = self._fn, self._unit.times(length)
        pointer = self._pointer(self._offsets.unwrapped().at(fn, first))
        flags = lanes.flags_of(fn, self._mask, range(first, first + length))
        buffer = fn.offset(self._buffer, first, self._unit)
        # This older form has the alignment as an operand. LLVM 22 upgrades it automatically.
        place = [pointer, constant(I32, 1), flags]
        if self._stores:
            name = f"llvm.masked.store.{type.suffix}.{PTR.suffix}"
            fn.call(VOID, name, fn.load(type, buffer), *place)
        else:
            name = f"llvm.masked.load.{type.suffix}.{PTR.suffix}"
            fn.store(fn.call(type, name, *place, constant(type, 0)), buffer)
