"""Represents a register's value across a warp, in the form that its shape prescribes."""

from collections.abc import Sequence
from typing import NamedTuple

from jitkit.devices.cpu.emit import I1, I32, I64, Function, Type, Value, constant, vector
from jitkit.devices.cpu.ptx import lanes
from jitkit.devices.cpu.ptx.shapes import VARYING, ZEROS, Shape
from jitkit.devices.cpu.ptx.syntax import WARP

# A `Wrap` origin in the middle of the 32-bit range, so that no step can make it wrap.
_SAFE_ORIGIN = constant(I32, 0)


class WarpValue(NamedTuple):
    """The LLVM values that hold one register for all lanes.

    If the shape has a `Wrap`, `origins` holds each group's 32-bit index.
    """

    shape: Shape
    parts: Sequence[Value]
    """One vector if the shape is varying, and otherwise the scalar in the first lane of each group.
    """
    origins: Sequence[Value] = ()

    @property
    def bits(self) -> int:
        return self.parts[0].type.bits

    @property
    def fields(self) -> list[Value]:
        return [*self.parts, *self.origins]

    def with_fields(self, fields: Sequence[Value]) -> "WarpValue":
        return WarpValue(self.shape, fields[: len(self.parts)], fields[len(self.parts) :])

    def at(self, fn: Function, lane: int) -> Value:
        """Returns the value in one lane."""
        if self.shape.is_varying:
            return lanes.extract(fn, self.parts[0], lane)
        group = lane * self.shape.groups // WARP
        value = self.parts[group]
        if offset := self.shape.offsets[lane]:
            value = fn.binary("add", value, offset)
        if (wrap := self.shape.wrap) and wrap.steps[lane]:
            step = constant(I32, wrap.steps[lane])
            value = _corrected(fn, value, self.origins[group], step, wrap.scale)
        return value

    def first_active(self, fn: Function, mask: Value) -> Value:
        if self.shape.is_uniform:
            return self.parts[0]
        return lanes.extract(fn, self.vector(fn), lanes.first_lane(fn, mask))

    def plus(self, fn: Function, offset: int) -> "WarpValue":
        parts = [fn.binary("add", part, offset) for part in self.parts] if offset else self.parts
        return WarpValue(self.shape.plus(offset, self.bits), parts, self.origins)

    def narrowed(self, fn: Function) -> "WarpValue":
        """Returns the value truncated to 32 bits."""
        parts = [lanes.resize(fn, part, 32) for part in self.parts]
        return WarpValue(self.shape.geometry._replace(wrap=None), parts)

    def unwrapped(self) -> "WarpValue":
        """Returns the same value on the assumption that no lane's index has wrapped."""
        return self._replace(origins=[_SAFE_ORIGIN] * len(self.origins))

    def origin_at(self, fn: Function, lane: int) -> Value:
        if self.shape.wrap is None:
            return _SAFE_ORIGIN
        origin = self.origins[lane * self.shape.groups // WARP]
        step = self.shape.wrap.steps[lane]
        return fn.binary("add", origin, step) if step else origin

    def vector(self, fn: Function) -> Value:
        if self.shape.is_varying:
            return self.parts[0]
        value = _broadcast(fn, self.parts)
        if self.shape.offsets != ZEROS:
            value = fn.binary("add", value, vector(value.type.scalar, self.shape.offsets))
        if wrap := self.shape.wrap:
            origins = _broadcast(fn, self.origins)
            value = _corrected(fn, value, origins, vector(I32, wrap.steps), wrap.scale)
        return value

    def mask(self, fn: Function) -> Value:
        """Returns the mask of the lanes in which this predicate is true."""
        if self.shape.is_varying:
            return lanes.to_mask(fn, self.parts[0])
        return _mask_of_groups(fn, self.parts)

    def converted(self, fn: Function, shape: Shape) -> "WarpValue":
        """Converts the value to a shape that is equally or less precise."""
        if shape.is_varying:
            return WarpValue(shape, [self.vector(fn)])
        origins = [self.origin_at(fn, lane) for lane in shape.leaders] if shape.wrap else []
        return WarpValue(shape, [self.at(fn, lane) for lane in shape.leaders], origins)

    def follows_offsets(self, fn: Function) -> Value:
        """Returns whether no lane's index has wrapped, so that every lane lies at its shape's
        offset.
        """
        result = constant(I1, True)
        if wrap := self.shape.wrap:
            lowest, highest = -(1 << 31) - min(wrap.steps), (1 << 31) - 1 - max(wrap.steps)
            for origin in self.origins:
                result = fn.binary("and", result, fn.compare("sle", origin, highest))
                if min(wrap.steps):
                    result = fn.binary("and", result, fn.compare("sge", origin, lowest))
        return result


def varying_value(value: Value) -> WarpValue:
    return WarpValue(VARYING, [value])


def flat_value(parts: Sequence[Value]) -> WarpValue:
    return WarpValue(Shape(len(parts)), parts)


def field_types(shape: Shape, bits: int) -> list[Type]:
    """Returns the types of the slots that store a register.

    A varying predicate is stored as a mask.
    """
    if shape.is_varying:
        return [I32 if bits == 1 else lanes.integer(bits).times(WARP)]
    return [lanes.integer(bits)] * shape.groups + [I32] * (shape.groups if shape.wrap else 0)


def _broadcast(fn: Function, parts: Sequence[Value]) -> Value:
    width = WARP // len(parts)
    if parts[0].type != I1 or len(parts) == 1:
        return lanes.concatenate(fn, [fn.splat(part, width) for part in parts])
    return lanes.to_flags(fn, _mask_of_groups(fn, parts))


def _mask_of_groups(fn: Function, parts: Sequence[Value]) -> Value:
    mask, width = constant(I32, 0), WARP // len(parts)
    for index, part in enumerate(parts):
        group = constant(I32, ((1 << width) - 1) << (index * width))
        mask = fn.binary("or", mask, fn.select(part, group, 0))
    return mask


def _corrected(fn: Function, value: Value, origin: Value, step: Value, scale: int) -> Value:
    wrapped = fn.cast("sext", fn.binary("add", origin, step), I64)
    exact = fn.binary("add", fn.cast("sext", origin, I64), fn.cast("sext", step, I64))
    return fn.binary("add", value, fn.binary("mul", fn.binary("sub", wrapped, exact), scale))
