"""The table of operator bodies that are written in Python.

csrc/sim checks a call's arguments, and then gives the body CPU aliases of the device's tensors.
A body is registered in jitkit's own namespace, so a library can still register its own "CUDA"
kernel for the aten operator.
"""

import functools
from collections.abc import Callable
from typing import Any

import torch

from jitkit.analysis import sanitizer
from jitkit.errors import SanitizerError, UnsupportedError
from jitkit.interop.torch.internals import dispatch
from jitkit.interop.torch.internals.dispatch import Call
from jitkit.launcher.tracing import untraced
from jitkit.model.faults import FaultKind
from jitkit.sim import simulation

Body = Callable[[Call], Any]

# In some versions of torch, the kernel that all devices share calls the device's own kernel.
_REACH_CUDA = ("ldexp.Tensor", "ldexp.out", "ldexp_")

_table: dict[str, tuple[Body, bool]] = {}


def implements(*names: str, only_half: bool = False) -> Callable[[Body], Body]:
    """With `only_half`, the CPU's kernel still serves the calls that have no 16-bit float."""

    def add(body: Body) -> Body:
        _table.update(dict.fromkeys(names, (body, only_half)))
        return body

    return add


def register() -> None:
    library = _library()
    library.define("report(bool is_freed, bool is_race, str message) -> ()")
    library.impl("report", _report, "CompositeExplicitAutograd")
    for name, (body, only_half) in _table.items():
        operator = dispatch.find(name)
        # The device "sim" imitates no GPU, so it keeps every kernel that the CPU has.
        if not operator or (not simulation.current().gpu and dispatch.runs_on_cpu(operator)):
            continue
        library.define(dispatch.signature(operator))
        library.impl(name, dispatch.kernel(operator, body), "CPU")
        base, _, overload = name.partition(".")
        torch.ops.jitkit_sim.add_body(base, overload, only_half)
        torch.ops.jitkit_sim.adopt(name)
    for name in _REACH_CUDA:
        if not dispatch.is_decomposed(dispatch.find(name)):
            torch.ops.jitkit_sim.adopt(name)


@functools.cache  # Dropping the library would undo its registrations.
def _library() -> Any:
    return torch.library.Library("jitkit_sim", "FRAGMENT")


@untraced
def _report(is_freed: bool, is_race: bool, message: str) -> None:
    if is_race:
        return sanitizer.report_stream_race(message)
    if not is_freed:
        raise UnsupportedError(message)
    fault = SanitizerError(message)  # The operator would touch the memory, so it cannot go on.
    fault.kind = FaultKind.USE_AFTER_FREE.name.lower()
    raise fault


def capability() -> int:
    """The compute capability as one number, such as 86. The device "sim" reports 8.0."""
    gpu = simulation.current().gpu
    return gpu.architecture.capability if gpu else 80


def require(condition: object, message: str) -> None:
    """Refuses what CUDA's kernel refuses. Users' tests match the type and the first words."""
    if not condition:
        raise RuntimeError(message)


def widened(tensor: Any) -> Any:
    """An optional tensor in the type in which CUDA accumulates: at least float32."""
    if tensor is None or not (tensor.is_floating_point() or tensor.is_complex()):
        return tensor
    if tensor.dtype == torch.complex32:
        return tensor.to(torch.complex64)
    return tensor.float() if tensor.itemsize < 4 else tensor


def on_meta(tensor: Any) -> Any:
    """An optional tensor on the meta device, where torch's functions predict what CUDA returns."""
    if tensor is None:
        return None
    return torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device="meta")


def laid_out_as(promised: Any, result: Any) -> Any:
    """The result with the dtype and strides of a prediction, which compiled code asserts."""
    if (result.dtype, result.stride()) == (promised.dtype, promised.stride()):
        return result
    return torch.empty_strided(promised.shape, promised.stride(), dtype=promised.dtype).copy_(
        result
    )


def deliver(call: Call, result: Any) -> Any:
    """Returns the result, in the argument `out` if the overload has one."""
    out = call.get("out")
    if out is None:
        return result
    require(
        out.dtype == result.dtype,
        f"Expected out tensor to have dtype {result.dtype}, but got {out.dtype} instead",
    )
    return (out if out.shape == result.shape else out.resize_(result.shape)).copy_(result)
