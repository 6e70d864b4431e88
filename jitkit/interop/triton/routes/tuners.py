"""The route of `triton.autotune`, which launches with the configuration that it has cached."""

import functools
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any, NamedTuple

from triton import Config
from triton.runtime import Autotuner, JITFunction

from jitkit import _native
from jitkit.errors import Error, UnsupportedError
from jitkit.interop.triton import arguments, internals
from jitkit.interop.triton.cpu_choices import CpuChoices
from jitkit.interop.triton.routes.base import (
    RUN_KEYWORDS,
    Route,
    Stock,
    launcher_of,
    route_of,
    run_method,
    stock_for_call,
    stock_of,
)
from jitkit.launcher import guards
from jitkit.launcher.guards import Group
from jitkit.launcher.tracing import untraced
from jitkit.support.locks import ProcessLock

_READ_BY_RUN = ("fn", "cache", "configs", "keys", "arg_names")


class NothingToTime(UnsupportedError):
    """An autotuner has to choose while torch traces it with tensors that have no memory."""


class TunerForm(NamedTuple):
    """One way of passing the arguments. csrc/python/wrappers.cpp reads fields by position."""

    positional: int
    keywords: tuple[str, ...]
    is_key: tuple[bool | None, ...]
    """Whether each value is a part of the key in the cache. None if not even its dtype is."""
    nargs_stock: Stock
    run_keywords: tuple[str, ...] | None
    """The keywords that `run` gets. None if a name repeats."""


class TunerFacts(NamedTuple):
    """What csrc/python/wrappers.cpp needs to know of an autotuner. It reads fields by position."""

    forms: list[TunerForm]
    make_form: Callable[[int, tuple[str, ...]], TunerForm]
    inner: Callable[..., Any]
    state: dict[str, Any]
    """The autotuner's attributes, where each launch sets `best_config`."""
    cache: dict[Any, Any]
    has_own_run: bool


class Choice(NamedTuple):
    """An autotuner's cached configuration for one kind of call. C++ reads fields by position."""

    guards: Group
    """These fail when a library edits the cache or the configuration."""
    config: Any
    names: tuple[str, ...] | None
    """The call's keywords, then the configuration's. None if Triton's Python must launch it."""
    values: tuple[Any, ...]
    """The values of the configuration's keywords."""
    hook: Callable[[dict[str, Any]], Any] | None
    hook_stock: Stock | None


def _form(is_key: dict[str, bool], positional: int, keywords: tuple[str, ...]) -> TunerForm:
    named = [*is_key][:positional]
    roles = [
        *map(is_key.get, named),
        *[None] * (positional - len(named)),
        *map(is_key.get, keywords),
    ]
    for_run = (*RUN_KEYWORDS, *keywords) if set(RUN_KEYWORDS).isdisjoint(keywords) else None
    return TunerForm(positional, keywords, tuple(roles), stock_of(named), for_run)


@functools.cache
def run_tuner(tritons: Callable[..., Any]) -> Any:
    """What replaces `Autotuner.run`, so that a subclass's `super().run(...)` is served too."""

    @untraced
    def run(tuner: Any, /, *args: Any, **keywords: Any) -> Any:
        result = tritons(tuner, *args, **keywords)
        if isinstance(tuner, Autotuner) and route_of(tuner)._guards is None:
            route_of(tuner)._guard()
        return result

    return run_method(run, tritons)


