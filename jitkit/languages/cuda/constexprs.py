"""Writes constexpr arguments as C++, and finds source lines that would silently ignore one."""

import enum
import math
import re
from collections.abc import Collection, Iterator
from typing import Any

from jitkit.errors import ArgumentError
from jitkit.languages.cuda import types
from jitkit.languages.cuda.text import only_code
from jitkit.model import dtypes


def literal(value: Any, name: str, headers: list[str]) -> str | None:
    """The value as a C++ expression or type, or None if C++ has no spelling for it."""
    if isinstance(value, enum.Enum):
        return literal(value.value, name, headers)
    if dtype := dtypes.name_of(value):
        return types.spell(dtype, name, headers)
    if value is None or isinstance(value, bool):
        return {None: "nullptr", True: "true", False: "false"}[value]
    if isinstance(value, int):
        return _integer(value, name)
    if isinstance(value, float):
        return _real(value)
    if isinstance(value, str):
        escaped = (chr(b) if chr(b).isalnum() and b < 128 else f"\\{b:03o}" for b in value.encode())
        return f'"{"".join(escaped)}"'
    return None


def _integer(value: int, name: str) -> str:
    if not -(2**63) <= value < 2**64:
        raise ArgumentError(f"'{name}' is outside the range of 64 bits. Pass a smaller value.")
    if value in (-(2**31), -(2**63)):  # Without its sign, the literal would overflow the type.
        return f"({_integer(value + 1, name)[1:-1]} - 1)"
    suffix = "" if abs(value) < 2**31 else "LL" if value < 2**63 else "ULL"
    return f"({value}{suffix})" if value < 0 else f"{value}{suffix}"


def _real(value: float) -> str:
    special = f"__builtin_bit_cast(double, {0x7FF8 if math.isnan(value) else 0x7FF0:#x}ULL << 48)"
    magnitude = repr(abs(value)) if math.isfinite(value) else special
    return f"(-{magnitude})" if math.copysign(1, value) < 0 else magnitude


def declaration(name: str, value: Any, headers: list[str]) -> str:
    """Declares the value in C++. Returns no text for a value that only Python can use."""
    if isinstance(value, tuple) and value and all(isinstance(v, int | float) for v in value):
        kinds = {"int" if isinstance(v, int) and abs(v) < 2**31 else type(v) for v in value}
        element = "double" if float in kinds else "long long" if int in kinds else "int"
        items = ", ".join(f"({element}){literal(item, name, headers)}" for item in value)
        return f"constexpr {element} {name}[] = {{{items}}};"
    text = literal(value, name, headers)
    if text is None:
        return ""
    if dtypes.name_of(value):
        return f"using {name} = {text};"
    return f"constexpr {f'char {name}[]' if text[0] == chr(34) else f'auto {name}'} = {text};"


def misuses(
    text: str, constexprs: Collection[str], macros: Collection[str]
) -> Iterator[tuple[int, str]]:
    """Yields each line that the compiler would accept although it hides a parameter's value."""
    names = [name for name in (*constexprs, *macros) if name in text]
    code = only_code(text) if names else ""
    for name in names:
        if name not in code:
            continue
        redefined = f"'{name}' is a parameter, and this redefines it. Remove this, or rename one."
        patterns = {rf"^[ \t]*#[ \t]*undef[ \t]+({name})\b": redefined}
        if name in constexprs:
            patterns[rf"^[ \t]*#[ \t]*(?:el)?if(?:.*\\\n)*.*?\b({name})\b"] = (
                f"the preprocessor cannot see '{name}', which is a C++ constant. Use "
                f"`if constexpr`, or make it a macro with defines=({name!r},)."
            )
            patterns[rf"^[ \t]*#[ \t]*define[ \t]+({name})\b"] = redefined
            patterns[_local_definition(name)] = redefined
        for pattern, message in patterns.items():
            for found in re.finditer(pattern, code, re.MULTILINE):
                yield code.count("\n", 0, found.start(1)) + 1, message


def _local_definition(name: str) -> str:
    """A pattern for `const int NAME = 4;` that does not match a parameter's default value."""
    words = r"(?!(?:return|else|do)\b)(?:[\w:]+[ \t]+){1,6}"
    return rf"[;{{}}]\s*{words}({name})[ \t]*=[^=]"
