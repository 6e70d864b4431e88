"""Reorders the multiply-adds of a register tile, so that each sum stays in a vector register.

A thread's 8 x 8 sums take 128 of the processor's vectors, so they live in memory. In the source's
order, each multiply-add would load and store its sum. Here several steps of the product are applied
to a few sums before the next few are touched. Each sum's own order of operations does not change.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from itertools import zip_longest

from jitkit.devices.cpu.ptx import evaluation, flow, shapes, waits
from jitkit.devices.cpu.ptx.divergence import Plan
from jitkit.devices.cpu.ptx.evaluation import Known
from jitkit.devices.cpu.ptx.flow import Block
from jitkit.devices.cpu.ptx.rules import table
from jitkit.devices.cpu.ptx.syntax import (
    Address,
    Instruction,
    Operand,
    Register,
    bits_of,
    registers_in,
    renamed,
)

_FEWEST_SUMS = 16
_MOST_STEPS = 8
_MOST_ITERATIONS = 256
_LONGEST_UNROLLED = 1000
# The sums of such a rectangle advance in turns, which hides the latency of each.
_TEAM_ROWS, _TEAM_COLUMNS = 4, 2

Chain = list[Instruction]


def unroll_products(plan: Plan) -> Plan:
    """Unrolls each loop that takes one step of a product, a known number of times."""
    unrolled = False
    for latch in plan.blocks:
        if len(latch.loop) != 1 or not _is_product(block := latch.loop[0]):
            continue
        trips = _trip_count(plan, block, latch)
        most = min(_MOST_STEPS, _LONGEST_UNROLLED // len(block.instructions))
        if counts := [count for count in range(2, most + 1) if trips and trips % count == 0]:
            copies = (_copied(block) for _ in range(counts[-1] - 1))
            block.instructions = [item for copy in copies for item in copy] + block.instructions
            unrolled = True
    if not unrolled:
        return plan
    flow.finish(plan.blocks, plan.body.results)
    return Plan(plan.body, plan.blocks, plan.symbols)


def reorder_products(plan: Plan) -> None:
    for block in filter(_is_product, plan.blocks):
        block.instructions = _reordered(plan, block.instructions)


def _is_step(item: Instruction) -> bool:
    return item.opcode.name == "fma" and len(item.inputs) == 3 and len(item.writes) == 1


def _is_product(block: Block) -> bool:
    steps = filter(_is_step, block.instructions)
    return len({step.inputs[2] for step in steps} & block.live_in) >= _FEWEST_SUMS


def _trip_count(plan: Plan, block: Block, latch: Block) -> int | None:
    """Runs a loop of one block at compile time, if constants decide its branch."""
    entries = [other for other in plan.blocks if block in other.targets and other is not latch]
    if len(entries) != 1 or block.starts_with(waits.needs_kernel) or not block.condition:
        return None
    instructions = [item for each in plan.blocks for item in each.instructions]
    counts = Counter(register for item in instructions for register in item.writes)
    values: dict[Operand, Known | None] = {}

    def run(items: list[Instruction]) -> None:
        for item in items:
            operands = [values.get(x) or plan.symbols.known(x) for x in item.inputs]
            known = [x for x in operands if x and len(x) == 1]
            is_known = len(known) == len(operands) and evaluation.can_evaluate(item)
            values.update(
                dict.fromkeys(item.writes, evaluation.evaluate(item, known) if is_known else None)
            )

    run([item for item in instructions if all(counts[register] == 1 for register in item.writes)])
    run(entries[0].instructions)
    counting = [item for item in block.instructions if not _is_step(item)]
    values.update(dict.fromkeys(step.writes[0] for step in filter(_is_step, block.instructions)))
    for trips in range(1, _MOST_ITERATIONS + 1):
        run(counting)
        if (taken := values.get(block.condition)) is None:
            return None
        if block.targets[1 - taken[0]] is not latch:
            return trips
    return None


def _copied(block: Block) -> list[Instruction]:
    """Copies a block's instructions, with new registers for the values that do not leave it."""
    names = {r: Register(r.name, r.bits) for r in block.writes - block.live_out - block.live_in}
    return [
        replace(
            item,
            outputs=[renamed(x, names) for x in item.outputs],
            inputs=[renamed(x, names) for x in item.inputs],
        )
        for item in block.instructions
    ]


