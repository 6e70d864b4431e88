"""Functions that the kernel brings: mapped regions, libdevice calls and inline PTX."""

from collections.abc import Callable, Sequence

from jitkit import mlir
from jitkit.cpu.emit import Value
from jitkit.cpu.ttir import index as ix
from jitkit.cpu.ttir.build import concatenate, shuffle, spread
from jitkit.cpu.ttir.lowering import Lowering, Rule
from jitkit.cpu.ttir.regions import Combiner
from jitkit.cpu.ttir.tiles import Tile, sweep


def _map_elementwise(cx: Lowering, op: mlir.Op) -> Sequence[Tile]:
    function = Combiner(cx, op)
    return each_pack(cx, op, op.integer("pack"), function, cx.lane_width * function.is_lanewise)


def each_pack(
    cx: Lowering, op: mlir.Op, pack: int, function: Callable[..., Sequence[Value]], lane_width: int
) -> Sequence[Tile]:
    """Applies a function that takes `pack` neighbours of each operand, and returns them so."""
    f, shape = cx.f, op.results[0].type.shape
    width, pack_width = ix.width_of(shape), ix.log2(pack)
    results = cx.result_buffers(op)
    # A tile smaller than one pack is repeated to fill it.
    members = [ix.fixed_bits(member, min(pack_width, width)) for member in range(pack)]
    with sweep(f, (1 << max(width - pack_width, 0),), lane_width) as point:
        inputs = [
            point.at(tile, bits + point.index) for tile in cx.operands(op) for bits in members
        ]
        outputs = function(*(spread(f, value, point.lanes) for value in inputs))
        for number, result in enumerate(results):
            group = outputs[number * pack : (number + 1) * pack][: 1 << width]
            if not point.lanes:
                for bits, value in zip(members, group, strict=False):
                    result.write(f, bits + point.index, value)
                continue
            order = [
                member * point.lanes + lane for lane in range(point.lanes) for member in range(pack)
            ]
            lane_bits = ix.log2(point.lanes)
            index = ix.lane_bits(pack_width + lane_bits) + point.index[lane_bits:]
            result.write(f, index, shuffle(f, concatenate(f, group), order))
    return results


LANEWISE_RULES: dict[str, Rule] = {}
RULES: dict[str, Rule] = {"tt.map_elementwise": _map_elementwise}
