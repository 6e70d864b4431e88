"""Chooses the configurations of a tuned kernel that each target gets, and the keys they serve."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from jitkit import devices
from jitkit.bundle import calls, targets
from jitkit.bundle.building import Builder, Variant, last_line
from jitkit.bundle.container import Json, to_text
from jitkit.bundle.symbols import Integer, Opaque, Tensor, Untraceable
from jitkit.bundle.tracing import Tracer
from jitkit.errors import Error
from jitkit.model import gpu_models
from jitkit.model.call import Call
from jitkit.model.signature import Rule
from jitkit.tuning.provider import TunedProvider
from jitkit.tuning.spaces import as_json, label_of
from jitkit.tuning.winners import Winner

_MOST_TRIES = 8  # How many of the space's configurations to try when no winner suits a target.

Entry = tuple[Variant, Json | None]
"""A variant, and a key for which it is the winner."""


class TunedExport:
    def __init__(self, provider: TunedProvider, warn: Callable[[str], None]) -> None:
        self._provider, self._signature, self._warn = provider, provider.signature, warn
        self._space, self._buckets = provider.space, provider.options.key
        self.names = sorted(self._space.names)
        self._calls = provider.base.variants.calls(provider.key)
        self._labels: dict[str, int] = {}
        traced = {name: self._trace_key(name) for name in self._buckets}
        self._programs = {name: program for name, program in traced.items() if program}
        self._winners = self._known_winners()

    @property
    def key(self) -> list[Json]:
        indices = self._signature.indices
        return [{"parameter": indices[n], "program": p} for n, p in self._programs.items()]

    def where(self, call: Call) -> Rule | None:
        return self._space.condition({}, call)

    def build(self, builder: Builder) -> Iterator[Entry]:
        """Builds each call as it was made, and with each winner for its dtypes and constexprs."""
        family = targets.family(builder.target)
        built: dict[str, list[Variant] | Error] = {}

        def attempt(call: Call, config: dict[str, Any]) -> list[Variant]:
            whole = calls.configured(self._provider, call, config)
            kind = repr(whole)
            if kind not in built:
                try:
                    built[kind] = builder.build(whole)
                except Error as error:  # A winner on one target need not suit another.
                    built[kind] = error
                    tuned = {k: v for k, v in self._space.given(whole).items() if k in self.names}
                    name = builder.target.name
                    self._warn(f"{label_of(tuned)} is left out for {name}: {last_line(error)}")
            found = built[kind]
            return [] if isinstance(found, Error) else found

        for call in self._calls:
            entries: list[Entry] = [(variant, None) for variant in attempt(call, {})]
            own = [w for w, target in self._winners if target == family]
            wins = self._wins(call, own, attempt) or self._wins_of_other_model(
                call, builder, attempt
            )
            for config in self._space.configs[:_MOST_TRIES]:
                if not entries and not wins:
                    open_call = calls.without(self._signature, call, self.names)
                    entries = [(variant, None) for variant in attempt(open_call, config)]
            if not entries and not wins:
                raise next(error for error in built.values() if isinstance(error, Error))
            yield from entries + wins

    def _wins_of_other_model(
        self, call: Call, builder: Builder, attempt: Callable[..., Any]
    ) -> list[Entry]:
        """Falls back on the winners of another device model, preferably from the same vendor."""
        name = targets.family(builder.target)
        models = {w.device: target or "sm" for w, target in self._winners if target != name}
        preamble = f"it has no winners for {name}, where the bundle uses"
        for model in sorted(models, key=lambda each: models[each][:2] != name[:2]):
            theirs = [winner for winner, _ in self._winners if winner.device == model]
            if wins := self._wins(call, theirs, attempt):
                self._warn(
                    f"{preamble} those of the {model}. Tune it there, or jk.tuning.load them."
                )
                return wins
        if len(self._space.configs) > 1:
            self._warn(
                f"{preamble} an untuned configuration. Tune it there, or jk.tuning.load some."
            )
        return []

    def _wins(
        self, call: Call, known: Sequence[Winner], attempt: Callable[..., Any]
    ) -> list[Entry]:
        entries: dict[str, list[Entry]] = {}
        for winner in known:
            pinned = [name for name in self.names if name in winner.key]
            open_call = calls.without(self._signature, call, set(self.names) - set(pinned))
            if (key := self._key_of(winner, self._space.static_key(open_call))) is None:
                continue
            config = self._space.remaining(open_call).get(label_of(winner.config))
            win = {"key": key, "pinned": pinned}
            if config is not None and not entries.get(to_text(win)):
                entries[to_text(win)] = [(each, win) for each in attempt(open_call, config)]
        return [entry for each in entries.values() for entry in each]

    def _key_of(self, winner: Winner, fixed: dict[str, Any]) -> list[int] | None:
        """The run-time part of a winner's key, or None if the rest does not match `fixed`."""
        if winner.key.keys() != fixed.keys() | self._buckets.keys():
            return None
        varying = dict(winner.key)
        for name, own in fixed.items():
            value = varying[name]
            if self._buckets.get(name) and isinstance(value, list) and len(value) == 2:
                value, varying[name] = value  # a tensor's dtype, and then its bucket
            if value != own:
                return None
        return [number for name in self._programs for number in self._numbers(varying[name])]

    def _numbers(self, value: Any) -> Iterator[Any]:
        """Flattens a key's value into integers. Each value that is no integer is given a number."""
        if isinstance(value, Opaque | Tensor):
            raise Untraceable("it holds more than integers")
        if isinstance(value, Integer):
            yield value
        elif hasattr(value, "__iter__") and not isinstance(value, str):
            yield from (number for item in value for number in self._numbers(item))
        elif isinstance(number := as_json(value), int | float) and number % 1 == 0:
            yield int(number)
        else:
            yield self._labels.setdefault(repr(number), len(self._labels))

    def _trace_key(self, name: str) -> Any:
        """The program for one part of the key, or None if the variant's conditions cover it."""
        bucket = self._buckets[name]
        found: dict[str, Any] = {}
        try:
            for call in self._calls:
                tracer = Tracer(self._signature, call)
                value = tracer.own_values()[name]
                if name in call.constexprs or (
                    not bucket and (value is None or type(value) is Tensor)
                ):
                    found[""] = None
                    continue
                program = tracer.trace(
                    lambda values: list(
                        self._numbers(bucket(values[name]) if bucket else values[name])
                    ),
                    (),
                    "key",
                )
                found[to_text(program)] = program
            if len(found) > 1:
                raise Untraceable("it is not the same for every kind of call")
        except Untraceable as reason:
            self._warn(f"its key '{name}' cannot be traced, as {reason}. The bundle ignores it.")
            return None
        return next(iter(found.values()))

    def _known_winners(self) -> list[tuple[Winner, str | None]]:
        """Each winner with its target. This machine's come first, so that they take priority."""
        local = {}
        for device in {call.device for call in self._calls if call.device.type}:
            backend = devices.backend(device)
            local[backend.model(device.number)] = targets.family(backend.target(device.number))
        ordered = sorted(
            self._provider.tuner.known_winners(), key=lambda w: (w.device not in local, w.problem)
        )
        return [(w, local.get(w.device) or gpu_models.architecture_of(w.device)) for w in ordered]
