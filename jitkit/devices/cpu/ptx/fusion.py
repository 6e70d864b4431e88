"""Fuses several warps of a block into one, which does the work of each in turn.

A *cut* is a place that all the block's threads reach together, such as a barrier. The code from
one cut to the next is copied once for each warp, so the barriers vanish and nothing is suspended.
Each copy knows its threads' indices, so a loop such as a tree reduction's is unrolled, and a warp
with nothing to do in a step leaves no code.

The header of a short loop is a cut too. Several warps then run each iteration side by side, which
hides the latency of their sums and lets them share loads.
"""

from collections import Counter
from dataclasses import dataclass, replace

from jitkit.devices.cpu.ptx import evaluation, flow, waits
from jitkit.devices.cpu.ptx.cuts import Cuts
from jitkit.devices.cpu.ptx.evaluation import Known
from jitkit.devices.cpu.ptx.flow import Block
from jitkit.devices.cpu.ptx.symbols import Symbols
from jitkit.devices.cpu.ptx.syntax import (
    ALL_LANES,
    WARP,
    Address,
    Immediate,
    Instruction,
    Name,
    Not,
    Operand,
    Register,
    Table,
)

# Limits on the compile time: the instructions that are left, and all that are looked at.
_MOST_KEPT = 2500
_MOST_VISITED = 40_000
_TILE_LOADS = 8

Values = dict[Register, Known]
"""The registers whose values are known. No code computes them until they stop being known."""


@dataclass
class _Edge:
    """A branch out of a copied block, whose target has yet to be copied."""

    source: Block
    index: int
    values: Values


class _KeepRolled(Exception):
    """Says that the loop with this header cannot be unrolled."""

    def __init__(self, header: Block | None) -> None:
        self.header = header


def fuse(cuts: Cuts, symbols: Symbols) -> list[Block] | None:
    """Returns the fused kernel's blocks, or None if there would be too much code."""
    rolled = set(cuts.short_loops)
    while True:
        try:
            return flow.arrange(_straightened(_Fuser(cuts, symbols, rolled).run()), [])
        except _KeepRolled as refusal:
            if refusal.header is None:
                return None
            rolled.add(refusal.header)


class _Fuser:
    def __init__(self, cuts: Cuts, symbols: Symbols, rolled: set[Block]) -> None:
        self.cuts, self.symbols, self._rolled = cuts, symbols, rolled
        self.template = next(item for block in cuts.blocks for item in block.instructions)
        self.crossing = set().union(*(block.live_in for block in cuts.places))
        self._names: list[dict[Register, Register]] = [{} for _ in range(cuts.warps)]
        self._starts: dict[object, Block] = {}
        self._pending: list[tuple[Block, list[Values], Block]] = []
        self._copies: Counter[Block] = Counter()
        self._blocks = self._kept = self._visited = 0
        self.declined = self.new_block()
        self.declined.instructions.append(self.template.derive("%decline", [], []))

    def run(self) -> Block:
        entry = self._start_of(self.cuts.blocks[0], [{} for _ in self._names])
        while self._pending:
            self._copy_region(*self._pending.pop())
        return entry

    def new_block(self) -> Block:
        self._blocks += 1
        return Block(self._blocks)

    def count(self, visited: int, kept: int) -> None:
        self._visited += visited + 1
        self._kept += kept
        if self._kept > _MOST_KEPT or self._visited > _MOST_VISITED:
            unrolled = [x for x in self._copies if x in self.cuts.loops and x not in self._rolled]
            raise _KeepRolled(max(unrolled, key=self._copies.__getitem__, default=None))

    def note_unknown_branch(self, block: Block) -> None:
        for header in self.cuts.loops_left_by(block):
            if header not in self._rolled:
                raise _KeepRolled(header)

    def changing_at(self, block: Block | None) -> set[Register]:
        """Returns the registers that a loop which starts here, and stays a loop, writes."""
        is_loop = block not in self.cuts.places or block in self._rolled
        return self.cuts.written_in.get(block, set()) if block and is_loop else set()

    def _start_of(self, cut: Block, values: list[Values]) -> Block:
        key = cut, *(frozenset(each.items()) for each in values)
        if key not in self._starts:
            self._starts[key] = self.new_block()
            self._pending.append((cut, values, self._starts[key]))
            self._copies[cut] += 1
        return self._starts[key]

    def _copy_region(self, cut: Block, values: list[Values], start: Block) -> None:
        """Copies the code from a cut to the next ones. Only the last warp's copy chooses among
        those, since all warps would choose the same.
        """
        after: list[dict[Block | None, Values]] = []
        for warp, names in enumerate(self._names):
            copy = _Copy(self, warp, names)
            exits = copy.region(cut, _Edge(start, 0, values[warp]))
            after.append({to: copy.join(edges, to) for to, edges in exits.items()})
            if warp + 1 < len(self._names):
                start = self.new_block()
                _lead_to(start, [edge for edges in exits.values() for edge in edges])
        for to, edges in exits.items():
            _lead_to(to and self._start_of(to, [each.get(to, {}) for each in after]), edges)


