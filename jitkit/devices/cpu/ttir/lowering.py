"""The state that the rules share while one kernel is lowered."""

from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from jitkit.devices.cpu.emit import I32, I64, PTR, VOID, Function, Type, Value, constant
from jitkit.devices.cpu.machine import Machine
from jitkit.devices.cpu.ptx import DeviceFunction
from jitkit.devices.cpu.ttir import index as ix
from jitkit.devices.cpu.ttir.build import CACHE_LINE, same_lanes
from jitkit.devices.cpu.ttir.dtypes import NotSupported, llvm_type
from jitkit.devices.cpu.ttir.forecasts import Forecast, Iteration, has_phases, predict
from jitkit.devices.cpu.ttir.index import Shape
from jitkit.devices.cpu.ttir.layouts import shared_grain
from jitkit.devices.cpu.ttir.lazy_loads import EVERYWHERE, Addresses, LazyLoad
from jitkit.devices.cpu.ttir.schedule import Schedule, Time, dependents
from jitkit.devices.cpu.ttir.sweeps import fill
from jitkit.devices.cpu.ttir.tiles import Map, Point, Tile, Uniform, permute, rotation, view
from jitkit.devices.cpu.ttir.workspace import Buffer, Local, Workspace, size_of
from jitkit.errors import UnsupportedError
from jitkit.model import cpu_abi, mlir

Results = Tile | Sequence[Tile] | None
Rule = Callable[["Lowering", mlir.Op], Results]

CHEAP = 3
"""Up to this cost, recomputing a tile is cheaper than storing it."""
HEAVY = 80
"""Above this cost, a tile is computed with narrower vectors to keep its code short."""
_MAX_DEPTH = 100  # Evaluating a tile is recursive, so its depth must be limited.
# Each step of a butterfly network doubles the arrangements, and with them the code.
_MAX_ARRANGEMENTS = 16


@dataclass(frozen=True)
class Toolchain:
    machine: Machine
    to_ptx: Callable[[str], str]
    rules: Mapping[str, Rule]
    lazy_ops: Container[str]
    """The ops whose rules emit no loop."""
    lanewise_ops: Container[str]
    """The ops whose rules work on vectors in the same way as on scalars."""


