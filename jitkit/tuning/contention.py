"""Times a candidate, and tells whether other work on the machine has drowned that time.

Scatter among the samples shows a load that comes and goes. A steady one slows every sample alike,
so it has to be seen directly: in the time that this thread waited for a core, in the share of the
cores that other processes take, or in how long an idle stream waits for its GPU.
"""

import functools
import os
import statistics
import time
from collections.abc import Callable, Collection
from typing import NamedTuple, TypeVar

from jitkit.model.target import CPU
from jitkit.support.log import logger
from jitkit.tuning import machine, timing
from jitkit.tuning.hardware import Action, Hardware

T = TypeVar("T")

_SECONDS_PER_CANDIDATE = 0.05
_PAUSES = (0.05, 0.2, 0.5)  # in seconds, before each further attempt at the drowned timings

_LOST_TURN = 250e-6  # Another process's time slice is longer than this, and a wake-up is shorter.
_MOST_WAITING = 0.1  # as a share of one sample
_MOST_SCATTER = 0.5  # the interquartile range over the median
_LEAST_PARALLEL = 50e-6  # The CPU's driver gives other threads little or none of a shorter launch.
_MOST_FOREIGN_LOAD = 0.25  # as a share of the cores that this thread may use


class Reading(NamedTuple):
    timing: timing.Timing
    is_drowned: bool


def measure(
    hardware: Hardware, launch: Action, setup: Action, blocks: int, to_beat: float
) -> Reading:
    """Times a launch of that many blocks. `setup` runs untimed before each sample."""
    cores = os.sched_getaffinity(0)
    is_on_cpu, waits = hardware.device.type == CPU, []
    is_serial = is_on_cpu and min(blocks, len(cores)) == 1

    def take() -> float:
        setup()
        if not is_serial:
            return hardware.time(launch)
        seconds, waited = _without_waiting(lambda: hardware.time(launch))
        waits.append(waited > max(_LOST_TURN, _MOST_WAITING * seconds))
        return seconds

    samples = timing.sample(take, _SECONDS_PER_CANDIDATE, to_beat)
    result = timing.Timing(tuple(samples), hardware.method)
    if is_ignored():
        return Reading(result, False)
    is_close = not timing.is_clear_loss(samples, to_beat)
    if not is_on_cpu:
        is_disturbed = is_close and _is_scattered(result, timing.TINY)
        return Reading(result, is_disturbed or _is_gpu_shared(hardware))
    is_disturbed = _is_scattered(result, _LOST_TURN) or 2 * sum(waits) >= len(samples)
    is_parallel = not is_serial and result.median > _LEAST_PARALLEL
    return Reading(result, (is_close and is_disturbed) or (is_parallel and _are_taken(cores)))


def is_ignored() -> bool:
    return os.environ.get("JITKIT_TRUST_TIMINGS", "") not in ("", "0")


def settle(drowned: Callable[[], Collection[T]], retime: Callable[[T], bool]) -> bool:
    """Times the `drowned()` candidates again, and returns whether none is left.

    `retime` says whether the new time is sound. An attempt ends at the first that is not, so a
    machine that stays busy costs only a few more timings.
    """
    for pause in _PAUSES:
        if not drowned():
            break
        time.sleep(pause)
        all(map(retime, drowned()))
    return not drowned()


@functools.cache
def warn_once(title: str) -> None:
    # This is no RuntimeWarning, which a test run's filters could turn into an occasional error.
    logger.warning(
        "the machine is too busy to time the configurations of %s. This process uses its best "
        "guess and stores no winner. Tune on an idle machine, or set JITKIT_TRUST_TIMINGS=1 if it "
        "is always this busy.",
        title,
    )


def _without_waiting(take: Callable[[], float]) -> tuple[float, float]:
    """A sample less the time for which others had this thread's core, and that time."""
    start, before = time.perf_counter(), machine.seconds_waited()
    seconds = take()
    waited = machine.seconds_waited() - before
    # As far as they fit there, waits are taken to have come before or after the sample.
    around = max(time.perf_counter() - start - seconds, 0)
    waited = waited - around if 0 < waited - around < seconds else 0
    return seconds - waited, waited


def _is_scattered(result: timing.Timing, least: float) -> bool:
    scatter = result.quantile(0.75) - result.quantile(0.25)
    return scatter > max(least, _MOST_SCATTER * result.median)


def _are_taken(cores: Collection[int]) -> bool:
    """Whether other processes keep so many cores that a launch's threads cannot all run."""
    most = _MOST_FOREIGN_LOAD * len(cores)
    return machine.other_runnable_threads() > most and machine.foreign_load(cores) > most


def _is_gpu_shared(hardware: Hardware) -> bool:
    """Processes take turns on a GPU, so even trivial work waits while another one is busy."""
    return statistics.median(hardware.round_trip() for _ in range(5)) > 2 * _LOST_TURN
