"""Decides which configurations to measure, with Bayesian optimisation if they exceed the budget."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from jitkit.errors import ArgumentError, Error
from jitkit.tuning.spaces import as_config, expand
from jitkit.tuning.surrogate import Surrogate

_MOST_REFUNDS = 256  # Each may have cost a compile.


class Search:
    """Tries the hints first; then all the rest if the budget allows, else what a model suggests."""

    def __init__(
        self,
        configs: Sequence[Mapping[str, Any]],
        budget: int,
        seed: int = 0,
        hints: Iterable[int] = (),
    ) -> None:
        self.total = min(budget, len(configs))
        self.seconds: dict[int, float] = {}
        self._most = min(budget + _MOST_REFUNDS, len(configs))
        self._refunds = 0
        self.is_exhaustive = budget >= len(configs)
        self._planned = [*hints, *range(len(configs) if self.is_exhaustive else 0)]
        self._model = None if self.is_exhaustive else Surrogate(configs, seed)

    def record(self, index: int, seconds: float) -> None:
        """A failure takes infinitely long."""
        self.seconds[index] = seconds

    def refund(self) -> bool:
        """Takes back the cost of a choice that needed no measurement, unless too many have."""
        self._refunds += 1
        self.total = min(self.total + 1, self._most)
        return self.is_exhaustive or self._refunds <= _MOST_REFUNDS

    def next_batch(self, count: int) -> list[int]:
        """Up to `count` indices to measure next, best first, or none when the search is over."""
        count = max(0, min(count, self.total - len(self.seconds)))
        chosen = [index for index in self._planned if index not in self.seconds]
        if self._model and len(chosen) < count:
            chosen += self._model.suggest(self.seconds, count)
        return list(dict.fromkeys(chosen))[:count]


def check_budget(budget: object) -> int:
    if not isinstance(budget, int) or budget < 1:
        raise ArgumentError(f"budget={budget!r} must count measurements. Give 1 or more.")
    return budget


def search(configs: Any, measure: Callable[[Any], float], *, budget: int, seed: int = 0) -> Any:
    """The fastest configuration found with at most `budget` calls of `measure`.

    `configs` is a list of dicts or of `triton.Config`, or a dict of value lists.
    `measure(config)` gives seconds, or `inf` for a failure.
    """
    listed = expand(configs)
    order = Search([as_config(config) for config in listed], check_budget(budget), seed)
    while batch := order.next_batch(1):
        seconds = float(measure(listed[batch[0]]))
        order.record(batch[0], math.inf if math.isnan(seconds) else seconds)
    best = min(order.seconds, key=order.seconds.__getitem__)
    if order.seconds[best] == math.inf:
        raise Error(f"all {len(order.seconds)} configurations that were measured failed.")
    return listed[best]
