"""CUDA C and Triton kernels for PyTorch, launched from C++ on the GPU or the CPU."""

import pkgutil as _pkgutil

# Python started in a checkout finds this folder first, and the compiled part only once installed.
__path__ = _pkgutil.extend_path(__path__, __name__)

from jitkit._native import cdiv, cdiv_sum, next_power_of_2
from jitkit.counters import stats
from jitkit.decorator import from_source, kernel
from jitkit.devices import synchronize
from jitkit.errors import (
    ArgumentError,
    CompileError,
    Error,
    LaunchError,
    SanitizerError,
    UnsupportedError,
)
from jitkit.freezing import frozen
from jitkit.kernels import Kernel
from jitkit.signature import constexpr, strided

__all__ = [
    "ArgumentError",
    "CompileError",
    "Error",
    "Kernel",
    "LaunchError",
    "SanitizerError",
    "UnsupportedError",
    "cdiv",
    "cdiv_sum",
    "constexpr",
    "from_source",
    "frozen",
    "kernel",
    "next_power_of_2",
    "stats",
    "strided",
    "synchronize",
]
