"""Frozen dataclasses that are quick to define.

`dataclass(frozen=True)` compiles six methods for each class, which took a quarter of the time from
`import jitkit` to a first launch. Here all classes share one set of methods.
"""

import dataclasses
import functools
from dataclasses import MISSING, FrozenInstanceError
from typing import Any, TypeVar, dataclass_transform

_T = TypeVar("_T")


@dataclass_transform(frozen_default=True, field_specifiers=(dataclasses.field,))
def immutable(kind: type[_T]) -> type[_T]:
    """Like `dataclass(frozen=True)`. It refuses `field`'s `init`, `hash` and `kw_only`."""
    made: Any = kind
    made.__doc__ = made.__doc__ or made.__name__  # dataclass would work one out, slowly.
    fields = dataclasses.fields(dataclasses.dataclass(made, init=False, repr=False, eq=False))
    if not all(each.init and each.hash is None and not each.kw_only for each in fields):
        raise TypeError(f"{made.__name__} needs dataclass(frozen=True) for its fields' options.")
    names = tuple(each.name for each in fields)
    defaults = {each.name: each.default for each in fields}
    factories = {f.name: f.default_factory for f in fields if f.default_factory is not MISSING}
    required = {name for name in names if defaults[name] is MISSING} - factories.keys()
    finish = getattr(made, "__post_init__", None)

    def initialise(self: Any, /, *args: Any, **keywords: Any) -> None:
        given = dict(zip(names, args, strict=False), **keywords) if args else keywords
        object.__setattr__(self, "__dict__", state := defaults | given)
        for name, factory in factories.items():
            if name not in given:
                state[name] = factory()
        has_extra = len(given) != len(args) + len(keywords) or len(state) != len(names)
        if has_extra or not given.keys() >= required:
            raise TypeError(f"{made.__name__}() takes one value for each of: {', '.join(names)}.")
        if finish:
            finish(self)

    methods = {"__init__": initialise, "__repr__": _repr, "__eq__": _equals, "__hash__": _hash}
    for name, method in (methods | {"__setattr__": _set, "__delattr__": _delete}).items():
        if vars(made).get(name) is None:
            setattr(made, name, method)
    return kind


@functools.cache
def _compared(kind: Any) -> list[str]:
    return [each.name for each in dataclasses.fields(kind) if each.compare]


def _values(record: Any) -> tuple[Any, ...]:
    return tuple([getattr(record, name) for name in _compared(record.__class__)])


def _repr(self: Any) -> str:
    shown = (f"{f.name}={getattr(self, f.name)!r}" for f in dataclasses.fields(self) if f.repr)
    return f"{type(self).__qualname__}({', '.join(shown)})"


def _equals(self: Any, other: Any) -> Any:
    return _values(self) == _values(other) if type(other) is type(self) else NotImplemented


def _hash(self: Any) -> int:
    return hash(_values(self))


def _set(self: Any, name: str, value: Any) -> None:
    raise FrozenInstanceError(f"cannot assign to field {name!r}")


def _delete(self: Any, name: str) -> None:
    raise FrozenInstanceError(f"cannot delete field {name!r}")
