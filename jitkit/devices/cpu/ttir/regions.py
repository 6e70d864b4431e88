"""Lowers regions, and keeps the values that loops and branches carry in variables."""

from collections import defaultdict
from collections.abc import Sequence

from jitkit.devices.cpu.emit import Function, Value
from jitkit.devices.cpu.ttir.build import spread
from jitkit.devices.cpu.ttir.dtypes import llvm_type
from jitkit.devices.cpu.ttir.index import Shape
from jitkit.devices.cpu.ttir.lowering import Lowering
from jitkit.devices.cpu.ttir.schedule import in_order
from jitkit.devices.cpu.ttir.sweeps import fill
from jitkit.devices.cpu.ttir.tiles import Point, Tile, Uniform, permute_leaves, rotation, view
from jitkit.model import mlir


class ScalarVariable:
    def __init__(self, cx: Lowering, type: mlir.Type) -> None:
        self.cx, self.type = cx, llvm_type(type.element)
        self.slot = cx.f.variable(self.type)

    def read(self) -> Tile:
        return Uniform(self.cx.f.load(self.type, self.slot))

    def write(self, tile: Tile) -> None:
        self.cx.f.store(self.cx.first_element(tile), self.slot)


class ShiftedVariable(ScalarVariable):
    """A tile whose elements all change by the same amount, as in `pointers += step`.

    Only that scalar shift is stored, so the affine analysis still sees the tile's form.
    """

    def __init__(self, cx: Lowering, type: mlir.Type, origin: Tile) -> None:
        super().__init__(cx, type)
        self.shape, self.origin = type.shape, origin

    def read(self) -> Tile:
        def add(f: Function, a: Value, b: Value) -> Value:
            return f.binary("add", a, b)

        return self.cx.map("add", self.type, add, self.origin, super().read(), cost=0)

    def write(self, tile: Tile) -> None:
        moved, origin = (self.cx.first_element(each, self.shape) for each in (tile, self.origin))
        self.cx.f.store(self.cx.f.binary("sub", moved, origin), self.slot)


class TileVariable:
    """A tile whose buffer is contiguous along the index bit `grain`."""

    def __init__(self, cx: Lowering, type: mlir.Type, grain: int = 0) -> None:
        self.order, rotated = rotation(type.shape, grain)
        self.shape = rotated if grain else type.shape
        self.buffer = cx.allocate(llvm_type(type.element), type.shape)

    def read(self) -> Tile:
        return view(self.buffer, self.order, len(self.order))


Variable = ScalarVariable | TileVariable


def variable(cx: Lowering, type: mlir.Type) -> Variable:
    return ScalarVariable(cx, type) if type.size == 1 else TileVariable(cx, type)


def variables_for(cx: Lowering, values: Sequence[mlir.Value]) -> list[Variable]:
    return [variable(cx, value.type) for value in values]


def read(variables: Sequence[Variable]) -> list[Tile]:
    return [each.read() for each in variables]


def assign(cx: Lowering, variables: Sequence[Variable], tiles: Sequence[Tile]) -> None:
    """Assigns the variables in parallel, since the tiles may read their old contents."""
    groups: dict[tuple[Shape, tuple[int, ...]], dict[TileVariable, Tile]] = defaultdict(dict)
    for target, tile in zip(variables, tiles, strict=True):
        if isinstance(target, ScalarVariable):
            target.write(tile)
        else:
            groups[target.shape, tuple(target.order)][target] = tile
    pending: dict[TileVariable, Tile] = {}
    for (_, order), group in groups.items():
        stored = permute_leaves(group.values(), order) if order[0] else group.values()
        pairs = zip(group, stored, strict=True)
        pending |= {target: tile for target, tile in pairs if tile is not target.buffer}
    for group in groups.values():
        _assign_together(cx, [target for target in group if target in pending], pending)
    while pending:
        ready = next((target for target in pending if not _is_needed(target, pending)), None)
        if ready:
            cx.fill(ready.buffer, pending.pop(ready), ready.shape)
        else:
            # Break a cycle by copying one tile to a temporary. It moves to the end, so none is
            # copied twice.
            blocked = next(iter(pending))
            pending[blocked] = cx.copy(pending.pop(blocked), blocked.shape)


