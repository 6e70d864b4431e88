"""The CPU device: loads kernels that were compiled to native code for this machine's processor."""

from collections.abc import Callable
from dataclasses import dataclass, field

from jitkit import _native
from jitkit.devices.cpu import machine
from jitkit.devices.cpu.loader import LoadedObject
from jitkit.launcher import callbacks
from jitkit.launcher.tracing import untraced
from jitkit.model.artifact import Artifact
from jitkit.model.target import Mode, Target
from jitkit.support.locks import delaying_forks


def current() -> int:
    return 0


def target(number: int) -> Target:
    return Target("cpu", "cpu")


def model(number: int) -> str:
    return f"CPU {machine.host().cpu}"


def load(number: int, artifact: Artifact) -> _native.LoadedFunction:
    return _function(artifact, LoadedObject(artifact.binary, _helpers(artifact.mode)), None)


def load_quick(
    artifact: Artifact, fetch_full: Callable[[], Artifact | None], patience: float, cost: float
) -> _native.LoadedFunction:
    """Loads a quick build. `csrc/drivers/cpu/promotion.h` explains the times, here in seconds."""
    assert artifact.quick
    helpers = _helpers(artifact.mode)
    code = LoadedObject(artifact.binary, helpers, artifact.quick.variables)
    promotion = _Promotion(
        fetch_full, helpers | code.variables, patience, cost, artifact.quick.has_atomics
    )
    return _function(artifact, code, promotion)


@dataclass
class _Promotion:
    """`csrc/python/drivers.cpp` reads the fields that `promotion.h` has, and calls `build`."""

    fetch_full: Callable[[], Artifact | None]
    imports: dict[str, int]
    patience: float
    cost: float
    has_atomics: bool
    loaded: list[LoadedObject] = field(default_factory=list)
    """Threads that ask at once may each add one, and any of them may then be running."""

    @untraced
    def build(self) -> int:
        """Returns the full build's entry, or zero if it cannot be had just now."""
        if not self.loaded and (full := self.fetch_full()):
            with delaying_forks():
                self.loaded.append(LoadedObject(full.binary, self.imports))
        return self.loaded[0].entry if self.loaded else 0


def _helpers(mode: Mode) -> dict[str, int]:
    helpers = _native.cpu_helpers()
    if mode.debugged:
        helpers |= callbacks.debugger_helpers()
    if mode.profiled:
        from jitkit import _profiler

        helpers |= _profiler.helpers()
    if mode.checked:
        from jitkit import _sanitizer

        helpers |= _sanitizer.helpers()
    return helpers


def _function(
    artifact: Artifact, code: LoadedObject, promotion: _Promotion | None
) -> _native.LoadedFunction:
    shared_limit = 0
    if artifact.mode.gpu:
        from jitkit.model import gpu_models

        shared_limit = gpu_models.find(artifact.mode.gpu).architecture.shared_per_block
    if not artifact.mode.checked:
        return _native.cpu_load(code.entry, code, artifact, shared_limit, 0, promotion)
    from jitkit import _sanitizer

    supervisor = _sanitizer.entry()
    function = _native.cpu_load(code.entry, code, artifact, shared_limit, supervisor, promotion)
    return _sanitizer.wrap(function)


def synchronize(number: int | None) -> None:
    """Does nothing, because a launch on the CPU has finished by the time it returns."""
