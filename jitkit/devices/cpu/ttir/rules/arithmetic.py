"""Lowers elementwise arithmetic.

Masked-off elements are computed like any others, so nothing here may trap or give LLVM's poison.
"""

from collections.abc import Callable

from jitkit.devices.cpu import vecmath
from jitkit.devices.cpu.emit import F64, I32, I64, Function, Type, Value
from jitkit.devices.cpu.ttir.build import FALSE, known
from jitkit.devices.cpu.ttir.dtypes import NARROW_FLOATS, llvm_type
from jitkit.devices.cpu.ttir.layouts import shared_grain
from jitkit.devices.cpu.ttir.lowering import CHEAP, Lowering, Rule
from jitkit.devices.cpu.ttir.rules.conversions import cast, narrowed, widened
from jitkit.devices.cpu.ttir.tiles import Tile, Uniform, filled
from jitkit.devices.cpu.ttir.workspace import size_of
from jitkit.model import mlir

Compute = Callable[..., Value]

TRANSCENDENTAL = 20
_DIVISION = 6
_INTEGER_PREDICATES = ["eq", "ne", "slt", "sle", "sgt", "sge", "ult", "ule", "ugt", "uge"]
_FLOAT_PREDICATES = [
    *("false", "oeq", "ogt", "oge", "olt", "ole", "one", "ord"),
    *("ueq", "ugt", "uge", "ult", "ule", "une", "uno", "true"),
]


def aligned_operands(cx: Lowering, op: mlir.Op, cost: int) -> list[Tile]:
    """Returns an op's operands, copying transposed ones to row-major order.

    The copy is skipped if all are transposed alike and have long enough columns, and for cheap work
    in which only one operand reads memory.
    """
    tiles = cx.operands(op)
    if shared_grain(tiles, op.results[0].type.shape):
        return tiles
    if sum(bool(tile.sources) for tile in tiles) > 1 or cost + max(t.cost for t in tiles) > CHEAP:
        return [cx.row_major(tile, op.results[0].type.shape) for tile in tiles]
    return tiles


def apply(cx: Lowering, op: mlir.Op, name: str, compute: Compute, cost: int) -> Tile:
    """Applies `compute` to an op's operands.

    Narrow floats are widened first, and the result is rounded back.
    """
    tiles = zip(aligned_operands(cx, op, cost), op.operands, strict=True)
    operands = [widened(cx, tile, value.type.element) for tile, value in tiles]
    element = op.result.type.element
    type = llvm_type("f32" if element in NARROW_FLOATS else element)
    return narrowed(cx, cx.map(name, type, compute, *operands, cost=cost), element)


def instruction(name: str) -> Compute:
    return lambda f, a, b: f.binary(name, a, b)


def intrinsic(name: str) -> Compute:
    return lambda f, *values: f.intrinsic(name, *values)


def combine(cx: Lowering, name: str, a: Tile, b: Tile | float) -> Tile:
    """Applies one binary LLVM instruction to tiles."""
    b = b if isinstance(b, Tile) else filled(a.type, b)
    return cx.map(name, a.type, instruction(name), a, b, cost=int(a.type.is_float))


def choose(cx: Lowering, condition: Tile, a: Tile, b: Tile) -> Tile:
    return cx.map("select", a.type, Function.select, condition, a, b, cost=int(a.type.is_float))


def _rule(compute: Compute, cost: int = 1, name: str = "") -> Rule:
    return lambda cx, op: apply(cx, op, name, compute, cost)


def _named(make: Callable[[str], Compute], name: str, cost: int = 1) -> Rule:
    return _rule(make(name), cost, name)


def _shift(name: str) -> Compute:
    """Returns a shift in which, as on a GPU, a count beyond the width shifts out all the bits."""

    def compute(f: Function, a: Value, count: Value) -> Value:
        inside = f.compare("ult", count, a.type.bits)
        if name == "ashr":
            return f.binary(name, a, f.select(inside, count, a.type.bits - 1))
        return f.select(inside, f.binary(name, a, count), 0)

    return compute


def _safe_division(f: Function, name: str, a: Value, b: Value) -> Value:
    """Divides, replacing the divisor by 1 where the processor would trap."""
    safe = f.compare("ne", b, 0)
    if name.startswith("s"):
        fits = f.binary("or", f.compare("ne", a, 1 << a.type.bits - 1), f.compare("ne", b, -1))
        safe = f.binary("and", safe, fits)
    return f.binary(name, a, f.select(safe, b, 1))


def _division_in_doubles(f: Function, name: str, a: Value, b: Value) -> Value:
    """Divides i32 vectors as doubles, which truncate to the right result.

    CPUs have no vector integer division.
    """
    ratio = f.binary("fdiv", f.cast("sitofp", a, F64), f.cast("sitofp", b, F64))
    quotient = f.value(a.type, f"freeze {f.cast('fptosi', ratio, I32)}")
    return quotient if name == "sdiv" else f.binary("sub", a, f.binary("mul", quotient, b))


