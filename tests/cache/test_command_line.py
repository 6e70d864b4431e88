import subprocess
import sys
from importlib import metadata

import pytest
from cache.samples import build

from jitkit.cli import main
from jitkit.jit.cache import local
from jitkit.languages.cuda import toolkit


@pytest.fixture
def jitkit(capsys, monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path.copy())

    def run(*arguments, status=0):
        assert main(list(map(str, arguments))) == status
        return "".join(capsys.readouterr())

    return run


def test_doctor_tries_each_part():
    printed = subprocess.check_output([sys.executable, "-m", "jitkit", "doctor"], text=True)
    assert f"triton: {metadata.version('triton')}" in printed
    assert "ran CUDA C and Triton" in printed and "PROBLEM" not in printed


def test_doctor_says_what_to_install(jitkit, monkeypatch):
    lacking = toolkit.Toolkit(13, {}, (), ("nvidia-cuda-cccl",))
    monkeypatch.setattr(toolkit, "find", lambda: lacking)
    monkeypatch.setenv("JITKIT_CACHE_DIR", "/proc/self/nowhere")
    printed = jitkit("doctor", status=1)
    assert "pip install nvidia-cuda-cccl" in printed and "Set JITKIT_CACHE_DIR" in printed


def test_looking_after_the_cache(jitkit, cache_dir):
    build(1), build(2)
    assert f"{cache_dir}/v1" in jitkit("cache", "info") and "2 kernels" in jitkit("cache", "info")
    assert jitkit("cache", "list").count("k(*args) for sm_80") == 2
    local.current().put(list(local.current().items())[-1][0], b"junk")
    assert "1 entries are sound; 1 were damaged" in jitkit("cache", "verify", status=1)
    assert "0 were damaged" in jitkit("cache", "verify")
    assert "removed 1 entries" in jitkit("cache", "clear")
    assert jitkit("cache", "list") == "" and build(2) == 1


def test_compiling_cuda(jitkit, tmp_path):
    path = tmp_path / "k.cu"
    path.write_text("""template <class T> __global__ void k(T* x) {
        __shared__ T tile[SIZE];
        tile[threadIdx.x] = *x; __syncthreads(); *x = tile[3];
    }""")
    printed = jitkit("compile", path, "k<double>", "--target", "sm_80", "-DSIZE=100")
    for part in ("st.shared.", "STS.64", "registers: ", "shared memory: 800 bytes", "double*"):
        assert part in printed
    printed = jitkit("compile", path, "k<int>", "--target=cpu", "-DSIZE=9", "block=32")
    assert "define void @jitkit_entry" in printed and "shared memory: 36 bytes" in printed
    assert f"{path}:2: error" in jitkit("compile", path, "k<int>", "--target=sm_80", status=1)


def test_compiling_triton(jitkit, tmp_path):
    path = tmp_path / "k.py"
    path.write_text(
        "import triton, triton.language as tl\n@triton.jit\n"
        "def k(x, n, N: tl.constexpr):\n    tl.store(x + tl.arange(0, N), n)\n"
    )
    arguments = ["compile", path, "k", "bfloat16*", 7, "N=64", "--target", "sm_90"]
    printed = jitkit(*arguments, "--show", "ttir,sass")
    assert "tensor<64xbf16>" in printed and "STG" in printed and ".entry" not in printed
    assert "Choose from: ttir" in jitkit(*arguments, "--show", "asm", status=1)
    assert "'n' is missing" in jitkit("compile", path, "k", "int8*", "--target=cpu", status=1)
