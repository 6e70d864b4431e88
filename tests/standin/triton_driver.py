"""Lets Triton's own launcher run on the stand-in."""

import functools

from triton.backends.nvidia.driver import CudaDriver
from triton.runtime import driver

from standin import cuda
from standin.tensors import HAS_CUDA_TORCH


@functools.cache
def activate() -> None:
    """Triton asks torch for the device and the stream; answer for a torch that has no CUDA."""
    if HAS_CUDA_TORCH:
        return
    active = CudaDriver()
    active.get_current_device = lambda: 0
    active.get_current_stream = lambda device: 0
    active.get_device_capability = lambda device: (9, 0)
    driver.set_active(active)
    cuda.call("cuInit", 0)
