"""Splits preprocessed C++ into tokens, and edits it without moving any line."""

import bisect
import re
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import NamedTuple

from jitkit.errors import CompileError

_NAME = r"[A-Za-z_$\x80-\U0010ffff][\w$\x80-\U0010ffff]*"
_RAW_STRING = r"""(?:u8|[uUL])? R" (?P<delimiter> [^\s()\\]{0,16} ) \( .*? \) (?P=delimiter) " """
_STRING = r""" " (?: \\. | [^"\\\n] )* " """
_MARKER = r"""\# [ \t]* (?:line)? [ \t]* (?P<line>\d+) (?: [ \t]+ "(?P<file>(?:\\.|[^"\\])*)" )?"""
# Each `>` is a token of its own, because `>>` may close two templates.
_TOKEN = re.compile(
    rf"""
      (?P<directive> ^ [ \t]* (?: {_MARKER} | \# ) [^\n]* | _Pragma \s* \( \s* {_STRING} \s* \) )
    | (?P<comment> // [^\n]* | /\* .*? \*/ )
    | {_RAW_STRING}
    | (?:u8|[uUL])? (?: {_STRING} | ' (?: \\. | [^'\\\n] )* ' )
    | {_NAME}
    | \.? \d (?: [eEpP][+-] | '\w | [\w.] )*
    | :: | -> | \.\.\. | <=> | <<=? | [<>=!]= | && | \|\| | \S
    """,
    re.DOTALL | re.MULTILINE | re.VERBOSE,
)
_MARKER_LINE = re.compile(rf"^ [ \t]* {_MARKER} [^\n]*", re.MULTILINE | re.VERBOSE)
_NEXT_MARKER = re.compile(rf"\n [ \t]* {_MARKER} [^\n]*", re.VERBOSE)  # Far quicker than with ^.
_PLACE = re.compile(
    rf"(?P<literal> \b {_RAW_STRING} ) | (?: ^ {_MARKER} [^\n]* | \s* \n \s* )+",
    re.DOTALL | re.MULTILINE | re.VERBOSE,
)
_CLOSERS = {"(": ")", "[": "]", "{": "}"}

is_name = re.compile(_NAME).fullmatch


class Span(NamedTuple):
    """The tokens from `start` up to `end`, which is not included."""

    start: int
    end: int


class Edit(NamedTuple):
    """Replaces a span by some text. An empty span inserts the text before its token."""

    span: Span
    text: str = ""


