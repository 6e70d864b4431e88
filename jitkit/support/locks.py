"""Locks that are safe across `fork`.

A forked child has only the thread that forked, so a lock that any other thread held would stay
locked in the child for ever.
"""

import fcntl
import logging  # noqa: F401 (see _ForkGate)
import os
import threading
import time
import warnings
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from pathlib import Path

_LONGEST_FORK_DELAY_SECONDS = 120.0
_LONGEST_ENTRY_DELAY_SECONDS = 5.0
_POLL_SECONDS = 0.02
_NO_CONTEXT = nullcontext()


class ProcessLock:
    """A reentrant lock that is replaced with a free one in a forked child."""

    def __init__(self) -> None:
        self._reset()
        os.register_at_fork(after_in_child=self._reset)

    def _reset(self) -> None:
        self._lock = threading.RLock()

    def held(self) -> AbstractContextManager[bool]:
        return self._lock


class _ForkGate:
    """Lets any number of threads in at once, and makes a fork wait until the others have left.

    Python calls the newest fork handler first. `logging` is imported above so that its handler,
    which takes a lock that the threads inside need, runs after this one.
    """

    def __init__(self) -> None:
        self._inside: set[int] = set()
        self._reset()
        os.register_at_fork(
            before=self._close, after_in_parent=self._reopen, after_in_child=self._reset
        )

    def delaying_forks(self) -> AbstractContextManager[None]:
        """Makes other threads' forks wait until the block has ended.

        This is for code that holds locks which jitkit cannot reset in a child: those of NVRTC,
        LLVM, Triton, SQLite, and a module that is being imported. The block must not use a library
        whose fork handler stops other threads, such as `filelock` or `concurrent.futures`. That
        handler may run first, and the fork and this thread would then wait for each other.
        """
        is_inside = threading.get_ident() in self._inside  # An outer block makes forks wait.
        return _NO_CONTEXT if is_inside else self

    def __enter__(self) -> None:
        thread = threading.get_ident()
        with self._lock:
            if self._forking and thread not in self._forking:
                # A waiting fork goes first, or busy threads could put it off for ever. The timeout
                # prevents a deadlock when a thread inside is in turn waiting for this one.
                self._changed.wait_for(lambda: not self._forking, _LONGEST_ENTRY_DELAY_SECONDS)
            self._inside.add(thread)

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._inside.discard(threading.get_ident())
            if self._forking:
                self._changed.notify_all()

    def _close(self) -> None:
        """Holds the condition's lock until after the fork, so that no thread enters meanwhile."""
        self._changed.acquire()
        self._forking.add(threading.get_ident())
        if not self._changed.wait_for(
            lambda: self._inside <= self._forking, _LONGEST_FORK_DELAY_SECONDS
        ):
            warnings.warn(
                "jitkit: forking although another thread has been compiling for "
                f"{_LONGEST_FORK_DELAY_SECONDS:g} s, so the child may hang if it compiles. Let the "
                'compile finish first, or start processes with the "spawn" method.',
                RuntimeWarning,
                stacklevel=2,
            )

    def _reopen(self) -> None:
        self._forking.discard(threading.get_ident())
        self._changed.notify_all()
        self._changed.release()

    def _reset(self) -> None:
        """Only the calling thread exists in a forked child, and it may be inside the gate."""
        self._lock = threading.RLock()
        self._changed = threading.Condition(self._lock)
        self._forking: set[int] = set()
        self._inside &= {threading.get_ident()}


delaying_forks = _ForkGate().delaying_forks


@contextmanager
def file_lock(path: Path, seconds: float) -> Iterator[bool]:
    """Locks out other threads and processes. After `seconds` it goes ahead, and yields False.

    Unlike the `filelock` package, this lock can be used inside `delaying_forks`.
    """
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
    owner, deadline = os.getpid(), time.monotonic() + seconds
    try:
        while not (is_held := _try_lock(descriptor)) and time.monotonic() < deadline:
            time.sleep(_POLL_SECONDS)
        yield is_held
    finally:
        # Closing alone would leave the lock with any child that has inherited the descriptor.
        with suppress(OSError):
            if os.getpid() == owner:
                fcntl.flock(descriptor, fcntl.LOCK_UN)
        os.close(descriptor)


def _try_lock(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
