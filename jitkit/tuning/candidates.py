"""Compiles a session's candidates in parallel, and finds the twins among them."""

import dataclasses
import os
from collections.abc import Collection, Hashable, Iterable
from concurrent.futures import ThreadPoolExecutor

from jitkit.model.call import Call
from jitkit.tuning import twins
from jitkit.tuning.request import Candidate, Request

_MOST_GROUPED = 4096  # A larger space is not described in advance, which would take seconds.


class Candidates:
    def __init__(self, request: Request) -> None:
        self._request = request
        self.threads = len(os.sched_getaffinity(0))
        self._recipe_keys: dict[str, Hashable] = {}
        self._labels: dict[Hashable, list[str]] = {}
        self._prepared: dict[Hashable, Candidate | Exception] = {}
        self._measured: dict[Hashable, str] = {}

    def distinct(self, preferred: Collection[str]) -> list[str]:
        """The configurations, less those that are known to be twins without compiling them."""
        labels = self._request.configs
        if len(labels) > _MOST_GROUPED:
            return list(labels)
        firsts: dict[Hashable, str] = {}
        for label in (*preferred, *labels):
            firsts.setdefault(self._recipe_key(label), label)
        kept = {*preferred, *firsts.values()}
        return [label for label in labels if label in kept]

    def alike(self, label: str) -> list[str]:
        """The label, and those seen so far that are its twins by their recipes."""
        return self._labels[self._recipe_key(label)]

    def is_prepared(self, label: str) -> bool:
        return self._recipe_key(label) in self._prepared

    def __getitem__(self, label: str) -> Candidate | Exception:
        return self._prepared[self._recipe_key(label)]

    def prepare(self, labels: Iterable[str]) -> None:
        def attempt(key: Hashable, label: str) -> None:
            try:
                self._prepared[key] = self._request.prepare(label)
            except Exception as error:  # The user's own source function may raise anything.
                self._prepared[key] = error

        missing = {self._recipe_key(each): each for each in labels if not self.is_prepared(each)}
        pool = ThreadPoolExecutor(self.threads)
        try:
            list(pool.map(attempt, missing, missing.values()))
        finally:
            pool.shutdown(cancel_futures=True)

    def claim(self, label: str) -> str:
        """The twin that was claimed first, whose measurement serves for all. It may be `label`."""
        keys = [self._recipe_key(label)]
        if isinstance(candidate := self._prepared.get(keys[0]), Candidate):
            slots = tuple(map(dataclasses.astuple, candidate.slots))
            launch = self._launch_key(candidate.call) or label
            keys.append((twins.binary_key(candidate.artifact), slots, launch))
        first = next((self._measured[key] for key in keys if key in self._measured), label)
        self._measured |= dict.fromkeys(keys, first)
        return first

    def _recipe_key(self, label: str) -> Hashable:
        if label not in self._recipe_keys:
            key = self._recipe_keys[label] = self._describe(label) or label
            self._labels.setdefault(key, []).append(label)
        return self._recipe_keys[label]

    def _describe(self, label: str) -> Hashable:
        request = self._request
        if request.call.mode.gpu:  # Of two that are the same to the CPU, one may not fit the GPU.
            return None
        try:
            call = request.describe(label)
            recipe = request.provider.recipe(call, request.target)
        except Exception:  # The configuration's trial will report the error.
            return None
        return recipe.key, self._launch_key(call) or label

    def _launch_key(self, call: Call) -> Hashable:
        request = self._request
        tuned = (name for name in call.arguments if name in request.tuned_names)
        try:
            return (
                twins.grid_key(request.grid_size(call.values) or ()),
                tuple((name, twins.grid_key(size)) for name, size in request.extents(call).items()),
                request.is_cooperative(call),
                tuple(twins.argument_key(call.values[name]) for name in tuned),
            )
        except Exception:  # The user's grid function may raise anything, and will again in a trial.
            return None
