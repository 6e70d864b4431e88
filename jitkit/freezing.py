"""The switch that forbids compiling and timing."""

from collections.abc import Iterator
from contextlib import contextmanager

_holders: set[object] = set()


@contextmanager
def frozen() -> Iterator[None]:
    """A context, for the whole process, in which any compile or timing raises."""
    holder = object()
    _holders.add(holder)
    try:
        yield
    finally:
        _holders.remove(holder)


def is_frozen() -> bool:
    return bool(_holders)
