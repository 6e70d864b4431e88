"""Lowers calls, including those to CUDA's built-in functions such as `vprintf` and `malloc`.

A lowered function takes the `Context`, a lane mask, a buffer of arguments and a buffer for results.
Each buffer has one slot per value.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from jitkit.devices.cpu.emit import I32, I64, PTR, VOID, Function, Type, Value
from jitkit.devices.cpu.ptx import lanes
from jitkit.devices.cpu.ptx.rules import bits
from jitkit.devices.cpu.ptx.rules.table import Op, Result, effect
from jitkit.devices.cpu.ptx.syntax import WARP, Register, callee, registers_in
from jitkit.devices.cpu.ptx.warp import return_if_stopped, stack_pointer, unlikely

_SLOT_BYTES = WARP * 8
_OVERFLOW = "the stack overflowed"


def read_slot(fn: Function, buffer: Value, index: int, bits: int) -> Value:
    return fn.load(lanes.integer(bits).times(WARP), fn.offset(buffer, index * _SLOT_BYTES))


def write_slot(fn: Function, buffer: Value, index: int, value: Value) -> None:
    fn.store(value, fn.offset(buffer, index * _SLOT_BYTES))


@contextmanager
def passing(
    fn: Function,
    allocate: Callable[[int], Value],
    arguments: Sequence[Value],
    result_widths: Sequence[int],
) -> Iterator[tuple[list[Value], list[Value]]]:
    """Sets up a call.

    Yields the argument and result buffers, and a list that is filled with the results when the
    context ends.
    """
    memory = allocate((len(arguments) + len(result_widths)) * _SLOT_BYTES)
    buffers = [memory, fn.offset(memory, len(arguments) * _SLOT_BYTES)]
    for index, argument in enumerate(arguments):
        write_slot(fn, buffers[0], index, argument)
    results: list[Value] = []
    yield buffers, results
    results += (read_slot(fn, buffers[1], *slot) for slot in enumerate(result_widths))


@effect("call", "", "uni")
def _call(op: Op) -> Result:
    fn, warp, name = op.fn, op.warp, callee(op.instruction)
    if name in _PROVIDED:
        return _PROVIDED[name](op)
    if name is not None and name not in warp.symbols.functions:
        raise ValueError(f"it has no function {name}")
    if not all(isinstance(argument, Register) for argument in op.instruction.inputs[1:]):
        raise ValueError("its arguments must be registers or .param variables")
    with fn.when(unlikely(fn, fn.compare("ult", stack_pointer(fn), warp.context.stack_floor))):
        warp.fail(op.instruction.place, _OVERFLOW)
    arguments = [operand.vector(fn) for operand in op.operands[1:]]
    widths = [register.bits for register in registers_in(op.instruction.outputs)]
    with passing(fn, warp.scratch, arguments, widths) as (buffers, results):
        if name is None:
            _call_each_target(op, buffers)
        else:
            fn.call(VOID, warp.symbols.link_name(name), *warp.context, warp.mask, *buffers)
            return_if_stopped(fn, warp.context.launch)
    return results


def _call_each_target(op: Op, buffers: list[Value]) -> None:
    fn, warp, targets = op.fn, op.warp, op.get(0, "u64")
    remaining = fn.variable(I32)
    fn.store(warp.mask, remaining)
    with lanes.repeat(fn) as (again, done):
        pending = fn.load(I32, remaining)
        target = lanes.extract(fn, targets, lanes.first_lane(fn, pending))
        same = lanes.to_mask(fn, fn.compare("eq", targets, lanes.spread(fn, target)))
        mask = fn.binary("and", same, pending)
        arguments = ", ".join(map(str, [*warp.context, mask, *buffers]))
        fn.do(f"call void {lanes.pointer(fn, target).ref}({arguments})")
        return_if_stopped(fn, warp.context.launch)
        rest = fn.binary("xor", pending, mask)
        fn.store(rest, remaining)
        fn.branch(fn.compare("ne", rest, 0), again, done)


def _long_argument(op: Op, word: int) -> Value:
    return bits.join(op.fn, [op.get(1 + word, "b32"), op.get(2 + word, "b32")])


def _in_each_lane(op: Op, result: Type, name: str, types: Sequence[Type]) -> list[Value]:
    """Calls a host function once for each active lane.

    All of its arguments must be 64 bits wide.
    """
    fn = op.fn
    values = [_long_argument(op, 2 * index) for index in range(len(types))]
    arrays = [
        lanes.Array.of(fn, fn.cast("inttoptr", v, t)) for v, t in zip(values, types, strict=True)
    ]
    results = lanes.Array(fn, I32 if result == I32 else I64)
    with lanes.each(fn, op.warp.mask) as lane:
        value = fn.call(result, name, *(array[lane] for array in arrays))
        if result != VOID:
            results[lane] = value
    return bits.split(fn, results.vector(), 1 if result == I32 else 2)


def _assertion_failed(op: Op) -> Result:
    text = lanes.extract(op.fn, _long_argument(op, 0), lanes.first_lane(op.fn, op.warp.mask))
    message = "assertion `%s` failed"
    op.warp.fail(op.instruction.place, message, lanes.pointer(op.fn, text), is_assertion=True)
    return None


@effect("%tag", "b64")
def _read_tag(op: Op) -> Result:
    """A pseudo-instruction that reads the `CallGraph.tag` of each lane's function pointer."""
    fn = op.fn
    targets, tags = lanes.Array.of(fn, op.compact(0)), lanes.Array(fn, I64)
    with lanes.each(fn, op.warp.mask) as lane:
        tags[lane] = fn.load(I64, fn.offset(lanes.pointer(fn, targets[lane]), -1, I64))
    return tags.vector()


@effect("trap brkpt", "", "%overflow")  # With no debugger, a breakpoint ends the launch.
def _trap(op: Op) -> Result:
    op.warp.fail(op.instruction.place, _OVERFLOW if op.has("%overflow") else "the kernel trapped")
    return None


_PROVIDED: dict[str | None, Callable[[Op], Result]] = {
    "vprintf": lambda op: _in_each_lane(op, I32, "jitkit_vprintf", [PTR, PTR]),
    "malloc": lambda op: _in_each_lane(op, PTR, "malloc", [I64]),
    "free": lambda op: _in_each_lane(op, VOID, "free", [PTR]),
    "__assertfail": _assertion_failed,
}