class TunerRoute(Route, of=Autotuner):
    """Triton's autotuner decides. A call skips it only if its configuration is cached."""

    def __init__(self, owner: Any) -> None:
        super().__init__(owner)
        self._lock = ProcessLock()
        self._winners: Any = None
        self._winners_made_from: Any = None
        self.stored_timings: dict[Any, list[float]] = {}
        """By configuration, while the autotuner chooses for a key that was timed in the past."""
        self.cpu_choices = CpuChoices(owner)

    def _has_own_run(self) -> bool:
        run = type(self.owner).run
        is_usual = isinstance(run, _native.RunMethod) or internals.is_tritons_own(run)
        return "run" in vars(self.owner) or not is_usual

    @untraced
    def _run_slowly(self, grid: Any, /, *args: Any, **keywords: Any) -> Any:
        # Triton keeps a call's arguments on the autotuner, so threads must take turns. The lock is
        # skipped if the library's own code runs at each launch, since that may wait for a thread.
        has_callbacks = self._has_own_run() or internals.has_launch_callbacks(self.owner)
        try:
            with (
                nullcontext() if has_callbacks else self._lock.held(),
                self.cpu_choices.noting([*args, *keywords.values()]),
                self._using_winners(args, keywords),
            ):
                result = self.owner.run(*args, grid=grid, warmup=False, **keywords)
        except NothingToTime:
            if not self.prepare_for_graphs():
                raise
            vars(self.owner).pop("best_config", None)  # The graph chooses when it runs.
            return self.in_graphs[grid](*args, **keywords)
        if not self._is_current():
            self._guard()
        return result

    def _is_plain(self) -> bool:
        """Whether the autotuner wraps a function, and chooses without the library's own code."""
        tuner = self.owner
        if self._has_own_run() or internals.has_launch_callbacks(tuner) or internals.prunes(tuner):
            return False
        return isinstance(tuner.fn, JITFunction)

    def _using_winners(self, args: Any, keywords: dict[str, Any]) -> Any:
        """A context in which tuning files and stored timings decide a plain autotuner's new key."""
        tuner, kind = self.owner, type(self.owner)
        is_subclass = kind is not Autotuner and "_is_rerouted" not in vars(kind)
        if is_subclass or not self._is_plain() or len(tuner.configs) < 2:
            return nullcontext()
        is_cached = internals.tuning_key(tuner, args, keywords) in tuner.cache
        values = [*args, *keywords.values()]
        if is_cached or tuner.fn.pre_run_hooks or arguments.are_traced(values):
            return nullcontext()
        if arguments.are_on_simulated_gpu(values):  # It neither stores winners nor reads a card's.
            return nullcontext()
        from jitkit.interop.triton.winners import AutotunerWinners

        try:
            provider = route_of(tuner.fn).current_provider()
            made_from = provider, [config.all_kwargs() for config in tuner.configs]
            if self._winners_made_from != made_from:
                self._winners = AutotunerWinners(tuner, provider)
                self._winners_made_from = made_from
        except Error:  # Triton alone tunes what jitkit cannot describe.
            return nullcontext()
        return self._winners.choosing(args, keywords, self.stored_timings)

    def prepare_for_graphs(self) -> bool:
        """Sets `in_graphs` to a kernel that jitkit's tuner tunes when the graph runs, if it can."""
        from jitkit.tuning.decorator import autotune

        tuner = self.owner
        if not self._is_plain() or not route_of(tuner.fn).prepare_for_graphs():
            return False
        base, configs = route_of(tuner.fn).in_graphs, [c.all_kwargs() for c in tuner.configs]
        tuned = {name for config in configs for name in config}
        key = [name for name in tuner.keys if name in tuner.arg_names and name not in tuned]
        if self._made_from != (base, configs, key):
            # A library's configurations need not agree: each may lay out its results its own way.
            tune = autotune(tuner.configs, key=key, compare=(), budget=len(configs))
            try:
                self.in_graphs, self._made_from = tune(base), (base, configs, key)
            except Error:  # jitkit's tuner is stricter about what a configuration may hold.
                return False
        return True

    def _guard(self) -> None:
        tuner, state = self.owner, vars(self.owner)
        lists = [state.get(name) for name in ("configs", "keys", "arg_names")]
        self._tuner = None
        self._guards = guards.group(
            *guards.entries(state, *_READ_BY_RUN, "run"),
            *guards.method(type(tuner), "run"),
            *(guards.contents(each) for each in lists if isinstance(each, list)),
        )
        if any(name not in state or hasattr(type(tuner), name) for name in _READ_BY_RUN):
            return  # A subclass computes it, so no guard would see it change.
        if type(tuner.cache) is dict and all(type(each) in (list, tuple) for each in lists):
            keys = tuner.keys if len(tuner.configs) > 1 else ()
            make_form = functools.partial(_form, {name: name in keys for name in tuner.arg_names})
            self._tuner = TunerFacts(
                [], make_form, launcher_of(tuner.fn), state, tuner.cache, self._has_own_run()
            )

    @untraced
    def _cached_choice(self, /, *args: Any, **keywords: Any) -> Choice | None:
        """Called natively for a kind of call that is new, or whose choice has been edited."""
        tuner = self.owner
        if len(tuner.configs) > 1:
            key = internals.tuning_key(tuner, args, keywords)
            config, in_cache = tuner.cache.get(key), guards.entries(tuner.cache, key)
        else:  # The route's own guards cover the list.
            config, in_cache = next(iter(tuner.configs), None), []
        if type(config) is not Config or type(config.kwargs) is not dict:
            return None
        added = config.all_kwargs()
        names, hook = (*keywords, *added), config.pre_hook
        stock = None if hook is None else stock_for_call(tuner.arg_names, len(args), names)
        is_repeated = added.keys() & {*keywords, *tuner.arg_names[: len(args)]}
        return Choice(
            guards.group(*in_cache, guards.contents(vars(config)), guards.contents(config.kwargs)),
            config,
            None if is_repeated or (hook is not None and stock is None) else names,
            tuple(added.values()),
            hook,
            stock,
        )

    @untraced
    def _launch_edited(self, config: Any, grid: Any, /, *args: Any, **keywords: Any) -> Any:
        """Called natively once a configuration's `pre_hook` has edited it, or the autotuner."""
        return self.owner.fn.run(*args, grid=grid, warmup=False, **keywords, **config.all_kwargs())

    @untraced
    def _note_new_keys(self, count: int, /, *args: Any, **keywords: Any) -> None:
        """Called natively once a subclass's `run` has added to a cache of `count` keys."""
        self.cpu_choices.note(count, [*args, *keywords.values()])
