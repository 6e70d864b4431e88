"""Decides which configurations to measure, with Bayesian optimisation if they exceed the budget."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jitkit.errors import ArgumentError, Error
from jitkit.model.call import typed
from jitkit.tuning.spaces import as_config, expand

Array = NDArray[Any]
Distance = Callable[[Array, Array], Array]
"""Maps two lists of a parameter's codes to the matrix of distances between each pair."""

_MOST_REFUNDS = 256  # Each may have cost a compile.
_RANDOM_STARTS = 8
_MAX_SCORED = 5000  # configurations per choice
_MAX_FITTED = 200  # measurements, since fitting is cubic in them
_FIT_STEPS = 6
_NOISE = 1e-2
_PRIOR_PRECISION = 0.5

# The expected improvement at each standard score, since NumPy has no erfc.
_Z = np.linspace(-30, 30, 601)
_LOG_IMPROVEMENT = np.log(
    [math.exp(-z * z / 2) / math.sqrt(2 * math.pi) + z * math.erfc(-z / 2**0.5) / 2 for z in _Z]
)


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
        self._model = None if self.is_exhaustive else _GaussianProcess(configs, seed)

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
        order.seconds[batch[0]] = math.inf if math.isnan(seconds) else seconds
    best = min(order.seconds, key=order.seconds.__getitem__)
    if order.seconds[best] == math.inf:
        raise Error(f"all {len(order.seconds)} configurations that were measured failed.")
    return listed[best]


class _GaussianProcess:
    """Predicts a configuration's speed from those of similar configurations.

    Two values of a parameter have three distances: whether they differ, how far apart they rank,
    and whether only one is a power of two. The weight of each is learnt from the measurements.
    """

    def __init__(self, configs: Sequence[Mapping[str, Any]], seed: int) -> None:
        self._random = np.random.default_rng(seed)
        names = dict.fromkeys(name for config in configs for name in config)
        columns = [_encode([config.get(name) for config in configs]) for name in names]
        self._codes = np.array([codes for codes, _ in columns], int).reshape(-1, len(configs)).T
        self._distances = [
            (axis, distance) for axis, (_, each) in enumerate(columns) for distance in each
        ]
        self._prior = math.log(2 / max(len(self._distances), 1))
        self._log_weights = np.full(len(self._distances), self._prior)
        self._shuffled = self._random.permutation(len(configs))

    def suggest(self, seconds: Mapping[int, float], count: int) -> list[int]:
        """The most promising configurations that have not been measured, best first."""
        times = np.array(list(seconds.values()))
        untried = self._shuffled[~np.isin(self._shuffled, list(seconds))]
        can_learn = len(times) >= _RANDOM_STARTS and np.isfinite(times).any() and self._distances
        if not can_learn or len(untried) <= count:
            return [int(index) for index in untried[:count]]
        kept = np.argsort(times, kind="stable")[:_MAX_FITTED]
        tried = self._codes[np.array(list(seconds))[kept]]
        scores = _scores(times[kept])
        inverse = self._fit(tried, scores)
        candidates = self._shortlist(untried, tried[:3])
        improvement = self._log_improvement(self._codes[candidates], tried, scores, inverse)
        return [int(index) for index in candidates[np.argsort(-improvement)[:count]]]

    def _fit(self, tried: Array, scores: Array) -> Array:
        """Takes a few gradient steps on the marginal likelihood. Returns the inverse covariance."""
        distances = np.array([d(tried[:, axis], tried[:, axis]) for axis, d in self._distances])
        for step in range(_FIT_STEPS + 1):
            weights = np.exp(self._log_weights)
            covariance = np.exp(-np.tensordot(weights, distances, 1))
            inverse: Array = np.linalg.inv(covariance + _NOISE * np.eye(len(tried)))
            if step < _FIT_STEPS:
                solved = inverse @ scores
                variance = max(scores @ solved / len(scores), 1e-9)
                sensitivity = (np.outer(solved, solved) / variance - inverse) * covariance
                gradient = -0.5 * weights * np.tensordot(distances, sensitivity, 2)
                gradient -= (self._log_weights - self._prior) * _PRIOR_PRECISION
                self._log_weights += np.clip(0.2 * gradient, -0.3, 0.3)
        return inverse

    def _shortlist(self, untried: Array, fastest: Array) -> Array:
        """In a large space, picks the fastest configurations' neighbours and a random sample."""
        if len(untried) <= _MAX_SCORED:
            return untried
        sample = self._random.choice(untried, min(len(untried), 8 * _MAX_SCORED), replace=False)
        codes = self._codes[sample]
        steps = np.min([(codes != each).sum(1) for each in fastest], 0)
        nearest = np.argsort(steps, kind="stable")[: _MAX_SCORED // 2]
        return np.union1d(sample[nearest], sample[: _MAX_SCORED // 2])

    def _log_improvement(self, codes: Array, tried: Array, scores: Array, inverse: Array) -> Array:
        """The logarithm of each configuration's expected improvement on the best so far."""
        # Each distinct value is scored once, since most parameters have only a few.
        distinct = [np.unique(column, return_inverse=True) for column in codes.T]
        by_axis: dict[int, Array] = {}
        for (axis, distance), weight in zip(
            self._distances, np.exp(self._log_weights), strict=True
        ):
            table = weight * distance(distinct[axis][0], tried[:, axis])
            by_axis[axis] = by_axis.get(axis, 0) + table
        distances = np.zeros((len(codes), len(tried)), np.float32)
        for axis, table in by_axis.items():
            distances -= table.astype(np.float32)[distinct[axis][1]]
        covariance = np.exp(distances)
        solved = inverse @ scores
        explained = np.einsum("ij,ij->i", covariance @ inverse.astype(np.float32), covariance)
        variance = scores @ solved / len(scores) * (1 - explained)
        spread = np.sqrt(np.maximum(variance, 1e-9))
        z = (covariance @ solved.astype(np.float32) - scores.max()) / spread
        return np.asarray(np.log(spread) + np.interp(z, _Z, _LOG_IMPROVEMENT))


def _scores(times: Array) -> Array:
    """Normalised speeds. Unlike times, they make the model fit the fast configurations best."""
    speeds = 1 / np.maximum(times, 1e-12)
    speeds = np.maximum(speeds, np.quantile(speeds[np.isfinite(times)], 0.25))
    return np.asarray((speeds - speeds.mean()) / (speeds.std() or 1))


def _encode(values: Sequence[Any]) -> tuple[list[int], list[Distance]]:
    """Numbers one parameter's values, and lists the distances that apply to them."""
    distinct = {typed(value): value for value in values}
    is_number = all(isinstance(value, int | float) for value in distinct.values())
    ordered = sorted(distinct, key=distinct.__getitem__) if is_number else list(distinct)
    codes = {key: code for code, key in enumerate(ordered)}
    distances: list[Distance] = []
    if len(ordered) > 1:
        distances.append(lambda a, b: 1.0 * (a[:, None] != b))
    if is_number and len(ordered) > 2:
        rank = np.linspace(0, 1, len(ordered))
        distances.append(lambda a, b: (2 * (rank[a, None] - rank[b])) ** 2)
        is_power = np.array([math.frexp(distinct[key])[0] == 0.5 for key in ordered])
        if 1 < is_power.sum() < len(ordered) - 1:
            distances.append(lambda a, b: 1.0 * (is_power[a, None] != is_power[b]))
    return [codes[typed(value)] for value in values], distances
