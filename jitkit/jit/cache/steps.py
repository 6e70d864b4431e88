"""Keeps the languages' shared steps, such as a run of NVRTC, in the local tier."""

import errno
import functools
import threading
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from jitkit.jit.cache import local
from jitkit.jit.cache.entries import Entry, Store
from jitkit.jit.cache.lookup import FileDigests, find, save
from jitkit.languages import File
from jitkit.languages.steps import Keeper, Step

_MOST_IN_MEMORY = 64


class LocalSteps(Keeper):
    def __init__(self) -> None:
        self._nesting = threading.local()

    def result(self, key: str, roots: Sequence[Path], step: Step) -> bytes:
        on_disk = local.current()
        store: Store = _in_memory(on_disk) if on_disk.fault else on_disk
        if entry := find(store, key, FileDigests(roots)):
            return entry.body
        # Keys share lock files, so a step inside another takes its lock from another set.
        depth = getattr(self._nesting, "depth", 0)
        with on_disk.lock(key, f"step{depth}"):
            if entry := find(store, key, FileDigests(roots)):
                return entry.body
            started, self._nesting.depth = time.time_ns(), depth + 1
            try:
                body, files = step()
            finally:
                self._nesting.depth = depth
            digests = FileDigests(roots)
            if files is not None and digests.unchanged_since(started, files):
                entry = Entry("step", "", list(files), body)
                save(store, key, digests, entry)
                if on_disk.fault:
                    save(_in_memory(on_disk), key, digests, entry)
        return body

    def room(self) -> int:
        from jitkit.jit.cache import folders  # A cache hit does not pay for this import.

        return folders.room(local.current())

    def folder(
        self,
        key: str,
        roots: Sequence[Path],
        files: Sequence[File],
        fill: Callable[[Path], None],
        is_sound: Callable[[Path], bool],
    ) -> Path | None:
        from jitkit.jit.cache import folders

        started = time.time_ns()
        full_key = FileDigests(roots).next_key(key, files)

        def fill_and_check(folder: Path) -> None:
            fill(folder)
            now = FileDigests(roots)
            if now.next_key(key, files) != full_key or not now.unchanged_since(started, files):
                raise OSError(errno.ESTALE, "a file changed while the compiler was reading it")

        return folders.try_fetch(local.current(), full_key, fill_and_check, is_sound)


class _Memory:
    """Holds the latest entries in the place of a store that cannot be written."""

    def __init__(self) -> None:
        self._entries: dict[str, bytes] = {}

    def get(self, key: str) -> bytes | None:
        return self._entries.get(key)

    def put(self, key: str, data: bytes) -> None:
        self._entries[key] = data
        for old in list(self._entries)[:-_MOST_IN_MEMORY]:
            self._entries.pop(old, None)


@functools.cache
def _in_memory(broken: local.LocalStore) -> _Memory:
    return _Memory()
