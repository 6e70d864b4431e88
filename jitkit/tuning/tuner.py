"""Chooses a call's configuration.

In order of preference, that is a pinned winner, a winner from the cache, or the result of a new
tuning session. When nothing may be timed, it is the winner of the nearest key.
"""

import json
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from typing import Any

from jitkit import modes
from jitkit.errors import Error
from jitkit.jit.cache import local
from jitkit.jit.provider import Jit
from jitkit.model.call import Call
from jitkit.support.locks import ProcessLock, delaying_forks
from jitkit.tuning import hardware, winners
from jitkit.tuning.history import History, OtherWinners, cache_key
from jitkit.tuning.inconclusive import Inconclusive, InconclusiveCalls
from jitkit.tuning.options import Options
from jitkit.tuning.request import Request
from jitkit.tuning.spaces import Config, Space, as_json, label_of
from jitkit.tuning.winners import Pins, Winner

_MOST_HINTS = 3

# Two searches at once would spoil each other's timings.
_measuring = ProcessLock()


@dataclass(frozen=True)
class Trial:
    """One configuration that was tried for one key."""

    device: str
    key: dict[str, Any]
    config: dict[str, Any]
    seconds: float
    """The median time, or infinity if the configuration never ran."""
    failure: str | None
    """Why the configuration could not win, if it failed."""
    won: bool


@dataclass
class _Problem:
    """The state of tuning for one key on one device model."""

    model: str
    key: dict[str, Any]
    history: History
    chosen: str | None = None
    is_guess: bool = False
    """Whether the choice rests on drowned timings, and so must not outlive the process."""
    inconclusive: InconclusiveCalls = field(default_factory=InconclusiveCalls)


