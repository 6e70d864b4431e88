"""The local tier of the cache: a database in a folder that only this user can write to."""

import atexit
import errno
import functools
import os
import re
import stat
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

from jitkit.errors import ArgumentError
from jitkit.jit.cache import database
from jitkit.jit.cache.entries import FORMAT, reraise_unless_from_system, unseal
from jitkit.support.libraries import environment
from jitkit.support.locks import delaying_forks, file_lock
from jitkit.support.log import logger

LOCK_SECONDS = 30.0
"""How long to wait for another process's compile, which may have been stopped."""

FOLDER_PREFIX = "files-"

_T = TypeVar("_T")


class LocalStore:
    def __init__(self, root: Path, limit: int) -> None:
        self.folder = root / FORMAT
        self.limit = limit
        self.fault: str | None = None
        self._path = self.folder / database.NAME
        self._writer: Any = None
        self._accessed: list[str] = []
        atexit.register(self._record_accesses)

    def get(self, key: str) -> bytes | None:
        """Does not write. The access time is recorded with the next new entry, or at exit."""
        data = self._peek(key)
        if data:
            self._accessed.append(key)
        return data

    def put(self, key: str, data: bytes) -> None:
        self._record_accesses()
        self._attempt(lambda: self._write(key, data))

    def remove(self, key: str) -> None:
        self._delete("WHERE key = ?", key)

    def clear(self) -> None:
        import shutil

        self._delete("")
        for folder in self.folders():
            shutil.rmtree(folder, ignore_errors=True)

    def size(self) -> int:
        entries = self._attempt(lambda: self._path.stat().st_size if self._path.exists() else 0)
        return (entries or 0) + sum(map(size_of, self.folders()))

    def folders(self) -> list[Path]:
        """Those that `folders.fetch` has made. They count against the limit."""
        return list(self.folder.glob(f"{FOLDER_PREFIX}*"))

    def reread_limit(self) -> None:
        """Makes the next write take the folders' present size off the database's limit."""
        self._writer = None

    def is_writable(self) -> bool:
        return not _outcome(self._make_folder)[1] and os.access(self.folder, os.W_OK)

    def items(self) -> Iterator[tuple[str, bytes | None]]:
        """Yields every entry, without changing the order of eviction."""
        for key in self._select("SELECT key FROM Cache ORDER BY rowid"):
            yield key, self._peek(key)

    @contextmanager
    def lock(
        self, key: str, purpose: str = "compile", seconds: float | None = None
    ) -> Iterator[bool]:
        """Yields False if the lock cannot be had, since at worst a kernel is compiled twice."""
        is_held = False
        with ExitStack() as held:
            try:
                self._make_folder()
                path = self.folder / f"{purpose}-{key[:3]}.lock"
                is_held = held.enter_context(file_lock(path, seconds or LOCK_SECONDS))
            except OSError as error:
                reraise_unless_from_system(error)
            yield is_held

    def _peek(self, key: str) -> bytes | None:
        values = self._select("SELECT value FROM Cache WHERE key = ? AND raw = 1", key)
        return values[0] if values and isinstance(values[0], bytes) else None

    def _select(self, query: str, *values: Any) -> list[Any]:
        def select() -> list[Any]:
            try:
                self._check_owner()
            except OSError:
                if not self.folder.exists():
                    return []
                raise
            return database.select(self._path, query, *values)

        return self._attempt(select) or []

    def _delete(self, condition: str, *values: Any) -> None:
        if self._select(f"SELECT 1 FROM Cache {condition} LIMIT 1", *values):
            statement = f"DELETE FROM Cache {condition}"
            self._attempt(lambda: database.change(self._path, statement, [values]))

    def _write(self, key: str, data: bytes) -> None:
        # A writer that fails is not put back, since it may have been left inside a transaction.
        writer, self._writer = self._writer, None
        if writer is None:
            self._make_folder()
            room = max(self.limit - sum(map(size_of, self.folders())), self.limit // 4)
            writer = database.open_writer(self._path, room)
        try:
            database.store(writer, key, data)
        except BaseException:
            writer.close()
            raise
        self._writer = writer

    def _record_accesses(self) -> None:
        accessed, self._accessed = self._accessed, []
        if accessed:
            statement = "UPDATE Cache SET access_time = ? WHERE key = ? AND raw = 1"
            rows = [(time.time(), key) for key in dict.fromkeys(accessed)]
            # If this fails, only the order of eviction suffers.
            _outcome(lambda: database.change(self._path, statement, rows))

    def _make_folder(self) -> None:
        self.folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.folder.mkdir(mode=0o700, exist_ok=True)
        self._check_owner()

    def _check_owner(self) -> None:
        """Refuses a folder that another user can write to, since its binaries run as this user."""
        status = os.stat(self.folder)  # noqa: PTH116 (pathlib takes twice as long)
        if status.st_uid == os.geteuid():
            if status.st_mode & 0o077:  # chmod fails harmlessly on a read-only mount.
                _outcome(lambda: self.folder.chmod(stat.S_IMODE(status.st_mode) & 0o700))
            return
        only_root_writes = status.st_uid == 0 and not status.st_mode & 0o022
        if not only_root_writes or os.access(self.folder, os.W_OK):
            raise PermissionError(errno.EPERM, "it belongs to another user")

    def _attempt(self, action: Callable[[], _T]) -> _T | None:
        """Runs the action, repairing the database if needed. Returns None if that fails too."""
        result, error = _outcome(action)
        if error and not database.is_busy(error):
            result, error = _outcome(action)  # A new connection helps if the file was replaced.
        if error and database.is_damage(error, self._path):
            logger.info("rebuilding the damaged cache in %s: %r", self.folder, error)
            _outcome(self._rebuild)
            result, error = _outcome(action)
        if error and not database.is_busy(error):
            self._warn(error)
        return result

    def _rebuild(self) -> None:
        """Copies every entry whose checksum holds into a new file."""
        self._writer = None
        with database.salvage(self._path) as rows:
            for key, data in rows:
                if isinstance(key, str) and isinstance(data, bytes) and unseal(key, data):
                    self._write(key, data)

    def _warn(self, error: Exception) -> None:
        if self.fault is None:
            self.fault = str(error)
            warnings.warn(
                f"jitkit: cannot use the cache in {self.folder} ({error}), so new kernels are "
                "compiled in memory. Set JITKIT_CACHE_DIR to a writable folder with free space.",
                RuntimeWarning,
                stacklevel=2,
            )


def size_of(folder: Path) -> int:
    """Another process may be removing the folder meanwhile."""
    with suppress(FileNotFoundError):
        return sum(file.stat().st_size for file in folder.iterdir() if file.is_file())
    return 0


def _outcome(action: Callable[[], _T]) -> tuple[_T | None, Exception | None]:
    """Returns the action's result, or its database or disk error. Other exceptions propagate."""
    try:
        with delaying_forks():
            return action(), None
    except database.ERRORS as error:
        return None, error
    except OSError as error:
        reraise_unless_from_system(error)
        return None, error


def current() -> LocalStore:
    """The store that the environment variables name now."""
    get = environment().get  # This is several times faster than os.environ.
    folder = get(b"JITKIT_CACHE_DIR") or (get(b"XDG_CACHE_HOME") or b"~/.cache") + b"/jitkit"
    return _store(os.fsdecode(folder), os.fsdecode(get(b"JITKIT_CACHE_LIMIT") or "2G"))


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
