"""A report as one HTML page. All text goes through `tag`, which escapes whatever is not markup."""

import base64
import hashlib
from collections.abc import Iterator, Mapping, Sequence
from importlib import resources
from pathlib import PurePath

from jitkit.analysis.profiler import pictures, summaries
from jitkit.analysis.profiler.counts import Access, Line
from jitkit.analysis.profiler.findings import Launch
from jitkit.analysis.profiler.markup import Markup, tag
from jitkit.analysis.profiler.subjects import Position

# A button shows the element that it names, in place of that element's siblings.
_SCRIPT = """
document.addEventListener("click", (event) => {
  const button = event.target.closest("[data-shows]");
  if (!button) return;
  const chosen = document.getElementById(button.dataset.shows);
  for (const each of chosen.parentElement.children) each.hidden = each !== chosen;
  for (const each of document.querySelectorAll("[data-shows]")) {
    each.setAttribute("aria-pressed", !document.getElementById(each.dataset.shows).hidden);
  }
});
"""


def report(gpu: str, kernels: Sequence[Launch], uncounted: Mapping[tuple[str, str], int]) -> str:
    digest = base64.b64encode(hashlib.sha256(_SCRIPT.encode()).digest()).decode()
    policy = f"default-src 'none'; style-src 'unsafe-inline'; script-src 'sha256-{digest}'"
    title = f"Profile for the {gpu}"
    head = [
        tag("meta", charset="utf-8"),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("meta", http_equiv="Content-Security-Policy", content=policy),
        tag("title", title),
        tag("style", Markup(resources.files(__package__).joinpath("page.css").read_text())),
    ]
    buttons = [
        _button(f"k{index}", index == 0, _tab_name(each, kernels), title=summaries.shape(each))
        for index, each in enumerate(kernels)
    ]
    notes = [
        tag("p", f"{kernel} was not counted in {times:,} of its launches: {reason}", class_="note")
        for (kernel, reason), times in uncounted.items()
    ]
    sections = [
        tag("section", *_section(each, f"k{index}"), id=f"k{index}", hidden=index > 0)
        for index, each in enumerate(kernels)
    ]
    body = [
        tag("header", tag("h1", title), tag("nav", *buttons), tag("p", summaries.DISCLAIMER)),
        *notes,
        tag("main", *sections or [tag("p", "No kernel was launched.")]),
        tag("script", Markup(_SCRIPT)),
    ]
    return "<!doctype html>\n" + tag("html", tag("head", *head), tag("body", *body), lang="en")


def _tab_name(launch: Launch, kernels: Sequence[Launch]) -> str:
    namesakes = [each for each in kernels if each.kernel == launch.kernel]
    return launch.kernel + f" #{namesakes.index(launch) + 1}" * (len(namesakes) > 1)


def _button(target: str, is_chosen: bool, *content: str, **attributes: str) -> Markup:
    pressed = str(is_chosen).lower()
    return tag("button", *content, data_shows=target, aria_pressed=pressed, **attributes)


def _section(launch: Launch, key: str) -> Iterator[Markup]:
    accesses = [(line, each) for line in launch.lines for each in line.accesses if each.width]
    names = {id(access): f"{key}a{index}" for index, (_, access) in enumerate(accesses)}
    first = max((each for _, each in accesses), key=lambda x: x.units - x.ideal, default=None)
    figures = [
        tag("figure", *_figure(line, each), id=names[id(each)], hidden=each is not first)
        for line, each in accesses
    ]
    buttons = {
        id(each): _button(names[id(each)], each is first, each.title, class_=_verdict(each))
        for _, each in accesses
    }
    facts = [tag("dt", label) + tag("dd", fact) for label, fact in summaries.facts(launch)]
    variant = f"; {launch.subject.variant}" * bool(launch.subject.variant)
    left = [
        tag("h2", launch.kernel, tag("small", summaries.shape(launch) + variant)),
        _findings(launch, key),
        tag("div", tag("table", *_source(launch, key, buttons)), class_="source"),
        tag("dl", *facts),
    ]
    right = [
        *([tag("h3", "The worst request of the chosen access")] if figures else []),
        tag("div", *figures),
        tag("h3", "Roofline: a bound, not a measurement"),
        pictures.roofline(launch.roofline),
    ]
    yield tag("div", *left)
    yield tag("aside", *right)


def _verdict(access: Access) -> str:
    return "wasteful" if access.units + access.repeats > 1.1 * access.ideal else "fine"


def _row_name(launch: Launch, key: str, line: Line) -> str:
    return f"{key}l{launch.lines.index(line)}"


def _findings(launch: Launch, key: str) -> Markup:
    items = [
        tag(
            "li",
            tag("a", summaries.place(each.line), href=f"#{_row_name(launch, key, each.line)}"),
            " ",
            tag("code", each.subject),
            f": {each.cost}. ",
            tag("strong", each.cure),
        )
        for each in launch.findings
    ]
    return tag("ol", *items, class_="findings") if items else tag("p", "No findings.")


def _source(launch: Launch, key: str, buttons: Mapping[int, Markup]) -> Iterator[Markup]:
    shares = summaries.shares(launch)
    counted = {Position(each.file, each.number): index for index, each in enumerate(launch.lines)}
    previous, most = Position("", 0), max(shares, default=0) or 1
    for position in sorted({*launch.subject.listing, *counted}):
        if position.file != previous.file:
            headings = [tag("th", each) for each in ("line", *summaries.COLUMNS)]
            yield tag(
                "tr",
                *headings,
                tag("th", PurePath(position.file).name, class_="file", title=position.file),
            )
        elif position.number > previous.number + 1:
            yield tag("tr", tag("td", "..."))
        previous, text = position, tag("code", launch.subject.listing.get(position, ""))
        if (index := counted.get(position)) is None:
            gap = tag("td", colspan=len(summaries.COLUMNS))
            yield tag("tr", tag("td", str(position.number)), gap, tag("td", text), class_="idle")
            continue
        line = launch.lines[index]
        cells = [str(line.number), *summaries.cells(line, shares[index])]
        chips = [buttons[id(each)] for each in line.accesses if id(each) in buttons]
        yield tag(
            "tr",
            *(tag("td", cell) for cell in cells),
            tag("td", text, *([tag("div", *chips)] if chips else [])),
            id=f"{key}l{index}",
            style=f"--heat: {shares[index] / most:.2f}",
            title="\n".join(f"{name}: {n:,}" for name, n in line.counts.items() if n),
        )


def _figure(line: Line, access: Access) -> Iterator[Markup]:
    worst = access.worst
    yield tag(
        "figcaption",
        tag("strong", f"{summaries.place(line)}: {access.title}"),
        f", {access.width} bytes a lane. {access.unit.capitalize()}: {worst.units} here, "
        f"{worst.ideal} at best, and {access.units / access.requests:.1f} on average over "
        f"{summaries.plural(access.requests, 'request')}.",
    )
    yield pictures.banks(access) if access.space == "shared" else pictures.sectors(access)
