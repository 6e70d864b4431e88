"""Kernel text: reading it, and tracing its lines back to where the user wrote them."""

import difflib
import linecache
import os
import re
from dataclasses import dataclass
from pathlib import Path

from jitkit.errors import ArgumentError, CompileError

MAX_BYTES = 16 << 20


@dataclass(frozen=True)
class Origin:
    """The place in Python code at which, or near which, a string of source was written."""

    file: str
    line: int


@dataclass(frozen=True)
class Source:
    text: str
    origin: Origin
    path: Path | None = None

    @classmethod
    def read(cls, source: object, origin: Origin) -> "Source":
        if isinstance(source, os.PathLike):
            path = Path(source).absolute()
            return cls(_checked(_read_file(path), str(path)), origin, path)
        if not isinstance(source, str):
            raise ArgumentError(
                f"the source is a {type(source).__name__}. Give a str of code, or a Path to a file."
            )
        if re.fullmatch(r"[^\n;{}()#]+\.(?:cuh?|cpp|py)", source):
            raise ArgumentError(f"a str is taken as code. For the file, pass Path({source!r}).")
        text = source.removeprefix("\ufeff").replace("\r\n", "\n")
        return cls(_checked(text, "the source"), origin)

    @property
    def folder(self) -> Path:
        return (self.path or Path(self.origin.file)).absolute().parent

    def locate(self, message: str, label: str) -> str:
        """Rewrites `label(line)` and `label:line` as the user's file and line."""
        pattern = rf"(?:[^\s\"'(]*/)?{re.escape(label)}(?:\((\d+)\)|:(\d+))"
        return re.sub(pattern, lambda found: self._place(int(found[1] or found[2])), message)

    def _place(self, line: int) -> str:
        if self.path:
            return f"{self.path}:{line}"
        found = _find_line(self.text.split("\n"), line - 1, self.origin)
        if found is None:
            return f"{self.origin.file}:{self.origin.line}: line {line} of its source"
        return f"{self.origin.file}:{found + 1}"


def _read_file(path: Path) -> str:
    try:
        with path.open(encoding="utf-8-sig") as file:
            return file.read(MAX_BYTES + 1)
    except OSError as error:
        raise CompileError(f"cannot read {path}: {error.strerror}. Check the path.") from error
    except UnicodeDecodeError as error:
        raise CompileError(f"{path} is not UTF-8 text ({error}). Save it as UTF-8.") from error


def _checked(text: str, what: str) -> str:
    if len(text) > MAX_BYTES:
        raise CompileError(
            f"{what} is over the limit of {MAX_BYTES >> 20} MiB. Pass large tables as tensors."
        )
    if "\0" in text:
        raise CompileError(f"{what} holds a NUL character, as UTF-16 does. Save it as UTF-8.")
    return text


def _find_line(lines: list[str], index: int, origin: Origin) -> int | None:
    """Searches by content, since the text may have been formatted, joined or dedented.

    It also keeps positions out of the binary, so that moving a kernel recompiles nothing.
    """
    written = linecache.getlines(origin.file)

    def likeness(ours: int, theirs: int) -> float:
        if not (0 <= ours < len(lines) and 0 <= theirs < len(written)):
            return 0
        wanted = lines[ours].strip()
        offered = written[theirs].strip()
        if wanted in offered or wanted in offered.replace("{{", "{").replace("}}", "}"):
            return 1
        matcher = difflib.SequenceMatcher(None, wanted, offered)
        return matcher.ratio() if matcher.quick_ratio() > 0.6 else 0

    def score(candidate: int) -> float:
        context = sum(likeness(index + step, candidate + step) for step in (-2, -1, 0, 0, 1, 2))
        distance = candidate - index - origin.line + 1
        return context + 2 / (1 + abs(distance) / 4) + (0 <= distance <= len(lines))

    candidates = [each for each in range(len(written)) if likeness(index, each) > 0.6]
    return max(candidates, key=score, default=None)
