"""The only package that uses the private interfaces of Triton's compiler, for Triton 3.6 to 3.9.

This module recognises Triton's objects and reads their fields.
"""

import dataclasses
import functools
import re
import sys
import textwrap
from collections.abc import Mapping
from types import FunctionType
from typing import Any, NamedTuple

import triton
import triton.language as tl
from triton.runtime.jit import JITCallable, JITFunction, MockTensor

VERSION: str = triton.__version__
JIT_OPTIONS = (
    "debug",
    "do_not_specialize",
    "do_not_specialize_on_alignment",
    "launch_metadata",
    "noinline",
    "repr",
    "version",
)
"""The keywords of `triton.jit`, such as `do_not_specialize`."""
_DEF = re.compile(r"\s*def\b")
DESCRIPTORS_CAN_ROUND = not VERSION.startswith("3.6")


class Annotation(NamedTuple):
    """What a kernel's definition says about one parameter."""

    is_constexpr: bool
    is_const: bool
    type: str
    specialise: bool
    align: bool


def jit(function: Any, options: Mapping[str, Any], *, as_gluon: bool = False) -> Any:
    """Returns a JITFunction, even under TRITON_INTERPRET. An existing one keeps its options."""
    kind = JITFunction
    if as_gluon or is_gluon(function):
        from triton.experimental.gluon._runtime import GluonJITFunction

        kind = GluonJITFunction
    if isinstance(function, kind) and not options:
        return function
    if isinstance(function, JITFunction):
        kept = {name: getattr(function, name) for name in JIT_OPTIONS if name != "repr"}
        options = kept | {"repr": function._repr, **options}
    elif type(function).__name__ == "InterpretedFunction":
        options = {**function.kwargs, **options}
    return kind(function if isinstance(function, FunctionType) else function.fn, **options)


def is_jit(value: object) -> bool:
    return isinstance(value, JITFunction) or type(value).__name__ == "InterpretedFunction"


def is_gluon(value: object) -> bool:
    return isinstance(value, JITFunction) and value.is_gluon()


def is_jit_callable(value: object) -> bool:
    """Unlike `is_jit`, this is also true of constexpr functions."""
    return isinstance(value, JITCallable)


def is_constexpr(value: object) -> bool:
    return issubclass(type(value), tl.constexpr)


def is_type(value: object) -> bool:
    """Whether the value is one of Triton's types, which never change once they are made."""
    return isinstance(value, tl.core.base_type)


def is_driver(value: object) -> bool:
    """Whether the value is `triton.runtime.driver`, whose attributes start a GPU's driver."""
    return value is triton.runtime.driver


def function_facts(function: Any) -> list[Any]:
    """The parts of a function that affect its binary, besides its text and what that names."""
    return [function.fn.__defaults__, function.noinline, function._repr, function.is_gluon()]


def annotations(function: Any) -> list[Annotation]:
    return [
        Annotation(
            each.is_constexpr,
            each.is_const,
            each.annotation_type,
            not each.do_not_specialize,
            not each.do_not_specialize_on_alignment,
        )
        for each in function.params
    ]


def source_lines(function: Any) -> tuple[list[str], int]:
    """The function's lines as Triton found them, with decorators, and the first line number."""
    return function.raw_src, function.starting_line_number


def has_replaced_source(function: Any) -> bool:
    """Whether a library has given the function new text with `_unsafe_update_src`."""
    text = "".join(function.raw_src)
    return not text.endswith(function.src) and not textwrap.dedent(text).endswith(function.src)


def set_source(function: Any, lines: list[str], start: int, text: str) -> None:
    """Corrects the function's source. `lines` start at the `def`, and `text` is them dedented."""
    function.raw_src = lines
    function.starting_line_number = function.def_file_line_number = start
    function._unsafe_update_src(text)


def first_line(function: Any) -> int:
    """The line number of the `def`, which follows any decorators."""
    decorators = 0
    while not _DEF.match(function.raw_src[decorators]):
        decorators += 1
    return int(function.starting_line_number + decorators)


def position(function: Any, line: int) -> str:
    return f"{function.fn.__code__.co_filename}:{first_line(function) + line - 1}"


def unmocked(value: Any) -> Any:
    """`warmup` replaces a dtype with a mock of a tensor; this makes it a meta tensor."""
    if not isinstance(value, MockTensor):
        return value
    return sys.modules["torch"].empty(value.shape, dtype=value.dtype, device="meta")


@functools.cache
def option_names() -> set[str]:
    from triton.backends.amd.compiler import HIPOptions
    from triton.backends.nvidia.compiler import CUDAOptions

    return {field.name for kind in (CUDAOptions, HIPOptions) for field in dataclasses.fields(kind)}
