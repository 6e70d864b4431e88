"""Describes all that a Triton kernel reaches by name: helpers, values, classes and modules.

Triton's own hash misses attributes of modules and is computed only once, so this walk replaces it.
The walk describes each value for the cache key, and guards each place where it found one.
"""

import builtins
import enum
import functools
import inspect
import itertools
import os
import re
import sys
import weakref
from collections.abc import Iterable, Iterator, Sequence
from types import CodeType, FunctionType, MemberDescriptorType, ModuleType
from typing import Any

import triton.language as tl

from jitkit import helpers
from jitkit.errors import CompileError
from jitkit.languages.triton import internals, lookup, purity, text
from jitkit.launcher.captures import Captures
from jitkit.launcher.guards import MISSING
from jitkit.launcher.provider import is_kernel
from jitkit.model import dtypes
from jitkit.model.call import like
from jitkit.support import bytecode
from jitkit.support.libraries import is_library, module_of

_PLAIN = (type(None), bool, int, float, complex, str, bytes)
_DATA = (*_PLAIN, tuple, list, dict, set, frozenset, enum.Enum)
_LOOKED_UP_BY_NAME = re.compile(r"""\b(?:get|has)attr\([^,]*,\s*["'](\w+)""")
_TARGET_QUERY = ["active", "get_current_target"]
# The members that Python adds to a class, as opposed to those that the class's author wrote.
_BOOKKEEPING = re.compile(
    r"__(module|doc|dict|weakref|firstlineno|static_attributes|slotnames|orig_bases|parameters"
    r"|abstractmethods|dataclass_\w+|annotat\w+)__|_abc_impl|_[a-z0-9_]+[a-z]_"
)

_unique_tokens: weakref.WeakKeyDictionary[Captures, str] = weakref.WeakKeyDictionary()


