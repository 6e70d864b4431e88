"""Cache entries that a compiler must find as files, such as a precompiled header."""

import atexit
import os
import shutil
import tempfile
import warnings
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from jitkit.jit.cache.entries import reraise_unless_from_system
from jitkit.jit.cache.local import FOLDER_PREFIX, LocalStore, size_of

_LOCK_SECONDS = 900
_SHORT_LOCK_SECONDS = 5
_LARGEST_SHARE = 0.75  # The rest of the cache's limit is always left for kernels.
_SIZE = ".size"

_temporary: dict[str, Path] = {}


def fetch(store: LocalStore, key: str, fill: Callable[[Path], None]) -> Path:
    """The key's folder. Of several processes that miss at once, one calls `fill` and the rest wait.

    If the cache cannot hold the folder, it lasts as long as the process.
    """
    folder = store.folder / f"{FOLDER_PREFIX}{key[:32]}"
    if key in _temporary or not store.is_writable():
        return _temporary.get(key) or _for_this_process(key, fill)
    if not _is_whole(folder):
        with store.lock(key, "folder", seconds=_LOCK_SECONDS):
            if not _is_whole(folder) and not _add(store, folder, fill):
                return _for_this_process(key, lambda aside: _move(folder, aside))
    with suppress(OSError):
        os.utime(folder)  # The least recently used folder is the first to go.
    return folder


def room(store: LocalStore) -> int:
    """The most bytes that a folder may have."""
    return int(store.limit * _LARGEST_SHARE) if store.is_writable() else 0


def try_fetch(
    store: LocalStore, key: str, fill: Callable[[Path], None], is_sound: Callable[[Path], bool]
) -> Path | None:
    """Like `fetch`, for a folder that only saves time. It gives up rather than wait for long."""
    folder = store.folder / f"{FOLDER_PREFIX}{key[:32]}"
    try:
        if not (_is_whole(folder) and is_sound(folder)):
            with store.lock(key, "folder", seconds=_SHORT_LOCK_SECONDS) as is_held:
                is_there = _is_whole(folder) and is_sound(folder)
                if not (is_there or (is_held and _add(store, folder, fill))):
                    return None
        os.utime(folder)
    except OSError as error:
        reraise_unless_from_system(error)
        return None
    return folder


def _is_whole(folder: Path) -> bool:
    with suppress(OSError, ValueError):
        recorded = (folder / _SIZE).read_text()
        return int(recorded) + len(recorded) == size_of(folder)
    return False


def _add(store: LocalStore, folder: Path, fill: Callable[[Path], None]) -> bool:
    """Fills the folder, makes room for it, and tells whether it may stay."""
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(exist_ok=True)
    try:
        fill(folder)
    except BaseException:
        shutil.rmtree(folder, ignore_errors=True)
        raise
    size = size_of(folder)
    left = store.limit * _LARGEST_SHARE - size
    if left < 0:
        warnings.warn(
            f"jitkit: precompiled headers take {size >> 20} MiB, which the cache has no room for, "
            "so every process makes them again. Raise JITKIT_CACHE_LIMIT.",
            RuntimeWarning,
            stacklevel=2,
        )
        return False
    (folder / _SIZE).write_text(str(size))
    others = [each for each in store.folders() if each != folder]
    for other in sorted(others, key=lambda each: -each.stat().st_mtime):
        if (left := left - size_of(other)) < 0:
            shutil.rmtree(other, ignore_errors=True)
    store.reread_limit()
    return True


def _move(folder: Path, aside: Path) -> None:
    aside.rmdir()
    shutil.move(folder, aside)


def _for_this_process(key: str, fill: Callable[[Path], None]) -> Path:
    folder, owner = Path(tempfile.mkdtemp(prefix="jitkit-")), os.getpid()

    @atexit.register
    def remove() -> None:
        if os.getpid() == owner:  # A forked child leaves it to its parent.
            shutil.rmtree(folder, ignore_errors=True)

    fill(folder)
    return _temporary.setdefault(key, folder)
