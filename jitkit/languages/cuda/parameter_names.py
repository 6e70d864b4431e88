"""Reads the names that the source gives to a kernel's parameters, which no binary records."""

import re
from collections.abc import Iterable, Iterator

from jitkit.errors import CompileError
from jitkit.languages.cuda.syntax import parameters
from jitkit.languages.cuda.syntax.tokens import Span, Tokens
from jitkit.languages.cuda.text import only_code


def find(texts: Iterable[str], kernel: str, count: int) -> list[str]:
    """A name is empty if it is in doubt, as it is behind a macro or among overloads."""
    candidates = [
        names
        for text in texts
        if kernel in text and "__global__" in text
        for names in _declared(only_code(text), kernel)
        if len(names) == count
    ]
    given = [set(filter(None, names)) for names in zip(*candidates, strict=True)]
    return [names.pop() if len(names) == 1 else "" for names in given] or [""] * count


def _declared(code: str, kernel: str) -> Iterator[list[str]]:
    head = rf"\b__global__\b[^;{{}}]*?\b{re.escape(kernel)}\s*(?:<[^;{{}}()]*>\s*)?(\([^;{{}}]*)"
    for found in re.finditer(head, code):
        try:
            tokens = Tokens(found[1])
        except CompileError:
            continue
        if tokens.directives:
            continue
        listed = parameters.read(tokens, Span(1, tokens.partner[0]))
        if not any(each.is_pack for each in listed):
            # A name that another follows is a macro, such as one for __restrict__.
            yield [_last_name(tokens, each) for each in listed]


def _last_name(tokens: Tokens, parameter: parameters.Parameter) -> str:
    at, end = parameter.name_at, parameter.span.end
    if at + 2 == end and tokens.words[at + 1].isidentifier():
        return tokens.words[at + 1]
    return parameter.name if at + 1 == end or tokens.words[at + 1] in ("[", ")") else ""
