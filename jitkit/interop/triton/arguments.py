"""Finds a launch's tensors, device and stream, and describes its arguments without their memory."""

import copy
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from jitkit import _native, devices, modes
from jitkit.errors import Error
from jitkit.interop import arrays
from jitkit.interop.triton import internals
from jitkit.launcher.views import View
from jitkit.model.call import Argument, Kind, Trait, like
from jitkit.model.target import CPU, CUDA, HIP, PLAIN, Device


def views(value: Any) -> Iterator[View]:
    """The tensors in one argument, including those of tuples and tensor descriptors."""
    if isinstance(value, tuple):
        for item in value:
            yield from views(item)
    elif not isinstance(value, int | float | str | None) and not internals.is_mock(value):
        try:
            view = View.of(value.base if hasattr(value, "block_shape") else value, "an argument")
        except (Error, TypeError):  # The launch itself reports a bad argument.
            return
        if view.kind == Kind.TENSOR:
            yield view


def device_of(values: Iterable[Any]) -> Device:
    """The device that a launch runs on. Without tensors, that is a GPU if the machine has one."""
    found = [view.device for value in values for view in views(value)]
    if found:
        return next((device for device in found if device.type != CPU), found[0])
    if is_simulated_gpu(Device(CUDA, 0)):
        return devices.resolve("cuda")
    has_gpu = _native.driver_for(CUDA).device_count() or devices.parse("cuda").type == HIP
    return devices.resolve("cuda" if has_gpu else "cpu")


def is_gpu(device: Device) -> bool:
    """Whether Triton's own runtime can launch on the device."""
    return device.type in (CUDA, HIP)


def is_simulated_gpu(device: Device) -> bool:
    """Whether Triton's own runtime launches on the device through jitkit's driver."""
    return bool(modes.simulated_gpu(device.type))


def are_on_simulated_gpu(values: Iterable[Any]) -> bool:
    """Reads the values only in a process that simulates a GPU."""
    return is_simulated_gpu(Device(CUDA, 0)) and is_simulated_gpu(device_of(values))


def stream_of(device: Device, given: Any = None) -> int:
    """The handle of the launch's `stream=`, or else of torch's current stream."""
    torch = sys.modules.get("torch")
    if given is None and torch and is_gpu(device) and torch.cuda.is_initialized():
        given = torch.cuda.current_stream(device.number)
    given = getattr(given, "cuda_stream", given) or 0
    return given if isinstance(given, int) else arrays.stream_handle(given)


def is_analysing() -> bool:
    """Whether the CPU's launches are sanitized, emulated or otherwise not worth timing."""
    return modes.current() != PLAIN


def are_traced(values: Iterable[Any]) -> bool:
    """Whether any value is a tensor with no memory, such as torch traces programs with."""
    if "torch.export" not in sys.modules:
        return False
    from jitkit.interop.torch.internals import is_traced

    tensor = sys.modules["torch"].Tensor
    return any(isinstance(value, tensor) and is_traced(value) for value in values)


@dataclass(frozen=True)
class Pointer:
    """Stands in for a tensor, with only what Triton's runtime reads to choose a variant."""

    dtype: Any
    traits: int

    def data_ptr(self) -> int:
        return 0 if self.traits & Trait.MULTIPLE_OF_16 else 8

    def ptr_range(self) -> int:
        return 0 if self.traits & Trait.WITHIN_2GB else 1 << 32


def abstract(argument: Argument) -> Any:
    """A value for which Triton chooses the same variant, and which keeps no memory alive."""
    match argument.kind:
        case Kind.TENSOR:
            return Pointer(internals.element_type(argument.dtype), argument.traits)
        case Kind.TUPLE:
            return like(argument.value, [abstract(item) for item in argument.items])
        case Kind.DESCRIPTOR:
            descriptor = copy.copy(argument.value)
            descriptor.base = abstract(argument.items[0])
            descriptor.block_shape = list(descriptor.block_shape)  # Hooks edit this list in place.
            return descriptor
        case Kind.REAL:
            return float(argument.value)
    return argument.value
