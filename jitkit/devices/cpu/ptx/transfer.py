"""The transfer functions of the shape analysis: a result's shape, given its operands' shapes."""

import functools
import operator
from collections.abc import Callable

from jitkit.devices.cpu.ptx import shapes
from jitkit.devices.cpu.ptx.shapes import EXACT, GROUPINGS, VARYING, ZEROS, Shape, make, make_wrap
from jitkit.devices.cpu.ptx.syntax import Instruction, Opcode, Register, bits_of

_INTEGERS = {f"{kind}{bits}" for kind in "bsu" for bits in (16, 32, 64)}


def result_shape(instruction: Instruction, inputs: tuple[Shape, ...]) -> Shape:
    outputs = instruction.outputs
    bits = outputs[0].bits if len(outputs) == 1 and isinstance(outputs[0], Register) else 0
    return _result_shape(instruction.opcode, inputs, bits)


@functools.lru_cache(maxsize=4096)
def _result_shape(opcode: Opcode, inputs: tuple[Shape, ...], output_bits: int) -> Shape:
    fewest = max((shape.groups for shape in inputs), default=1)
    for groups in GROUPINGS:
        if groups < fewest:
            continue
        operands = [shape.split(groups) for shape in inputs]
        if shape := _with_offsets(opcode, operands, output_bits):
            return shape
        if all(operand.is_flat for operand in operands):
            return Shape(groups)
    return VARYING


def _with_offsets(opcode: Opcode, operands: list[Shape], output_bits: int) -> Shape | None:
    if not opcode.types or not _INTEGERS.issuperset(opcode.types):
        return None
    if opcode.name == "setp":
        return _compare(opcode, *operands) if len(operands) == 2 else None
    rule, count = _RULES.get(opcode.name, (None, 0))
    result_bits = bits_of(opcode.types[0]) * (2 if opcode.has("wide") else 1)
    if rule is None or count != len(operands) or result_bits != output_bits:
        return None
    return None if opcode.has("sat", "hi", "cc") else rule(opcode, result_bits, *operands)


def _resize(a: Shape, bits: int) -> Shape | None:
    return make(bits, a.groups, a.offsets, a.known, a.low, a.wrap)


def _widen(source: Shape, type: str, bits: int) -> Shape | None:
    narrow = bits_of(type)
    a = _resize(source, narrow)
    if a is None or bits <= narrow:
        return a and _resize(a, bits)
    if a.known == EXACT:
        low = [shapes.signed(value, narrow) if type[0] == "s" else value for value in a.low]
        return make(bits, a.groups, shapes.relative(low, a.groups), EXACT, low)
    if a.is_carry_free:
        return a
    return a._replace(wrap=make_wrap(a.offsets, 1)) if narrow == 32 else None


def _sum(a: Shape | None, b: Shape | None, bits: int) -> Shape | None:
    if a is None or b is None or (a.wrap and b.wrap):
        return None
    offsets, low = map(operator.add, a.offsets, b.offsets), map(operator.add, a.low, b.low)
    return make(bits, a.groups, offsets, min(a.known, b.known), low, a.wrap or b.wrap)


def _product(a: Shape | None, b: Shape | None, bits: int) -> Shape | None:
    if a is None or b is None:
        return None
    if b.constant is None:
        a, b = b, a
    factor = b.constant
    if factor is None and not (a.is_flat and b.is_flat):
        return None
    zeros_a, zeros_b = (shapes.trailing_zeros(x.low, x.known) for x in (a, b))
    known = min(a.known + zeros_b, b.known + zeros_a)
    offsets = [offset * (factor or 0) for offset in a.offsets]
    wrap = a.wrap and make_wrap(a.wrap.steps, a.wrap.scale * (factor or 0))
    return make(bits, a.groups, offsets, known, map(operator.mul, a.low, b.low), wrap)


def _times(a: Shape, factor: int, bits: int) -> Shape | None:
    return _product(a, shapes.constant(factor).split(a.groups), bits)


def _multiply(opcode: Opcode, bits: int, a: Shape, b: Shape) -> Shape | None:
    type = opcode.types[0]
    if opcode.has("wide"):
        return _product(_widen(a, type, bits), _widen(b, type, bits), bits)
    return _product(a, b, bits)


def _on_low_bits(a: Shape, bits: int, known: int, function: Callable[[int], int]) -> Shape | None:
    """Applies a function that never carries from the known low bits into the unknown ones."""
    if not a.is_carry_free:
        return None
    low = [function(value) for value in a.low]
    return make(bits, a.groups, shapes.relative(low, a.groups), known, low)


