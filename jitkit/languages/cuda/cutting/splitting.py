"""Splits a cut text after its heavy libraries. It is preprocessed, so the text alone is the key."""

import functools
import re
from collections.abc import Sequence

from jitkit.languages.cuda import nvrtc, toolkit
from jitkit.languages.cuda.cutting import libraries
from jitkit.languages.cuda.diagnostics import PRELUDE_LABEL
from jitkit.languages.cuda.precompiling import images

_HEAVY = re.compile(r"/(?:cub|thrust|cooperative_groups)/|/include/(?:cccl/)?cuda/|/curand_")
# It is cut like the user's own headers, but most edits leave the same parts of it.
_CUTLASS = re.compile(r"/include/(?:cute|cutlass)/")


def find_shortcut(source: str, label: str, flags: Sequence[str]) -> nvrtc.Shortcut | None:
    if len(source) < images.HEAVY_BYTES or not images.is_possible(flags):
        return None
    split = _split(source, label)
    return functools.partial(images.run, split) if split else None


def _split(source: str, label: str) -> images.Split | None:
    """The constexprs and what is left of torch differ by kernel, and no library needs them.

    So they move behind the libraries, unless code of the user's comes first, which may need them.
    """
    pieces = libraries.pieces(source)
    weights = [len(text) if _is_heavy(file) else 0 for file, text in pieces]
    if sum(weights) < images.HEAVY_BYTES:
        return None
    is_users = (_is_users(file, label) and text.partition("\n")[2].strip() for file, text in pieces)
    first_code = next((index for index, found in enumerate(is_users) if found), len(pieces))
    comes_first = sum(weights[:first_code]) * 2 > sum(weights)
    end = max(
        index for index in range(first_code if comes_first else len(pieces)) if weights[index]
    )
    while end < len(pieces) and libraries.is_library(pieces[end][0]):
        end += 1  # A library may have included its heavy part inside a namespace.
    start, rest = list[str](), list[str]()
    for index, (file, text) in enumerate(pieces):
        # The first piece with the prelude's label has no constexprs.
        is_moved = comes_first and index > 1 and not _is_shared(file, label)
        (rest if index >= end or is_moved else start).append(text)
    return images.Split("".join(start), "".join(rest))


@functools.cache
def _is_heavy(file: str) -> bool:
    return bool((_HEAVY if libraries.is_library(file) else _CUTLASS).search(file))


def _is_shared(file: str, label: str) -> bool:
    """Whether it is a library, or a stand-in, which has a name and no path."""
    return libraries.is_library(file) or (file[:1] != "/" and file not in (label, PRELUDE_LABEL))


def _is_users(file: str, label: str) -> bool:
    return file == label or (file[:1] == "/" and not _is_provided(file))


@functools.cache
def _is_provided(file: str) -> bool:
    return toolkit.is_library(file) or toolkit.is_of_torch(file)
