"""Emits a routine's basic blocks and the branches between them.

Each block has a mask of the lanes that are waiting to run it, and is skipped if that mask is empty.
"""

from functools import partial, reduce

from jitkit.devices.cpu.emit import I32, Function, Value, constant
from jitkit.devices.cpu.ptx import lanes, waits
from jitkit.devices.cpu.ptx.divergence import Plan
from jitkit.devices.cpu.ptx.flow import Block, earliest
from jitkit.devices.cpu.ptx.instructions import lower_instruction
from jitkit.devices.cpu.ptx.known_masks import known_masks
from jitkit.devices.cpu.ptx.registers import Registers
from jitkit.devices.cpu.ptx.rules import functions, table
from jitkit.devices.cpu.ptx.suspension import Suspension
from jitkit.devices.cpu.ptx.values import WarpValue, varying_value
from jitkit.devices.cpu.ptx.warp import Warp, return_if_stopped, unlikely

_NO_LANES = constant(I32, 0)
_FEWEST_ACCESSES = 4
_MOST_COPIED = 200


class Control:
    def __init__(self, warp: Warp, plan: Plan) -> None:
        self._warp, self._fn, self._plan = warp, warp.fn, plan
        self._registers = Registers(warp, plan.shapes)
        self._waiting = _assign_slots(warp.fn, plan)
        self._latches = {latch.loop[0]: latch for latch in plan.blocks if latch.loop}
        self.suspension = Suspension(warp, plan, self._registers)
        loops = (latch.loop for latch in plan.blocks if latch not in self.suspension.yields)
        self._looping = {block for loop in loops for block in loop}
        self._hot = set() if warp.symbols.is_quick else _hot_blocks(plan)
        self._masks, warp.is_fused = known_masks(plan), plan.body.is_fused

    def lower(self) -> None:
        fn, first = self._fn, self._plan.blocks[0]
        for item in (item for block in self._plan.blocks for item in block.instructions):
            if table.find(item).is_in_place and self._warp.frame:
                self._registers.pin(self._warp.frame, item.writes)
        self.suspension.resume_or_continue()
        for index, param in enumerate(self._plan.body.params):
            argument = functions.read_slot(fn, self._warp.extra_params[0], index, param.bits)
            self._registers.store(param, varying_value(argument))
        self._go(set(), [(first, self._warp.entry_mask)])
        for block in self._plan.blocks:
            self._arrive(block)
            if block in self._hot:
                self._run_if_regular(block)
            self._registers.start_block(block.live_out, self._plan.contested(block))
            self._run_instructions(block)
            self._leave(block)

    def _arrive(self, block: Block) -> None:
        fn, warp, facts = self._fn, self._warp, self._plan.facts[block]
        fn.start(_label(block))
        warp.mask = lanes.FULL if facts.is_full else fn.load(I32, self._waiting[block])
        fn.store(_NO_LANES, self._waiting[block])
        if latch := self._latches.get(block):
            self._forget_last_iteration(block, latch)
        if facts.may_be_empty and not facts.is_full:
            run, skip = fn.fresh("run"), fn.fresh("skip")
            fn.branch(fn.compare("ne", warp.mask, 0), run, skip)
            fn.start(skip)
            self._go(facts.waiting, [])
            fn.start(run)
        if mask := self._masks.get(block):
            warp.mask = constant(I32, mask)
        if facts.suspends and block.starts_with(waits.is_collective):
            self._suspend_unless_full(block)
        elif facts.suspends:
            self._suspend(block)
        elif block in self.suspension.yields:
            self.suspension.yield_if_full(block)

    def _suspend(self, block: Block) -> None:
        facts = self._plan.facts[block]
        self.suspension.suspend(block)
        self._go(facts.waiting, [])
        self._warp.mask = lanes.FULL if facts.is_full else self._warp.entry_mask
        self.suspension.resume(block)

    def _suspend_unless_full(self, block: Block) -> None:
        fn, warp = self._fn, self._warp
        mask, whole, partial, met = fn.variable(I32), *map(fn.fresh, ("whole", "partial", "met"))
        fn.branch(fn.compare("eq", warp.mask, lanes.FULL), whole, partial)
        fn.start(whole)
        self.suspension.exchange_directly(block)
        fn.store(lanes.FULL, mask)
        fn.jump(met)
        fn.start(partial)
        self._suspend(block)
        fn.store(warp.mask, mask)
        fn.jump(met)
        fn.start(met)
        warp.mask = fn.load(I32, mask)

    def _forget_last_iteration(self, header: Block, latch: Block) -> None:
        waiting = self._plan.facts[header].waiting
        needed = header.live_in.union(*(block.live_in for block in waiting))
        written = (r for block in latch.loop for item in block.instructions for r in item.writes)
        outliving = set().union(*(block.live_out for block in latch.loop)) - needed
        self._registers.forget(dict.fromkeys(r for r in written if r in outliving))

    def _run_if_regular(self, block: Block) -> None:
        """Emits a fast copy of the block for a full warp with no wrapped index.

        One test before the copy replaces a test at each access.
        """
        fn, warp, mask = self._fn, self._warp, self._warp.mask
        reads = dict.fromkeys(register for item in block.instructions for register in item.reads)
        indices = [r for r in reads if r in block.live_in and self._plan.shape_of(r).wrap]
        if warp.known_mask and not (warp.is_full and indices):
            return
        regular, other = fn.fresh("regular"), fn.fresh("other")

        def start() -> Value:
            self._registers.start_block(block.live_out, self._plan.contested(block))
            tests = [self._registers.assume_unwrapped(index) for index in indices]
            return reduce(partial(fn.binary, "and"), tests, fn.compare("eq", warp.mask, lanes.FULL))

        fn.branch(unlikely(fn, fn.binary("xor", start(), True)), other, regular)
        fn.start(regular)
        warp.mask = lanes.FULL
        start()
        self._run_instructions(block)
        latch = self._latches.get(block)
        if latch and latch.loop == [block] and block.condition and not self._plan.diverges(block):
            # The copy is a loop of its own, so that LLVM can see that its indices stay unwrapped.
            condition = self._registers.read(block.condition).parts[0]
            repeats = fn.binary("xor", condition, block.targets[0] is not latch)
            again = fn.binary("and", repeats, latch not in self.suspension.points)
            leaving = fn.fresh("leaving")
            with fn.when(again):
                return_if_stopped(fn, warp.context.launch)
                tests = [self._registers.peek(index).follows_offsets(fn) for index in indices]
                fn.branch(reduce(partial(fn.binary, "and"), tests, again), regular, leaving)
                fn.start(leaving)
        self._leave(block)
        warp.mask = mask
        fn.start(other)

    def _run_instructions(self, block: Block) -> None:
        warp, plan = self._warp, self._plan
        warp.in_loop = block in self._looping
        warp.is_hot = (warp.in_loop or plan.body.is_fused) and not warp.symbols.is_quick
        warp.synced_by_scheduler = plan.merges(block)
        for instruction in block.instructions:
            lower_instruction(warp, self._registers, instruction)

    def _leave(self, block: Block) -> None:
        fn, warp, plan = self._fn, self._warp, self._plan
        if block.loop and warp.symbols.block and not self._always_suspends(block):
            return_if_stopped(fn, warp.context.launch)
        others = plan.facts[block].others
        if not block.targets:
            fn.do("ret void")
        elif block.condition is None:
            self._go(others, [(block.targets[0], warp.mask)])
        else:
            self._branch(block, others, self._registers.read(block.condition))

    def _always_suspends(self, latch: Block) -> bool:
        """Whether every iteration of the loop ends at a barrier.

        The entry function then checks the stop flag, so the loop need not.
        """
        before = (block for block in latch.loop if latch in block.targets)
        return all(block.starts_with(waits.is_barrier) for block in before)

    def _branch(self, block: Block, others: set[Block], condition: WarpValue) -> None:
        fn, mask = self._fn, self._warp.mask
        if self._plan.diverges(block):
            taken = fn.binary("and", mask, lanes.to_mask(fn, condition.vector(fn)))
            masks = [taken, fn.binary("xor", mask, taken)]
            self._go(others, list(zip(block.targets, masks, strict=True)))
            return
        labels = fn.fresh("taken"), fn.fresh("otherwise")
        fn.branch(condition.parts[0], *labels)
        for label, target in zip(labels, block.targets, strict=True):
            fn.start(label)
            self._go(others, [(target, mask)])

    def _go(self, others: set[Block], moves: list[tuple[Block | None, Value]]) -> None:
        """Adds lanes to their targets' masks, and jumps to the earliest block that may have waiting
        lanes.
        """
        fn, pending = self._fn, set(others)
        for target, mask in moves:
            if target is None:
                self._return(mask)
                continue
            if target in pending:
                mask = fn.binary("or", mask, fn.load(I32, self._waiting[target]))
            fn.store(mask, self._waiting[target])
            pending.add(target)
        if pending:
            fn.jump(_label(earliest(pending)))
        else:
            fn.do("ret void")

    def _return(self, mask: Value) -> None:
        fn = self._fn
        for index, register in enumerate(self._plan.body.results):
            results = self._warp.extra_params[1]
            old = functions.read_slot(fn, results, index, register.bits)
            new = self._registers.peek(register).vector(fn)
            functions.write_slot(fn, results, index, fn.select(lanes.to_flags(fn, mask), new, old))


