"""CUDA C through NVRTC: headers, compile-time values, and errors."""

import enum
import inspect
import math
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest
import torch
import triton
import triton.language as tl

import jitkit as jk
from jitkit.languages.cuda.headers import STAND_INS


def value_of(expression, prefix="", device="cpu", **options):
    source = f"{prefix}\n__global__ void k(double* out) {{ *out = {expression}; }}"
    out = torch.zeros(1, dtype=torch.double, device=device)
    jk.from_source(source, "k", grid=1, block=1, **options)(out)
    return out.item()


def line_with(text, function):
    lines, first = inspect.getsourcelines(function)
    return f"{__file__}:{first + next(i for i, line in enumerate(lines) if text in line)}"


NVIDIA_HEADERS = """cuda_fp16.h cuda_bf16.h cuda_fp8.h mma.h cooperative_groups.h
cooperative_groups/reduce.h cub/block/block_reduce.cuh cub/block/block_scan.cuh"""


@pytest.mark.parametrize("order", [1, -1])
def test_ordinary_headers_compile_together_with_no_flags(order):
    names = [*STAND_INS, *NVIDIA_HEADERS.split()][::order]
    source = "".join(f"#include <{name}>\n" for name in names)
    source += """
    __global__ void k(std::uint32_t* out, const half* h, const nv_bfloat16* b) {
        using Reduce = cub::BlockReduce<float, 64>;
        __shared__ typename Reduce::TempStorage storage;
        cooperative_groups::this_thread_block().sync();
        float most = std::max(std::numeric_limits<float>::lowest(), std::exp(float(*h)));
        static_assert(std::is_same_v<int32_t, int>);
        *out = Reduce(storage).Sum(most + float(*b) + FLT_MIN + INT_MAX);
        printf("%d", *out);
    }"""
    params = jk.from_source(source, "k").compile("sm_90").params
    assert [p.type for p in params] == ["unsigned int*", "const __half*", "const __nv_bfloat16*"]


def test_standard_macros_have_their_values(device):
    single, double = np.finfo(np.float32), np.finfo(np.float64)
    expected = {
        "FLT_MAX": single.max,
        "FLT_MIN": single.tiny,
        "FLT_EPSILON": single.eps,
        "DBL_MAX": double.max,
        "DBL_EPSILON": double.eps,
        "-INFINITY": -math.inf,
        "HUGE_VAL * isnan(NAN)": math.inf,
        "M_PI": math.pi,
        "M_SQRT1_2": math.sqrt(0.5),
        "M_2_SQRTPI": 2 / math.sqrt(math.pi),
        "INT64_MIN": -(2**63),
        "UINT32_MAX": 2**32 - 1,
        "INT_MAX": 2**31 - 1,
        "(uint)(uint8_t)259": 3,
    }
    body = "".join(f"out[{i}] = {name};" for i, name in enumerate(expected))
    out = torch.zeros(len(expected), dtype=torch.double, device=device)
    jk.from_source(f"__global__ void k(double* out) {{ {body} }}", "k", grid=1, block=1)(out)
    assert dict(zip(expected, out.tolist(), strict=True)) == expected


def test_source_may_declare_standard_names_itself():
    assert (
        value_of("sizeof(int64_t) + FLT_MAX", "typedef long int64_t; const float FLT_MAX = 1;") == 9
    )


def test_params_match_the_cubins_own_metadata(tmp_path):
    source = """
    #include <cuda_fp16.h>
    typedef unsigned short Count;
    struct alignas(16) Wide { char bytes[48]; };
    struct Opaque;
    namespace outer { template <class T, int N> __global__ void k(
        char a, Wide b, Count c, const T* __restrict__ d, half e, double f, bool g,
        volatile Opaque* h, float (*i)[N], float3 j, const float* const* l) {
        __shared__ float tile[N * 100];
        tile[threadIdx.x] = f; __syncthreads(); i[0][0] = tile[c];
    } }"""
    built = jk.from_source(source, "outer::k<half2, 3>").compile("sm_80")
    (tmp_path / "k.cubin").write_bytes(built.binary)
    tool = Path(triton.__file__).parent / "backends/nvidia/bin/cuobjdump"
    dump = subprocess.check_output([tool, "-elf", "-res-usage", tmp_path / "k.cubin"], text=True)
    listed = re.findall(r"Ordinal\s*: \w+\s+Offset\s*: (\w+)\s+Size\s*: (\w+)", dump)
    assert [(p.offset, p.size) for p in built.params] == sorted(
        (int(offset, 16), int(size, 16)) for offset, size in listed
    )
    assert f"REG:{built.registers} " in dump and f"SHARED:{built.shared} " in dump
    assert [i for i, p in enumerate(built.params) if p.written] == [7, 8]
    assert ".target sm_80" in built.asm["ptx"]


