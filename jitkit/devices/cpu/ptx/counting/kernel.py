"""Adds counters to one kernel and to the functions that it calls.

A run of instructions with no branch into it or out of it has two counters: how often a warp ran it,
and how many lanes did. Most counts are multiples of those. Only addresses go to the runtime.
"""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence

from jitkit.devices.cpu.emit import I32, VOID, Value, constant
from jitkit.devices.cpu.ptx import waits
from jitkit.devices.cpu.ptx.counting import accesses, operations, rules
from jitkit.devices.cpu.ptx.counting.accesses import Request
from jitkit.devices.cpu.ptx.counting.operations import Amount
from jitkit.devices.cpu.ptx.rules.table import Op
from jitkit.devices.cpu.ptx.syntax import (
    COMPILERS_VARIABLES,
    Address,
    Body,
    Immediate,
    Instruction,
    Label,
    Operand,
    Register,
    Statement,
    Variable,
    opcode,
    registers_in,
)
from jitkit.model.counters import FIRST_COUNTER, Resource, Site, Table, Term

_BRANCHES = ("bra", "brx", "ret", "exit")
_ALL_BARRIERS = 16


class KernelCounters:
    def __init__(self, ptx: str, entry: str) -> None:
        self.owner = int.from_bytes(hashlib.sha256(f"{entry} {ptx}".encode()).digest()[:7])
        self.words, self.barriers, self.has_state = FIRST_COUNTER, 0, False
        self.batches: list[list[tuple[int, int]]] = []
        self._terms: Counter[tuple[int, str, str]] = Counter()
        self._sites: dict[Site, int] = {}

    def table(self) -> Table:
        terms = [Term(*key, factor) for key, factor in self._terms.items()]
        accessed = [*self._sites], self.batches
        return Table(self.owner, self.words, terms, *accessed, self.barriers, self.has_state)

    def prepare(self, body: Body) -> Callable[[], None]:
        """Reads a routine, and returns the function that adds its counters.

        Other passes may add to the routine in between. So their instructions are not counted, and
        they do not take a counter for a use of a register.
        """
        instructions = (item for item in body.statements if isinstance(item, Instruction))
        self.has_state |= any(_is_state(each) for item in instructions for each in item.inputs)
        return _Routine(self, body).apply

    def reserve(self, count: int) -> int:
        self.words += count
        return self.words - count

    def add_terms(self, word: int, place: str, amounts: Iterable[Amount]) -> None:
        for name, number, is_per_lane in amounts:
            self._terms[word + is_per_lane, place, name] += number

    def site(self, site: Site) -> int:
        return self._sites.setdefault(site, len(self._sites))

    def count_copy(self, op: Op, description: Value) -> None:
        """Reports one lane's bulk copy, with a site for each direction that it may have."""
        kinds = ("global_load", Resource.GLOBAL_READ), ("global_store", Resource.GLOBAL_WRITE)
        sites = (Site(op.instruction.place, *kind, "cp.async.bulk", 0, 0, "") for kind in kinds)
        numbers = (constant(I32, self.site(site)) for site in sites)
        op.fn.call(VOID, "jitkit_count_copy", rules.words_of(op), *numbers, description)


