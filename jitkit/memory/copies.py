"""Copies tensors to memory outside every pool, where a memory checker sees their true bounds."""

from typing import TYPE_CHECKING

from jitkit import _memory, modes
from jitkit.errors import ArgumentError

if TYPE_CHECKING:
    from torch import Tensor


def unpooled(tensor: "Tensor") -> "Tensor":
    """Returns a detached copy with the same strides, in an allocation with no spare bytes."""
    import torch

    _check(tensor)
    shape, strides = tensor.shape, tensor.stride()
    if not tensor.numel():
        return torch.empty_strided(shape, strides, dtype=tensor.dtype, device=tensor.device)
    # Copying the whole span also works for tensors whose elements overlap.
    span = 1 + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
    source = tensor.detach().as_strided((span,), (1,))
    copy = _allocate_unpooled(source).view(tensor.dtype).copy_(source)
    return copy.as_strided(shape, strides).detach()


def _check(tensor: object) -> None:
    import torch

    if not isinstance(tensor, torch.Tensor):
        raise ArgumentError(
            f"unpooled takes a torch tensor, but got {type(tensor).__name__}. "
            "Convert it with torch.as_tensor."
        )
    if tensor.layout != torch.strided or tensor.is_nested or tensor.is_quantized:
        raise ArgumentError(
            "unpooled takes a dense tensor, but got a sparse, nested or quantized one. "
            "Pass the plain tensors that it is made of."
        )
    if tensor.device.type not in ("cpu", "cuda", "sim"):
        raise ArgumentError(f"unpooled got a {tensor.device} tensor. Give a CPU or CUDA one.")


def _allocate_unpooled(source: "Tensor") -> "Tensor":
    import torch

    # The CPU's allocator has no pool, and a simulated device's tracks exact bounds.
    if not source.is_cuda or modes.simulated_gpu():
        return torch.empty(source.nbytes, dtype=torch.uint8, device=source.device)
    stream = torch.cuda.current_stream(source.device).cuda_stream
    return torch.from_dlpack(_memory.unpooled_bytes(source.device.index, source.nbytes, stream))
