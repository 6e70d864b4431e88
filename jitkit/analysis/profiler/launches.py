"""A profiled launch, with its counters turned into counts for each line and each access."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple, Self

from jitkit.analysis.profiler import roofline
from jitkit.analysis.profiler.counts import Access, Line, Request, complete, counts_of_access
from jitkit.analysis.profiler.subjects import Position, Subject
from jitkit.model import gpu_models, occupancy

_SECTOR_BYTES, _LINE_BYTES = 32, 128


class SiteReading(NamedTuple):
    sums: Sequence[int]
    """Requests, bytes, units, ideal units and repeated addresses, as in `SiteTotals`."""
    worst: Request

    @classmethod
    def from_runtime(
        cls, sums: list[int], lanes: int, addresses: list[int], units: int, ideal: int
    ) -> "SiteReading":
        active = {lane: at for lane, at in enumerate(addresses) if lanes >> lane & 1}
        start = min(active.values(), default=0) // _LINE_BYTES * _LINE_BYTES
        return cls(sums, Request({lane: at - start for lane, at in active.items()}, units, ideal))


@dataclass(frozen=True)
class Reading:
    """What the runtime has counted, scaled to the whole grid."""

    grid: tuple[int, ...]
    block: tuple[int, ...]
    dynamic_shared: int
    counted_blocks: int
    words: Sequence[int]
    sites: Sequence[SiteReading]
    sectors_read: int
    sectors_written: int


def _sums(rows: Iterable[Sequence[int]]) -> list[int]:
    return [sum(column) for column in zip(*rows, strict=True)]


@dataclass(frozen=True, eq=False)
class CountedLaunch:
    """One launch, or the sum of several of one variant with one block size."""

    subject: Subject = field(repr=False)
    reading: Reading = field(repr=False)
    times: int = 1
    """The number of launches that it sums. Its grid is then the largest of theirs."""
    other_blocks: int = 0

    @classmethod
    def sum_of(cls, launches: Sequence[Self]) -> Self:
        readings = [launch.reading for launch in launches]
        largest = max(readings, key=lambda each: math.prod(each.grid))
        sites = [
            SiteReading(
                _sums(each.sums for each in same),
                max(
                    (each.worst for each in same),
                    key=lambda x: (x.units - x.ideal, len(x.addresses)),
                ),
            )
            for same in zip(*(each.sites for each in readings), strict=True)
        ]
        reading = replace(
            largest,
            counted_blocks=sum(each.counted_blocks for each in readings),
            words=_sums(each.words for each in readings),
            sites=sites,
            sectors_read=sum(each.sectors_read for each in readings),
            sectors_written=sum(each.sectors_written for each in readings),
        )
        others = sum(launch.blocks for launch in launches) - math.prod(largest.grid)
        return cls(launches[0].subject, reading, sum(each.times for each in launches), others)

    def __repr__(self) -> str:
        return f"<profiled launch of {self.kernel}, grid {self.grid}, block {self.block}>"

    @property
    def kernel(self) -> str:
        return self.subject.name

    @property
    def gpu(self) -> str:
        return self.subject.gpu

    @property
    def grid(self) -> tuple[int, ...]:
        return self.reading.grid

    @property
    def block(self) -> tuple[int, ...]:
        return self.reading.block

    @property
    def blocks(self) -> int:
        return math.prod(self.grid) + self.other_blocks

    @property
    def counted_blocks(self) -> int:
        return self.reading.counted_blocks

    @property
    def sampled(self) -> bool:
        """Whether only some of the blocks were counted, and the counts scaled to all."""
        return self.counted_blocks < self.blocks

    @property
    def registers(self) -> int:
        return self.subject.registers

    @property
    def spills(self) -> int:
        return self.subject.spills

    @property
    def shared(self) -> int:
        return self.subject.static_shared + self.reading.dynamic_shared

    @cached_property
    def _model(self) -> gpu_models.GpuModel:
        return gpu_models.find(self.gpu)

    @cached_property
    def _residency(self) -> occupancy.Occupancy:
        resources = self.registers, self.shared, self.subject.table.barriers
        return occupancy.occupancy(self._model.architecture, math.prod(self.block), *resources)

    @property
    def occupancy(self) -> float:
        """The warps that an SM can hold of this kernel, over the most that it can hold."""
        return self._residency.fraction

    @property
    def limiter(self) -> str:
        return self._residency.limiter

    @property
    def blocks_per_sm(self) -> int:
        return self._residency.blocks

    @property
    def waves(self) -> float:
        """The grid's blocks, over those that the GPU holds at once."""
        return math.prod(self.grid) / (max(self.blocks_per_sm, 1) * self._model.sm_count)

    @cached_property
    def lines(self) -> list[Line]:
        """The lines that ran, in the order of the source."""
        subject, reading = self.subject, self.reading
        counts: defaultdict[Position, Counter[str]] = defaultdict(Counter)
        accesses: defaultdict[Position, list[Access]] = defaultdict(list)
        for word, place, name, factor in subject.table.terms:
            if reading.words[word]:
                counts[subject.positions[place]][name] += factor * reading.words[word]
        sites = zip(subject.table.sites, subject.arrays, reading.sites, strict=True)
        for site, array, (sums, worst) in sites:
            if sums[0]:
                position, own = subject.positions[site.place], counts_of_access(site, *sums)
                counts[position].update(own)
                requests, _, units, ideal, repeats = sums
                details = site.width, site.element, requests, units, ideal, repeats, worst
                accesses[position].append(Access(site.kind, site.instruction, array, *details))
        return [
            Line(*position, subject.listing.get(position, ""), complete(own), accesses[position])
            for position, own in sorted(counts.items())
        ]

    @cached_property
    def counts(self) -> Mapping[str, int]:
        total: Counter[str] = Counter()
        for line in self.lines:
            total.update(line.counts)
        return complete(total)

    @cached_property
    def roofline(self) -> roofline.Roofline:
        read, written = self.reading.sectors_read, self.reading.sectors_written
        return roofline.place(
            self._model, self.counts, _SECTOR_BYTES * read, _SECTOR_BYTES * written
        )
