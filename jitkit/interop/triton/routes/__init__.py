"""Takes `kernel[grid](...)` to a launch, for Triton's functions, autotuners and heuristics.

Each of those owns a route. While the route's guards hold, csrc/python/routes.cpp serves calls with
no Python but the library's own. Any other call comes to `_run_slowly`, which follows Triton's own
runtime.
"""

from jitkit.interop.triton.routes.base import Route, before_writing, brackets, by_number, route_of
from jitkit.interop.triton.routes.functions import FunctionRoute, run_function
from jitkit.interop.triton.routes.heuristics import (
    HeuristicsRoute,
    heuristics_brackets,
    run_heuristics,
)
from jitkit.interop.triton.routes.tuners import NothingToTime, TunerRoute, run_tuner

__all__ = [
    "FunctionRoute",
    "HeuristicsRoute",
    "NothingToTime",
    "Route",
    "TunerRoute",
    "before_writing",
    "brackets",
    "by_number",
    "heuristics_brackets",
    "route_of",
    "run_function",
    "run_heuristics",
    "run_tuner",
]
