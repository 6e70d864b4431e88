"""Finds the comments and literals in C++ text, including those that NVRTC would misread."""

import re
from collections.abc import Iterator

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


def only_code(text: str) -> str:
    """The text without its comments and strings. Line numbers stay the same."""
    return _COMMENT_OR_LITERAL.sub(lambda found: " " + "\n" * found[0].count("\n"), text)


def surely_launches(text: str) -> bool:
    """Whether the text has a `<<<` that no macro or condition can hide, which NVRTC refuses."""
    if "<<<" not in text:
        return False
    depth = 0
    for line in only_code(text).replace("\\\n", "").split("\n"):
        if directive := re.match(r"\s*#\s*(if|endif|)", line):
            depth += {"if": 1, "endif": -1, "": 0}[directive[1]]
        elif not depth and re.search(r"(?<!operator)<<<", line):
            return True
    return False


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
