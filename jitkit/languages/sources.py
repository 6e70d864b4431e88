"""Reads a kernel's source, and traces its lines back to where the user wrote them."""

import difflib
import linecache
import os
import re
from pathlib import Path

from jitkit.errors import ArgumentError, CompileError
from jitkit.model.immutable import immutable

MAX_BYTES = 16 << 20

UNDECODED_BYTE = re.compile("[\udc80-\udcff]")
"""A byte that is not UTF-8, as Python's "surrogateescape" error handler holds it in a str."""


@immutable
class Origin:
    """The place in Python code at which, or near which, a string of source was written."""

    file: str
    line: int


@immutable
class Source:
    text: str
    """The text has LF line endings and no byte-order mark. `encode` restores non-UTF-8 bytes."""
    origin: Origin
    path: Path | None = None

    @classmethod
    def read(cls, source: object, origin: Origin) -> "Source":
        if isinstance(source, os.PathLike):
            path = Path(source).absolute()
            return cls(decode(read_bytes(path), path), origin, path)
        if not isinstance(source, str):
            raise ArgumentError(
                f"the source is a {type(source).__name__}. Give a str of code, or a Path to a file."
            )
        if re.fullmatch(r"[^\n;{}()#]+\.(?:cuh?|cpp|py)", source):
            raise ArgumentError(f"a str is taken as code. For the file, pass Path({source!r}).")
        try:
            return cls(decode(encode(source), "the source"), origin)
        except UnicodeEncodeError as error:
            raise CompileError(
                f"the source holds {source[error.start]!r}, which is half a character. Remove it."
            ) from error

    @property
    def folder(self) -> Path:
        return (self.path or Path(self.origin.file)).absolute().parent

    def locate(self, message: str, label: str) -> str:
        """Rewrites `label(line)`, `label:line` and `line N of label` as the user's own place."""
        pattern = rf"([^\s\"'(]*/|(?<![\w.-])){re.escape(label)}(?:\((\d+)\)|:(\d+))"

        def rewrite(found: re.Match[str]) -> str:
            is_header_of_that_name = found[1] and Path(found[1], label).is_file()
            return found[0] if is_header_of_that_name else self._place(int(found[2] or found[3]))

        message = re.sub(rf"\bline (\d+) of {re.escape(label)}\b", rf"{label}:\1", message)
        return re.sub(pattern, rewrite, message)

    def _place(self, line: int) -> str:
        if self.path:
            return f"{self.path}:{line}"
        found = _find_line(self.text.split("\n"), line - 1, self.origin)
        if found is None:
            return f"{self.origin.file}:{self.origin.line}: line {line} of its source"
        return f"{self.origin.file}:{found + 1}"


def read_bytes(path: Path) -> bytes:
    """Reads at most one byte over the limit, which is enough for `decode` to refuse the file."""
    try:
        with path.open("rb") as file:
            return file.read(MAX_BYTES + 1)
    except OSError as error:
        raise CompileError(f"cannot read {path}: {error.strerror}. Check the path.") from error


def decode(data: bytes, name: Path | str) -> str:
    """The text of a source or a header. Its comments may be in any encoding that extends ASCII."""
    if len(data) > MAX_BYTES:
        raise CompileError(
            f"{name} is over the limit of {MAX_BYTES >> 20} MiB. Pass large tables as tensors."
        )
    if b"\0" in data:
        raise CompileError(f"{name} holds a NUL character, as UTF-16 does. Save it as UTF-8.")
    text = data.decode(errors="surrogateescape").lstrip("\ufeff")
    # CR CR LF is one line ending that was converted for Windows twice.
    return re.sub(r"\r\r?\n|\r", "\n", text)


def encode(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def _find_line(lines: list[str], index: int, origin: Origin) -> int | None:
    """Finds the line of the Python file that holds `lines[index]`, or None if none is similar.

    The search is by content, since the text may have been formatted, joined or dedented. This also
    keeps positions out of the binary, so that moving a kernel recompiles nothing.
    """
    file_lines = linecache.getlines(origin.file)

    def similarity(source_index: int, file_index: int) -> float:
        if not (0 <= source_index < len(lines) and 0 <= file_index < len(file_lines)):
            return 0
        wanted = lines[source_index].strip()
        offered = file_lines[file_index].strip()
        if wanted in offered or wanted in offered.replace("{{", "{").replace("}}", "}"):
            return 1
        matcher = difflib.SequenceMatcher(None, wanted, offered)
        return matcher.ratio() if matcher.quick_ratio() > 0.6 else 0

    def score(candidate: int) -> float:
        context = sum(similarity(index + step, candidate + step) for step in (-2, -1, 0, 0, 1, 2))
        distance = candidate - index - origin.line + 1
        return context + 2 / (1 + abs(distance) / 4) + (0 <= distance <= len(lines))

    candidates = [each for each in range(len(file_lines)) if similarity(index, each) > 0.6]
    return max(candidates, key=score, default=None)
