"""Builds the control-flow graph, with its blocks in the order in which a warp visits them.

The order is topological apart from back edges. Each loop is contiguous and ends in a latch, an
empty block that holds its only back edge, so lanes that take different paths through an iteration
reconverge before the next one. An irreducible loop runs like any other, but a pass that adds code
at a loop's entry must leave it alone: see `Block.has_side_entry`.
"""

import heapq
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from operator import attrgetter

from jitkit.devices.cpu.ptx import waits
from jitkit.devices.cpu.ptx.syntax import (
    Immediate,
    Instruction,
    Label,
    Opcode,
    Operand,
    Register,
    Statement,
    callee,
    registers_in,
)


@dataclass(eq=False)
class Block:
    """A basic block. A barrier or warp collective is always the first instruction of its block."""

    index: int
    instructions: list[Instruction] = field(default_factory=list)
    targets: list["Block | None"] = field(default_factory=lambda: [None])
    """The successors, where None means leaving the routine.

    If there are two, the first is taken when `condition` is true. A block that traps has none.
    """
    condition: Operand | None = None
    loop: list["Block"] = field(default_factory=list)
    """For a latch, the other blocks of its loop, header first."""
    has_side_entry: bool = False
    """For a latch, whether its loop can be entered elsewhere than at the header."""
    live_in: set[Register] = field(default_factory=set)
    live_out: set[Register] = field(default_factory=set)

    def __lt__(self, other: "Block") -> bool:
        return self.index < other.index

    @property
    def successors(self) -> list["Block"]:
        return [target for target in self.targets if target is not None]

    @property
    def writes(self) -> set[Register]:
        return {register for item in self.instructions for register in item.writes}

    @property
    def tested(self) -> list[Register]:
        return registers_in([self.condition]) if self.condition else []

    def starts_with(self, test: Callable[[Opcode], bool]) -> bool:
        return bool(self.instructions) and test(self.instructions[0].opcode)


def earliest(blocks: Iterable[Block]) -> Block:
    """This is ten times faster than comparing blocks, of which a long `switch` has many waiting."""
    return min(blocks, key=attrgetter("index"))


def build(statements: list[Statement], results: list[Register]) -> list[Block]:
    return arrange(_Splitter().split(statements), results)


def arrange(entry: Block, results: list[Register]) -> list[Block]:
    """Orders a graph that has no latches yet. Its blocks' indices give the source order."""
    for block in reachable([entry]):
        block.targets = [_skip_empty(target) for target in block.targets]
    blocks = _arrange(reachable([entry]), {entry})
    finish(blocks, results)
    return blocks


def finish(blocks: list[Block], results: list[Register]) -> None:
    """Numbers the blocks and finds their live registers."""
    for index, block in enumerate(blocks):
        block.index, block.live_out = index, set()
    _find_live(blocks, set(results))


def reachable(
    starts: Iterable[Block], edges: Callable[[Block], Iterable[Block]] = lambda b: b.successors
) -> list[Block]:
    """Returns the blocks that are reachable from `starts`, in postorder."""
    seen: set[Block] = set()
    order: list[Block] = []
    path: list[Block] = []
    pending: list[Iterator[Block]] = [iter(starts)]
    while pending:
        block = next((block for block in pending[-1] if block not in seen), None)
        if block is None:
            pending.pop()
            order += path[-1:]
            del path[-1:]
        else:
            seen.add(block)
            path.append(block)
            pending.append(iter(edges(block)))
    return order


def spread(sets: dict[Block, set[Block]]) -> None:
    """Adds each block's set to those of all the blocks that it reaches. The keys are in order."""
    changed = True
    while changed:
        changed = False
        for block, members in sets.items():
            for target in block.successors if members else ():
                if not members <= sets[target]:
                    sets[target] |= members
                    changed |= not block < target


