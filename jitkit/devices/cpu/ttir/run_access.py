"""Loads and stores a tile run by run."""

from collections.abc import Callable, Sequence
from functools import partial

from jitkit.devices.cpu.emit import I64, PTR, Value, constant
from jitkit.devices.cpu.ttir import index as ix
from jitkit.devices.cpu.ttir import moves
from jitkit.devices.cpu.ttir.affine import Analysis
from jitkit.devices.cpu.ttir.build import (
    CACHE_LINE,
    TRUE,
    all_of,
    compare,
    either,
    known,
    prefetch,
    usually,
)
from jitkit.devices.cpu.ttir.lazy_tables import LazyTable
from jitkit.devices.cpu.ttir.places import Places
from jitkit.devices.cpu.ttir.runs import Run, each_run
from jitkit.devices.cpu.ttir.tiles import Point
from jitkit.devices.cpu.ttir.workspace import Buffer, size_of

_PREFETCHED_LINES = 4
_LONG_RUN = 4
"""From this many vectors, it pays to end a run at a vector's edge and read the rest in place."""


class RunAccess:
    """Pointers and a mask for which `runs.survey` has succeeded."""

    def __init__(self, places: Places) -> None:
        self.cx, self.f, self.type, self.shape = places.cx, places.f, places.type, places.shape
        self.pointers, self.mask = places.pointers, places.mask

    def store(self, staging: Buffer) -> None:
        def kept(run: Run, address: Value, step: Value, length: Value) -> None:
            place = staging.address_of(self.f, run.point.index)
            moves.store_run(
                self.f, self.cx.machine, self.type, address, step, self._span(run, place, length)
            )

        self._each(kept, lambda run, length: None)

    def load(self, other: Value, backing: Buffer) -> None:
        def skipped(run: Run, length: Value) -> None:
            place = backing.address_of(self.f, run.point.index)
            moves.fill_run(self.f, other, moves.Span(place, length, self.shape[-1]))

        self._each(partial(self._copy, backing), skipped)

    def load_lazily(self, other: Value, table: LazyTable) -> None:
        """Points the table at the tensor for each vector that lies within one run of adjacent
        elements, and copies the others.
        """
        f, backing = self.f, table.backing

        def repeated(value: Value, run: Run, length: Value) -> None:
            place = backing.address_of(f, run.point.index)
            is_whole, length = self._clip(run, length, table.lanes, TRUE)
            count = f.select(is_whole, constant(I64, table.lanes), length)
            moves.fill_run(f, value, moves.Span(place, count, self.shape[-1]))
            table.point_at_backing(f, run.point.index, length, is_whole)

        def kept(run: Run, address: Value, step: Value, length: Value) -> None:
            if known(step) == 0:
                repeated(f.load(self.type, address), run, length)
                return
            is_adjacent = compare(f, "eq", step, size_of(self.type))
            is_whole, length = self._clip(run, length, table.lanes, is_adjacent)

            def in_place() -> None:
                table.point_at(f, run.point.index, length, address)
                # The tile is read much later, and the processor cannot foresee where a run starts.
                for line in range(_PREFETCHED_LINES):
                    prefetch(f, f.offset(address, line * CACHE_LINE))

            def copied() -> None:
                self._copy(backing, run, address, step, length)
                table.point_at_backing(f, run.point.index, length)

            either(f, is_whole, in_place, copied)

        table.use_backing(f, backing.address)
        self._each(kept, partial(repeated, other))

    def _clip(self, run: Run, length: Value, lanes: int, is_usable: Value) -> tuple[Value, Value]:
        """Ends a run at the edge of a vector if that pays.

        Returns whether it now consists of whole vectors, and its new length.
        """
        f = self.f
        ahead = f.binary("and", run.start, lanes - 1)
        is_whole = all_of(f, is_usable, f.compare("eq", ahead, 0), f.compare("uge", length, lanes))
        is_long = all_of(f, is_usable, f.compare("uge", length, _LONG_RUN * lanes))
        shortened = f.select(is_long, f.binary("sub", constant(I64, lanes), ahead), length)
        length = f.select(is_whole, f.binary("and", length, -lanes), shortened)
        run.advance(length)
        return is_whole, length

    def _span(self, run: Run, place: Value, length: Value) -> moves.Span:
        return moves.Span(place, length, min([self.shape[-1], *run.periods]))

    def _copy(self, backing: Buffer, run: Run, address: Value, step: Value, length: Value) -> None:
        place = backing.address_of(self.f, run.point.index)
        moves.load_run(
            self.f, self.cx.machine, self.type, address, step, self._span(run, place, length)
        )

    def _mask_unless(self, is_full: Value, run: Run) -> Sequence[Value]:
        """Returns the mask and the length of its run, with no work if the whole mask is true."""

        def examine() -> Sequence[Value]:
            run.stride(self.mask)
            return run.finish(self.mask)

        rest = self.f.binary("sub", constant(I64, self.shape[-1]), run.start)
        return usually(self.f, is_full, [TRUE, rest], examine)

    def _each(
        self,
        kept: Callable[[Run, Value, Value, Value], None],
        skipped: Callable[[Run, Value], None],
    ) -> None:
        """Emits `kept(run, address, step, length)` for the runs that the mask keeps, and
        `skipped(run, length)` for the others.
        """
        f = self.f
        whole = Analysis(Point(f, ix.lane_bits(ix.width_of(self.shape))))
        is_full = whole.all_true(self.mask, whole.point.index)
        with each_run(f, self.shape) as run:
            if is_full and not whole.has_speculated:
                is_kept, masked_length = self._mask_unless(is_full, run)
                run = run.again(masked_length)
            else:
                run.stride(self.mask)
                is_kept, masked_length = run.finish(self.mask)

            def unmasked() -> None:
                step = run.stride(self.pointers)
                assert step
                first, length = run.finish(self.pointers)
                kept(run, f.cast("inttoptr", first, PTR), step, length)

            either(f, is_kept, unmasked, lambda: skipped(run, masked_length))
