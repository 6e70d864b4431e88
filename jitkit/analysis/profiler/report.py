"""The report that `jk.profile` yields."""

import json
import os
from collections import Counter

from jitkit.analysis.profiler import data, page, text
from jitkit.analysis.profiler.findings import Launch
from jitkit.support.files import write_output


class Report:
    """The launches made so far. Printing it shows them grouped by kernel."""

    def __init__(self, gpu: str) -> None:
        self.gpu = gpu
        self.launches: list[Launch] = []
        self.uncounted: Counter[tuple[str, str]] = Counter()
        """The launches on a real GPU that could not be counted, by kernel and reason."""

    def add(self, launch: Launch) -> None:
        self.launches.append(launch)

    def add_uncounted(self, kernel: str, reason: str) -> None:
        self.uncounted[kernel, reason] += 1

    @property
    def kernels(self) -> list[Launch]:
        """The sum of the launches of each variant and block size, in the order of first launch."""
        groups: dict[object, list[Launch]] = {}
        for launch in list(self.launches):
            groups.setdefault((launch.subject.key, launch.block, launch.shared), []).append(launch)
        return [each[0] if len(each) == 1 else Launch.sum_of(each) for each in groups.values()]

    def __str__(self) -> str:
        return text.report(self.gpu, self.kernels, self.uncounted)

    def __repr__(self) -> str:
        return f"<jitkit profile of {len(self.launches)} launches on the {self.gpu}>"

    def to_json(self, path: str | os.PathLike[str]) -> None:
        content = data.report(self.gpu, self.launches, self.kernels, self.uncounted)
        write_output(path, [json.dumps(content, allow_nan=False).encode(), b"\n"])

    def to_html(self, path: str | os.PathLike[str]) -> None:
        """Writes one page that needs no other file and no network."""
        content = page.report(self.gpu, self.kernels, self.uncounted)
        write_output(path, [content.encode(errors="replace")])
