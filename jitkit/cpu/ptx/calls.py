"""Prepares routines for lowering: call parameters become registers, and some calls are inlined.

Every function takes and returns 32-bit words, so that all share one signature and any of them
can be called through a pointer. Only a kernel can be suspended, so a function that may wait for
another thread is inlined into it.
"""

from dataclasses import dataclass

from jitkit.cpu.ptx import waits
from jitkit.cpu.ptx.interleaving import interleave_locals
from jitkit.cpu.ptx.parser import Unit
from jitkit.cpu.ptx.syntax import (
    Address,
    Immediate,
    Instruction,
    Label,
    Name,
    Operand,
    Register,
    Statement,
    Variable,
    bits_of,
)


@dataclass
class Body:
    results: list[Register]
    params: list[Register]
    statements: list[Statement]
    kernel_params: list[Variable]
    is_kernel: bool


def callee(instruction: Instruction) -> str | None:
    """The function that a direct call names."""
    if instruction.opcode.name == "call" and isinstance(target := instruction.inputs[0], Name):
        return target.text
    return None


class Preparer:
    def __init__(self, unit: Unit) -> None:
        self._unit = unit
        self._summaries: dict[str, tuple[bool, set[str]]] = {}

    def kernel(self, name: str) -> Body:
        routine = self._unit.routine(name)
        params = [param for param in routine.params if isinstance(param, Variable)]
        statements = interleave_locals(_Words(params).rewrite(routine.body))
        return Body([], [], self._inline(statements, {name}), params, is_kernel=True)

    def function(self, name: str) -> Body:
        routine = self._unit.routine(name)
        words = _Words([])
        results, params = words.flatten(routine.results), words.flatten(routine.params)
        return Body(
            results, params, interleave_locals(words.rewrite(routine.body)), [], is_kernel=False
        )

    def _inline(self, statements: list[Statement], active: set[str]) -> list[Statement]:
        result: list[Statement] = []
        for statement in statements:
            name = callee(statement) if isinstance(statement, Instruction) else None
            if isinstance(statement, Label) or not name or name in active or not self._waits(name):
                result.append(statement)
            else:
                result += self._inline(_expand(statement, self.function(name)), active | {name})
        return result

    def _waits(self, name: str) -> bool:
        pending, seen = [name], set()
        while pending:
            current = pending.pop()
            if current in self._unit.definitions and current not in seen:
                seen.add(current)
                waits_itself, callees = self._summary(current)
                if waits_itself:
                    return True
                pending += callees
        return False

    def _summary(self, name: str) -> tuple[bool, set[str]]:
        if name not in self._summaries:
            body = [item for item in self._unit.routine(name).body if isinstance(item, Instruction)]
            needs_kernel = any(waits.needs_kernel(item.opcode) for item in body)
            self._summaries[name] = needs_kernel, set(filter(None, map(callee, body)))
        return self._summaries[name]


def _expand(call: Instruction, body: Body) -> list[Statement]:
    start, end, after = Label("start"), Label("end"), Label("after")
    prologue: list[Statement] = []
    if call.guard is not None:
        enter = call.derive("bra", [], [start])
        call.guard = None
        prologue = [enter, call.derive("bra", [], [after]), start]
    for param, argument in zip(body.params, call.inputs[1:], strict=False):
        prologue.append(call.move(param, argument))
    inlined = [
        item.derive("bra", [], [end])
        if isinstance(item, Instruction) and item.opcode.name == "ret"
        else item
        for item in body.statements
    ]
    pairs = zip(call.writes, body.results, strict=False)
    epilogue = [call.move(output, result) for output, result in pairs]
    return [*prologue, *inlined, end, *epilogue, after]


class _Words:
    """Turns the `.param` variables of one routine into registers, a word in each."""

    def __init__(self, in_memory: list[Variable]) -> None:
        self._in_memory = in_memory
        self._words: dict[Variable, list[Register]] = {}

    def flatten(self, items: list[Variable | Register]) -> list[Register]:
        return [word for item in items for word in self._split(item)]

    def rewrite(self, body: list[Statement]) -> list[Statement]:
        result: list[Statement] = []
        for statement in body:
            result += [statement] if isinstance(statement, Label) else self._rewrite(statement)
        return result

    def _split(self, item: Variable | Register) -> list[Register]:
        if isinstance(item, Register):
            return [item]
        count = (item.size + 3) // 4
        return self._words.setdefault(item, [Register(item.name, 32) for _ in range(count)])

    def _is_split(self, operand: Operand) -> bool:
        is_param = isinstance(operand, Variable) and operand.space == "param"
        return is_param and operand not in self._in_memory

    def _operands(self, operands: list[Operand]) -> list[Operand]:
        result: list[Operand] = []
        for item in operands:
            result += self._split(item) if isinstance(item, Variable) else [item]
        return result

    def _rewrite(self, instruction: Instruction) -> list[Instruction]:
        name, inputs = instruction.opcode.name, instruction.inputs
        if name == "call":
            instruction.outputs = self._operands(instruction.outputs)
            instruction.inputs = self._operands(inputs)
        elif name in ("ld", "st") and isinstance(address := inputs[0], Address):
            if isinstance(address.base, Variable) and self._is_split(address.base):
                return self._access(instruction, self._split(address.base), address.offset)
        elif any(map(self._is_split, inputs)):
            raise instruction.unsupported("it takes the address of a device function's parameter")
        return [instruction]

    def _access(self, access: Instruction, words: list[Register], start: int) -> list[Instruction]:
        size = bits_of(access.opcode.types[0]) // 8
        is_load = access.opcode.name == "ld"
        result = []
        for index, value in enumerate(access.outputs if is_load else access.inputs[1:]):
            first, byte = divmod(start + index * size, 4)
            held: list[Operand] = [*words[first : first + (size + 3) // 4]]
            field = [Immediate(8 * byte), Immediate(8 * size)]
            if size >= 4:
                outputs, inputs = ([value], held) if is_load else (held, [value])
                result.append(access.derive(f"mov.{access.opcode.types[0]}", outputs, inputs))
            elif is_load:
                sign = "s" if access.opcode.types[0].startswith("s") else "u"
                result.append(access.derive(f"bfe.{sign}32", [value], [*held, *field]))
            else:
                result.append(access.derive("bfi.b32", held, [value, *held, *field]))
        return result
