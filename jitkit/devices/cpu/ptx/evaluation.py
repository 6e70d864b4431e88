"""Evaluates integer instructions at compile time, for many threads at once.

A kernel is compiled for one block size, so whatever it computes from `threadIdx` and constants
alone is known before it runs.
"""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import TypeAlias

from jitkit.devices.cpu.ptx.shapes import signed
from jitkit.devices.cpu.ptx.syntax import Instruction, Opcode, Register, bits_of

Known: TypeAlias = tuple[int, ...]
"""A value for each thread, or a single value that they all share."""
_Function: TypeAlias = Callable[..., int | None]

_TYPES = {"pred", *(f"{kind}{bits}" for kind in "bsu" for bits in (16, 32, 64))}
_COMPARISONS = {"lo": "lt", "ls": "le", "hi": "gt", "hs": "ge"}
_COMPARISONS |= {name: name for name in ("eq", "ne", "lt", "le", "gt", "ge")}


def _divide(a: int, b: int) -> int | None:
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1) if b else None


def _remainder(a: int, b: int) -> int | None:
    return abs(a) % abs(b) * (-1 if a < 0 else 1) if b else None


def _insert_field(field: int, word: int, start: int, length: int) -> int | None:
    if start + length > 64:
        return None
    mask = ((1 << length) - 1) << start
    return word & ~mask | field << start & mask


# Each instruction without its types, with its function and its number of operands.
_FUNCTIONS: dict[str, tuple[_Function, int]] = {
    "mov": (operator.pos, 1),
    "cvt": (operator.pos, 1),
    "neg": (operator.neg, 1),
    "not": (operator.invert, 1),
    "add": (operator.add, 2),
    "sub": (operator.sub, 2),
    "mul.lo": (operator.mul, 2),
    "mul.wide": (operator.mul, 2),
    "mul.hi": (operator.mul, 2),
    "mad.lo": (lambda a, b, c: a * b + c, 3),
    "div": (_divide, 2),
    "rem": (_remainder, 2),
    "min": (min, 2),
    "max": (max, 2),
    "and": (operator.and_, 2),
    "or": (operator.or_, 2),
    "xor": (operator.xor, 2),
    "shl": (lambda a, count: a << min(count, 64), 2),
    "shr": (operator.rshift, 2),
    "bfi": (_insert_field, 4),
    "selp": (lambda a, b, condition: a if condition else b, 3),
    **{f"setp.{word}": (getattr(operator, name), 2) for word, name in _COMPARISONS.items()},
}


def can_evaluate(item: Instruction) -> bool:
    found = _describe(item.opcode)
    if found is None or len(item.outputs) != 1 or not isinstance(item.outputs[0], Register):
        return False
    return len(item.inputs) == len(found[1]) and item.outputs[0].bits == found[2]


def evaluate(item: Instruction, operands: Sequence[Known]) -> Known | None:
    """Returns an instruction's result as signed numbers, or None if that is not well defined."""
    return _evaluate(item.opcode, tuple(operands))


def compact(values: Known) -> Known:
    return values[:1] if len(set(values)) == 1 else values


@functools.cache
def _describe(opcode: Opcode) -> tuple[_Function, tuple[str, ...], int] | None:
    """Returns an opcode's function, its operands' types and its result's width."""
    name = ".".join([opcode.name, *opcode.modifiers])
    if name not in _FUNCTIONS or not opcode.types or not _TYPES.issuperset(opcode.types):
        return None
    (function, count), type = _FUNCTIONS[name], opcode.types[-1]
    types, bits = [type] * count, bits_of(opcode.types[0])
    if opcode.name == "setp" and opcode.has("lo", "ls", "hi", "hs"):
        types = [f"u{bits}"] * count
    types[-1] = {"shl": "u32", "shr": "u32", "selp": "pred"}.get(name, types[-1])
    if name == "mul.hi":
        return lambda a, b: a * b >> bits, tuple(types), bits
    return function, tuple(types), 1 if opcode.name == "setp" else bits << (name == "mul.wide")


@functools.lru_cache(maxsize=1024)
def _evaluate(opcode: Opcode, operands: tuple[Known, ...]) -> Known | None:
    found = _describe(opcode)
    assert found
    (function, types, bits), count = found, max(map(len, operands))
    columns = (_as(type, x) * (count // len(x)) for type, x in zip(types, operands, strict=True))
    results = [result for result in map(function, *columns) if result is not None]
    if len(results) < count:
        return None
    return compact(_as("pred" if bits == 1 else f"s{bits}", results))


def _as(type: str, values: Sequence[int]) -> Known:
    bits = bits_of(type)
    lowest = -1 << (bits - 1) if type[0] == "s" else 0
    if lowest <= min(values) and max(values) < lowest + (1 << bits) and bits > 1:
        return tuple(values)
    return tuple(signed(value, bits) if lowest else value % (1 << bits) for value in values)
