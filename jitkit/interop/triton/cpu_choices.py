"""Keeps apart what Triton's autotuner chooses on the CPU for each model that `jk.emulate` names.

The autotuner's own key knows nothing of models, and what suits one may not even fit another.
"""

import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from jitkit import modes
from jitkit.interop.triton import arguments
from jitkit.model.target import CPU

_all: weakref.WeakSet["CpuChoices"] = weakref.WeakSet()


class CpuChoices:
    def __init__(self, tuner: Any) -> None:
        self._tuner = tuner
        self._keys: set[Any] = set()
        """The keys in the autotuner's cache that launches on the CPU have put there."""
        self._put_aside: dict[str, dict[Any, Any]] = {}
        _all.add(self)

    @contextmanager
    def noting(self, values: Sequence[Any]) -> Iterator[None]:
        """Surrounds the autotuner's `run`."""
        cache = self._tuner.cache
        count = len(cache) if isinstance(cache, dict) else None
        try:
            yield
        finally:
            if count is not None and len(cache) > count:
                self.note(count, values)

    def note(self, count: int, values: Sequence[Any]) -> None:
        """Takes the cache's keys after the first `count` as those of a launch with these values."""
        if arguments.device_of(values).type == CPU:
            self._keys.update(list(self._tuner.cache)[count:])

    def switch(self, old: str, new: str) -> None:
        cache = self._tuner.cache
        self._put_aside[old] = {key: cache.pop(key) for key in self._keys if key in cache}
        restored = self._put_aside.pop(new, {})
        self._keys = {key for key in restored if key not in cache}
        for key in self._keys:
            cache[key] = restored[key]


def _switch_all(old: str, new: str) -> None:
    for choices in list(_all):
        choices.switch(old, new)


modes.after_new_gpu.append(_switch_all)