def _hot_blocks(plan: Plan) -> set[Block]:
    """Returns the blocks that get a fast copy: those in innermost loops with several global
    accesses, up to a limit on code size.
    """
    hot, room = set(), _MOST_COPIED
    for loop in (latch.loop for latch in plan.blocks):
        for block in (
            [] if any(block.loop or plan.facts[block].suspends for block in loop) else loop
        ):
            accesses = (item for item in block.instructions if item.opcode.name in ("ld", "st"))
            count = sum(item.opcode.has("global") for item in accesses)
            if count >= _FEWEST_ACCESSES and len(block.instructions) <= room:
                hot.add(block)
                room -= len(block.instructions)
    return hot


def _assign_slots(fn: Function, plan: Plan) -> dict[Block, Value]:
    """Assigns a stack slot to each block's mask.

    Slots are reused, because LLVM's compile time would otherwise grow quadratically.
    """
    slots: dict[Block, Value] = {}
    free: list[Value] = []
    headers = {latch.loop[0] for latch in plan.blocks if latch.loop}
    for block in plan.blocks:
        for later in sorted(
            {block, *plan.facts[block].waiting, *block.successors}.difference(slots)
        ):
            if not free:
                free.append(fn.variable(I32))
                fn.store(_NO_LANES, free[0])
            slots[later] = free.pop()
        # A loop header's slot stays in use until the back edge.
        finished = block.loop[:1] if block in headers else [*block.loop[:1], block]
        free += [slots[done] for done in finished]
    return slots


def _label(block: Block) -> str:
    return f"block.{block.index}"
