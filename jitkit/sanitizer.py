"""The switch that checks CPU launches. The checks are in `jitkit/cpu` and `csrc/sanitizer`."""

from collections.abc import Iterator
from contextlib import contextmanager

from jitkit import _native, _sanitizer
from jitkit.locks import ProcessLock
from jitkit.target import CPU, DEVICE_NAMES

_holders: set[object] = set()
_switching = ProcessLock()


@contextmanager
def sanitize() -> Iterator[None]:
    """A context, for the whole process, in which CPU launches are checked.

    A bad access or a race raises `SanitizerError`. docs/sanitizer.md lists the checks.
    """
    holder = object()
    _holders.add(holder)
    try:
        _switch()
        yield
    finally:
        _holders.remove(holder)
        _switch()


def _switch() -> None:
    with _switching.held():
        _native.describe_device_type(CPU, DEVICE_NAMES[CPU], True, bool(_holders))


def watch_heap(address: int) -> None:
    """Lets a device's allocator say which memory is freed, through the C function at `address`.

    That is `int32_t classify(uintptr_t address, uint64_t bytes)`. It answers 0 for memory that is
    not its own, 1 for bytes inside one live allocation, and else 2. Any thread may call it.
    """
    _sanitizer.watch_heap(address)
