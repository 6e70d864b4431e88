"""What timing needs of a device: a clock, and copies of memory."""

import ctypes
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Protocol

import numpy as np

from jitkit.target import CPU, Device

Action = Callable[[], object]


class Hardware(Protocol):
    device: Device

    @property
    def method(self) -> str: ...

    def allocate(self, size: int) -> int | None:
        """Memory that lasts until the context ends; None if there is no room."""

    def copy(self, target: int, source: int, size: int) -> None:
        """Between any two addresses, in the stream's order."""

    def wait(self) -> None: ...

    def time(self, action: Action) -> float:
        """The seconds that one call takes."""


class Host:
    device = Device(CPU, 0)
    method = "clock"

    def __init__(self) -> None:
        self._blocks: list[object] = []

    def allocate(self, size: int) -> int:
        self._blocks.append(block := np.empty(size, np.uint8))
        return int(block.ctypes.data)

    def copy(self, target: int, source: int, size: int) -> None:
        ctypes.memmove(target, source, size)

    def wait(self) -> None:
        """The CPU's work is done when its call returns."""

    def time(self, action: Action) -> float:
        start = time.perf_counter()
        action()
        return time.perf_counter() - start


@contextmanager
def using(device: Device, stream: int) -> Iterator[Hardware]:
    if device.type == CPU:
        yield Host()
        return
    from jitkit.tuning import gpu

    with gpu.using(device, stream) as hardware:
        yield hardware


def is_capturing(device: Device, stream: int) -> bool:
    if device.type == CPU or stream <= 1:  # the legacy stream cannot be captured
        return False
    from jitkit.tuning import gpu

    return gpu.is_capturing(device, stream)
