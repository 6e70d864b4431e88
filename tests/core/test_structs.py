"""Struct parameters: dicts by the compiler's own layout, and records that are held to it."""

import collections
import ctypes
import sys

import numpy as np
import pytest
import torch

import jitkit as jk

SOURCE = r"""
#include <cuda_fp16.h>
struct alignas(32) Wide { float lanes[8]; };
struct Base { int n; char tag; };
struct Row { const float* data; short length; };
enum class Mode : unsigned char { copy, last = 200 };
namespace deep {
template <class T> struct Params : Base {
  char packed_after_tag;
  T scale;
  double* __restrict__ out;
  Row rows[2];
  int table[2][3];
  union { int as_int; float as_float; };
  unsigned low : 3;
  int high : 11;
  __half half;
  float2 pair;
  Mode mode;
  Wide* wide;
  static constexpr int kNoField = 1;
};
}
__global__ void report(deep::Params<float> p, int row) {
  const double values[] = {
      double(p.n), double(p.tag), double(p.packed_after_tag), p.scale,
      p.rows[row].data ? p.rows[row].data[p.rows[row].length - 1] : -1.0, double(p.table[1][2]),
      p.as_float, double(p.low), double(p.high), __half2float(p.half), p.pair.y, double(p.mode)};
  for (int i = 0; i < 12; ++i) p.out[i] = values[i];
}
"""
report = jk.from_source(SOURCE, "report", params=("p", "row"), grid=1, block=1)


@pytest.fixture
def out(device):
    return torch.zeros(12, dtype=torch.float64, device=device)


def test_every_kind_of_field(out):
    fields = {
        "out": out,
        "n": 7,
        "tag": -3,
        "packed_after_tag": 5,
        "scale": 2,
        "rows": [{}, {"length": 3, "data": torch.arange(4.0, device=out.device)}],
        "table": ([1], (4, 5, 6)),
        "as_float": 0.25,
        "high": -1024,
        "low": 7,
        "half": 1.5,
        "pair": {"y": 8.5},
        "mode": 200,
    }
    reordered = collections.OrderedDict(fields)
    reordered.move_to_end("n")
    for given in (fields, dict(reversed(fields.items())), reordered):
        report(given, 1)
        assert out.tolist() == [7, -3, 5, 2, 2, 6, 0.25, 7, -1024, 1.5, 8.5, 200]
        report({"out": out}, 1)
        assert out.tolist() == [0, 0, 0, 0, -1, 0, 0, 0, 0, 0, 0, 0]


def test_a_warm_launch_runs_no_python_and_sees_new_values(out, full_builds):
    fields, calls = {"out": out, "n": 1, "table": [[0], [0, 0, 1]]}, []
    report(fields, 0)
    fields["n"], fields["table"][1][2] = 2, 3
    sys.setprofile(lambda frame, event, _: event == "call" and calls.append(frame.f_code.co_name))
    try:
        report(fields, 0)
    finally:
        sys.setprofile(None)
    assert (calls, out[0], out[5]) == ([], 2, 3)


def read_only(array):
    array.flags.writeable = False
    return array


def past_64_bytes(offset):
    memory = np.zeros(64, "f4")
    return memory[(-memory.ctypes.data % 64 + offset) // 4 :]


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"scal": 1}, "has no field 'scal'. Did you mean 'scale'. Its fields are n, tag, "),
        ({"kNoField": 1}, "has no field 'kNoField'"),
        ({"rows": [{"size": 1}]}, r"'p.rows\[0\]' is declared Row, which has no field 'size'"),
        ({"rows": [{}] * 3}, r"'p.rows' is declared Row\[2\] but got 3 items"),
        ({"table": 1}, r"'p.table' is declared int\[2\]\[3\] but got 1. Pass a list"),
        ({"n": 1.5}, "'p.n' is declared int but got 1.5"),
        ({"n": {}}, "'p.n' is declared int but got a dict"),
        ({"rows": [{"length": 2**15}]}, r"'p.rows\[0\].length' .* range of -32768 to 32767"),
        ({"low": 8}, "'p.low' is declared unsigned int : 3 but got 8, outside its range of 0 to 7"),
        ({"half": 1e6}, "'p.half' is declared __half but got 1e.06, outside its range"),
        ({"out": np.zeros(12, "f4")}, r"'p.out' is declared double\* but got a float32 tensor"),
        ({"out": np.zeros(24)[::2]}, "'p.out' .* not contiguous"),
        ({"out": read_only(np.zeros(12))}, "'p.out' .* read-only"),
        ({"out": 4096}, "'p.out' .* Pass a tensor, or None"),
        ({"wide": past_64_bytes(16)}, "'p.wide' .* not aligned to 32 bytes"),
        ({"as_int": 1, "as_float": 1}, "'p.as_int' and 'p.as_float' share their bytes"),
        ({0: 1}, "'p' has a key that is a int"),
    ],
)
def test_each_field_is_checked_as_a_parameter_is(fields, message):
    with pytest.raises(jk.ArgumentError, match=message):
        report(fields, 0)


