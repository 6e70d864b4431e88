"""The operator that stands for a launch in torch's graphs."""

import json
from typing import Any

import torch

from jitkit import registry
from jitkit.errors import Error

VERSION = 1
"""Of the text, which exported programs hold."""

_library = torch.library.Library("jitkit", "DEF")
_library.define(
    "launch(str call, Tensor[] read, Tensor(a!)[] written, SymInt[] integers) -> ()",
    tags=(torch.Tag.pt2_compliant_tag, torch.Tag.needs_exact_strides),
)
_known: dict[str, tuple[Any, dict[str, Any]]] = {}


def remember(text: str, kernel: Any) -> None:
    _known[text] = kernel, json.loads(text)


def _launch(text: str, read: list[Any], written: list[Any], integers: list[int]) -> None:
    from jitkit.pytorch import calls

    is_new = text not in _known
    kernel, call = _find(text) if is_new else _known[text]
    supplies = iter(read), iter(written)
    tensors = [next(supplies[is_written]) for is_written in call["written"]]
    launch = calls.Launch.of(kernel, call["parts"], tensors, integers)
    if is_new:
        _check_writes(launch, written)
        remember(text, kernel)
    launch.run()


def _find(text: str) -> tuple[Any, dict[str, Any]]:
    call = json.loads(text)
    if call["version"] > VERSION:
        raise Error("this program was exported with a newer jitkit. Upgrade jitkit.")
    return registry.find(*call["kernel"]), call


def _check_writes(launch: Any, declared: list[Any]) -> None:
    from jitkit.pytorch import writes

    if not set(map(id, writes.find(launch)[0])) <= set(map(id, declared)):
        raise Error(
            f"{launch.kernel!r} now writes a tensor that it only read when this program was "
            "exported. Export it again."
        )


_library.impl("launch", _launch, "CompositeExplicitAutograd")
_library.impl("launch", lambda *args: None, "Meta")
_library.impl("launch", torch.library.fallthrough_kernel, "Autograd")  # as with an eager launch
operator = torch.ops.jitkit.launch.default
