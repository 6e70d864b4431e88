"""The order in which configurations are measured."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from jitkit.errors import ArgumentError, Error
from jitkit.tuning.spaces import as_config, expand

if TYPE_CHECKING:
    from jitkit.tuning.model import Model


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
        self._planned = list(hints)
        self._model: Model | None = None
        self.is_exhaustive = budget >= len(configs)
        if self.is_exhaustive:
            self._planned += range(len(configs))
        else:
            from jitkit.tuning import model

            self._model = model.Model(configs, seed)

    def ask(self, count: int) -> list[int]:
        """Up to `count` to measure next, the most promising first; none when the search is over."""
        count = max(0, min(count, self.total - len(self.seconds)))
        chosen = [index for index in self._planned if index not in self.seconds]
        if self._model and len(chosen) < count:
            chosen += self._model.ask(count)
        return list(dict.fromkeys(chosen))[:count]

    def tell(self, index: int, seconds: float) -> None:
        self.seconds[index] = seconds
        if self._model:
            self._model.tell(index, seconds)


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
    while batch := order.ask(1):
        seconds = float(measure(listed[batch[0]]))
        order.tell(batch[0], math.inf if math.isnan(seconds) else seconds)
    best = min(order.seconds, key=order.seconds.__getitem__)
    if order.seconds[best] == math.inf:
        raise Error(f"all {len(order.seconds)} configurations that were measured failed.")
    return listed[best]
