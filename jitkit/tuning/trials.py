"""Runs one candidate to learn its output, the elements that it writes, and its time.

A store of the value that a tensor already held cannot be seen. So a candidate runs a second time on
outputs filled with other bytes (poison), and whatever still holds the poison was not written.
"""

import enum
import functools
import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from jitkit.errors import LaunchError
from jitkit.launcher.views import View
from jitkit.model.call import Kind, plain
from jitkit.tuning import comparison, contention, dataflow, failures
from jitkit.tuning.buffers import Buffers, Outputs, is_zero
from jitkit.tuning.hardware import Action, Hardware
from jitkit.tuning.request import Candidate, Request


class Wrote(enum.Enum):
    """What a run was seen to write."""

    NOTHING = enum.auto()
    ZEROS = enum.auto()  # NaNs count too, since normalising zeros gives them.
    NUMBERS = enum.auto()


@dataclass(frozen=True)
class TrialPlan:
    """How to examine one candidate's run. The sets of strings hold tensors' names."""

    watched: set[str]
    """The outputs that the code can store to."""
    write_only: set[str]
    """The outputs that the code never reads, where poison shows exactly which elements it writes.
    """
    poisoned: set[str]
    informative: set[Wrote]
    """The results after which this call can tell a right candidate from a wrong one."""
    read: set[str]
    ignores_data: set[Wrote]
    """The results that the call would give whatever its tensors held."""
    blocks: int


class TrialPlanner:
    """Decides which tensors are safe to poison, and what one call can show about a candidate."""

    def __init__(self, request: Request, hardware: Hardware) -> None:
        self._request, self._options = request, request.options
        self._is_zero = functools.cache(lambda name: is_zero(hardware, request.tensors[name]))

    def plan(self, candidate: Candidate) -> TrialPlan:
        tensors, uses = self._request.tensors, dataflow.uses(candidate.artifact, candidate.slots)
        read = candidate.names_at(uses.read) & tensors.keys()
        stored = candidate.names_at(uses.written) & candidate.written.keys()
        watched = {name for name in stored if self._options.compares(name)} or stored
        write_only = {name for name in watched if not _overlaps(name, read, tensors)}
        # Poison in an index, a lock or a loop's bound could crash or hang the kernel.
        poisoned = write_only if uses.is_data_dependent else watched
        # Whether unchanged poison proves that the call has no effect, on any data.
        poison_is_proof = (
            not uses.is_data_dependent
            and not watched & read
            and (watched == write_only or all(_overlaps(name, watched, tensors) for name in read))
        )
        ignores_data = {Wrote.NOTHING} if poison_is_proof else set()
        blocks = math.prod(self._request.grid_size(candidate.call.values) or ())
        if not blocks:
            informative, ignores_data = set(), set(Wrote)
        elif not watched or self._options.restore(self._request.call.values):
            # Any results are written through a table of pointers, so no call could show more.
            informative = set(Wrote)
        else:
            informative = self._informative_writes(read, stored)
            if poison_is_proof and self._are_in_key(candidate, candidate.names_at(uses.steering)):
                informative.add(Wrote.NOTHING)  # No other call of this key could show more.
        return TrialPlan(watched, write_only, poisoned, informative, read, ignores_data, blocks)

    def _informative_writes(self, read: set[str], stored: set[str]) -> set[Wrote]:
        """On inputs of all zeros, a candidate that reads the wrong elements still looks right."""
        if self._options.compare == ():
            return {Wrote.ZEROS, Wrote.NUMBERS}
        are_zero = [self._is_zero(name) for name in read]
        if read - stored and all(are_zero):
            return set()
        return {Wrote.NUMBERS} if any(are_zero) else {Wrote.ZEROS, Wrote.NUMBERS}

    def _are_in_key(self, candidate: Candidate, steering: set[str]) -> bool:
        """Whether each scalar that decides addresses or branches is tuned or a size in the key."""
        given = {leaf.name for leaf in self._request.call.leaves()}
        return all(
            leaf.kind == Kind.INTEGER and leaf.name in self._options.key and plain(leaf.value) > 0
            for leaf in candidate.call.leaves()
            if leaf.name in steering & given and leaf.kind not in (Kind.TENSOR, Kind.NONE)
        )


def _overlaps(name: str, others: Collection[str], tensors: Mapping[str, View]) -> bool:
    start, size = tensors[name].span
    spans = (tensors[other].span for other in others)
    return any(start < theirs + length and theirs < start + size for theirs, length in spans)


@dataclass(frozen=True)
class Outcome:
    seconds: float = math.inf
    outputs: Outputs = field(default_factory=dict)
    error: Exception | None = None
    wrote: Wrote = Wrote.NOTHING
    unwritten: dict[str, Any] = field(default_factory=dict)
    """For each poisoned tensor, a flat mask of the elements that no run changed."""
    is_context_lost: bool = False
    """Whether the error left the device unusable, so that the tensors could not be restored."""
    is_drowned: bool = False
    """Whether other work on the machine has made the time unreliable."""


def run_trial(
    launch: Action,
    written: Mapping[str, View],
    buffers: Buffers,
    plan: TrialPlan,
    to_beat: float | None,
) -> Outcome:
    """Runs a candidate, and times it if the run was informative and `to_beat` is not None.

    The candidate's errors go into the outcome. An error in saving or restoring tensors is raised.
    """
    for name, view in written.items():
        buffers.protect(name, view)
    outcome = Outcome()
    try:
        outcome = _observe(launch, written, buffers, plan)
        if to_beat is not None and outcome.wrote in plan.informative:
            # Every run starts from the caller's data, or an index kept in a counter would overflow
            # its array.
            timing, is_drowned = contention.measure(
                buffers.hardware, launch, buffers.restore, plan.blocks, to_beat
            )
            outcome = replace(outcome, seconds=max(timing.median, 1e-9), is_drowned=is_drowned)
    except Exception as error:
        outcome = Outcome(error=error)
    finally:
        try:
            buffers.restore()
            buffers.hardware.wait()
        except LaunchError:
            if not failures.is_fatal(outcome.error):
                raise
            outcome = replace(outcome, is_context_lost=True)
    return outcome


def _observe(
    launch: Action, written: Mapping[str, View], buffers: Buffers, plan: TrialPlan
) -> Outcome:
    launch()
    buffers.hardware.wait()
    outputs = buffers.read(written)
    changed = {
        name: comparison.changed(outputs[name], buffers.original(name)) for name in plan.watched
    }
    if unchanged := {name: outputs[name] for name in plan.poisoned if not changed[name].all()}:
        buffers.restore()
        poison = buffers.poison(unchanged)
        launch()
        for name, output in buffers.read(unchanged).items():
            changed[name] |= comparison.changed(output, poison[name])
    if any(comparison.has_numbers(outputs[name], mask) for name, mask in changed.items()):
        wrote = Wrote.NUMBERS
    else:
        wrote = Wrote.ZEROS if any(mask.any() for mask in changed.values()) else Wrote.NOTHING
    unwritten = {name: ~changed[name] for name in plan.poisoned}
    return Outcome(outputs=outputs, wrote=wrote, unwritten=unwritten)