class _Copy:
    """One warp's copy of the code between cuts."""

    def __init__(self, fuser: _Fuser, warp: int, names: dict[Register, Register]) -> None:
        self._fuser, self._cuts, self._warp = fuser, fuser.cuts, warp
        # A register that crosses no cut is new in each copy, so that it can have another shape.
        self._lasting_names, self._names = names, dict[Register, Register]()

    def region(self, cut: Block, entry: _Edge) -> dict[Block | None, list[_Edge]]:
        """Copies the region, and returns the edges to each cut, or to None for the kernel's end."""
        waiting: dict[Block, list[_Edge]] = {cut: [entry]}
        exits: dict[Block | None, list[_Edge]] = {}
        copied: dict[Block, tuple[Block, Values]] = {}
        while waiting:
            block = min(waiting)
            edges, copy = waiting.pop(block), self._fuser.new_block()
            copied[block] = copy, self.join(edges, block)
            _lead_to(copy, edges)
            for target, edge in self._fill(block, *copied[block]):
                if target is None or target in self._cuts.places:
                    exits.setdefault(target, []).append(edge)
                elif target in copied:
                    self._compute_others(edge, target, copied[target][1])
                    _lead_to(copied[target][0], [edge])
                else:
                    waiting.setdefault(target, []).append(edge)
        return exits

    def join(self, edges: list[_Edge], target: Block | None) -> Values:
        """Returns what is known at a target, whichever of these edges leads there."""
        if target is None:
            return {}
        changing = self._fuser.changing_at(target)
        common = {
            register: value
            for register, value in edges[0].values.items()
            if register in target.live_in and register not in changing
            if all(edge.values.get(register) == value for edge in edges)
        }
        for edge in edges:
            self._compute_others(edge, target, common)
        return common

    def _compute_others(self, edge: _Edge, target: Block, still_known: Values) -> None:
        for register, value in edge.values.items():
            if register in target.live_in and register not in still_known:
                move = self._fuser.template.move(self._name(register), Table(value))
                edge.source.instructions.append(move)

    def _fill(self, block: Block, copy: Block, values: Values) -> list[tuple[Block | None, _Edge]]:
        """Copies a block's instructions and its branch, and returns the edges out of the copy."""
        values, code = dict(values), copy.instructions
        for item in block.instructions:
            if waits.is_barrier(item.opcode):
                if self._warp == 0 and _reads_tile(block):
                    code.append(item.derive("membar.cta", [], []))
                continue
            known = list(filter(None, (self._known(x, values) for x in item.inputs)))
            is_known = len(known) == len(item.inputs) and evaluation.can_evaluate(item)
            if is_known and (result := evaluation.evaluate(item, known)):
                values[item.writes[0]] = result
                continue
            inputs = [self._operand(operand, values, code) for operand in item.inputs]
            for register in item.writes:
                values.pop(register, None)
            outputs = [self._name(x) if isinstance(x, Register) else x for x in item.outputs]
            code.append(replace(item, outputs=outputs, inputs=inputs, guard=None))
        self._fuser.count(len(block.instructions), len(code))
        if guard := self._cuts.guards.get(block):
            copy = self._decline_unless(self._operand(guard, values, code), copy)
        targets = [self._cuts.past_latch(target) for target in block.targets]
        if block.condition:
            taken = self._known(block.condition, values)
            if taken and len(taken) == 1:
                targets = [targets[1 - taken[0]]]
            else:
                self._fuser.note_unknown_branch(block)
                copy.condition = self._operand(block.condition, values, code)
        copy.targets = [None for _ in targets]
        return [(target, _Edge(copy, index, values)) for index, target in enumerate(targets)]

    def _decline_unless(self, guard: Operand, copy: Block) -> Block:
        everyone, test, passed = (
            Register("%all", 1),
            self._fuser.new_block(),
            self._fuser.new_block(),
        )
        vote = self._fuser.template.derive(
            "vote.sync.all.pred", [everyone], [guard, Immediate(ALL_LANES)]
        )
        test.instructions, test.condition = [vote], everyone
        copy.targets, test.targets = [test], [passed, self._fuser.declined]
        return passed

    def _name(self, register: Register) -> Register:
        names = self._lasting_names if register in self._fuser.crossing else self._names
        if register not in names:
            names[register] = Register(register.name, register.bits)
        return names[register]

    def _known(self, operand: Operand, values: Values) -> Known | None:
        if isinstance(operand, Register):
            return values.get(operand)
        if isinstance(operand, Not):
            flags = self._known(operand.base, values)
            return flags and tuple(1 - flag for flag in flags)
        everyone = self._fuser.symbols.known(operand)
        if everyone is None or len(everyone) == 1:
            return everyone
        threads = self._fuser.symbols.threads
        if threads.is_one_row:
            everyone = (everyone[: threads.total] + everyone[threads.total - 1 :][:1] * WARP)[
                : len(everyone)
            ]
        starts = range(WARP * self._warp, len(everyone), WARP * self._cuts.warps)
        return evaluation.compact(sum((everyone[at : at + WARP] for at in starts), ()))

    def _operand(self, operand: Operand, values: Values, code: list[Instruction]) -> Operand:
        """Returns an operand's counterpart in the copy. A known value is put in a new register."""
        if isinstance(operand, Address | Not):
            return replace(operand, base=self._operand(operand.base, values, code))
        if not isinstance(operand, Register | Name):
            return operand
        if (value := self._known(operand, values)) is None:
            return self._name(operand) if isinstance(operand, Register) else operand
        constant = Register("%known", operand.bits if isinstance(operand, Register) else 32)
        code.append(self._fuser.template.move(constant, Table(value)))
        return constant


def _reads_tile(block: Block) -> bool:
    """Whether a block reads so much shared memory that LLVM must not see what was stored there.

    It would extract each element from a stored vector, which is slower than loading it again.
    """
    loads = (item for item in block.instructions if item.opcode.name == "ld")
    return sum(len(item.outputs) for item in loads if item.opcode.has("shared")) >= _TILE_LOADS


def _straightened(entry: Block) -> Block:
    """Joins each block with the next, if that can be reached in no other way."""
    blocks = flow.reachable([entry])
    ways_in = Counter([entry, *(target for block in blocks for target in block.successors)])
    for block in reversed(blocks):
        while (
            len(block.targets) == 1 and (following := block.targets[0]) and ways_in[following] == 1
        ):
            block.instructions += following.instructions
            block.condition, block.targets = following.condition, following.targets
            following.targets = []
    return entry


def _lead_to(target: Block | None, edges: list[_Edge]) -> None:
    for edge in edges:
        edge.source.targets[edge.index] = target
    for source in (edge.source for edge in edges):
        if target and source.targets == [target, target]:
            source.condition, source.targets = None, [target]
