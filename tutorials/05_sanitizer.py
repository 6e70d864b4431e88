"""Finds and fixes an overrun and a race, neither of which changes a result here.

No GPU is needed. To check every launch of a test suite, run pytest with --jitkit-sanitize.
"""

import torch
import triton.language as tl

import jitkit as jk


def show_report(launch) -> None:
    try:
        with jk.sanitize():
            launch()
    except jk.SanitizerError as error:
        print(f"  SanitizerError: {error}")
    else:
        raise AssertionError("the sanitizer found nothing")


# 1. An overrun. The store has no mask, so the last program writes past the end of `out`.


@jk.kernel(grid=lambda n: jk.cdiv(n, 256))
def double_carelessly(x, out, n):
    i = tl.program_id(0) * 256 + tl.arange(0, 256)
    tl.store(out + i, 2 * tl.load(x + i, i < n))


@jk.kernel(grid=lambda n: jk.cdiv(n, 256))
def double(x, out, n):
    i = tl.program_id(0) * 256 + tl.arange(0, 256)
    tl.store(out + i, 2 * tl.load(x + i, i < n), i < n)


# As in torch's caching allocator, `out` is part of something larger. So nothing crashes.
x, out = torch.randn(1000), torch.empty(4096)[:1000]
double_carelessly(x, out, 1000)
torch.testing.assert_close(out, 2 * x)
print("The kernel that overruns passes its test. The sanitizer says:")
show_report(lambda: double_carelessly(x, out, 1000))

with jk.sanitize():
    double(x, out.zero_(), 1000)
torch.testing.assert_close(out, 2 * x)
print("With a mask on the store it is clean, and matches torch.\n")


# 2. A race. Each thread reads what its left neighbour wrote, and nothing makes it wait. That
# works whenever the warps happen to run in order.


@jk.kernel(lang="cuda", grid=1, block=128)
def differences(x, out, WAIT: jk.constexpr):
    return """
    __global__ void differences(const float* x, float* out) {
        __shared__ float tile[128];
        int t = threadIdx.x;
        tile[t] = x[t];
        if (WAIT) __syncthreads();
        if (t > 0) out[t - 1] = x[t] - tile[t - 1];
    }"""


x, out = torch.randn(128), torch.empty(127)
differences(x, out, WAIT=False)
torch.testing.assert_close(out, x.diff())
print("The kernel that races passes its test. The sanitizer gives both lines:")
show_report(lambda: differences(x, out, WAIT=False))

with jk.sanitize():
    differences(x, out.zero_(), WAIT=True)
torch.testing.assert_close(out, x.diff())
print("With a barrier between them it is clean, and matches torch.")
