"""Finds the lines at the top of a source that end with its last heavy `#include`."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from jitkit.languages.cuda.text import DIRECTIVE, condition_depths, include_guard, only_code

_HEAVY = re.compile(r"(?:cub|thrust|cute|cutlass)/|cuda/(?!std/)|cooperative_groups|curand_kernel")
_INCLUDE = re.compile(r'#[ \t]*include[ \t]*([<"])([^>"\n]+)')


@dataclass(frozen=True)
class Opening:
    lines: list[str]
    """All of the source's, with an include guard's condition blanked."""
    end: int
    """The number of lines in the opening."""
    nested: list[str]
    """If the next line includes a header of the user's, the includes with which that starts."""
    macros: dict[int, str]
    """The name that each unconditional `#define` of one line defines, by the line's index."""
    has_own_code: bool
    """Whether it has anything but directives and libraries."""


def text_of(path: Path) -> str:
    try:
        return path.read_text("latin-1")
    except OSError:
        return ""  # If the file is really included, NVRTC reports this.


def find(text: str, roots: Sequence[Path], *, with_all_includes: bool = False) -> Opening | None:
    """Returns None for a source with no heavy header, or with a kernel before the last one."""
    search = _Search(roots)
    if not search.is_heavy(text, None):
        return None
    lines, code = _lines(text)
    includes = dict(_includes(lines, code))
    heavy = [at for at, found in includes.items() if search.is_heavy(found[0], None)]
    if not heavy:
        return None
    if with_all_includes:  # A macro may give a header's name.
        heavy += [at for at, line in enumerate(code) if re.match(r"\s*#\s*include", line)]
    depths = list(condition_depths(code))
    end = next((at + 1 for at in range(heavy[-1], len(lines)) if not depths[at]), len(lines))
    nested: list[str] = []
    may_end_inside = end == heavy[-1] + 1 and not with_all_includes
    if may_end_inside and (inner := search.leading(includes[heavy[-1]], None)):
        end, nested = end - 1, inner
    else:
        for at in range(end, len(lines)):
            if at in includes and not search.own_file(includes[at], None):
                end = at + 1
            elif code[at].strip():
                break
    if "__global__" in "".join(code[:end]) or (end and not _stands_alone(lines[end - 1])):
        return None
    macros = {
        at: found[2]
        for at, line in enumerate(lines[:end])
        if not depths[at] and (found := DIRECTIVE.match(code[at])) and found[1] == "define"
        if found[2] and line.lstrip().startswith("#") and "/*" not in line
        if not line.rstrip().endswith("\\") and not lines[at - 1].rstrip().endswith("\\")
    }
    included = [found for at, found in includes.items() if at < end]
    included += filter(None, map(_INCLUDE.match, nested))
    has_own_code = any(line.strip() and not DIRECTIVE.match(line) for line in code[:end]) or any(
        not _HEAVY.match(found[2]) and search.own_file(found, None) for found in included
    )
    return Opening(lines, end, nested, macros, has_own_code)


def _lines(text: str) -> tuple[list[str], list[str]]:
    """The lines as they are, and without comments and strings. An include guard's are blank."""
    lines, code = text.split("\n"), only_code(text).split("\n")
    guard = include_guard(code)
    if guard and all(_stands_alone(lines[at]) for at in guard):
        for at in guard:
            lines[at] = code[at] = ""
    return lines, code


def _stands_alone(line: str) -> bool:
    """Whether no comment or backslash joins it to another line."""
    return line.count("/*") == line.count("*/") and not line.rstrip().endswith("\\")


def _includes(lines: Sequence[str], code: Sequence[str]) -> Iterator[tuple[int, re.Match[str]]]:
    for at, line in enumerate(lines):
        if "include" in code[at] and (found := _INCLUDE.match(line.lstrip())):
            yield at, found


class _Search:
    """Follows includes through the user's own headers, whether or not a condition skips them."""

    def __init__(self, roots: Sequence[Path]) -> None:
        self._roots = roots
        self._is_heavy: dict[Path, bool] = {}

    def own_file(self, include: re.Match[str], folder: Path | None) -> Path | None:
        beside = [folder] if folder and include[1] == '"' else []
        paths = (each / include[2] for each in (*beside, *self._roots))
        try:
            return next((path.resolve() for path in paths if path.is_file()), None)
        except OSError:
            return None

    def is_heavy(self, text: str, folder: Path | None) -> bool:
        for found in _INCLUDE.finditer(text):
            if _HEAVY.match(found[2]):
                return True
            if path := self.own_file(found, folder):
                if path not in self._is_heavy:
                    self._is_heavy[path] = False  # Headers may include each other.
                    self._is_heavy[path] = self.is_heavy(text_of(path), path.parent)
                if self._is_heavy[path]:
                    return True
        return False

    def leading(self, include: re.Match[str], folder: Path | None) -> list[str]:
        """The libraries that a header of the user's includes first, if they are all its heavy ones.

        Including them just before that header changes nothing, since they have guards. An edit
        to the rest of the header, where the kernel may be, then leaves the opening as it was.
        """
        path = None if _HEAVY.match(include[2]) else self.own_file(include, folder)
        lines, code = _lines(text_of(path)) if path else ([], [])
        includes, found_first, end = dict(_includes(lines, code)), list[str](), 0
        is_guarded = bool(path and include_guard(only_code(text_of(path)).split("\n")))
        for end, line in enumerate(code):
            found, directive = includes.get(end), DIRECTIVE.match(line)
            if found and path and (found[1] == "<" or not (path.parent / found[2]).exists()):
                if not _HEAVY.match(found[2]) and self.own_file(found, None):
                    break
                found_first.append(f"#include <{found[2]}>")
            elif is_guarded and directive and directive[1] == "define":
                is_guarded = False
            elif line.strip() and not (directive and directive.groups() == ("pragma", "once")):
                break
        later = "\n".join(found[0] for at, found in includes.items() if at >= end)
        return [] if not path or self.is_heavy(later, path.parent) else found_first
