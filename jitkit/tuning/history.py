"""Stores measurements in the cache, by kernel, device model and key, and votes on their outputs.

Candidates that computed the same output form a group. Without a reference, the group that holds a
majority of the candidates is taken to be correct.
"""

import hashlib
import json
import math
from collections import Counter
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import Any

from jitkit.jit.cache import entries, local

# Times are kept for this many versions of a source, so that undoing an edit tunes nothing.
_MOST_SOURCE_VERSIONS = 4
_MOST_OTHER_WINNERS = 1000
_VERSION = 3

CORRECT = 0
"""The group of the candidates that have won a vote, or matched the reference."""


@dataclass
class Measurement:
    source: str
    """The source key of the variant that was measured."""
    headers: str = ""
    seconds: float = math.inf
    failure: str | None = None
    group: int = -1
    departure: str | None = None
    """How the output differs from that of the first group."""
    unwritten: dict[str, list[int]] = field(default_factory=dict)
    """For each tensor, how many elements were left unwritten, and that count's margin of error."""
    is_wrong: bool = False
    """Whether the candidate ran but gave a wrong output."""
    is_transient: bool = False
    """Whether the failure may not happen again. Such a failure is never stored."""
    is_fatal: bool = False
    """Whether the candidate destroyed the device's context, and so must never be tried again."""
    is_drowned: bool = False
    """Whether a busy machine has made the time unreliable. Such a time is never stored."""
    twins: dict[str, str] = field(default_factory=dict)
    """The source keys of the other configurations that make the same launch, by their labels."""


def cache_key(*parts: Any) -> str:
    return hashlib.sha256(json.dumps(["timings", _VERSION, *parts]).encode()).hexdigest()


def _read(key: str | None) -> Any:
    """A sanitized call has no cache key, and nothing is stored for it."""
    entry = key and entries.read(local.current(), key)
    return json.loads(entry.body) if entry else []


def _write(key: str | None, title: str, content: Any) -> None:
    if key:
        body = json.dumps(content).encode()
        entries.write(local.current(), key, entries.Entry("timings", title, body=body))


