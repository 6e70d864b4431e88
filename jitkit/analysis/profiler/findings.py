"""Finds what costs a launch the most, and names the usual cure."""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property

from jitkit.analysis.profiler import cures, roofline
from jitkit.analysis.profiler.counts import Access, Line
from jitkit.analysis.profiler.launches import CountedLaunch
from jitkit.model import gpu_models, peaks

_MOST, _MOST_OF_A_KIND = 5, 2
_LEAST_SHARE = 0.1
"""A waste is reported if it is this share of the use of its own resource."""
_LEAST_SEVERITY = 0.01
_LAUNCH_CYCLES = 5000
"""A launch itself takes about this long, so a shorter kernel gains nothing from more blocks."""


@dataclass(frozen=True)
class Finding:
    kind: str
    line: Line = field(repr=False)
    subject: str
    """The expression or the statement that it is about, or the kernel's name."""
    cost: str
    cure: str
    severity: float = field(repr=False)
    """Roughly the share of the launch's work that the cure would remove."""

    def __str__(self) -> str:
        return f"{self.subject}: {self.cost}. {self.cure}"


class Launch(CountedLaunch):
    """A launch as a report shows it."""

    @cached_property
    def findings(self) -> list[Finding]:
        """What costs the most, worst first."""
        if not self.lines:
            return []
        seen, kept = Counter[str](), []
        for finding in sorted(_Finder(self).all(), key=lambda each: -each.severity):
            seen[finding.kind] += 1
            if finding.severity >= _LEAST_SEVERITY and seen[finding.kind] <= _MOST_OF_A_KIND:
                kept.append(finding)
        return kept[:_MOST]


def _short(number: float) -> str:
    return f"{number:.1f}".removesuffix(".0") if number < 100 else f"{number:,.0f}"


