"""Finds the contiguous runs of memory that a warp accesses, and moves values between those runs
and the lanes.
"""

import functools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from jitkit.devices.cpu.emit import Function, Value
from jitkit.devices.cpu.ptx import lanes
from jitkit.devices.cpu.ptx.shapes import Shape
from jitkit.devices.cpu.ptx.syntax import WARP

FEW = 8
"""Up to this many runs are always worth inline code."""

Place = tuple[int, int]  # A group of lanes, and an element counted from its first lane's address.


class Run(NamedTuple):
    group: int
    start: int
    length: int

    @property
    def places(self) -> list[Place]:
        return [(self.group, at) for at in range(self.start, self.start + self.length)]

    def in_pieces(self, longest: int) -> list["Run"]:
        """Covers the run with overlapping ones whose length is a power of two.

        LLVM takes any other vector apart where it crosses a branch.
        """
        if self.length.bit_count() == 1:
            return [self]
        length = min(longest, _power_of_two(self.length) // 2)
        last = self.start + self.length - length
        return [Run(self.group, at, length) for at in (*range(self.start, last, length), last)]

    def rounded_up(self) -> "Run":
        return self._replace(length=_power_of_two(self.length))


class Pattern:
    """Where the lanes in `mask` access `count` consecutive elements of `size` bytes each."""

    def __init__(self, shape: Shape, size: int, count: int, mask: int) -> None:
        self._count = count
        self._places: list[Place | None] = [
            (lane * shape.groups // WARP, offset // size) if mask >> lane & 1 else None
            for lane, offset in enumerate(shape.offsets)
        ]
        self._records = sorted(set(filter(None, self._places)))
        self.writers = {
            (place[0], place[1] + component): WARP * component + lane
            for lane, place in enumerate(self._places)
            for component in range(count if place else 0)
            if place
        }
        """For each element, where its value is among the components' vectors, laid end to end."""

    @property
    def has_repeats(self) -> bool:
        return len(self.writers) < self._count * (WARP - self._places.count(None))

    def runs(self, gap: int) -> list[Run]:
        """Returns runs that cover the elements, and span gaps of at most `gap` unwanted ones."""
        spans = list(_spans(sorted(self.writers), gap))
        if len(spans) <= FEW or len(spans) <= len(self._records) // 2:
            return spans
        return [Run(*place, self._count) for place in self._records]

    def aligned_runs(self, starts: Sequence[int], piece: int) -> list[Run]:
        """Returns the aligned vectors that hold the elements, given where each group starts."""
        firsts = {(group, at - (starts[group] + at) % piece) for group, at in self.writers}
        return [Run(*first, piece) for first in sorted(firsts)]

    def to_lanes(
        self, fn: Function, runs: list[Run], loaded: list[Value], piece: int
    ) -> list[Value]:
        """Returns each component's vector of lanes, given the values that were loaded for the runs.

        `piece` is the number of elements in one of the processor's vectors.
        """
        length = _power_of_two(max(run.length for run in runs))
        parts = [_padded(fn, values, length) for values in loaded]
        joined = lanes.concatenate(fn, (parts * 2)[: _power_of_two(len(parts))])
        found = {
            place: number * length + at
            for number, run in enumerate(runs)
            for at, place in enumerate(run.places)
        }
        rows = (self._records * 2)[: _power_of_two(len(self._records))]
        order = [
            found[group, at + component] for group, at in rows for component in range(self._count)
        ]
        columns = transposed(fn, lanes.shuffle(fn, [joined], order), self._count, piece)
        numbers = {place: number for number, place in enumerate(self._records)}
        # An idle lane gets some other lane's value, since poison would spread into masks.
        picks = [
            numbers[place] if place else lane % len(rows) for lane, place in enumerate(self._places)
        ]
        return [lanes.shuffle(fn, [column], picks) for column in columns]


def pattern_of(shape: Shape, size: int, count: int, mask: int) -> Pattern:
    """An unrolled kernel has many accesses with one pattern."""
    return _cached_pattern(Shape(shape.groups, shape.offsets), size, count, mask)


_cached_pattern = functools.lru_cache(256)(Pattern)


def transposed(fn: Function, rows: Value, count: int, piece: int) -> list[Value]:
    """Returns the columns of a matrix whose rows have `count` elements.

    Each round parts the even elements from the odd ones, with one shuffle for each of the
    processor's vectors. LLVM would build every column on its own, with up to twice as many.
    """
    total = rows.type.lanes
    if count <= 2 or count.bit_count() > 1 or total // count < piece:
        return [lanes.shuffle(fn, [rows], range(index, total, count)) for index in range(count)]
    pieces = [lanes.shuffle(fn, [rows], range(at, at + piece)) for at in range(0, total, piece)]
    for _ in range(count.bit_length() - 1):
        pairs = [pieces[at : at + 2] for at in range(0, len(pieces), 2)]
        pieces = [
            lanes.shuffle(fn, pair, range(odd, 2 * piece, 2)) for odd in (0, 1) for pair in pairs
        ]
    each = len(pieces) // count
    return [lanes.concatenate(fn, pieces[at : at + each]) for at in range(0, len(pieces), each)]


def _power_of_two(count: int) -> int:
    return 1 << (count - 1).bit_length()


def _padded(fn: Function, values: Value, length: int) -> Value:
    count = values.type.lanes
    return lanes.shuffle(fn, [values], [at if at < count else None for at in range(length)])


def _spans(wanted: Sequence[Place], gap: int) -> Iterator[Run]:
    group, first = wanted[0]
    last = first
    for owner, at in wanted:
        if owner != group or at > last + gap + 1:
            yield Run(group, first, last - first + 1)
            group, first = owner, at
        last = at
    yield Run(group, first, last - first + 1)
