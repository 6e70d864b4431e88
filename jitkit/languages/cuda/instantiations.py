"""Turns the demangled name of a kernel's host stub back into C++ that names the kernel."""

import re
from typing import Self

from jitkit.errors import UnsupportedError
from jitkit.model.immutable import immutable

_ANONYMOUS = "(anonymous namespace)"
_HIDDEN = "_jk_anonymous"
# These inline namespaces depend on the compiler and the target.
_NOISE = re.compile(r"\[abi:\w+\]|(?<=::)(?:__cxx11|__\d+|(?:THRUST|CUB)_\d+_\w*|_V_\d+_\w*)::")
_OPENERS, _CLOSERS = "<([{", ">)]}"


@immutable
class Instantiation:
    entry: str
    """The qualified name with its template arguments."""
    parameters: str | None = None
    """The parameters' types, which tell overloads apart."""
    scope: tuple[str, ...] | None = None
    """The namespaces that it is in, if they are known. An anonymous one is an empty string."""

    @classmethod
    def demangled(cls, text: str) -> Self:
        """Reads text such as `void ns::k<float, 4>(float const*)`, or the name of a C function."""
        _refuse_local_types(text)
        text = _NOISE.sub("", text.replace(_ANONYMOUS, _HIDDEN)).strip()
        parameters = None
        if text.endswith(")"):
            opener = _opener(text, len(text) - 1)
            text, parameters = text[:opener], _as_cpp(text[opener + 1 : -1])
        text = _without_return_type(text)
        *scope, _ = text.partition("<")[0].split("::")
        return cls(_as_cpp(text), parameters, tuple(s.replace(_HIDDEN, "") for s in scope))

    @property
    def name(self) -> str:
        return self.entry.partition("<")[0].rpartition("::")[2]

    def expression(self, *, is_overloaded: bool) -> str:
        if not is_overloaded or self.parameters is None:
            return self.entry
        return f"*static_cast<void (*)({self.parameters})>(&{self.entry})"


def _refuse_local_types(text: str) -> None:
    advice = "Define a functor or a struct outside any function, and pass that."
    if re.search(r"\{lambda|'lambda|__nv_h?dl_", text):
        raise UnsupportedError(f"the kernel {text} takes a lambda of the host's. {advice}")
    plain = re.sub(r"decltype ?\(", "decltype[", text.replace(_ANONYMOUS, ""))
    is_in_function = re.search(r"\)(?: const)?::|\bmain::", plain) and "decltype[" not in plain
    if is_in_function or re.search(r"\{unnamed type|\._anon_\d|\$_\d", text):
        raise UnsupportedError(
            f"the kernel {text} takes a type that has no name outside a host function. {advice}"
        )


def _opener(text: str, closer: int) -> int:
    """The position of the bracket that the one at `closer` closes."""
    pair, depth = _OPENERS[_CLOSERS.index(text[closer])] + text[closer], 0
    for index in range(closer, -1, -1):
        depth += (text[index] == pair[1]) - (text[index] == pair[0])
        if not depth:
            return index
    raise UnsupportedError(f"{text!r} is not the name of a kernel: its brackets do not match.")


def _as_cpp(text: str) -> str:
    text = re.sub(r"(?<=\* )restrict\b", "__restrict__", text.replace(f"{_HIDDEN}::", ""))
    text = re.sub(r"\(float\)\[(\w{8})\]", r"__builtin_bit_cast(float, 0x\1U)", text)
    text = re.sub(r"\(double\)\[(\w{16})\]", r"__builtin_bit_cast(double, 0x\1UL)", text)
    # Without its sign, the least value of a type is a literal of another type.
    text = re.sub(r"-2147483648\b", "(-2147483647 - 1)", text)
    text = re.sub(r"-9223372036854775808(l+)", r"(-9223372036854775807\1 - 1)", text)
    # The address of a function is written `&(float f<float>(float))`.
    while (start := text.rfind("&(")) >= 0:
        closer = next(
            index
            for index in range(start, len(text))
            if text[index] == ")" and _opener(text, index) == start + 1
        )
        function = text[start + 2 : closer]
        if function.endswith(")"):
            function = function[: _opener(function, len(function) - 1)]
        text = f"{text[:start]}& {_without_return_type(function)}{text[closer + 1 :]}"
    return text


def _without_return_type(text: str) -> str:
    """Reads backwards, since a return type may hold a comparison's `>`."""
    start = len(text)
    while start and text[start - 1] not in " *&":
        start = _opener(text, start - 1) if text[start - 1] == ">" else start - 1
    return text[start:]
