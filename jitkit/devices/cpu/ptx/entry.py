"""Emits the entry function, which loops over thread blocks and runs the warps of each.

The workspace holds, in order: the scheduler's state if the kernel needs one, each warp's frame, a
margin, and the shared memory. A kernel that yields in a grid-stride loop has frames and shared
memory for a whole batch of blocks.
"""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import NamedTuple

from jitkit.devices.cpu.emit import I1, I8, I32, I64, PTR, VOID, Function, Value, constant
from jitkit.devices.cpu.ptx import lanes
from jitkit.devices.cpu.ptx.rules import debugging
from jitkit.devices.cpu.ptx.suspension import FINISHED, FIRST_YIELD, START, Suspension
from jitkit.devices.cpu.ptx.symbols import Symbols
from jitkit.devices.cpu.ptx.syntax import RESERVED_SHARED, align_up
from jitkit.devices.cpu.ptx.warp import (
    Context,
    Frame,
    invariant_load,
    launch_field,
    return_if_stopped,
    stack_floor,
    unlikely,
)
from jitkit.model import cpu_abi

_BLOCKS_IN_A_ROW = 128
_DESCRIBED_BYTES = 1 << 18
_FRAME_BYTES_IN_A_BATCH = 64 << 10
_SHARED_BYTES_IN_A_BATCH = 16 << 10  # It is accessed at random, so it has to stay in the L1 cache.


class _Resident(NamedTuple):
    """A thread block that has been given frames and shared memory in the workspace."""

    context: Context
    frames: Value


class Fused(NamedTuple):
    """A version of the kernel that runs several warps to their end, from `fusion`."""

    function: Function
    warps: int
    may_decline: bool


