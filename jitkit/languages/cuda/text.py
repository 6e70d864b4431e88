"""Finds the comments and literals in C++ text, including those that NVRTC would misread."""

import re
from collections.abc import Iterator, Sequence

from jitkit.languages.sources import UNDECODED_BYTE

_COMMENT_OR_LITERAL = re.compile(
    r"""
    (?= [/"'uULR] ) (?:
      (?P<line_comment> // [^\n]* (?: (?<=\\) \n [^\n]* )* )
    | /\* .*? \*/
    | \b (?:u8|[uUL])? R" (?P<delimiter> [^\s()\\]{0,16} ) \( .*? \) (?P=delimiter) "
    | (?P<string> " (?: \\. | [^"\\\n] )*+ "? )
    | ' (?: \\. | " ) '
    )
    """,
    re.DOTALL | re.VERBOSE,
)

# The second byte of a character in Shift-JIS, GBK or Big5 may be 0x5C, which is also a backslash.
_JOINS_CODE = re.compile(r"[^\x00-\x7f]\\\n(?![ \t]*(?://|$))", re.MULTILINE)
_STARTS_ESCAPE = re.compile(r"[^\x00-\x7f]\\(?![abfnrtvx0-7])")

_GUARD = re.compile(r"\s*#\s*ifndef\s+(\w+)\s*#\s*define\s+\1\s")
DIRECTIVE = re.compile(r"\s*#\s*(\w*)\s*(\w*)")


def only_code(text: str) -> str:
    """The text without its comments and strings. Line numbers stay the same."""
    return _COMMENT_OR_LITERAL.sub(lambda found: " " + "\n" * found[0].count("\n"), text)


def surely_launches(text: str) -> bool:
    """Whether the text has a `<<<` that no macro or condition can hide, which NVRTC refuses."""
    if "<<<" not in text:
        return False
    code = only_code(text).replace("\\\n", "").split("\n")
    top = 1 if include_guard(code) else 0
    return any(
        depth <= top and not DIRECTIVE.match(line) and re.search(r"(?<!operator)<<<", line)
        for line, depth in zip(code, condition_depths(code), strict=True)
    )


def condition_depths(code: Sequence[str]) -> Iterator[int]:
    """The number of conditions that are open after each line."""
    depth = 0
    for line in code:
        if found := DIRECTIVE.match(line):
            depth += found[1].startswith("if") - (found[1] == "endif")
        yield depth


def include_guard(code: Sequence[str]) -> tuple[int, int] | None:
    """The indices of the `#ifndef` and the `#endif` that enclose all the other lines."""
    used = [at for at, line in enumerate(code) if line.strip()]
    if not _GUARD.match("".join(f"{code[at]}\n" for at in used[:2])):
        return None
    depths = list(condition_depths(code))
    for at in used[:-1]:
        if not depths[at] or (depths[at] == 1 and re.match(r"\s*#\s*el", code[at])):
            return None
    return None if depths[-1] else (used[0], used[-1])


def misread_lines(text: str) -> Iterator[tuple[int, str]]:
    """Yields each line of non-UTF-8 text where half a character may act as a backslash."""
    if not UNDECODED_BYTE.search(text):
        return
    for token in _COMMENT_OR_LITERAL.finditer(text):
        if token["line_comment"] and (found := _JOINS_CODE.search(text, *token.span())):
            problem = "this comment ends in a backslash, which makes the next line part of it"
        elif token["string"] and (found := _STARTS_ESCAPE.search(text, *token.span())):
            problem = "this string holds a backslash, which changes the character after it"
        else:
            continue
        cause = "In Shift-JIS, GBK and Big5 the second byte of a character can be a backslash."
        yield text.count("\n", 0, found.start()) + 1, f"{problem}. {cause} Save it as UTF-8."
