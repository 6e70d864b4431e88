"""A tuning session, which measures one call's candidates and picks the fastest correct one."""

import copy
import math
import warnings
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace

from tqdm import tqdm

from jitkit.errors import SanitizerError
from jitkit.launcher.views import View
from jitkit.model.target import PLAIN
from jitkit.support import counters
from jitkit.support.log import logger
from jitkit.tuning import comparison, contention, failures, untimed, workers
from jitkit.tuning.buffers import Buffers
from jitkit.tuning.candidates import Candidates
from jitkit.tuning.history import History, Measurement
from jitkit.tuning.inconclusive import Inconclusive
from jitkit.tuning.request import Candidate, Request
from jitkit.tuning.searching import Search
from jitkit.tuning.timing import show_seconds
from jitkit.tuning.trials import Outcome, TrialPlan, TrialPlanner, Wrote, run_trial
from jitkit.tuning.validation import Validator

QUIET_SECONDS = 1.0
"""How long a search runs before it shows a progress bar."""


@contextmanager
def start(request: Request, history: History) -> Iterator["Session"]:
    """Opens the device, and any workers. However it ends, the caller's tensors are unchanged."""
    with request.open_device() as device, ExitStack() as stack:
        device.wait()  # An earlier kernel's fault must not be blamed on a candidate.
        buffers = Buffers(device)
        extra = request.options.restore(request.call.values)  # This list keeps the tensors alive.
        for index, tensor in enumerate(extra):
            buffers.protect(f"restore[{index}]", View.of(tensor, "restore"))
        pool = None
        if request.options.isolate or request.options.ray:
            pool = stack.enter_context(workers.start(request, buffers))
        yield Session(request, history, buffers, pool)


