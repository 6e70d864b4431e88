"""Describes the memory of an argument in one way, whichever array library it comes from."""

import math
from dataclasses import replace
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

from jitkit import _native
from jitkit.model import dtypes
from jitkit.model.call import Kind
from jitkit.model.immutable import immutable
from jitkit.model.target import Device

if TYPE_CHECKING:
    from numpy.typing import NDArray


@immutable
class View:
    """The address and layout of an argument. It is valid only while that argument lives."""

    kind: Kind
    dtype: str
    device: Device
    address: int
    item_size: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    """In bytes."""

    @classmethod
    def of(cls, value: object, name: str) -> "View":
        kind, dtype, device, *place = _native.inspect(value, name)
        element = dtypes.from_id(dtype, name) if kind == Kind.TENSOR else "record"
        view = cls(Kind(kind), element, Device(*device), *place)  # type: ignore[arg-type]
        return view if dtypes.size(element) in (0, view.item_size) else view._in_own_elements()

    def _in_own_elements(self) -> "View":
        """triton.reinterpret keeps its base's shape, although the new dtype has another size."""
        size = dtypes.size(self.dtype)
        if self.item_size % size == 0:
            shape, strides = (*self.shape, self.item_size // size), (*self.strides, size)
            return replace(self, item_size=size, shape=shape, strides=strides)
        start, length = self.span
        if not self.has_gaps and start == self.address and length % size == 0:
            return replace(self, item_size=size, shape=(length // size,), strides=(size,))
        # The base's elements hold no whole number of the new ones, so they stay opaque.
        return replace(self, dtype=f"uint{8 * self.item_size}")

    @property
    def span(self) -> tuple[int, int]:
        """The lowest address and the number of bytes from there to the end of the last element."""
        if 0 in self.shape:
            return self.address, 0
        reaches = [(size - 1) * step for size, step in zip(self.shape, self.strides, strict=True)]
        below = sum(reach for reach in reaches if reach < 0)
        return self.address + below, sum(map(abs, reaches)) + self.item_size

    @property
    def has_gaps(self) -> bool:
        return self.span[1] != self.item_size * math.prod(self.shape)

    def elements(self, address: int | None = None) -> "NDArray[Any]":
        """A NumPy view of the elements as opaque bytes, at `address` or else at their own."""
        import numpy

        interface = {
            "data": (address or self.address or 256, False),  # An empty tensor may have none.
            "shape": self.shape,
            "strides": self.strides,
            "typestr": f"|V{self.item_size}",
            "version": 3,
        }
        return numpy.asarray(SimpleNamespace(__array_interface__=interface))
