"""What a kernel prints, how it fails, and what code it becomes."""

import ctypes
import inspect
import re

import pytest
import torch
import triton
import triton.language as tl

import jitkit as jk


def line_of(function, text):
    lines, first = inspect.getsourcelines(function)
    return first + next(number for number, line in enumerate(lines) if text in line)


def test_device_print(capfd):
    @jk.kernel
    def kernel(x, n):
        tile = tl.load(x + tl.arange(0, 2)[:, None] + tl.arange(0, 1)[None, :])
        tl.device_print('100%s "done"')
        tl.device_print("tile", tile)
        tl.device_print("n", n, n.to(tl.uint8))
        tl.device_print("bits", tl.sum(tile).to(tl.float16), hex=True)

    kernel[(1,)](torch.tensor([1.5, -0.5], dtype=torch.bfloat16), -2)
    ctypes.CDLL(None).fflush(None)
    assert capfd.readouterr().out.splitlines() == [
        'pid (0, 0, 0) 100%s "done"',
        "pid (0, 0, 0) idx (0, 0) tile: 1.500000",
        "pid (0, 0, 0) idx (1, 0) tile: -0.500000",
        "pid (0, 0, 0) idx () n: (operand 0) -2",
        "pid (0, 0, 0) idx () n: (operand 1) 254",
        "pid (0, 0, 0) idx () bits: 0x3c00",
    ]


def test_device_assert_stops_the_program_and_names_the_line():
    def checked(x, out):
        i = tl.program_id(0) * 64 + tl.arange(0, 64)
        value = tl.load(x + i)
        tl.device_assert(value >= 0, "5%n are negative")
        tl.store(out + i, value)

    kernel, x, out = jk.kernel(checked, debug=True), torch.ones(128), torch.zeros(128)
    x[100] = -1
    place = f"{__file__}:{line_of(checked, 'device_assert')}"
    message = f"{place}: assertion failed: 5%n are negative (in program (1, 0, 0))"
    with pytest.raises(jk.LaunchError, match=re.escape(message)):
        kernel[(2,)](x, out)
    assert not out[64:].any()
    kernel[(2,)](x.abs(), out)
    assert out.all()


def test_a_failure_ends_programs_that_are_spinning():
    @jk.kernel(debug=True)
    def kernel(flag):
        tl.device_assert(tl.program_id(0) > 0, "the first gives up")
        while tl.load(flag, volatile=True) == 0:
            pass

    with pytest.raises(jk.LaunchError, match="the first gives up"):
        kernel[(4096,)](torch.zeros(1))


@pytest.mark.parametrize(
    ("assembly", "reason"),
    [
        ("nonsense.b32 $0, $1;", "nonsense"),
        ("shfl.sync.bfly.b32 $0, $1, 1, 31, -1;", "shfl"),
        ("ld.shared.u32 $0, [$1];", "shared"),
    ],
)
def test_what_is_unsupported_names_the_op_and_the_line(assembly, reason):
    @triton.jit
    def helper(x, ASSEMBLY: tl.constexpr):
        return tl.inline_asm_elementwise(ASSEMBLY, "=r,r", [x], tl.int32, True, 1)

    @jk.kernel
    def kernel(x, ASSEMBLY: tl.constexpr):
        tl.store(x, helper(tl.load(x), ASSEMBLY))

    place = re.escape(f"{__file__}:{line_of(helper.fn, 'inline_asm')}")
    with pytest.raises(jk.UnsupportedError, match=f"{place}.*tt.elementwise_inline_asm.*{reason}"):
        kernel[(1,)](torch.zeros(1, dtype=torch.int32), assembly)


@pytest.mark.parametrize("transposed", [False, True])
def test_contiguous_tiles_become_vector_loads_and_stores(transposed):
    @jk.kernel
    def kernel(x, out, n, row_stride, column_stride):
        i, j = tl.arange(0, 32)[:, None], tl.arange(0, 32)[None, :] % n
        x += i * row_stride + j * column_stride
        for _ in range(n):
            tl.store(out + i * n + j, tl.exp(tl.load(x, i < n)), i < n)
            x += n

    x = torch.empty(40, 40).T if transposed else torch.empty(40, 40)
    code = kernel.compile("cpu", x, x, 40, *x.stride()).asm["llir"]
    assert re.search(r"load <\d+ x float>", code)
    assert not re.search("gather|scatter|expf", code)
