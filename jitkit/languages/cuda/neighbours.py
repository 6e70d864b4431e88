"""Lists the kernels that any compile of a whole source builds, so that one compile serves them all.

A list is only a guess. If NVRTC does not accept a name in it, each kernel is compiled by itself.
"""

import re
from collections import Counter
from collections.abc import Iterable

from jitkit import _native
from jitkit.errors import UnsupportedError
from jitkit.languages.cuda import resources
from jitkit.languages.cuda.instantiations import Instantiation

USUAL_PARAMS = 32
"""The number of parameters whose types are queried where it is unknown. More need a new compile."""

_LANDMARK = re.compile(
    r"""
      ^ [ \t]* \# [ \t]* (?P<directive> \w* ) (?: .* \\\n )* .*
    | \b namespace \s* (?P<namespace> [\w:]* ) \s* \{
    | \b (?P<template> template ) \b
    | \b __global__ \b (?: [^;{}()\#] | \b __\w+__ \s* \( [^;{}\#]*? \) )*?
        \b (?P<kernel> (?!__) \w+ ) \s* \( (?P<parameters> [^;{}]* ) \) \s* (?= \{ )
    | [{};]
    """,
    re.MULTILINE | re.VERBOSE,
)


def in_code(code: str) -> dict[str, int]:
    """The kernels that are no templates and under no condition, with their counts of parameters."""
    if code.count("__global__") < 2:
        return {}
    found, scopes, conditions, is_template = list[tuple[str, int]](), list[str](), 0, False
    for mark in _LANDMARK.finditer(code):
        if (directive := mark["directive"]) is not None:
            conditions += directive.startswith("if") - (directive == "endif")
        elif mark["kernel"]:
            name = "::".join([*filter(None, scopes), mark["kernel"]])
            parameters = mark["parameters"].split(",")
            has_macro = any(re.fullmatch(r"\s*\w+\s*(?:\(.*)?", e, re.S) for e in parameters)
            count = len(parameters) + USUAL_PARAMS * has_macro
            found.append((name, 0 if conditions or is_template else count))
        else:
            is_template = bool(mark["template"])
            if mark[0].endswith("{"):
                scopes.append(mark["namespace"] or "")
            elif mark[0] == "}":
                scopes = scopes[:-1]
    return {name: count for name, count in _not_overloaded(found).items() if count}


def in_ptx(ptx: str) -> dict[str, int]:
    """Likewise, with those that come from headers and macros."""
    found = []
    for linkage in re.findall(r"\.entry ([\w$]+)\(", ptx):
        try:
            name = Instantiation.demangled(_native.demangle(linkage)).entry
        except UnsupportedError:
            continue
        if "<" not in name:
            found.append((name, resources.read_entry(ptx, linkage)[0]))
    return _not_overloaded(found)


def _not_overloaded(kernels: Iterable[tuple[str, int]]) -> dict[str, int]:
    kernels = list(kernels)
    counts = Counter(name for name, _ in kernels)
    return {name: count for name, count in kernels if counts[name] == 1}