@pytest.mark.parametrize("row", [0, 1])
def test_pointers_in_a_dict_have_bounds(row):
    whole = torch.zeros(64, dtype=torch.float64)
    rows = [{"data": part, "length": 4} for part in torch.zeros(8).split(4)]
    with jk.sanitize():
        report({"out": whole[:12], "rows": rows}, row)
        with pytest.raises(jk.SanitizerError, match=r"offset 11 .* of 'p\.out'"):
            report({"out": whole[:11], "rows": rows}, row)
        rows[row]["length"] = 5
        with pytest.raises(jk.SanitizerError, match=rf"offset 4 .* of 'p\.rows\[{row}\]\.data'"):
            report({"out": whole[:12], "rows": rows}, row)


def test_the_sanitizer_takes_a_records_pointers_as_plain_addresses_and_sees_a_missing_one():
    source = "struct P { int n; float* x; }; __global__ void k(P p) { p.x[p.n] = 1; }"
    kernel, x = jk.from_source(source, "k", grid=1, block=1), np.zeros(4, "f4")
    record = np.array((3, x.ctypes.data), np.dtype([("n", "i4"), ("x", "u8")], align=True))
    with jk.sanitize():
        kernel(record)
        with pytest.raises(jk.SanitizerError, match="address 0xc"):
            kernel({"n": 3})
    assert x.tolist() == [0, 0, 0, 1]


scaled = jk.from_source(
    """struct P { float scale; int n; int more; const float* x; };
    __global__ void scaled(float* out, P p) { out[0] = p.scale * p.n + p.more; }""",
    "scaled",
    grid=1,
    block=1,
)
F32, I32, U32, ADDRESS = ctypes.c_float, ctypes.c_int, ctypes.c_uint, ctypes.c_void_p


def records(**fields):
    """A ctypes record and a NumPy one with these fields, each of which holds 2."""
    kind = type("Record", (ctypes.Structure,), {"_fields_": list(fields.items())})
    record = kind(**{name: 2 for name, each in fields.items() if not hasattr(each, "_length_")})
    return record, np.frombuffer(record, np.dtype(kind))[0]


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        (
            {"a": I32, "b": F32, "c": I32, "d": ADDRESS},
            r"'a' .* at byte 0, where .* 'scale' \(float\)",
        ),
        (
            {"scale": F32, "more": I32, "n": I32, "x": ADDRESS},
            "'more' .* byte 4, while .* at byte 8",
        ),
        (
            {"scale": F32, "n": I32, "x": ADDRESS, "y": ADDRESS},
            "'x' .* byte 8, while .* at byte 16",
        ),
        ({"a": F32, "b": I32, "c": ctypes.c_int64, "d": ADDRESS}, "'c' .* byte 8, where .* 'more'"),
    ],
)
def test_a_record_whose_fields_disagree_is_refused(fields, message):
    out = np.zeros(1, "f4")
    for right in records(scale=F32, n=I32, more=I32, x=ADDRESS):
        scaled(out, right)
    for wrong in records(**fields):
        with pytest.raises(jk.ArgumentError, match=message):
            scaled(out, wrong)


def test_a_record_with_a_field_missing_is_refused():
    layout = {"names": ["a", "b", "c"], "formats": ["f4", "i4", "u8"], "offsets": [0, 4, 16]}
    with pytest.raises(jk.ArgumentError, match=r"a record that lacks 'more' \(int\) at byte 8"):
        scaled(np.zeros(1, "f4"), np.zeros((), layout))


