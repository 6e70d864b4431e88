"""Rewrites a basic block's shared addresses as constant offsets from each other.

NVRTC often computes `tile[i + 1]` anew from `i + 1`, since a 32-bit index may wrap. A shared
address has only 32 bits itself, so that makes no difference. `widening` can then merge accesses.
"""

from collections import Counter
from typing import NamedTuple

from jitkit.devices.cpu.ptx.divergence import Plan
from jitkit.devices.cpu.ptx.shapes import signed
from jitkit.devices.cpu.ptx.syntax import Address, Instruction, Operand, Register

_TYPES = {f"{kind}{bits}" for kind in "bsu" for bits in (32, 64)}
_MOST_TERMS = 8


class _Sum(NamedTuple):
    """A value modulo 2**32: a constant, plus a multiple of each of some unknown values."""

    terms: frozenset[tuple[object, int]]
    constant: int = 0

    def plus(self, other: "_Sum") -> "_Sum":
        factors = Counter(dict(self.terms))
        factors.update(dict(other.terms))
        return _Sum(frozenset(factors.items()), self.constant + other.constant)

    def times(self, factor: int) -> "_Sum":
        return _Sum(frozenset((x, old * factor) for x, old in self.terms), self.constant * factor)


def rebase_shared(plan: Plan) -> None:
    for block in plan.blocks:
        if sum(map(_is_shared_access, block.instructions)) > 1:
            _Rebaser(plan).run(block.instructions)


def _is_shared_access(item: Instruction) -> bool:
    return item.opcode.name in ("ld", "st") and item.opcode.spaces == ["shared"]


class _Rebaser:
    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._sums: dict[Operand, _Sum] = {}

    def run(self, instructions: list[Instruction]) -> None:
        bases: dict[object, Register] = {}
        for item in instructions:
            address = item.inputs[0] if _is_shared_access(item) else None
            if isinstance(address, Address) and isinstance(address.base, Register):
                wanted = self._of(address.base)
                base = bases.get(wanted.terms, address.base)
                # The earlier base may have been written since.
                base = bases[wanted.terms] = (
                    base if self._of(base).terms == wanted.terms else address.base
                )
                distance = signed(wanted.constant - self._of(base).constant, 32)
                item.inputs = [Address(base, address.offset + distance), *item.inputs[1:]]
            result = self._result(item)
            for register in item.writes:
                self._sums[register] = result or _Sum(frozenset([(object(), 1)]))

    def _of(self, operand: Operand) -> _Sum:
        if (known := self._plan.symbols.known(operand)) and len(known) == 1:
            return _Sum(frozenset(), known[0])
        return self._sums.get(operand) or _Sum(frozenset([(operand, 1)]))

    def _result(self, item: Instruction) -> _Sum | None:
        code = item.opcode
        if not code.types or not _TYPES.issuperset(code.types) or len(item.outputs) != 1:
            return None
        if not all(isinstance(x, Register) or self._plan.symbols.known(x) for x in item.inputs):
            return None
        name, operands = ".".join([code.name, *code.modifiers]), list(map(self._of, item.inputs))
        match name, operands:
            case "mov" | "cvt", [a]:
                return a
            case "add", [a, b] if len(a.terms) + len(b.terms) <= _MOST_TERMS:
                return a.plus(b)
            case "mul.lo" | "mul.wide", [a, b] if not b.terms:
                return a.times(signed(b.constant, 32))
            case "shl", [a, b] if not b.terms and 0 <= b.constant < 32:
                return a.times(1 << b.constant)
            case "or", [a, b] if not b.terms and self._lacks_bits(item.inputs[0], b.constant):
                return a.plus(b)
        return None

    def _lacks_bits(self, operand: Operand, bits: int) -> bool:
        shape = self._plan.shape_of(operand)
        return 0 <= bits < 1 << shape.known and not any(low & bits for low in shape.low)
