"""Restores affine indices in loops where an earlier divergence made them varying.

NVRTC unrolls `for (i = tid; i < n; i += step)` into a remainder loop and a main loop. Lanes may
leave the first after different trip counts, so `i` is varying in the second, although it is nearly
always affine in practice. So the loop is wrapped in an outer one. The lanes that lie on one affine
sequence with the first active lane run it on affine copies of such registers, and any other lanes
wait for the next iteration of the outer loop.
"""

from jitkit.devices.cpu.ptx import flow, syntax, waits
from jitkit.devices.cpu.ptx.divergence import Plan
from jitkit.devices.cpu.ptx.flow import Block
from jitkit.devices.cpu.ptx.shapes import Shape
from jitkit.devices.cpu.ptx.syntax import WARP, Address, Immediate, Instruction, Operand, Register


def regroup(plan: Plan) -> Plan:
    latches = [latch for latch in plan.blocks if _is_candidate(plan, latch)]
    if not latches:
        return plan
    optimistic = Plan(plan.body, plan.blocks, plan.symbols, ignoring_contests=True)
    blocks = list(plan.blocks)
    for latch in latches:
        strides = {
            register: stride
            for register in _inputs(latch)
            if plan.shape_of(register).is_varying
            and (stride := _stride(optimistic.shape_of(register)))
        }
        if strides:
            _wrap(plan, blocks, latch, strides)
    if blocks == plan.blocks:
        return plan
    flow.finish(blocks, plan.body.results)
    return Plan(plan.body, blocks, plan.symbols)


def _instructions(latch: Block) -> list[Instruction]:
    return [instruction for block in latch.loop for instruction in block.instructions]


def _inputs(latch: Block) -> list[Register]:
    reads = dict.fromkeys(register for item in _instructions(latch) for register in item.reads)
    return [register for register in reads if register in latch.live_in]


def _is_candidate(plan: Plan, latch: Block) -> bool:
    """Whether this is an innermost loop with one entry and a varying address, which can run without
    the whole warp.
    """
    instructions, members = _instructions(latch), set(latch.loop)
    addresses = (x for item in instructions for x in item.inputs if isinstance(x, Address))
    if not any(plan.shape_of(address).is_varying for address in addresses):
        return False
    opcodes = [item.opcode for item in instructions]
    if any(waits.needs_kernel(code) or code.name == "activemask" for code in opcodes):
        return False
    is_innermost = not any(block.loop for block in members)
    return is_innermost and not latch.has_side_entry


def _stride(shape: Shape) -> int:
    """Returns the difference between neighbouring lanes, or 0 if it is not constant."""
    stride = shape.offsets[1]
    is_linear = shape.groups == 1 and shape.offsets == tuple(stride * i for i in range(WARP))
    return stride if is_linear else 0


def _wrap(plan: Plan, blocks: list[Block], latch: Block, strides: dict[Register, int]) -> None:
    header, written = latch.loop[0], set().union(*(block.writes for block in latch.loop))
    counters = [r for r in _inputs(latch) if r in written and not plan.shape_of(r).is_varying]
    copies = {
        register: Register(register.name, register.bits) for register in [*strides, *counters]
    }
    chooser = _choose_lanes(copies, strides, _instructions(latch)[0])
    retry = Block(0, targets=[chooser], loop=[chooser, *latch.loop, latch])
    chooser.targets = [header, retry]
    exits = {to for block in latch.loop for to in block.successors if latch < to}
    needed_after = set(plan.body.results).union(*(block.live_in for block in exits))
    for block in latch.loop:
        _rename(block, copies, needed_after)
    for block in blocks:
        if header in block.targets and block is not latch:
            block.targets = [chooser if target is header else target for target in block.targets]
    for order in [blocks, *(block.loop for block in blocks if latch in block.loop)]:
        order[order.index(header) : order.index(latch) + 1] = [*retry.loop, retry]


def _choose_lanes(
    copies: dict[Register, Register], strides: dict[Register, int], template: Instruction
) -> Block:
    block = Block(0)

    def add(text: str, output: Register, *inputs: Operand) -> Register:
        block.instructions.append(template.derive(text, [output], list(inputs)))
        return output

    for register, copy in copies.items():
        if register not in strides:
            block.instructions.append(template.move(copy, register))
            continue
        add(f"%extrapolate.b{copy.bits}", copy, register, Immediate(strides[register]))
        agrees = add(f"setp.eq.b{copy.bits}", Register("%agrees", 1), copy, register)
        if block.condition:
            agrees = add("and.pred", Register("%agrees", 1), agrees, block.condition)
        block.condition = agrees
    return block


def _rename(block: Block, copies: dict[Register, Register], needed_after: set[Register]) -> None:
    instructions = []
    for item in block.instructions:
        kept_up = [register for register in item.writes if register in needed_after & copies.keys()]
        item.outputs = [syntax.renamed(operand, copies) for operand in item.outputs]
        item.inputs = [syntax.renamed(operand, copies) for operand in item.inputs]
        instructions += [item, *(item.move(register, copies[register]) for register in kept_up)]
    block.instructions = instructions
    block.condition = block.condition and syntax.renamed(block.condition, copies)