class Scope:
    def __init__(self, captures: Captures, kernel: Any) -> None:
        self._captures, self._kernel = captures, kernel
        self._seen: dict[int, tuple[Any, int]] = {}
        self._translations: dict[int, Any] = {id(helpers.cdiv): tl.cdiv}
        self._tuples: dict[int, tuple[Any, ...]] = {}
        self._texts: list[str] = []
        self.functions: list[Any] = []

    def describe(self, value: Any) -> Any:
        """Returns plain data that differs whenever the value would compile differently."""
        kind = type(value)
        if kind in _PLAIN:
            return repr(value)
        if isinstance(value, tuple):
            self._tuples[id(value)] = value
            return [kind is tuple or self.describe(kind), *map(self.describe, value)]
        if kind in (set, frozenset):
            return [kind.__name__, *sorted(map(str, map(self.describe, value)))]
        if internals.is_constexpr(value):
            return ["constexpr", self.describe(self._captures.attribute(value, "value"))]
        if id(value) in self._seen:
            return ["again", self._seen[id(value)][1]]
        self._seen[id(value)] = value, len(self._seen)
        if kind in (list, dict):
            return [kind.__name__, *map(self.describe, value.items() if kind is dict else value)]
        return self._describe_definition(self._to_triton(value))

    def mentions(self, pattern: re.Pattern[str]) -> bool:
        """Whether the pattern occurs in any of the functions described so far."""
        return any(map(pattern.search, self._texts))

    def for_compiler(self, value: Any) -> Any:
        """Replaces each `jk.Kernel` in the value with its Triton function."""
        if id(value) in self._tuples:
            return like(value, [self.for_compiler(item) for item in value])
        if internals.is_constexpr(value):
            inner = self.for_compiler(value.value)
            return value if inner is value.value else tl.constexpr(inner)
        return self._translations.get(id(value), value)

    def _to_triton(self, value: Any) -> Any:
        """Unwraps a `jk.Kernel`, or a function made for Triton's interpreter, to a JITFunction."""
        if is_kernel(value):
            if (function := lookup.inner_function(value)) is None:
                raise CompileError(f"a Triton kernel cannot call {value!r}, which is CUDA C.")
        elif internals.is_jit(value):
            function = internals.jit(value, {})
        else:
            return value
        self._translations[id(value)] = function
        return function

    def _unique_token(self) -> str:
        """Describes what no key can cover, so that no other kernel object reuses the binary."""
        return _unique_tokens.setdefault(self._captures, os.urandom(16).hex())

    def _describe_definition(self, value: Any) -> Any:
        if internals.is_jit(value) and not is_library(module_of(value)):  # This is most common.
            return self._describe_jit(value)
        owner = getattr(value, "__self__", None)
        if owner is not None and not isinstance(owner, ModuleType):  # The value is a bound method.
            function = getattr(value, "__func__", None) or getattr(value, "__name__", None)
            return self.describe((owner, function))
        if isinstance(value, FunctionType):
            return self._describe_function(value)
        if isinstance(value, property):
            return self.describe(value.fget)
        if isinstance(value, staticmethod | classmethod):
            return self.describe(value.__func__)
        if isinstance(value, functools.cached_property):
            return self.describe(value.func)
        module = module_of(getattr(value, "__objclass__", None) if callable(value) else None)
        if is_library(module := module or module_of(value)):
            name = getattr(value, "__qualname__", None) or getattr(value, "__name__", None)
            if isinstance(name, str):
                return self._describe_by_name(value, module, name)
        if internals.is_jit_callable(value):
            return ["constexpr_function", self.describe(value.fn)]
        if isinstance(value, ModuleType):  # The module is used whole, so any value may be read.
            names = [name for name, each in vars(value).items() if _is_readable(name, each)]
            return self._describe_attributes(value, names)
        if isinstance(value, type):
            return self._describe_class(value)
        return self._describe_instance(value)

    def _describe_by_name(self, value: Any, module: str, name: str) -> Any:
        is_pure = purity.is_pure(module, getattr(value, "__name__", name))
        return [module, name, is_pure or isinstance(value, ModuleType) or self._unique_token()]

    def _describe_attributes(self, owner: Any, names: Iterable[str]) -> Any:
        """Also describes the attributes that a kernel names in `getattr` or `hasattr`."""
        names = dict.fromkeys([*names, *_LOOKED_UP_BY_NAME.findall("".join(self._texts))])
        found = ((name, self._captures.attribute(owner, name)) for name in names)
        return [[name, self.describe(value)] for name, value in found if value is not MISSING]

    def _describe_class(self, kind: type) -> Any:
        members = {name: v for name, v in vars(kind).items() if not _BOOKKEEPING.fullmatch(name)}
        if issubclass(kind, enum.Enum):  # An enum's members cannot be replaced.
            members |= kind.__members__
            guarded = []
        else:
            own_bases = [base for base in kind.__mro__ if not is_library(base.__module__)]
            inherited = (item for base in own_bases for item in vars(base).items())
            guarded = [name for name, member in inherited if _can_be_reassigned(name, member)]
        described = self.describe((members, kind.__bases__))
        annotations = str(inspect.get_annotations(kind))
        return [kind.__qualname__, annotations, described, self._describe_attributes(kind, guarded)]

    def _describe_instance(self, value: Any) -> Any:
        kind = type(value)
        if dtypes.name_of(value) or (
            inspect.isdatadescriptor(value) and is_library(kind.__module__)
        ):
            return re.sub(" at 0x[0-9a-f]+", "", repr(value))
        if isinstance(value, enum.Enum):
            state = {name: v for name, v in vars(value).items() if not name.startswith("__")}
            return self.describe((kind, state))
        # A memoised function may return a result from a state that has since changed.
        if value is os.environ or hasattr(kind, "cache_clear") or internals.is_driver(value):
            return self._unique_token()
        if module_of(kind) == "logging":
            return repr(value)
        is_frozen = getattr(getattr(kind, "__dataclass_params__", None), "frozen", False)
        names = [*getattr(value, "__dict__", ()), *_slots(kind)]
        if is_frozen or internals.is_type(value):  # An immutable object needs no guards.
            attributes = self.describe({name: getattr(value, name, None) for name in names})
        else:
            # The guard on the dict notices a new attribute that hides one of the class's.
            self._captures.attribute(value, "__dict__")
            attributes = self._describe_attributes(value, names)
        return [self.describe(kind), attributes, self._describe_native_state(value)]

    def _describe_native_state(self, value: Any) -> Any:
        """Describes what an object keeps outside its attributes, such as an array's elements."""
        bases = type(value).__mro__[:-1]
        if all("__new__" not in vars(each) for each in bases):
            return None
        self._captures.contents(value)
        try:
            reduced = value.__reduce_ex__(4)  # pickle gets the state in this way.
        except Exception:  # The object is opaque, so it may differ from any other.
            return os.urandom(16).hex()
        if isinstance(reduced, str):
            return reduced
        return [self.describe(list(x) if isinstance(x, Iterator) else x) for x in reduced[1:]]

    def _describe_jit(self, jitted: Any) -> Any:
        """Triton compiles the text, which may differ from what Python compiled."""
        if jitted is not self._kernel:  # Its definition has checked that one.
            text.check_source(jitted)
        self.functions.append(jitted)
        self._texts.append(jitted.src)
        facts = [self.describe(each) for each in internals.function_facts(jitted)]
        chains = lookup.dotted_names(jitted)
        return [jitted.src, facts, [self._follow(jitted.fn, *chain) for chain in chains]]

    def _follow(self, function: FunctionType, name: str, *attributes: str) -> Any:
        """Describes what a variable in a Triton function and its attributes lead to."""
        if name == "tl" and (found := lookup.tl_member(function, attributes)) is not MISSING:
            # Every kernel uses `tl`, and a guard on Triton's own members would slow them all.
            if type(found) is FunctionType and (described := _describe_builtin(found)):
                return described
            if found is None or is_library(module_of(found)):
                return self.describe(found)
        value = self._captures.variable(function, name)
        value, rest = lookup.follow_attributes(value, attributes, self._captures)
        return [name, *attributes, self._describe_end(value, rest)]

    def _describe_end(self, value: Any, attributes_left: Sequence[str]) -> Any:
        if internals.is_driver(value) and list(attributes_left[:2]) == _TARGET_QUERY:
            return None  # The result is the target, which is already in the key.
        return None if value is MISSING else self.describe(value)

    def _describe_function(self, function: FunctionType) -> Any:
        """Describes a function that Python runs during the compile, such as a constexpr one."""
        code, home = function.__code__, function.__globals__.get("__name__")
        if is_library(home) and is_library(module := module_of(function)):
            return self._describe_by_name(function, module, function.__qualname__)
        defaults = self.describe((function.__defaults__, function.__kwdefaults__))
        if is_library(home):  # A library's wrapper has the user's function in its closure.
            cells = [_unguarded(function, name) for name in code.co_freevars]
            return [home, code.co_qualname, defaults, self.describe(cells)]
        if not _is_generated(function):
            self._captures.contents(function)
        reads = [self._describe_read(function, read) for read in bytecode.reads(code, False)]
        return [self._describe_code(code), defaults, self.describe(vars(function)), reads]

    def _describe_code(self, code: CodeType) -> Any:
        self._texts.append(".".join(code.co_names))
        literals = [
            self._describe_code(each) if isinstance(each, CodeType) else self.describe(each)
            for each in code.co_consts
        ]
        names = (code.co_names, code.co_varnames, code.co_freevars, code.co_cellvars)
        shape = (code.co_argcount, code.co_kwonlyargcount, code.co_flags, code.co_exceptiontable)
        return [literals, repr((sys.version_info[:2], code.co_code, names, shape))]

    def _describe_read(self, function: FunctionType, read: bytecode.Read) -> Any:
        """Adds no guards, since the function's own guards already cover what it reads."""
        if read.root == "module":
            value = sys.modules.get(bytecode.absolute_module_name(function, read.name))
            if value is None:  # The module will be imported during the compile.
                return self._unique_token()
        elif (value := _unguarded(function, read.name)) is MISSING:
            value = getattr(builtins, read.name, MISSING)
        steps = itertools.takewhile(lambda step: step.kind == "attribute", read.steps)
        attributes = [step.operand for step in steps]
        value, rest = lookup.follow_attributes(value, attributes)
        if value is os.getenv or (value is os.environ and rest in ([], ["get"])):
            for kind, operand in read.steps[len(attributes) :][:1]:
                name = operand[0] if kind == "call" and operand else operand
                if isinstance(name, str):
                    return [name, os.environ.get(name)]
        return self._describe_end(value, rest)


