"""Lists the files that a compile depends on: those it read, and any that could shadow them."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from jitkit.languages import File, sources
from jitkit.languages.cuda import toolkit

_HAS_INCLUDE = re.compile(r'__has_include\s*\(\s*[<"]([^>"\n]+)')
_QUOTED = re.compile(r'include\s*\(?\s*"([^"\n]+)"')
_THROUGH_MACRO = re.compile(r'#\s*include\s+[^<"\s]')


def read_own(headers: Iterable[str]) -> dict[Path, bytes]:
    """The contents of the user's own headers."""
    paths = (Path(each) for each in headers if each[0] == "/" and not toolkit.is_library(each))
    return {path: sources.read_bytes(path) for path in paths if path.is_file()}


def dependencies(
    headers: Iterable[str], source: str, own: Mapping[Path, str], roots: Sequence[Path]
) -> list[File]:
    """The list includes absent files, since a new header earlier on the search path would win."""
    kit = toolkit.find()
    paths = set(map(str, own))
    names = {name for text in (source, *own.values()) for name in _HAS_INCLUDE.findall(text)}
    prefixes = [f"{folder}/".replace("//", "/") for folder in (*roots, *kit.include_dirs)]
    for header in map(_normal, headers):
        if header[0] != "/":
            names.add(header)
        elif kit.missing:  # With all wheels installed, their versions identify their files.
            paths.add(header)
        names.update(header[len(each) :] for each in prefixes if header.startswith(each))
    quoted = defaultdict[Path, set[str]](set)  # These are first looked for beside their includer.
    for path, text in own.items():
        quoted[path.parent].update(names if _THROUGH_MACRO.search(text) else _QUOTED.findall(text))
    for folder, inside in quoted.items():
        paths.update(_normal(name if name[0] == "/" else f"{folder}/{name}") for name in inside)
    under_roots = {(root, name) for root in range(len(roots)) for name in names}
    return sorted(under_roots | {_place(path, prefixes[: len(roots)]) for path in paths})


def _normal(path: str) -> str:
    """Paths stay strings here, as a library such as CuTe leads to thousands of them."""
    return str(Path(path.replace("//", "/"))) if "./" in path or "//" in path else path


def _place(path: str, roots: Sequence[str]) -> File:
    for index, root in enumerate(roots):
        if path.startswith(root):
            return index, path.removeprefix(root)
    return -1, path
