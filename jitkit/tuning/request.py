"""A call that needs a configuration, and how to compile and launch it with each candidate."""

import functools
import sys
from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

from jitkit import _native, devices
from jitkit.analysis import sanitizer
from jitkit.jit.provider import Jit
from jitkit.launcher.constants import Snapshot, Value
from jitkit.launcher.views import View
from jitkit.model.artifact import Artifact, Encoding
from jitkit.model.call import Call, Kind, plain
from jitkit.model.signature import EXTENTS, Presets
from jitkit.model.slots import Slot, with_fields
from jitkit.tuning import hardware
from jitkit.tuning.options import Options
from jitkit.tuning.spaces import Space


@dataclass(frozen=True)
class Candidate:
    """A configuration that compiled, and whose arguments passed every check."""

    call: Call
    artifact: Artifact
    slots: tuple[Slot, ...]
    launch: Callable[[], None]
    written: dict[str, View]

    def names_at(self, positions: Iterable[int]) -> set[str]:
        """The arguments that fill these parameters, after which their fields are numbered."""
        slots = with_fields(self.slots)
        return set(_argument_names(self.call, (slots[each] for each in positions)))


def _argument_names(call: Call, slots: Iterable[Slot]) -> list[str]:
    names = {leaf.index: leaf.name for leaf in call.leaves()}
    # The device fills scratch parameters by itself.
    return [
        names[slot.tensor_argument]
        for slot in slots
        if slot.param.tensor_map or slot.param.encoding != Encoding.DEVICE_FILLED
    ]


class Request:
    """One call of a tuned kernel. `configs` holds its candidate configurations, by label."""

    def __init__(
        self, provider: Jit, space: Space, options: Options, call: Call, grid: Any, stream: int
    ) -> None:
        self.options, self.configs = options, space.candidates(call)
        self.tuned_names = space.names
        self.provider, self.call, self.grid, self.stream = provider, call, grid, stream
        self.device, self.signature = call.device, provider.signature
        self.target = devices.target_of(call.device, call.mode)
        self._on_host = self.target.backend == "cpu"
        self.model = devices.backend(call.device).model(call.device.number)
        self._args = self.signature.as_call(call.values)[0]
        settings = call.settings | {"device": str(call.device)}
        settings |= {} if self._on_host else {"stream": stream}
        self._presets = self.signature.presets(call.values, shadowed=True)
        self._presets += self.signature.presets(call.options | settings)
        self.tensor_values = {a.name: a.value for a in call.leaves() if a.kind == Kind.TENSOR}

    @functools.cached_property
    def tensors(self) -> dict[str, View]:
        views = {name: View.of(value, name) for name, value in self.tensor_values.items()}
        if not self.call.mode.checked:
            return views
        # Freed memory cannot be saved. The sanitizer reports any launch that touches it.
        return {name: view for name, view in views.items() if not sanitizer.is_freed(*view.span)}

    def open_device(self) -> AbstractContextManager[hardware.Hardware]:
        """Gives access to the device's memory and clock, in the order of the call's stream."""
        torch_tensor = getattr(sys.modules.get("torch"), "Tensor", ())
        if not all(isinstance(value, torch_tensor) for value in self.tensor_values.values()):
            devices.synchronize(str(self.device))  # Another library's stream may be writing them.
        return hardware.using(self.device, self.stream)

    def size(self, spec: Any, values: Mapping[str, Any]) -> tuple[int, ...]:
        """Evaluates a grid, block, cluster or shared size. An absent parameter counts as None."""
        sizes = self.signature.sizes(spec, {**self.signature.blank_meta, **values})
        return tuple(map(plain, sizes))

    def grid_size(self, values: Mapping[str, Any]) -> tuple[int, ...] | None:
        grid = self.grid(dict(values)) if callable(self.grid) else self.grid
        grid = self.provider.bindings.grid(self.device) if grid is None else grid
        return None if grid is None else self.size(grid, values)

    def extents(self, call: Call) -> dict[str, tuple[int, ...]]:
        """The block, cluster and shared size of a candidate's call, where it has them."""
        settings = self.signature.settings | call.settings
        return {
            name: self.size(settings[name], call.values) for name in EXTENTS if name in settings
        }

    def is_cooperative(self, call: Call) -> bool:
        return bool((self.signature.settings | call.settings).get("cooperative"))

    def constants(self) -> dict[str, Value]:
        """The values of `__constant__` variables for this call."""
        own = self.call.settings.get("constants")
        own = own if isinstance(own, Snapshot) else Snapshot(own or {})
        return self.provider.bindings.constants(self.device) | own.values

    def _presets_for(self, label: str) -> Presets:
        return self._presets + self.signature.presets(self.configs[label], shadowed=True)

    def describe(self, label: str) -> Call:
        return self.provider.describe(self._on_host, self._presets_for(label), *self._args)

    def source_key(self, label: str) -> str:
        """A digest of the configuration's source, which tells whether a stored time is stale."""
        try:
            return self.provider.recipe(self.describe(label), self.target).source_key
        except Exception:  # The configuration's trial will report the error.
            return ""

    def build(self, label: str) -> Artifact:
        return self.provider.build(self.describe(label), self.target)[1]

    def prepare(self, label: str) -> Candidate:
        call = self.describe(label)
        recipe, artifact = self.provider.build(call, self.target)
        launchable = _native.Launchable(self.provider, self._presets_for(label))
        launchable[0](*self._args)  # An empty grid loads the kernel and checks its arguments.
        slots = recipe.slots(artifact)
        written = _argument_names(call, (s for s in with_fields(slots) if s.param.written))
        launch = launchable if self.grid is None else launchable[self.grid]
        views = {name: self.tensors[name] for name in written if name in self.tensors}
        return Candidate(call, artifact, slots, functools.partial(launch, *self._args), views)
