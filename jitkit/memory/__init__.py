"""A memory pool that plans a training step's placements, for direct use or as torch's allocator."""

from jitkit.memory.copies import unpooled
from jitkit.memory.installed import empty_cache, install, phase, stats
from jitkit.memory.pools import Pool

__all__ = ["Pool", "empty_cache", "install", "phase", "stats", "unpooled"]
