"""NCCL's collectives on the simulated GPU, which gloo carries between the processes of one host.

Each collective copies its inputs to the host, exchanges their bytes, and has ended when it returns.
Bytes serve every dtype, and each rank reduces in the same order, so all get the same result. Only
sends and receives are asynchronous, since two ranks may both begin with a send.
"""

import functools
from collections.abc import Callable
from typing import Any

import torch

from jitkit.interop.torch.internals import c10d, copies
from jitkit.interop.torch.internals.cuda import refuse
from jitkit.interop.torch.internals.dispatch import Call
from jitkit.sim.operators.bodies import require, widened

_REDUCTIONS = {
    "SUM": torch.add,
    "AVG": torch.add,
    "PRODUCT": torch.mul,
    "MIN": torch.minimum,
    "MAX": torch.maximum,
}


def install() -> None:
    copies.replace_peer_copies()
    c10d.replace_nccl()
    c10d.replace_collectives(
        {name: _blocking(body) for name, body in _COLLECTIVES.items()}
        | {"send": _send, "recv_": _receive, "recv_any_source_": _receive_from_any}
    )


def _blocking(body: Callable[[Call, Any], Any]) -> Callable[[Call], Any]:
    def run(call: Call) -> Any:
        _refuse_in_capture()
        with torch.no_grad():
            body(call, c10d.backend_of(call))
        outputs = next(iter(call.arguments.values()))  # Every collective takes its outputs first.
        work = c10d.finished(_flattened(outputs))
        return (outputs, work) if call.result_count == 2 else work

    return run


def _refuse_in_capture() -> None:
    if torch.cuda.is_current_stream_capturing():
        refuse("NCCL's communication inside a CUDA graph")


def _flattened(tensors: Any) -> list[Any]:
    if isinstance(tensors, list):
        return [tensor for item in tensors for tensor in _flattened(item)]
    return [tensors]


def _bytes(tensor: Any) -> Any:
    if tensor.layout != torch.strided:
        refuse("a collective on a sparse tensor")
    return tensor.detach().cpu().contiguous().flatten().view(torch.uint8)


def _fill(target: Any, data: Any) -> None:
    # As with NCCL, the write does not count as a new version of the tensor for autograd.
    target.data.copy_(data.view(target.dtype).view(target.shape))


def _exchange(group: Any, sources: list[Any], expected: list[int]) -> list[Any]:
    """Sends sources[r] to rank r, and returns each rank's bytes, which have the sizes given."""
    sent = [torch.empty(0, dtype=torch.uint8) if each is None else _bytes(each) for each in sources]
    # Every rank learns all sizes first, because gloo aborts the process if a pair disagrees.
    own = torch.tensor([[len(data) for data in sent], expected])
    sizes = own.new_empty(group.size(), *own.shape)
    group.allgather([list(sizes)], [own]).wait()
    require(
        torch.equal(sizes[:, 0], sizes[:, 1].t()),
        "the ranks disagree about this collective, and NCCL would hang or corrupt memory. They "
        f"send each other {sizes[:, 0].tolist()} bytes, but expect {sizes[:, 1].tolist()}. Call "
        "the same collective on every rank, with matching shapes and dtypes.",
    )
    received = torch.empty(sum(expected), dtype=torch.uint8)
    group.alltoall_base(received, torch.cat(sent), expected, own[0].tolist()).wait()
    return [part.clone() for part in received.split(expected)]  # A copy is aligned for any dtype.


def _move(group: Any, sources: list[Any], targets: list[Any]) -> None:
    """Sends sources[r] to rank r, and fills targets[r] from it. None stands for no tensor."""
    sizes = [0 if target is None else target.nbytes for target in targets]
    for target, data in zip(targets, _exchange(group, sources, sizes), strict=True):
        if len(data):
            _fill(target, data)


def _combine(call: Call, group: Any, sources: list[Any], target: Any) -> None:
    """Sends sources[r] to rank r, and reduces what arrives into `target` if there is one."""
    name = c10d.reduction_of(call).name
    if name == "PREMUL_SUM":
        refuse("ReduceOp.PREMUL_SUM")
    if name not in _REDUCTIONS:
        raise ValueError(f"Cannot use ReduceOp.{name} with NCCL")
    size = 0 if target is None else target.nbytes
    parts = _exchange(group, sources, [size] * group.size())
    if not size:
        return
    total = functools.reduce(_REDUCTIONS[name], (widened(p.view(target.dtype)) for p in parts))
    _fill(target, (total / group.size() if name == "AVG" else total).to(target.dtype))


def _only(group: Any, rank: int, tensor: Any) -> list[Any]:
    return [tensor if each == rank else None for each in range(group.size())]


