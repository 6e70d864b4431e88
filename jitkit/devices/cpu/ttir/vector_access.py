"""Loads and stores a tile one vector at a time, or through a list of its elements' addresses."""

from collections.abc import Callable, Container
from typing import NamedTuple

from jitkit.devices.cpu.emit import I64, PTR, VOID, Module, Value, vector
from jitkit.devices.cpu.ttir import index as ix
from jitkit.devices.cpu.ttir import moves
from jitkit.devices.cpu.ttir.affine import Analysis
from jitkit.devices.cpu.ttir.build import TRUE, all_of, compare, either, known, lane_set, spread
from jitkit.devices.cpu.ttir.places import Places
from jitkit.devices.cpu.ttir.tiles import Point, Tile, Uniform, sweep
from jitkit.devices.cpu.ttir.workspace import SCRATCH_BYTES, Buffer, size_of

MIN_ROW_BITS = 2
"""Rows of fewer elements are not worth a move of their own."""


class Start(NamedTuple):
    address: Value
    """The first lane's address."""
    step: int
    is_even: Value
    """Whether the lanes are indeed `step` bytes apart."""


def vector_start(point: Point, pointers: Tile, steps: Container[int], usual: int) -> Start | None:
    """Describes pointers whose distance is one of `steps`, or may be the `usual` one."""
    f, form = point.f, Analysis(point).form(pointers, point.index)
    stride = form and form.even_stride(f, range(ix.log2(point.lanes)))
    step = usual if not stride or (number := known(stride)) is None else number
    if not form or not stride or step not in steps:
        return None
    is_even = all_of(f, form.guard, compare(f, "eq", stride, step))
    return Start(f.cast("inttoptr", form.base, PTR), step, is_even)


class VectorAccess:
    def __init__(self, places: Places) -> None:
        self.cx, self.f, self.type, self.shape = places.cx, places.f, places.type, places.shape
        self.pointers, self.mask, self.size = places.pointers, places.mask, size_of(places.type)
        row_bits = ix.log2(self.shape[-1])
        self.lane_width = min(self.cx.lane_width, row_bits if row_bits >= MIN_ROW_BITS else 3)
        self._is_unmasked = isinstance(self.mask, Uniform) and self.mask.value == TRUE

    def load(self, other: Tile, backing: Buffer) -> None:
        f = self.f

        def even(point: Point, start: Start, mask: Value | None) -> None:
            def whole() -> None:
                type = self.type.times(point.lanes) if start.step else self.type
                backing.write(f, point.index, spread(f, f.load(type, start.address), point.lanes))

            def part() -> None:
                assert mask
                padding = point.branch().vector(other)
                backing.write(f, point.index, moves.load_masked(f, start.address, mask, padding))

            # Masked loads are slow to fetch from memory.
            either(f, f.compare("eq", lane_set(f, mask), -1) if mask else TRUE, whole, part)

        def pad(point: Point) -> Value:
            if not self._is_unmasked:
                backing.write(f, point.index, point.vector(other))
            return backing.address_of(f, point.index)

        if self._has_even_vectors(steps := (self.size, 0)):
            self._each_vector(steps, even, pad, store=False)
        else:
            self._each_element(backing, pad, store=False)

    def store(self, value: Tile) -> None:
        f = self.f

        def even(point: Point, start: Start, mask: Value | None) -> None:
            point.prefetches = True
            if mask:
                moves.store_masked(f, point.vector(value), start.address, mask)
            else:
                f.store(point.vector(value), start.address)

        def spill(point: Point) -> Value:
            spilled = f.offset(self.cx.workspace.base, SCRATCH_BYTES // 2)
            f.store(point.vector(value), spilled)
            return spilled

        if self._has_even_vectors([self.size]):
            self._each_vector([self.size], even, spill, store=True)
        else:
            staging = self.cx.materialise(value, self.shape)
            self._each_element(
                staging, lambda point: staging.address_of(f, point.index), store=True
            )

    def _has_even_vectors(self, steps: Container[int]) -> bool:
        """The code that this analysis emits is thrown away."""
        with sweep(Module().function("unused", VOID, []), self.shape, self.lane_width) as point:
            return vector_start(point, self.pointers, steps, self.size) is not None

    def _each_vector(
        self,
        steps: Container[int],
        even: Callable[[Point, Start, Value | None], None],
        place: Callable[[Point], Value],
        *,
        store: bool,
    ) -> None:
        """Emits `even` for the vectors whose lanes are evenly spaced, with the mask if it must be
        applied. The others move element by element, to or from the address that `place` returns.
        """
        f, scratch = self.f, self.cx.workspace.base
        with sweep(f, self.shape, self.lane_width) as point:
            start, mask = (
                vector_start(point, self.pointers, steps, self.size),
                point.vector(self.mask),
            )
            assert start
            wanted, is_usable = lane_set(f, mask), start.is_even
            applies_mask = start.step and self.cx.machine.has_masked_moves and not self._is_unmasked
            if not applies_mask and not self._is_unmasked:
                is_usable = all_of(f, is_usable, f.compare("eq", wanted, -1))
            taken, otherwise = point.branch(), point.branch()

            def elements() -> None:
                own = place(otherwise)
                with f.when(f.compare("ne", wanted, 0)):
                    f.store(self._addresses(otherwise, own), scratch)
                    moves.move_each(f, self.type, scratch, own, point.lanes, store=store)

            either(
                f, is_usable, lambda: even(taken, start, mask if applies_mask else None), elements
            )

    def _each_element(
        self, buffer: Buffer, place: Callable[[Point], Value], *, store: bool
    ) -> None:
        """Lists all the addresses first, so that the cache misses then overlap."""
        f, addresses = self.f, self.cx.allocate(I64, self.shape)
        with sweep(f, self.shape, self.cx.lane_width - 1) as point:
            point.prefetches = True
            addresses.write(f, point.index, self._addresses(point, place(point)))
        count = 1 << ix.width_of(self.shape)
        moves.move_each(f, self.type, addresses.address, buffer.address, count, store=store)

    def _addresses(self, point: Point, own: Value) -> Value:
        """Returns a vector of addresses. A masked-off element gets that of its `own` copy in the
        workspace, so that moving it changes nothing.
        """
        f, pointers = self.f, point.vector(self.pointers)
        if self._is_unmasked:
            return pointers
        first = spread(f, f.cast("ptrtoint", own, I64), point.lanes)
        places = f.binary("add", first, vector(I64, range(0, point.lanes * self.size, self.size)))
        return f.select(point.vector(self.mask), pointers, places)
