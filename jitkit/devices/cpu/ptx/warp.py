"""The state that the rules share while they emit one LLVM function, which runs a warp."""

import copy
from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

from jitkit.devices.cpu.emit import I32, PTR, VOID, Function, Type, Value, constant
from jitkit.devices.cpu.machine import Machine
from jitkit.devices.cpu.ptx import lanes
from jitkit.devices.cpu.ptx.symbols import Layout, Symbols
from jitkit.devices.cpu.ptx.syntax import WARP, Variable, align_up
from jitkit.devices.cpu.ptx.threads import AXES
from jitkit.model import cpu_abi

# The bytes of native stack that device functions may use.
STACK_BYTES = 1 << 20


class Context(NamedTuple):
    """The first parameters of every function that runs a warp.

    The mask of active lanes follows them.
    """

    launch: Value
    workspace: Value
    shared: Value
    stack_floor: Value
    warp: Value
    block_x: Value
    block_y: Value
    block_z: Value

    @property
    def block(self) -> Sequence[Value]:
        return self.block_x, self.block_y, self.block_z


CONTEXT_TYPES = (PTR, PTR, PTR, PTR, I32, I32, I32, I32)


class Frame:
    """A warp's part of the workspace: its resume point, and the values that must survive a
    suspension.
    """

    POINT_OFFSET = 0
    MASK_OFFSET = 4

    def __init__(self, fn: Function, registers: Value, locals: Value) -> None:
        self._fn, self._layout = fn, Layout(start=8)
        self.pointer, self._locals = registers, locals

    @property
    def size(self) -> int:
        return align_up(self._layout.size, 64)

    def reserve(self, type: Type) -> int:
        size = max(type.bits // 8, 1) * max(type.lanes, 1)
        return self._layout.reserve(size, min(size, 64))

    def slot(self, type: Type) -> Value:
        return self._fn.offset(self.pointer, self.reserve(type))

    def local(self, variable: Variable, size: int) -> Value:
        """Returns a local variable's address.

        It is derived from a separate pointer, since LLVM is told that nothing aliases the register
        slots.
        """
        offsets = self._layout.offsets
        if variable not in offsets:
            offsets[variable] = self._layout.reserve(size, 64)
        return self._fn.offset(self._locals, offsets[variable])


def launch_field(fn: Function, launch: Value, offset: int, type: Type) -> Value:
    return invariant_load(fn, type, fn.offset(launch, offset))


def invariant_load(fn: Function, type: Type, pointer: Value) -> Value:
    """Loads a value that cannot change during a launch."""
    return fn.value(type, f"load {type}, {pointer}, align 1, !invariant.load !{{}}")


def stack_pointer(fn: Function) -> Value:
    return fn.call(PTR, "llvm.stacksave.p0")


def stack_floor(fn: Function) -> Value:
    return fn.offset(stack_pointer(fn), -STACK_BYTES)


def return_if_stopped(fn: Function, launch: Value) -> None:
    flag = launch_field(fn, launch, cpu_abi.LAUNCH.offsets["stop"], PTR)
    stopped = fn.compare("ne", fn.value(I32, f"load volatile i32, {flag}, align 4"), 0)
    with fn.when(unlikely(fn, stopped)):
        leave(fn)


def unlikely(fn: Function, condition: Value) -> Value:
    return fn.intrinsic("expect", condition, constant(condition.type, False))


def leave(fn: Function) -> None:
    fn.do("ret void")
    fn.start(fn.fresh("unreachable"))


class Warp:
    def __init__(self, fn: Function, symbols: Symbols, machine: Machine) -> None:
        self.fn, self.symbols, self.machine = fn, symbols, machine
        self.context = Context(*fn.params[: len(CONTEXT_TYPES)])
        self.entry_mask, *self.extra_params = fn.params[len(CONTEXT_TYPES) :]
        self.mask = self.entry_mask
        """The mask of the lanes that run the current block. It is never empty."""
        self.frame: Frame | None = None
        self.in_loop = False
        """Whether the warp may run the current block again before any other warp runs."""
        self.is_fused = False
        self.is_hot = False
        """Whether the current block is worth longer code that runs faster."""
        self.synced_by_scheduler = False
        """Whether the current block's collective may have been suspended, so that it must read its
        operands from the scheduler's time slice.
        """
        self._locals: dict[Variable, Value] = {}
        self._scratch: dict[int, Value] = {}

    @property
    def is_full(self) -> bool:
        return self.mask == lanes.FULL

    @property
    def known_mask(self) -> int | None:
        """The mask as a number, if it is known at compile time."""
        return None if self.mask.ref.startswith("%") else int(self.mask.ref) % (1 << WARP)

    def for_arithmetic(self, fn: Function) -> "Warp":
        """Returns the state for emitting into `fn`, which has neither a context nor a mask."""
        other = copy.copy(self)
        other.fn, other._scratch = fn, {}
        del other.context, other.mask, other.frame
        return other

    def scratch(self, size: int) -> Value:
        """Returns temporary memory, which is valid only within one instruction."""
        if size not in self._scratch:
            self._scratch[size] = lanes.buffer(self.fn, size)
        return self._scratch[size]

    def local(self, variable: Variable) -> Value:
        """Returns the address of the first lane's copy of a local variable.

        The other lanes' copies follow.
        """
        size = WARP * align_up(variable.size, max(variable.align, 4))
        if self.frame:
            return self.frame.local(variable, size)
        if variable not in self._locals:
            self._locals[variable] = lanes.buffer(self.fn, size)
        return self._locals[variable]

    def call_subroutine(
        self, key: Hashable, define: Callable[[Function], None], *arguments: Value
    ) -> None:
        """Calls an out-of-line helper function, which `define` fills in the first time `key` is
        seen.
        """
        known = self.symbols.subroutines
        if key not in known:
            known[key] = self.symbols.link_name(f"subroutine.{len(known)}")
            fn = self.fn.module.function(known[key], VOID, [value.type for value in arguments])
            fn.attributes.append("noinline")
            define(fn)
        self.fn.call(VOID, known[key], *arguments)

    def thread_index(self, axis: str, lane: Value) -> Value:
        first = self.fn.binary("mul", self.context.warp, WARP)
        thread = self.fn.binary(
            "add", lane, lanes.spread(self.fn, first) if lane.type.lanes else first
        )
        fn, threads = self.fn, self.symbols.threads

        def mirrored(index: Value, count: int) -> Value:
            last = constant(index.type, count - 1)
            return fn.intrinsic("umin", index, last) if threads.mirrors else index

        if AXES.index(axis) == threads.order[0]:
            column = thread if threads.is_one_row else fn.binary("urem", thread, threads.row)
            return mirrored(column, threads.width)
        divisor, modulus = threads.axis(axis)
        row = mirrored(fn.binary("udiv", thread, threads.row), threads.rows)
        index = fn.binary("udiv", row, divisor)
        return fn.binary("urem", index, modulus) if modulus else index

    def fail(self, place: str, message: str, *values: Value, is_assertion: bool = False) -> None:
        """Makes the launch fail, naming the first active lane's thread.

        `message` is a printf format.
        """
        fn = self.fn
        arguments = [fn.module.string(place), *values]
        if self.symbols.block:
            lane = lanes.first_lane(fn, self.mask)
            arguments += [*self.context.block, *(self.thread_index(axis, lane) for axis in AXES)]
            message += " in block (%u, %u, %u), thread (%u, %u, %u)"
        arguments[:0] = [self.context.launch, fn.module.string(f"%s: {message}.")]
        helper = "@jitkit_fail_assertion" if is_assertion else "@jitkit_fail"
        fn.module.globals.setdefault(helper, f"declare void {helper}(ptr, ptr, ...)")
        fn.do(f"call void (ptr, ptr, ...) {helper}({', '.join(map(str, arguments))}) cold")
        leave(fn)