class Tuner:
    def __init__(
        self, provider: Jit, space: Space, options: Options, *, checked: bool = False
    ) -> None:
        """A `checked` tuner, for any mode but the plain one, times and stores nothing."""
        self._provider, self._space, self._is_checked = provider, space, checked
        local_only = replace(options, isolate=False, ray=False, distributed=False)
        self._options = local_only if checked else options
        self._title = provider.signature.title
        self._pins = Pins(provider, space)
        self._problems: dict[str, _Problem] = {}
        self._winners_by_model: dict[str, OtherWinners] = {}

    def forget(self) -> None:
        self._problems = {}

    def trials(self) -> list[Trial]:
        return [
            Trial(
                problem.model,
                problem.key,
                json.loads(label),
                each.seconds,
                each.failure,
                label == problem.chosen,
            )
            for problem in list(self._problems.values())
            for label, each in problem.history.with_twins().items()
        ]

    def known_winners(self) -> list[Winner]:
        """This kernel's winners. A pinned one replaces a measured one if it is in the space."""
        found = [
            self._winner(each.model, each.key, json.loads(each.chosen))
            for each in list(self._problems.values())
            if each.chosen and not each.is_guess
        ]
        pins = self._pins.by_problem()
        usable = {problem: pin for problem, pin in pins.items() if self._pins.has_config(pin)}
        return list(({each.problem: each for each in found} | usable).values())

    def preferred(self, call: Call, architecture: str) -> list[Config]:
        """The call's configurations, with those first that won for it on that architecture."""
        from jitkit.model.gpu_models import architecture_of

        configs, key = self._space.candidates(call), self._key(call)
        won = [
            label_of(each.config)
            for each in self.known_winners()
            if each.problem == self._winner(each.device, key, {}).problem
            and architecture_of(each.device) == architecture
        ]
        return [configs[label] for label in dict.fromkeys([*won, *configs]) if label in configs]

    def _winner(self, model: str, key: dict[str, Any], config: dict[str, Any]) -> Winner:
        return Winner(self._title, model, key, config, owner=self._pins.owner)

    def choose(self, call: Call, grid: Any, stream: int) -> tuple[Config, bool]:
        """Returns the configuration, and whether it is the key's winner and not a fallback."""
        request = Request(self._provider, self._space, self._options, call, grid, stream)
        configs, key = request.configs, self._key(call)
        own = self._winner(request.model, key, {})
        if label := self._pins.find(own, configs, call):
            return configs[label], True
        if len(configs) == 1:
            return next(iter(configs.values())), True
        with _measuring.held():
            if own.problem not in self._problems:
                history = History(self._cache_key(request, key), f"timings of {self._title}")
                self._problems[own.problem] = _Problem(request.model, key, history)
            problem = self._problems[own.problem]
            try:
                label = self._find_winner(request, problem)
            except Inconclusive as result:
                return configs[result.label], False
            if label is None:
                return self._fallback(request, problem), False
            problem.chosen = label
            problem.is_guess |= bool(problem.history.drowned(configs))
            if problem.is_guess:
                from jitkit.tuning import contention

                contention.warn_once(self._title)
                return configs[label], True
            self._other_winners(request).add(key, label, problem.history.measurements[label].source)
            if not self._is_checked:
                winners.found[own.entry_id] = replace(own, config=json.loads(label))
            return configs[label], True

    def _find_winner(self, request: Request, problem: _Problem) -> str | None:
        """The label of the key's winner, or None if that needs timing, which is forbidden now.

        Raises Inconclusive if this call cannot tell the candidates apart.
        """
        history, configs = problem.history, request.configs

        def is_complete() -> bool:
            return history.is_complete(configs, self._options.budget)

        def remembered() -> str | None:
            if not is_complete():
                history.load(lambda stored: self._is_current(stored, request))
            return history.winner(configs) if is_complete() else None

        if modes.is_frozen() or hardware.is_capturing(request.device, request.stream):
            return problem.chosen if problem.chosen in configs else remembered()
        with delaying_forks():
            from jitkit.tuning import session

        def tune_locally() -> str:
            if winner := remembered():
                return winner
            if earlier := problem.inconclusive.find(request):
                raise earlier
            with local.current().lock(history.key, "tune") if history.key else nullcontext():
                if winner := remembered():  # Another process tuned it while we waited.
                    return winner
                hints = [label for label, _ in self._nearest(request, problem.key)]
                try:
                    with session.start(request, history) as tuning:
                        return tuning.run(hints[:_MOST_HINTS])
                except Inconclusive as result:
                    problem.inconclusive.add(request, result)
                    raise

        if not self._options.distributed:
            return tune_locally()
        from jitkit.tuning import ranks

        agreed, problem.is_guess = ranks.agree(request, problem.key, history, tune_locally)
        if agreed not in history.measurements:
            with session.start(request, history) as tuning:
                tuning.add(agreed)
        return ranks.unless_failed(agreed, request, history)

    def _is_current(self, stored: History, request: Request) -> bool:
        """Whether stored measurements were made with today's source and headers."""
        known = stored.among(request.configs)
        sources = {label: each.source for label, each in known.items()}
        for each in known.values():  # A twin of the same source changes only if that source does.
            twins = each.twins.items()
            sources |= {k: v for k, v in twins if v != each.source and k in request.configs}
        if not known or any(request.source_key(label) != sources[label] for label in sources):
            return False
        best = stored.winner(known) or min(known, key=lambda label: known[label].seconds)
        try:
            return bool(known[best].failure and not known[best].headers) or (
                request.build(best).headers == known[best].headers
            )
        except Error:
            return False

    def _key(self, call: Call) -> dict[str, Any]:
        key = self._space.static_key(call)
        for name, bucket in self._options.key.items():
            if bucket:
                value = as_json(bucket(call.values[name]))
                key[name] = [key[name], value] if name in key else value
            elif name not in key:
                key[name] = as_json(call.values[name])
        return key

    def _cache_key(self, request: Request, *key: Any) -> str | None:
        if self._is_checked:
            return None
        # The space is left out, so that an added configuration finds the others' timings.
        identity = self._provider.identity
        return cache_key(self._title, identity, request.model, self._options.checks(), *key)

    def _other_winners(self, request: Request) -> OtherWinners:
        others = OtherWinners(self._cache_key(request), f"winners of {self._title}")
        return self._winners_by_model.setdefault(request.model, others)

    def _nearest(self, request: Request, key: dict[str, Any]) -> list[tuple[str, str | None]]:
        """Other keys' winners, nearest first, each as a label and a source key (None if pinned)."""
        nearest = self._other_winners(request).nearest(key, self._pins.rows(request.model))
        return [(label, source) for label, source in nearest if label in request.configs]

    def _fallback(self, request: Request, problem: _Problem) -> Config:
        """The winner of the nearest key that can run. During graph capture, any that can run."""
        key, known = problem.key, problem.history.measurements
        failed = {label for label, each in known.items() if each.is_wrong or each.is_fatal}
        nearest = self._nearest(request, key)
        labels = [label for label, source in nearest if source in (None, request.source_key(label))]
        labels += [] if modes.is_frozen() else request.configs
        usable = (label for label in labels if label not in failed)
        return request.configs[winners.fallback(usable, request.prepare, request.model, key)]
