"""Lowers the ops that create or rearrange tiles. Rearranging only changes how a tile is indexed."""

from jitkit.devices.cpu.emit import I1
from jitkit.devices.cpu.ttir import index as ix
from jitkit.devices.cpu.ttir.index import Shape
from jitkit.devices.cpu.ttir.lowering import CHEAP, Lowering, Rule
from jitkit.devices.cpu.ttir.rules.arithmetic import choose, combine
from jitkit.devices.cpu.ttir.rules.conversions import cast
from jitkit.devices.cpu.ttir.tiles import Iota, Tile, permute, view
from jitkit.model import mlir


def broadcast(cx: Lowering, tile: Tile, source: Shape, target: Shape) -> Tile:
    """Broadcasts a tile.

    The source is computed first, so that its work is not repeated for each copy.
    """
    tile = cx.computed(tile, source)
    kept = [axis for axis in reversed(range(len(source))) if source[axis] > 1]
    picks = [bit for axis in kept for bit in ix.axis_bits(target, axis)]
    return view(tile, picks, ix.width_of(target))


def transpose(tile: Tile, shape: Shape, axes: list[int]) -> Tile:
    return permute(tile, [bit for axis in reversed(axes) for bit in ix.axis_bits(shape, axis)])


def merge(cx: Lowering, a: Tile, b: Tile, width: int, bit: int) -> Tile:
    """Returns the tile whose elements come from `a` where index bit `bit` is 0, and from `b` where
    it is 1. The result's index has `width` bits.
    """
    others = [other for other in range(width) if other != bit]
    is_second = cast(cx, "trunc", view(Iota(), [bit], width), I1)
    merged = choose(cx, is_second, view(b, others, width), view(a, others, width))
    if merged.sources:
        # The two views look like broadcasts, but they are not fast to read in every order.
        merged.grains |= {0}
    return merged


def _range(cx: Lowering, op: mlir.Op) -> Tile:
    start = op.integer("start")
    return combine(cx, "add", Iota(), start) if start else Iota()


def _same_elements(cx: Lowering, op: mlir.Op) -> Tile:
    return cx[op.operands[0]]


def _broadcast(cx: Lowering, op: mlir.Op) -> Tile:
    (source,) = op.operands
    return broadcast(cx, cx[source], source.type.shape, op.result.type.shape)


def _transpose(cx: Lowering, op: mlir.Op) -> Tile:
    (source,) = op.operands
    tile = cx.computed(cx[source], source.type.shape, above=CHEAP)
    return transpose(tile, source.type.shape, op.integers("order"))


def _merge_operands(cx: Lowering, op: mlir.Op) -> Tile:
    """Lowers `tt.join`, which adds a lowest bit to its operands' index, and `tt.cat`, which adds a
    highest.
    """
    shape, width = op.operands[0].type.shape, ix.width_of(op.result.type.shape)
    a, b = (cx.computed(tile, shape, above=CHEAP) for tile in cx.operands(op))
    return merge(cx, a, b, width, 0 if op.name == "tt.join" else width - 1)


def _split(cx: Lowering, op: mlir.Op) -> list[Tile]:
    width = ix.width_of(op.results[0].type.shape)
    halves = (ix.fixed_bits(half, 1) for half in range(2))
    return [view(cx[op.operands[0]], [*half, *range(width)], width) for half in halves]


RULES: dict[str, Rule] = {
    "tt.make_range": _range,
    "tt.splat": _same_elements,
    "tt.unsplat": _same_elements,
    "tt.reshape": _same_elements,
    "tt.expand_dims": _same_elements,
    "tt.broadcast": _broadcast,
    "tt.trans": _transpose,
    "tt.join": _merge_operands,
    "tt.cat": _merge_operands,
    "tt.split": _split,
}
