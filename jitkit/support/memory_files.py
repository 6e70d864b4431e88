"""In-memory files for compilers that take only paths. A full disk would truncate a real file."""

import ctypes
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

_CLOSE_ON_EXEC = 1

_open_files = ExitStack()


@contextmanager
def memory_file(content: bytes = b"") -> Iterator[Path]:
    """Yields a path that child processes can open too."""
    # Python has no os.memfd_create where it was built against an old glibc, as conda's is.
    descriptor = ctypes.CDLL(None, use_errno=True).memfd_create(b"jitkit", _CLOSE_ON_EXEC)
    if descriptor < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    with os.fdopen(descriptor, "wb") as file:
        file.write(content)
        file.flush()
        yield Path("/proc/self").resolve() / "fd" / str(file.fileno())


def library_file(binary: bytes) -> str:
    """A file that stays open for good. dlopen knows a library by its path, so none may recur."""
    return str(_open_files.enter_context(memory_file(binary)))
