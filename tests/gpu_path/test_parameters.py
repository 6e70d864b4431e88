"""The bytes that a CUDA C kernel's parameters receive, cut by the layout in its cubin."""

import ctypes
import functools
import struct

import numpy as np
import pytest
import torch
from gpu_path.support import cuda_kernel, pointer_to
from standin.recorder import launch_of, recording
from standin.tensors import gpu_zeros, to_gpu

import jitkit as jk

HALF_HEADERS = "#include <cuda_fp16.h>\n#include <cuda_bf16.h>\n"
FLOATS = (torch.float16, torch.bfloat16, torch.float32, torch.float64)
INTEGERS = ("int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64")


@functools.cache
def takes_floats():
    return cuda_kernel("float* x, half a, __nv_bfloat16 b, float c, double d", before=HALF_HEADERS)


@functools.cache
def takes_integers():
    parameters = ", ".join(f"{name}_t {name}" for name in INTEGERS)
    return cuda_kernel(
        f"float* x, {parameters}", before="#include <cstdint>\n", params=["x", *INTEGERS]
    )


def refuses(kernel, *args, match, **keywords):
    with recording() as seen, pytest.raises(jk.ArgumentError, match=match):
        kernel(*args, **keywords)
    assert not seen.launches


@pytest.mark.parametrize("value", [0.75, -2.5, 3, float("inf"), 2**-20, np.float32(0.75)])
def test_a_number_reaches_every_float_type_as_itself(x, value):
    params = launch_of(takes_floats(), x, *[value] * 4).params[1:]
    read = [torch.frombuffer(bytearray(p), dtype=t) for p, t in zip(params, FLOATS, strict=True)]
    assert [number.item() for number in read] == [value] * 4


@pytest.mark.parametrize("name", INTEGERS)
def test_integers_are_range_checked(x, name):
    limits, others = np.iinfo(name), dict.fromkeys(INTEGERS, 0)
    for value in (limits.min, limits.max):
        launch = launch_of(takes_integers(), x, **others | {name: value})
        assert launch.params[1 + INTEGERS.index(name)] == np.array(value, name).tobytes()
    for value in (limits.min - 1, limits.max + 1, 2.5):
        refuses(takes_integers(), x, **others | {name: value}, match=f"'{name}'")


def test_300_does_not_fit_an_8_bit_parameter(x):
    refuses(takes_integers(), x, 300, *[0] * 7, match="300")


def test_small_parameters_between_large_ones_keep_their_places(x):
    kernel = cuda_kernel("bool a, double b, char c, float* d, short e, long f")
    expected = [struct.pack(*pair) for pair in zip("?dbQhq", [1, 0.5, -3, 0, 7, -9], strict=True)]
    assert launch_of(kernel, True, 0.5, -3, None, 7, -9, device="cuda:0").params == expected


def test_a_view_passes_the_address_of_its_first_element():
    view = to_gpu(torch.zeros(16)[3:])
    assert launch_of(cuda_kernel("float* x"), view).params == [pointer_to(view)]


@pytest.mark.parametrize(
    "view", [lambda t: t.t(), lambda t: t[:, ::2], lambda t: t[:1].expand(4, 4)]
)
def test_a_strided_view_needs_the_annotation(view):
    @jk.kernel(lang="cuda", grid=1, block=32)
    def gather(plain, any_layout: jk.strided):
        return "__global__ void gather(float* plain, const float* any_layout) {}"

    dense, strided = gpu_zeros(4, 4), to_gpu(view(torch.zeros(4, 4)))
    assert launch_of(gather, dense, strided).params[1] == pointer_to(strided)
    refuses(gather, strided, dense, match=r"'plain'.*jk\.strided")


def test_the_dtype_must_match_the_pointee(x):
    kernel = cuda_kernel("const float* x", params=["x"])
    kernel(x)
    refuses(kernel, gpu_zeros(4, dtype=torch.float16), match=r"'x'.*const float\s?\*.*float16")


def test_a_vector_pointer_needs_its_alignment(x):
    kernel = cuda_kernel("float4* x")
    assert launch_of(kernel, x).params == [pointer_to(x)]
    refuses(kernel, to_gpu(torch.zeros(9)[1:]), match="aligned")


def test_void_and_struct_pointers_take_any_dtype_and_none_is_null():
    kernel = cuda_kernel("void* a, Pair* b, float* c", before="struct Pair { int a; float b; };")
    a, b = gpu_zeros(8, dtype=torch.int8), gpu_zeros(8, dtype=torch.float64)
    assert launch_of(kernel, a, b, None).params == [pointer_to(a), pointer_to(b), bytes(8)]


def test_a_struct_comes_as_a_record_of_its_size(x):
    class Pair(ctypes.Structure):
        _fields_ = (("count", ctypes.c_int), ("scale", ctypes.c_double))

    kernel = cuda_kernel("float* x, Pair p", before="struct Pair { int count; double scale; };")
    pair = Pair(3, 0.75)
    record = np.frombuffer(pair, np.dtype([("count", "i4"), ("scale", "f8")], align=True))[0]
    for value in (pair, record):
        assert launch_of(kernel, x, value).params[1] == bytes(pair)
    refuses(kernel, x, np.zeros((), [("count", "i4"), ("scale", "f4")])[()], match="16")


def test_a_struct_may_be_larger_than_4_kb(x):
    kernel = cuda_kernel("float* x, Table t", before="struct Table { int values[2000]; };")
    table = np.array([(np.arange(2000),)], [("values", "i4", 2000)])[0]
    assert launch_of(kernel, x, table).params[1] == table.tobytes()


def test_a_template_is_instantiated_for_each_dtype():
    @jk.kernel(lang="cuda", grid=1, block="BLOCK", template=("x", "BLOCK"))
    def scale(x, by, BLOCK: jk.constexpr):
        return "template <class T, int N> __global__ void scale(T* x, T by) { *x = *x * by; }"

    for dtype, mangled in [(torch.float16, "6__half"), (torch.bfloat16, "13__nv_bfloat16")]:
        launch = launch_of(scale, gpu_zeros(4, dtype=dtype), 0.75, 64)
        assert launch.name.startswith(f"_Z5scaleI{mangled}Li64E")
        assert torch.frombuffer(bytearray(launch.params[1]), dtype=dtype).item() == 0.75
