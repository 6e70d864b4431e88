"""Turns a traced launch into a call of the launch operator."""

import hashlib
import json
from typing import Any

import torch

from jitkit import registry
from jitkit.errors import naming
from jitkit.pytorch import calls, internals, launching, writes


def record(identifier: str, *parts: Any) -> None:
    """The parts are the fields of a `calls.Launch`, as `capture` described them."""
    if internals.state.skips_launches:
        return
    kernel = registry.get(identifier)
    tensors: list[Any] = []
    integers: list[Any] = []
    with naming(kernel._signature.title):
        holed = [_with_holes(part, tensors, integers) for part in parts]
        written, sources = writes.find(calls.Launch.of(kernel, holed, tensors, integers))
    # Otherwise the compiler would be free to hand the kernel a copy of what it only reads.
    is_written = [any(internals.share_memory(each, w) for w in written) for each in tensors]
    text = json.dumps(
        {
            "version": launching.VERSION,
            "kernel": [identifier, kernel.__module__],
            # It is never read: it makes an edited kernel miss Inductor's cache.
            "source": hashlib.sha256(sources.encode()).hexdigest()[:16],
            "written": is_written,
            "parts": holed,
        }
    )
    launching.remember(text, kernel)
    pairs = list(zip(tensors, is_written, strict=True))
    launching.operator(text, [t for t, w in pairs if not w], [t for t, w in pairs if w], integers)


def _with_holes(node: Any, tensors: list[Any], integers: list[Any]) -> Any:
    if isinstance(node, list):
        return [_with_holes(each, tensors, integers) for each in node]
    if isinstance(node, torch.Tensor):
        tensors.append(node)
        return ["tensor", len(tensors) - 1]
    if isinstance(node, torch.SymInt):
        integers.append(node)
        return ["integer", len(integers) - 1]
    if isinstance(node, torch.SymFloat | torch.SymBool):  # the graph then holds for this value
        return float(node) if isinstance(node, torch.SymFloat) else bool(node)
    return node
