"""Moves tiles between a tensor and the workspace. Masked-off elements are never touched.

An access uses the first of these methods that its pointers and mask allow:

    1. Contiguous rows, with nothing masked off: a load reads the tensor lazily, and a store
       computes straight into it.
    2. Contiguous rows with a rectangular mask: one call copies the rectangle. For a single row,
       only the partial end is copied.
    3. Runs of evenly spaced elements, as an index with `//` or `%` or a stride gives. A load
       reads lazily the vectors that lie within a run of adjacent ones.
    4. One vector at a time: a plain or masked load or store where the lanes are adjacent, and one
       scalar load where they share an address.
    5. One element at a time.
"""

from typing import NamedTuple

from jitkit.devices.cpu.emit import I64, PTR, Value, constant
from jitkit.devices.cpu.ttir import index as ix
from jitkit.devices.cpu.ttir.affine import Analysis, Form
from jitkit.devices.cpu.ttir.boxes import Box
from jitkit.devices.cpu.ttir.build import (
    TRUE,
    all_of,
    either,
    negate,
    usually,
)
from jitkit.devices.cpu.ttir.forecasts import Forecast
from jitkit.devices.cpu.ttir.lazy_loads import EVERYWHERE, Addresses, LazyHead, LazyLoad, LazyRows
from jitkit.devices.cpu.ttir.lazy_tables import LazyTable
from jitkit.devices.cpu.ttir.lowering import HEAVY, Lowering
from jitkit.devices.cpu.ttir.places import Places
from jitkit.devices.cpu.ttir.run_access import RunAccess
from jitkit.devices.cpu.ttir.runs import Survey, Traced, survey
from jitkit.devices.cpu.ttir.sweeps import along_row, write_all
from jitkit.devices.cpu.ttir.tiles import Point, Tile, Uniform, permute, sweep, view
from jitkit.devices.cpu.ttir.vector_access import MIN_ROW_BITS, VectorAccess
from jitkit.devices.cpu.ttir.workspace import Buffer, Local, SplitBuffer, size_of
from jitkit.model import mlir

_NOTHING = constant(I64, 0)


class Rows(NamedTuple):
    """A tile described as contiguous rows of a tensor.

    The description is valid if `guard` is true.
    """

    tensor: Buffer
    guard: Value
    is_full: Value
    box: Box | None