class Entry:
    def __init__(
        self,
        symbols: Symbols,
        kernel: Function,
        frame: Frame,
        suspension: Suspension,
        fused: Fused | None,
        debugged: bool,
    ) -> None:
        self._fused, self._is_debugged = fused, debugged
        self._symbols, self._kernel, self._suspension = symbols, kernel, suspension
        self._frame_size = frame.size
        self._order = (0, 1, 2)
        """The grid's axes, starting with the one along which blocks are numbered."""
        self._batch = self._batch_size()
        self._frames_offset = cpu_abi.SCHEDULE_BYTES if suspension.needs_scheduler else 0
        frames_end = self._frames_offset + self._batch * symbols.warps * frame.size
        alignment = max(symbols.shared_alignment, cpu_abi.SHARED_ALIGNMENT)
        shared_offset = align_up(frames_end + cpu_abi.SHARED_MARGIN, alignment)
        self.workspace_size = shared_offset + self._batch * symbols.static_shared
        self._fn = symbols.module.function(cpu_abi.ENTRY, VOID, [PTR, PTR, I64, I64], exported=True)
        self._launch, self._workspace, self._first, self._last = self._fn.params
        self._floor = stack_floor(self._fn)
        self._shared = self._fn.offset(self._workspace, shared_offset)
        if symbols.has_wgmma:
            # Kernels make matrix descriptors from the low bits of generic pointers, too.
            padding = self._fn.binary("mul", lanes.address(self._fn, self._shared), -1)
            padding = self._fn.binary("and", padding, _DESCRIBED_BYTES - 1)
            self._shared = self._fn.offset(self._shared, padding)
            self.workspace_size += _DESCRIBED_BYTES
        if symbols.checks:
            symbols.checks.start_kernel(self._fn, symbols, self._shared)

    def lower(self, *, by_rows: bool) -> None:
        """Emits the body.

        With `by_rows`, one warp runs in many adjacent blocks before the next warp starts, so that
        memory is read along its rows.
        """
        fn, zero = self._fn, constant(I64, 0)
        if by_rows:
            self._order = self._symbols.threads.order
        if self._batch > 1:
            with self._each_batch(self._batch) as batch:
                self._run_in_rounds(lambda: self._each_resident(*batch))
        elif by_rows and not self._is_debugged:
            with (
                self._each_row_segment() as (start, end, *across),
                self._each_warp() as warp,
                fn.loop(start, end) as along,
            ):
                block = self._resident(zero, [along, *across])
                self._run(block, warp, self._lanes_of(warp), constant(I32, START))
        else:
            with self._each_block(self._first, self._last) as (_, coordinates):
                self._run_block(self._resident(zero, coordinates))
        fn.do("ret void")

    def _batch_size(self) -> int:
        symbols = self._symbols
        if (
            not self._suspension.yields
            or symbols.has_dynamic_shared
            or symbols.uses(RESERVED_SHARED)
        ):
            return 1
        if symbols.checks or self._is_debugged:  # These track one block at a time.
            return 1
        by_frames = _FRAME_BYTES_IN_A_BATCH // (symbols.warps * self._frame_size)
        return max(1, min(by_frames, _SHARED_BYTES_IN_A_BATCH // max(symbols.static_shared, 1)))

    def _clear_reserved(self, block: _Resident) -> None:
        if self._symbols.uses(RESERVED_SHARED):
            start = self._fn.offset(
                block.context.shared, self._symbols.shape_of(RESERVED_SHARED).low[0]
            )
            self._fn.store(constant(I8.times(RESERVED_SHARED.size), 0), start)

    def _run_block(self, block: _Resident) -> None:
        self._clear_reserved(block)
        if self._is_debugged:
            debugging.start_block(self._fn, self._symbols, block.context)
        if checks := self._symbols.checks:
            checks.runtime.call(self._fn, "block", self._launch, *block.context.block)
        if self._suspension.needs_scheduler:
            self._run_scheduled(block)
        elif self._fused:
            self._run_fused(block, self._fused)
        else:
            self._run_warps(block, constant(I32, 0), self._symbols.warps)

    def _run_warps(self, block: _Resident, first: Value, count: int) -> None:
        """Runs some of a block's warps. If it has barriers, those are all of them."""
        if self._suspension.points:
            self._run_in_rounds(lambda: nullcontext(block))
            return
        with self._fn.loop(first, self._fn.binary("add", first, count)) as warp:
            self._run(block, warp, self._lanes_of(warp), constant(I32, START))

    def _run_fused(self, block: _Resident, fused: Fused) -> None:
        fn, point = self._fn, self._fn.offset(block.frames, Frame.POINT_OFFSET)
        with fn.loop(constant(I32, 0), self._symbols.warps // fused.warps) as number:
            fn.store(constant(I32, FINISHED), point)
            context, frames = block.context._replace(warp=number), [block.frames] * 2
            fn.call(VOID, fused.function.name, *context, lanes.FULL, *frames, constant(I32, START))
            if fused.may_decline:
                with fn.when(unlikely(fn, fn.compare("ne", fn.load(I32, point), FINISHED))):
                    self._run_warps(block, fn.binary("mul", number, fused.warps), fused.warps)

    def _resident(self, index: Value, coordinates: list[Value]) -> _Resident:
        fn, symbols = self._fn, self._symbols

        def nth(start: Value, size: int) -> Value:
            return fn.offset(start, fn.binary("mul", index, size))

        frames = fn.offset(self._workspace, self._frames_offset)
        shared = nth(self._shared, symbols.static_shared)
        no_warp, place = constant(I32, 0), (coordinates[self._order.index(x)] for x in range(3))
        context = Context(self._launch, self._workspace, shared, self._floor, no_warp, *place)
        return _Resident(context, nth(frames, symbols.warps * self._frame_size))

    @contextmanager
    def _each_batch(self, size: int) -> Iterator[tuple[Value, Value]]:
        with self._fn.loop(self._first, self._last, size) as first:
            yield first, self._fn.intrinsic("umin", self._fn.binary("add", first, size), self._last)

    @contextmanager
    def _each_row_segment(self) -> Iterator[list[Value]]:
        """Loops over ranges of blocks that differ only in the first axis, so that LLVM can hoist
        what depends on the others.
        """
        fn, position = self._fn, self._fn.variable(I64)
        fn.store(self._first, position)
        with lanes.repeat(fn) as (again, done):
            return_if_stopped(fn, self._launch)
            first = fn.load(I64, position)
            x, y, z = self._coordinates(first)
            in_row = fn.cast("zext", fn.binary("sub", self._grid()[0], x), I64)
            count = fn.intrinsic("umin", in_row, fn.binary("sub", self._last, first))
            count = fn.intrinsic("umin", count, constant(I64, _BLOCKS_IN_A_ROW))
            yield [x, fn.binary("add", x, fn.cast("trunc", count, I32)), y, z]
            following = fn.binary("add", first, count)
            fn.store(following, position)
            fn.branch(fn.compare("ult", following, self._last), again, done)

    def _grid(self) -> list[Value]:
        offsets = (cpu_abi.LAUNCH.offsets["grid"] + 4 * axis for axis in self._order)
        return [launch_field(self._fn, self._launch, offset, I32) for offset in offsets]

    def _coordinates(self, number: Value) -> list[Value]:
        fn, coordinates = self._fn, []
        for size in self._grid():
            wide = fn.cast("zext", size, I64)
            coordinates.append(fn.cast("trunc", fn.binary("urem", number, wide), I32))
            number = fn.binary("udiv", number, wide)
        return coordinates

    @contextmanager
    def _each_resident(self, first: Value, last: Value) -> Iterator[_Resident]:
        with self._each_block(first, last) as (number, coordinates):
            yield self._resident(self._fn.binary("sub", number, first), coordinates)

    @contextmanager
    def _each_block(self, first: Value, last: Value) -> Iterator[tuple[Value, list[Value]]]:
        """Loops over blocks.

        The coordinates are incremented with carries, because dividing for each block would take
        longer than a small block does.
        """
        fn, sizes = self._fn, self._grid()
        slots = [fn.variable(I32) for _ in sizes]
        for coordinate, slot in zip(self._coordinates(first), slots, strict=True):
            fn.store(coordinate, slot)
        with fn.loop(first, last) as number:
            return_if_stopped(fn, self._launch)
            coordinates = [fn.load(I32, slot) for slot in slots]
            yield number, coordinates
            carry = constant(I1, True)
            for coordinate, size, slot in zip(coordinates, sizes, slots, strict=True):
                following = fn.binary("add", coordinate, fn.cast("zext", carry, I32))
                carry = fn.compare("eq", following, size)
                fn.store(fn.select(carry, constant(I32, 0), following), slot)

    def _each_warp(self) -> AbstractContextManager[Value]:
        return self._fn.loop(constant(I32, 0), self._symbols.warps)

    def _lanes_of(self, warp: Value) -> Value:
        fn, masks = self._fn, self._symbols.threads.masks
        if len(set(masks)) == 1:
            return constant(I32, masks[0])
        return invariant_load(fn, I32, fn.offset(self._symbols.table(masks), warp, I32))

    def _frame(self, block: _Resident, warp: Value, offset: int = 0) -> Value:
        start = self._fn.binary("mul", self._fn.cast("zext", warp, I64), self._frame_size)
        return self._fn.offset(self._fn.offset(block.frames, start), offset)

    def _run(self, block: _Resident, warp: Value, mask: Value, point: Value) -> None:
        frame = self._frame(block, warp)
        arguments = [*block.context._replace(warp=warp), mask, frame, frame, point]
        self._fn.call(VOID, self._kernel.name, *arguments)

    def _run_in_rounds(self, blocks: Callable[[], AbstractContextManager[_Resident]]) -> None:
        """Runs the warps in rounds until all have finished.

        A round resumes the warps that yielded, or if there are none, releases all warps from their
        barrier.
        """
        fn, finished = self._fn, constant(I32, FINISHED)
        with blocks() as block, self._each_warp() as warp:
            fn.store(constant(I32, START), self._frame(block, warp, Frame.POINT_OFFSET))
            fn.store(self._lanes_of(warp), self._frame(block, warp, Frame.MASK_OFFSET))
        highest = fn.variable(I32)
        fn.store(finished, highest)
        with lanes.repeat(fn) as (again, done):
            return_if_stopped(fn, self._launch)
            yielding = fn.compare("sge", fn.load(I32, highest), FIRST_YIELD)
            yielding = fn.binary("and", yielding, bool(self._suspension.yields))
            lowest_to_run = fn.select(yielding, constant(I32, FIRST_YIELD), START)
            fn.store(finished, highest)
            with blocks() as block, self._each_warp() as warp:
                slot = self._frame(block, warp, Frame.POINT_OFFSET)
                point = fn.load(I32, slot)
                with fn.when(fn.compare("sge", point, lowest_to_run)):
                    fn.store(finished, slot)
                    mask = fn.load(I32, self._frame(block, warp, Frame.MASK_OFFSET))
                    self._run(block, warp, mask, point)
                fn.store(fn.intrinsic("smax", fn.load(I32, highest), fn.load(I32, slot)), highest)
            fn.branch(fn.compare("ne", fn.load(I32, highest), finished), again, done)

    def _run_scheduled(self, block: _Resident) -> None:
        fn, schedule = self._fn, self._workspace
        fn.call(VOID, "jitkit_schedule_start", schedule, constant(I32, self._symbols.threads.total))
        with lanes.repeat(fn) as (again, done):
            run = fn.fresh("turn")
            found = fn.call(I32, "jitkit_schedule_next", schedule, self._launch)
            fn.branch(fn.compare("ne", found, 0), run, done)
            fn.start(run)
            offsets = (cpu_abi.TIME_SLICE.offsets[name] for name in ("warp", "lanes", "point"))
            self._run(block, *(fn.load(I32, fn.offset(schedule, at)) for at in offsets))
            fn.jump(again)