@pytest.mark.parametrize("dtype", [torch.half, torch.bfloat16])
def test_a_template_takes_dtypes_and_constexprs(dtype, device):
    @jk.kernel(lang="cuda", grid=1, block="N", template=("x", "N"))
    def scale(x, N: jk.constexpr):
        return """
        template <class T, int FACTOR>
        __global__ void scale(T* x) { x[threadIdx.x] = float(x[threadIdx.x]) * FACTOR; }"""

    x = torch.arange(5, device=device).to(dtype)
    scale(x, N=5)
    assert x.tolist() == [0, 5, 10, 15, 20]


class Mode(enum.IntEnum):
    FAST = 7


@pytest.mark.parametrize(
    ("value", "expression", "expected"),
    [
        (-3, "1-V", 4),
        (2**40, "V", 2**40),
        (-(2**31), "V + (double)sizeof(V)", 4 - 2**31),
        (0.1, "V", 0.1),
        (-math.inf, "V", -math.inf),
        (True, "sizeof(V) + V", 2),
        (np.int16(5), "V", 5),
        (Mode.FAST, "V", 7),
        (torch.bfloat16, "sizeof(V) + float(V(1.5f))", 3.5),
        (np.float64, "sizeof(V)", 8),
        (tl.int16, "sizeof(V)", 2),
        ('"; *out = 1; //\né', "sizeof(V)", 19),
    ],
)
@pytest.mark.parametrize("defines", [(), ("V",)])
def test_compile_time_values(value, expression, expected, defines):
    source = f"__global__ void k(double* out) {{ *out = {expression}; }}"
    params = {"out": None, "V": jk.constexpr}
    out = torch.zeros(1, dtype=torch.double)
    jk.from_source(source, "k", params=params, defines=defines, grid=1, block=1)(out, value)
    assert out.item() == expected


def test_equal_values_of_other_types_are_other_variants():
    @jk.kernel(lang="cuda", grid=1, block=1)
    def k(out, V: "jk.constexpr", SIZES: jk.constexpr = (1, 2)):
        return """
        __global__ void k(double* out) { *out = copysign(1.0 * sizeof(V) * SIZES[1], 1.0 * V); }"""

    out, results = torch.zeros(1, dtype=torch.double), []
    for value in (0, False, 0.0, -0.0):
        k(out, value)
        results.append(out.item())
    assert results == [8, 2, 16, -16]


def test_short_constexpr_names_leave_nvidias_headers_alone():
    @jk.kernel(lang="cuda")
    def k(out, T: jk.constexpr, N: jk.constexpr, K: jk.constexpr):
        return """
        #include <cuda_fp16.h>
        #include <cub/warp/warp_reduce.cuh>
        __global__ void k(T* out) { *out = N * K; }"""

    out = torch.empty(1, dtype=torch.half, device="meta")
    assert k.compile("sm_90", out, torch.half, 2, 3).params[0].type == "__half*"


@pytest.mark.parametrize(
    ("prefix", "body", "defines"),
    [
        ("#define N 4", "", ()),
        ("#ifndef N\n#define N 4\n#endif", "", ()),
        ("#if 1 && \\\n N > 2\n#endif", "", ()),
        ("constexpr int N = 4;", "", ()),
        ("", "const int N = 4;", ()),
        ("#define N 4", "", ("N",)),
        ("#undef N\n#define N 4", "", ("N",)),
    ],
)
def test_source_cannot_hide_a_constexpr(prefix, body, defines):
    source = f"{prefix}\n__global__ void k(int* out) {{ {body} *out = N; }}"
    kernel = jk.from_source(source, "k", params={"out": None, "N": jk.constexpr}, defines=defines)
    with pytest.raises(jk.CompileError, match=r"""['"]N['"]"""):
        kernel.compile("sm_80", None, 8)


def test_a_macro_can_be_tested_and_given_a_default():
    source = """
    // #define N 3, says a comment
    #ifndef N
    #define N 4
    #endif
    template <int M = 1> __device__ int twice(int x = 0) { return 2 * x; }
    __global__ void k(int* out) {
    #if N > 4
        *out = twice(N) + FIXED;
    #endif
    }"""
    out = torch.zeros(1, dtype=torch.int)
    params = {"out": None, "N": jk.constexpr}
    options = {"defines": "N", "options": "-DFIXED=100", "grid": 1, "block": 1}
    jk.from_source(source, "k", params=params, **options)(out, 8)
    assert out.item() == 116
    assert value_of("X", defines={"X": 2.5}) == 2.5