class Session:
    def __init__(
        self, request: Request, history: History, buffers: Buffers, pool: workers.WorkerPool | None
    ) -> None:
        self._request, self._configs, self._history = request, request.configs, history
        self._buffers, self._workers = buffers, pool
        self._planner = TrialPlanner(request, buffers.hardware)
        self._validator = Validator(request, buffers, history)
        self._candidates = Candidates(request)
        self._plans: dict[str, TrialPlan] = {}
        self._wrote: dict[str, Wrote] = {}
        self._errors: dict[str, Exception] = {}
        self._has_saved = False
        self._is_timed = request.call.mode == PLAIN
        self._earlier = copy.deepcopy(history.measurements)

    def run(self, hints: Sequence[str]) -> str:
        """Returns the winner's label. Raises Inconclusive if this call could hide a wrong one."""
        self._rerun_earlier_groups()
        self._claim_known()
        if self._request.call.mode.gpu:
            self._check_in_order()
        else:
            self._search(hints)
        return self._pick_winner()

    def add(self, label: str) -> None:
        """Measures one more configuration after a finished search."""
        self._rerun_earlier_groups()
        self._measure([label])
        self._pick_winner()

    def _claim_known(self) -> None:
        """Lets the twins of what an earlier session measured share those measurements."""
        known = self._history.among(self._configs)
        have_run = (k for k, v in known.items() if not v.failure or v.is_wrong or v.is_fatal)
        self._candidates.prepare(have_run)
        for label in known:
            self._candidates.claim(label)

    def _search(self, hints: Sequence[str]) -> None:
        candidates, history = self._candidates, self._history
        known = history.among(self._configs)
        labels = candidates.distinct(dict.fromkeys([*known, *hints]))
        indices = {label: index for index, label in enumerate(labels)}
        search = Search(
            [self._configs[label] for label in labels],
            self._request.options.budget,
            hints=(indices[label] for label in hints),
        )
        for label, each in known.items():
            self._add_twins(label, label)
            search.record(indices[label], each.seconds)
        title = f"tuning {self._request.signature.name}"
        done = min(len(known), search.total)
        with tqdm(
            None, title, search.total, False, initial=done, delay=QUIET_SECONDS, disable=None
        ) as progress:
            while batch := search.next_batch(self._workers.count if self._workers else 1):
                # Compile what is likely to come next too, but never while something is timed.
                if not all(candidates.is_prepared(labels[index]) for index in batch):
                    ahead = candidates.threads * (4 if search.is_exhaustive else 1)
                    candidates.prepare(labels[i] for i in (*batch, *search.next_batch(ahead)))
                for label, first in self._measure([labels[index] for index in batch]).items():
                    is_free = label != first and search.refund()
                    if not is_free and label != first:
                        twin = replace(history.measurements[first], twins={})
                        twin.source = self._request.source_key(label)
                        history.measurements[label] = twin
                    search.record(indices[label], history.measurements[first].seconds)
                    progress.total = search.total
                    progress.update()

    def _check_in_order(self) -> None:
        """On a simulated GPU, the first candidate that fits and is correct wins."""
        known, wanted = self._history.measurements, untimed.most_candidates()
        wanted = min(wanted, self._request.options.budget)
        for label in self._configs:
            if label not in known and self._measure([label])[label] != label:
                continue
            if (wanted := wanted - (label in self._wrote or not known[label].failure)) < 1:
                break

    def _measure(self, labels: Sequence[str]) -> dict[str, str]:
        """Tries the configurations, and maps each to the one that has its result in the history."""
        self._candidates.prepare(labels)
        firsts = {label: self._candidates.claim(label) for label in labels}
        new = [label for label in labels if firsts[label] == label]
        for label, outcome in self._try_all(new, self._time_to_beat()):
            self._record(label, outcome)
            self._add_twins(label, label)
            if self._is_informative(label) or self._history.measurements[label].is_fatal:
                self._save()
        for label in firsts.keys() - new:
            self._add_twins(firsts[label], label)
        return firsts

    def _add_twins(self, first: str, label: str) -> None:
        """Lets the measurement of `first` stand for `label`, and for all of the same recipe."""
        known = self._history.measurements
        if twins := [each for each in self._candidates.alike(label) if each not in known]:
            known[first].twins |= dict.fromkeys(twins, self._request.source_key(label))

    def _time_to_beat(self, besides: str | None = None) -> float | None:
        best = self._history.winner(self._configs.keys() - {besides} if besides else self._configs)
        seconds = self._history.measurements[best].seconds if best else math.inf
        return seconds if self._is_timed else None

    def _retime(self, label: str) -> bool:
        """Times a drowned candidate again, and returns whether the new time is sound."""
        measurement = self._history.measurements[label]
        _, outcome = next(self._try_all([label], self._time_to_beat(besides=label)))
        if outcome.seconds < math.inf:
            counters.count("measurements")
            if not outcome.is_drowned or outcome.seconds < measurement.seconds:
                measurement.seconds, measurement.is_drowned = outcome.seconds, outcome.is_drowned
        return not measurement.is_drowned

    def _is_informative(self, label: str) -> bool:
        return label in self._wrote and self._wrote[label] in self._plans[label].informative

    def _save(self) -> None:
        self._has_saved = True
        self._history.save()

    def _try_all(
        self, labels: Sequence[str], to_beat: float | None
    ) -> Iterator[tuple[str, Outcome]]:
        """Nothing is timed if `to_beat` is None."""
        self._candidates.prepare(labels)
        ready = {}
        for label in labels:
            candidate = self._candidates[label]
            if isinstance(candidate, Exception):
                yield label, Outcome(error=candidate)
                continue
            try:
                self._plans[label] = self._planner.plan(candidate)
            except Exception as error:  # The user's grid function may raise anything.
                yield label, Outcome(error=error)
            else:
                ready[label] = candidate, self._plans[label]
        if self._workers:
            outcomes = self._workers.try_all(ready, to_beat)
        else:
            outcomes = ((label, self._try_here(label, *ready[label], to_beat)) for label in ready)
        for label, outcome in outcomes:
            if not outcome.error:
                self._wrote[label] = outcome.wrote
            yield label, outcome

    def _try_here(
        self, label: str, candidate: Candidate, plan: TrialPlan, to_beat: float | None
    ) -> Outcome:
        outcome = run_trial(candidate.launch, candidate.written, self._buffers, plan, to_beat)
        error = outcome.error
        if isinstance(error, SanitizerError):
            error.args = (f"{error} The configuration being tried was {label}.",)
            raise error
        if error and outcome.is_context_lost:
            self._record(label, outcome)
            if not any(map(self._is_informative, self._wrote)):
                self._history.revert(self._earlier)
            self._save()
            error.args = (
                f"{error} The configuration being tried was {label}, and this process can no "
                "longer use the GPU. The next run will skip that configuration; isolate=True lets "
                "tuning outlive such a fault.",
            )
            raise error
        return outcome

    def _rerun_earlier_groups(self) -> None:
        """Runs one candidate of each stored group again, since the cache holds no outputs.

        The best so far is also timed again, since the machine may be busier or idler than it was.
        """
        history = self._history
        best = history.winner(self._configs)
        for group in history.groups(self._configs):
            label = history.fastest(self._configs, group)
            assert label
            known = history.measurements[label]
            is_timed = label == best and self._is_timed
            _, outcome = next(self._try_all([label], math.inf if is_timed else None))
            if outcome.error:
                history.forget(group)
                continue
            self._validator.groups[group] = outcome.outputs
            history.recount(label, self._validator.count_unwritten(self._plans[label], outcome))
            if max(outcome.seconds, known.seconds) < math.inf:
                counters.count("measurements")
                if not (outcome.is_drowned or known.is_drowned):
                    history.rescale(outcome.seconds / known.seconds)

    def _record(self, label: str, outcome: Outcome) -> None:
        measurement = Measurement(self._request.source_key(label))
        candidate = self._candidates[label]
        has_run = isinstance(candidate, Candidate)
        if isinstance(candidate, Candidate):
            measurement.headers = candidate.artifact.headers
        if outcome.error or isinstance(candidate, Exception):
            self._errors[label] = error = outcome.error or Exception()
            reason = str(error).removeprefix(f"{self._request.signature.title}: ")
            measurement.failure = f"{type(error).__name__}: {reason}"
            measurement.is_transient = failures.is_transient(error, has_run=has_run)
            measurement.is_fatal = has_run and failures.is_fatal(error)
        else:
            measurement.seconds, measurement.is_drowned = outcome.seconds, outcome.is_drowned
            if outcome.seconds < math.inf:
                counters.count("measurements")
            elif self._is_informative(label):
                measurement.seconds = untimed.UNTIMED
            self._validator.validate(measurement, candidate, self._plans[label], outcome)
        self._history.measurements[label] = measurement
        passed = "checked" if outcome.seconds == math.inf else show_seconds(outcome.seconds)
        name = self._request.signature.name
        logger.info("tuning %s with %s: %s", name, label, measurement.failure or passed)

    def _pick_winner(self) -> str:
        history = self._history
        if not history.winner(self._configs):
            error = failures.why_no_winner(history.among(self._configs), self._errors.values())
            history.revert({})  # Keep nothing: the cause may be this call's data, or this process.
            self._save()
            raise error
        history.apply_vote(self._configs)
        is_sound = contention.settle(lambda: history.drowned(self._configs), self._retime)
        winner = history.winner(self._configs)
        assert winner
        reported = {k for old, m in self._earlier.items() if m.is_wrong for k in (old, *m.twins)}
        wrong = {
            label: each.failure
            for label, each in history.with_twins().items()
            if each.is_wrong and label not in reported
        }
        is_conclusive = self._is_conclusive(winner)
        if is_conclusive and is_sound:
            self._save()
        elif self._has_saved:
            history.save(history.reverted(self._earlier))
        if not is_conclusive:
            history.revert(self._earlier)
        if wrong:
            warnings.warn(
                f"jitkit: some configurations of {self._request.signature.title} give wrong "
                "results, and will not be used. Mend the kernel, or rule them out with where=.\n"
                + comparison.list_failures(wrong),
                RuntimeWarning,
                stacklevel=2,
            )
        if not is_conclusive:
            raise Inconclusive(winner, tuple(self._plans), self._inputs_that_mattered())
        return winner

    def _is_conclusive(self, winner: str) -> bool:
        """Whether the call showed what the winner computes, or no call could."""
        if winner not in self._wrote:  # The winner's output was checked on an earlier call.
            return any(map(self._is_informative, self._wrote))
        has_outputs = any(plan.watched for plan in self._plans.values())
        return self._is_informative(winner) and bool(self._plans[winner].watched) == has_outputs

    def _inputs_that_mattered(self) -> tuple[str, ...]:
        runs = ((self._plans[label], wrote) for label, wrote in self._wrote.items())
        reads = (plan.read for plan, wrote in runs if wrote not in plan.ignores_data)
        return tuple(sorted(set().union(*reads)))
