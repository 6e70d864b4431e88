"""A Gaussian process that predicts speeds from a few measurements, and proposes the next one.

Its covariance has three parts: similarity, with a learnt weight for each distance; trends along
single features; and interactions between two. Since sizes enter as logarithms, the last can form a
peak along any product or ratio of them, such as the work per thread, whatever they are called.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from jitkit.tuning.features import Array, Features

_FIRST_DESIGN = 5  # This many configurations are spread over the space before the model decides.
_DESIGN_DRAWS = 200
_SHORTLIST = 1000  # About this many configurations are scored for each choice.
_MAX_FITTED = 128  # measurements, since fitting is cubic in them

# These are variances, beside that of the similarity's part, which is 1.
_TRENDS = 0.7
_INTERACTIONS = 0.4
_NOISE = 0.02
_NOISE_OF_FAILURE = 0.5  # A failure is a cliff, and says little about the speed at its edge.

_TOTAL_WEIGHT = 3.0
_PRIOR_PRECISION = 0.7  # of a weight's logarithm
_FIT_STEPS = 6
_STEP = 0.2
_TEMPERATURE = 0.5
_OPTIMISM = 0.3  # Unexplored regions are expected this many deviations above the mean so far.

# The expected improvement at each standard score, since NumPy has no erfc.
_Z = np.linspace(-30, 30, 601)
_LOG_IMPROVEMENT = np.log(
    [math.exp(-z * z / 2) / math.sqrt(2 * math.pi) + z * math.erfc(-z / 2**0.5) / 2 for z in _Z]
)


class Surrogate:
    def __init__(self, configs: Sequence[Mapping[str, Any]], seed: int) -> None:
        self._random = np.random.default_rng(seed)
        self._features = features = Features(configs)
        self._prior = np.log(_TOTAL_WEIGHT * features.weights / features.weights.sum())
        self._log_weights = self._prior.copy()
        self._design: list[int] = []
        self._neighbours: dict[int, list[Array]] = {}

    def suggest(self, seconds: Mapping[int, float], count: int) -> list[int]:
        """The most promising configurations that have not been measured, best first."""
        tried, times = np.array(list(seconds), int), np.array(list(seconds.values()))
        is_untried = np.ones(len(self._features.expected), bool)
        is_untried[tried] = False
        if is_untried.sum() <= count or not len(self._prior):
            return [int(index) for index in np.flatnonzero(is_untried)[:count]]
        if len(times) < _FIRST_DESIGN or not np.isfinite(times).any():
            return self._spread(is_untried, count)
        kept = np.argsort(times, kind="stable")[:_MAX_FITTED]
        candidates = self._shortlist(is_untried, tried[kept[:3]], count)
        promise = self._log_improvement(candidates, tried[kept], times[kept])
        return [int(index) for index in candidates[np.argsort(-promise)[:count]]]

    def _spread(self, is_untried: Array, count: int) -> list[int]:
        """Configurations that are expected to be good, and are unlike each other and those tried.

        They are kept, so that those compiled ahead are the ones that get measured.
        """
        self._design = [index for index in self._design if is_untried[index]]
        is_free = is_untried.copy()
        is_free[self._design] = False
        while len(self._design) < count:
            drawn = self._some(np.flatnonzero(is_free), _DESIGN_DRAWS)
            taken = self._some(np.flatnonzero(~is_free), _MAX_FITTED)
            crowding = self._similarity(drawn, taken, self._prior).sum(1)
            self._design.append(
                int(drawn[np.argmax(self._features.expected[drawn] - 2 * crowding)])
            )
            is_free[self._design[-1]] = False
        return self._design[:count]

    def _some(self, indices: Array, most: int) -> Array:
        return self._random.choice(indices, min(most, len(indices)), replace=False)

    def _shortlist(self, is_untried: Array, fastest: Array, count: int) -> Array:
        """Half are near the fastest configurations, and half are from anywhere."""
        codes, known = self._features.codes, self._neighbours
        self._neighbours = {}
        for index in fastest:
            if index not in known:
                changes = (codes != codes[:, index, None]).sum(0, np.int16)
                known[index] = [np.flatnonzero(changes == steps) for steps in (1, 2, 3)]
            self._neighbours[index] = known[index]
        parts = [self._some(np.flatnonzero(is_untried), max(_SHORTLIST // 2, count))]
        shares = (4, 4, 8), (8, 16), (8, 16)
        for rings, divisors in zip(self._neighbours.values(), shares, strict=False):
            parts += map(self._some, rings, (_SHORTLIST // each for each in divisors))
        candidates = np.unique(np.concatenate(parts))
        return self._random.permutation(candidates[is_untried[candidates]])

    def _distances(self, ours: Array, theirs: Array) -> Array:
        """One matrix for each of the features' weights."""
        codes, coordinates = self._features.codes, self._features.coordinates
        differ = codes[:, ours][:, :, None] != codes[:, theirs][:, None]
        apart = coordinates[ours].T[:, :, None] - coordinates[theirs].T[:, None]
        return np.concatenate([differ, np.square(apart)], dtype=float)

    def _similarity(self, ours: Array, theirs: Array, log_weights: Array) -> Array:
        """The exponential of the weighted `_distances`, without forming each of those."""
        codes, coordinates = self._features.codes, self._features.coordinates
        weights = np.exp(log_weights).astype(np.float32)
        a, b = (coordinates[each] * np.sqrt(weights[len(codes) :]) for each in (ours, theirs))
        total = np.square(a).sum(1)[:, None] + np.square(b).sum(1) - 2 * a @ b.T
        for weight, row in zip(weights, codes, strict=False):
            total += weight * (row[ours, None] != row[theirs])
        return np.asarray(np.exp(-total))

    def _polynomial(self, ours: Array, theirs: Array | None = None) -> Array:
        """The covariance from trends and interactions, or without `theirs` its diagonal."""
        trends, factors = (
            np.square(each[ours]).sum(1) if theirs is None else each[ours] @ each[theirs].T
            for each in (self._features.trends, self._features.factors)
        )
        scale = _TRENDS / max(self._features.trends.shape[1], 1)
        return np.asarray(scale * trends + _INTERACTIONS * np.square(factors))

    def _fit(self, tried: Array, residuals: Array, noise: Array) -> Array:
        """Moves the weights by a few steps of Langevin dynamics. Returns the inverse covariance.

        The likeliest weights would soon dismiss a parameter that matters only together with
        another. Drawing them from around that peak keeps such doubts alive.
        """
        count = len(tried)
        distances = self._distances(tried, tried).reshape(-1, count * count)
        fixed = self._polynomial(tried, tried) + np.diag(noise)
        for step in range(_FIT_STEPS + 1):
            weights = np.exp(self._log_weights)
            similarity = np.exp(-weights @ distances).reshape(count, count)
            inverse: Array = np.linalg.inv(similarity + fixed)
            if step < _FIT_STEPS:
                solved = inverse @ residuals
                variance = max(residuals @ solved / count, 1e-9)
                sensitivity = (np.outer(solved, solved) / variance - inverse) * similarity
                gradient = -0.5 * weights * (distances @ sensitivity.ravel())
                gradient -= (self._log_weights - self._prior) * _PRIOR_PRECISION
                jitter = self._random.normal(0, math.sqrt(2 * _STEP * _TEMPERATURE), len(weights))
                self._log_weights += np.clip(_STEP * gradient, -0.3, 0.3) + jitter
        return inverse

    def _log_improvement(self, candidates: Array, tried: Array, times: Array) -> Array:
        """The logarithm of each candidate's expected improvement on the best so far."""
        scores, has_failed = _scores(times), ~np.isfinite(times)
        expected = self._features.expected
        offset = _OPTIMISM - expected[tried].mean()
        residuals = scores - expected[tried] - offset
        inverse = self._fit(tried, residuals, _NOISE + _NOISE_OF_FAILURE * has_failed)
        solved = inverse @ residuals
        similarity = self._similarity(candidates, tried, self._log_weights)
        covariance = similarity + self._polynomial(candidates, tried)
        explained = np.einsum("ij,ij->i", covariance @ inverse.astype(np.float32), covariance)
        variance = residuals @ solved / len(tried) * (1 + self._polynomial(candidates) - explained)
        spread = np.sqrt(np.maximum(variance, 1e-9))
        z = (covariance @ solved + expected[candidates] + offset - scores.max()) / spread
        closeness = np.square(similarity)
        chance_to_fail = closeness[:, has_failed].sum(1) / (closeness.sum(1) + 0.05)
        improvement = np.log(spread) + np.interp(z, _Z, _LOG_IMPROVEMENT)
        return np.asarray(improvement + np.log1p(-chance_to_fail))


def _scores(times: Array) -> Array:
    """Normalised speeds. Unlike times, they make the model fit the fast configurations best."""
    speeds = 1 / np.maximum(times, 1e-12)
    speeds = np.maximum(speeds, speeds[np.isfinite(times)].min())
    return np.asarray((speeds - speeds.mean()) / (speeds.std() or 1))
