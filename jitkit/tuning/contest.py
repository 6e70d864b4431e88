"""Measures the candidates of one call, and keeps a fast wrong one from winning."""

import math
import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from typing import TYPE_CHECKING

from tqdm import tqdm

from jitkit import counters, devices
from jitkit.errors import ArgumentError, Error, LaunchError, SanitizerError
from jitkit.log import logger
from jitkit.tuning import agreement, buffers, hardware, references
from jitkit.tuning.buffers import Buffers, Output, Outputs
from jitkit.tuning.history import RIGHT, History, Measurement
from jitkit.tuning.options import Options
from jitkit.tuning.searching import Search
from jitkit.tuning.sites import Candidate, Site
from jitkit.tuning.spaces import Config
from jitkit.tuning.timing import show_seconds
from jitkit.tuning.trials import Outcome, try_out
from jitkit.views import View

if TYPE_CHECKING:
    from jitkit.tuning.workers import Workers

QUIET_SECONDS = 1.0
"""How long a search runs before it shows its progress."""
_UNTIMED = 1.0  # what every checked candidate counts as, so that the first right one wins


class Contest:
    """A context. Whenever control leaves it, the caller's tensors are as they came."""

    def __init__(
        self, site: Site, configs: dict[str, Config], history: History, options: Options
    ) -> None:
        self._site, self._configs, self._history, self._options = site, configs, history, options
        self._prepared: dict[str, Candidate | Exception] = {}
        self._groups: dict[int, Outputs] = {}
        self._errors: dict[str, Exception] = {}
        self._originals: Outputs = {}
        self._workers: Workers | None = None
        self._has_recalled = False
        self._expected: Outputs = {}
        self._threads = len(os.sched_getaffinity(0))

    def __enter__(self) -> "Contest":
        site, options = self._site, self._options
        with ExitStack() as stack:
            self._buffers = Buffers(stack.enter_context(hardware.using(site.device, site.stream)))
            if site.has_foreign_tensors:  # whose own streams may still be writing them
                devices.synchronize(str(site.device))
            self._extra = options.restore(site.call.values)  # kept alive until the end
            for index, tensor in enumerate(self._extra):
                self._buffers.protect(f"restore[{index}]", View.of(tensor, "restore"))
            if options.isolate or options.ray:
                from jitkit.tuning import workers

                self._workers = stack.enter_context(workers.start(site, self._buffers, options))
            self._cleanup = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def run(self, hints: Sequence[str]) -> str:
        """Searches, and returns the winner's label."""
        labels = list(self._configs)
        order = Search(
            list(self._configs.values()), self._options.budget, hints=map(labels.index, hints)
        )
        for index, text in enumerate(labels):
            if measurement := self._history.measurements.get(text):
                order.tell(index, measurement.seconds)
        title = f"tuning {self._site.kernel.__name__}"
        done = min(len(order.seconds), order.total)
        with tqdm(
            None, title, order.total, False, initial=done, delay=QUIET_SECONDS, disable=None
        ) as progress:
            while batch := order.ask(self._width):
                # Compile what is likely to come next too, but never while something is timed.
                if any(labels[index] not in self._prepared for index in batch):
                    likely = order.ask(self._threads * (4 if order.is_exhaustive else 1))
                    self._prepare([labels[index] for index in (*batch, *likely)])
                for text in self.measure([labels[index] for index in batch]):
                    order.tell(labels.index(text), self._history.measurements[text].seconds)
                    progress.update()
        return self._verdict()

    @property
    def _width(self) -> int:
        return len(self._workers) if self._workers else 1

    def measure(self, labels: Sequence[str]) -> Iterator[str]:
        """Yields each once it is in the history."""
        if not self._has_recalled:
            self._recall()
        for text, outcome in self._try_all(labels, timed=not self._site.call.checked):
            self._record(text, outcome)
            self._history.save()
            yield text

    def _prepare(self, labels: Sequence[str]) -> None:
        def attempt(text: str) -> None:
            try:
                self._prepared[text] = self._site.prepare(self._configs[text])
            except Exception as error:  # also from the user's own source function
                self._prepared[text] = error

        missing = [text for text in dict.fromkeys(labels) if text not in self._prepared]
        pool = ThreadPoolExecutor(self._threads)
        try:
            list(pool.map(attempt, missing))
        finally:
            pool.shutdown(cancel_futures=True)

    def _try_all(self, labels: Sequence[str], *, timed: bool) -> Iterator[tuple[str, Outcome]]:
        self._prepare(labels)
        best = self._history.winner(self._configs)
        to_beat = (
            (self._history.measurements[best].seconds if best else math.inf) if timed else None
        )
        ready = {}
        for text in labels:
            candidate = self._prepared[text]
            if isinstance(candidate, Exception):
                yield text, Outcome(error=candidate)
            else:
                ready[text] = candidate
        if self._workers:
            yield from self._workers.try_all(ready, to_beat)
            return
        for text, candidate in ready.items():
            outcome = try_out(candidate.launch, candidate.written, self._buffers, to_beat)
            if isinstance(error := outcome.error, SanitizerError):
                error.args = (f"{error} The configuration being tried was {text}.",)
                raise error
            yield text, outcome

    def _recall(self) -> None:
        """Outputs are not remembered, so one of each known group runs again to show its own.

        The incumbent is timed again too, since the machine may be busier or idler than it was.
        """
        self._has_recalled, history = True, self._history
        incumbent = history.winner(self._configs)
        for group in history.groups(self._configs):
            text = history.fastest(self._configs, group)
            timed = text == incumbent and not self._site.call.checked
            outcome = text and next(self._try_all([text], timed=timed))[1]
            if not outcome or outcome.error:
                history.forget(group)
                continue
            self._groups[group] = outcome.outputs
            if text and timed:
                counters.count("measurements")
                history.rescale(max(outcome.seconds, 1e-9) / history.measurements[text].seconds)

    def _record(self, text: str, outcome: Outcome) -> None:
        measurement = Measurement(self._site.source_key(self._configs[text]))
        candidate = self._prepared[text]
        if outcome.error or isinstance(candidate, Exception):
            self._errors[text] = error = outcome.error or Exception()
            reason = str(error).removeprefix(f"{self._site.kernel._signature.title}: ")
            measurement.failure = f"{type(error).__name__}: {reason}"
        else:
            measurement.headers, measurement.seconds = candidate.artifact.headers, _UNTIMED
            if not self._site.call.checked:
                counters.count("measurements")
                measurement.seconds = max(outcome.seconds, 1e-9)
            self._judge(measurement, candidate, outcome.outputs)
        self._history.measurements[text] = measurement
        logger.info(
            "tuning %s with %s: %s",
            self._site.kernel.__name__,
            text,
            measurement.failure
            or ("checked" if self._site.call.checked else show_seconds(measurement.seconds)),
        )

    def _judge(self, measurement: Measurement, candidate: Candidate, outputs: Outputs) -> None:
        if self._options.reference:
            if not candidate.written.keys() <= self._expected.keys():
                self._expected = references.run(
                    self._options.reference, candidate, self._site, self._buffers
                )
            if departure := self._difference(outputs, self._expected):
                measurement.failure = f"its output differs from the reference's: {departure}"
            measurement.group = RIGHT
            return
        for group, theirs in self._groups.items():
            departure = self._difference(outputs, theirs)
            if not departure:
                measurement.group = group
                return
            measurement.departure = measurement.departure or departure
        measurement.group = 1 + max(
            [RIGHT, *(m.group for m in self._history.measurements.values())]
        )
        self._groups[measurement.group] = outputs

    def _difference(self, ours: Outputs, theirs: Outputs) -> str | None:
        if (names := self._options.compare) is not None:
            ours, theirs = (
                {name: output for name, output in each.items() if name.partition("[")[0] in names}
                for each in (ours, theirs)
            )
        return agreement.difference(ours, theirs, self._original, self._options.tolerance)

    def _original(self, name: str) -> Output:
        if name not in self._originals:
            self._originals[name] = buffers.read(self._buffers.hardware, self._site.tensors[name])
        return self._originals[name]

    def _verdict(self) -> str:
        history = self._history
        if winner := history.winner(self._configs):
            history.settle(self._configs)
            return winner
        tried = {text: each for text, each in history.measurements.items() if text in self._configs}
        disagree = not all(each.failure for each in tried.values())
        lines = [
            f"  {text}: {each.failure or each.departure or 'the first output'}"
            for text, each in tried.items()
        ]
        history.discard()  # the cause may lie in this call's data, or in this process
        if disagree:
            raise Error(
                "the candidates' outputs disagree, and there is no majority. Pass reference=, "
                "widen rtol= or atol=, or name in compare= the outputs that should agree.\n"
                + "\n".join(lines)
            )
        errors = list(self._errors.values())
        are_alike = len(errors) == len(tried) and len(set(map(str, errors))) == 1
        if are_alike and isinstance(errors[0], ArgumentError):  # nothing to do with tuning
            raise errors[0]
        kinds = {type(error) for error in errors if isinstance(error, Error)}
        kind = kinds.pop() if len(kinds) == 1 else LaunchError
        raise kind(f"all {len(tried)} candidates failed.\n" + "\n".join(lines))