def _assign_together(
    cx: Lowering, targets: list[TileVariable], pending: dict[TileVariable, Tile]
) -> None:
    """Assigns variables of one shape in one loop, in which they share their work, if that is safe.

    Those that it assigns are removed from `pending`.
    """
    written = {target.buffer.storage for target in targets}
    is_safe = not any(
        written & (tile.reordered if other in targets else tile.sources)
        for other, tile in pending.items()
    )
    if len(targets) < 2 or not is_safe or any(pending[t].contiguous_bit > 1 for t in targets):
        return
    tiles = [pending.pop(target) for target in targets]
    lane_width = cx.lanes_for(max(tile.cost for tile in tiles))
    fill(cx.f, [target.buffer for target in targets], tiles, targets[0].shape, lane_width)


def _is_needed(target: TileVariable, pending: dict[TileVariable, Tile]) -> bool:
    storage = target.buffer.storage
    return any(
        storage in (tile.reordered if other is target else tile.sources)
        for other, tile in pending.items()
    )


def run_region(cx: Lowering, region: list[mlir.Block], arguments: Sequence[Tile]) -> list[Tile]:
    """Lowers a region, and returns the tiles that it yields or returns."""
    if len(region) == 1:
        return cx.operands(cx.run(region[0], arguments))
    return _Branches(cx, region).run(arguments)


class _Branches:
    """Lowers a region that has several blocks, which early returns produce."""

    def __init__(self, cx: Lowering, region: list[mlir.Block]) -> None:
        self.cx, self.entry, self.blocks = cx, region[0], in_order(region)
        self.labels = {block: cx.f.fresh("block") for block in region}
        self.inputs = {block: variables_for(cx, block.arguments) for block in region[1:]}
        last = next(block.ops[-1] for block in region if not block.ops[-1].successors)
        self.results, self.exit = variables_for(cx, last.operands), cx.f.fresh("exit")

    def run(self, arguments: Sequence[Tile]) -> list[Tile]:
        cx, f = self.cx, self.cx.f
        f.jump(self.labels[self.entry])
        for block in self.blocks:
            f.start(self.labels[block])
            inputs = arguments if block is self.entry else read(self.inputs[block])
            self._terminate(cx.run(block, inputs))
        f.start(self.exit)
        return read(self.results)

    def _terminate(self, op: mlir.Op) -> None:
        cx, f = self.cx, self.cx.f
        if not op.successors:
            assign(cx, self.results, cx.operands(op))
            f.jump(self.exit)
            return
        edges = [f.fresh("edge") for _ in op.successors]
        if op.name == "cf.cond_br":
            f.branch(cx.scalar(op.operands[0]), *edges)
        else:
            f.jump(edges[0])
        for edge, (block, passed) in zip(edges, op.branches(), strict=True):
            f.start(edge)
            assign(cx, self.inputs[block], [cx[value] for value in passed])
            f.jump(self.labels[block])


class Combiner:
    """An op's scalar region, such as a reduction's combiner.

    It is applied to whole vectors, unless it branches or has side effects.
    """

    def __init__(self, cx: Lowering, op: mlir.Op) -> None:
        self.cx, self.region = cx, op.regions[0]
        self.is_lanewise = len(self.region) == 1 and all(
            inner.name in cx.toolchain.lanewise_ops for inner in op.body.ops[:-1]
        )

    def __call__(self, *values: Value) -> list[Value]:
        cx = self.cx
        tiles = run_region(cx, self.region, [Uniform(value) for value in values])
        point = Point(cx.f, ())
        return [spread(cx.f, point.at(tile, ()), values[0].type.lanes) for tile in tiles]
