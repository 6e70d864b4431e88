"""Divides a program into a start that its variants share, and the rest.

The start is the prelude and the source's opening as they stand. Only the constexprs and macros that
nothing in it mentions move behind it, so that their values may differ.
"""

import re
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from jitkit.languages.cuda import nvrtc, toolkit
from jitkit.languages.cuda.diagnostics import PRELUDE_LABEL
from jitkit.languages.cuda.precompiling import openings
from jitkit.languages.cuda.program import Program
from jitkit.languages.cuda.text import only_code

# A library may paste these names together, where no search would find them.
_OF_A_LIBRARY = re.compile(r"_|NV|(?:CUB|THRUST|CCCL|LIBCUDACXX|CUDA|CG|CUTE|CUTLASS|C10|AT)_")


@dataclass(frozen=True)
class _Definition:
    name: str
    text: str
    is_macro: bool
    line: int | None = None
    """Its index in the source, unless it is one of the prelude's."""


@dataclass(frozen=True)
class Divider:
    program: Program
    opening: openings.Opening
    first_lines: Sequence[str]
    declarations: Sequence[str]
    """Those of the program's constexprs and macros, which follow the first lines."""
    stand_ins: str
    """The text of all the stand-ins that the start may read."""

    def divide(self, preprocess: Callable[[str], nvrtc.Output]) -> tuple[str, str, nvrtc.Output]:
        """Returns the start, the rest, and the start's preprocessing, which may have failed."""
        program, opening = self.program, self.opening
        named = zip([*program.constexprs, *program.macros], self.declarations, strict=True)
        every = [_Definition(name, text, name in program.macros) for name, text in named]
        every += [
            _Definition(name, opening.lines[i], True, i) for i, name in opening.macros.items()
        ]
        moved = [each for each in every if not _OF_A_LIBRARY.match(each.name)]
        while True:  # A definition that has to stay may bring in headers that mention others.
            kept = [each.text for each in every if each.line is None and each not in moved]
            own_part = self._own_part(kept, {each.line for each in moved})
            start = "\n".join([*self.first_lines, own_part])
            read = preprocess(start)
            unused = self._unused(moved, own_part, read.headers) if read.succeeded else []
            if unused == moved:
                return start, self._rest(moved), read
            moved = unused

    def _own_part(self, kept: Sequence[str], blanked: Collection[int | None]) -> str:
        opening = self.opening
        own = ["" if i in blanked else line for i, line in enumerate(opening.lines[: opening.end])]
        return "\n".join([*kept, f'#line 1 "{self.program.label}"', *own, *opening.nested, ""])

    def _rest(self, moved: Sequence[_Definition]) -> str:
        opening, label = self.opening, self.program.label
        lines = [f'#line 1 "{PRELUDE_LABEL}"']
        for each in moved:
            lines += [] if each.line is None else [f'#line {each.line + 1} "{label}"']
            lines.append(each.text)
        lines += [f'#line {opening.end + 1} "{label}"', *opening.lines[opening.end :], ""]
        return "\n".join(lines)

    def _unused(
        self, definitions: list[_Definition], own_part: str, read: Sequence[str]
    ) -> list[_Definition]:
        """A library's code cannot depend on a constexpr, but any word in it could be a macro."""
        has_macros = any(each.is_macro for each in definitions)
        for text, is_library in self._texts(own_part, read, has_macros) if definitions else ():
            seen = [e for e in definitions if (e.is_macro or not is_library) and e.name in text]
            code = only_code(text) if seen else ""
            used = [each for each in seen if re.search(rf"\b{each.name}\b", code)]
            if not (definitions := [each for each in definitions if each not in used]):
                break
        return definitions

    def _texts(
        self, own_part: str, read: Sequence[str], with_libraries: bool
    ) -> Iterator[tuple[str, bool]]:
        """Each text that the start is made of, and whether it is a library's."""
        yield own_part, False
        yield " ".join(each.removeprefix("-D") for each in self.program.options.flags), False
        yield self.stand_ins, True
        cutlass = tuple(f"{r}/{name}/" for r in self.program.roots for name in ("cute", "cutlass"))
        for path in (each for each in read if each[0] == "/"):
            is_library = toolkit.is_library(path) or path.startswith(cutlass)
            is_library = is_library or toolkit.is_of_torch(path)
            if with_libraries or not is_library:
                yield openings.text_of(Path(path)), is_library
