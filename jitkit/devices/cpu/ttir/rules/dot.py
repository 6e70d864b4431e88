"""Lowers matrix products: it arranges the operands for `ttir.products`.

Narrow types go to the processor's dot instruction if it has one. Otherwise they are widened first,
which is exact.
"""

import math
from dataclasses import replace
from functools import partial

from jitkit.devices.cpu.emit import F32, I32, I64, Function, Value, constant
from jitkit.devices.cpu.ttir import index as ix
from jitkit.devices.cpu.ttir.build import TRUE, fold, repeat
from jitkit.devices.cpu.ttir.deferred_products import DEPTH, DeferredProduct, accumulating_dot
from jitkit.devices.cpu.ttir.dtypes import NARROW_FLOATS, NotSupported, llvm_type
from jitkit.devices.cpu.ttir.forecasts import Forecast
from jitkit.devices.cpu.ttir.index import Shape
from jitkit.devices.cpu.ttir.lazy_loads import LazyRows
from jitkit.devices.cpu.ttir.lowering import Lowering, Rule
from jitkit.devices.cpu.ttir.multipliers import Multiplier, multiplier_for
from jitkit.devices.cpu.ttir.packing import Packer
from jitkit.devices.cpu.ttir.products import Operands, Product
from jitkit.devices.cpu.ttir.rules.arithmetic import combine
from jitkit.devices.cpu.ttir.rules.conversions import cast, narrowed, widened
from jitkit.devices.cpu.ttir.rules.shapes import broadcast, merge, transpose
from jitkit.devices.cpu.ttir.tiles import Tile, Uniform
from jitkit.devices.cpu.ttir.workspace import Local, size_of
from jitkit.model import mlir

_SIX_BIT_FORMATS = {2, 3}


def _left_rows(cx: Lowering, a: Tile, shape: Shape) -> tuple[Value, Value]:
    """Returns the address of A and the distance between its rows."""
    dense = constant(I64, shape[-1] * size_of(a.type))
    if isinstance(a, LazyRows):
        buffer = a.buffer(cx.f)
        if buffer.row_stride is None or len(buffer.steps) == ix.log2(shape[-1]):
            return buffer.address, buffer.row_stride or dense
    return cx.materialise(a, shape).address, dense


def _accumulator(cx: Lowering, c: Tile, shape: Shape, factors: tuple[Tile, Tile]) -> Local:
    """Returns a buffer that holds `c`.

    It reuses one that only `c` still reads, so that a loop's accumulator is never copied.
    """
    spare = c.sources.difference(c.reordered, *(factor.sources for factor in factors))
    for buffer in cx.workspace.live:
        backs_a_load = any(lazy_load.backing is buffer for lazy_load in cx.lazy_loads)
        is_free = buffer.storage in spare and buffer.storage.read_until <= cx.now
        if is_free and buffer.type == c.type and not backs_a_load:
            cx.fill(buffer, c, shape)
            return buffer
    return cx.copy(c, shape)


def _take_forecasts(cx: Lowering, *factors: Tile) -> list[Forecast]:
    """Returns the forecasts of the loads that the factors read, which no other loop will prefetch.

    The product has far more time to hide prefetches in.
    """
    forecasts = []
    for load in cx.lazy_loads:
        if load.forecast and any(load.backing.storage in factor.sources for factor in factors):
            forecasts.append(load.forecast)
            load.forecast = None
    return forecasts


def _multiply(
    cx: Lowering,
    product: Product,
    tiles: tuple[Tile, Tile, Tile],
    shape: Shape,
    packer: Packer | None = None,
) -> Tile:
    a, b, c = tiles
    f, (batches, m, n), k = cx.f, (1, *shape)[-3:], product.k
    is_zero = isinstance(c, Uniform) and c.value == constant(c.type, 0)
    forecasts = _take_forecasts(cx, a, b)
    left, left_stride = _left_rows(cx, a, (batches, m, k))
    right = cx.allocate(b.type, (batches, k, n), product.packed_steps(batches))
    cx.fill(right, b, (batches, k, n))
    result = cx.allocate(c.type, shape) if is_zero else _accumulator(cx, c, shape, (a, b))
    spare, is_safe = cx.allocate(c.type, (n,)), packer.take_safety() if packer else TRUE
    with repeat(f, batches) as batch:
        operands = Operands(
            f.offset(result.address, fold(f, "mul", batch, m * n), c.type),
            f.offset(left, fold(f, "mul", fold(f, "mul", batch, m), left_stride)),
            left_stride,
            f.offset(right.address, fold(f, "mul", batch, k * n), c.type),
            constant(I64, 1),
            spare.address,
            is_safe,
        )
        replace(product, starts_at_zero=is_zero).call(f, operands, forecasts)
    return result


