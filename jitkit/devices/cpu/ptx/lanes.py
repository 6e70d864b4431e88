"""Small operations on vectors of lanes. A mask is an i32 with a bit for each lane."""

import functools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from jitkit.devices.cpu.emit import (
    F32,
    F64,
    I1,
    I32,
    I64,
    PTR,
    VOID,
    Function,
    Type,
    Value,
    constant,
    vector,
)
from jitkit.devices.cpu.ptx.syntax import ALL_LANES, WARP, bits_of

FULL = constant(I32, ALL_LANES)
INDICES = vector(I32, range(WARP))


@functools.cache
def integer(bits: int) -> Type:
    return Type(f"i{bits}")


@functools.cache
def llvm_type(ptx_type: str) -> Type:
    """Returns the LLVM type for a PTX type.

    Floats narrower than f32 are represented by their bits.
    """
    return {"f32": F32, "f64": F64}.get(ptx_type) or integer(bits_of(ptx_type))


def resize(fn: Function, value: Value, bits: int, signed: bool = False) -> Value:
    if bits == value.type.bits and value.type.name[0] == "i":
        return value
    op = "trunc" if bits < value.type.bits else "sext" if signed else "zext"
    return fn.cast(op, value, integer(bits))


def as_bits(fn: Function, value: Value) -> Value:
    return fn.cast("bitcast", value, integer(value.type.bits))


def spread(fn: Function, value: Value) -> Value:
    return value if value.type.lanes else fn.splat(value, WARP)


def to_mask(fn: Function, flags: Value) -> Value:
    return fn.bitcast(flags, I32)


def to_flags(fn: Function, mask: Value) -> Value:
    return fn.bitcast(mask, I1.times(WARP))


def flags_of(fn: Function, mask: Value, chosen: Sequence[int | None]) -> Value:
    """Returns the mask's flags for the chosen lanes. None gives false.

    Shuffling a vector of all the flags instead would make LLVM extract them one by one.
    """
    bits = vector(I32, [0 if lane is None else 1 << lane for lane in chosen])
    return fn.compare("ne", fn.binary("and", fn.splat(mask, len(chosen)), bits), 0)


def freeze(fn: Function, value: Value) -> Value:
    return fn.value(value.type, f"freeze {value}")


def every(fn: Function, flags: Value) -> Value:
    """Returns whether the flag is true in every lane, inactive lanes included."""
    frozen = freeze(fn, flags)
    return fn.compare("eq", to_mask(fn, frozen), FULL) if flags.type.lanes else frozen


def first_lane(fn: Function, mask: Value) -> Value:
    return fn.intrinsic("cttz", mask, constant(I1, True))


def extract(fn: Function, values: Value, index: Value | int) -> Value:
    position = index if isinstance(index, Value) else constant(I32, index)
    return fn.value(values.type.scalar, f"extractelement {values}, {position}")


def shuffle(fn: Function, parts: Sequence[Value], indices: Sequence[int | None]) -> Value:
    """Picks lanes from one vector, or from two of the same type. An index of None gives poison."""
    if list(indices) == list(range(parts[0].type.lanes)):
        return parts[0]
    second = parts[1] if len(parts) > 1 else Value(parts[0].type, "poison")
    type = parts[0].type.times(len(indices))
    return fn.value(type, f"shufflevector {parts[0]}, {second}, {_picks(tuple(indices))}")


@functools.lru_cache(1024)
def _picks(indices: tuple[int | None, ...]) -> str:
    picks = ", ".join(f"i32 {'poison' if index is None else index}" for index in indices)
    return f"<{len(indices)} x i32> <{picks}>"


def concatenate(fn: Function, parts: Sequence[Value]) -> Value:
    """Concatenates vectors of the same type. Their number must be a power of two."""
    if len(parts) == 1:
        return parts[0]
    half = len(parts) // 2
    halves = concatenate(fn, parts[:half]), concatenate(fn, parts[half:])
    return shuffle(fn, halves, range(2 * halves[0].type.lanes))


def pointer(fn: Function, address: Value) -> Value:
    return fn.cast("inttoptr", address, PTR)


def address(fn: Function, pointer: Value) -> Value:
    return fn.cast("ptrtoint", pointer, I64)


def buffer(fn: Function, size: int) -> Value:
    """Allocates stack memory that is aligned for any vector."""
    return fn.variable(Type(f"[{-(-size // 64)} x <8 x i64>]"))


def copy(fn: Function, target: Value, source: Value, size: Value) -> None:
    fn.call(VOID, f"llvm.memcpy.p0.p0.{size.type}", target, source, size, constant(I1, False))


@contextmanager
def repeat(fn: Function) -> Iterator[tuple[str, str]]:
    """Emits a loop, and yields the labels `again` and `done`.

    The body must end by branching to one of them.
    """
    again, done = fn.fresh("again"), fn.fresh("done")
    fn.jump(again)
    fn.start(again)
    yield again, done
    fn.start(done)


@contextmanager
def each(fn: Function, mask: Value) -> Iterator[Value]:
    """Loops over the lanes in a mask, which must not be empty."""
    remaining = fn.variable(I32)
    fn.store(mask, remaining)
    with repeat(fn) as (again, done):
        current = fn.load(I32, remaining)
        yield first_lane(fn, current)
        rest = fn.binary("and", current, fn.binary("sub", current, 1))
        fn.store(rest, remaining)
        fn.branch(fn.compare("ne", rest, 0), again, done)


def visit(fn: Function, mask: Value, step: Callable[[Value], None]) -> None:
    """Calls `step` for each lane in a mask.

    A full warp gets a counted loop, which LLVM can unroll.
    """
    is_full = fn.compare("eq", mask, FULL)
    with fn.when(is_full), fn.loop(constant(I32, 0), WARP) as lane:
        step(lane)
    if mask != FULL:
        with fn.when(fn.binary("xor", is_full, True)), each(fn, mask) as lane:
            step(lane)


class Array:
    """One value per lane, kept in memory so that a loop can index it."""

    def __init__(self, fn: Function, element: Type) -> None:
        self._fn, self._element = fn, element
        self._scalar: Value | None = None
        self.memory = buffer(fn, WARP * element.bits // 8)

    @classmethod
    def of(cls, fn: Function, value: Value) -> "Array":
        array = cls(fn, value.type.scalar)
        if value.type.lanes:
            fn.store(value, array.memory)
        else:
            array._scalar = value
        return array

    def __getitem__(self, lane: Value) -> Value:
        if self._scalar is not None:
            return self._scalar
        return self._fn.load(self._element, self._fn.offset(self.memory, lane, self._element))

    def __setitem__(self, lane: Value, value: Value) -> None:
        self._fn.store(value, self._fn.offset(self.memory, lane, self._element))

    def vector(self) -> Value:
        """Loads all the lanes. A lane that was never set has an arbitrary value."""
        values = self._fn.load(self._element.times(WARP), self.memory)
        return freeze(self._fn, values)
