"""Counts this process's compiles, cache hits and tuning measurements, for `jk.stats()`."""

from typing import Literal

from jitkit.model.immutable import immutable

_counts = {"compiles": 0, "cache_hits": 0, "measurements": 0}


@immutable
class Stats:
    compiles: int
    """Variants built by a compiler."""
    cache_hits: int
    """Variants read from a cache."""
    measurements: int
    """Configurations timed."""


def stats() -> Stats:
    """This process's counters, as they stand now."""
    return Stats(**_counts)


def count(counter: Literal["compiles", "cache_hits", "measurements"]) -> None:
    _counts[counter] += 1  # Python does not switch threads inside this statement.
