"""Reads operands and writes registers.

Only registers that outlive a basic block get a stack slot.
"""

from collections.abc import Iterable, Mapping, Set

from jitkit.devices.cpu.emit import I32, I64, Type, Value, constant
from jitkit.devices.cpu.ptx import lanes, names, shapes
from jitkit.devices.cpu.ptx.shapes import EXACT, UNIFORM, Shape
from jitkit.devices.cpu.ptx.syntax import (
    WARP,
    Address,
    Immediate,
    Name,
    Not,
    Operand,
    Register,
    Table,
    Variable,
)
from jitkit.devices.cpu.ptx.values import WarpValue, field_types, flat_value, varying_value
from jitkit.devices.cpu.ptx.warp import Frame, Warp


class Registers:
    def __init__(self, warp: Warp, shapes: Mapping[Register, Shape]) -> None:
        self._warp, self._fn, self._shapes = warp, warp.fn, shapes
        self._slots: dict[Register, list[tuple[Type, Value]]] = {}
        self._current: dict[Register, WarpValue] = {}
        self._kept: Set[Register] = set()
        self._pinned: dict[Register, int] = {}
        self._outlive: set[Register] = set()
        self._contested: set[Register] = set()

    def start_block(self, live_out: set[Register], contested: set[Register]) -> None:
        self._current = {}
        self._outlive, self._contested = live_out | contested, contested

    def read(self, operand: Operand) -> WarpValue:
        """Returns an operand's value.

        A literal is 64 bits wide, and an `Address` gives base plus offset.
        """
        fn = self._fn
        if isinstance(operand, Register):
            if operand not in self._current:
                self._current[operand] = self.peek(operand)
            return self._current[operand]
        if isinstance(operand, Immediate):
            return WarpValue(
                self._warp.symbols.shape_of(operand), [constant(I64, int(operand.value))]
            )
        if isinstance(operand, Name | Variable):
            return names.evaluate(self._warp, operand)
        if isinstance(operand, Table):
            return names.look_up(self._warp, operand)
        base = self.read(operand.base) if isinstance(operand, Not | Address) else None
        if base and isinstance(operand, Not):
            base = base.converted(fn, shapes.flatten(base.shape))
            return base._replace(parts=[fn.binary("xor", part, True) for part in base.parts])
        if base and isinstance(operand, Address):
            return base.plus(fn, operand.offset)
        raise ValueError("one of its operands is not a value")

    def assume_unwrapped(self, register: Register) -> Value:
        """Makes later reads in this block assume that no lane of the register has wrapped.

        Returns the run-time condition under which that is true.
        """
        value = self.read(register)
        self._current[register] = value.unwrapped()
        return value.follows_offsets(self._fn)

    def write(self, register: Register, value: WarpValue) -> None:
        fn = self._fn
        value = value.converted(fn, self._shapes[register])
        if register in self._contested and not self._warp.is_full:
            old = self.read(register).parts[0]
            value = varying_value(self._blend(value.parts[0], old))
        self._current[register] = value
        if register in self._outlive:
            self.store(register, value)

    def store(self, register: Register, value: WarpValue) -> None:
        fields = value.fields
        if register.bits == 1 and value.shape.is_varying:
            fields = [lanes.to_mask(self._fn, fields[0])]
        for field, (_, slot) in zip(fields, self._slots_of(register), strict=False):
            self._fn.store(field, slot)

    def _blend(self, new: Value, old: Value) -> Value:
        """Returns `new` in the active lanes and `old` in the others."""
        fn, mask = self._fn, self._warp.mask
        if new.type.bits == 1:
            new, old = lanes.to_mask(fn, new), lanes.to_mask(fn, old)
            changes = fn.binary("and", fn.binary("xor", new, old), mask)
            return lanes.to_flags(fn, fn.binary("xor", old, changes))
        if self._warp.symbols.is_quick:
            return fn.select(lanes.to_flags(fn, mask), new, old)
        # Usually all lanes are active, and turning a mask into vectors costs more than a branch.
        result = fn.variable(new.type)
        fn.store(new, result)
        with fn.when(fn.compare("ne", mask, lanes.FULL)):
            fn.store(fn.select(lanes.to_flags(fn, mask), new, old), result)
        return fn.load(new.type, result)

    def pin(self, frame: Frame, registers: Iterable[Register]) -> None:
        """Gives registers fixed places in the frame, for the rules that work in place."""
        type = I32.times(WARP)
        for register in registers:
            if register not in self._pinned:
                offset = self._pinned[register] = frame.reserve(type)
                self._slots[register] = [(type, self._fn.offset(frame.pointer, offset))]

    def release(self, registers: list[Register]) -> tuple[int, ...]:
        """Lets a rule update pinned registers in memory, and returns their offsets in the frame."""
        for register in registers:
            if register.bits != 32 or register not in self._pinned:
                raise ValueError("its accumulators must be 32-bit registers of a CUDA C kernel")
            if value := self._current.pop(register, None):
                self.store(register, value)
        return tuple(self._pinned[register] for register in registers)

    def keep_in(self, frame: Frame, registers: Set[Register]) -> None:
        """Puts these registers in the warp's frame, where they survive a suspension."""
        for register in self._shapes:
            if register in registers and register not in self._pinned:
                self._slots[register] = [(type, frame.slot(type)) for type in self._types(register)]
        self._kept = registers

    def forget(self, registers: Iterable[Register]) -> None:
        """Tells LLVM that these registers are dead, which it cannot prove where blocks may be
        skipped.
        """
        for register in registers:
            is_in_frame = register in self._kept or register in self._pinned
            for type, slot in [] if is_in_frame else self._slots_of(register):
                self._fn.store(Value(type, "undef"), slot)

    def _types(self, register: Register) -> list[Type]:
        """Returns the types of a register's slots. A compile-time constant needs none."""
        shape = self._shapes.get(register, UNIFORM)
        return [] if shape.known == EXACT else field_types(shape, register.bits)

    def _slots_of(self, register: Register) -> list[tuple[Type, Value]]:
        if register not in self._slots:
            types = self._types(register)
            self._slots[register] = [(type, self._fn.variable(type)) for type in types]
        return self._slots[register]

    def peek(self, register: Register) -> WarpValue:
        """Reads a register from its slots, bypassing the values cached for this block."""
        shape, type = self._shapes.get(register), lanes.integer(register.bits)
        if shape is None:
            return flat_value([constant(type, 0)])
        if shape.known == EXACT:
            return WarpValue(shape, [constant(type, shape.low[lane]) for lane in shape.leaders])
        fields = [self._fn.load(type, slot) for type, slot in self._slots_of(register)]
        if shape.is_varying:
            return varying_value(lanes.to_flags(self._fn, *fields) if type.bits == 1 else fields[0])
        return WarpValue(shape, fields[: shape.groups], fields[shape.groups :])
