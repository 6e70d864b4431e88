"""The torch device "sim": host memory under CUDA's rules, with every launch sanitized."""

from jitkit.sim.enabling import enable

__all__ = ["enable"]
