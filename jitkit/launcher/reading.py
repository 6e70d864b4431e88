"""Builds a `Call` from what the launcher has read, when it needs a provider's help."""

from collections.abc import Sequence
from typing import Any

from jitkit import modes
from jitkit.launcher import callbacks
from jitkit.launcher.tracing import untraced
from jitkit.model import dtypes
from jitkit.model.call import Argument, Call, Dim3, Kind, category, plain
from jitkit.model.signature import SETTINGS, Rule, Signature
from jitkit.model.target import Device

Rows = Sequence[tuple[int, int, int, int, Any]]
_KINDS = tuple(Kind)
_SEQUENCES = (Kind.TUPLE, Kind.DESCRIPTOR)


def _rebuild(rows: Rows, name: str, index: int) -> tuple[Argument, int]:
    """As a closure that calls itself, this would keep tensors alive until a garbage collection."""
    kind, traits, dtype, size, value = rows[index]
    items, end = [], index + 1
    steps = [f"[{i}]" for i in range(size)] if kind in _SEQUENCES else []
    if kind == Kind.STRUCT:  # An OrderedDict's own order may differ from the launcher's.
        steps = [f".{field}" for field in dict.keys(value)]
    for step in steps:
        item, end = _rebuild(rows, name + step, end)
        items.append(item)
    element = dtypes.from_id(dtype, name) if kind == Kind.TENSOR else ""
    return Argument(name, index, _KINDS[kind], traits, element, size, value, tuple(items)), end


@untraced
def _make_call(
    signature: Signature,
    device: tuple[int, int],
    bound: Sequence[tuple[int, Any, int]],
    rows: Rows,
    options: Sequence[tuple[str, Any]],
    settings: Sequence[Any],
    block: Dim3 | None,
    mode: int,
) -> Call:
    """`rows` is the launcher's flat list of arguments, in which a tuple's items follow the tuple.

    `bound` has the index, the value and the first row of each parameter that the call sets.
    """
    given = {name: each for name, each in zip(SETTINGS, settings, strict=True) if each is not None}
    own_mode = modes.interpreted(modes.numbered[mode], device[0])
    call = Call(Device(*device), {}, {}, {}, dict(reversed(options)), given, block, own_mode)
    for index, value, row in bound:
        parameter = signature.parameters[index]
        call.values[parameter.name] = value
        if parameter.is_constexpr:
            call.constexprs[parameter.name] = plain(value)
        else:
            call.arguments[parameter.name] = _rebuild(rows, parameter.name, row)[0]
    return call


callbacks.register(make_call=_make_call, category=untraced(category), Rule=Rule)
