"""Puts torch's own classes for streams, events and graphs on bases that need no CUDA."""

import sys
from collections.abc import Callable
from types import FunctionType
from typing import Any

import torch

from jitkit.interop.torch.internals import cuda
from jitkit.support.log import logger

_native = torch._C

GRAPH_TREES = "torch._inductor.cudagraph_trees"


def rebase(name: str, base: type) -> type:
    """Replaces `torch.cuda.<name>` with a class that has the same body and another base.

    Python cannot change the base of a class that derives from a native one.
    """
    original = getattr(torch.cuda, name)
    body = {key: each for key, each in vars(original).items() if not _is_storage(key)}
    made = type(name, (base,), body)
    for member in body.values():
        function = getattr(member, "fget", None) or getattr(member, "__func__", member)
        if isinstance(function, FunctionType) and function.__closure__:
            cells = dict(zip(function.__code__.co_freevars, function.__closure__, strict=True))
            if "__class__" in cells:  # This is where super() looks.
                cells["__class__"].cell_contents = made
    cuda.replace_classes(**{name: made})
    # Dynamo keeps the class here too, if it was imported first.
    holder = getattr(sys.modules.get("torch._dynamo.variables.streams"), "CudaStreamVariable", None)
    if getattr(holder, "_cpython_type", None) is original:
        holder._cpython_type = made  # type: ignore[union-attr]
    return made


def _is_storage(name: str) -> bool:
    return name in ("__dict__", "__weakref__")


def current_stream(index: int) -> Any:
    return _native._accelerator_getStream(index)


def set_stream(**identity: int) -> None:
    _native._accelerator_setStream(torch.Stream(**identity))


def synchronize() -> None:
    _native._accelerator_synchronizeDevice(_native._accelerator_getDeviceIndex())


def call(name: str, *args: int) -> int:
    """Calls one of the device's own operators, out of sight of dispatch modes."""
    with _native._DisableTorchDispatch(), _native.DisableTorchFunction():
        return int(getattr(torch.ops.jitkit_sim, name).default(*args))


def answer_for_graphs(new_pool: Callable[[], tuple[int, int]]) -> None:
    _native._graph_pool_handle = torch.cuda.graphs._graph_pool_handle = new_pool
    _native._host_emptyCache = lambda: None  # Pinned memory is never cached.


def skip_inductor_graphs() -> None:
    """Inductor's graph trees rewind torch's caching allocator, which the simulated GPU lacks."""
    has_warned = False

    def without_graph(model: Any, *args: Any, **keywords: Any) -> Any:
        nonlocal has_warned
        if not has_warned:
            has_warned = True
            logger.warning(
                "on the simulated GPU, torch.compile runs its kernels without CUDA graphs. The "
                "results are the same, but outputs are not overwritten by the next call."
            )
        return model

    setattr(sys.modules[GRAPH_TREES], "cudagraphify_impl", without_graph)  # noqa: B010
