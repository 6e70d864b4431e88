"""libdevice and inline PTX."""

import pytest
import torch
import triton
import triton.language as tl
from triton.language.extra import libdevice

import jitkit as jk


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_libdevice(device, dtype):
    @jk.kernel
    def kernel(x, y, out):
        i = tl.arange(0, 64)
        a, b = tl.load(x + i), tl.load(y + i)
        tl.store(out + i, libdevice.tanh(a))
        tl.store(out + 64 + i, libdevice.pow(tl.abs(a), b))
        tl.store(out + 128 + i, libdevice.atan2(a, b))
        tl.store(out + 192 + i, libdevice.rint(a) + libdevice.isinf(b) + libdevice.isnan(b))
        tl.store(out + 256 + i, libdevice.llrint(b % 50) * (tl.abs(b) < 50))
        tl.store(out + 320 + i, a + libdevice.expm1(tl.load(x + 5)))

    a, b = torch.randn(2, 64, dtype=dtype, device=device) * 3
    b[0], b[1] = torch.inf, torch.nan
    out = torch.empty(6, 64, dtype=dtype, device=device)
    kernel[(1,)](a, b, out)
    expected = [a.tanh(), a.abs() ** b, a.atan2(b), a.round() + ~b.isfinite()]
    expected += [b.round().nan_to_num(0, 0), a + a[5].expm1()]
    torch.testing.assert_close(out, torch.stack(expected), equal_nan=True)


def test_libdevice_in_a_combiner(device):
    @triton.jit
    def log_add(a, b):
        return tl.maximum(a, b) + libdevice.log1p(tl.exp(-tl.abs(a - b)))

    @jk.kernel
    def kernel(x, out):
        i = tl.arange(0, 128)
        tl.store(out + i, tl.associative_scan(tl.load(x + i), 0, log_add))
        tl.store(out + 128, tl.reduce(tl.load(x + i), 0, log_add))

    x, out = torch.randn(128, device=device), torch.empty(129, device=device)
    kernel[(1,)](x, out)
    torch.testing.assert_close(out, torch.cat([x.logcumsumexp(0), x.logsumexp(0, True)]))


@pytest.mark.parametrize("n", [4, 256])
def test_inline_ptx_with_packed_operands_and_several_results(device, n):
    @jk.kernel
    def kernel(x, y, swapped, negated, N: tl.constexpr):
        i = tl.arange(0, N)
        a, b = tl.inline_asm_elementwise(
            "prmt.b32 $0, $3, 0, 0x2301; neg.f16x2 $1, $4; neg.f16x2 $2, $5;",
            "=r,=r,=r,r,r,r",
            [tl.load(x + i), tl.load(y + i)],
            dtype=(tl.int8, tl.float16),
            is_pure=True,
            pack=4,
        )
        tl.store(swapped + i, a)
        tl.store(negated + i, b)

    x, y = torch.randint(99, (n,), device=device).char(), torch.randn(n, device=device).half()
    swapped, negated = torch.empty_like(x), torch.empty_like(y)
    kernel[(1,)](x, y, swapped, negated, N=n)
    assert torch.equal(negated, -y)
    if device == "cpu":  # Which elements share a register depends on the GPU's layout.
        assert torch.equal(swapped, x.view(-1, 2).flip(1).flatten())


def test_inline_ptx_with_pointers_branches_and_tied_operands():
    @jk.kernel
    def kernel(x, out):
        i = tl.arange(0, 64)
        before = tl.load(x + i)
        clipped = tl.inline_asm_elementwise(
            """{
                .reg .pred small;
                setp.lt.f32 small, $0, 0f3F800000;
                @small bra done${:uid};
                mov.f32 $0, 0f3F800000;
                done${:uid}: st.global.f32 [$2], $0;
            }""",
            "=f,0,l",
            [before * 2, (x + i).to(tl.int64)],
            dtype=tl.float32,
            is_pure=False,
            pack=1,
        )
        tl.store(out + i, clipped - before)

    before, out = torch.randn(2, 64)
    x = before.clone()
    kernel[(1,)](x, out)
    assert torch.equal(x, (before * 2).clamp(max=1))
    assert torch.equal(out, x - before)


def test_the_fp8_type_that_triton_converts_with_ptx():
    @jk.kernel
    def kernel(codes, values, again):
        i = tl.arange(0, 128)
        wide = tl.load(codes + i).to(tl.float8e4b15, bitcast=True).to(tl.float16)
        tl.store(values + i, wide)
        tl.store(again + i, wide.to(tl.float8e4b15).to(tl.uint8, bitcast=True))

    codes, values = torch.arange(128).byte(), torch.empty(128, dtype=torch.half)
    again = torch.empty_like(codes)
    kernel[(1,)](codes, values, again)
    assert torch.equal(values, (codes.short() << 7).view(torch.half))
    assert torch.equal(again[:127], codes[:127])
