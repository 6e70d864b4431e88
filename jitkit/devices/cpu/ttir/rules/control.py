"""Lowers loops, branches, calls and barriers."""

from collections.abc import Sequence
from typing import NamedTuple

from jitkit.devices.cpu.ttir.build import either
from jitkit.devices.cpu.ttir.dtypes import NotSupported
from jitkit.devices.cpu.ttir.forecasts import Iteration
from jitkit.devices.cpu.ttir.layouts import carried_grain
from jitkit.devices.cpu.ttir.lowering import Lowering, Rule, grid_extent
from jitkit.devices.cpu.ttir.regions import (
    ShiftedVariable,
    TileVariable,
    Variable,
    assign,
    read,
    run_region,
    variable,
    variables_for,
)
from jitkit.devices.cpu.ttir.rules.arithmetic import choose
from jitkit.devices.cpu.ttir.rules.dot import defer
from jitkit.devices.cpu.ttir.tiles import Tile, Uniform
from jitkit.model import mlir

_SHIFTS = ("tt.addptr", "arith.addi", "arith.subi")
_KEEP_UNIFORM = ("arith.", "tt.broadcast", "tt.expand_dims", "tt.reshape")


def _is_uniform(start: mlir.Value) -> bool:
    """Whether all elements of a tile are provably equal."""
    pending, seen = [start], set()
    while pending:
        value = pending.pop()
        op = value.producer
        if value in seen or value.type.size == 1 or (op and op.name == "tt.splat"):
            continue
        if not op or not op.name.startswith(_KEEP_UNIFORM):
            return False
        seen.add(value)
        pending += op.operands
    return True


class _Shift(NamedTuple):
    """The claim that every element of `value` is that of `origin` plus the same number."""

    value: mlir.Value
    origin: mlir.Value

    @staticmethod
    def of_iteration(loop: mlir.Op, position: int) -> "_Shift":
        return _Shift(loop.body.ops[-1].operands[position], loop.body.arguments[1 + position])

    def premises(self) -> "list[_Shift] | None":
        """Returns the claims that together prove this one, or None if it cannot be proved."""
        value, origin = self
        if value is origin:
            return []
        if (op := value.producer) is None:
            return None
        position = op.results.index(value)
        if op.name in _SHIFTS and _is_uniform(op.operands[1]):
            return [_Shift(op.operands[0], origin)]
        if op.name == "scf.for":
            return [_Shift.of_iteration(op, position), _Shift(op.operands[3 + position], origin)]
        if op.name == "scf.if":
            return [_Shift(arm[0].ops[-1].operands[position], origin) for arm in op.regions]
        if op.name == "arith.select" and _is_uniform(op.operands[0]):
            return [_Shift(choice, origin) for choice in op.operands[1:]]
        return None


def _only_shifts(loop: mlir.Op, position: int) -> bool:
    """Whether the loop only ever adds one number to all the elements of a carried tile."""
    type = loop.results[position].type
    if not type.is_pointer and type.element not in ("i32", "i64"):
        return False
    # Both arms of a branch usually lead back to one value, so each claim is checked only once.
    pending, seen = [_Shift.of_iteration(loop, position)], set()
    while pending:
        if (claim := pending.pop()) not in seen:
            seen.add(claim)
            if (premises := claim.premises()) is None:
                return False
            pending += premises
    return True


def _carried(cx: Lowering, loop: mlir.Op, position: int) -> Variable:
    initial = loop.operands[3 + position]
    if initial.type.size > 1 and _only_shifts(loop, position):
        return ShiftedVariable(cx, initial.type, cx[initial])
    if grain := carried_grain(loop, initial.type.shape):
        return TileVariable(cx, initial.type, grain)
    return variable(cx, initial.type)


def _for(cx: Lowering, op: mlir.Op) -> Sequence[Tile]:
    f = cx.f
    start, end, step = map(cx.scalar, op.operands[:3])
    carried = [_carried(cx, op, position) for position in range(len(op.results))]
    assign(cx, carried, cx.operands(op)[3:])
    tiles = ((at, each) for at, each in enumerate(carried) if isinstance(each, TileVariable))
    products = [product for at, each in tiles if (product := defer(cx, op, at, each.buffer))]
    counter = f.variable(start.type)
    f.store(start, counter)
    head, body, after = f.fresh("for"), f.fresh("body"), f.fresh("after")
    f.jump(head)
    f.start(head)
    count = f.load(start.type, counter)
    f.branch(f.compare("ult" if op.flag("unsignedCmp") else "slt", count, end), body, after)
    f.start(body)
    cx.leave_if_stopped()
    outer, following = cx.iteration, f.binary("add", count, step)
    cx.iteration = Iteration(f.compare("eq", count, start), f.compare("sge", following, end))
    assign(cx, carried, run_region(cx, op.regions[0], [Uniform(count), *read(carried)]))
    cx.iteration = outer
    f.store(following, counter)
    f.jump(head)
    f.start(after)
    for product in products:
        product.finish()
    return read(carried)


