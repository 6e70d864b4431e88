"""Finds where `fusion` can cut a kernel: the places that a block's threads reach together."""

from dataclasses import dataclass, replace

from jitkit.devices.cpu.ptx import flow, placement, shapes, spinning, waits
from jitkit.devices.cpu.ptx.divergence import Plan
from jitkit.devices.cpu.ptx.flow import Block
from jitkit.devices.cpu.ptx.rules import table
from jitkit.devices.cpu.ptx.shapes import VARYING, Shape
from jitkit.devices.cpu.ptx.syntax import Instruction, Name, Not, Operand, Register

_ATOMICS = ("atom", "red")
_PLAIN_EFFECTS = ("ld", "ldu", "st", "bar", "barrier", "shfl", "vote", "membar", *_ATOMICS)
_LONGEST_SHORT_LOOP = 100
# Each fused warp's sums take vector registers, so a loop gains nothing from more chains than this.
_MOST_CHAINS = 4
# A kernel that keeps more registers than this does so much between barriers that they cost little.
_MOST_LIVE = 32


@dataclass
class Cuts:
    blocks: list[Block]
    warps: int
    """How many warps to fuse: the whole block's, if it has barriers."""
    places: set[Block]
    loops: dict[Block, Block]
    """The header of each loop that contains a cut, with its latch."""
    short_loops: set[Block]
    """The headers of the loops that are cut only so that warps run them side by side."""
    written_in: dict[Block, set[Register]]
    """For every loop's header, the registers that the loop writes."""
    guards: dict[Block, Operand]
    """The opening tests, such as `i < n`, which are assumed to hold for all threads.

    If one fails, the fused kernel declines before it has had any effect.
    """

    def loops_left_by(self, block: Block) -> list[Block]:
        around = (
            latch for header, latch in self.loops.items() if not block < header and block < latch
        )
        return [
            latch.loop[0] for latch in around if any(_leaves(to, latch) for to in block.targets)
        ]

    @staticmethod
    def past_latch(target: Block | None) -> Block | None:
        return target.loop[0] if target and target.loop else target


class _BlockPlan(Plan):
    """The divergence analysis, with the whole block taken as one warp.

    So a uniform register has one value in all warps, and all threads reach a full block together.
    """

    def shape_of(self, operand: Operand) -> Shape:
        if isinstance(operand, Name):
            is_per_thread = len(self.symbols.known(operand) or ()) > 1 or spinning.is_clock(operand)
            return VARYING if is_per_thread else shapes.flatten(super().shape_of(operand))
        return super().shape_of(operand)

    def result_shape(self, instruction: Instruction, block: Block) -> Shape:
        is_repeatable = table.find(instruction).is_pure or _reads_constant(instruction)
        return super().result_shape(instruction, block) if is_repeatable else VARYING


def find(kernel: Plan) -> Cuts | None:
    """Returns a kernel's cuts, or None if its warps cannot be fused or would gain nothing."""
    body, symbols = kernel.body, kernel.symbols
    if symbols.warps == 1 or body.has_subroutines:
        return None
    # The last warp's spare lanes become mirrors, since each copy can have a pattern of its own.
    if symbols.has_partial_warp and not (symbols.threads.is_one_row and placement.may_move(body)):
        return None
    if any(variable.space == "local" for variable in symbols.used_variables):
        return None
    blocks = flow.build(body.statements, [])
    instructions = [item for block in blocks for item in block.instructions]
    if not all(table.find(x).is_pure or x.opcode.name in _PLAIN_EFFECTS for x in instructions):
        return None
    if any(block.has_side_entry for block in blocks):
        return None
    guards = _assume_guards(blocks)
    plan = _BlockPlan(replace(body, is_fused=True), blocks, symbols)
    places = {block for block in blocks if block.starts_with(waits.is_barrier)}
    latches = [latch for latch in blocks if not places.isdisjoint(latch.loop)]
    chains = {
        latch: _chains(plan, latch) for latch in blocks if latch.loop and latch not in latches
    }
    most = _MOST_CHAINS // max([1, *chains.values()])
    counts = (count for count in range(2, most + 2) if symbols.warps % count == 0)
    warps = symbols.warps if places else max(counts, default=0)
    short = [latch for latch, count in chains.items() if 0 < count * warps <= 2 * _MOST_CHAINS]
    looping = (block for latch in kernel.blocks for block in latch.loop)
    if symbols.has_partial_warp or placement.has_scattered_accesses(kernel, looping):
        short = []  # Side by side, the warps would touch too many cache lines.
    places |= {latch.loop[0] for latch in short}
    if not places:
        return None
    places.update(list(guards)[-1].successors if guards else ())
    latches = [latch for latch in blocks if not places.isdisjoint(latch.loop)]
    places |= {latch.loop[0] for latch in latches}
    if not all(plan.facts[block].is_full for block in places):
        return None
    written = {x.loop[0]: set().union(*(b.writes for b in x.loop)) for x in blocks if x.loop}
    exits = (to for x in latches for block in x.loop for to in block.successors if x < to)
    places |= {to for to in exits if plan.facts[to].is_full and not to.loop and to not in written}
    if _has_atomics_before(blocks, places) or max(len(x.live_in) for x in places) > _MOST_LIVE:
        return None
    loops = {latch.loop[0]: latch for latch in latches}
    return Cuts(blocks, warps, places, loops, {latch.loop[0] for latch in short}, written, guards)


def _leaves(target: Block | None, latch: Block) -> bool:
    return target is None or latch < target or target < latch.loop[0]


def _reads_constant(item: Instruction) -> bool:
    return item.opcode.name == "ld" and item.opcode.has("param", "const", "nc")


def _assume_guards(blocks: list[Block]) -> dict[Block, Operand]:
    """Removes the branches by which threads exit before any effect, and returns their tests."""
    guards: dict[Block, Operand] = {}
    headers = {latch.loop[0] for latch in blocks if latch.loop}
    for block in blocks:
        is_harmless = all(table.find(x).is_pure or _reads_constant(x) for x in block.instructions)
        if block in headers or not is_harmless or len(block.successors) != 1:
            break
        if condition := block.condition:
            negated = condition.base if isinstance(condition, Not) else Not(condition)
            guards[block] = condition if block.targets[0] else negated
            block.condition, block.targets = None, [*block.successors]
    return guards


def _chains(plan: Plan, latch: Block) -> int:
    """Returns how many floating-point values a short loop carries from one iteration to the next.

    It is 0 for any other loop, and for one that some thread may leave before the others.
    """
    instructions = [item for block in latch.loop for item in block.instructions]
    if len(instructions) > _LONGEST_SHORT_LOOP or any(block.loop for block in latch.loop):
        return 0
    if not (plan.facts[latch].is_full and plan.facts[latch.loop[0]].is_full):
        return 0
    sums = (item for item in instructions if {"f32", "f64"}.intersection(item.opcode.types))
    return len({register for item in sums for register in item.writes} & latch.live_in)


def _has_atomics_before(blocks: list[Block], places: set[Block]) -> bool:
    """Whether a cut could change the order of atomic updates, and so a floating-point total."""
    atomics = [b for b in blocks if any(x.opcode.name in _ATOMICS for x in b.instructions)]
    later = flow.reachable(target for block in atomics for target in block.successors)
    return any(block in places and not block.starts_with(waits.is_barrier) for block in later)
