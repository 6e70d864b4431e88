"""The sentences and figures that the terminal's report and the page share."""

import math
from collections.abc import Iterator, Mapping
from pathlib import PurePath

from jitkit.analysis.profiler import roofline
from jitkit.analysis.profiler.counts import Line
from jitkit.analysis.profiler.findings import Launch
from jitkit.model import gpu_models

DISCLAIMER = "Counted from PTX on the CPU. Nothing here is a measured time."
COLUMNS = ("cost", "instr.", "lanes", "sect./req.", "conflicts")
"""The headings for `cells`."""


def scaled(number: float, unit: str = "") -> str:
    """Three digits and a decimal prefix, as in "1.25 GB"."""
    power = math.floor(math.log10(float(f"{number:.3g}")) / 3) if number else 0
    power = min(max(power, -3 if unit == "s" else 0), 5)
    prefix = ("n", "u", "m", "", "k", "M", "G", "T", "P")[power + 3]
    return f"{number / 1000**power:.3g}{' ' * bool(unit)}{prefix}{unit}"


def plural(number: int, noun: str, nouns: str = "") -> str:
    return f"{number:,} {noun if number == 1 else nouns or noun + 's'}"


def place(line: Line) -> str:
    return f"{PurePath(line.file).name}:{line.number}"


def _size(size: tuple[int, ...]) -> str:
    return " x ".join(map(str, size[: max(2 * (size[2] > 1), size[1] > 1) + 1]))


def shape(launch: Launch) -> str:
    is_even = launch.blocks == launch.times * math.prod(launch.grid)
    grid = f"grid {'' if is_even else 'up to '}{_size(launch.grid)}"
    times = plural(launch.times, "launch", "launches")
    return f"{times} on the {launch.gpu}, {grid}, block {_size(launch.block)}"


def shares(launch: Launch) -> list[float]:
    """Each line's share of the launch's cost."""
    model = gpu_models.find(launch.gpu)
    weights = [roofline.weight(model, line.counts) for line in launch.lines]
    total = sum(weights) or 1
    return [weight / total for weight in weights]


def cells(line: Line, share: float) -> list[str]:
    counts = line.counts

    def both(name: str) -> int:
        return counts[name.format("load")] + counts[name.format("store")]

    warps, requests = counts["warp_instructions"], both("global_{}_requests")
    return [
        f"{share:.0%}",
        scaled(warps),
        f"{counts['thread_instructions'] / warps:.0f}" if warps else "",
        f"{both('global_{}_sectors') / requests:.1f}" if requests else "",
        scaled(both("shared_{}_conflicts")) if both("shared_{}_requests") else "",
    ]


def facts(launch: Launch) -> Iterator[tuple[str, str]]:
    """A launch's totals, each with its label."""
    if launch.sampled:
        counted = f"{launch.counted_blocks:,} of {launch.blocks:,} blocks were counted"
        yield "sampled", f"{counted}, and the counts scaled to all of them"
    resident = f"{plural(launch.blocks_per_sm, 'block')} per SM, {launch.waves:.2f} waves"
    yield "occupancy", f"{launch.occupancy:.0%}, limited by {launch.limiter}; {resident}"
    yield (
        "resources",
        f"{launch.registers} registers, {launch.spills} bytes of spills, "
        f"{launch.shared:,} bytes of shared memory",
    )
    yield from _memory(launch.counts)
    yield from _work(launch.counts)
    yield from _bounds(launch)


def _memory(counts: Mapping[str, int]) -> Iterator[tuple[str, str]]:
    for space in ("global", "shared", "local"):
        for action in ("load", "store"):
            kind = f"{space}_{action}"
            if not (requests := counts[f"{kind}_requests"]):
                continue
            details = [plural(requests, "request"), scaled(counts[f"{kind}_bytes"], "B")]
            if sectors := counts.get(f"{kind}_sectors"):
                details.insert(1, f"{plural(sectors, 'sector')} ({sectors / requests:.1f} each)")
            if space == "shared":
                details.insert(1, plural(counts[f"{kind}_conflicts"], "bank conflict"))
            yield f"{space} {action}s", ", ".join(details)
    if counts["atomics"]:
        requests_made = plural(counts["atomic_requests"], "request")
        repeats = f"{counts['atomic_conflicts']:,} to another lane's address"
        yield "atomics", f"{counts['atomics']:,} in {requests_made}, {repeats}"


def _work(counts: Mapping[str, int]) -> Iterator[tuple[str, str]]:
    warps = counts["warp_instructions"]
    lanes = f"{counts['thread_instructions'] / max(warps, 1):.1f} lanes active"
    branches = plural(counts["divergent_branches"], "divergent branch", "divergent branches")
    yield "instructions", f"{warps:,}, {lanes}, {branches}, {plural(counts['barriers'], 'barrier')}"
    if counts["flops"] or counts["tensor_flops"]:
        tensor = f", and {scaled(counts['tensor_flops'], 'FLOP')} on tensor cores"
        yield "arithmetic", scaled(counts["flops"], "FLOP") + tensor * bool(counts["tensor_flops"])


def _bounds(launch: Launch) -> Iterator[tuple[str, str]]:
    bounds = launch.roofline
    moved = f"{'about ' * launch.sampled}{scaled(bounds.bytes, 'B')} of distinct data"
    if bounds.flops:
        speed = f"at most {scaled(bounds.most_flops_per_second, 'FLOP/s')}"
        intensity = f"{bounds.intensity:.3g} FLOP per byte of {moved}"
        yield "roofline", f"bound by {bounds.limit} to {speed}; {intensity}"
    else:
        yield "roofline", f"bound by memory to at most {scaled(bounds.bandwidth, 'B/s')}; {moved}"
    unit, seconds = max(bounds.unit_seconds.items(), key=lambda item: item[1])
    if seconds > 1.1 * bounds.least_seconds > 0:
        share = f"{100 * bounds.least_seconds / seconds:.2g}%"
        yield "tighter bound", f"the PTX's load on {unit} allows at most {share} of that"
