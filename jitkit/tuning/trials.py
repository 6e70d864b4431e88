"""Runs one candidate: once for its output, then repeatedly for its time."""

import math
import statistics
from collections.abc import Mapping
from dataclasses import dataclass, field

from jitkit.tuning import timing
from jitkit.tuning.buffers import Buffers, Outputs
from jitkit.tuning.hardware import Action
from jitkit.views import View

_SECONDS_PER_CANDIDATE = 0.05


@dataclass(frozen=True)
class Outcome:
    seconds: float = math.inf
    outputs: Outputs = field(default_factory=dict)
    error: Exception | None = None


def try_out(
    launch: Action, written: Mapping[str, View], buffers: Buffers, to_beat: float | None
) -> Outcome:
    """With nothing `to_beat`, it is not timed. An error in restoring is not the candidate's."""

    # Every run starts from the caller's data: an index kept in a counter would run off the end.
    def take() -> float:
        buffers.restore()
        return buffers.hardware.time(launch)

    for name, view in written.items():
        buffers.protect(name, view)
    try:
        launch()
        outputs = buffers.read(written)
        if to_beat is None:
            return Outcome(outputs=outputs)
        samples = timing.sample(take, _SECONDS_PER_CANDIDATE, to_beat)
        return Outcome(statistics.median(samples), outputs)
    except Exception as error:
        return Outcome(error=error)
    finally:
        buffers.restore()
        buffers.hardware.wait()
