"""The device half of an extension: kernels by their demangled names, with torch's device types."""

import pytest

import jitkit as jk
from jitkit.languages.cuda.instantiations import Instantiation
from jitkit.languages.cuda.units import Unit
from jitkit.languages.sources import Origin, Source
from jitkit.model.call import Call
from jitkit.model.target import CPU, Device, Target

TARGET = Target("cuda", "sm_80")
AS_TORCH = ("-std=c++20", "-D__CUDA_NO_HALF_OPERATORS__", "-D__CUDA_NO_HALF_CONVERSIONS__")


def unit_of(tmp_path, text, flags=()):
    (tmp_path / "a.cu").write_text(text)
    return Unit(Source.read(tmp_path / "a.cu", Origin(__file__, 1)), (), flags)


def build(unit, instantiation):
    from jitkit.launcher.captures import Captures

    call = Call(Device(CPU, 0), {}, {}, {}, {}, {}, None, TARGET.mode)
    return unit.definition(instantiation).specialise(call, TARGET, Captures()).build().artifact


NAMES = """
enum class Mode { off, on };
__device__ float twice(float x) { return 2 * x; }
template <class T> __device__ T* same(T* x) { return x; }
namespace {
struct Tag {};
template <class T, int N, Mode M> __global__ void k(const T* in, long n) {}
}
static __global__ void overloaded(int* integers) {}
static __global__ void overloaded(float* reals, int64_t n) {}
namespace c { extern "C" __global__ void plain(char* bytes) {} }
struct Owner { Owner(const std::string&); Owner(const Owner&); ~Owner() { free(p); } float* p; };
template <int N> __global__ std::enable_if_t<(N > 0)> chosen(Owner owner) { *owner.p = 1; }
template <int N> __global__ std::enable_if_t<N == 0> chosen(Owner owner) {}
template <float (*F)(float), float* (*G)(float*)> __global__ void apply(float* x) { *G(x) = F(*x); }
#if !defined(__NVCC__) || !defined(__CUDACC__) || WIDTH != 4
#error
#endif
"""
INSTANTIATIONS = {
    "void (anonymous namespace)::k<(anonymous namespace)::Tag, -2147483648, (Mode)1>"
    "((anonymous namespace)::Tag const*, long)": ["in", "n"],
    "overloaded(int*)": ["integers"],
    "overloaded(float*, long)": ["reals", "n"],
    "plain": ["bytes"],
    "std::enable_if<((8)>(0)), void>::type chosen<8>(Owner)": ["owner"],
    "void apply<&(twice(float)), &(float* same<float>(float*))>(float*)": ["x"],
}


def test_kernels_by_their_demangled_names(tmp_path):
    unit = unit_of(tmp_path, NAMES, ["-DWIDTH=4"])
    unit.check(INSTANTIATIONS, TARGET)
    for instantiation, names in INSTANTIATIONS.items():
        assert [param.name for param in build(unit, instantiation).params] == names


@pytest.mark.parametrize(
    "argument",
    [
        "go(int)::{lambda(float)#1}",
        "go(at::Tensor) const::Local",
        "main::Local",
        "{unnamed type#1}",
    ],
)
def test_types_that_only_the_host_can_name_are_refused(argument):
    with pytest.raises(jk.UnsupportedError, match="outside any function"):
        Instantiation.demangled(f"void k<{argument}>({argument})")


def test_check_finds_the_errors_of_every_instantiation(tmp_path):
    source = """int scale = 2;
    float helper(float x) { return x; }
    template <int N> __global__ void k(float* x) { static_assert(N < 4); }
    __global__ void reads(float* x) { *x = scale; }
    __global__ void calls(float* x) { *x = helper(*x); }
    template <class T> __global__ void misspelt(std::spam<T> x) {}
    const int size = 1;
    namespace inner { int size = 2; __global__ void hidden(int* x) { *x = size; } }"""
    unit = unit_of(tmp_path, source)
    for instantiation, message in {
        "k<4>(float*)": "a.cu:3: error: static assertion",
        "reads(float*)": "(?s)'scale' is the host's.*a.cu:4: error",
        "calls(float*)": "a.cu:5: error: device code calls the host's .*helper",
        "inner::hidden(int*)": "(?s)'size' is the host's.*a.cu:8: error",
        "misspelt<int>": "a.cu:6: error",
    }.items():
        with pytest.raises(jk.CompileError, match=message):
            unit.check(["k<3>(float*)", instantiation], TARGET)


TORCH = """#include <torch/extension.h>
#include <ATen/AccumulateType.h>
#include <ATen/cuda/CUDAContext.h>
#include <ATen/cuda/detail/KernelUtils.h>
#include <ATen/native/cuda/block_reduce.cuh>
#include <THC/THCAtomics.cuh>
#include <mma.h>
__global__ void simple(float* x) { CUDA_KERNEL_ASSERT(*x > C10_WARP_SIZE); }
template <class T>
__global__ void sum(torch::PackedTensorAccessor32<T, 1, torch::RestrictPtrTraits> in, T* out) {
    using Wide = at::acc_type<T, true>;
    static_assert(std::is_same_v<Wide, float> && std::is_same_v<at::opmath_type<T>, float>);
    __shared__ Wide partial[32];
    Wide total = std::numeric_limits<T>::lowest();
    CUDA_KERNEL_LOOP(i, in.size(0)) total += std::exp(in[i] * in[i]);
    gpuAtomicAdd(out, T(at::native::cuda_utils::BlockReduceSum(total, partial)));
}
torch::Tensor sum(torch::Tensor x) { return x; }
TORCH_LIBRARY(ops, m) { m.def("sum", &sum); }
"""


def test_torchs_device_types_and_only_those_in_use(tmp_path):
    unit = unit_of(tmp_path, TORCH, AS_TORCH)
    unit.check(["sum<c10::BFloat16>", "sum<float>"], TARGET)
    accessor, out = build(unit, "sum<c10::Half>").params
    assert (accessor.size, out.type, out.dtypes) == (16, "c10::Half*", ("float16",))
    text = build(unit, "simple(float*)").asm["cuda"]
    assert not [name for name in ("struct alignas(2) Half", "thrust", "/mma.h") if name in text]
