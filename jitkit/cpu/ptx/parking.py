"""Suspends lanes at the start of a block, and resumes them there.

A kernel whose only waits are plain barriers just runs its warps in turn. Any other is driven by
the scheduler in `csrc/launch/cpu_schedule.cpp`, whose state is at the start of the workspace.
"""

from jitkit.cpu.emit import I32, I64, VOID, Value, constant
from jitkit.cpu.ptx import lanes, waits
from jitkit.cpu.ptx.divergence import Plan
from jitkit.cpu.ptx.flow import Block
from jitkit.cpu.ptx.instructions import read_operands
from jitkit.cpu.ptx.registers import Registers
from jitkit.cpu.ptx.rules.table import Op
from jitkit.cpu.ptx.syntax import WARP, Immediate, Register
from jitkit.cpu.ptx.warp import Frame, Warp

START = 0
FINISHED = -1


class Parking:
    def __init__(self, warp: Warp, plan: Plan, registers: Registers) -> None:
        self._warp, self._fn, self._plan, self._registers = warp, warp.fn, plan, registers
        blocks = [block for block in plan.blocks if plan.facts[block].parks]
        self.points = {block: point for point, block in enumerate(blocks, START + 1)}
        self.needs_scheduler = any(plan.merges(b) or not _is_plain_barrier(b) for b in blocks)
        self._unsaved = _find_unsaved(plan) if blocks else {}
        self._order = {register: index for index, register in enumerate(plan.shapes)}
        self._homes: dict[Value, int] = {}

    def resume_or_continue(self) -> None:
        if self.points:
            cases = " ".join(f"i32 {n}, label %resume.{n}" for n in self.points.values())
            self._fn.do(f"switch {self._warp.extra_params[1]}, label %begin [{cases}]")
            self._fn.start("begin")

    def park(self, block: Block) -> None:
        fn, warp = self._fn, self._warp
        for register in self._in_order(block.live_in & self._unsaved[block]):
            shares_home = self._plan.merges(block) and self._plan.shapes[register].is_varying
            for type, slot in self._registers.slots(register):
                home, value = self._home(register, slot), fn.load(type, slot)
                if shares_home:
                    value = self._registers.blend(value, fn.load(type, home))
                fn.store(value, home)
        point = constant(I32, self.points[block])
        if self.needs_scheduler:
            self._tell_scheduler(block, point)
        else:
            fn.store(point, fn.offset(warp.extra_params[0], Frame.POINT_OFFSET))
            fn.store(warp.mask, fn.offset(warp.extra_params[0], Frame.MASK_OFFSET))

    def resume(self, block: Block) -> None:
        self._fn.start(f"resume.{self.points[block]}")
        for register in self._in_order(block.live_in):
            for type, slot in self._registers.slots(register):
                self._fn.store(self._fn.load(type, self._home(register, slot)), slot)

    def _in_order(self, registers: set[Register]) -> list[Register]:
        """A set's order would make the same source give different objects."""
        return sorted(registers & self._order.keys(), key=self._order.__getitem__)

    def _home(self, register: Register, slot: Value) -> Value:
        frame = self._warp.frame
        if frame is None:
            raise ValueError("only a kernel can park")
        if slot not in self._homes:
            size = WARP * register.bits // 8 if self._plan.shapes[register].is_varying else 8
            self._homes[slot] = frame.reserve(size, min(size, 64))
        return self._fn.offset(frame.pointer, self._homes[slot])

    def _tell_scheduler(self, block: Block, point: Value) -> None:
        warp = self._warp
        if block.loop:
            name, details = "jitkit_wait_spin", []
        else:
            self._registers.start_block(set(), set())
            op = read_operands(warp, self._registers, block.instructions[0])
            if waits.is_barrier(op.opcode):
                name, details = "jitkit_wait_barrier", _barrier_details(op)
            else:
                name, details = "jitkit_wait_peers", _collective_details(op)
        self._fn.call(VOID, name, warp.context.workspace, point, warp.mask, *details)


def _is_plain_barrier(block: Block) -> bool:
    if block.loop:
        return False
    barrier = block.instructions[0]
    return barrier.inputs == [Immediate(0)] and not barrier.opcode.has("red", "arrive")


def _barrier_details(op: Op) -> list[Value]:
    """Which barrier, how many threads (0 for all), whether to wait, and the lanes that vote yes."""
    zero, votes = constant(I32, 0), op.has("red")
    count = op.first_active(1, "u32") if len(op.operands) - votes > 1 else zero
    yes = lanes.to_mask(op.fn, op.get(-1, "pred")) if votes else zero
    return [op.first_active(0, "u32"), count, constant(I32, not op.has("arrive")), yes]


def _collective_details(op: Op) -> list[Value]:
    """For each lane, the lanes that it waits for and the value that it offers them."""
    fn, offered = op.fn, constant(I64.times(WARP), 0)
    has_members = op.opcode.name in ("shfl", "vote", "match", "redux", "bar")
    members = op.get(-1, "b32") if has_members else lanes.spread(fn, lanes.FULL)
    if has_members and op.opcode.name != "bar":
        type = "pred" if op.opcode.name == "vote" else op.type
        offered = lanes.resize(fn, op.get(0, type), 64)
    return [lanes.Array.of(fn, values).memory for values in (members, offered)]


def _find_unsaved(plan: Plan) -> dict[Block, set[Register]]:
    """For each block, the live registers that may have changed since the lanes last parked."""
    unsaved: dict[Block, set[Register]] = {block: set() for block in plan.blocks}
    changed = True
    while changed:
        changed = False
        for block in plan.blocks:
            leaving = block.writes if plan.facts[block].parks else block.writes | unsaved[block]
            for target in block.successors:
                new = (leaving & target.live_in) - unsaved[target]
                unsaved[target] |= new
                changed |= bool(new) and target < block
    return unsaved