class History:
    """The measurements of one tuning key, by each configuration's label."""

    def __init__(self, key: str | None, title: str) -> None:
        self.key, self._title = key, title
        self.measurements: dict[str, Measurement] = {}
        self._other_versions: list[Any] = []

    def load(self, is_current: Callable[["History"], bool]) -> None:
        """Loads the stored measurements that match the current source, if there are any."""
        known, self._other_versions = self.measurements, _read(self.key)
        for version in self._other_versions:
            self.measurements = {label: Measurement(**each) for label, each in version.items()}
            if is_current(self):
                self._other_versions.remove(version)
                if len(self.measurements) > len(known):
                    return
                break
        self.measurements = known

    def among(self, labels: Collection[str]) -> dict[str, Measurement]:
        return {label: each for label, each in self.measurements.items() if label in labels}

    def with_twins(self, labels: Collection[str] | None = None) -> dict[str, Measurement]:
        """The measurements among `labels`, or all of them, followed by their twins'."""
        found = dict(self.measurements) if labels is None else self.among(labels)
        for each in list(found.values()):
            twins = (twin for twin in list(each.twins) if labels is None or twin in labels)
            found |= {twin: each for twin in twins if twin not in found}
        return found

    def is_complete(self, labels: Collection[str], budget: int) -> bool:
        return len(self.among(labels)) >= budget or len(self.with_twins(labels)) == len(labels)

    def drowned(self, labels: Collection[str]) -> list[str]:
        """The candidates that might have won but for a busy machine, fastest first."""
        found = {k: v for k, v in self.among(labels).items() if v.is_drowned and not v.failure}
        return sorted(found, key=lambda label: found[label].seconds)

    def save(self, measurements: dict[str, Measurement] | None = None) -> None:
        """Stores the history's own measurements, or these in their place."""
        current = {
            label: vars(each)
            for label, each in (self.measurements if measurements is None else measurements).items()
            if not each.is_transient and (each.failure or not each.is_drowned)
        }
        _write(
            self.key,
            self._title,
            [*filter(None, [current]), *self._other_versions][:_MOST_SOURCE_VERSIONS],
        )

    def reverted(self, earlier: dict[str, Measurement]) -> dict[str, Measurement]:
        """The `earlier` measurements, and those of the candidates that killed the context."""
        return earlier | {k: v for k, v in self.measurements.items() if v.is_fatal}

    def revert(self, earlier: dict[str, Measurement]) -> None:
        self.measurements = self.reverted(earlier)

    def forget(self, group: int) -> None:
        self.measurements = {k: v for k, v in self.measurements.items() if v.group != group}

    def recount(self, label: str, unwritten: dict[str, list[int]]) -> None:
        """Updates a group's counts of unwritten elements from one member's run on a new call.

        Members whose counts differed from that member's are dropped, and will be measured again.
        """
        group, earlier = self.measurements[label].group, self.measurements[label].unwritten
        for other, each in self._members(self.measurements, group).items():
            if each.unwritten == earlier:
                each.unwritten = unwritten
            else:
                del self.measurements[other]

    def rescale(self, factor: float) -> None:
        """Makes old times comparable with new ones."""
        for each in self.measurements.values():
            each.seconds *= factor

    def _votes(self, among: Collection[str]) -> Counter[int]:
        """Counts each group's members. A group with none `among` the candidates has no votes."""
        members = {
            label: each.group for label, each in self.measurements.items() if not each.failure
        }
        present = {group for label, group in members.items() if label in among}
        return Counter(group for group in members.values() if group in present)

    def groups(self, among: Collection[str]) -> list[int]:
        return sorted(self._votes(among))

    def majority(self, among: Collection[str]) -> int | None:
        votes = self._votes(among)
        return next((group for group, n in votes.items() if 2 * n > votes.total()), None)

    def _members(self, among: Collection[str], group: int | None) -> dict[str, Measurement]:
        found = self.among(among).items()
        return {label: each for label, each in found if not each.failure and each.group == group}

    def _incomplete(self, among: Collection[str], group: int | None) -> dict[str, dict[str, int]]:
        """The members that write fewer elements than others, with the shortfall by tensor."""
        members = self._members(among, group)
        # Counts for a tensor updated in place are rough, so they are compared only with each other.
        fewest: dict[tuple[str, int], int] = {}
        for each in members.values():
            for name, (count, slack) in each.unwritten.items():
                fewest[name, slack] = min(count, fewest.get((name, slack), count))
        skipped = {
            label: {
                name: count - fewest[name, slack]
                for name, (count, slack) in each.unwritten.items()
                if count - fewest[name, slack] > slack
            }
            for label, each in members.items()
        }
        least = min((sum(each.values()) for each in skipped.values()), default=0)
        return {label: each for label, each in skipped.items() if sum(each.values()) > least}

    def fastest(self, among: Collection[str], group: int | None) -> str | None:
        members, incomplete = self._members(among, group), self._incomplete(among, group)
        complete = (label for label in members if label not in incomplete)
        return min(complete, key=lambda label: members[label].seconds, default=None)

    def winner(self, among: Collection[str]) -> str | None:
        return self.fastest(among, self.majority(among))

    def apply_vote(self, among: Collection[str]) -> None:
        """Marks the majority as correct, and all other candidates as wrong."""
        majority, groups = self.majority(among), self.groups(among)
        voters = [each for each in self.measurements.values() if each.group in groups]
        theirs = next((each.departure for each in voters if each.group == majority), None)
        for each in voters:
            if each.group != majority and not each.failure:
                detail = each.departure or f"in theirs, {theirs}"
                each.failure = f"its output differs from the majority's: {detail}"
                each.is_wrong = True
        for label, skipped in self._incomplete(among, majority).items():
            amounts = " and ".join(f"{n} elements of '{name}'" for name, n in skipped.items())
            self.measurements[label].failure = (
                f"it leaves unwritten {amounts} that another configuration writes, so its output "
                "is right only if the tensor already holds those values"
            )
            self.measurements[label].is_wrong = True
        for each in voters:
            each.group, each.departure = CORRECT, None


class OtherWinners:
    """The winners of a kernel's other keys: rows of a key, a label and a source key."""

    def __init__(self, key: str | None, title: str) -> None:
        self._key, self._title = key, title
        self._own: list[Any] = []

    def nearest(self, key: dict[str, Any], pinned: list[Any]) -> list[tuple[str, str | None]]:
        """The labels and source keys of these and the `pinned` rows, nearest key first."""
        rows = [*pinned, *self._own, *_read(self._key)]
        rows = [row for row in rows if _distance(key, row[0]) < math.inf]
        rows.sort(key=lambda row: _distance(key, row[0]))
        return list(dict.fromkeys((label, source) for _, label, source in rows))

    def add(self, key: dict[str, Any], label: str, source: str) -> None:
        row = [key, label, source]
        if row in self._own:
            return
        self._own = [row, *(each for each in self._own if each[0] != key)]
        if row not in (stored := _read(self._key)):
            others = [each for each in stored if each[0] != key]
            _write(self._key, self._title, [row, *others][:_MOST_OTHER_WINNERS])


def _distance(ours: Any, theirs: Any) -> float:
    """The distance between two keys. Numbers count by their ratio; all else must be equal."""
    if ours == theirs:
        return 0
    if isinstance(ours, dict) and isinstance(theirs, dict) and ours.keys() == theirs.keys():
        return sum(_distance(ours[name], theirs[name]) for name in ours)
    if isinstance(ours, list) and isinstance(theirs, list) and len(ours) == len(theirs):
        return sum(map(_distance, ours, theirs))
    if type(ours) in (int, float) and type(theirs) in (int, float):
        return abs(math.asinh(ours) - math.asinh(theirs))
    return math.inf