class _Splitter:
    """Splits statements into basic blocks. A predicated instruction gets a branch around it."""

    def __init__(self) -> None:
        self._count = 0
        self._labelled: dict[Label, Block] = {}
        self._current = Block(0)

    def split(self, statements: list[Statement]) -> Block:
        entry = self._current
        for statement in statements:
            if isinstance(statement, Label):
                self._continue_in(self._block_at(statement))
            else:
                self._add(statement)
        return entry

    def _block_at(self, label: Operand) -> Block:
        if not isinstance(label, Label):
            raise ValueError(f"{label} is not a label")
        return self._labelled.setdefault(label, Block(0))

    def _open(self, block: Block) -> None:
        self._count += 1
        block.index = self._count
        self._current = block

    def _continue_in(self, block: Block) -> None:
        self._current.targets = [block]
        self._open(block)

    def _branch(self, condition: Operand | None, target: Block | None) -> None:
        following = Block(0)
        self._current.condition = condition
        self._current.targets = [target, following] if condition else [target]
        self._open(following)

    def _add(self, instruction: Instruction) -> None:
        name = instruction.opcode.name
        if name == "bra":
            self._branch(instruction.guard, self._block_at(instruction.inputs[0]))
        elif name in ("ret", "exit"):
            self._branch(instruction.guard, None)
        elif instruction.guard is None:
            self._add_unguarded(instruction)
        else:
            body, after = Block(0), Block(0)
            self._current.condition, self._current.targets = instruction.guard, [body, after]
            self._open(body)
            self._add_unguarded(instruction)
            self._continue_in(after)

    def _add_unguarded(self, instruction: Instruction) -> None:
        opcode = instruction.opcode
        if opcode.name == "brx":
            self._add_jump_table(instruction)
            return
        if waits.is_barrier(opcode) or waits.is_collective(opcode):
            self._continue_in(Block(0))
        self._current.instructions.append(instruction)
        if opcode.name in ("trap", "brkpt") or callee(instruction) == "__assertfail":
            self._current.targets = []
            self._open(Block(0))

    def _add_jump_table(self, jump: Instruction) -> None:
        selector, table = jump.inputs
        if not isinstance(table, Label) or not table.targets:
            raise jump.unsupported("its list of targets is missing")
        for index, label in enumerate(table.targets[:-1]):
            chosen = Register("%case", 1)
            test = jump.derive("setp.eq.u32", [chosen], [selector, Immediate(index)])
            self._current.instructions.append(test)
            self._branch(chosen, self._block_at(label))
        self._branch(None, self._block_at(table.targets[-1]))


def _skip_empty(block: Block | None) -> Block | None:
    """Follows a branch through empty blocks.

    Lanes that branch to a bare `ret` then exit at once, and do not count as divergent.
    """
    seen = set()
    while block and not block.instructions and len(block.targets) == 1 and block not in seen:
        seen.add(block)
        block = block.targets[0]
    return block


def _arrange(blocks: list[Block], entered_from_outside: set[Block]) -> list[Block]:
    """Orders the blocks and gives each loop its latch.

    A jump from outside `blocks` also counts as an entry of every inner loop that contains its
    target.
    """
    order = []
    entries = set(entered_from_outside)
    for component in _components(blocks):
        first = component[0]
        if len(component) == 1 and first not in first.targets:
            order.append(first)
        else:
            order += _arrange_loop(component, entries.intersection(component))
        entries.update(target for block in component for target in block.successors)
    return order


def _arrange_loop(members: list[Block], entries: set[Block]) -> list[Block]:
    header = min(entries)
    latch = Block(0, targets=[header], has_side_entry=len(entries) > 1)
    for block in members:
        block.targets = [latch if target is header else target for target in block.targets]
    latch.loop = _arrange(members, entries)
    return [*latch.loop, latch]


def _components(blocks: list[Block]) -> Iterator[list[Block]]:
    """Yields the strongly connected components, in the topological order nearest source order."""
    members = set(blocks)
    successors = {block: [to for to in block.successors if to in members] for block in blocks}
    leader = _leaders(successors)
    components: dict[Block, list[Block]] = {}
    unvisited_edges = dict.fromkeys(leader.values(), 0)
    for block in sorted(blocks):
        components.setdefault(leader[block], []).append(block)
        for target in successors[block]:
            unvisited_edges[leader[target]] += leader[target] is not leader[block]
    ready = sorted(block for block, count in unvisited_edges.items() if not count)
    while ready:
        current = heapq.heappop(ready)
        for target in (leader[to] for block in components[current] for to in successors[block]):
            unvisited_edges[target] -= 1
            if not unvisited_edges[target]:
                heapq.heappush(ready, target)
        yield components[current]


def _leaders(successors: dict[Block, list[Block]]) -> dict[Block, Block]:
    """Kosaraju's algorithm: maps each block to one member of its component."""
    predecessors: dict[Block, list[Block]] = {block: [] for block in successors}
    for block, targets in successors.items():
        for target in targets:
            predecessors[target].append(block)
    leader: dict[Block, Block] = {}

    def unassigned(block: Block) -> list[Block]:
        return [source for source in predecessors[block] if source not in leader]

    for block in reversed(reachable(successors, successors.__getitem__)):
        if block not in leader:
            leader |= dict.fromkeys(reachable([block], unassigned), block)
    return leader


def _find_live(blocks: list[Block], results: set[Register]) -> None:
    writes = {block: block.writes for block in blocks}
    for block in blocks:
        block.live_in = set(block.tested)
        for instruction in reversed(block.instructions):
            block.live_in.difference_update(instruction.writes)
            block.live_in.update(instruction.reads)
    changed = True
    while changed:
        changed = False
        for block in reversed(blocks):
            live = set().union(*(to.live_in if to else results for to in block.targets))
            if live != block.live_out:
                block.live_out = live
                block.live_in |= live - writes[block]
                changed = True