class Lowering:
    def __init__(self, module: mlir.Module, f: Function, toolchain: Toolchain) -> None:
        """`f` is the function that runs one program.

        It takes the launch, the workspace and three program ids.
        """
        self.module, self.f, self.toolchain = module, f, toolchain
        self.machine = toolchain.machine
        self.launch, base, *self.program_ids = f.params
        self.workspace = Workspace(f, base)
        self.lazy_loads: list[LazyLoad] = []
        self.own_rules: dict[mlir.Op, Rule] = {}
        """Rules that an enclosing op has chosen for the next lowering of an op inside it."""
        self.iteration: Iteration | None = None
        """Where the innermost `for` loop stands."""
        self.device_functions: dict[str, DeviceFunction] = {}
        self.lane_width = ix.log2(self.machine.vector_bytes // 4) + 1
        """The log2 of the elements per loop iteration.

        Two vector registers of floats hide latency.
        """
        self.schedule = Schedule(module.kernel, (), toolchain.lazy_ops)
        self._has_phases = has_phases(module.kernel)
        self._by_program = dependents(module.kernel, "tt.get_program_id")
        self.now: Time = self.schedule.start[module.kernel]
        self._until: Time = self.schedule.end[module.kernel]
        self._callers = [module.kernel]
        self._tiles: dict[mlir.Value, Tile] = {}

    def __getitem__(self, value: mlir.Value) -> Tile:
        return self._tiles[value]

    def operands(self, op: mlir.Op) -> list[Tile]:
        return [self._tiles[operand] for operand in op.operands]

    def optional(self, op: mlir.Op, position: int) -> Tile | None:
        return self._tiles[op.operands[position]] if position < len(op.operands) else None

    def first_element(self, tile: Tile, shape: Shape = ()) -> Value:
        return Point(self.f, ix.fixed_bits(0, ix.width_of(shape))).vector(tile)

    def scalar(self, value: mlir.Value) -> Value:
        return self.first_element(self._tiles[value])

    def run(self, block: mlir.Block, arguments: Sequence[Tile]) -> mlir.Op:
        """Lowers a block up to its terminator, which it returns."""
        self._bind(block.arguments, arguments, block)
        *body, terminator = block.ops
        for op in body:
            outer = self.now, self._until
            self.now, self._until = self.schedule.start[op], self.schedule.end[op]
            self._lower(op)
            self.now, self._until = outer
        return terminator

    def _lower(self, op: mlir.Op) -> None:
        try:
            if op.name not in self.toolchain.rules:
                raise NotSupported("it has no rule for this op")
            results = self.own_rules.pop(op, self.toolchain.rules[op.name])(self, op) or ()
        except NotSupported as reason:
            raise self.unsupported(op, reason) from None
        self._bind(op.results, [results] if isinstance(results, Tile) else results, op.block)

    def unsupported(self, op: mlir.Op, reason: NotSupported) -> UnsupportedError:
        return UnsupportedError(
            f"{self.module.source_line(op)}: the CPU device cannot compile '{op.name}' in "
            f"{self.module.kernel.text('sym_name')}: {reason}. "
            "Rewrite that line, or launch the kernel on a GPU."
        )

    def _bind(self, values: Sequence[mlir.Value], tiles: Sequence[Tile], block: mlir.Block) -> None:
        for value, tile in zip(values, tiles, strict=True):
            kept = (
                tile
                if isinstance(tile, Uniform)
                else self._materialise_if_needed(value, tile, block)
            )
            for storage in kept.sources:
                storage.read_until = max(storage.read_until, self.schedule.last_use(value, block))
            self._tiles[value] = kept

    def _materialise_if_needed(self, value: mlir.Value, tile: Tile, block: mlir.Block) -> Tile:
        """Returns the tile itself if it should stay lazy, and otherwise computes it now."""
        if value.type.size == 1:
            return Uniform(self.first_element(tile))
        is_too_large = tile.depth > _MAX_DEPTH or len(tile.arrangements) > _MAX_ARRANGEMENTS
        if is_too_large:
            return self.materialise(tile, value.type.shape)
        if tile.cost > CHEAP and self.schedule.is_reused(value, block):
            return self._copy_in_own_order(tile, value.type.shape)
        return tile

    @contextmanager
    def inside(self, callee: mlir.Op) -> Iterator[None]:
        """Switches to a called function's schedule while that function is inlined."""
        if callee in self._callers:
            raise NotSupported("the function calls itself")
        outer = self.schedule
        self.schedule = Schedule(callee, self.now, self.toolchain.lazy_ops)
        self._callers.append(callee)
        yield
        self._callers.pop()
        self.schedule = outer

    @property
    def is_in_call(self) -> bool:
        return len(self._callers) > 1

    @contextmanager
    def substituting(self, tiles: Mapping[mlir.Value, Tile]) -> Iterator[None]:
        """Temporarily binds values to other tiles, which must not read any other buffers."""
        originals = {value: self._tiles[value] for value in tiles}
        self._tiles.update(tiles)
        yield
        self._tiles.update(originals)

    def map(
        self, name: str, type: Type, compute: Callable[..., Value], *operands: Tile, cost: int = 1
    ) -> Tile:
        """Applies `compute(f, *values)` to each element.

        This is lazy unless all operands are uniform.
        """
        values = [operand.value for operand in operands if isinstance(operand, Uniform)]
        if len(values) == len(operands):
            return Uniform(compute(self.f, *same_lanes(self.f, values)))
        return Map(name, type, compute, operands, cost)

    def allocate(self, type: Type, shape: Shape, steps: Sequence[int] | None = None) -> Local:
        """Allocates a buffer that lives until the end of this op, or for as long as a value reads
        it.
        """
        steps = steps or ix.dense_steps(ix.width_of(shape), size_of(type))
        return self.workspace.allocate(type, steps, self.now, self._until)

    def keep_until_end(self, tiles: Sequence[Tile]) -> None:
        """Keeps the buffers that the tiles read until the end of this op."""
        for storage in (storage for tile in tiles for storage in tile.sources):
            storage.read_until = max(storage.read_until, self._until)

    def result_buffers(self, op: mlir.Op) -> list[Local]:
        return [self.allocate(llvm_type(each.type.element), each.type.shape) for each in op.results]

    def fill(self, target: Buffer, tile: Tile, shape: Shape) -> None:
        if shared_grain([tile], shape) and not tile.is_short:
            tile = self._copy_in_own_order(tile, shape)
        if tile is not target:
            fill(self.f, [target], [tile], shape, self.lanes_into(target, tile))

    def lanes_into(self, target: Buffer, tile: Tile) -> int:
        """Like `lanes_for`. A cheap loop writes one long row fastest a cache line at a time."""
        lane_width = min(self.lanes_for(tile.cost), target.adjacent_bits)
        if target.sources or target.row_stride or tile.cost > CHEAP:
            return lane_width
        return min(lane_width, ix.log2(CACHE_LINE // size_of(target.type)))

    def copy(self, tile: Tile, shape: Shape) -> Local:
        buffer = self.allocate(tile.type, shape)
        self.fill(buffer, tile, shape)
        return buffer

    def _copy_in_own_order(self, tile: Tile, shape: Shape) -> Tile:
        """Computes a tile along the axis in which its sources are contiguous."""
        if not (grain := shared_grain([tile], shape)):
            return self.copy(tile, shape)
        order, rotated = rotation(shape, grain)
        buffer = self.allocate(tile.type, rotated)
        fill(self.f, [buffer], [permute(tile, order)], rotated, self.lanes_for(tile.cost))
        return view(buffer, order, len(order))

    def lanes_for(self, cost: int) -> int:
        """Returns the log2 of the elements per iteration of a loop that costs this much."""
        return self.lane_width - (cost > HEAVY)

    def materialise(self, tile: Tile, shape: Shape) -> Local:
        """Returns the tile as a row-major buffer in the workspace."""
        return tile if isinstance(tile, Local) else self.copy(tile, shape)

    def computed(self, tile: Tile, shape: Shape, above: int = 0) -> Tile:
        """Computes the tile now, on whole vectors, if its cost is greater than `above`."""
        return self.copy(tile, shape) if tile.cost > above else tile

    def row_major(self, tile: Tile, shape: Shape) -> Tile:
        """Returns the tile in a form that is fast to read in row-major order."""
        return self.copy(tile, shape) if tile.contiguous_bit > 1 else tile

    def depends_on_program(self, value: mlir.Value) -> bool:
        """Whether a value may differ from one program to the next, as a row's address does but a
        weight's does not.
        """
        return value in self._by_program or self.is_in_call

    def forecast(self, tensor: Buffer, width: int) -> Forecast | None:
        """Predicts an access to a tile of 2**width elements, if the processor could not.

        Its own prefetchers do better with one stream that never pauses. They do not follow short
        rows, and fetch nothing during the loops that touch only the workspace.
        """
        is_needed = self._has_phases or tensor.row_stride
        if not is_needed or not (history := self.workspace.lasting_words()):
            return None
        columns, size = len(tensor.steps), size_of(tensor.type)
        stride = tensor.row_stride or constant(I64, size << columns)
        following, step = predict(self.f, tensor.address, history, self.iteration)
        return Forecast(following, stride, step, 1 << width - columns, 1 << columns, size)

    def live_lazy_loads(self) -> list[LazyLoad]:
        return [
            lazy_load
            for lazy_load in self.lazy_loads
            if lazy_load.backing.storage.read_until >= self.now
        ]

    def before_write(self, written: Addresses = EVERYWHERE) -> None:
        """Copies the lazily loaded tiles that a write to the addresses `written` would change."""
        for lazy_load in self.live_lazy_loads():
            lazy_load.copy_if_overlapping(
                self.f, self.workspace.address_of(lazy_load.backing.storage), written
            )

    def spin(self) -> None:
        """Tells the device that this loop iteration may be waiting for another program."""
        self.f.module.spins = True
        self.f.call(VOID, "jitkit_spin", self.launch)

    def leave(self) -> None:
        """Emits a return from the program. The code emitted next is unreachable."""
        self.f.do("ret void")
        self.f.start(self.f.fresh("left"))

    def leave_if_stopped(self) -> None:
        with self.f.when(is_stopped(self.f, self.launch)):
            self.leave()


def is_stopped(f: Function, launch: Value) -> Value:
    """Reads the stop flag.

    The load has acquire ordering, which also makes a polling loop reread memory.
    """
    flag = f.load(PTR, f.offset(launch, cpu_abi.LAUNCH.offsets["stop"]))
    return f.compare("ne", f.value(I32, f"load atomic i32, {flag} acquire, align 4"), 0)


def grid_extent(f: Function, launch: Value, axis: int) -> Value:
    return f.load(I32, f.offset(launch, cpu_abi.LAUNCH.offsets["grid"] + 4 * axis))
