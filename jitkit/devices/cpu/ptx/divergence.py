"""Finds where a warp's lanes diverge, and what that does to registers.

A warp always runs the earliest block at which lanes are waiting. A register that is written while
other lanes wait elsewhere with a use for its old value is *contested*: it is varying, and written
under the mask. That one rule covers joins and values that leave a loop at different iterations.

Lanes are *suspended* at a barrier, and the rest of the warp runs on. Usually the rest can only
exit, so one group is suspended at a time. Spin loops, and barriers or collectives that lanes reach
at different times, let groups overtake each other. The code from there on is *unordered*:
collectives suspend their lanes too, and lanes may be suspended at any such place while it runs.
"""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from itertools import chain, filterfalse
from operator import attrgetter

from jitkit.devices.cpu.ptx import flow, shapes, spinning, transfer, waits
from jitkit.devices.cpu.ptx.flow import Block
from jitkit.devices.cpu.ptx.rules import table
from jitkit.devices.cpu.ptx.shapes import UNIFORM, VARYING, Shape
from jitkit.devices.cpu.ptx.symbols import Symbols
from jitkit.devices.cpu.ptx.syntax import (
    Address,
    Body,
    Instruction,
    Not,
    Operand,
    Register,
)

_BARRIER = "barrier"


@dataclass
class Facts:
    """What is known about the warp when it arrives at one block."""

    waiting: set[Block] = field(default_factory=set)
    """The later blocks at which other lanes may be waiting."""
    suspended: set[Block] = field(default_factory=set)
    """The blocks at which other lanes may be suspended."""
    may_be_empty: bool = False
    incomplete: bool = False
    """Whether some lanes may have exited, be suspended, or not exist in a partial warp."""
    suspends: bool = False
    unordered: bool = False

    @property
    def is_full(self) -> bool:
        return not (self.waiting or self.incomplete or self.unordered)

    @property
    def others(self) -> set[Block]:
        """The blocks where other lanes may wait while this one runs.

        Lanes that were suspended resume alone.
        """
        return set() if self.suspends else self.waiting


