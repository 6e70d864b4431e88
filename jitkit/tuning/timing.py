"""`jk.bench`, and the rule by which it and the tuner decide that they have sampled enough."""

import math
import statistics
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from jitkit import _native, devices, modes
from jitkit.errors import ArgumentError, Error
from jitkit.launcher import callbacks
from jitkit.model.target import CPU, CUDA, HIP, Device
from jitkit.support import counters
from jitkit.tuning import hardware
from jitkit.tuning.hardware import Action, Hardware

TINY = 20e-6  # Below this many seconds, the timer's own cost matters.
_STEADY = 0.01  # Sampling stops at this relative standard error of the median.
_CLEAR_LOSS = 1.5  # Sampling also stops if every sample is this many times the time to beat.


@dataclass(frozen=True)
class Timing:
    """The measured times of a callable, in seconds per call."""

    samples: tuple[float, ...] = field(repr=False)
    method: str

    @property
    def median(self) -> float:
        return statistics.median(self.samples)

    def quantile(self, fraction: float) -> float:
        return float(np.quantile(self.samples, fraction))

    def __str__(self) -> str:
        low, high = (show_seconds(self.quantile(q)) for q in (0.2, 0.8))
        return f"{show_seconds(self.median)} ({low} to {high}, {len(self.samples)} samples)"


def show_seconds(seconds: float) -> str:
    for unit, scale in (("ns", 1e-9), ("us", 1e-6), ("ms", 1e-3)):
        if seconds < 999.5 * scale:
            return f"{seconds / scale:.3g} {unit}"
    return f"{seconds:.3g} s"


def sample(take: Callable[[], float], limit: float, to_beat: float = math.inf) -> list[float]:
    """Samples until the median is steady, `limit` seconds pass, or `to_beat` is out of reach."""
    deadline, samples, next_check = time.perf_counter() + limit, [take()], 10
    while len(samples) < 3 or time.perf_counter() < deadline:
        samples.append(take())
        if is_clear_loss(samples, to_beat):
            break
        if len(samples) == next_check:
            next_check += next_check // 2
            low, middle, high = statistics.quantiles(samples)
            # For normal noise, this is the median's standard error.
            if 0.93 * (high - low) / math.sqrt(len(samples)) <= _STEADY * middle:
                break
    return samples


def is_clear_loss(samples: Iterable[float], to_beat: float) -> bool:
    return min(samples) > _CLEAR_LOSS * to_beat


@modes.full_builds()
def bench(
    fn: Callable[[], Any],
    *,
    device: Any = None,
    setup: Callable[[], Any] | None = None,
    warmup: float = 0.025,
    limit: float = 0.5,
    graph: bool | None = None,
) -> Timing:
    """Times `fn()` after `warmup` seconds, until the median is steady or for `limit` seconds.

    `setup()` runs untimed before each call. On a GPU, `graph` chooses between events around one
    call with the L2 cache flushed, and replaying a graph of calls, the default for tiny kernels.
    """
    if graph and setup:
        raise ArgumentError("a graph has no untimed part. Leave out graph= or setup=.")
    prepare = setup or (lambda: None)
    prepare()
    with clock_for(fn, device) as (clock, stream), ExitStack() as cleanup:

        def once() -> float:
            prepare()
            return clock.time(fn)

        deadline, fastest = time.perf_counter() + warmup, once()
        while time.perf_counter() < deadline:
            fastest = min(fastest, once())
        take, method, on_host = once, clock.method, clock.device.type == CPU
        if not setup and (fastest < TINY if graph is None or on_host else graph):
            take, method = _batched(clock, stream, fn, fastest, cleanup) or (take, method)
        timing = Timing(tuple(sample(take, limit)), method)
    counters.count("measurements")
    return timing


@contextmanager
def clock_for(fn: Action, device: Any = None) -> Iterator[tuple[Hardware, int]]:
    """Calls `fn` once, and opens the device and the stream that it works on."""
    if modes.is_frozen():
        raise Error("jk.frozen() forbids timing. Call jk.bench outside it.")
    place, stream = _find_device_and_stream(fn, device)
    if hardware.is_capturing(place, stream):
        raise Error("nothing can be timed during graph capture. Call jk.bench outside it.")
    if modes.simulated_gpu(place.type):
        callbacks.note_host_times()
    with hardware.using(place, stream) as clock:
        yield clock, stream


def _batched(
    clock: Hardware, stream: int, fn: Action, seconds: float, cleanup: ExitStack
) -> tuple[Callable[[], float], str] | None:
    """Returns a sampler that times many calls at once, and the name of its method."""
    if clock.device.type == CUDA:
        from jitkit.tuning import graph_replay

        replay = graph_replay.sampler(clock, stream, fn, cleanup)
        return (replay, "graph replay") if replay else None
    calls = range(math.ceil(5 * TINY / max(seconds, 1e-7)))

    def repeat() -> None:
        for _ in calls:
            fn()

    return lambda: clock.time(repeat) / len(calls), clock.method


def _find_device_and_stream(fn: Callable[[], Any], device: Any) -> tuple[Device, int]:
    """Calls `fn` once, which also compiles its kernels, and returns its device and stream."""
    _native.take_last_launch()
    result = fn()
    launched, stream = _native.take_last_launch()
    torch = sys.modules.get("torch")
    uses_cuda = bool(torch and torch.cuda.is_initialized())
    if device is None and not launched[0]:
        is_tensor = torch and isinstance(result, torch.Tensor)
        device = result.device if is_tensor else "cuda" if uses_cuda else "cpu"
    place = Device(*launched) if device is None else devices.resolve(device)
    if place != launched:
        on_gpu = torch and uses_cuda and place.type in (CUDA, HIP)
        stream = torch.cuda.current_stream(place.number).cuda_stream if torch and on_gpu else 0
    return place, stream
