"""Everything that a Triton kernel reaches by name: helpers, constants and modules.

Triton's own hash misses attributes of modules and is never taken again, so this walk replaces it.
"""

import enum
import inspect
import os
import re
import sys
from collections.abc import Sequence
from types import CodeType, FunctionType, ModuleType
from typing import Any

from jitkit import _native, helpers
from jitkit.arguments import like
from jitkit.captures import MISSING, Captures
from jitkit.errors import CompileError
from jitkit.languages.triton import internals

_PLAIN = (type(None), bool, int, float, complex, str, bytes)
_STANDARD_LIBRARY = os.__file__.removesuffix("os.py")
# Not one that is being defined, assigned or passed as a keyword.
_DOTTED_NAME = re.compile(r"(?<![\w.])(?<!def )\w+\b(?! ?=[^=])(?:\.\w+)*")


def _is_library(value: Any) -> bool:
    """Triton's and Python's own definitions are covered by their versions."""
    name = value.__name__ if isinstance(value, ModuleType) else getattr(value, "__module__", None)
    package = (name or "").partition(".")[0]
    if internals.is_jit_callable(value):
        return package == "triton"
    if package in sys.stdlib_module_names:  # unless it is the user's own profile.py
        file = getattr(sys.modules.get(package), "__file__", None)
        return not file or file.startswith(_STANDARD_LIBRARY)
    return package in ("triton", "torch", "numpy", "jitkit")


def inner_function(kernel: _native.Launcher) -> Any:
    """The Triton function of a kernel of ours; None if it is CUDA C."""
    return getattr(vars(kernel)["_language"], "jit", None)


def _unwrap(value: Any) -> Any:
    """The Triton function inside a kernel of ours, or inside one made for the interpreter."""
    if not isinstance(value, _native.Launcher):
        return internals.jit(value, {}) if internals.is_jit(value) else value
    if (function := inner_function(value)) is None:
        raise CompileError(f"a Triton kernel cannot call {value!r}, which is CUDA C.")
    return function


def _global_names(code: CodeType) -> set[str]:
    inner = (_global_names(each) for each in code.co_consts if isinstance(each, CodeType))
    return set(code.co_names).union(code.co_freevars, *inner).difference(code.co_varnames)


