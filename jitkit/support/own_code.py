"""Digests of jitkit's own source, for cache keys. Unlike a version, a digest cannot go stale."""

# A process's first launch waits for this, and pathlib takes three times as long.
# ruff: noqa: PTH112, PTH123
import functools
import hashlib
import os
from collections.abc import Iterator
from pathlib import Path

_PACKAGE = Path(__file__).parents[1]


@functools.cache
def digest_of(*parts: str) -> str:
    """Each part is the path of a folder or a file, relative to the package."""
    digest = hashlib.sha256()
    for part in parts:
        path = f"{_PACKAGE}/{part}"
        for file in _files_in(path) if os.path.isdir(path) else [path]:
            with open(file, "rb", buffering=0) as opened:
                digest.update(opened.read())
    return digest.hexdigest()


def _files_in(folder: str) -> Iterator[str]:
    for entry in sorted(os.scandir(folder), key=lambda each: each.name):
        if entry.name.endswith((".py", ".h")):
            yield entry.path
        elif entry.name != "__pycache__" and entry.is_dir(follow_symlinks=False):
            yield from _files_in(entry.path)
