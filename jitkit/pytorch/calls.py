"""A launch as text, with holes for the tensors and symbolic integers that a graph supplies."""

import collections
import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from jitkit import registry
from jitkit.errors import UnsupportedError
from jitkit.signature import Presets


def _build(node: Any, holes: Mapping[str, Sequence[Any]]) -> Any:
    """The value that `capture._plain` described."""
    if not isinstance(node, list):
        return node
    kind, *parts = node
    match kind:
        case "tensor" | "integer":
            return holes[kind][parts[0]]
        case "tuple":
            return tuple(_build(part, holes) for part in parts)
        case "dict":
            return dict(_build(part, holes) for part in parts)
        case "named":
            return _named_tuple(*parts[:2])(*(_build(part, holes) for part in parts[2:]))
        case "import":
            return registry.imported(*parts)
        case "enum":
            return registry.imported(*parts[:2])[parts[2]]
        case "kernel":
            return registry.find(*parts)
        case "triton dtype":
            return registry.imported("triton.language", "dtype")(parts[0])
    raise UnsupportedError(
        f"a {parts[0]} cannot go into a traced graph. Pass tensors, numbers, strings, dtypes and "
        "tuples, leave streams to torch, and give size functions to the decorator; or wrap the "
        "launch in a jk.torch_op."
    )


@functools.cache
def _named_tuple(name: str, fields: str) -> Any:
    return collections.namedtuple(name, fields)


@dataclass(frozen=True)
class Launch:
    kernel: Any
    grids: Sequence[Any] | None
    """One for all, or one for each of the kernel's configurations."""
    settings: dict[str, Any]
    args: tuple[Any, ...]
    keywords: dict[str, Any]

    @classmethod
    def of(
        cls, kernel: Any, parts: Sequence[Any], tensors: Sequence[Any], integers: Sequence[Any]
    ) -> "Launch":
        holes = {"tensor": tensors, "integer": integers}
        return cls(kernel, *(_build(part, holes) for part in parts))

    @property
    def presets(self) -> Presets:
        presets: Presets = self.kernel._signature.presets(self.settings)
        return presets

    def run(self) -> None:
        launchable = self.kernel._with_presets(self.presets) if self.settings else self.kernel
        if self.grids is not None:
            launchable = launchable[self.grids[0] if len(self.grids) == 1 else self._grid_of]
        launchable(*self.args, **self.keywords)

    def _grid_of(self, meta: dict[str, Any]) -> Any:
        """A pinned parameter matches no configuration, but then it was the same for all."""
        assert self.grids
        defaults = {p.name: p.default for p in self.kernel._signature.parameters if p.is_tuned}

        def matches(index: int) -> int:
            config = self.kernel._configs[index]
            return sum(meta[name] == config.get(name, defaults[name]) for name in defaults)

        return self.grids[max(range(len(self.grids)), key=matches)]
