"""Finds the loads of shared memory that the compiler makes before it knows that they are wanted.

`if (i < n) sum += tile[3]` becomes a load, a sum and a `selp`. The source reads nothing unless
the result is chosen, so that is where a race or an unwritten value counts.
"""

from jitkit.cpu.ptx import waits
from jitkit.cpu.ptx.checking.edits import Edits, negated
from jitkit.cpu.ptx.rules import table
from jitkit.cpu.ptx.syntax import Instruction, Label, Operand, Register

_MOST_STEPS = 64

Choice = tuple[Instruction, Operand]
"""An instruction, and the predicate under which it takes the loaded value."""


class Speculation:
    def __init__(self, edits: Edits) -> None:
        self._edits, self._stretches = edits, dict[Instruction, int]()
        number = 0
        for item in edits.body.statements:
            if (
                isinstance(item, Label)
                or item.opcode.name == "call"
                or waits.needs_kernel(item.opcode)
            ):
                number += 1
            if isinstance(item, Instruction):
                self._stretches[item] = number

    def choices(self, load: Instruction, value: Operand) -> list[Choice]:
        """All the ways in which the value is used, if each is a choice that follows at once."""
        if (
            load.reads
            or load.guard
            or not load.opcode.has("shared")
            or not isinstance(value, Register)
        ):
            return []
        derived, users = {value}, list(self._edits.readers[value])
        for user in users:
            if len(users) > _MOST_STEPS or not self._is_simple(user, load):
                return []
            if not _condition(user, derived) and not derived.issuperset(user.writes):
                if any(register in self._edits.body.results for register in user.writes):
                    return []
                derived.update(user.writes)
                users += (
                    item for register in user.writes for item in self._edits.readers[register]
                )
        conditions = ((user, _condition(user, derived)) for user in dict.fromkeys(users))
        return [(user, condition) for user, condition in conditions if condition]

    def _is_simple(self, user: Instruction, load: Instruction) -> bool:
        if self._stretches[user] != self._stretches[load] or user.guard:
            return False
        return bool(user.writes) and table.find(user).is_pure


def _condition(user: Instruction, derived: set[Register]) -> Operand | None:
    match user.opcode.name, [operand in derived for operand in user.inputs]:
        case "selp", [True, False, False]:
            return user.inputs[2]
        case "selp", [False, True, False]:
            return negated(user.inputs[2])
        case "and" | "or", [a, b] if a != b and user.opcode.types == ("pred",):
            other = user.inputs[a]
            return other if user.opcode.name == "and" else negated(other)
    return None