def _product_for(cx: Lowering, op: mlir.Op) -> Product:
    left, right, total = (operand.type for operand in op.operands)
    type = llvm_type("f32" if total.element in NARROW_FLOATS else total.element)
    (m, n), k, lanes = total.shape[-2:], left.shape[-1], cx.machine.vector_bytes // 4
    multiplier = multiplier_for(cx.machine, left.element)
    fills_vectors = n >= lanes and k >= 4 and m * k >= 4 * lanes
    if multiplier.element and fills_vectors and type.bits == 32 and right.element == left.element:
        return Product(type, m, n, k * multiplier.element.bits // 32, cx.machine, multiplier)
    return Product(type, m, n, k, cx.machine, Multiplier())


def defer(cx: Lowering, loop: mlir.Op, position: int, total: Local) -> DeferredProduct | None:
    """If a loop only adds products to the carried tile `total`, makes their dot put them off."""
    dot = accumulating_dot(loop, position)
    if not dot or dot.result.type.element in NARROW_FLOATS:
        return None
    product = _product_for(cx, dot)
    # The plain multiplier reads A in place, which saves as much.
    if not product.multiplier.element or product.k >= DEPTH:
        return None
    deferred = DeferredProduct(cx, product, total)
    cx.own_rules[dot] = partial(_dot, deferred=deferred)
    return deferred


def _dot(cx: Lowering, op: mlir.Op, deferred: DeferredProduct | None = None) -> Tile:
    *factors, total = op.operands
    product = _product_for(cx, op)
    packer = deferred.packer if deferred else Packer(cx.f, product.multiplier, product.lanes)
    if element := product.multiplier.element:
        a, b = (cast(cx, "sext", cx[factor], element) for factor in factors)
        a, b = packer.pack(a, b, product.n)
    else:
        extension = "fpext" if product.type.is_float else "sext"
        a, b = (widened(cx, cx[factor], factor.type.element) for factor in factors)
        a, b = (cast(cx, extension, factor, product.type) for factor in (a, b))
    if deferred:
        deferred.add(a, b, _take_forecasts(cx, a, b))
        return cx[total]
    c = widened(cx, cx[total], total.type.element)
    result = _multiply(cx, product, (a, b, c), total.type.shape, packer)
    return narrowed(cx, result, total.type.element)


def _e2m1_value(f: Function, nibble: Value) -> Value:
    """Decodes a four-bit float.

    Codes 0 and 1 mean 0 and 0.5, and the others are normal numbers with one mantissa bit.
    """
    word = f.cast("zext", nibble, I32)
    code = f.binary("and", word, 7)
    normal = f.binary("add", f.binary("shl", code, 22), 126 << 23)
    magnitude = f.select(f.compare("ugt", code, 1), normal, f.binary("mul", code, 126 << 23))
    sign = f.binary("shl", f.binary("and", word, 8), 28)
    return f.cast("bitcast", f.binary("or", magnitude, sign), F32)


def _e8m0_value(f: Function, exponent: Value) -> Value:
    bits = f.binary("shl", f.cast("zext", exponent, I32), 23)
    scale = f.select(f.compare("ne", exponent, 0), f.cast("bitcast", bits, F32), 2.0**-127)
    return f.select(f.compare("ne", exponent, 255), scale, math.nan)


def _unpacked(cx: Lowering, value: mlir.Value, packed_axis: int) -> Tile:
    """Converts a microscaled operand to f32.

    A byte holds two four-bit floats, the first in its low half.
    """
    tile, shape = cx[value], value.type.shape
    if value.type.element != "i8":
        return widened(cx, tile, value.type.element)
    bit = ix.axis_bits(shape, packed_axis % len(shape)).start
    nibbles = merge(cx, tile, combine(cx, "lshr", tile, 4), ix.width_of(shape) + 1, bit)
    return cx.map("e2m1", F32, _e2m1_value, nibbles, cost=8)


def _scales(cx: Lowering, value: mlir.Value, k: int) -> Tile:
    """Returns each element's scale, for a matrix whose last axis is k."""
    tile, element, (*outer, groups) = cx[value], value.type.element, value.type.shape
    wide = cx.map("e8m0", F32, _e8m0_value, tile) if element == "i8" else widened(cx, tile, element)
    return broadcast(cx, wide, (*outer, groups, 1), (*outer, groups, k // groups))


def _dot_scaled(cx: Lowering, op: mlir.Op) -> Tile:
    if {op.integer("a_elem_type"), op.integer("b_elem_type")} & _SIX_BIT_FORMATS:
        raise NotSupported("it has no six-bit floats")
    left, right, c, *scales = op.operands
    *batch, m, n = shape = op.result.type.shape
    along_k = op.flag("lhs_k_pack")
    k = left.type.shape[-1] * (2 if left.type.element == "i8" and along_k else 1)
    a = _unpacked(cx, left, -1 if along_k else -2)
    b = _unpacked(cx, right, -2 if op.flag("rhs_k_pack") else -1)
    *_, has_left_scale, has_right_scale = op.integers("operandSegmentSizes")
    if has_left_scale:
        a = combine(cx, "fmul", a, _scales(cx, scales[0], k))
    if has_right_scale:
        axes = [*range(len(batch)), len(batch) + 1, len(batch)]
        b = combine(cx, "fmul", b, transpose(_scales(cx, scales[-1], k), (*batch, n, k), axes))
    product = Product(cx[c].type, m, n, k, cx.machine, Multiplier())
    return _multiply(cx, product, (a, b, cx[c]), shape)


RULES: dict[str, Rule] = {"tt.dot": _dot, "tt.dot_scaled": _dot_scaled}
