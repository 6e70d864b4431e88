"""Finds a kernel's entry, although only a compile reveals which headers the kernel depends on.

The recipe's key leads either to the kernel or to a list of files. That key and the contents of
those files make the next key, and so on. An edit that includes new headers adds a link to the
chain, so no entry ever changes, and the entries for earlier contents stay reachable.
"""

# ruff: noqa: PTH116, PTH118, PTH123
import errno
import hashlib
import json
import os
import uuid
from collections.abc import Iterable, Sequence
from pathlib import Path

from jitkit.jit.cache import entries
from jitkit.jit.cache.entries import Entry, Store, reraise_unless_from_system
from jitkit.languages import File

# With these errors the compiler cannot have read the file either.
_ABSENT = (errno.EACCES, errno.EISDIR, errno.ELOOP, errno.ENAMETOOLONG, errno.ENOENT, errno.ENOTDIR)


class FileDigests:
    """Digests of a recipe's files. Each file is read only once."""

    def __init__(self, roots: Sequence[Path]) -> None:
        self._roots = [*map(str, roots), "/"]
        self._digests: dict[File, str | None] = {}
        self._has_unreadable = False

    def next_key(self, key: str, files: Iterable[File]) -> str:
        contents = [(file, self._digest(file)) for file in files]
        return hashlib.sha256(json.dumps([key, contents]).encode()).hexdigest()

    def unchanged_since(self, time_ns: int, files: Iterable[File]) -> bool:
        """Reads the files before it checks their times, so that no change can fall in between."""
        present = [file for file in files if self._digest(file)]
        if self._has_unreadable:
            return False
        try:
            # Unlike mtime, ctime cannot be set back.
            return all(os.stat(self._path(file)).st_ctime_ns < time_ns for file in present)
        except OSError as error:
            reraise_unless_from_system(error)
            return False

    def _path(self, file: File) -> str:
        """No `Path`, which takes longer to make than to find absent, as most of these are."""
        return os.path.join(self._roots[file[0]], file[1])

    def _digest(self, file: File) -> str | None:
        if file not in self._digests:
            try:
                with open(self._path(file), "rb", buffering=0) as opened:
                    self._digests[file] = hashlib.sha256(opened.read()).hexdigest()
            except OSError as error:
                reraise_unless_from_system(error)
                # A file that cannot be read just now must not match the entry made without it.
                is_absent = error.errno in _ABSENT
                self._digests[file] = None if is_absent else uuid.uuid4().hex
                self._has_unreadable |= not is_absent
        return self._digests[file]


def _walk(store: Store, key: str, files: FileDigests) -> tuple[str, Entry | None, set[File]]:
    """Follows the chain. Returns its last key, that key's entry, and the files on the way."""
    covered: set[File] = set()
    while (entry := entries.read(store, key)) and entry.kind in ("files", "files of a step"):
        covered.update(entry.files or ())
        key = files.next_key(key, entry.files or ())
    return key, entry, covered


def find(store: Store, key: str, files: FileDigests) -> Entry | None:
    return _walk(store, key, files)[1]


def save(store: Store, key: str, files: FileDigests, entry: Entry) -> None:
    key, present, covered = _walk(store, key, files)
    if present:
        return
    if rest := [file for file in entry.files or () if file not in covered]:
        link = Entry("files of a step" if entry.kind == "step" else "files", entry.label, rest)
        entries.write(store, key, link)
        key = files.next_key(key, rest)
    entries.write(store, key, entry)