def _bitwise(opcode: Opcode, bits: int, a: Shape, b: Shape) -> Shape | None:
    if b.constant is None:
        a, b = b, a
    function = {"and": operator.and_, "or": operator.or_, "xor": operator.xor}[opcode.name]
    if b.constant is None:
        if opcode.name != "and" and (_fits_below(a, b) or _fits_below(b, a)):
            return _sum(a, b, bits)
        known = min(a.known, b.known)
        lows = [tuple(low % (1 << known) for low in x.low) for x in (a, b)]
        if not all(x._replace(low=low).is_carry_free for x, low in zip((a, b), lows, strict=True)):
            return None
        low = list(map(function, *lows))
        return make(bits, a.groups, shapes.relative(low, a.groups), known, low)
    mask = b.constant % (1 << bits)
    known = a.known
    if opcode.name == "and":
        known += shapes.trailing_zeros([mask >> known], bits)
    return _on_low_bits(a, bits, known, lambda value: function(value, mask))


def _fits_below(a: Shape, b: Shape) -> bool:
    return a.known == EXACT and not max(a.low) >> shapes.trailing_zeros(b.low, b.known)


def _shift_left(opcode: Opcode, bits: int, a: Shape, b: Shape) -> Shape | None:
    return None if b.constant is None else _times(a, 1 << min(b.constant, bits), bits)


def _shift_right(opcode: Opcode, bits: int, a: Shape, b: Shape) -> Shape | None:
    count = b.constant
    if count is None or count >= bits:
        return None
    if a.known != EXACT:
        return _on_low_bits(a, bits, max(a.known - count, 0), lambda value: value >> count)
    width = bits if opcode.types[0][0] == "s" else bits + 1
    return _on_low_bits(a, bits, EXACT, lambda x: shapes.signed(x % (1 << bits), width) >> count)


def _divide(opcode: Opcode, bits: int, a: Shape, b: Shape) -> Shape | None:
    divisor = b.constant
    if opcode.types[0][0] == "s" or divisor is None or divisor.bit_count() != 1:
        return None
    if opcode.name == "div":
        return _shift_right(opcode, bits, a, shapes.constant(divisor.bit_length() - 1))
    return _bitwise(opcode._replace(name="and"), bits, a, shapes.constant(divisor - 1))


def _insert_field(opcode: Opcode, bits: int, a: Shape, b: Shape, *field: Shape) -> Shape | None:
    start, length = (operand.constant for operand in field)
    if start is None or length is None or start + length > bits:
        return None
    mask, masking = ((1 << length) - 1) << start, opcode._replace(name="and")
    moved = _times(a, 1 << start, bits)
    inserted = moved and _bitwise(masking, bits, moved, shapes.constant(mask))
    kept = _bitwise(masking, bits, b, shapes.constant(~mask))
    return _sum(inserted, kept, bits)


def _compare(opcode: Opcode, a: Shape, b: Shape) -> Shape | None:
    """Finds comparisons that are uniform in each group.

    If a group's values lie in one aligned window and the bound is at a window's edge, they are all
    on the same side of it.
    """
    swapped = a.is_flat
    if swapped:
        a, b = b, a
    if not (b.is_flat and a.is_carry_free) or opcode.has("eq", "ne"):
        return None
    firsts = map(operator.sub, a.low, a.offsets)
    window = max(map(operator.xor, a.low, firsts)).bit_length()
    edge = 0 if opcode.has("lt", "ge", "lo", "hs") != swapped else 1
    at_edge = tuple((value + edge) % (1 << window) for value in b.low) == ZEROS
    return Shape(a.groups) if at_edge and window <= min(b.known, 15) else None


_RULES: dict[str, tuple[Callable[..., Shape | None], int]] = {
    "mov": (lambda opcode, bits, a: _resize(a, bits), 1),
    "cvt": (lambda opcode, bits, a: _widen(a, opcode.types[1], bits), 1),
    "cvta": (lambda opcode, bits, a: a.geometry if opcode.has("shared") else a, 1),
    "add": (lambda opcode, bits, a, b: _sum(a, b, bits), 2),
    "sub": (lambda opcode, bits, a, b: _sum(a, _times(b, -1, bits), bits), 2),
    "neg": (lambda opcode, bits, a: _times(a, -1, bits), 1),
    "not": (lambda opcode, bits, a: _sum(_times(a, -1, bits), shapes.constant(-1), bits), 1),
    "mul": (_multiply, 2),
    "mad": (lambda opcode, bits, a, b, c: _sum(_multiply(opcode, bits, a, b), c, bits), 3),
    "shl": (_shift_left, 2),
    "shr": (_shift_right, 2),
    "div": (_divide, 2),
    "rem": (_divide, 2),
    "and": (_bitwise, 2),
    "or": (_bitwise, 2),
    "xor": (_bitwise, 2),
    "bfi": (_insert_field, 4),
}