def _shares(group: Any, whole: Any, share: Any) -> list[Any]:
    """Cuts a tensor into one part for each rank."""
    if whole.dtype != share.dtype:
        raise TypeError("output tensor must have the same type as input tensor")
    if whole.numel() != share.numel() * group.size():
        raise ValueError("the larger tensor's size must be equal to world_size times the other's")
    return list(_contiguous(whole).detach().view(group.size(), share.numel()))


def _contiguous(tensor: Any) -> Any:
    if not tensor.is_contiguous():
        raise ValueError("Tensors must be contiguous")
    return tensor


def _all_reduce(call: Call, group: Any) -> None:
    for tensor in call.tensors:
        _combine(call, group, [tensor] * group.size(), tensor)


def _reduce(call: Call, group: Any) -> None:
    (tensor,), is_root = call.tensors, group.rank() == call.root_rank
    _combine(call, group, _only(group, call.root_rank, tensor), tensor if is_root else None)


def _broadcast(call: Call, group: Any) -> None:
    (tensor,), is_root = call.tensors, group.rank() == call.root_rank
    _move(group, [tensor if is_root else None] * group.size(), _only(group, call.root_rank, tensor))


def _pairs(call: Call) -> Any:
    """The output and input of a call, or of each call that was coalesced into it."""
    if call.get("outputs") is None:
        return [(call.output_tensor, call.input_tensor)]
    return zip(call.outputs, call.inputs, strict=True)


def _all_gather(call: Call, group: Any) -> None:
    _move(group, call.input_tensors * group.size(), call.output_tensors[0])


def _all_gather_into_tensor(call: Call, group: Any) -> None:
    for output, input in _pairs(call):
        _move(group, [input] * group.size(), _shares(group, output, input))


def _reduce_scatter(call: Call, group: Any) -> None:
    _combine(call, group, call.input_tensors[0], call.output_tensors[0])


def _reduce_scatter_tensor(call: Call, group: Any) -> None:
    for output, input in _pairs(call):
        _combine(call, group, _shares(group, input, output), output)


def _gather(call: Call, group: Any) -> None:
    targets = call.output_tensors[0] if group.rank() == call.root_rank else [None] * group.size()
    _move(group, _only(group, call.root_rank, call.input_tensors[0]), targets)


def _gather_into_tensor(call: Call, group: Any) -> None:
    input, is_root = call.input_tensor, group.rank() == call.root_rank
    targets = _shares(group, call.output_tensor, input) if is_root else [None] * group.size()
    _move(group, _only(group, call.root_rank, input), targets)


def _scatter(call: Call, group: Any) -> None:
    sources = call.input_tensors[0] if group.rank() == call.root_rank else [None] * group.size()
    _move(group, sources, _only(group, call.root_rank, call.output_tensors[0]))


def _all_to_all_single(call: Call, group: Any) -> None:
    def cut(tensor: Any, sizes: list[int]) -> list[Any]:
        require(
            sizes or len(tensor) % group.size() == 0,
            "Tensor's dim 0 does not divide equally across group size",
        )
        equal = [len(tensor) // group.size()] * group.size()
        return list(_contiguous(tensor).detach().split(sizes or equal))

    _move(group, cut(call.input, call.input_split_sizes), cut(call.output, call.output_split_sizes))


_COLLECTIVES: dict[str, Callable[[Call, Any], Any]] = {
    "allreduce_": _all_reduce,
    "allreduce_coalesced_": _all_reduce,
    "reduce_": _reduce,
    "broadcast_": _broadcast,
    "allgather_": _all_gather,
    "_allgather_base_": _all_gather_into_tensor,
    "allgather_into_tensor_coalesced_": _all_gather_into_tensor,
    "reduce_scatter_": _reduce_scatter,
    "_reduce_scatter_base_": _reduce_scatter_tensor,
    "reduce_scatter_tensor_coalesced_": _reduce_scatter_tensor,
    "gather_": _gather,
    "gather_into_tensor_": _gather_into_tensor,
    "scatter_": _scatter,
    "alltoall_": lambda call, group: _move(group, call.input_tensors, call.output_tensors),
    "alltoall_base_": _all_to_all_single,
    "barrier": lambda call, group: _move(group, *[[None] * group.size()] * 2),
}


def _send(call: Call) -> Any:
    _refuse_in_capture()
    return c10d.backend_of(call).send([_bytes(call.tensors[0])], call.dst, 0).boxed()


def _receive(call: Call) -> Any:
    """NCCL ignores tags, so messages between two ranks match in order."""
    _refuse_in_capture()
    target = c10d.host_bytes(_contiguous(call.tensors[0]))
    return c10d.backend_of(call).recv([target], call.src, 0).boxed()


def _receive_from_any(call: Call) -> Any:
    raise RuntimeError("ProcessGroupNCCL does not support recvAnysource")
