"""Replaces arithmetic on `threadIdx` by a table of its results, where that shows their shape.

The shape analysis follows sums, products and aligned shifts. It loses track of a signed `t / 16`,
or of `t % 10`, although the lanes' results may be just as regular.
"""

from collections import Counter
from dataclasses import replace

from jitkit.devices.cpu.ptx import evaluation
from jitkit.devices.cpu.ptx.evaluation import Known
from jitkit.devices.cpu.ptx.symbols import Symbols
from jitkit.devices.cpu.ptx.syntax import Instruction, Operand, Register, Statement, Table

_IRREGULAR = ("shr", "div", "rem", "and", "or", "xor", "sub", "bfi")


def tabulate(statements: list[Statement], symbols: Symbols) -> list[Statement]:
    instructions = [item for item in statements if isinstance(item, Instruction)]
    counts = Counter(register for item in instructions for register in item.writes)
    known: dict[Operand, Known | None] = {}

    def value_of(operand: Operand) -> Known | None:
        return known.get(operand) if isinstance(operand, Register) else symbols.known(operand)

    def rewritten(item: Statement) -> Statement:
        if not (isinstance(item, Instruction) and evaluation.can_evaluate(item)):
            return item
        (output,), operands = item.writes, list(filter(None, map(value_of, item.inputs)))
        if counts[output] > 1 or len(operands) < len(item.inputs) or output.bits == 1:
            return item
        values = known[output] = evaluation.evaluate(item, operands)
        is_irregular = item.opcode.name in _IRREGULAR or item.opcode.has("hi")
        if values is None or not is_irregular or symbols.shape_of(Table(values)).is_varying:
            return item
        return replace(item, opcode=item.move(output, output).opcode, inputs=[Table(values)])

    return list(map(rewritten, statements))
