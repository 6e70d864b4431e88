"""Describes configurations as numbers for the search's model, with what is known of GPUs.

What counts on a GPU is often a product: the threads of a block, or the size of a tile. Names show
which sizes belong together, since those differ in one letter (`BLOCK_M` and `BLOCK_N`, or
`threads_x` and `threads_y`). Of the names themselves, only `num_warps` means anything here.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jitkit.model.call import typed

Array = NDArray[Any]

# What the search expects before it has measured anything, in standard deviations of the speed.
_POWER_OF_TWO = 0.5
_WHOLE_WARPS = 0.3
_MIDDLING_BLOCK = 0.5

_WARP = 32
_BEST_LOG_THREADS = 7.5  # between 128 and 256
_SWITCH_WEIGHT = 2  # A switch has one distance where a size has two, and often selects other code.


class Features:
    """Each array has one row for each configuration, except `codes`, which has one column."""

    def __init__(self, configs: Sequence[Mapping[str, Any]]) -> None:
        self._codes: list[Array] = []
        self._coordinates: list[Array] = []
        self._trends: list[tuple[Array, float]] = []
        self._sizes: dict[str, Array] = {}
        for name, values in _columns(configs):
            self._add_parameter(name, values)
        self._add_products()

        def matrix(columns: Sequence[Array]) -> Array:
            stacked = np.array(columns, np.float32).reshape(-1, len(configs)).T
            return np.ascontiguousarray(stacked - stacked.mean(0))

        self.codes = np.array(self._codes, np.int32).reshape(-1, len(configs))
        """The number of each parameter's value, which tells only whether two values differ."""
        self.coordinates = matrix(self._coordinates)
        """Quantities in which near configurations are likely to be about as fast."""
        self.trends = matrix([trend for trend, _ in self._trends])
        """Quantities that the speed may follow throughout the space."""
        self.expected = self.trends @ np.array([slope for _, slope in self._trends], np.float32)
        switches = [codes for codes in self._codes if codes.max() == 1]
        self.factors = matrix([*self._coordinates, *(2 * codes for codes in switches)])
        """The coordinates and the switches, of mean length 1. Any two of them may interact."""
        self.factors /= np.sqrt(np.square(self.factors).sum(1).mean()) or 1
        weights = [_SWITCH_WEIGHT if codes.max() == 1 else 1 for codes in self._codes]
        self.weights = np.array(weights + [1] * len(self._coordinates), float)
        """How much each code and then each coordinate is expected to matter."""
        del self._codes, self._coordinates, self._trends, self._sizes

    def _add_parameter(self, name: str, values: Sequence[Any]) -> None:
        keys = [typed(value) for value in values]
        distinct = dict(zip(keys, values, strict=True))
        if len(distinct) < 2:
            return
        is_number = all(isinstance(value, int | float) for value in distinct.values())
        ordered = sorted(distinct, key=distinct.__getitem__) if is_number else distinct
        numbers = {key: code for code, key in enumerate(ordered)}
        codes = np.array([numbers[key] for key in keys], np.int32)
        levels = [distinct[key] for key in ordered]
        self._codes.append(codes)
        # Whole floats count too, since a table that was read from a file often holds those.
        if is_count := is_number and all(0 <= each < 1 << 53 and each % 1 == 0 for each in levels):
            levels = [int(level) for level in levels]
        if is_size := is_count and levels[0] > 0:
            self._sizes[name] = np.array(levels)[codes]
        if len(levels) == 2:
            self._trends.append((codes, 0))
        elif is_number:
            scale = np.log2(np.maximum(levels, 0.5)) if is_count else np.arange(len(levels))
            self._trends.append((0.75 * self._add_coordinate(scale[codes]), 0))
            is_power = np.array([is_size and level.bit_count() == 1 for level in levels])
            if 1 < is_power.sum() < len(levels):
                # Nothing speaks against a small odd count, such as three stages.
                self._trends.append((is_power[codes], _POWER_OF_TWO * (levels[-1] >= _WARP)))
            if 1 < is_power.sum() < len(levels) - 1:
                self._coordinates.append(is_power[codes])

    def _add_coordinate(self, quantity: Array) -> Array:
        """Scales it to lie between -1 and 1, and lets the speed have a peak along it."""
        scaled: Array = 2 * (quantity - quantity.min()) / (np.ptp(quantity) or 1) - 1
        self._coordinates.append(scaled)
        self._trends.append((np.square(scaled), 0))
        return scaled

    def _add_products(self) -> None:
        sizes = self._sizes
        siblings = _siblings(sizes)
        for names in siblings:
            self._add_coordinate(np.sum([np.log2(sizes[name]) for name in names], 0))
        used: set[str] = set()
        for names in [*siblings, *((name,) for name in sizes)]:
            product = np.prod([sizes[name] for name in names], 0, float)
            product *= _WARP if names == ("num_warps",) else 1
            # A product with such a range counts a block's threads, or a tile's elements.
            if used.isdisjoint(names) and product.min() <= 64 and 256 <= product.max() <= 4096:
                used.update(names)
                distance = np.square((np.log2(product) - _BEST_LOG_THREADS) / 2)
                self._trends.append((-np.minimum(distance, 2), _MIDDLING_BLOCK))
                if (product % _WARP).any():
                    self._trends.append((product % _WARP == 0, _WHOLE_WARPS))


def _columns(configs: Sequence[Mapping[str, Any]]) -> Iterator[tuple[str, list[Any]]]:
    """Each parameter's values. A shape, such as a block's, counts as one parameter an axis."""
    for name in dict.fromkeys(name for config in configs for name in config):
        values = [config.get(name) for config in configs]
        if not any(isinstance(value, tuple) for value in values):
            yield str(name), values
            continue
        shapes = [value if isinstance(value, tuple) else (value,) for value in values]
        for axis in range(max(map(len, shapes))):
            sizes = [shape[axis] if axis < len(shape) else 1 for shape in shapes]
            yield f"{name}_{'xyz'[axis] if axis < 3 else axis}", sizes


def _siblings(names: Collection[str]) -> list[tuple[str, ...]]:
    """The sets of names that differ in one capital, digit or one-letter word."""
    siblings = defaultdict(list)
    for name in names:
        words = re.findall(r"[A-Za-z][a-z]*|\d+", name)
        for index, word in enumerate(words):
            if len(word) == 1:
                siblings[index, *words[:index], *words[index + 1 :]].append(name)
    return [tuple(each) for each in siblings.values() if len(each) > 1]