class Plan:
    """The divergence analysis of one routine: each block's `Facts`, and each register's shape."""

    def __init__(
        self, body: Body, blocks: list[Block], symbols: Symbols, *, ignoring_contests: bool = False
    ) -> None:
        """With `ignoring_contests`, registers get the shapes that they would have without
        divergence.
        """
        self.body, self.blocks, self.symbols = body, blocks, symbols
        self._ignoring_contests = ignoring_contests
        self.kernel_only_instruction = None if body.is_kernel else _first_kernel_only(body)
        """In a device function, an instruction that suspends or exits, which only a kernel can do.
        """
        self.facts = {
            block: Facts(suspends=block.starts_with(waits.is_barrier)) for block in self.blocks
        }
        is_partial = symbols.has_partial_warp and not body.is_fused
        self.facts[self.blocks[0]].incomplete = is_partial or not body.is_kernel
        self.shapes = dict.fromkeys(body.params, VARYING)
        self._stable = self._find_stable()
        self._changed = True
        self._stale = {item for block in blocks for item in block.instructions}
        """The instructions whose operands' shapes have changed since theirs were found."""
        self._readers: defaultdict[Register, list[Instruction]] = defaultdict(list)
        for item in self._stale:
            for register in item.reads:
                self._readers[register].append(item)
        self.mbarrier_waits = spinning.mbarrier_waits(blocks) if body.is_kernel else {}
        """The latch of each loop that only waits for an mbarrier, with the loop's test."""
        for latch in spinning.spin_loops(blocks, self.mbarrier_waits) if body.is_kernel else ():
            self.facts[latch].suspends = True
        while self._changed:
            self._changed = False
            for block in self.blocks:
                self._infer_shapes(block)
                self._propagate(block)
            if not self._changed:
                self._find_overtaking()
                self._find_suspended()

    def shape_of(self, operand: Operand) -> Shape:
        if isinstance(operand, Register):
            return self.shapes.get(operand, UNIFORM)
        if isinstance(operand, Not):
            return shapes.flatten(self.shape_of(operand.base))
        if isinstance(operand, Address):
            return self.shape_of(operand.base).geometry
        return self.symbols.shape_of(operand)

    def result_shape(self, instruction: Instruction, block: Block) -> Shape:
        inputs = tuple(map(self.shape_of, instruction.inputs))
        rule = table.find(instruction)
        if not rule.is_pure:
            merges = self.merges(block) and instruction is block.instructions[0]
            return VARYING if merges else rule.shape(inputs)
        return transfer.result_shape(instruction, inputs)

    def contested(self, block: Block) -> set[Register]:
        facts = self.facts[block]
        if self._ignoring_contests or not (facts.others or facts.suspended):
            return set()
        writes = block.writes - self._stable
        live = map(attrgetter("live_in"), chain(facts.others, facts.suspended) if writes else ())
        return set().union(*map(writes.intersection, filterfalse(writes.isdisjoint, live)))

    def merges(self, block: Block) -> bool:
        """Whether lanes that were suspended here at different times may resume together."""
        return self.facts[block].suspends and self.facts[block].unordered

    def diverges(self, block: Block) -> bool:
        return block.condition is not None and not self.shape_of(block.condition).is_uniform

    def _find_stable(self) -> set[Register]:
        """Returns the registers to which a thread always writes the same value."""
        instructions = [item for block in self.blocks for item in block.instructions]
        counts = Counter(register for item in instructions for register in item.writes)
        counts.update(self.body.params)
        stable: set[Register] = set()
        for item in instructions:
            is_param = item.opcode.name == "ld" and item.opcode.has("param")
            repeats = table.find(item).is_pure and not any(map(spinning.is_clock, item.inputs))
            if (repeats or (is_param and not item.reads)) and stable.issuperset(item.reads):
                stable.update(register for register in item.writes if counts[register] == 1)
        return stable

    def _lower(self, register: Register, shape: Shape) -> None:
        old = self.shapes.get(register)
        new = self.shapes[register] = shape if old is None else shapes.meet(old, shape)
        if new != old:
            self._changed = True
            self._stale.update(self._readers[register])

    def _infer_shapes(self, block: Block) -> None:
        for register in self.contested(block):
            self._lower(register, VARYING)
        self._stale.update(block.instructions[:1] if self.merges(block) else ())
        for instruction in filter(self._stale.__contains__, block.instructions):
            self._stale.remove(instruction)
            if writes := instruction.writes:
                shape = self.result_shape(instruction, block)
                for register in writes:
                    self._lower(register, shape)

    def _propagate(self, block: Block) -> None:
        """Propagates facts along each path that the warp as a whole can take out of the block."""
        facts = self.facts[block]
        if facts.may_be_empty or facts.suspends:
            self._flow(facts.waiting, incomplete=facts.incomplete or facts.suspends, uncertain=True)
        incomplete = not facts.is_full if facts.suspends else facts.incomplete
        diverges = self.diverges(block)
        for targets in [block.targets] if diverges else [[target] for target in block.targets]:
            pending = facts.others.union(filter(None, targets))
            uncertain = diverges or not pending or flow.earliest(pending) not in targets
            self._flow(pending, incomplete=incomplete or None in targets, uncertain=uncertain)

    def _flow(self, pending: set[Block], *, incomplete: bool, uncertain: bool) -> None:
        if not pending:
            return
        first = flow.earliest(pending)
        facts = self.facts[first]
        before = len(facts.waiting), facts.incomplete, facts.may_be_empty
        facts.waiting |= pending - {first}
        facts.incomplete |= incomplete
        facts.may_be_empty |= uncertain
        self._changed |= before != (len(facts.waiting), facts.incomplete, facts.may_be_empty)

    def _find_overtaking(self) -> None:
        if self.body.is_fused:
            return
        ahead = _waits_ahead(self.blocks)
        starts: list[Block] = []
        for block, facts in self.facts.items():
            kind = _kind_of_wait(block)
            overtakes = any(kind in ahead[other] for other in facts.waiting) if kind else False
            # Lanes that spin can be overtaken only by others that are on a different path.
            overtakes |= facts.suspends and bool(block.loop) and bool(facts.waiting)
            # A matrix instruction needs the whole warp, but once calls have become branches its
            # lanes may arrive at different times.
            may_be_split = self.body.has_subroutines and bool(facts.waiting)
            overtakes |= may_be_split and block.starts_with(waits.is_collective)
            if overtakes and not self.body.is_kernel:
                self.kernel_only_instruction = block.instructions[0]
            elif overtakes:
                starts += [block, *facts.waiting]
        for block in flow.reachable(starts):
            facts = self.facts[block]
            self._changed |= not facts.unordered
            facts.unordered = True
            facts.suspends |= block.starts_with(waits.is_collective)

    def _find_suspended(self) -> None:
        merging = set(filter(self.merges, self.blocks))
        suspended: dict[Block, set[Block]] = {block: set() for block in self.blocks}
        for source, facts in self.facts.items():
            for block in facts.waiting if facts.suspends else ():
                suspended[block].add(source)
        flow.spread(suspended)
        for block, facts in self.facts.items():
            suspended[block].update(merging if facts.unordered else ())
            self._changed |= facts.suspended != suspended[block]
            facts.suspended = suspended[block]


def _kind_of_wait(block: Block) -> str | None:
    """Returns the kind of wait that starts the block, if any.

    Threads that wait at instructions of the same kind can synchronise, even at different places in
    the code.
    """
    if block.starts_with(waits.is_barrier):
        return _BARRIER
    return block.instructions[0].opcode.name if block.starts_with(waits.has_members) else None


def _waits_ahead(blocks: list[Block]) -> dict[Block, set[str]]:
    """Returns the kinds of wait that each block's lanes may reach up to their next barrier."""
    ahead: dict[Block, set[str]] = {block: set() for block in blocks}
    changed = True
    while changed:
        changed = False
        for block in reversed(blocks):
            kind = _kind_of_wait(block)
            following = [] if kind == _BARRIER else block.successors
            kinds = {kind} if kind else set()
            kinds.update(*(ahead[target] for target in following))
            changed |= kinds != ahead[block]
            ahead[block] = kinds
    return ahead


def _first_kernel_only(body: Body) -> Instruction | None:
    items = (item for item in body.statements if isinstance(item, Instruction))
    return next((x for x in items if waits.is_barrier(x.opcode) or x.opcode.name == "exit"), None)
