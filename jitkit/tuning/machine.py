"""What Linux says about the other work on this machine. Where it says nothing, there is none."""

import math
import os
import time
from collections.abc import Collection

_WINDOW = 0.1  # in seconds, which is ten of the ticks that /proc/stat counts
_LIFETIME = 0.5  # Candidates that are timed within this many seconds share one look at the load.

_last_look = -math.inf, 0.0


def _read(path: str) -> list[str]:
    try:
        with open(path, "rb", buffering=0) as file:  # noqa: PTH123
            return file.read().decode().splitlines()
    except OSError:
        return []


def seconds_waited() -> float:
    """For how long, in all, this thread has been ready to run and has had no core."""
    lines = _read("/proc/thread-self/schedstat")
    return int(lines[0].split()[1]) * 1e-9 if lines else 0.0


def other_runnable_threads() -> int:
    """How many threads besides this one, of any process, are running or ready to at this moment."""
    lines = _read("/proc/loadavg")
    return int(lines[0].split()[3].partition("/")[0]) - 1 if lines else 0


def foreign_load(cores: Collection[int]) -> float:
    """How many of these cores other processes keep busy. Finding out takes a moment."""
    global _last_look
    if time.monotonic() > _last_look[0] + _LIFETIME:
        start, before = time.monotonic(), _foreign_seconds(cores)
        time.sleep(_WINDOW)
        used, now = _foreign_seconds(cores) - before, time.monotonic()
        _last_look = now, used / (now - start)
    return _last_look[1]


def _foreign_seconds(cores: Collection[int]) -> float:
    names = {f"cpu{core}" for core in cores}
    rows = (line.split() for line in _read("/proc/stat") if line.partition(" ")[0] in names)
    # The columns are user, nice, system, idle, iowait, irq, softirq, and the hypervisor's share.
    ticks = sum(int(count) for row in rows for count in (*row[1:4], *row[6:9]))
    return ticks / os.sysconf("SC_CLK_TCK") - time.process_time()