def _reordered(plan: Plan, instructions: list[Instruction]) -> list[Instruction]:
    """Delays the multiply-adds, in a chain for each sum, until their registers are needed."""
    result: list[Instruction] = []
    chains: list[Chain] = []
    owners: dict[Operand, Chain] = {}  # for each register that holds a sum at some step
    needed: set[Operand] = set()
    reloads: dict[Operand, Instruction] = {}
    for item in instructions:
        chain = owners.get(item.inputs[2], []) if _is_step(item) else []
        uses_others = any(owners.get(x, chain) is not chain for x in (*item.reads, *item.writes))
        multiplies_sum = _is_step(item) and not owners.keys().isdisjoint(item.inputs[:2])
        may_write = reloads and not (table.find(item).is_pure or item.opcode.name == "ld")
        if uses_others or multiplies_sum or may_write or not needed.isdisjoint(item.writes):
            result += _in_turns(plan, chains, reloads)
            chains, owners, needed, chain, reloads = [], {}, set(), [], {}
        if not _is_step(item):
            result.append(item)
            if found := _reloads(plan, item):
                reloads |= found
                needed.update(item.reads, item.writes)
            continue
        if not chain:
            chains.append(chain)
        chain.append(item)
        owners |= dict.fromkeys(registers_in([item.inputs[2], *item.outputs]), chain)
        needed.update(item.inputs[:2])
    return [*result, *_in_turns(plan, chains, reloads)]


def _reloads(plan: Plan, item: Instruction) -> dict[Operand, Instruction]:
    """If this reads a value that whole groups of lanes share, returns a load for each result."""
    code, address = item.opcode, item.inputs[0] if item.inputs else None
    is_plain = code.name == "ld" and {*code.modifiers} - {"v2", "v4"} == {"shared"}
    if not (is_plain and isinstance(address, Address)) or address.base in item.writes:
        return {}
    if shapes.flatten(plan.shape_of(address)).groups > 2:
        return {}
    size, text = bits_of(code.types[0]) // 8, f"ld.shared.{code.types[0]}"
    return {
        output: item.derive(text, [output], [Address(address.base, address.offset + size * index)])
        for index, output in enumerate(item.outputs)
    }


def _in_turns(
    plan: Plan, chains: list[Chain], reloads: dict[Operand, Instruction]
) -> Iterator[Instruction]:
    """Yields the chains in small rectangles of the tile, whose factors and sums fit the registers.

    Each rectangle broadcasts its shared factors from memory again, which is cheaper than keeping
    them all as vectors. A fence stops LLVM from merging those loads.
    """
    rows: dict[Operand, int] = {}
    columns: dict[Operand, int] = {}
    teams: dict[tuple[int, int], list[Chain]] = {}
    for chain in chains:
        left, right = sorted(chain[0].inputs[:2], key=lambda factor: plan.shape_of(factor).groups)
        row, column = rows.setdefault(left, len(rows)), columns.setdefault(right, len(columns))
        teams.setdefault((column // _TEAM_COLUMNS, row // _TEAM_ROWS), []).append(chain)
    for _, team in sorted(teams.items()):
        steps = [step for turn in zip_longest(*team) for step in turn if step]
        unloaded = {x: reloads[x] for step in steps for x in step.inputs[:2] if x in reloads}
        if unloaded:
            yield steps[0].derive("membar.cta", [], [])
        for step in steps:
            yield from (unloaded.pop(x).copy() for x in step.inputs[:2] if x in unloaded)
            yield step
