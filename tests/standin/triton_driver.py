"""Lets Triton's own launcher run on the stand-in."""

import contextlib
import functools
from collections.abc import Iterator
from unittest import mock

import torch
from triton.backends.nvidia.driver import CudaDriver
from triton.runtime import driver

from standin import cuda
from standin.tensors import HAS_CUDA_TORCH


@functools.cache
def activate() -> None:
    """Triton asks torch for the device and the stream; answer for a torch that has no CUDA."""
    if HAS_CUDA_TORCH:
        return
    cuda.call("cuInit", 0)
    active = CudaDriver()
    active.get_current_device = lambda: 0
    active.get_current_stream = lambda device: 0
    active.get_device_capability = cuda.capability
    driver.set_active(active)


@contextlib.contextmanager
def on_device(device: int) -> Iterator[None]:
    """Triton launches on the current device, wherever its tensors are."""
    if HAS_CUDA_TORCH:
        choice = torch.cuda.device(device)
    else:
        choice = mock.patch.object(driver.active, "get_current_device", lambda: device)
    with choice, cuda.on_device(device):
        yield
