"""The sanitizer's runtime, from `csrc/analysis/sanitizer`."""

from jitkit._native import LoadedFunction

def entry() -> int:
    """Returns the address that the CPU device calls in place of a checked kernel's entry."""

def wrap(function: LoadedFunction, /) -> LoadedFunction:
    """Gives each launch of the function that the device loaded its own state for the checks."""

def helpers() -> dict[str, int]: ...
def watch_heap(address: int, /) -> int: ...
def is_freed(address: int, size: int, /) -> bool: ...
