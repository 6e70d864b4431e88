"""A report as data for JSON. docs/profiler.md describes the format."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any

from jitkit.analysis.profiler.counts import Access, Line
from jitkit.analysis.profiler.findings import Finding, Launch

_FORMAT, _VERSION = "jitkit profile", 1
_LAUNCH_FIELDS = (
    "kernel gpu times grid block blocks counted_blocks sampled registers spills shared occupancy "
    "limiter blocks_per_sm waves counts"
)


def report(
    gpu: str,
    launches: Sequence[Launch],
    kernels: Sequence[Launch],
    uncounted: Mapping[tuple[str, str], int],
) -> dict[str, Any]:
    return {
        "format": _FORMAT,
        "version": _VERSION,
        "gpu": gpu,
        "launches": [_launch(each) for each in launches],
        "kernels": [_launch(each) for each in kernels],
        "uncounted": [
            {"kernel": kernel, "reason": reason, "times": times}
            for (kernel, reason), times in uncounted.items()
        ],
    }


def _fields(source: object, names: str) -> dict[str, Any]:
    return {name: getattr(source, name) for name in names.split()}


def _launch(launch: Launch) -> dict[str, Any]:
    bounds = _fields(launch.roofline, "intensity limit least_seconds most_flops_per_second")
    return _fields(launch, _LAUNCH_FIELDS) | {
        "variant": launch.subject.variant,
        "roofline": asdict(launch.roofline) | bounds,
        "findings": [_finding(each) for each in launch.findings],
        "lines": [_line(each) for each in launch.lines],
    }


def _finding(finding: Finding) -> dict[str, Any]:
    place = {"file": finding.line.file, "line": finding.line.number}
    return _fields(finding, "kind subject cost cure") | place | {"message": str(finding)}


def _line(line: Line) -> dict[str, Any]:
    return _fields(line, "file number text counts") | {"accesses": [*map(_access, line.accesses)]}


def _access(access: Access) -> dict[str, Any]:
    worst = [access.worst.addresses.get(lane) for lane in range(32)]
    names = "kind instruction array width requests unit units ideal"
    return _fields(access, names) | {"worst_addresses": worst}
