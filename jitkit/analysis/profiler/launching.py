"""Makes the functions that stand in for a kernel's own, and observes their launches."""

import dataclasses
import weakref
from collections.abc import Callable
from typing import Any

from jitkit import _native, _profiler, modes
from jitkit.analysis.profiler import session, subjects
from jitkit.analysis.profiler.findings import Launch
from jitkit.analysis.profiler.launches import Reading, SiteReading
from jitkit.jit.abstract_calls import abstract_call
from jitkit.jit.variants import Loaded
from jitkit.model.call import Call
from jitkit.model.target import Mode
from jitkit.support.locks import delaying_forks


class _Loader:
    """Loads other variants for one kind of call. It keeps neither tensors nor the kernel alive."""

    def __init__(self, call: Call, load: Callable[[Call], Loaded]) -> None:
        self._call, self._load = abstract_call(call), weakref.WeakMethod(load)

    def __call__(self, **changes: Any) -> Loaded:
        load = self._load()
        assert load
        with delaying_forks():
            return load(dataclasses.replace(self._call, **changes))


def profiled(name: str, call: Call, loaded: Loaded, load: Callable[[Call], Loaded]) -> Any:
    """The function to launch in place of `loaded`'s. `load` is the method that made it."""
    loader = _Loader(call, load)
    if not call.mode.gpu:
        from jitkit.analysis.profiler.mirroring import Mirror

        def load_counted(**changes: Any) -> tuple[Loaded, Any]:
            on_host = loader(**changes)
            return on_host, _counted(subjects.describe(name, on_host), on_host, lambda: None)

        mirror = Mirror(name, call.device, loaded.artifact, load_counted)
        return _profiler.mirrored(loaded.function, mirror)
    plain = call.mode._replace(profiled=False)

    def load_plain() -> _native.LoadedFunction:
        return loaded.function if modes.is_frozen() else loader(mode=plain).function

    # The sanitizer and the debugger must see the whole grid in one launch.
    subject = subjects.describe(name, loaded)
    may_split = plain == Mode(gpu=plain.gpu, emulated=True) and not subject.table.has_state
    return _counted(subject, loaded, load_plain if may_split else None)


def _counted(
    subject: subjects.Subject, loaded: Loaded, load_plain: Callable[[], Any] | None
) -> Any:
    """With `load_plain`, the blocks outside the sample run afterwards in what that returns."""
    needs = loaded.artifact.needs
    may_split = load_plain is not None and not needs.spins
    observer, cluster = _Observer(subject, load_plain), needs.cluster_dims or (0, 0, 0)
    return _profiler.counted(loaded.function, subject.table, cluster, may_split, observer)


class _Observer:
    """`CountedFunction` in csrc/analysis/profiler calls these members."""

    budget = staticmethod(session.budget)

    def __init__(self, subject: subjects.Subject, load_plain: Callable[[], Any] | None) -> None:
        self._subject, self.plain = subject, load_plain

    def record(
        self,
        grid: list[int],
        block: list[int],
        shared: int,
        counted: int,
        words: list[int],
        sites: list[Any],
        *sectors: int,
    ) -> None:
        readings = [SiteReading.from_runtime(*site) for site in sites]
        reading = Reading(tuple(grid), tuple(block), shared, counted, words, readings, *sectors)
        launch = Launch(self._subject, reading)
        for report in session.reports():
            report.add(launch)
