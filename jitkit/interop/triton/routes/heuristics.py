"""The route of `triton.heuristics`, which adds the results of the library's functions to a call."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

from triton.runtime import Autotuner, Heuristics, JITFunction

from jitkit.interop.triton import internals
from jitkit.interop.triton.routes.base import (
    Route,
    Stock,
    brackets,
    call_run,
    launcher_of,
    route_of,
    stock_for_call,
)
from jitkit.launcher import guards
from jitkit.launcher.tracing import is_in_dynamo, untraced


class HeuristicsForm(NamedTuple):
    """One way of passing the arguments. csrc/python/wrappers.cpp reads fields by position."""

    positional: int
    keywords: tuple[str, ...]
    stocks: tuple[Stock | None, ...] | None
    """For each function. None if names clash, and Python must take the call."""
    passed_on: tuple[str, ...]
    """The call's keywords, then those that the heuristics add."""
    places: bytes
    """The index of each function's result among the arguments that are passed on."""


class HeuristicsFacts(NamedTuple):
    """What csrc/python/wrappers.cpp needs to know of heuristics. It reads fields by position."""

    forms: list[HeuristicsForm]
    make_form: Callable[[int, tuple[str, ...]], HeuristicsForm]
    inner: Callable[..., Any]
    rules: tuple[Callable[..., Any], ...]


def _form(
    parameters: tuple[str, ...], names: tuple[str, ...], positional: int, keywords: tuple[str, ...]
) -> HeuristicsForm:
    *seen, passed_on = (tuple(dict.fromkeys(keywords + names[:i])) for i in range(len(names) + 1))
    places = bytes(positional + passed_on.index(name) for name in names)
    stocks = tuple(stock_for_call(parameters, positional, each) for each in seen)
    clashes = stock_for_call(parameters, positional, passed_on) is None
    return HeuristicsForm(positional, keywords, None if clashes else stocks, passed_on, places)


class HeuristicsRoute(Route, of=Heuristics):
    @untraced
    def _run_slowly(self, grid: Any, /, *args: Any, **keywords: Any) -> Any:
        if not self._is_current():
            self._guard()
        return run_heuristics(self.owner, grid, *args, **keywords)

    def _guard(self) -> None:
        owner, state = self.owner, vars(self.owner)
        rules, parameters = state.get("values"), state.get("arg_names")
        self._heuristics = None
        self._guards = guards.group(
            *guards.entries(state, "fn", "values", "arg_names", "run"),
            *guards.method(type(owner), "run"),
            *(guards.contents(each) for each in (rules, parameters) if type(each) in (dict, list)),
        )
        if type(rules) is not dict or not isinstance(parameters, list | tuple):
            return
        if "fn" in state and _runs_as_usual(owner) and all(type(name) is str for name in rules):
            make_form = functools.partial(_form, tuple(parameters), tuple(rules))
            self._heuristics = HeuristicsFacts(
                [], make_form, launcher_of(owner.fn), tuple(rules.values())
            )


def heuristics_brackets(heuristics: Any, grid: Any) -> Any:
    """`__getitem__` for heuristics."""
    try:
        route = heuristics._jitkit
        if route.owner is heuristics:
            return route[grid]
    except AttributeError:
        pass
    if is_in_dynamo():  # It cannot trace the making of a route, and needs none.
        return functools.partial(run_heuristics, heuristics, grid)
    return route_of(heuristics)[grid]


def _runs_as_usual(heuristics: Any) -> bool:
    return type(heuristics).run is internals.HEURISTICS_RUN and "run" not in heuristics.__dict__


def run_heuristics(heuristics: Any, grid: Any, /, *args: Any, **keywords: Any) -> Any:
    """A launch in Python, which torch.compile can trace."""
    inner = heuristics.fn
    if not _runs_as_usual(heuristics) or not isinstance(
        inner, JITFunction | Autotuner | Heuristics
    ):
        return call_run(heuristics, grid, *args, **keywords)
    named = dict(zip(heuristics.arg_names, args, strict=False), grid=grid, warmup=False)
    for name, rule in heuristics.values.items():
        keywords[name] = rule({**named, **keywords})
    if isinstance(inner, Heuristics):
        return run_heuristics(inner, grid, *args, **keywords)
    return brackets(inner, grid)(*args, **keywords)
