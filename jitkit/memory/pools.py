"""`jk.memory.Pool`, which checks arguments and passes them to the native pool of one device."""

import numbers
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import NamedTuple

from jitkit import _memory, devices, modes
from jitkit._memory import Phase
from jitkit.errors import ArgumentError, UnsupportedError
from jitkit.model.target import CPU, CUDA

_HOST = -1


class Stats(NamedTuple):
    """Byte counts: `allocated` is for live blocks, and `reserved` for the pages that are mapped."""

    allocated: int
    reserved: int
    peak_allocated: int
    peak_reserved: int


class Pool:
    """Allocates memory on "cpu" or a GPU. Dropping the pool frees even the live blocks."""

    def __init__(self, device: object) -> None:
        place = devices.resolve(device)
        if place.type not in (CPU, CUDA):
            raise UnsupportedError(f"there is no pool for {place}. Give 'cpu' or an NVIDIA GPU.")
        if modes.simulated_gpu(place.type):
            raise UnsupportedError("a simulated GPU has its own allocator. Give 'cpu'.")
        self._handle = _memory.Pool(place.number if place.type == CUDA else _HOST)

    def allocate(self, nbytes: int) -> int:
        """Returns the address of a new block, aligned to 256 bytes, or zero for zero bytes."""
        return self._handle.allocate(_unsigned(nbytes, "nbytes"))

    def free(self, address: int) -> None:
        """Frees a block, which the very next allocation may reuse."""
        self._handle.free(_unsigned(address, "address"))

    def phase(self, name: str) -> AbstractContextManager[None]:
        """Marks long-lived allocations ("init"), a training "step", or its "forward" pass."""
        return in_phase(name, self._handle.enter, self._handle.leave)

    def stats(self) -> Stats:
        return Stats(*self._handle.stats())

    def reset_peaks(self) -> None:
        self._handle.reset_peaks()

    def empty_cache(self) -> None:
        """Releases every page that no live block touches."""
        self._handle.empty_cache()

    def set_fraction(self, f: float) -> None:
        """Limits the reserved bytes to this share of the device's memory."""
        if not isinstance(f, numbers.Real):
            raise ArgumentError(f"the memory fraction is {f!r}. Give a number from 0 to 1.")
        self._handle.set_fraction(float(f))


def leak(pool: Pool) -> int:
    """Keeps the pool until the process ends, and returns its address for native code."""
    return pool._handle.leak()


@contextmanager
def in_phase(
    name: str, enter: Callable[[Phase], None], leave: Callable[[Phase], None]
) -> Iterator[None]:
    if name not in [phase.name for phase in Phase]:
        raise ArgumentError(f"{name!r} is not a phase. Give 'init', 'step' or 'forward'.")
    enter(Phase[name])
    try:
        yield
    finally:
        leave(Phase[name])


def _unsigned(value: object, name: str) -> int:
    if not isinstance(value, numbers.Integral) or not 0 <= int(value) < 2**63:
        raise ArgumentError(f"{name} is {value!r}. Give an integer from 0 to 2**63 - 1.")
    return int(value)
