"""Connects Triton's autotuner to jitkit's stored timings and tuning files.

Triton still does the timing. This module acts only on a key that the autotuner's cache lacks.
"""

import functools
import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from jitkit import devices, modes
from jitkit.errors import Error, naming
from jitkit.interop.triton import arguments, internals
from jitkit.interop.triton.provider import FunctionProvider
from jitkit.model.call import Call
from jitkit.model.target import CPU, Device
from jitkit.tuning import hardware, winners
from jitkit.tuning.history import History, Measurement, OtherWinners, cache_key
from jitkit.tuning.spaces import Space, as_json, label_of
from jitkit.tuning.winners import Pins, Winner


class AutotunerWinners:
    """The winners of one autotuner, while its function and configurations are unchanged."""

    def __init__(self, tuner: Any, provider: FunctionProvider) -> None:
        self._tuner, self._provider, self._title = tuner, provider, provider.signature.title
        self._space = Space(tuner.configs, None, provider.signature)
        self._pins = Pins(provider, self._space)
        self._other_winners: dict[tuple[str, bool], OtherWinners] = {}
        self._problems: dict[Any, str] = {}
        """For each key in the autotuner's cache, what a tuning file's entry must match."""
        self._timed: set[Any] = set()
        """A library that clears one of these keys from the cache wants it timed again."""
        winners.tuned_providers.add(self)  # type: ignore[arg-type]

    def forget(self) -> None:
        """Called when a tuning file is loaded, so that its entries replace cached choices."""
        pins, cache = self._pins.by_problem(), self._tuner.cache
        for key, problem in list(self._problems.items()):
            is_pinned = key in cache and problem in pins
            if is_pinned and label_of(pins[problem].config) != _label(cache[key]):
                del cache[key]

    @contextmanager
    def choosing(
        self, args: Any, keywords: dict[str, Any], stored_timings: dict[Any, list[float]]
    ) -> Iterator[None]:
        """Surrounds the autotuner's `run`, which uses any `stored_timings` in place of new ones."""
        tuner, device = self._tuner, arguments.device_of([*args, *keywords.values()])
        configs = {_label(config): config for config in tuner.configs}
        try:
            calls = {text: self._describe(args, keywords, each) for text, each in configs.items()}
        except (Error, TypeError):  # The autotuner reports a bad call as Triton does.
            calls = {}
        if not calls:
            yield
            return
        call, model = next(iter(calls.values())), devices.backend(device).model(device.number)
        entry = Winner(self._title, model, self._key(call), {}, owner=self._pins.owner)
        key = internals.tuning_key(tuner, args, keywords)
        self._problems[key] = entry.problem
        stream = arguments.stream_of(device, call.settings.get("stream"))
        is_capturing = hardware.is_capturing(device, stream)

        def choose(config: Any) -> None:
            tuner.cache[key] = config
            if not is_capturing:  # A graph would repeat at each replay what Triton does only once.
                named = dict(zip(tuner.arg_names, args, strict=False))
                tuner.pre_hook(named | keywords | config.all_kwargs(), reset_only=True)

        def check(text: str) -> None:
            """An empty grid compiles and checks, but runs nothing."""
            tuner.fn[(0,)](*args, **keywords, **configs[text].all_kwargs())

        with naming(self._title):
            pinned = self._pins.find(entry, configs)
        if pinned:
            choose(configs[pinned])
            yield
            return

        # Timings say nothing about later runs if they include the sanitizer's checks.
        is_checked = arguments.is_analysing() if device.type == CPU else hardware.is_host(device)
        sources = {text: self._source_key(each, device) for text, each in calls.items()}
        store = None if is_checked else cache_key("triton.autotune", self._provider.identity, model)
        others = OtherWinners(store, f"winners of {self._title}")
        others = self._other_winners.setdefault((model, is_checked), others)
        # A library's own clock may measure anything, so its timings are not stored either.
        is_stored = store and all(sources.values()) and not internals.given_benchmarker(tuner)
        timings_key = cache_key(store, self._space.digest, entry.key) if is_stored else None
        history = History(timings_key, f"timings of {self._title}")
        history.load(lambda old: {t: m.source for t, m in old.measurements.items()} == sources)
        stored = {} if key in self._timed else dict(history.measurements)

        if is_capturing or (modes.is_frozen() and not stored):
            nearest = others.nearest(entry.key, self._pins.rows(model))
            labels = [text for text, source in nearest if source in (None, sources.get(text))]
            labels += [] if modes.is_frozen() else configs  # During capture, any is a last resort.
            usable = (text for text in dict.fromkeys(labels) if text in configs)
            with naming(self._title):
                label = winners.fallback(usable, check, model, entry.key)
            choose(configs[label])
            drop = functools.partial(tuner.cache.pop, key, None)
            try:
                yield
            finally:  # A fallback stays cached, and so fast, for as long as a freeze lasts.
                if modes.is_frozen():
                    modes.after_thaw.append(drop)
                else:
                    drop()
            return

        stored_timings |= {configs[text]: [1000 * m.seconds] * 3 for text, m in stored.items()}
        try:
            yield
        finally:
            stored_timings.clear()
        self._timed.add(key)
        if getattr(vars(tuner).get("_jitkit_round"), "is_drowned", False):
            return
        timings = {_label(c): times for c, times in vars(tuner).get("configs_timings", {}).items()}
        # Another tool may have replaced the autotuner's timing, and left other values.
        if is_stored and not stored and all(type(timings.get(t)) is list for t in configs):
            for text, source in sources.items():
                history.measurements[text] = Measurement(source, seconds=timings[text][0] / 1000)
            history.save()
        text = _label(tuner.cache.get(key, tuner.best_config))
        others.add(entry.key, text, sources.get(text, ""))
        if not is_checked:
            winners.found[entry.entry_id] = replace(entry, config=json.loads(text))

    def _describe(self, args: Any, keywords: dict[str, Any], config: Any) -> Call:
        presets = self._provider.presets(keywords | config.all_kwargs())
        return self._provider.describe(False, presets, *args, **keywords, **config.all_kwargs())

    def _source_key(self, call: Call, device: Device) -> str:
        """The result is empty for a configuration that jitkit cannot compile."""
        try:
            recipe = self._provider.recipe(replace(call, device=device), devices.target_of(device))
        except Exception:  # Timing the configuration reports the error.
            return ""
        return recipe.source_key

    def _key(self, call: Call) -> dict[str, Any]:
        """The key that `jk.autotune` would use, since tuning files are shared with it."""
        key = self._space.static_key(call)
        named = [name for name in self._tuner.keys if name in call.values and name not in key]
        key |= {name: as_json(call.values[name]) for name in named}
        return {name: value for name, value in key.items() if name not in self._space.names}


def _label(config: Any) -> str:
    return label_of(config.all_kwargs())