def _polls(loop: mlir.Op) -> bool:
    """Whether a loop may wait for another program.

    Only atomics and volatile loads count, since a GPU compiler hoists plain loads out of the loop.
    """
    return any(op.name.startswith("tt.atomic") or op.flag("isVolatile") for op in loop.walk())


def _while(cx: Lowering, op: mlir.Op) -> Sequence[Tile]:
    f = cx.f
    tested, passed = variables_for(cx, op.operands), variables_for(cx, op.results)
    assign(cx, tested, cx.operands(op))
    head, body, after = f.fresh("while"), f.fresh("body"), f.fresh("after")
    f.jump(head)
    f.start(head)
    cx.leave_if_stopped()
    condition, *results = run_region(cx, op.regions[0], read(tested))
    assign(cx, passed, results)
    f.branch(cx.first_element(condition), body, after)
    f.start(body)
    assign(cx, tested, run_region(cx, op.regions[1], read(passed)))
    if _polls(op):
        cx.spin()
    f.jump(head)
    f.start(after)
    return read(passed)


def _is_cheap_choice(cx: Lowering, op: mlir.Op) -> bool:
    """Whether a branch only picks a loop's next tiles, and both arms cost less than storing them.

    Welford's algorithm has such a branch for its first iteration.
    """
    if not op.results or any(result.type.size == 1 for result in op.results):
        return False
    inner = [each for arm in op.regions for block in arm for each in block.ops[:-1]]
    is_cheap = len(inner) <= 4 * len(op.results) and all(map(_is_plain_arithmetic, inner))
    return is_cheap and all(cx.schedule.is_only_yielded(result) for result in op.results)


def _is_plain_arithmetic(op: mlir.Op) -> bool:
    return op.name.startswith((*_KEEP_UNIFORM, "tt.splat")) and op.name != "arith.remf"


def _if(cx: Lowering, op: mlir.Op) -> Sequence[Tile]:
    if _is_cheap_choice(cx, op):
        first = run_region(cx, op.regions[0], [])
        # The first arm's tiles are read after the second arm has allocated its own.
        cx.keep_until_end(first)
        pairs = zip(first, run_region(cx, op.regions[1], []), strict=True)
        return [choose(cx, cx[op.operands[0]], *pair) for pair in pairs]
    results = variables_for(cx, op.results)

    def run(arm: list[mlir.Block]) -> None:
        if arm:
            assign(cx, results, run_region(cx, arm, []))

    taken, otherwise = op.regions
    either(cx.f, cx.scalar(op.operands[0]), lambda: run(taken), lambda: run(otherwise))
    return read(results)


def _call(cx: Lowering, op: mlir.Op) -> Sequence[Tile]:
    callee = cx.module.functions.get(op.text("callee"))
    if not callee or not callee.regions[0]:
        raise NotSupported(f"{op.text('callee')} is not defined in the kernel")
    with cx.inside(callee):
        return run_region(cx, callee.regions[0], cx.operands(op))


def _barrier(cx: Lowering, op: mlir.Op) -> None:
    """Emits a fence.

    A program runs on one thread, but a barrier may precede a signal to other programs.
    """
    cx.before_write()
    cx.f.do("fence acq_rel")


def _hint(cx: Lowering, op: mlir.Op) -> None:
    """Emits nothing: assumptions are not used, and launches never overlap on the CPU."""


RULES: dict[str, Rule] = {
    "scf.for": _for,
    "scf.while": _while,
    "scf.if": _if,
    "tt.call": _call,
    "tt.get_program_id": lambda cx, op: Uniform(cx.program_ids[op.integer("axis")]),
    "tt.get_num_programs": lambda cx, op: Uniform(grid_extent(cx.f, cx.launch, op.integer("axis"))),
    "gpu.barrier": _barrier,
    "ttg.barrier": _barrier,
    "llvm.intr.assume": _hint,
    "tt.grid_dependency_wait": _hint,
    "tt.grid_dependency_launch_dependents": _hint,
}
