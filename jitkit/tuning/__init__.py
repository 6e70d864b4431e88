"""The autotuner's search on its own, and its winners as a file."""

from jitkit.tuning.searching import search
from jitkit.tuning.winners import load, save

__all__ = ["load", "save", "search"]
