"""Takes `kernel[grid](...)` to a launch, for Triton's functions, autotuners and heuristics.

Each `JITFunction` and `Autotuner` owns a route. While the route's guards hold,
csrc/python/routes.cpp serves calls without Python. Any other call comes to `_run_slowly`, which
follows Triton's own runtime.
"""

import functools
import inspect
import itertools
import weakref
from collections.abc import Callable
from contextlib import nullcontext
from contextvars import ContextVar
from types import MethodType, NoneType
from typing import Any, NamedTuple

from triton import Config
from triton.runtime import Autotuner, Heuristics, JITFunction

from jitkit import _native
from jitkit.errors import Error, UnsupportedError, naming
from jitkit.interop.triton import arguments, errors, internals
from jitkit.interop.triton.cpu_choices import CpuChoices
from jitkit.interop.triton.provider import FunctionProvider, Skipped, jit_arguments
from jitkit.jit.provider import Jit
from jitkit.kernels import Kernel
from jitkit.languages.triton import internals as language
from jitkit.launcher import guards
from jitkit.launcher.guards import Group
from jitkit.launcher.tracing import untraced
from jitkit.model.signature import Presets
from jitkit.support.locks import ProcessLock

before_writing: ContextVar[Callable[..., None] | None] = ContextVar("before_writing", default=None)
"""If set, `JITFunction.run` first passes it the function, its kernel, the grid and the values."""

by_number: weakref.WeakValueDictionary[int, "Route"] = weakref.WeakValueDictionary()
_numbers = itertools.count()
_making_route = ProcessLock()
_SKIPPED = object()


class NothingToTime(UnsupportedError):
    """An autotuner has to choose while torch traces it with tensors that have no memory."""


class Route(_native.Route):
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
                kind = FunctionRoute if isinstance(owner, JITFunction) else TunerRoute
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


def run_function(function: Any, /, *args: Any, grid: Any, warmup: bool, **keywords: Any) -> Any:
    """`JITFunction.run`."""
    return route_of(function).run(grid, warmup, args, keywords)


