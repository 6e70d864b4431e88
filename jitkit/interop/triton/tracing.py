"""Lets torch.compile trace a launch of another library's kernel. Eager calls never come here.

A plain function or autotuner enters the graph as a jitkit kernel. Other kernels break the graph.
Dynamo traces the functions here, except the ones marked `_runs_while_compiling`.
"""

import functools
import sys
from collections.abc import Callable
from typing import Any, TypeVar

from jitkit import _native
from jitkit.errors import UnsupportedError
from jitkit.interop.torch import traced
from jitkit.interop.triton import routes

_F = TypeVar("_F", bound=Callable[..., Any])


def _runs_while_compiling(function: _F) -> _F:
    """`torch.compiler.assume_constant_result`, without importing torch."""
    vars(function)["_dynamo_marked_constant"] = True
    return function


# The unused third parameter keeps CPython from calling this directly in place of the native slot.
def _brackets(route: routes.Route, grid: Any, _: None = None) -> Callable[..., Any]:
    return functools.partial(_launch, route, grid)


def _heuristics_brackets(route: routes.Route, grid: Any, _: None = None) -> Callable[..., Any]:
    return functools.partial(routes.run_heuristics, route.owner, grid)


def _bind_run(method: Any, owner: Any, kind: Any = None) -> Any:
    """Dynamo would call a native method without its object."""
    return method.function if owner is None else functools.partial(method.function, owner)


def _launch(route: Any, grid: Any, /, *args: Any, **keywords: Any) -> Any:
    if not traced.is_compiling():  # Dynamo has given up on this frame.
        return route(grid, *args, **keywords)
    if _prepare(route.number):
        return route.in_graphs[grid](*args, **keywords)
    return route.outside_graphs(route, grid, args, keywords)


def _launch_eagerly(route: Any, grid: Any, args: Any, keywords: dict[str, Any]) -> Any:
    return route(grid, *args, **keywords)


@_runs_while_compiling
def _prepare(number: int) -> bool:
    """Sets the attributes that `_launch` reads. Returns whether the launch can enter the graph."""
    route: Any = routes.by_number[number]
    if not hasattr(route, "outside_graphs"):
        route.outside_graphs = sys.modules["torch"].compiler.disable(_launch_eagerly)
    return bool(route.prepare_for_graphs())


def best_config(tuner: Any) -> Any:
    """Reads the autotuner's `best_config`, which a launch inside a graph cannot keep current."""
    if traced.is_compiling() and hasattr(tuner, "_jitkit") and _is_in_graphs(tuner._jitkit.number):
        return tuner.configs[0]
    if "best_config" not in tuner.__dict__:
        raise AttributeError("an autotuner has no best_config before a launch with real tensors.")
    return tuner.__dict__["best_config"]


@_runs_while_compiling
def _is_in_graphs(number: int) -> bool:
    route = routes.by_number[number]
    if route.in_graphs and len(route.owner.configs) > 1:
        raise UnsupportedError(
            f"the best_config of {route.owner.base_fn.__name__} is not known while torch.compile "
            "traces its launch. Decorate the function that reads it with torch.compiler.disable."
        )
    return bool(route.in_graphs)


def install() -> None:
    for kind in (routes.FunctionRoute, routes.TunerRoute):
        _native.shadow(kind, "__getitem__", _brackets)
    _native.shadow(routes.HeuristicsRoute, "__getitem__", _heuristics_brackets)
    _native.shadow(_native.RunMethod, "__get__", _bind_run)
