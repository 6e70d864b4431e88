"""The entry point, which runs the warps of each block.

The workspace holds the scheduler's state if there is one, then each warp's frame, then the shared
memory.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from jitkit.cpu import abi
from jitkit.cpu.emit import I1, I32, I64, PTR, VOID, Function, Value, constant
from jitkit.cpu.ptx import lanes
from jitkit.cpu.ptx.parking import FINISHED, START, Parking
from jitkit.cpu.ptx.symbols import Symbols, align_up
from jitkit.cpu.ptx.syntax import WARP
from jitkit.cpu.ptx.warp import STACK_BYTES, Context, Frame, launch_field, return_if_stopped


class Entry:
    def __init__(self, symbols: Symbols, kernel: Function, frame: Frame, parking: Parking) -> None:
        self._symbols, self._kernel, self._parking = symbols, kernel, parking
        self._frames_offset = abi.SCHEDULE_BYTES if parking.needs_scheduler else 0
        self._frame_size = frame.size
        frames_end = self._frames_offset + symbols.warps * self._frame_size
        self._shared_offset = align_up(max(frames_end, abi.SHARED_MARGIN), symbols.shared_alignment)
        self.workspace_size = self._shared_offset + symbols.static_shared
        self._fn = symbols.module.function(abi.ENTRY, VOID, [PTR, PTR, I64, I64], exported=True)
        self._launch, self._workspace, self._first, self._last = self._fn.params

    def lower(self) -> None:
        fn = self._fn
        shared = fn.offset(self._workspace, self._shared_offset)
        floor = fn.offset(fn.call(PTR, "llvm.stacksave.p0"), -STACK_BYTES)
        with self._each_block() as block:
            context = Context(self._launch, self._workspace, shared, floor, lanes.FULL, *block)
            if self._parking.needs_scheduler:
                self._run_scheduled(context)
            elif self._parking.points:
                self._run_in_rounds(context)
            else:
                with self._each_warp() as warp:
                    self._run(context, warp, self._lanes_of(warp), constant(I32, START))
        fn.do("ret void")

    @contextmanager
    def _each_block(self) -> Iterator[list[Value]]:
        """Counts the coordinates up, since dividing for each block would cost more than some do."""
        fn = self._fn
        sizes = [launch_field(fn, self._launch, abi.GRID_OFFSET + 4 * i, I32) for i in range(3)]
        slots = [fn.variable(I32) for _ in sizes]
        rest = self._first
        for size, slot in zip(sizes, slots, strict=True):
            wide = fn.cast("zext", size, I64)
            fn.store(fn.cast("trunc", fn.binary("urem", rest, wide), I32), slot)
            rest = fn.binary("udiv", rest, wide)
        with fn.loop(self._first, self._last):
            return_if_stopped(fn, self._launch)
            coordinates = [fn.load(I32, slot) for slot in slots]
            yield coordinates
            carry = constant(I1, True)
            for coordinate, size, slot in zip(coordinates, sizes, slots, strict=True):
                following = fn.binary("add", coordinate, fn.cast("zext", carry, I32))
                carry = fn.compare("eq", following, size)
                fn.store(fn.select(carry, constant(I32, 0), following), slot)

    @contextmanager
    def _each_warp(self) -> Iterator[Value]:
        fn = self._fn
        counter = fn.variable(I32)
        fn.store(constant(I32, 0), counter)
        with lanes.repeat(fn) as (again, done):
            warp = fn.load(I32, counter)
            yield warp
            following = fn.binary("add nuw nsw", warp, 1)
            fn.store(following, counter)
            fn.branch(fn.compare("ult", following, self._symbols.warps), again, done)

    def _lanes_of(self, warp: Value) -> Value:
        whole, rest = divmod(self._symbols.threads, WARP)
        return self._fn.select(self._fn.compare("ult", warp, whole), lanes.FULL, (1 << rest) - 1)

    def _frame(self, warp: Value, offset: int = 0) -> Value:
        start = self._fn.binary("mul", self._fn.cast("zext", warp, I64), self._frame_size)
        return self._fn.offset(
            self._fn.offset(self._workspace, self._frames_offset + offset), start
        )

    def _run(self, context: Context, warp: Value, mask: Value, point: Value) -> None:
        frame = self._frame(warp)
        arguments = [*context._replace(warp=warp), mask, frame, frame, point]
        self._fn.call(VOID, self._kernel.name, *arguments)

    def _run_in_rounds(self, context: Context) -> None:
        """Each round takes every warp to its next barrier."""
        fn, finished = self._fn, constant(I32, FINISHED)
        with self._each_warp() as warp:
            fn.store(constant(I32, START), self._frame(warp, Frame.POINT_OFFSET))
            fn.store(self._lanes_of(warp), self._frame(warp, Frame.MASK_OFFSET))
        all_points = fn.variable(I32)
        with lanes.repeat(fn) as (again, done):
            return_if_stopped(fn, self._launch)
            fn.store(finished, all_points)
            with self._each_warp() as warp:
                slot = self._frame(warp, Frame.POINT_OFFSET)
                point = fn.load(I32, slot)
                with fn.when(fn.compare("ne", point, finished)):
                    fn.store(finished, slot)
                    mask = fn.load(I32, self._frame(warp, Frame.MASK_OFFSET))
                    self._run(context, warp, mask, point)
                    points = fn.binary("and", fn.load(I32, all_points), fn.load(I32, slot))
                    fn.store(points, all_points)
            fn.branch(fn.compare("ne", fn.load(I32, all_points), finished), again, done)

    def _run_scheduled(self, context: Context) -> None:
        fn, schedule = self._fn, self._workspace
        fn.call(VOID, "jitkit_schedule_start", schedule, constant(I32, self._symbols.threads))
        with lanes.repeat(fn) as (again, done):
            run = fn.fresh("turn")
            found = fn.call(I32, "jitkit_schedule_next", schedule, self._launch)
            fn.branch(fn.compare("ne", found, 0), run, done)
            fn.start(run)
            offsets = abi.TURN_WARP_OFFSET, abi.TURN_LANES_OFFSET, abi.TURN_POINT_OFFSET
            self._run(context, *(fn.load(I32, fn.offset(schedule, at)) for at in offsets))
            fn.jump(again)
