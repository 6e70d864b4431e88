"""Fourier transforms, with cuFFT's half precision and the strides of its results."""

from typing import Any

import torch

from jitkit.interop.torch.internals.dispatch import Call
from jitkit.sim.operators.bodies import implements, laid_out_as, on_meta, require, widened


@implements("_fft_r2c", "_fft_c2c", "_fft_c2r")
def _transform(call: Call) -> Any:
    result = call.run(self=widened(call.self))
    if call.self.dtype in (torch.float16, torch.complex32):
        signal = call.self if result.is_complex() else result
        sizes = [signal.size(axis) for axis in call.dim]
        require(
            all(size & (size - 1) == 0 for size in sizes),
            "cuFFT only supports dimensions whose sizes are powers of two when computing in half "
            f"precision, but got a signal size of {sizes}",
        )
    return laid_out_as(call.run(self=on_meta(call.self)), result)