def test_a_record_may_differ_in_names_signs_and_padding():
    alike = records(a=F32, b=U32, c=I32, padding=I32, d=ctypes.c_uint64)
    blobs = np.void(bytes(alike[0])), (U32 * 6).from_buffer(alike[0])
    for record in (*alike, *blobs):
        scaled(out := np.zeros(1, "f4"), record)
        assert out[0] == 6


def test_private_and_hidden_members_and_an_array_as_a_record():
    source = """
    struct Item { float value; };
    template <int N> struct Array { int items[N]; };
    struct Base { int n; };
    class P : public Base {
      Item* items;
     public:
      int n;
      float weights[600];
      Array<2> tens;
      __device__ void run() const {
        items->value = weights[599] + 10 * tens.items[n] + 100 * Base::n;
      }
    };
    __global__ void run(const __grid_constant__ P p) { p.run(); }"""
    out, weights = np.zeros(1, "f4"), (F32 * 600)(*[3] * 600)
    fields = {"items": out, "n": 1, "Base::n": 1, "tens": [0, 2], "weights": weights}
    jk.from_source(source, "run", grid=1, block=1, options="-dopt=on")(fields)
    assert out[0] == 123


def test_complex_numbers_and_torchs_half_in_a_file_with_host_code():
    source = """
    #include <torch/extension.h>
    #include <thrust/complex.h>
    struct P { double2 z; at::Half h; const at::Half* hs; };
    __global__ void k(float* out, thrust::complex<float> a, P p) {
      out[0] = a.real(), out[1] = a.imag(), out[2] = p.z.y, out[3] = float(p.h);
    }
    void host(float* out) { k<<<1, 1>>>(out, {}, {}); }"""
    kernel, out = jk.from_source(source, "k", grid=1, block=1), np.zeros(4, "f4")
    kernel(out, 1 + 2j, {"z": 3j, "h": 0.5})
    assert out.tolist() == [1, 2, 3, 0.5]
    with pytest.raises(jk.ArgumentError, match=r"'p\.hs' .* but got a float32 tensor"):
        kernel(out, 0j, {"hs": out})
    with pytest.raises(jk.ArgumentError, match=r"'p\.h' is declared c10::Half but got a complex"):
        kernel(out, 0j, {"h": 1j})


AXPY = """
struct P { const float* x; float* scratch; float* y; int n; };
__global__ void axpy(P p) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < p.n) p.y[i] += 2 * p.x[i];
}"""


def new_axpy():
    grid = lambda p: jk.cdiv(p["n"], 32)  # noqa: E731
    return jk.from_source(AXPY, "axpy", params=("p",), grid=grid, block=32)


@pytest.mark.parametrize("isolate", [False, True])
def test_the_tuner_restores_what_a_field_points_to(isolate, device):
    tuned = jk.autotune({"block": [32, 64]}, isolate=isolate)(new_axpy())
    x, y = torch.arange(1.0, 31, device=device), torch.ones(30, device=device)
    tuned({"x": x, "y": y, "n": 30})
    assert torch.equal(y, 1 + 2 * x)


def test_the_tuner_follows_each_field_by_itself():
    from jitkit.launcher.provider import provider_of
    from jitkit.model.target import Target
    from jitkit.tuning import dataflow

    provider, x = provider_of(new_axpy()), np.zeros(1, "f4")
    call = provider.describe(False, (), {"x": x, "scratch": x, "y": x, "n": 1})
    recipe, artifact = provider.build(call, Target.parse("sm_80"))
    uses = dataflow.uses(artifact, recipe.slots(artifact))
    assert (uses.read, uses.written, uses.steering) == ({1, 3}, {3}, {1, 3, 4})


def test_torch_compile_knows_which_fields_are_written(device):
    axpy = new_axpy()

    def function(x):
        y = torch.ones_like(x)
        axpy({"x": x, "y": y, "n": x.numel()})
        return y + 1

    compiled = torch.compile(function, backend="aot_eager", fullgraph=True, dynamic=True)
    for size in (40, 70):
        x = torch.arange(float(size), device=device)
        version = x._version
        assert torch.equal(compiled(x), 2 + 2 * x)
        assert x._version == version


def test_a_constant_cannot_be_a_dict():
    source = "struct P { int n; }; __constant__ P c; __global__ void k(int* out) { *out = c.n; }"
    with pytest.raises(jk.ArgumentError, match="dict"):
        jk.from_source(source, "k", grid=1, block=1)(np.zeros(1, "i4"), constants={"c": {"n": 1}})