class Scope:
    def __init__(self, captures: Captures) -> None:
        self._captures = captures
        self._seen: dict[int, tuple[Any, int]] = {}
        self._reads: dict[int, list[tuple[list[str], Any]]] = {}
        self._twins: dict[int, Any] = {}
        self.functions: list[Any] = []

    def describe(self, value: Any) -> Any:
        """Plain data that differs whenever the value would compile differently."""
        if type(value) in _PLAIN:
            return repr(value)
        if isinstance(value, enum.Enum):
            return [repr(value), self.describe(value.value)]
        if isinstance(value, tuple | list):
            fields = getattr(value, "_fields", ())
            return [type(value).__name__, fields, *map(self.describe, value)]
        if isinstance(value, dict):
            return self.describe(list(value.items()))
        if isinstance(value, set | frozenset):
            return sorted(map(str, map(self.describe, value)))
        if internals.is_constexpr(value):
            return ["constexpr", self.describe(self._captures.attribute(value, "value"))]
        if id(value) in self._seen:
            return ["again", self._seen[id(value)][1]]
        self._seen[id(value)] = value, len(self._seen)
        return self._describe_object(_unwrap(value))

    def _describe_object(self, value: Any) -> Any:
        if _is_library(value):
            name = getattr(value, "__qualname__", None) or getattr(value, "__name__", None)
            if isinstance(name, str):
                return [getattr(value, "__module__", ""), name]
        elif internals.is_jit_callable(value):
            self.functions.append(value)
            facts = self.describe(internals.function_facts(value))
            return [facts, self._follow(value.fn, value.src)]
        elif isinstance(value, FunctionType):
            return self._describe_function(value)
        elif isinstance(value, ModuleType):  # used whole, so any of its constants may be read
            names = [name for name, each in vars(value).items() if _is_for_kernels(each)]
            return self.describe({name: self._captures.attribute(value, name) for name in names})
        elif isinstance(value, type):
            members = {k: v for k, v in vars(value).items() if not k.startswith("_")}
            facts = [members, value.__bases__, internals.aggregate_members(value)]
            return [value.__qualname__, str(inspect.get_annotations(value)), self.describe(facts)]
        if isinstance(value, property | staticmethod | classmethod):
            return self.describe(getattr(value, "fget", None) or getattr(value, "__func__", None))
        if " at 0x" not in repr(value) and _is_library(type(value)):
            return repr(value)
        if hasattr(value, "__dict__"):
            return self.describe([type(value), vars(value)])
        return repr(value) if " at 0x" not in repr(value) else str(os.urandom(16))

    def _describe_function(self, function: FunctionType) -> Any:
        try:
            text = inspect.getsource(function)
            return [text, self.describe(function.__defaults__), self._follow(function, text)]
        except OSError:  # with no source to go by, no other process can share it
            return str(os.urandom(16))

    def _follow(self, function: FunctionType, text: str) -> list[Any]:
        """Matching the text is ten times faster than parsing it, and errs only towards too much."""
        code, scope = function.__code__, function.__globals__
        skipped = {*code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]}
        if scope.get("tl") is sys.modules["triton.language"] and "tl" not in code.co_freevars:
            skipped.add("tl")  # in every kernel, and not worth a check at every launch
        global_names = _global_names(code)
        described: list[Any] = []
        reads = self._reads[id(function)] = []
        for chain in dict.fromkeys(_DOTTED_NAME.findall(text)):
            name, *attributes = chain.split(".")
            # Python's list is not enough: Triton reads a global until its name has been assigned.
            is_read = name in global_names or (name in scope and _is_for_kernels(scope[name]))
            if not is_read or name in skipped:
                continue
            path, value = self._resolve(function, name, attributes)
            if value is not MISSING:
                reads.append((path, value))
                described.append([path, self.describe(value)])
        return described

    def _resolve(
        self, function: FunctionType, name: str, attributes: Sequence[str]
    ) -> tuple[list[str], Any]:
        path, value = [name], self._captures.variable(function, name)
        for attribute in attributes:
            if value is MISSING or internals.is_constexpr(value):
                break
            if (inner := self._captures.attribute(value, attribute)) is MISSING:
                break
            path, value = [*path, attribute], inner
        return path, value

    def for_compiler(self, value: Any) -> Any:
        """A described value as Triton needs it: our kernels become its functions."""
        if isinstance(value, tuple):
            return like(value, [self.for_compiler(item) for item in value])
        if internals.is_constexpr(value):
            return internals.constexpr(self.for_compiler(value.value))
        if value is helpers.cdiv:
            return sys.modules["triton.language"].cdiv
        function = _unwrap(value)
        if not internals.is_jit(function) or id(function.fn) not in self._reads:
            return function
        if id(value) not in self._twins:
            overrides: dict[str, Any] = {}
            self._twins[id(value)] = internals.with_scope(function, overrides)
            scope = internals.scope_of(function)
            for (name, *attributes), found in self._reads[id(function.fn)]:
                if (needed := self.for_compiler(found)) is not found:
                    owner = overrides.get(name, scope[name])
                    overrides[name] = _replaced(owner, attributes, needed)
        return self._twins[id(value)]


def _replaced(owner: Any, attributes: Sequence[str], value: Any) -> Any:
    """A copy of a module with the value at that path. Other owners stay as they are."""
    if not attributes:
        return value
    if not isinstance(owner, ModuleType):
        return owner
    twin = ModuleType(owner.__name__)
    vars(twin).update(vars(owner))
    setattr(twin, attributes[0], _replaced(getattr(owner, attributes[0]), attributes[1:], value))
    return twin


def _is_for_kernels(value: Any) -> bool:
    is_ours = isinstance(value, _native.Launcher) and inner_function(value) is not None
    return is_ours or internals.is_constexpr(value) or internals.is_jit_callable(value)