class FunctionRoute(Route):
    provider: FunctionProvider | None = None
    """The native `_provider` is the same one, but is set only while launches need no Python."""
    _is_handed_back = False
    """Whether Triton's own runtime takes all launches on a GPU, as jitkit could not serve one."""

    @property
    def _is_plain(self) -> bool:
        """Whether a launch calls none of the library's code, and needs only its arguments."""
        function, provider = self.owner, self.provider
        hooks = function.pre_run_hooks or internals.has_launch_hooks() or internals.has_jit_hooks()
        if hooks or self._is_handed_back or self._has_own_run():
            return False
        return not (provider and (provider.shadowed_options or provider.needs_scratch))

    def prepare_for_graphs(self) -> bool:
        """Sets `in_graphs`, or returns False if only an eager launch can do as Triton does."""
        function = self.owner
        if not self._is_plain or language.option_names() & set(function.arg_names):
            return False
        if self._made_from != function.src:
            self.in_graphs, self._made_from = Kernel(Jit(*jit_arguments(function))), function.src
        return True

    def _has_own_run(self) -> bool:
        run = type(self.owner).run
        return "run" in vars(self.owner) or run not in (run_function, internals.FUNCTION_RUN)

    @untraced
    def _run_slowly(self, grid: Any, /, *args: Any, **keywords: Any) -> Any:
        if self._has_own_run():
            return self.owner.run(*args, grid=grid, warmup=False, **keywords)
        return self.run(grid, False, args, keywords)

    @untraced
    def run(self, grid: Any, warmup: bool, args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        function, values = self.owner, (*args, *keywords.values())
        if self._goes_to_triton(values):
            call = keywords | {"grid": grid, "warmup": warmup}
            return internals.run_in_triton(function, args, call, with_hooks=True)
        for hook in function.pre_run_hooks:
            hook(*args, **internals.with_knobs(function, keywords))
        try:
            provider = self.current_provider()
            if warmup:
                with naming(provider.signature.title):
                    return provider.warm_up(arguments.device_of(values), args, keywords)
        except Error as error:
            result = self._retry_or_raise(error, args, keywords | {"grid": grid, "warmup": warmup})
        else:
            result = self._launch_with_hooks(provider, grid, args, keywords)
            self._provider = provider if self._is_plain else None
        return None if result is _SKIPPED else result

    def _goes_to_triton(self, values: tuple[Any, ...]) -> bool:
        if self._needs_tritons_launcher():
            return arguments.is_gpu(arguments.device_of(values))
        return arguments.are_on_simulated_gpu(values) and not arguments.are_traced(values)

    def _needs_tritons_launcher(self) -> bool:
        if self._is_handed_back or internals.has_launch_hooks():
            return True
        return bool(self.provider and self.provider.needs_scratch and internals.has_allocator())

    def current_provider(self) -> FunctionProvider:
        function, provider = self.owner, self.provider
        if provider and self._is_current():
            return provider
        if provider and provider.source is function.src:
            provider.forget()  # A knob may have changed what is to be compiled.
        else:
            if provider:
                provider.drop_compiled()
            provider = self.provider = FunctionProvider(function)
        self._provider = None
        self._guards = internals.launch_guards(function)
        return provider

    def _launch_with_hooks(
        self, provider: FunctionProvider, grid: Any, args: tuple[Any, ...], keywords: dict[str, Any]
    ) -> Any:
        def launch(grid: Any) -> Any:
            return self._launch(provider, grid, provider.presets(keywords), *args, **keywords)

        save, has_hooks = before_writing.get(), internals.has_launch_hooks()
        if not (save or has_hooks or internals.has_jit_hooks()):
            return launch(grid)
        compiled = launch((0,))  # An empty grid compiles the kernel, and runs nothing.
        if compiled is _SKIPPED:
            return compiled
        if compiled is None:  # torch is tracing, so nothing runs that a hook should see.
            return launch(grid)
        bound = inspect.signature(self.owner.fn).bind(
            *args, **{name: keywords[name] for name in self.owner.arg_names if name in keywords}
        )
        bound.apply_defaults()
        if save:
            save(self.owner, compiled, grid, bound.arguments)
        if not has_hooks:
            return launch(grid)
        sizes = grid(dict(bound.arguments)) if callable(grid) else grid
        metadata = internals.launch_metadata(self.owner, compiled, sizes, bound.arguments)
        with internals.calling_launch_hooks(metadata):
            return launch(sizes)

    @untraced
    def _recover(self, error: BaseException, grid: Any, /, *args: Any, **keywords: Any) -> Any:
        """Called natively with whatever a launch has raised."""
        self._provider = self._provider if self._is_plain else None
        if not isinstance(error, Error):
            raise error
        return self._retry_or_raise(error, args, keywords | {"grid": grid, "warmup": False})

    def _retry_or_raise(self, error: Error, args: tuple[Any, ...], call: dict[str, Any]) -> Any:
        """On a GPU, a kernel that jitkit does not support goes to Triton's own runtime."""
        if isinstance(error, Skipped):
            return _SKIPPED
        theirs = error.__cause__
        values = (*args, *call.values())
        if isinstance(error, UnsupportedError) and arguments.is_gpu(arguments.device_of(values)):
            try:
                compiled = internals.run_in_triton(self.owner, args, call, with_hooks=False)
            except Exception as failure:
                theirs = failure
            else:
                self._is_handed_back, self._provider = True, None
                return compiled
        raise errors.as_both(error, theirs)


class TunerFacts(NamedTuple):
    """What csrc/python/routes.cpp needs to know of an autotuner. It reads fields by position."""

    state: dict[str, Any]
    """The autotuner's attributes, where each launch sets `best_config`."""
    is_key_by_position: tuple[bool, ...]
    """Whether each parameter's value is a part of the key in the autotuner's cache."""
    is_key_by_name: dict[str, bool]
    inner: Callable[..., Any]
    """Launches what the autotuner wraps, given a grid and then the arguments."""


class Choice(NamedTuple):
    """An autotuner's cached configuration for one kind of call. C++ reads fields by position."""

    guards: Group
    """These fail when a library edits the cache or the configuration."""
    config: Any
    names: tuple[str, ...] | None
    """The call's keywords, then the configuration's. None if Triton's Python must launch it."""
    values: tuple[Any, ...]
    """The values of the configuration's keywords."""
    presets: Presets | None
    """The configuration as the function's provider takes it, if the autotuner wraps a function."""


class TunerRoute(Route):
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
        return "run" in vars(self.owner) or not internals.is_tritons_own(type(self.owner).run)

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
        tuner = self.owner
        lists = (tuner.configs, tuner.keys, tuner.arg_names)
        self._tuner = None
        self._guards = guards.group(
            *guards.entries(vars(tuner), "fn", "cache", "configs", "keys", "arg_names", "run"),
            *guards.method(type(tuner), "run"),
            *(guards.contents(each) for each in lists if isinstance(each, list)),
        )
        is_plain = type(tuner.cache) is dict and all(type(each) in (list, tuple) for each in lists)
        if is_plain and not self._has_own_run():
            keys = tuner.keys if len(tuner.configs) > 1 else ()
            is_key = {name: name in keys for name in tuner.arg_names}
            by_position = tuple(is_key.values())
            self._tuner = TunerFacts(vars(tuner), by_position, is_key, _launcher_of(tuner.fn))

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
        is_repeated = added.keys() & {*keywords, *tuner.arg_names[: len(args)]}
        provider = isinstance(tuner.fn, JITFunction) and route_of(tuner.fn).provider
        return Choice(
            guards.group(*in_cache, guards.contents(vars(config)), guards.contents(config.kwargs)),
            config,
            None if config.pre_hook is not None or is_repeated else (*keywords, *added),
            tuple(added.values()),
            provider.signature.presets(added, shadowed=True) if provider else None,
        )


def _launcher_of(inner: Any) -> Callable[..., Any]:
    """What a wrapper's `self.fn.run(...)` does, as a function of a grid and then the arguments."""
    if isinstance(inner, JITFunction | Autotuner):
        return route_of(inner)  # type: ignore[no-any-return]
    return MethodType(_run_heuristics if isinstance(inner, Heuristics) else _run_other, inner)


def heuristics_brackets(heuristics: Any, grid: Any) -> Callable[..., Any]:
    return functools.partial(_run_heuristics, heuristics, grid)


def _run_other(wrapper: Any, grid: Any, /, *args: Any, **keywords: Any) -> Any:
    return wrapper.run(*args, grid=grid, warmup=False, **keywords)


def _run_heuristics(heuristics: Any, grid: Any, /, *args: Any, **keywords: Any) -> Any:
    inner = heuristics.fn
    is_plain = type(heuristics).run is internals.HEURISTICS_RUN and "run" not in heuristics.__dict__
    if not is_plain or not isinstance(inner, JITFunction | Autotuner | Heuristics):
        return _run_other(heuristics, grid, *args, **keywords)
    named = dict(zip(heuristics.arg_names, args, strict=False), grid=grid, warmup=False)
    for name, rule in heuristics.values.items():
        keywords[name] = rule({**named, **keywords})
    if isinstance(inner, Heuristics):
        return _run_heuristics(inner, grid, *args, **keywords)
    return brackets(inner, grid)(*args, **keywords)