class Access(Places):
    def __init__(self, cx: Lowering, pointers: mlir.Value, mask: Tile | None) -> None:
        super().__init__(cx, pointers, mask)
        self._moves = cx.depends_on_program(pointers)
        self._whole = Analysis(Point(cx.f, ix.lane_bits(len(self.order))))

    def load(self, other: Tile, *, may_be_lazy: bool) -> Tile:
        other = permute(other, self.order)
        if self.shape:
            return view(self._load_tile(other, may_be_lazy), self.order, len(self.order))
        result = self.f.variable(self.type)
        self._load_element(Point(self.f, ()), other, result)
        return Uniform(self.f.load(self.type, result))

    def store(self, value: Tile) -> None:
        cx = self.cx
        value = cx.row_major(permute(value, self.order), self.shape)
        if rows := self._rows():
            rows.tensor.forecast = self._forecast(rows)
        # Each store path gets its own copy of the value's code, so a costly value is computed
        # first.
        if not (rows and rows.box):
            value = cx.computed(value, self.shape, above=HEAVY // 2)
        if cx.live_lazy_loads():
            cx.before_write(self._address_range())
        if not self.shape:
            self._store_element(Point(self.f, ()), value)
        elif rows is None:
            self._store_scattered(value)
        elif rows.box:
            self._store_box(rows, rows.box, value)
        else:
            either(
                self.f,
                all_of(self.f, rows.guard, rows.is_full),
                lambda: cx.fill(rows.tensor, value, self.shape),
                lambda: self._store_scattered(value),
            )

    def _forecast(self, rows: Rows) -> Forecast | None:
        return self.cx.forecast(rows.tensor, len(self.order)) if self._moves else None

    def _form(self) -> Form | None:
        return self._whole.form(self.pointers, self._whole.point.index)

    def _address_range(self) -> Addresses:
        if (form := self._form()) is None:
            return EVERYWHERE
        f, (low, high, guard) = self.f, form.bounds(self.f)
        last = f.intrinsic("sadd.sat", high, constant(I64, size_of(self.type) - 1))
        return f.select(guard, low, EVERYWHERE[0]), f.select(guard, last, EVERYWHERE[1])

    def _rows(self) -> Rows | None:
        """Describes the tile as contiguous rows, if possible.

        The longest rows are preferred, unless only shorter ones make the mask a rectangle.
        """
        width = len(self.order)
        if width <= self.cx.lane_width or (form := self._form()) is None:
            return None
        steps = ix.dense_steps(width, size_of(self.type))
        gaps = (bit for bit in range(width) if form.stride(bit) != {None: steps[bit]})
        longest = next(gaps, width)
        for columns in dict.fromkeys([longest, min(longest, ix.log2(self.shape[-1]))]):
            tensor = self._tensor(form, columns)
            box = tensor and Box.of(self._whole, self.mask, columns)
            if tensor and box and not self._whole.has_speculated:
                return Rows(tensor, all_of(self.f, form.guard, *box.guards), box.is_full(), box)
        tensor = self._tensor(form, longest)
        is_full = tensor and self._whole.all_true(self.mask, self._whole.point.index)
        return Rows(tensor, form.guard, is_full, None) if tensor and is_full else None

    def _tensor(self, form: Form, columns: int) -> Buffer | None:
        rows = range(columns, len(self.order))
        stride = form.even_stride(self.f, rows) if rows else None
        if columns < MIN_ROW_BITS or (rows and not stride):
            return None
        steps = ix.dense_steps(columns, size_of(self.type))
        return Buffer(self.type, self.f.cast("inttoptr", form.base, PTR), steps, stride)

    def _ragged_end(self, rows: Rows) -> Box | None:
        """Returns the mask of one long row whose end is known only at run time."""
        is_long = len(self.shape) == 1 and self.shape[0] * size_of(self.type) > SplitBuffer.GRANULE
        is_ragged = rows.box and rows.box.limits and is_long and not rows.tensor.row_stride
        return rows.box if is_ragged else None

    def _load_tile(self, other: Tile, may_be_lazy: bool) -> Tile:
        f, backing = self.f, self.cx.allocate(self.type, self.shape)
        rows = self._rows() if may_be_lazy else None
        # With several rows, a division in the index rarely splits one, so rows are tried first.
        tries_runs = may_be_lazy and (rows is None or len(self.shape) == 1)
        if tries_runs and (traced := self._load_runs(other, backing)):
            return traced
        if rows is None:
            VectorAccess(self).load(other, backing)
            return backing
        is_partial = negate(f, all_of(f, rows.guard, rows.is_full))
        lazy_load: LazyLoad
        if box := self._ragged_end(rows):
            lazy_load = LazyHead(f, backing)
            lazy_load.point_at(f, rows.tensor, constant(I64, self.shape[0] * size_of(self.type)))
            with f.when(is_partial):
                lazy_load.point_at(f, rows.tensor, head := box.head(size_of(self.type), rows.guard))
                self._load_partial(rows, other, backing, head)
        else:
            lazy_load = LazyRows(f, backing, len(rows.tensor.steps))
            lazy_load.point_at(f, rows.tensor)
            with f.when(is_partial):
                self._load_partial(rows, other, backing, _NOTHING)
                lazy_load.use_backing(f, backing.address)
        lazy_load.forecast = self._forecast(rows)
        self.cx.lazy_loads.append(lazy_load)
        return lazy_load

    def _load_partial(self, rows: Rows, other: Tile, backing: Local, skip: Value) -> None:
        f, box = self.f, rows.box
        if not box or not isinstance(other, Uniform):
            self._load_scattered(other, backing)
            return

        def elements() -> None:
            with sweep(f, (1 << len(self.order),), 0) as point:
                self._load_element(point, other, backing.address_of(f, point.index))

        either(f, rows.guard, lambda: box.load(rows.tensor, backing, other.value, skip), elements)

    def _store_box(self, rows: Rows, box: Box, value: Tile) -> None:
        """Stores a tile with a rectangular mask.

        A single loop computes it, either straight into the tensor or into a staging buffer that is
        then copied.
        """
        f, tensor = self.f, rows.tensor
        direct = all_of(f, rows.guard, rows.is_full)
        if direct == TRUE:
            self.cx.fill(tensor, value, self.shape)
            return
        staging = self.cx.allocate(self.type, self.shape)
        head, size = _NOTHING, size_of(self.type)
        if self._ragged_end(rows):
            whole = [constant(I64, self.shape[0] * size), constant(I64, self.shape[0])]
            head, end = usually(
                f,
                direct,
                whole,
                lambda: [
                    box.head(size, rows.guard),
                    f.select(rows.guard, box.end_column(), whole[1]),
                ],
            )
            target: Buffer = SplitBuffer(tensor.address, head, staging)
            target.forecast = tensor.forecast
            self._fill_row(target, value, end)
        else:
            row_bytes = size_of(self.type) << len(tensor.steps)
            address = f.select(direct, tensor.address, staging.address)
            stride = tensor.row_stride and f.select(direct, tensor.row_stride, row_bytes)
            target = Buffer(self.type, address, tensor.steps, stride)
            target.forecast = tensor.forecast
            self.cx.fill(target, value, self.shape)

        def elements() -> None:
            with sweep(f, (1 << len(self.order),), 0) as point:
                self._store_element(point, staging)

        with f.when(negate(f, direct)):
            either(f, rows.guard, lambda: box.store(tensor, staging, head), elements)

    def _fill_row(self, target: Buffer, value: Tile, end: Value) -> None:
        """Computes a row into `target`, stopping after the vector that contains the column before
        `end`.
        """
        f, lane_width = self.f, self.cx.lanes_into(target, value)
        vectors = f.binary("lshr", f.binary("add", end, (1 << lane_width) - 1), lane_width)
        with along_row(f, [target, value], len(self.order), lane_width, vectors) as (point, _):
            write_all(point, [target], [value])

    def _load_element(self, point: Point, other: Tile, target: Value) -> None:
        f, address = self.f, self._addresses(point)
        f.store(point.vector(other), target)
        with f.when(point.vector(self.mask)):
            f.store(f.load(self.type, address), target)

    def _store_element(self, point: Point, value: Tile) -> None:
        with self.f.when(point.vector(self.mask)):
            self.f.store(point.vector(value), self._addresses(point))

    def _addresses(self, point: Point) -> Value:
        return self.f.cast("inttoptr", point.vector(self.pointers), PTR)

    def _load_runs(self, other: Tile, backing: Local) -> Tile | None:
        cx, found = self.cx, self._survey()
        if not found or not isinstance(other, Uniform):
            return None
        loaded: Tile = backing
        vectors = 1 << len(self.order) >> cx.lane_width
        is_dense = found.stride in (None, 0, size_of(self.type))
        # In a called function, a store may test a load that has not run since its table was reused.
        if is_dense and found.longest >> cx.lane_width and vectors > 1 and not cx.is_in_call:
            loaded = table = LazyTable(self.f, backing, cx.allocate(I64, (vectors,)))
            RunAccess(self).load_lazily(other.value, table)
            cx.lazy_loads.append(table)
        else:
            RunAccess(self).load(other.value, backing)
        # Buffers that the pointers or the mask read may be reused once the load is done.
        is_traceable = not self.pointers.sources and not self.mask.sources
        return Traced(loaded, self.pointers, self.mask) if is_traceable else loaded

    def _load_scattered(self, other: Tile, backing: Local) -> None:
        if isinstance(other, Uniform) and self._survey():
            RunAccess(self).load(other.value, backing)
        else:
            VectorAccess(self).load(other, backing)

    def _store_scattered(self, value: Tile) -> None:
        if self._survey():
            RunAccess(self).store(self.cx.materialise(value, self.shape))
        else:
            VectorAccess(self).store(value)

    def _survey(self) -> Survey | None:
        """Describes the runs, if they serve better than vectors."""
        found = survey(self.shape, self.mask, self.pointers)
        return (
            found
            if found and (found.divides or found.stride not in (0, size_of(self.type)))
            else None
        )