class _Finder:
    def __init__(self, launch: Launch) -> None:
        self._launch, self._counts, self._subject = launch, launch.counts, launch.subject
        self._model = gpu_models.find(launch.subject.gpu)
        self._total = max(roofline.weight(self._model, self._counts), 1)
        self._threads = math.prod(launch.block)

    def all(self) -> Iterator[Finding]:
        for line in self._launch.lines:
            for access in line.accesses:
                yield from self._of_access(line, access)
            yield from self._of_line(line)
        yield from self._repeated_loads()
        yield from self._idle_lanes()
        yield from self._resources()
        yield from self._empty_sms()

    def _at(self, line: Line, kind: str, cost: str, cure: str, cycles: float) -> Finding:
        return Finding(kind, line, cures.statement(line), cost, cure, cycles / self._total)

    def _whole(self, kind: str, cost: str, cure: str, severity: float) -> Finding:
        """A finding about the whole launch stands at the kernel's first line."""
        first = self._subject.positions[self._subject.table.terms[0].place]
        line = next(each for each in self._launch.lines if (each.file, each.number) == first)
        return Finding(kind, line, self._subject.name, cost, cure, severity)

    def _busiest(self, name: str) -> Line:
        return max(self._launch.lines, key=lambda line: line.counts[name])

    def _of_access(self, line: Line, access: Access) -> Iterator[Finding]:
        def found(kind: str, cost: str, cure: str, cycles: float) -> Finding:
            subject = cures.expression(line, access)
            return Finding(kind, line, subject, cost, cure, cycles / self._total)

        excess, is_triton = access.units - access.ideal, self._subject.is_triton
        if access.repeats >= access.requests:
            lanes = _short(access.repeats / access.requests)
            cost = f"{lanes} lanes of each warp wait for another's atomic to the same address"
            yield found("atomic contention", cost, cures.atomics(access, is_triton), access.repeats)
        if excess < _LEAST_SHARE * access.units or access.kind == "global_atomic":
            return
        if access.space == "shared":
            share = access.units / roofline.wavefronts(self._counts)
            ways = _short(access.units / access.ideal)
            cost = f"{ways}-way bank conflict, {share:.0%} of shared wavefronts"
            if share >= _LEAST_SHARE:
                yield found("bank conflict", cost, cures.bank_conflict(access, is_triton), excess)
        elif access.space == "global":
            share = 32 * access.units / self._launch.roofline.requested_bytes
            used, ideal = (_short(each / access.requests) for each in (access.units, access.ideal))
            cost = (
                f"uncoalesced {access.kind.partition('_')[2]}, {used} sectors per request where "
                f"{ideal} would do, {share:.0%} of global sectors"
            )
            if share >= _LEAST_SHARE:
                cure = cures.uncoalesced(access, is_triton)
                yield found("uncoalesced access", cost, cure, roofline.SECTOR_CYCLES * excess)
        else:
            addresses = _short(access.units / access.requests)
            cost = f"a warp reads {addresses} addresses of constant memory, one after another"
            cure = "Keep a table that lanes index differently in shared or global memory."
            yield found("constant conflict", cost, cure, excess)

    def _of_line(self, line: Line) -> Iterator[Finding]:
        counts = line.counts
        if requests := counts["local_load_requests"] + counts["local_store_requests"]:
            cost = f"{requests:,} requests to local memory, which is as far away as global memory"
            cure = "Index the array by constants, in unrolled loops, so that it stays in registers."
            yield self._at(line, "local memory", cost, cure, roofline.local_cycles(counts))
        accesses = (access for each in self._launch.lines for access in each.accesses)
        if counts["fp64_flops"] and all(access.element < 8 for access in accesses):
            rates = peaks.arithmetic(self._model)
            cost = (
                f"{counts['fp64_flops']:,} double-precision operations on narrower data, at "
                f"1/{rates['fp32'] / rates['fp64']:.0f} of the rate of floats"
            )
            cure = "Unless that is meant, use float literals and functions, as in 0.5f and expf."
            cycles = counts["fp64_flops"] / rates["fp64"] * peaks.cycles(self._model)
            yield self._at(line, "double precision", cost, cure, cycles)

    def _repeated_loads(self) -> Iterator[Finding]:
        counts, distinct = self._counts, self._launch.roofline.bytes_read
        loaded, flops = counts["global_load_bytes"], counts["flops"] + counts["tensor_flops"]
        if distinct and loaded >= 8 * distinct and flops < 2 * loaded:
            cost = f"the kernel loads each byte of global memory {_short(loaded / distinct)} times"
            cure = "Load a tile into shared memory once, and let the whole block reuse it."
            cure = "Use larger tiles." if self._subject.is_triton else cure
            needed = counts["global_load_sectors"] - counts["global_load_excess_sectors"]
            line, cycles = self._busiest("global_load_bytes"), roofline.SECTOR_CYCLES * needed
            yield self._at(line, "repeated loads", cost, cure, cycles)
        words, products = counts["shared_load_bytes"] / 4, flops / 2
        is_reused = counts["shared_load_bytes"] >= 4 * counts["shared_store_bytes"]
        if is_reused and 0 < 0.9 * products <= words <= 4 * products:
            cost = f"{_short(words / products)} words come from shared memory for each multiply-add"
            cure = "Let each thread compute a tile of outputs, such as 4 x 4, from registers."
            cure = "Use larger tiles, or fewer warps." if self._subject.is_triton else cure
            needed = counts["shared_load_wavefronts"] - counts["shared_load_conflicts"]
            yield self._at(
                self._busiest("shared_load_bytes"), "shared traffic", cost, cure, needed / 2
            )

    def _idle_lanes(self) -> Iterator[Finding]:
        counts, lanes = self._counts, self._threads + -self._threads % 32
        filled = self._threads / lanes
        if filled <= 1 - _LEAST_SHARE:
            cost = f"a block of {self._threads} threads leaves {1 - filled:.0%} of its lanes empty"
            yield self._whole("partial warps", cost, "Use a multiple of 32.", (1 - filled) / 4)
        active = counts["thread_instructions"] / counts["warp_instructions"]
        idle = 1 - active / (32 * filled)
        if counts["divergent_branches"] and idle >= 1.5 * _LEAST_SHARE:
            line = self._busiest("divergent_branches")
            cost = (
                f"{line.counts['divergent_branches']:,} divergent branches, and the kernel runs "
                f"with {_short(active)} of 32 lanes active"
            )
            cure = "Give neighbouring threads the same path, or the same number of iterations."
            yield self._at(line, "divergence", cost, cure, idle * roofline.issue_cycles(counts))

    def _resources(self) -> Iterator[Finding]:
        launch, subject = self._launch, self._subject
        if subject.spills:
            cost = (
                f"ptxas spills {subject.spills} bytes per thread from its {subject.registers} "
                "registers to local memory, which the counts leave out"
            )
            cure = "Use smaller tiles, or " + (
                "more warps." if subject.is_triton else "allow more registers in __launch_bounds__."
            )
            yield self._whole(
                "spills", cost, cure, min(subject.spills / (4 * subject.registers), 0.5)
            )
        # Kernels for tensor cores hide latency with pipelines, and are meant to have few warps.
        if launch.occupancy <= 0.25 and not self._counts["tensor_flops"]:
            cost = f"occupancy is {launch.occupancy:.0%}, limited by {launch.limiter}"
            cure = cures.occupancy(launch.limiter, subject.is_triton)
            yield self._whole("low occupancy", cost, cure, (0.35 - launch.occupancy) / 2)

    def _empty_sms(self) -> Iterator[Finding]:
        """These count for little, since a kernel is often profiled at less than its real size."""
        blocks, sms, waves = math.prod(self._launch.grid), self._model.sm_count, self._launch.waves
        if self._total / self._launch.blocks * math.ceil(blocks / sms) < _LAUNCH_CYCLES:
            return
        idle = 1 - blocks / (sms * math.ceil(blocks / sms))
        cure = "Split the work into more blocks, or make their number a multiple of the SMs'."
        if idle >= 0.25:
            cost = f"{blocks} blocks leave {idle:.0%} of {sms} SMs' time idle, in {waves:.2f} waves"
            yield self._whole("small grid", cost, cure, idle / 20)