def test_a_compile_error_points_at_the_users_line():
    preamble = "// one\n// two\n"

    def broken(out, N: jk.constexpr = 2):
        return f"""{preamble}
        __global__ void broken(float* out) {{
            out[0] = {N};
            out[1] = {N} * misspelt;
        }}"""

    with pytest.raises(jk.CompileError) as caught:
        jk.kernel(broken, lang="cuda").compile("sm_90", None)
    place = line_with("misspelt;", broken)
    assert f'{place}: error: identifier "misspelt" is undefined' in str(caught.value)
    assert str(caught.value).startswith("broken(out): ")


def test_an_error_in_a_string_points_at_the_users_line():
    source = """
    __global__ void k() {
        int x = 1 +;
    }"""
    with pytest.raises(jk.CompileError) as caught:
        jk.from_source(source, "k").compile("sm_90")
    assert line_with("1 +;", test_an_error_in_a_string_points_at_the_users_line) in str(
        caught.value
    )


def test_errors_in_files_name_the_file(tmp_path):
    (tmp_path / "bad.h").write_text("\n\nnot C++\n")
    (tmp_path / "a.cu").write_text('#include "bad.h"\n')
    (tmp_path / "b.cu").write_text("\n#include <absent.h>\n")
    with pytest.raises(jk.CompileError, match=re.escape(f"{tmp_path}/bad.h(3): error")):
        jk.from_source(tmp_path / "a.cu", "k").compile("sm_90")
    with pytest.raises(jk.CompileError, match=f"(?s){tmp_path}/b.cu:2: .*include_dirs"):
        jk.from_source(tmp_path / "b.cu", "k").compile("sm_90")
    with pytest.raises(jk.CompileError, match=r"cannot read .*c\.cu"):
        jk.from_source(tmp_path / "c.cu", "k")
    with pytest.raises(jk.ArgumentError, match=r"pass Path\("):
        jk.from_source(str(tmp_path / "a.cu"), "k")


def test_a_reference_parameter_is_refused():
    with pytest.raises(jk.UnsupportedError, match="declared const int&"):
        jk.from_source("__global__ void k(const int& n) {}", "k").compile("sm_90")


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("absent", "no __global__ function 'absent'.*It defines: plain, generic"),
        ("helper", "no __global__ function 'helper'"),
        ("generic", "template="),
    ],
)
def test_a_kernel_that_is_not_in_the_source(name, message):
    source = """
    __device__ void helper() {}
    extern "C" __global__ void __launch_bounds__(32) plain() {}
    template <class T> __global__ void generic(T) {}"""
    with pytest.raises(jk.CompileError, match=message):
        jk.from_source(source, name).compile("sm_90")
    assert jk.from_source(source, "plain").compile("sm_90").entry == "plain"


def test_the_function_runs_once_per_variant_and_sees_only_constexprs():
    calls = []

    @jk.kernel(lang="cuda", grid=1, block=1, name="entry")
    def k(out, n, OPERATOR: jk.constexpr):
        calls.append(OPERATOR)
        return f"__global__ void entry(int* out, int n) {{ *out = n {OPERATOR} 3; }}"

    out = torch.zeros(1, dtype=torch.int)
    for operator, n, expected in (("+", 1, 4), ("*", 2, 6), ("+", True, 4), ("+", 16, 19)):
        k(out, n, operator)
        assert out.item() == expected
    assert calls == ["+", "*"]
    careless = jk.kernel(lambda n: f"int x = {n};", lang="cuda", name="k")
    with pytest.raises(jk.ArgumentError, match=r"depends on 'n'.*jk.constexpr"):
        careless.compile("sm_90", 1)


def test_a_changed_variable_in_the_source_is_noticed():
    offset, settings = 1, {"scale": 1}

    @jk.kernel(lang="cuda", grid=1, block=1)
    def k(out):
        return f"__global__ void k(int* out) {{ *out = {offset} * {settings['scale']}; }}"

    out = torch.zeros(1, dtype=torch.int)
    k(out)
    offset = 2
    k(out)
    assert out.item() == 2
    settings["scale"] = 5
    k(out)
    assert out.item() == 10


def test_targets():
    kernel = jk.from_source("__global__ void k() {}", "k", block=32)
    assert kernel.compile("cpu").registers is None
    with pytest.raises(jk.ArgumentError, match="not a target"):
        kernel.compile("hopper")
    with pytest.raises(jk.UnsupportedError, match="AMD"):
        kernel.compile("gfx942")
    with pytest.raises(jk.UnsupportedError, match="cannot build for sm_20"):
        kernel.compile("sm_20")


def test_it_compiles_in_a_python_without_memfd_create(monkeypatch):
    """conda's Python is built against an old glibc, and has none."""
    monkeypatch.delattr("os.memfd_create", raising=False)
    assert jk.from_source("__global__ void in_conda() {}", "in_conda").compile("sm_80").binary
