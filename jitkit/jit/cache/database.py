"""The SQLite file of the local cache, in diskcache's layout.

diskcache writes even when it only opens a cache, so it is used just for storing and evicting.
Reads use SQLite directly, which works on a read-only disk and never waits for the write lock.
"""

import os
import sqlite3
import uuid
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

NAME = "cache.db"
BUSY_SECONDS = 5.0

ERRORS = (sqlite3.Error, UnicodeDecodeError)
"""The errors that sqlite3 raises. Decoding fails when a message quotes a damaged schema."""

_DAMAGE = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)
_WRONG_SCHEMA = (sqlite3.SQLITE_CONSTRAINT, sqlite3.SQLITE_ERROR, sqlite3.SQLITE_MISMATCH)
_FIND_TABLE = "SELECT 1 FROM sqlite_master WHERE name = 'Cache'"
_idle_readers: dict[Path, tuple[object, sqlite3.Connection]] = {}


def _code(error: BaseException) -> int | None:
    """SQLite's primary result code; None if Python could not decode what SQLite gave it."""
    code: int | None = getattr(error, "sqlite_errorcode", None)
    # SQLite rolls back by itself on a full disk, and diskcache's own rollback then fails.
    if code == sqlite3.SQLITE_ERROR and isinstance(error.__context__, sqlite3.Error):
        return _code(error.__context__)
    return code and code & 0xFF


def is_busy(error: Exception) -> bool:
    return _code(error) in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED)


def is_damage(error: Exception, path: Path) -> bool:
    """Whether the error is about the file's content, rather than the disk or another process."""
    if _code(error) == sqlite3.SQLITE_READONLY:  # A damaged header gives this error too.
        return os.access(path, os.W_OK) and os.access(path.parent, os.W_OK)
    return isinstance(error, ERRORS) and _code(error) in (None, *_DAMAGE, *_WRONG_SCHEMA)


def _connect(path: Path, options: str = "mode=rw") -> sqlite3.Connection:
    """Opens the file without creating it. SQLite falls back to read-only if it cannot write."""
    address = f"{path.as_uri()}?{options}"
    connection = sqlite3.connect(
        address, timeout=BUSY_SECONDS, isolation_level=None, check_same_thread=False, uri=True
    )
    connection.text_factory = lambda text: text.decode(errors="replace")
    return connection


def select(path: Path, query: str, *values: Any) -> list[Any]:
    """The first column of each row. A cache that is still being created has no rows.

    Opening a connection costs far more than a lookup, so one that has found the table is kept.
    It is dropped after an error, a fork, or any change to the file, which may be damage.
    """
    try:
        status = path.stat()
    except (FileNotFoundError, NotADirectoryError):
        return []
    state = os.getpid(), status.st_ino, status.st_size, status.st_ctime_ns
    kept = _idle_readers.pop(path, None)  # No other thread can use it until it is put back.
    if kept and kept[0] != state:
        kept[1].close()
        kept = None
    connection = kept[1] if kept else _connect(path)
    is_put_back = False
    try:
        if not kept and not connection.execute(_FIND_TABLE).fetchall():
            return []
        rows = [row[0] for row in connection.execute(query, values)]
        is_put_back = _idle_readers.setdefault(path, (state, connection))[1] is connection
        return rows
    finally:
        if not is_put_back:
            connection.close()


def change(path: Path, statement: str, rows: list[tuple[Any, ...]]) -> None:
    with closing(_connect(path)) as connection:
        connection.execute("PRAGMA journal_mode = truncate")
        connection.execute("PRAGMA synchronous = 0")
        connection.execute("BEGIN IMMEDIATE")
        connection.executemany(statement, rows)
        connection.execute("COMMIT")


def open_writer(path: Path, limit: int) -> Any:
    """A diskcache.Cache that holds only bytes, all of them inside the file."""
    import diskcache  # A cache hit does not pay for this import.

    class BytesOnly(diskcache.Disk):  # type: ignore[misc]
        """By default diskcache puts large values in files, and deletes any file a row names."""

        def store(self, value: bytes, read: bool, key: Any = None) -> tuple[int, int, None, bytes]:
            return 0, diskcache.core.MODE_RAW, None, value

        def remove(self, file_path: str) -> None:
            """No entry has a file of its own."""

    if select(path, "SELECT 1 FROM sqlite_master WHERE name = 'Settings'"):
        # diskcache trusts its stored settings, and damaged ones make it raise errors of any type.
        # They can be deleted, since it writes all but these counters again when it opens the file.
        suspect = "key NOT IN ('count', 'hits', 'misses', 'size') OR typeof(value) != 'integer'"
        change(path, f"DELETE FROM Settings WHERE {suspect}", [()])
    return diskcache.Cache(
        str(path.parent),
        timeout=BUSY_SECONDS,
        disk=BytesOnly,
        size_limit=limit,
        eviction_policy="least-recently-used",
        cull_limit=0,
        # Nothing may be memory-mapped, since truncating a mapped file kills the process. That also
        # rules out the write-ahead log.
        sqlite_mmap_size=0,
        sqlite_journal_mode="truncate",
        sqlite_synchronous=0,  # The entries' checksums catch the damage from a power cut.
    )


def store(writer: Any, key: str, data: bytes) -> None:
    import diskcache

    try:
        writer.set(key, data)
        writer.cull()
    except diskcache.Timeout as timeout:
        # diskcache reports any failure to begin a transaction as a timeout. Raise the real error.
        cause: BaseException | None = timeout
        while isinstance(cause, diskcache.Timeout):
            cause = cause.__context__
        raise cause or timeout from None


@contextmanager
def salvage(path: Path) -> Iterator[Iterator[tuple[Any, Any]]]:
    """Removes a damaged file, and yields the keys and values that can still be read from it."""
    aside = path.with_name(f"damaged-{uuid.uuid4().hex}.db")
    try:
        path.rename(aside)
        path.with_name(f"{NAME}-journal").unlink(missing_ok=True)
        with closing(_connect(aside, "immutable=1")) as connection:
            yield _readable_rows(connection)
    finally:
        aside.unlink(missing_ok=True)


def _readable_rows(connection: sqlite3.Connection) -> Iterator[tuple[Any, Any]]:
    # A scan stops at the first damaged page, so look from both ends, and through the key's index.
    numbers: set[int] = set()
    for order in ("rowid", "rowid DESC", "key", "key DESC"):
        with suppress(*ERRORS):
            connection.execute("PRAGMA writable_schema = ON")  # This tolerates a truncated file.
            for (number,) in connection.execute(f"SELECT rowid FROM Cache ORDER BY {order}"):
                numbers.add(number)
    for number in sorted(numbers):
        rows = []
        with suppress(*ERRORS):
            query = "SELECT key, value FROM Cache WHERE rowid = ?"
            rows = connection.execute(query, (number,)).fetchall()
        yield from rows