class Tokens:
    """The tokens of a preprocessor's output. Those of library files are passed over unread."""

    def __init__(self, text: str, is_library: Callable[[str], bool] = lambda file: False) -> None:
        self.text = text
        self.words: list[str] = []
        self.starts: list[int] = []
        self.directives: list[tuple[int, str]] = []
        """Each directive but the line markers, such as a pragma, after its offset in the text."""
        self._marker_ends, self._marker_places = [-1], [("", 1)]
        self._scan(is_library)
        self.partner = self._match_brackets()
        """The closing bracket for each opening one, and the reverse."""
        self.count = len(self.words)
        # With these, code may look a few tokens past either end.
        self.words += [""] * 4
        self.starts += [len(text)] * 4

    def _scan(self, is_library: Callable[[str], bool]) -> None:
        position, is_skipping, library_files = 0, False, dict[str, bool]()
        while True:
            for found in (_NEXT_MARKER if is_skipping else _TOKEN).finditer(self.text, position):
                if found["line"]:
                    file = found["file"] or self._marker_places[-1][0]
                    if found["file"] and "\\" in file:
                        file = re.sub(r"\\(.)", r"\1", file)
                    self._marker_ends.append(found.end())
                    self._marker_places.append((file, int(found["line"])))
                    if file not in library_files:
                        library_files[file] = is_library(file)
                    if library_files[file] != is_skipping:
                        position, is_skipping = found.end(), not is_skipping
                        break
                elif found["directive"]:
                    self.directives.append((found.start(), found[0]))
                elif not found["comment"]:
                    self.words.append(found[0])
                    self.starts.append(found.start())
            else:
                return

    def _match_brackets(self) -> dict[int, int]:
        partner, waiting = {}, list[int]()
        for index, word in enumerate(self.words):
            if word in _CLOSERS:
                waiting.append(index)
            elif word in (")", "]", "}"):
                if not waiting or _CLOSERS[self.words[waiting[-1]]] != word:
                    raise self.error(index, f"this '{word}' closes no bracket of its kind")
                partner[index] = opener = waiting.pop()
                partner[opener] = index
        if waiting:
            raise self.error(waiting[-1], f"this '{self.words[waiting[-1]]}' is never closed")
        return partner

    @property
    def files(self) -> list[str]:
        """Every file that the line markers name, the libraries' included."""
        return list(dict.fromkeys(file for file, _ in self._marker_places[1:]))

    def file(self, index: int) -> str:
        """The file of a token, which is quicker to find than its line."""
        return self._marker_places[bisect.bisect(self._marker_ends, self.starts[index]) - 1][0]

    def place(self, index: int) -> tuple[str, int]:
        """The file and line of a token."""
        marker = bisect.bisect(self._marker_ends, self.starts[index]) - 1
        file, line = self._marker_places[marker]
        return file, line + self.text.count("\n", self._marker_ends[marker] + 1, self.starts[index])

    def error(self, index: int, message: str) -> CompileError:
        file, line = self.place(index)
        return CompileError(f"{file}:{line}: error: {message}")

    def after(self, index: int) -> int:
        """The next token, or for an opening bracket the one after its partner."""
        return max(index, self.partner.get(index, 0)) + 1

    def outermost(self, span: Span) -> Iterator[int]:
        """The tokens of a span that are outside any bracket, and its opening brackets."""
        index = span.start
        while index < span.end:
            yield index
            index = self.after(index)

    def after_angles(self, index: int, values: Collection[str] = ()) -> int | None:
        """The token after the `>` that closes the `<` at `index`, or None if there is none.

        A `<` inside is a comparison if it follows one of `values`, or has a space on each side.
        """
        depth = 0
        for each in self.outermost(Span(index, self.count)):
            word, before = self.words[each], self.words[each - 1]
            if word == "<" and (each == index or before == "template"):
                depth += 1
            elif word == "<" and is_name(before) and before not in values:
                around = self.text[self.starts[each] - 1 : self.starts[each] + 2 : 2]
                depth += not around.isspace()
            elif word == ">" and not (depth := depth - 1):
                return each + 1
            elif word in (";", ")", "]", "}"):
                break
        return None

    def spell(self, span: Span) -> str:
        """The span's text on one line."""
        pieces, end = [], self.starts[span.start]
        for index in range(*span):
            pieces += [" " * (self.starts[index] > end), self.words[index]]
            end = self.starts[index] + len(self.words[index])
        return "".join(pieces)

    def names(self, span: Span) -> set[str]:
        return set(filter(is_name, set(self.words[span.start : span.end])))

    def edited(self, edits: Iterable[Edit]) -> str:
        """The whole text after the edits. One that lies inside another's span is dropped."""
        pieces, position = [], 0
        for span, text in sorted(edits, key=_outer_edits_first):
            start = end = self.starts[span.start]
            if start < position:
                continue
            if span.end > span.start:
                end = self.starts[span.end - 1] + len(self.words[span.end - 1])
            pieces += [self.text[position:start], f" {text} ", _only_lines(self.text[start:end])]
            position = end
        return "".join(pieces) + self.text[position:]


def without_places(text: str) -> str:
    """The text without what only says where its lines are, for comparing two programs."""
    return _PLACE.sub(lambda found: found["literal"] or "\n", text)


def _outer_edits_first(edit: Edit) -> tuple[int, bool, int]:
    start, end = edit.span
    return start, end > start, -end


def _only_lines(text: str) -> str:
    """The line markers and line ends of a text that is being removed."""
    if "#" not in text:
        return "\n" * text.count("\n")
    return "\n".join(line if _MARKER_LINE.match(line) else "" for line in text.split("\n"))
