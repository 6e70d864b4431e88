"""jitkit's clock for Triton's autotuner. It times twins once, and notices a busy machine."""

import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import ExitStack
from typing import Any

from jitkit import modes
from jitkit.errors import CompileError, LaunchError
from jitkit.interop.triton import arguments, routes
from jitkit.interop.triton.compiled import Compiled
from jitkit.model.target import Device
from jitkit.support import counters
from jitkit.support.log import logger
from jitkit.tuning import contention, hardware, timing, twins
from jitkit.tuning.buffers import Buffers
from jitkit.tuning.crosscheck import tensors_in
from jitkit.tuning.untimed import UNTIMED


class Round:
    """The configurations that an autotuner is about to time, for one key."""

    def __init__(self, tuner: Any, configs: list[Any], device: Device) -> None:
        self.configs, self.device, self._function = configs, device, tuner.base_fn
        self.config: Any = None
        """The configuration that is being timed."""
        self.timed: list[Any] = []
        """Those that have run, without their twins. One that a subclass prunes must never run."""
        self._timings: dict[Any, list[float]] = {}
        """By configuration. Twins and the autotuner share a list, so that all see a new timing."""
        self._firsts: dict[Hashable, Any] = {}
        self._twins: set[Any] = set()
        self._drowned: set[Any] = set()

    @property
    def is_drowned(self) -> bool:
        return bool(self._drowned)

    def note(self, config: Any, timings: Any) -> None:
        has_run = not isinstance(timings, list) or math.inf not in timings
        if has_run and config not in self._twins:
            self.timed.append(config)

    def settle(self, bench: Callable[[Any], Any]) -> None:
        """Has `bench` time the drowned configurations again, before the autotuner compares them."""

        def retime(config: Any) -> bool:
            bench(config)
            return config not in self._drowned

        def drowned() -> list[Any]:
            return sorted(self._drowned, key=self._timings.__getitem__)

        if not contention.settle(drowned, retime):
            contention.warn_once(self._function.__name__)
        self._firsts.clear()

    def time(self, call: Callable[[], Any], quantiles: Sequence[float]) -> list[float]:
        """Times a call in milliseconds, and restores the tensors that the kernel writes."""
        try:
            with _Trial(self._function) as trial:
                trial.watch(call)
                if trial.is_emulated:  # The first that fits wins, as on a simulated GPU.
                    return [UNTIMED] * len(quantiles)
                return self._measure(trial, call, quantiles)
        except (CompileError, LaunchError) as error:
            logger.info("a configuration of Triton's autotuner is left out: %s", error)
            return [math.inf] * len(quantiles)

    def _measure(
        self, trial: "_Trial", call: Callable[[], Any], quantiles: Sequence[float]
    ) -> list[float]:
        config = self.config
        if config is not None and trial.launches:
            key = config.pre_hook, tuple(quantiles), *trial.launches
            first = self._firsts.setdefault(key, config)
            if first is not config and first in self._timings:
                self._twins.add(config)
                return self._timings[first]
        others = (times[0] for each, times in self._timings.items() if each is not config)
        trial.restore()
        with timing.clock_for(call) as (clock, _):
            result, is_drowned = contention.measure(
                clock, call, trial.restore, trial.blocks, min(others, default=math.inf) / 1000
            )
        counters.count("measurements")
        milliseconds = [1000 * result.quantile(fraction) for fraction in quantiles]
        if config is None:
            return milliseconds
        shared = self._timings.setdefault(config, milliseconds)
        shared[:] = min(shared, milliseconds) if is_drowned else milliseconds
        (self._drowned.add if is_drowned else self._drowned.discard)(config)
        return shared


class _Trial(ExitStack):
    """Sees what one configuration launches, and restores the written tensors when it ends."""

    _buffers: Buffers | None = None
    _is_known = False
    is_emulated = False

    def __init__(self, function: Any) -> None:
        super().__init__()
        self._function = function
        self.launches: list[Hashable] = []
        """What is launched once hooks and heuristics have run, or nothing if that is not known."""
        self.blocks = 0

    def watch(self, call: Callable[[], Any]) -> None:
        token = routes.before_writing.set(self._see)
        try:
            call()
        finally:
            routes.before_writing.reset(token)
        if not self._is_known:
            self.launches.clear()

    def restore(self) -> None:
        if self._buffers:
            self._buffers.restore()

    def _see(self, function: Any, compiled: Any, grid: Any, values: Mapping[str, Any]) -> None:
        written = routes.route_of(function).provider.written
        self._save({name: value for name, value in values.items() if name in written})
        sizes = twins.grid_key(grid(dict(values)) if callable(grid) else grid)
        self.blocks = max(self.blocks, math.prod(sizes))
        if not isinstance(compiled, Compiled):  # Triton has compiled it, and may launch it too.
            self.launches.append(object())
            return
        self._is_known |= function.fn is self._function
        passed = [value for name, value in values.items() if name not in compiled._variant.fixed]
        binary = twins.binary_key(compiled._artifact)
        self.launches.append((binary, sizes, twins.argument_key(passed)))

    def _save(self, values: Mapping[str, Any]) -> None:
        device = arguments.device_of(values.values())
        self.is_emulated = modes.current(device.type).emulated
        for name, value in values.items():
            for leaf, view in tensors_in(name, value):
                if not self._buffers:
                    place = self.enter_context(hardware.using(device, arguments.stream_of(device)))
                    self._buffers = Buffers(place)
                    self.callback(place.wait)
                    self.callback(self.restore)
                self._buffers.protect(leaf, view)
