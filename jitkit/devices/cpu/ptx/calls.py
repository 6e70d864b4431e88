"""Prepares routines for lowering: call parameters become registers, and some calls are inlined.

Every function takes and returns 32-bit words, so that all share one signature and any of them can
be called through a pointer. Only a kernel can be suspended, so a function that may wait for another
thread becomes part of the kernel, either by inlining or through `recursion`. An indirect call first
compares its target with each waiting function that it may reach.
"""

from collections.abc import Callable
from typing import Any, Protocol

from jitkit.devices.cpu.ptx.callgraph import CallGraph
from jitkit.devices.cpu.ptx.generic_operands import convert_generic_operands
from jitkit.devices.cpu.ptx.interleaving import interleave_locals
from jitkit.devices.cpu.ptx.parser import Unit
from jitkit.devices.cpu.ptx.recursion import Recursion, returning_to
from jitkit.devices.cpu.ptx.short_pointers import widen_locals
from jitkit.devices.cpu.ptx.syntax import (
    Address,
    Body,
    Immediate,
    Instruction,
    Label,
    Name,
    Operand,
    Register,
    Statement,
    Variable,
    bits_of,
    callee,
)


class Instrumenter(Protocol):
    """A pass that adds instructions to each routine before it is inlined."""

    def add_to(self, body: Body, name: str, graph: CallGraph) -> None: ...


class Counters(Protocol):
    """What the compiler needs from the profiler. `counting.KernelCounters` implements it."""

    owner: int
    words: int

    def prepare(self, body: Body) -> Callable[[], None]: ...

    def count_copy(self, op: Any, description: Any) -> None: ...


class Preparer:
    def __init__(
        self, unit: Unit, checks: Instrumenter | None = None, counters: Counters | None = None
    ) -> None:
        self._counters = counters
        self._unit, self.graph, self._checks = unit, CallGraph(unit), checks

    def kernel(self, name: str) -> Body:
        routine = self._unit.routine(name)
        params = [param for param in routine.params if isinstance(param, Variable)]
        body = Body([], [], _Words(params).rewrite(routine.body), params, is_kernel=True)
        body.directives = routine.directives
        body.statements = self._inline(interleave_locals(self._checked(body, name).statements))
        Recursion(self._subroutine).fold(body)
        return body

    def function(self, name: str) -> Body:
        body = self._in_words(name)
        body.statements = interleave_locals(body.statements)
        return body

    def _subroutine(self, name: str) -> Body | None:
        if not (self.graph.is_function(name) and self.graph.waits(name)):
            return None
        body = self._in_words(name)
        body.statements = self._inline(body.statements)
        return body

    def _in_words(self, name: str) -> Body:
        routine, words = self._unit.routine(name), _Words([])
        results, params = words.flatten(routine.results), words.flatten(routine.params)
        body = Body(results, params, words.rewrite(routine.body), [], is_kernel=False)
        return self._checked(body, name)

    def _checked(self, body: Body, name: str) -> Body:
        add_counters = self._counters and self._counters.prepare(body)
        body.statements = widen_locals(body.statements)
        body.statements = convert_generic_operands(body)
        if self._checks:
            self._checks.add_to(body, name, self.graph)
        if add_counters:
            add_counters()
        return body

    def _inline(self, statements: list[Statement]) -> list[Statement]:
        """Inlines calls to waiting functions.

        Any such call that remains is direct and has no guard.
        """
        result: list[Statement] = []
        for item in statements:
            if isinstance(item, Label) or not (targets := self._waiting_targets(item)):
                result.append(item)
            elif item.guard is not None:
                start, after = Label("start"), Label("after")
                enter, item.guard = item.derive("bra", [], [start]), None
                skip = item.derive("bra", [], [after])
                result += [enter, skip, start, *self._inline([item]), after]
            elif callee(item) is None:
                result += self._dispatch(item, targets)
            elif not self.graph.is_inlined(targets[0]):
                result.append(item)
            else:
                result += self._inline(_expand(item, self.function(targets[0])))
        return result

    def _waiting_targets(self, item: Instruction) -> list[str]:
        targets = self.graph.targets(item) if item.opcode.name == "call" else []
        return list(filter(self.graph.waits, targets))

    def _dispatch(self, call: Instruction, targets: list[str]) -> list[Statement]:
        tag, after = Register("%tag", 64), Label("after")
        tests: list[Statement] = [call.derive("%tag.b64", [tag], call.inputs[:1])]
        cases: list[Statement] = [call]
        for name in targets:
            matches, case = Register("%matches", 1), Label(name)
            test = call.derive("setp.eq.b64", [matches], [tag, Immediate(self.graph.tag(name))])
            enter = call.derive("bra", [], [case])
            enter.guard = matches
            tests += [test, enter]
            direct = call.derive("call", [*call.outputs], [Name(name), *call.inputs[1:]])
            cases += [call.derive("bra", [], [after]), case, *self._inline([direct])]
        return [*tests, *cases, after]


def _expand(call: Instruction, body: Body) -> list[Statement]:
    end = Label("end")
    prologue = [call.move(*pair) for pair in zip(body.params, call.inputs[1:], strict=False)]
    epilogue = [call.move(*pair) for pair in zip(call.writes, body.results, strict=False)]
    return [*prologue, *returning_to(end, body.statements), end, *epilogue]


class _Words:
    """Replaces the `.param` variables of one routine with 32-bit registers."""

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
            registers: list[Operand] = [*words[first : first + (size + 3) // 4]]
            field = [Immediate(8 * byte), Immediate(8 * size)]
            if size >= 4:
                outputs, inputs = ([value], registers) if is_load else (registers, [value])
                result.append(access.derive(f"mov.{access.opcode.types[0]}", outputs, inputs))
            elif is_load:
                sign = "s" if access.opcode.types[0].startswith("s") else "u"
                result.append(access.derive(f"bfe.{sign}32", [value], [*registers, *field]))
            else:
                result.append(access.derive("bfi.b32", registers, [value, *registers, *field]))
        return result
