"""Puts jitkit's methods on Triton's classes: for the whole process, or for copies of one kernel."""

import copy
import functools
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from triton.runtime import Autotuner, Heuristics, JITFunction

from jitkit.errors import UnsupportedError
from jitkit.interop.triton import arguments, internals, routes, tracing, tuning
from jitkit.languages.triton import internals as language
from jitkit.support.imports import when_imported

_lock = threading.Lock()
_users = 0
_undo = ExitStack()
_WRAP_TRITON = "torch._higher_order_ops.triton_kernel_wrap"


def _preload(function: Any, specialization_data: str) -> Any:
    if not arguments.is_gpu(arguments.device_of(())):
        raise UnsupportedError("preload() needs a GPU. Use warmup() with the call's arguments.")
    return internals.PRELOAD(function, specialization_data)


def _computed(name: str, getter: Any) -> property:
    """A property that can still be set and deleted, in the instance's own dict."""

    def setter(owner: Any, value: Any) -> None:
        vars(owner)[name] = value

    return property(getter, setter, lambda owner: vars(owner).pop(name, None))


_REPLACEMENTS: dict[type, dict[str, Any]] = {
    JITFunction: {"__getitem__": routes.brackets, "run": routes.run_function, "preload": _preload},
    Heuristics: {"__getitem__": routes.heuristics_brackets},
    Autotuner: {
        "__getitem__": routes.brackets,
        "_bench": tuning.bench_config,
        "prune_configs": tuning.prune_configs,
        "check_disk_cache": tuning.check_disk_cache,
        "do_bench": _computed("do_bench", tuning.benchmarker),
        "best_config": _computed("best_config", tracing.best_config),
    },
}
tracing.install()


@contextmanager
def patch_triton() -> Iterator[None]:
    """A context, for the whole process, in which Triton's launches go through jitkit."""
    global _users
    with _lock:
        if not _users:
            _replace_all()
        _users += 1
    try:
        yield
    finally:
        with _lock:
            _users -= 1
            if not _users:
                _undo.close()


def stop_autotuners_timing() -> None:
    """Gives Triton's autotuner the methods for a simulated GPU, for good, beneath any patch."""
    from jitkit.interop.triton import untimed_tuning

    with _lock:
        _undo.close()
        Autotuner._bench = untimed_tuning.bench_config
        Autotuner.check_disk_cache = untimed_tuning.check_disk_cache
        if _users:
            _replace_all()


@functools.cache
def _watch_for_wrap_triton() -> None:
    def adapt() -> None:
        from jitkit.interop.torch.internals import wrapped_triton

        wrapped_triton.launch_plainly_off_the_gpu(sys.modules[_WRAP_TRITON], lambda: _users > 0)

    when_imported(_WRAP_TRITON, adapt)


def _replace_all() -> None:
    _watch_for_wrap_triton()
    for owner, members in _REPLACEMENTS.items():
        for name, replacement in members.items():
            _replace(owner, name, replacement)
    # Another tool's `Autotuner.run` stays, whether it comes before the patch or during it.
    if internals.is_tritons_own(tritons := Autotuner.run):
        Autotuner.run = routes.run_tuner(tritons)
        _undo.callback(_restore_tuners_run, tritons)


def _restore_tuners_run(tritons: Any) -> None:
    if Autotuner.run is routes.run_tuner(tritons):
        Autotuner.run = tritons


def _replace(owner: type, name: str, replacement: object) -> None:
    if name in vars(owner):
        _undo.callback(setattr, owner, name, vars(owner)[name])
    else:
        _undo.callback(delattr, owner, name)
    setattr(owner, name, replacement)


def rerouted(kernel: Any) -> Any:
    """A copy of a function and its autotuners and heuristics, which launches with jitkit."""
    is_function = language.is_jit(kernel)
    if is_function and not isinstance(kernel, JITFunction):  # TRITON_INTERPRET is set.
        kernel = language.jit(kernel, {})
    duplicate = copy.copy(kernel)
    if not getattr(type(kernel), "_is_rerouted", False):
        duplicate.__class__ = _rerouted_class(type(kernel))  # type: ignore[arg-type]
    if is_function:
        internals.start_own_caches(duplicate)
    else:
        duplicate.fn = rerouted(kernel.fn)
    if isinstance(duplicate, JITFunction | Autotuner | Heuristics):
        routes.route_of(duplicate)  # torch.compile cannot trace the making of a route.
    return duplicate


@functools.cache
def _rerouted_class(kind: type) -> type:
    """A class with jitkit's methods. A library's subclass still overrides them, as when patched."""
    base = next((each for each in _REPLACEMENTS if issubclass(kind, each)), None)
    if base is None:
        return kind
    if kind is base:
        return type(kind.__name__, (base,), _REPLACEMENTS[base] | {"_is_rerouted": True})
    return type(kind.__name__, (kind, _rerouted_class(base)), {})
