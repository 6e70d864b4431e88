"""The user's own cache folder, on diskcache."""

import atexit
import functools
import os
import re
import sqlite3
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

import diskcache

from jitkit.cache.entries import FORMAT
from jitkit.errors import ArgumentError
from jitkit.log import logger

LOCK_SECONDS = 30.0
"""How long to wait for another process's compile, which may have been stopped."""

_T = TypeVar("_T")
_DEFAULT_LIMIT = "2G"

# These speak of the disk or of other processes. Any other error means that the index is damaged.
_SURROUNDINGS = (
    sqlite3.SQLITE_BUSY,
    sqlite3.SQLITE_CANTOPEN,
    sqlite3.SQLITE_FULL,
    sqlite3.SQLITE_IOERR,
    sqlite3.SQLITE_LOCKED,
    sqlite3.SQLITE_PERM,
    sqlite3.SQLITE_READONLY,
)


class _BytesOnly(diskcache.Disk):  # type: ignore[misc]
    """diskcache would unpickle any row that says so, and open or delete any file that one names."""

    def get(self, key: Any, raw: bool) -> Any:
        return key

    def store(self, value: bytes, read: bool, key: Any = None) -> tuple[int, int, None, bytes]:
        return 0, diskcache.core.MODE_RAW, None, value

    def fetch(self, mode: int, filename: str, value: Any, read: bool) -> bytes | None:
        return value if isinstance(value, bytes) else None

    def remove(self, file_path: str) -> None:
        """No entry has a file of its own."""


class LocalStore:
    def __init__(self, root: Path, limit: int) -> None:
        self.folder = root / FORMAT
        self.limit = limit
        self.fault: str | None = None
        self._index: Any = None
        self._used: list[str] = []
        atexit.register(self._note_uses)

    def get(self, key: str) -> bytes | None:
        """Only reads. The use is written down with the next entry, or at exit."""
        data = self._attempt(functools.partial(_peek, key=key))
        if data:
            self._used.append(key)
        return data

    def put(self, key: str, data: bytes) -> None:
        self._note_uses()
        self._attempt(lambda index: (index.set(key, data), index.cull()))

    def _note_uses(self) -> None:
        used, self._used = self._used, []
        if used and self._index is not None:
            with suppress(Exception), self._index.transact():  # only the order of eviction suffers
                for key in used:
                    self._index.get(key)

    def remove(self, key: str) -> None:
        self._attempt(lambda index: index.delete(key))

    def clear(self) -> None:
        self._attempt(lambda index: index.clear())

    def size(self) -> int:
        return self._attempt(lambda index: index.volume()) or 0

    def items(self) -> Iterator[tuple[str, bytes | None]]:
        """Looking at the entries this way does not count as using them."""
        for key in self._attempt(list) or ():
            yield key, self._attempt(functools.partial(_peek, key=key))

    @contextmanager
    def lock(
        self, key: str, purpose: str = "compile", seconds: float | None = None
    ) -> Iterator[None]:
        """Best effort: without it, the worst outcome is the same compile twice."""
        import filelock  # a hit does without it

        with ExitStack() as held:
            with suppress(OSError, NotImplementedError):  # a timeout is an OSError too
                self._make_folder()
                lock = filelock.FileLock(self.folder / f"{purpose}-{key[:3]}.lock")
                held.enter_context(lock.acquire(seconds or LOCK_SECONDS, poll_interval=0.02))
            yield

    def _make_folder(self) -> None:
        self.folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.folder.mkdir(mode=0o700, exist_ok=True)
        status = self.folder.stat()
        if status.st_uid != os.geteuid():  # whoever can write there can run code as us
            raise PermissionError("it belongs to another user")
        if status.st_mode & 0o077:
            self.folder.chmod(0o700)

    def _open(self) -> Any:
        self._make_folder()
        return diskcache.Cache(
            str(self.folder),
            timeout=5,
            disk=_BytesOnly,
            size_limit=self.limit,
            eviction_policy="least-recently-used",
            cull_limit=0,
            # A mapped file that is cut short kills the process, and a write-ahead log is mapped.
            sqlite_mmap_size=0,
            sqlite_journal_mode="truncate",
            sqlite_synchronous=0,  # checksums catch what a power cut leaves
        )

    def _attempt(self, action: Callable[[Any], _T]) -> _T | None:
        for is_last in (False, True):
            try:
                if (index := self._index) is None:
                    index = self._index = self._open()
                return action(index)
            except diskcache.Timeout:
                return None
            except Exception as error:  # a damaged index raises all sorts
                self._index = None
                if is_last:
                    self._warn(error)
                elif not _is_about_surroundings(error):
                    self._discard_index(error)
        return None

    def _discard_index(self, error: Exception) -> None:
        logger.info("starting the damaged cache in %s anew: %r", self.folder, error)
        for suffix in ("", "-journal"):
            with suppress(OSError):
                (self.folder / f"{diskcache.core.DBNAME}{suffix}").unlink()

    def _warn(self, error: Exception) -> None:
        if self.fault is None:
            self.fault = str(error)
            warnings.warn(
                f"jitkit: cannot use the cache in {self.folder} ({error}), so kernels are compiled "
                "in memory. Set JITKIT_CACHE_DIR to a writable folder with free space.",
                RuntimeWarning,
                stacklevel=2,
            )


def _peek(index: Any, key: str) -> bytes | None:
    rows = index._sql("SELECT value FROM Cache WHERE key = ? AND raw = 1", (key,)).fetchall()
    return rows[0][0] if rows and isinstance(rows[0][0], bytes) else None


def _is_about_surroundings(error: Exception) -> bool:
    code = getattr(error, "sqlite_errorcode", 0) & 0xFF
    return isinstance(error, OSError | MemoryError) or code in _SURROUNDINGS


def current() -> LocalStore:
    """The store that the environment names now."""
    home = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    folder = os.environ.get("JITKIT_CACHE_DIR") or f"{home}/jitkit"
    return _store(folder, os.environ.get("JITKIT_CACHE_LIMIT") or _DEFAULT_LIMIT)


@functools.cache
def _store(folder: str, limit: str) -> LocalStore:
    found = re.fullmatch(r"\s*(\d+(?:\.\d+)?)\s*([KMGT]?)(?:I?B)?\s*", limit.upper())
    if not found:
        raise ArgumentError(
            f"JITKIT_CACHE_LIMIT is {limit!r}. Set it to a size such as 500M or 2G."
        )
    # os.path leaves "~" alone for a user with no home, where pathlib raises.
    root = Path(os.path.expandvars(os.path.expanduser(folder))).absolute()  # noqa: PTH111
    return LocalStore(root, int(float(found[1]) * 1024 ** " KMGT".index(found[2] or " ")))
