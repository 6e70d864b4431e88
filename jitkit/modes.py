"""Switches for the whole process: which mode a device's variants have, and `jk.frozen`."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from jitkit import _native
from jitkit.model.target import CPU, CUDA, PLAIN, Mode
from jitkit.support.locks import ProcessLock

numbered = [PLAIN]
"""Each mode that has been used. The launcher knows a mode by its index here."""

_on_host = {CPU: ("cpu", PLAIN)}
"""The name and own mode of each type of device whose kernels the CPU runs."""
_switches: dict[object, dict[str, Any]] = {}
"""The fields that each open context sets, oldest first."""
_switching = ProcessLock()

_freezes: set[object] = set()
"""A token for each open `frozen` context."""
_is_trying = ContextVar("is_trying", default=False)
_wants_full_builds = ContextVar("wants_full_builds", default=False)

after_switch: list[Callable[[], None]] = []
"""Functions to call whenever the mode of a type of device may have changed."""
before_freeze: list[Callable[[], None]] = []
"""Functions to call while compiling is still allowed."""
after_thaw: list[Callable[[], None]] = []
"""Functions to call once nothing is frozen any more."""
after_new_gpu: list[Callable[[str, str], None]] = []
"""Functions to call with the old and the new model, when the CPU device stands in for another."""


def describe_device(device_type: int, name: str, mode: Mode | None) -> None:
    """Names a type of device. It has a `mode` of its own only if the CPU runs its kernels."""
    if mode is None:
        return _native.describe_device_type(device_type, name, False, False, 0)
    with _switching.held():
        _on_host[device_type] = name, mode
        _apply()


@contextmanager
def switched(**fields: Any) -> Iterator[None]:
    """Sets fields of `Mode` for all launches that the CPU runs, in any thread, while it is open.

    Contexts may be left in any order. Of two that set one field, the later one holds.
    """
    PLAIN._replace(**fields)  # A misspelt field must raise before anything has changed.
    context = object()
    try:
        with _switching.held():
            _switch(_switches | {context: fields})
        yield
    finally:
        if not sys.is_finalizing():  # `jitkit run` leaves its contexts open until then.
            with _switching.held():
                _switch({other: each for other, each in _switches.items() if other is not context})


def _switch(switches: dict[object, dict[str, Any]]) -> None:
    global _switches
    old, _switches = current().gpu, switches
    _apply()
    for callback in after_new_gpu if current().gpu != old else ():
        callback(old, current().gpu)


@contextmanager
def unchanging(device_type: int = CPU) -> Iterator[Mode]:
    """Yields the current mode, and keeps other threads from switching it meanwhile."""
    with _switching.held():
        yield current(device_type)


def of(device_type: int) -> Mode:
    """The mode that a type of device has of its own, whatever contexts are open."""
    return _on_host.get(device_type, ("", PLAIN))[1]


def simulated_gpu(device_type: int = CUDA) -> str:
    """The model of GPU that is simulated as that type of device, or "" if none is."""
    return of(device_type).gpu


def current(device_type: int = CPU) -> Mode:
    """The mode that a launch on that type of device would get now."""
    mode = of(device_type)
    if device_type in _on_host:
        for fields in _switches.values():
            mode = mode._replace(**fields)
    elif device_type == CUDA:  # The profiler also counts a real GPU's launches, on host copies.
        mode = mode._replace(profiled=current(CPU).profiled)
    return mode


def interpreted(mode: Mode, device_type: int = CPU) -> Mode:
    """With TRITON_INTERPRET set, a kernel that the CPU runs is debugged."""
    if device_type not in _on_host:
        return mode
    is_set = os.environ.get("TRITON_INTERPRET", "").lower() in ("1", "true", "on", "y", "yes")
    return mode._replace(debugged=True) if is_set else mode


def _apply() -> None:
    for device_type, (name, _) in ({CUDA: ("cuda", PLAIN)} | _on_host).items():
        mode = current(device_type)
        if mode not in numbered:
            numbered.append(mode)
        on_host, number = device_type in _on_host, numbered.index(mode)
        needs_layouts = mode.checked if on_host else mode.profiled
        _native.describe_device_type(device_type, name, on_host, needs_layouts, number)
    for function in after_switch:
        function()


@contextmanager
def trying() -> Iterator[None]:
    """Marks this thread's launches as a tuner's trials, which are no part of the program's work."""
    token = _is_trying.set(True)
    try:
        with full_builds():
            yield
    finally:
        _is_trying.reset(token)


def is_trying() -> bool:
    return _is_trying.get()


@contextmanager
def full_builds() -> Iterator[None]:
    """Keeps launches on the CPU from running quick builds, even those that are loaded already."""
    token = _wants_full_builds.set(True)
    _native.cpu_want_full_builds(1)
    try:
        yield
    finally:
        _native.cpu_want_full_builds(-1)
        _wants_full_builds.reset(token)


def wants_full_builds() -> bool:
    return _wants_full_builds.get()


@contextmanager
def frozen() -> Iterator[None]:
    """A context, for the whole process, in which any compile or timing raises."""
    for function in () if _freezes else before_freeze:
        function()
    context = object()
    _freezes.add(context)
    try:
        yield
    finally:
        _freezes.remove(context)
        while after_thaw and not _freezes:
            after_thaw.pop()()


def is_frozen() -> bool:
    return bool(_freezes)