def _integer_division(name: str) -> Rule:
    def rule(cx: Lowering, op: mlir.Op) -> Tile:
        dividend, divisor = cx.operands(op)
        is_constant = isinstance(divisor, Uniform) and known(divisor.value) is not None
        in_doubles = name.startswith("s") and divisor.type == I32 and not is_constant

        def compute(f: Function, a: Value, b: Value) -> Value:
            divide = _division_in_doubles if in_doubles and a.type.lanes else _safe_division
            return divide(f, name, a, b)

        return apply(cx, op, name, compute, _DIVISION if dividend.sources else 0)

    return rule


def multiply_high(f: Function, a: Value, b: Value) -> Value:
    wide = Type(f"i{2 * a.type.bits}")
    product = f.binary("mul", f.cast("zext", a, wide), f.cast("zext", b, wide))
    return f.cast("trunc", f.binary("lshr", product, a.type.bits), a.type.scalar)


def _comparison(predicates: list[str], cost: int) -> Rule:
    def rule(cx: Lowering, op: mlir.Op) -> Tile:
        predicate = predicates[op.integer("predicate")]
        # The affine analysis reads this name, and must not mistake a float `ult` for the integer
        # one.
        name = predicate if predicates is _INTEGER_PREDICATES else "fcmp"
        return apply(cx, op, name, lambda f, a, b: f.compare(predicate, a, b), cost)

    return rule


def _select(cx: Lowering, op: mlir.Op) -> Tile:
    return choose(cx, *aligned_operands(cx, op, 1))


def _clamp(cx: Lowering, op: mlir.Op) -> Tile:
    lower, upper = ("maximum", "minimum") if op.integer("propagateNan") else ("maxnum", "minnum")

    def compute(f: Function, x: Value, low: Value, high: Value) -> Value:
        return f.intrinsic(upper, f.intrinsic(lower, x, low), high)

    return apply(cx, op, "clamp", compute, 4)


def _add_pointer(cx: Lowering, op: mlir.Op) -> Tile:
    pointer, count = aligned_operands(cx, op, 0)
    size = size_of(llvm_type(op.result.type.pointee))
    return combine(cx, "add", pointer, combine(cx, "mul", cast(cx, "sext", count, I64), size))


RULES: dict[str, Rule] = {
    "arith.addi": _named(instruction, "add", 0),
    "arith.subi": _named(instruction, "sub", 0),
    "arith.muli": _named(instruction, "mul", 0),
    "arith.andi": _named(instruction, "and", 0),
    "arith.ori": _named(instruction, "or", 0),
    "arith.xori": _named(instruction, "xor"),
    "arith.shli": _named(_shift, "shl", 0),
    "arith.shrsi": _named(_shift, "ashr"),
    "arith.shrui": _named(_shift, "lshr"),
    "arith.divsi": _integer_division("sdiv"),
    "arith.divui": _integer_division("udiv"),
    "arith.remsi": _integer_division("srem"),
    "arith.remui": _integer_division("urem"),
    "arith.minsi": _named(intrinsic, "smin", 0),
    "arith.maxsi": _named(intrinsic, "smax", 0),
    "arith.minui": _named(intrinsic, "umin"),
    "arith.maxui": _named(intrinsic, "umax"),
    "math.absi": _rule(lambda f, x: f.intrinsic("abs", x, FALSE)),
    "tt.mulhiui": _rule(multiply_high, 4),
    "tt.addptr": _add_pointer,
    "arith.cmpi": _comparison(_INTEGER_PREDICATES, 0),
    "arith.cmpf": _comparison(_FLOAT_PREDICATES, 1),
    "arith.select": _select,
    "arith.addf": _named(instruction, "fadd"),
    "arith.subf": _named(instruction, "fsub"),
    "arith.mulf": _named(instruction, "fmul"),
    "arith.divf": _named(instruction, "fdiv", _DIVISION),
    "tt.precise_divf": _named(instruction, "fdiv", _DIVISION),
    "tt.approx_divf": _named(instruction, "fdiv", _DIVISION),
    "arith.remf": _named(instruction, "frem", 100),
    "arith.negf": _rule(lambda f, x: f.value(x.type, f"fneg {x}")),
    "arith.minnumf": _named(intrinsic, "minnum", 2),
    "arith.maxnumf": _named(intrinsic, "maxnum", 2),
    "arith.minimumf": _named(intrinsic, "minimum", 4),
    "arith.maximumf": _named(intrinsic, "maximum", 4),
    "tt.clampf": _clamp,
    "math.absf": _named(intrinsic, "fabs"),
    "math.floor": _named(intrinsic, "floor"),
    "math.ceil": _named(intrinsic, "ceil"),
    "math.fma": _named(intrinsic, "fma"),
    "tt.precise_sqrt": _rule(vecmath.sqrt, _DIVISION),
    **{f"math.{name}": _rule(rule, TRANSCENDENTAL) for name, rule in vecmath.FUNCTIONS.items()},
}
