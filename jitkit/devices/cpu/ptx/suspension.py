"""Suspends lanes at the start of a basic block, and later resumes them there.

The registers that are live at such a point always stay in the warp's frame, so suspending copies
nothing. A full warp also *yields* after each iteration of a grid-stride loop, so that the
neighbouring warps run the same iteration and memory is read in order.

If a kernel waits only at plain barriers, its warps simply run one after another. Any other kernel
is driven by the scheduler in `csrc/drivers/cpu/schedule.cpp`, whose state is at the start of the
workspace.
"""

from jitkit.devices.cpu.emit import I32, I64, VOID, Value, constant
from jitkit.devices.cpu.ptx import lanes, waits
from jitkit.devices.cpu.ptx.divergence import Plan
from jitkit.devices.cpu.ptx.flow import Block
from jitkit.devices.cpu.ptx.instructions import read_operands
from jitkit.devices.cpu.ptx.registers import Registers
from jitkit.devices.cpu.ptx.rules.table import Op
from jitkit.devices.cpu.ptx.syntax import WARP, Immediate, Name, Opcode, Register
from jitkit.devices.cpu.ptx.warp import Frame, Warp
from jitkit.model import cpu_abi

START = 0
FINISHED = -1
FIRST_YIELD = 1 << 30


class Suspension:
    def __init__(self, warp: Warp, plan: Plan, registers: Registers) -> None:
        self._warp, self._fn, self._plan, self._registers = warp, warp.fn, plan, registers
        blocks = [block for block in plan.blocks if plan.facts[block].suspends]
        self.points = {block: point for point, block in enumerate(blocks, START + 1)}
        self.needs_scheduler = needs_scheduler(plan)
        self.yields = (
            [] if self.needs_scheduler or plan.body.is_fused else _grid_stride_latches(plan)
        )
        self.points |= {block: point for point, block in enumerate(self.yields, FIRST_YIELD)}

    def resume_or_continue(self) -> None:
        if self._warp.frame and self.points:
            live = set().union(*(block.live_in for block in self.points))
            self._registers.keep_in(self._warp.frame, live)
            stuck = [block for block in self.points if self.needs_scheduler and not block.loop]
            stuck += self._plan.mbarrier_waits
            labels = {point: f"resume.{point}" for point in self.points.values()}
            labels |= {
                cpu_abi.DEADLOCKED + self.points[block]: f"stuck.{block.index}" for block in stuck
            }
            cases = " ".join(f"i32 {point}, label %{label}" for point, label in labels.items())
            self._fn.do(f"switch {self._warp.extra_params[-1]}, label %begin [{cases}]")
            for block in stuck:
                self._fn.start(f"stuck.{block.index}")
                wait = self._plan.mbarrier_waits.get(block) or block.instructions[0]
                self._warp.fail(wait.place, _why_deadlocked(wait.opcode))
                self._fn.do("ret void")
            self._fn.start("begin")

    def suspend(self, block: Block) -> None:
        fn, frame, point = self._fn, self._warp.frame, constant(I32, self.points[block])
        if self.needs_scheduler:
            self._tell_scheduler(block, point)
        elif frame:
            fn.store(point, fn.offset(frame.pointer, Frame.POINT_OFFSET))
            fn.store(self._warp.mask, fn.offset(frame.pointer, Frame.MASK_OFFSET))

    def yield_if_full(self, latch: Block) -> None:
        """Yields to other warps if this one is full.

        No lane is then waiting elsewhere, so the divergence analysis can ignore this suspension.
        """
        fn, warp = self._fn, self._warp
        mask = fn.variable(I32)
        fn.store(warp.mask, mask)
        with fn.when(fn.compare("eq", warp.mask, lanes.FULL)):
            self.suspend(latch)
            fn.do("ret void")
            self.resume(latch)
            fn.store(lanes.FULL, mask)
        warp.mask = warp.mask if warp.is_full else fn.load(I32, mask)

    def exchange_directly(self, block: Block) -> None:
        """Lets a full warp pass a collective without the scheduler.

        It has no lanes to wait for, so it fills in the time slice's operands and peers itself.
        """
        fn, time_slice = self._fn, self._warp.context.workspace
        _, contributions = _collective_details(self._first_op(block))
        fn.store(contributions, fn.offset(time_slice, cpu_abi.TIME_SLICE.offsets["operands"]))
        fn.store(lanes.FULL, fn.offset(time_slice, cpu_abi.TIME_SLICE.offsets["peers"]))

    def resume(self, block: Block) -> None:
        self._fn.start(f"resume.{self.points[block]}")

    def _first_op(self, block: Block) -> Op:
        self._registers.start_block(set(), set())
        return read_operands(self._warp, self._registers, block.instructions[0])

    def _tell_scheduler(self, block: Block, point: Value) -> None:
        warp = self._warp
        details: list[Value] = []
        if block in self._plan.mbarrier_waits:
            name = "jitkit_wait_mbarrier"
        elif block.loop:
            name = "jitkit_wait_spin"
            # Threads at a breakpoint wait for no other block, which must not start meanwhile.
            polls = {item.opcode.name for each in block.loop for item in each.instructions}
            self._fn.module.spins |= not (waits.BREAKPOINT in polls and len(block.loop) <= 2)
        else:
            op = self._first_op(block)
            if waits.is_cluster_barrier(op.opcode):
                name, details = "jitkit_wait_cluster", [constant(I32, op.has("wait"))]
            elif waits.is_barrier(op.opcode):
                name, details = "jitkit_wait_barrier", _barrier_details(op)
            else:
                name, details = "jitkit_wait_peers", _collective_details(op)
        self._fn.call(VOID, name, warp.context.workspace, point, warp.mask, *details)


