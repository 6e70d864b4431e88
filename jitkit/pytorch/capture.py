"""What Dynamo traces of a launch: just enough to hand it on as plain values."""

import enum
from typing import Any

import torch

from jitkit import _native
from jitkit.pytorch import recording

# Dynamo puts the call in its graph as it is, and the next stage runs it with fake tensors.
_record = torch.compiler.allow_in_graph(recording.record)


def launch(
    kernel: Any, grid: Any, settings: dict[str, Any], args: Any, keywords: dict[str, Any]
) -> None:
    signature = kernel._signature
    grids = None
    if callable(grid):
        # Which configuration wins is known only when the graph runs, so each brings its grid.
        given = _by_name(signature, args, keywords)
        defaults = {each.name: each.default for each in signature.parameters if each.has_default}
        grids = [grid({**defaults, **config, **given}) for config in kernel._configs]
    elif grid is not None:
        grids = [grid]
    _record(kernel._id, _plain(grids), _plain(settings), _plain(args), _plain(keywords))


def _by_name(signature: Any, args: Any, keywords: dict[str, Any]) -> dict[str, Any]:
    names = [each.name for each in signature.parameters]
    given = dict(zip(names[: signature.positional], args, strict=False))
    if signature.variadic:
        given[names[signature.positional]] = args[signature.positional :]
    return {**given, **keywords}


def _plain(value: Any) -> Any:
    """Anything but a tensor or a number becomes a list that starts with its kind."""
    kind = type(value).__name__
    if isinstance(value, enum.Enum):
        return ["enum", type(value).__module__, type(value).__qualname__, value.name]
    if isinstance(value, dict):
        return ["dict", *[["tuple", name, _plain(item)] for name, item in value.items()]]
    if isinstance(value, tuple) and hasattr(value, "_fields") and kind != "Rule":
        return ["named", kind, " ".join(value._fields), *[_plain(item) for item in value]]
    if isinstance(value, (tuple, list)) and kind != "Rule":
        return ["tuple", *[_plain(item) for item in value]]
    if isinstance(value, torch.dtype):
        return ["import", "torch", str(value)[6:]]
    if value is None or isinstance(value, _SCALARS):
        return value
    if isinstance(value, _native.Launcher):
        return ["kernel", value._id, value.__module__]  # type: ignore[attr-defined]
    if kind == "JITFunction":
        return ["import", value.fn.__module__, value.fn.__qualname__]
    if kind == "constexpr":
        return _plain(value.value)
    if kind == "dtype":
        return ["triton dtype", value.name]
    return ["unsupported", kind]


_SCALARS = (torch.Tensor, bool, int, float, str, torch.SymInt, torch.SymFloat, torch.SymBool)
