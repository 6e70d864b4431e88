"""NVRTC compiles a text once, whichever of its kernels, block shapes and modes are asked for."""

import numpy as np
import pytest
from cache.nvrtc_runs import compiles

import jitkit as jk

KERNELS = """
extern "C" __global__ void a(int* out) { out[threadIdx.x] = 1; }
namespace outer { namespace {
static __global__ void __launch_bounds__(64) b(int* out) { out[threadIdx.x] = 2; }
} }
template <int N> __global__ void t(int* out) { out[threadIdx.x] = N; }
__global__ void c(int* out) { out[threadIdx.x] = 3; }
"""
MAIN = "int main() { c<<<1, 1>>>(0); }"


def run(source, name, block=1, **options):
    out = np.zeros(64, np.int32)
    jk.from_source(source, name, grid=1, block=block, **options)(out)
    assert np.count_nonzero(out) == block
    return out[0]


def test_the_kernels_of_a_file(runs):
    assert [run(KERNELS, name) for name in ("c", "a", "outer::b")] == [3, 1, 2]
    assert compiles(runs) == ["compile"]
    built = [jk.from_source(KERNELS, name).compile("sm_80") for name in ("a", "outer::b")]
    assert [each.needs.max_threads for each in built] == [0, 64]
    assert compiles(runs) == ["compile"]
    assert run(KERNELS, "t<4>") == 4 and compiles(runs) == ["compile"]


def test_kernels_that_only_the_compiler_can_find(runs):
    source = "#define K(name, n) __global__ void name(int* out) { *out = n; }\n"
    source += "K(a, 1) K(b, 2) K(c, 3) K(d, 4)"
    assert [run(source, name) for name in "abcd"] == [1, 2, 3, 4]
    assert jk.from_source(source, "a", block=2).compile("cpu")
    assert compiles(runs) == ["compile"] * 2


@pytest.mark.parametrize(
    "neighbour",
    [
        "__global__ void a(float*) {}",
        "#if 0\n__global__ void gone(int*) {}\n#endif",
        "#define c_too c\n__global__ void c_too(float*) {}",
        "#define HIDE(...)\nHIDE(__global__ void gone(int*) {})",
        "__global__ void wrong(int* out) { *out = unknown; }" + MAIN,
    ],
)
def test_a_neighbour_that_cannot_be_named_or_built_does_no_harm(neighbour):
    assert jk.from_source(KERNELS + neighbour, "outer::b").compile("sm_80").needs.max_threads == 64


@pytest.mark.parametrize("host_code", ["", MAIN])
def test_blocks_and_modes(runs, host_code):
    source = KERNELS + host_code
    assert run(source, "c", 1) == run(source, "c", 3) == 3
    with jk.sanitize():
        run(source, "c", 3)
    assert compiles(runs) == ["compile"]
    with jk.emulate("A100"):  # ptxas now has to judge it.
        run(source, "c", 3)
    with jk.profile("A100") as report:
        run(source, "c", 3)
    assert compiles(runs) == ["compile"]
    built = [jk.from_source(source, "c", block=n).compile("sm_80") for n in (32, 64)]
    assert compiles(runs) == ["compile"]
    assert report.launches[0].registers == built[0].registers


def test_a_file_with_host_code_is_preprocessed_once(runs):
    for name in ("a", "c"):
        jk.from_source(KERNELS + MAIN, name).compile("sm_80")
    assert runs == ["preprocess", "compile", "compile"]
    jk.from_source(KERNELS.replace("= 1", "= 5") + MAIN, "c").compile("sm_80")
    assert runs[3:] == ["preprocess"]


def test_a_tuners_candidates(runs):
    @jk.autotune({"block": [1, 2, 4]})
    @jk.kernel(lang="cuda", grid=1)
    def one(out):
        return "__global__ void one(int* out) { *out = 1; }"

    before = jk.stats().compiles
    one(np.zeros(1, np.int32))
    assert jk.stats().compiles - before == 3 and compiles(runs) == ["compile"]


def test_another_process(run_python):
    jk.from_source(KERNELS, "a").compile("sm_80")
    script = f"""
        import jitkit as jk
        from cache.nvrtc_runs import record
        runs = record()
        print(jk.from_source({KERNELS!r}, "c").compile("sm_80").entry, runs)
    """
    assert run_python(script) == "_Z1cPi []\n"


def test_an_edited_or_a_new_header_is_seen_by_the_next_kernel(tmp_path):
    source = '#include "n.h"\n' + KERNELS.replace("= 3", "= VALUE")
    with pytest.raises(jk.CompileError, match="cannot open"):
        run(source, "a", include_dirs=tmp_path)
    (tmp_path / "n.h").write_text("#define VALUE 5")
    assert run(source, "a", include_dirs=tmp_path) == 1
    (tmp_path / "n.h").write_text("#define VALUE 6")
    assert run(source, "c", include_dirs=tmp_path) == 6


@pytest.mark.filterwarnings("ignore:jitkit. cannot use the cache")
def test_without_a_cache_they_are_shared_in_the_process(runs, monkeypatch, tmp_path):
    monkeypatch.setenv("JITKIT_CACHE_DIR", f"/proc/self/{tmp_path.name}")
    for name in "ac":
        jk.from_source(KERNELS, name).compile("sm_80")
    assert runs == ["compile"]