def _why_deadlocked(wait: Opcode) -> str:
    if waits.is_mbarrier_test(wait):
        return (
            "the block is deadlocked: this waits for a phase of an mbarrier that never completes. "
            "Check its count of arrivals, the bytes that it expects, and the parity. The wait is"
        )
    if waits.is_cluster_barrier(wait):
        return (
            "the cluster is deadlocked: this waits for threads that never arrive. Every thread of "
            "every block must arrive at the cluster's barrier, or exit. The wait is"
        )
    return (
        "the block is deadlocked: this barrier or warp function waits for threads that never come. "
        "Check each barrier's count and each member mask. The wait is"
    )


def needs_scheduler(plan: Plan) -> bool:
    suspending = (block for block in plan.blocks if plan.facts[block].suspends)
    return any(plan.merges(block) or not _is_plain_barrier(block) for block in suspending)


def _grid_stride_latches(plan: Plan) -> list[Block]:
    """Returns the latches of the innermost loops whose step is computed from the grid's size."""
    latches = [block for block in plan.blocks if block.loop and plan.body.is_kernel]
    strides: set[Register] = set()
    for item in (item for block in plan.blocks for item in block.instructions if latches):
        if Name("%nctaid.x") in item.inputs or not strides.isdisjoint(item.reads):
            strides.update(item.writes)

    def is_grid_stride(loop: list[Block]) -> bool:
        if any(block.loop or plan.facts[block].suspends for block in loop):
            return False
        steps = strides.difference(*(block.writes for block in loop))
        sums = (item for block in loop for item in block.instructions if item.opcode.name == "add")
        return any(steps.intersection(item.reads) for item in sums)

    return [latch for latch in latches if is_grid_stride(latch.loop)]


def _is_plain_barrier(block: Block) -> bool:
    if block.loop:
        return False
    barrier = block.instructions[0]
    if waits.is_warpgroup_wait(barrier.opcode):
        return False
    return barrier.inputs == [Immediate(0)] and not barrier.opcode.has("red", "arrive")


def _barrier_details(op: Op) -> list[Value]:
    """Returns the barrier's number, its thread count (0 for all), whether it blocks, and the mask
    of the lanes whose predicate is true.
    """
    zero, votes = constant(I32, 0), op.has("red")
    if waits.is_warpgroup_wait(op.opcode):
        warpgroup = op.fn.binary("udiv", op.warp.context.warp, 4)
        number = op.fn.binary("add", warpgroup, cpu_abi.NAMED_BARRIERS)
        return [number, constant(I32, 4 * WARP), constant(I32, True), zero]
    count = op.first_active(1, "u32") if len(op.operands) - votes > 1 else zero
    yes = lanes.to_mask(op.fn, op.get(-1, "pred")) if votes else zero
    number = op.first_active(0, "u32")
    # The numbers above the named barriers are the warpgroups'. The scheduler never releases -1.
    number = op.fn.select(op.fn.compare("ult", number, cpu_abi.NAMED_BARRIERS), number, -1)
    return [number, count, constant(I32, not op.has("arrive")), yes]


def _collective_details(op: Op) -> list[Value]:
    """Returns two arrays: each lane's member mask, and the operand that it contributes."""
    fn, contributed = op.fn, constant(I64.times(WARP), 0)
    has_members = waits.has_members(op.opcode)
    members = op.get(-1, "b32") if has_members else lanes.spread(fn, lanes.FULL)
    if has_members and op.opcode.name not in ("bar", "elect"):
        type = "pred" if op.opcode.name == "vote" else op.type
        contributed = lanes.resize(fn, op.get(0, type), 64)
    return [lanes.Array.of(fn, values).memory for values in (members, contributed)]