@functools.lru_cache(1024)
def _describe_builtin(function: FunctionType) -> str | None:
    """Describes a function such as `tl.load` by its name, or gives None for any other kind."""
    module = module_of(function)
    is_own = is_library(module) and is_library(function.__globals__.get("__name__"))
    is_pure = is_own and purity.is_pure(module, function.__name__)
    return f"{module}:{function.__qualname__}" if is_pure else None


def _unguarded(function: FunctionType, name: str) -> Any:
    """The value of a closure variable or a global, or MISSING."""
    is_global = name not in function.__code__.co_freevars
    try:
        return (function.__globals__ if is_global else bytecode.closure_values(function))[name]
    except KeyError:
        return MISSING


def _is_generated(function: FunctionType) -> bool:
    """Whether `dataclass` or `namedtuple` wrote the function, so it reads nothing mutable."""
    return function.__code__.co_filename == "<string>" and function.__name__.startswith("__")


def _can_be_reassigned(name: str, member: Any) -> bool:
    """Whether the class's author wrote this member, which makes it worth a guard."""
    is_of_namedtuple = name in ("_asdict", "_field_defaults", "_fields", "_make", "_replace")
    is_generated = name.startswith("__") or is_of_namedtuple or _BOOKKEEPING.fullmatch(name)
    return not is_generated and not inspect.isdatadescriptor(member)


def _slots(kind: type) -> list[str]:
    members = (item for base in kind.__mro__ for item in vars(base).items())
    return [name for name, member in members if isinstance(member, MemberDescriptorType)]


def _is_readable(name: str, value: Any) -> bool:
    is_data = isinstance(value, _DATA) or bool(dtypes.name_of(value))
    return not name.startswith("__") and (is_data or lookup.is_triton_global(value))
