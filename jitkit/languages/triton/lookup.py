"""Finds the outer names that a Triton function uses, and looks up their values."""

import os
import re
from collections.abc import Sequence
from types import CodeType, FunctionType, ModuleType
from typing import Any

import triton.language as tl

from jitkit.languages.triton import internals
from jitkit.launcher.captures import Captures
from jitkit.launcher.guards import MISSING
from jitkit.launcher.provider import is_kernel, provider_of

# Each choice starts with a literal, so that the search can skip ahead to one.
_COMMENT_OR_STRING = re.compile(
    "|".join([r"#[^\n]*", *(rf"{q}(?:\\.|[^\\])*?{q}" for q in ('"""', "'''", '"', "'"))]),
    re.DOTALL,
)
# This skips a name that is being defined, assigned or passed as a keyword.
_DOTTED_NAME = re.compile(r"(?<![\w.])(?<!def )\w+\b(?! ?=[^=])(?:\.\w+)*")


def inner_function(kernel: Any) -> Any:
    """The Triton function inside a `jk.Kernel`, or None if the kernel is CUDA C."""
    return getattr(provider_of(kernel).language, "jit", None)


def is_triton_global(value: Any) -> bool:
    """Whether the value is of a kind that Triton lets a kernel read from a global."""
    is_triton = is_kernel(value) and inner_function(value) is not None
    return is_triton or internals.is_constexpr(value) or internals.is_jit_callable(value)


def follow_attributes(
    value: Any, attributes: Sequence[str], captures: Captures | None = None
) -> tuple[Any, list[str]]:
    """Follows the attributes as far as possible. Returns the last value and those left over."""
    rest = list(attributes)
    while rest and value is not MISSING and value is not os.environ:
        if internals.is_constexpr(value) or internals.is_driver(value):
            break
        inner = captures.attribute(value, rest[0]) if captures else getattr(value, rest[0], MISSING)
        if inner is MISSING:
            break
        value, rest = inner, rest[1:]
    return value, rest


def tl_member(function: FunctionType, attributes: Sequence[str]) -> Any:
    """The value of `tl.a.b`, or MISSING unless `tl` is Triton's own."""
    value = function.__globals__.get("tl")
    if value is not tl or "tl" in function.__code__.co_freevars:
        return MISSING
    for name in attributes:
        if isinstance(value, ModuleType):
            value = getattr(value, name, None)
    return value


def dotted_names(jitted: Any) -> list[list[str]]:
    """Lists each outer variable that the function may read, followed by the attributes it reads.

    A regular expression is ten times faster than parsing, and can only err by listing too much.
    """
    code, scope = jitted.fn.__code__, jitted.fn.__globals__
    if internals.has_replaced_source(jitted):  # The bytecode is of another text.
        read = {*scope, *code.co_freevars}
    else:
        read = _names_in(code).union(code.co_freevars).difference(code.co_varnames)
    source = _COMMENT_OR_STRING.sub(_blank_unless_formatted, jitted.src)
    free, parameters = code.co_freevars, jitted.signature.parameters
    chains = []
    for chain in dict.fromkeys(_DOTTED_NAME.findall(source)):
        name = chain.partition(".")[0]
        if (name not in scope and name not in free) or name in parameters:
            continue
        # Unlike Python, Triton reads a global until a local of that name has been assigned.
        if name in read or is_triton_global(scope[name]):
            chains.append(chain.split("."))
    return chains


def _blank_unless_formatted(found: re.Match[str]) -> str:
    prefix = found.string[max(found.start() - 2, 0) : found.start()].lower()
    return found[0] if found[0][0] != "#" and prefix.endswith(("f", "fr")) else " "


def _names_in(code: CodeType) -> set[str]:
    names = set(code.co_names)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            names |= _names_in(constant)
    return names
