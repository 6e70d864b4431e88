"""What all routes share, and how to find the route of one of Triton's objects."""

import functools
import itertools
import weakref
from collections.abc import Callable, Iterable, Sequence
from contextvars import ContextVar
from types import MethodType, NoneType
from typing import Any

from jitkit import _native
from jitkit.launcher.tracing import untraced
from jitkit.support.locks import ProcessLock

before_writing: ContextVar[Callable[..., None] | None] = ContextVar("before_writing", default=None)
"""If set, `JITFunction.run` first passes it the function, its kernel, the grid and the values."""

by_number: weakref.WeakValueDictionary[int, "Route"] = weakref.WeakValueDictionary()
_numbers = itertools.count()
_making_route = ProcessLock()
_kinds: dict[type, type["Route"]] = {}

Stock = list[dict[str, None] | None]
"""The keys of a dict for a library's function, and a spare dict. csrc/python/dicts.h fills it."""

RUN_KEYWORDS = ("grid", "warmup")
"""Brackets pass these to `run` as its first keywords, so heuristics and hooks see them too."""


class Route(_native.Route):
    def __init_subclass__(cls, of: type) -> None:
        _kinds[of] = cls

    def __init__(self, owner: Any) -> None:
        self.owner, self.number = owner, next(_numbers)
        self.__name__ = "run"  # `route[grid]` is a bound method, whose name Dynamo reads.
        self.in_graphs: Any = None
        """The jitkit kernel that stands for the owner in torch's graphs."""
        self._made_from: Any = None
        """What `in_graphs` was made from, in order to notice edits."""
        by_number[self.number] = self

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy of the owner gets None, and makes a route of its own."""
        return NoneType, ()


@untraced
def route_of(owner: Any) -> Any:
    route = vars(owner).get("_jitkit")
    if route is None or route.owner is not owner:  # A shallow copy has the original's route.
        with _making_route.held():
            if vars(owner).get("_jitkit") is route:  # Another thread may have been first.
                kind = next(kind for of, kind in _kinds.items() if isinstance(owner, of))
                vars(owner)["_jitkit"] = kind(owner)
    return vars(owner)["_jitkit"]


def brackets(owner: Any, grid: Any) -> Any:
    """`__getitem__` for functions and autotuners."""
    try:
        route = owner._jitkit
        if route.owner is owner:
            return route[grid]
    except AttributeError:
        pass
    return route_of(owner)[grid]


def run_method(function: Callable[..., Any], like: Callable[..., Any]) -> Any:
    """A `run` for Triton's classes, which calls `function` unless the route serves the call."""
    method = _native.RunMethod(function, before_writing)
    vars(method)["function"] = function  # torch.compile traces this in the method's place.
    return functools.update_wrapper(method, like)


def launcher_of(inner: Any) -> Callable[..., Any]:
    """What a wrapper's `self.fn.run(...)` does, as a function of a grid and then the arguments."""
    return route_of(inner) if isinstance(inner, tuple(_kinds)) else MethodType(call_run, inner)


def call_run(wrapper: Any, grid: Any, /, *args: Any, **keywords: Any) -> Any:
    return wrapper.run(*args, grid=grid, warmup=False, **keywords)


def stock_of(keys: Iterable[str]) -> Stock:
    return [dict.fromkeys(keys), None]


def stock_for_call(
    parameters: Sequence[str], positional: int, keywords: Sequence[str]
) -> Stock | None:
    """For the dict that Triton gives a heuristic or a hook. None unless each value has a key."""
    keys = dict.fromkeys([*parameters[:positional], *RUN_KEYWORDS, *keywords])
    return stock_of(keys) if len(keys) == positional + len(RUN_KEYWORDS) + len(keywords) else None
