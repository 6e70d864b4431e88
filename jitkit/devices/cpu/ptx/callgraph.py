"""The call graph: which functions a call may reach, and whether they recurse or wait for other
threads.
"""

import functools
import hashlib
from collections.abc import Sequence
from typing import NamedTuple

from jitkit.devices.cpu.ptx import waits
from jitkit.devices.cpu.ptx.parser import Unit
from jitkit.devices.cpu.ptx.syntax import (
    Address,
    Instruction,
    Label,
    Operand,
    Variable,
    callee,
    describe,
)

_MOST_INLINED_BODIES = 32


class _Summary(NamedTuple):
    waits: bool
    callees: set[str]


class CallGraph:
    def __init__(self, unit: Unit) -> None:
        self._unit = unit
        self._routine = functools.cache(unit.routine)
        self._summary = functools.cache(self._summarise)
        self._spelling = functools.cache(self._spell)
        self._inlined_bodies = functools.cache(self._count_inlined_bodies)
        self.reached_from = functools.cache(self._find_reached)

    def is_function(self, name: str) -> bool:
        start = self._unit.definitions.get(name)
        return start is not None and self._unit.tokens[start] == ".func"

    def targets(self, call: Instruction) -> list[str]:
        """Returns the functions in this PTX file that the call may enter."""
        if name := callee(call):
            return [name] if self.is_function(name) else []
        signature = _words(call.outputs), _words(call.inputs[1:])
        routines = map(self._routine, self.pointed_to)
        return [r.name for r in routines if (_words(r.results), _words(r.params)) == signature]

    def waits(self, name: str) -> bool:
        return any(self._summary(each).waits for each in {name, *self.reached_from(name)})

    def recurses(self, name: str) -> bool:
        return name in self.reached_from(name)

    def is_inlined(self, name: str) -> bool:
        """Whether calls to this waiting function are replaced by its body.

        The limit stops a chain of functions that each call the next twice from growing
        exponentially.
        """
        return not self.recurses(name) and self._inlined_bodies(name) <= _MOST_INLINED_BODIES

    def tag(self, name: str) -> int:
        """Returns a hash that identifies a function, and is stored just before its code.

        Unlike the function's address, the hash is the same in every kernel.
        """
        digest, pending, seen = hashlib.sha256(), [name], {name}
        while pending:
            text, callees = self._spelling(pending.pop())
            digest.update(text)
            pending += [each for each in callees if each not in seen]
            seen.update(callees)
        return int.from_bytes(digest.digest()[:7])

    def _spell(self, name: str) -> tuple[bytes, list[str]]:
        """Returns the text of a function for hashing, and the functions that it calls directly."""
        body = self._instructions(name)
        lines = (
            " ".join([item.opcode.text, *map(_as_text, [*item.outputs, *item.inputs, item.guard])])
            for item in body
        )
        callees = dict.fromkeys(filter(None, map(callee, body)))
        return "".join([name, *lines]).encode(), list(filter(self.is_function, callees))

    @functools.cached_property
    def pointed_to(self) -> list[str]:
        """The functions whose address is taken anywhere in the file.

        In a declaration or a direct call, a parenthesised list follows the name.
        """
        tokens = self._unit.tokens
        names = (
            token
            for at, token in enumerate(tokens)
            if self.is_function(token) and "(" not in tokens[at + 1 : at + 3]
        )
        return list(dict.fromkeys(names))

    def _instructions(self, name: str) -> list[Instruction]:
        return [item for item in self._routine(name).body if isinstance(item, Instruction)]

    def _summarise(self, name: str) -> _Summary:
        body = self._instructions(name)
        callees = {to for item in body if item.opcode.name == "call" for to in self.targets(item)}
        return _Summary(any(waits.needs_kernel(item.opcode) for item in body), callees)

    def _count_inlined_bodies(self, name: str) -> int:
        calls = (item for item in self._instructions(name) if item.opcode.name == "call")
        waiting = (to for call in calls for to in self.targets(call) if self.waits(to))
        return 1 + sum(self._inlined_bodies(to) for to in waiting if self.is_inlined(to))

    def _find_reached(self, name: str) -> set[str]:
        pending, seen = [name], set[str]()
        while pending:
            new = self._summary(pending.pop()).callees - seen
            seen |= new
            pending += new
        return seen


def _as_text(operand: Operand | None) -> str:
    """Spells an operand for hashing.

    Names of labels and variables are left out, because they depend on the rest of the source.
    """
    if isinstance(operand, Address):
        return f"{_as_text(operand.base)}+{operand.offset}"
    return "" if operand is None or isinstance(operand, Label | Variable) else describe(operand)


def _words(items: Sequence[Operand]) -> int:
    return sum((item.size + 3) // 4 if isinstance(item, Variable) else 1 for item in items)
