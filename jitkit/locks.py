"""A lock that survives a fork."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager


class ProcessLock:
    """Reentrant, and free in a forked child, where the thread that held it does not exist."""

    def __init__(self) -> None:
        self._renew()
        os.register_at_fork(after_in_child=self._renew)

    def _renew(self) -> None:
        self._lock = threading.RLock()

    @contextmanager
    def held(self) -> Iterator[None]:
        with self._lock:
            yield
