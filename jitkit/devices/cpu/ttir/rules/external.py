"""Lowers the functions that a kernel supplies: mapped regions, libdevice calls and inline PTX."""

import math
import re
from collections.abc import Callable, Sequence

from jitkit.devices.cpu import vecmath
from jitkit.devices.cpu.emit import I32, Function, Value
from jitkit.devices.cpu.ttir import index as ix
from jitkit.devices.cpu.ttir.build import interleave, same_lanes, spread
from jitkit.devices.cpu.ttir.dtypes import NotSupported, llvm_type
from jitkit.devices.cpu.ttir.foreign import WARP_BITS, Assembly, libdevice_function
from jitkit.devices.cpu.ttir.lowering import Lowering, Rule
from jitkit.devices.cpu.ttir.regions import Combiner
from jitkit.devices.cpu.ttir.rules.arithmetic import (
    TRANSCENDENTAL,
    Compute,
    apply,
    instruction,
    intrinsic,
    multiply_high,
)
from jitkit.devices.cpu.ttir.tiles import Point, Tile, Uniform, sweep
from jitkit.model import mlir

PackFunction = Callable[..., Sequence[Value]]
"""Takes `pack` neighbouring elements of each operand, and returns `pack` elements of each result.
"""


def _each_pack(
    cx: Lowering, op: mlir.Op, pack: int, function: PackFunction, lane_width: int
) -> Sequence[Tile]:
    f, tiles = cx.f, [cx.row_major(tile, op.result.type.shape) for tile in cx.operands(op)]
    width, pack_width = ix.width_of(op.result.type.shape), ix.log2(pack)
    if op.result.type.size % pack:
        raise NotSupported(f"{op.result.type.size} elements do not make packs of {pack}")
    if not width:
        values = [Point(f, ()).at(tile, ()) for tile in tiles]
        return [Uniform(value) for value in function(*same_lanes(f, values))]
    members = [ix.fixed_bits(member, pack_width) for member in range(pack)]
    results = cx.result_buffers(op)
    with sweep(f, (op.result.type.size // pack,), lane_width) as point:
        values = [point.at(tile, bits + point.index) for tile in tiles for bits in members]
        outputs = function(*(spread(f, value, point.lanes) for value in values))
        counters = tuple(bit for bit in point.index if bit.source != "lane")
        for number, result in enumerate(results):
            together = interleave(f, outputs[number * pack : (number + 1) * pack])
            result.write(f, ix.lane_bits(width - len(counters)) + counters, together)
    return results


def _map_elementwise(cx: Lowering, op: mlir.Op) -> Sequence[Tile]:
    function = Combiner(cx, op)
    return _each_pack(cx, op, op.integer("pack"), function, cx.lane_width * function.is_lanewise)


def _inline_assembly(cx: Lowering, op: mlir.Op) -> Sequence[Tile]:
    assembly = Assembly(cx, op)
    if not op.flag("pure"):
        cx.before_write()
    return _each_pack(cx, op, assembly.pack, assembly, WARP_BITS if op.operands else 0)


def _classifier(predicate: str) -> Compute:
    def compute(f: Function, x: Value) -> Value:
        return f.cast("zext", f.compare(predicate, f.intrinsic("fabs", x), math.inf), I32)

    return compute


def _for_both_widths(functions: dict[str, Compute]) -> dict[str, Compute]:
    return {name + suffix: each for name, each in functions.items() for suffix in ("", "f")}


# The most common libdevice functions are lowered directly, so they fuse and need no CUDA compiler.
_EXACT: dict[str, Compute] = {
    **_for_both_widths(
        {name: intrinsic(name) for name in ("fabs", "floor", "ceil", "trunc", "copysign", "fma")}
    ),
    **_for_both_widths({"rint": intrinsic("roundeven"), "nearbyint": intrinsic("roundeven")}),
    **dict.fromkeys(("isnanf", "isnand"), _classifier("uno")),
    **dict.fromkeys(("isinff", "isinfd"), _classifier("oeq")),
    **dict.fromkeys(("finitef", "isfinited"), _classifier("one")),
    **dict.fromkeys(("umulhi", "umul64hi"), multiply_high),
}
_COSTLY: dict[str, Compute] = {
    **{
        f"{fast}{name}f": rule for name, rule in vecmath.FUNCTIONS.items() for fast in ("", "fast_")
    },
    **dict.fromkeys(("fdiv_rn", "ddiv_rn", "fast_fdividef"), instruction("fdiv")),
    **dict.fromkeys(("sqrt", "fsqrt_rn", "dsqrt_rn"), vecmath.sqrt),
}


def _library_call(cx: Lowering, op: mlir.Op) -> Tile | Sequence[Tile]:
    symbol = op.text("symbol")
    if not re.fullmatch(r"__nv_\w+", symbol, re.ASCII):
        raise NotSupported(f"{symbol} is not a function of libdevice, the only library it has")
    name = symbol.removeprefix("__nv_")
    if name in _EXACT:
        return apply(cx, op, name, _EXACT[name], 1)
    if name in _COSTLY:
        return apply(cx, op, name, _COSTLY[name], TRANSCENDENTAL)
    types = [llvm_type(value.type.element) for value in (op.result, *op.operands)]
    return _each_pack(cx, op, 1, libdevice_function(cx, symbol, *types), WARP_BITS)


LANEWISE_RULES: dict[str, Rule] = {"tt.extern_elementwise": _library_call}
RULES: dict[str, Rule] = {
    "tt.map_elementwise": _map_elementwise,
    "tt.elementwise_inline_asm": _inline_assembly,
}
