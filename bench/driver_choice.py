"""Puts a benchmark on the GPU or, where torch sees none, on the stand-in driver of the tests."""

import os
import sys
from importlib.metadata import version
from pathlib import Path

import torch

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from standin import recorder, tensors

ON_STANDIN = recorder.is_loaded()


def choose_driver() -> str:
    """Restarts the process on the stand-in if there is no GPU. Says what the run measures."""
    if not ON_STANDIN and not torch.cuda.is_available():
        from standin import build  # Here, so that its imports give no start-up a head start.

        os.execve(sys.executable, sys.orig_argv, build.environment())
    if ON_STANDIN:
        recorder.set_recording(False)
        driver = "the stand-in driver (no GPU: host time only, without a real driver's share)"
    else:
        driver = f"the real driver, {torch.cuda.get_device_name()}"
    return f"On {driver}; torch {torch.__version__}, Triton {version('triton')}"


def gpu_zeros(length: int) -> torch.Tensor:
    return torch.zeros(length).cuda() if tensors.HAS_CUDA_TORCH else tensors.gpu_zeros(length)


def prepare_triton() -> None:
    if not tensors.HAS_CUDA_TORCH:
        from standin import triton_driver

        triton_driver.activate()
