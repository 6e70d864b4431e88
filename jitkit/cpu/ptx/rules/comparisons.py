"""Comparisons and selections."""

from jitkit.cpu import floats
from jitkit.cpu.emit import Value, constant
from jitkit.cpu.ptx import lanes
from jitkit.cpu.ptx.rules import bits, numbers
from jitkit.cpu.ptx.rules.table import HALVES, WORDS, Op, Result, pure

_ORDERS = ("lt", "le", "gt", "ge")
_EQUALITIES = {"eq": "eq", "ne": "ne"}
_SIGNED = _EQUALITIES | {name: f"s{name}" for name in _ORDERS}
_UNSIGNED = _EQUALITIES | {name: f"u{name}" for name in _ORDERS}
_UNSIGNED |= {"lo": "ult", "ls": "ule", "hi": "ugt", "hs": "uge"}
_FLOAT = {name: f"o{name}" for name in _SIGNED} | {f"{name}u": f"u{name}" for name in _SIGNED}
_FLOAT |= {"num": "ord", "nan": "uno"}
_COMBINATIONS = ("and", "or", "xor")
_MODIFIERS = " ".join([*_UNSIGNED, *_FLOAT, *_COMBINATIONS, "ftz"])


def _compare(op: Op) -> list[Value]:
    """One result, or two for packed halves."""
    if numbers.is_float(op.type):
        predicates, pairs = _FLOAT, list(zip(numbers.read(op, 0), numbers.read(op, 1), strict=True))
    else:
        predicates, pairs = _SIGNED if op.is_signed else _UNSIGNED, [(op.get(0), op.get(1))]
    name = op.choice(*predicates)
    if name is None:
        raise ValueError(f"that is no comparison of {op.type}")
    return [op.fn.compare(predicates[name], a, b) for a, b in pairs]


def _combine(op: Op, flags: list[Value]) -> list[Value]:
    how = op.choice(*_COMBINATIONS)
    return [op.fn.binary(how, flag, op.get(2, "pred")) for flag in flags] if how else flags


@pure("setp", f"{WORDS} {HALVES}", _MODIFIERS)
def _set_predicate(op: Op) -> Result:
    flags = _compare(op)
    if len(flags) < len(op.instruction.outputs):
        flags.append(op.fn.binary("xor", flags[0], True))
    return _combine(op, flags)


@pure("set", f"{WORDS} {HALVES}", _MODIFIERS)
def _set(op: Op) -> Result:
    flags, type = _combine(op, _compare(op)), op.opcode.types[0]
    true = -1
    if numbers.is_float(type):
        format = numbers.format_of(type)
        true = format.bias << format.mantissa
    part = lanes.integer(lanes.llvm_type(type).bits // len(flags)).times(flags[0].type.lanes)
    return bits.join(op.fn, [op.fn.select(flag, constant(part, true), 0) for flag in flags])


@pure("selp", WORDS)
def _select(op: Op) -> Result:
    return op.fn.select(op.get(2, "pred"), op.get(0), op.get(1))


@pure("slct", WORDS, "ftz")
def _select_by_sign(op: Op) -> Result:
    fn, selector, type = op.fn, op.get(2), op.opcode.types[0]
    if op.has("ftz"):
        selector = numbers.flush(fn, selector, floats.SINGLE)
    is_positive = fn.compare("oge" if selector.type.is_float else "sge", selector, 0)
    return fn.select(is_positive, op.get(0, type), op.get(1, type))
