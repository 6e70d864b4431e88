"""A report as text for a terminal of 100 columns."""

import textwrap
from collections.abc import Iterator, Mapping, Sequence

from jitkit.analysis.profiler import summaries
from jitkit.analysis.profiler.findings import Launch

_WIDTH = 100
_MOST_LINES = 8
_LEAST_SHARE = 0.02


def report(gpu: str, kernels: Sequence[Launch], uncounted: Mapping[tuple[str, str], int]) -> str:
    launches = summaries.plural(sum(each.times for each in kernels), "launch", "launches")
    lines = [f"Profile of {launches} for the {gpu}. {summaries.DISCLAIMER}"]
    for launch in kernels:
        lines += ["", *_launch(launch)]
    for (kernel, reason), times in uncounted.items():
        title = f"{kernel} was not counted in {summaries.plural(times, 'launch', 'launches')}: "
        lines += ["", *_wrapped("", title + reason)]
    return "\n".join(map(_printable, lines))


def _printable(text: str) -> str:
    """A source's escape sequences must not reach the terminal."""
    return "".join(each if each.isprintable() else "?" for each in text.rstrip())


def _wrapped(start: str, text: str) -> list[str]:
    indent = " " * len(start)
    return textwrap.wrap(
        text, _WIDTH, initial_indent=start, subsequent_indent=indent, break_on_hyphens=False
    )


def _launch(launch: Launch) -> Iterator[str]:
    yield from _wrapped("", f"{launch.kernel}: {summaries.shape(launch)}")
    if launch.subject.variant:
        yield from _wrapped(f"  {'variant':15}", launch.subject.variant)
    for label, fact in summaries.facts(launch):
        yield from _wrapped(f"  {label:15}", fact)
    yield ""
    yield from _table(launch)
    if launch.findings:
        yield ""
    for number, finding in enumerate(launch.findings, 1):
        yield from _wrapped(f"  {number}. ", summaries.place(finding.line))
        fits = len(str(finding)) <= _WIDTH - 5
        for part in (
            [str(finding)] if fits else [f"{finding.subject}: {finding.cost}.", finding.cure]
        ):
            yield from _wrapped("     ", part)


def _table(launch: Launch) -> Iterator[str]:
    """The lines that cost the most, in the order of the source."""
    shares = summaries.shares(launch)
    costliest = sorted(range(len(shares)), key=lambda index: -shares[index])[:_MOST_LINES]
    rows = [["line", *summaries.COLUMNS, ""]]
    has_one_file = len({launch.lines[index].file for index in costliest}) == 1
    for index in sorted(costliest):
        line = launch.lines[index]
        if shares[index] >= _LEAST_SHARE:
            where = str(line.number) if has_one_file else summaries.place(line)
            rows.append([where, *summaries.cells(line, shares[index]), line.text.strip()])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for *cells, source in rows:
        start = "  " + "  ".join(map(str.rjust, cells, widths)) + "  "
        source, room = source.expandtabs(1), max(_WIDTH - len(start), 20)
        yield start + (source if len(source) <= room else source[: room - 3] + "...")