class _Routine:
    def __init__(self, counters: KernelCounters, body: Body) -> None:
        self._counters, self._body = counters, body
        self._before: defaultdict[Statement, list[Instruction]] = defaultdict(list)
        self._after: defaultdict[Statement | None, list[Instruction]] = defaultdict(list)
        self._writers: defaultdict[Register, list[Instruction]] = defaultdict(list)
        self._batches: dict[tuple[object, ...], list[tuple[int, int]]] = {}
        self._batches_using: defaultdict[Register, list[tuple[object, ...]]] = defaultdict(list)
        for writer in (item for item in body.statements if isinstance(item, Instruction)):
            for register in writer.writes:
                self._writers[register].append(writer)
        start: Statement | None = None
        passed: set[Operand] = set()
        run: list[Instruction] = []
        for item in body.statements:
            if isinstance(item, Instruction):
                run.append(item)
                if item.opcode.name == "bra" and item.inputs[0] in passed:
                    self._before[item].append(
                        Instruction(opcode("%count_work"), [], [], item.place)
                    )
            else:
                passed.add(item)
            if isinstance(item, Label) or item.opcode.name in (*_BRANCHES, "call"):
                self._add_run(start, run)
                start, run = item, []
        self._add_run(start, run)

    def apply(self) -> None:
        statements: list[Statement] = [*self._after[None]]
        for item in self._body.statements:
            statements += [*self._before.get(item, ()), item, *self._after.get(item, ())]
        self._body.statements = statements

    def _add_run(self, start: Statement | None, run: Sequence[Instruction]) -> None:
        """Counts the instructions that follow `start`, which is None at the routine's start.

        A lone jump or return gets no counter, which would make lanes wait there for each other.
        Every lane returns once, so that is counted at the start.
        """
        self._batches.clear()
        if not run or (start and len(run) == 1 and _only_jumps(run[0])):
            return
        word = self._count_lanes(self._after[start], run[0].place, ())
        if start is None:
            self._counters.add_terms(word, run[0].place, operations.when_reached(_RETURN))
        for item in run:
            if item.opcode.name not in ("ret", "exit") or item.guard:
                self._counters.add_terms(word, item.place, operations.when_reached(item))
            self._add_amounts(item, word, operations.when_run(item), [item.guard])
            self._add_branch(item)
            self._add_accesses(item, word)
            self._note_barrier(item)

    def _count_lanes(self, code: list[Instruction], place: str, guards: Sequence[Operand]) -> int:
        word = self._counters.reserve(2)
        code.append(Instruction(opcode("%count"), [], [Immediate(word), *guards], place))
        return word

    def _add_amounts(
        self, item: Instruction, word: int, amounts: list[Amount], guards: Iterable[Operand | None]
    ) -> None:
        if amounts and (real := list(filter(None, guards))):
            word = self._count_lanes(self._before[item], item.place, real)
        self._counters.add_terms(word, item.place, amounts)

    def _add_branch(self, item: Instruction) -> None:
        choice = item.inputs[0] if item.opcode.name == "brx" else item.guard
        if item.opcode.name in _BRANCHES and choice:
            word = self._counters.reserve(1)
            self._counters.add_terms(word, item.place, [Amount("divergent_branches", 1, False)])
            operands = [Immediate(word), choice]
            self._before[item].append(Instruction(opcode("%count_split"), [], operands, item.place))

    def _add_accesses(self, item: Instruction, word: int) -> None:
        requests = accesses.Requests(item)
        if requests.code:
            self._before[item] += requests.code
        for request in requests.all:
            if request.space != "local":
                self._add_request(item, request)
                continue
            kind = f"local_{request.action}"
            amounts = [
                Amount(f"{kind}_requests", 1, False),
                Amount(f"{kind}_bytes", request.width, True),
            ]
            self._add_amounts(item, word, amounts, request.guards)
        for register in item.writes:
            for key in self._batches_using.pop(register, ()):
                self._batches.pop(key, None)

    def _add_request(self, item: Instruction, request: Request) -> None:
        """Requests at fixed distances from one address make a batch, which needs only one call."""
        base, (kind, resource) = request.address.base, request.kind
        source = item.inputs[item.opcode.name == "cp" and request.space == "global"]
        array = accesses.array_of(source, request.space, self._body, self._writers)
        name = "cp.async" if item.opcode.name == "cp" else item.opcode.name
        site = Site(item.place, kind, resource, name, request.width, request.element, array)
        key = base, request.guards, request.lanes, resource, request.width
        if key not in self._batches:
            batches = self._counters.batches
            numbers = Immediate(len(batches)), Immediate(request.lanes)
            text = "%count_access.shared" if request.space == "shared" else "%count_access"
            call = Instruction(
                opcode(text), [], [Address(base, 0), *numbers, *request.guards], item.place
            )
            self._before[item].append(call)
            batches.append(self._batches.setdefault(key, []))
            for register in registers_in([base, *request.guards]):
                self._batches_using[register].append(key)
        self._batches[key].append((self._counters.site(site), request.address.offset))

    def _note_barrier(self, item: Instruction) -> None:
        if item.opcode.name in ("bar", "barrier") and waits.is_barrier(item.opcode) and item.inputs:
            number = item.inputs[0]
            used = int(number.value) + 1 if isinstance(number, Immediate) else _ALL_BARRIERS
            self._counters.barriers = max(self._counters.barriers, used)


_RETURN = Instruction(opcode("ret"), [], [], "")


def _is_state(operand: Operand) -> bool:
    """Whether it may lead to a writable variable. Strings and libdevice's tables do not."""
    variable = operand.base if isinstance(operand, Address) else operand
    if not isinstance(variable, Variable) or variable.name.startswith(COMPILERS_VARIABLES):
        return False
    return variable.space == "global" or not all(isinstance(x, Immediate) for x in variable.initial)


def _only_jumps(item: Instruction) -> bool:
    return item.opcode.name in ("bra", "ret", "exit") and item.guard is None
