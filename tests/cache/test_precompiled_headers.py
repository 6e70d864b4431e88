"""A precompiled header saves time, and never changes a result or an error."""

import logging
import os
import re
from concurrent.futures import ThreadPoolExecutor

import pytest
from cache.nvrtc_runs import compiles

import jitkit as jk
from jitkit.jit.cache import local
from jitkit.languages.cuda.cutting import resuming
from jitkit.languages.cuda.precompiling import images, openings

# It counts as heavy by its name and its size, and compiles in no time.
LIBRARY = f"""#pragma once
#include <cub/base.h>
#ifndef SCALE
#define SCALE 1
#endif
#if __has_include(<optional.h>)
#define BONUS 500
#else
#define BONUS 0
#endif
static_assert(sizeof("{"x" * images.HEAVY_BYTES}"), "");
template <class T> __device__ T value(T x) {{ return x + BASE * SCALE + BONUS; }}
"""


@pytest.fixture
def build(tmp_path):
    """Returns the constant that the kernel stores."""
    (tmp_path / "cub").mkdir()
    (tmp_path / "cub/heavy.h").write_text(LIBRARY)
    (tmp_path / "cub/base.h").write_text("#define BASE 1000")

    def build(value, top="#include <cub/heavy.h>", target="sm_80", values=(), **options):
        source = f"{top}\n__global__ void k(int* out) {{ *out = value({value}); }}"
        options.setdefault("include_dirs", [tmp_path / "first", tmp_path])
        params = {"out": None} | dict.fromkeys(values, jk.constexpr)
        kernel = jk.from_source(source, "k", params=params, **options)
        ptx = kernel.compile(target, None, **dict(values)).asm["ptx"]
        return int(re.search(r"mov\.[bu]32\s+%r\d+, (\d+);", ptx)[1])

    return build


def image():
    (folder,) = local.current().folders()
    return folder / "start.pch"


def test_edits_constexprs_and_macros_share_one(build, runs):
    assert build(1) == 1001 and compiles(runs) == ["create"]
    assert build("INT32_MAX > 0 ? 2 : 0") == 1002
    assert build("M", values={"M": 3}) == 1003
    assert build("N", values={"N": 4}, defines=["N"]) == 1004
    assert compiles(runs) == ["use"] * 3
    assert [build("N", f"#define N {n}\n#include <cub/heavy.h>") for n in (5, 6)] == [1005, 1006]
    assert compiles(runs)[1:] == ["use"]


def test_whatever_the_headers_can_see_is_in_the_key(build, runs):
    assert build(0) == 1000
    assert build(0, "#define TWO 2\n#define SCALE TWO\n#include <cub/heavy.h>") == 2000
    assert build(0, "#define TWO 3\n#define SCALE TWO\n#include <cub/heavy.h>") == 3000
    assert build(0, defines={"SCALE": 4}) == 4000
    assert build(0, options=["-DSCALE=__CUDA_ARCH__"]) == 800_000
    assert build(0, options=["-DSCALE=__CUDA_ARCH__"], target="sm_86") == 860_000
    default = (
        "#ifndef SCALE\n#define SCALE 1\n#include <cub/heavy.h>\n#endif\n#include <cub/heavy.h>"
    )
    assert build(0, default, defines={"SCALE": 5}) == 5000
    assert compiles(runs) == ["create"] * 7


def test_changed_files(build, runs, tmp_path):
    base = tmp_path / "cub/base.h"
    assert (build(1), build(2)) == (1001, 1002) and compiles(runs) == ["create", "use"]
    times = base.stat().st_atime_ns, base.stat().st_mtime_ns
    base.write_text("#define BASE 2000")
    os.utime(base, ns=times)
    assert build(2) == 2002  # So its entry lists the files that came from the image.
    (tmp_path / "optional.h").touch()
    assert build(2) == 2502
    (tmp_path / "first/cub").mkdir(parents=True)
    (tmp_path / "first/cub/base.h").write_text("#define BASE 3000")
    assert build(2) == 3502
    assert compiles(runs) == ["create"] * 3


def test_a_header_that_is_edited_while_it_is_precompiled(build, tmp_path, monkeypatch):
    base, real = tmp_path / "cub/base.h", images._in_worker

    def edit_and_undo(*arguments):
        times = base.stat().st_atime_ns, base.stat().st_mtime_ns
        base.write_text("#define BASE 2000")
        os.utime(base, ns=times)
        result = real(*arguments)
        base.write_text("#define BASE 1000")
        os.utime(base, ns=times)
        return result

    with monkeypatch.context() as patch:
        patch.setattr(images, "_in_worker", edit_and_undo)
        build(1)
    assert build(1) == 1001


def test_the_users_own_headers(build, runs, tmp_path):
    own = tmp_path / "own.h"
    for n in (1, 2):  # The library comes first, so the image ends inside this header.
        own.write_text(f"#ifndef G\n#define G\n#include <cub/heavy.h>\nenum {{ e = {n} }};\n#endif")
        assert build("+e", '#include "own.h"') == 1000 + n
    assert compiles(runs) == ["create", "use"]
    own.write_text("enum { e = N };\n#include <cub/heavy.h>")
    assert [build("+e", '#include "own.h"', values={"N": n}) for n in (3, 4)] == [1003, 1004]
    assert compiles(runs) == ["create"] * 2


def test_a_damaged_image_is_made_again(build, runs):
    def scribble(path):
        status = path.stat()
        with path.open("r+b") as file:
            file.seek(status.st_size // 2)
            file.write(b"\xff" * 4096)
        os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))

    build(0)
    damages = scribble, lambda path: os.truncate(path, 9000), os.unlink
    for n, damage in enumerate(damages, 1):
        damage(image())
        assert build(n) == 1000 + n
    assert compiles(runs) == ["create"] * 4


def test_a_worker_that_fails_costs_a_plain_compile(build, runs, monkeypatch):
    monkeypatch.setattr(images, "_state", lambda folder: ["as if it were sound"])
    build(1)
    with image().open("r+b") as file:
        file.seek(4096)
        file.write(b"\xff" * (image().stat().st_size - 4096))
    assert (build(2), build(3)) == (1002, 1003)
    assert compiles(runs) == ["create", "use", "compile", "create"]


def test_several_at_once_make_one(build, runs):
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(build, range(3))) == [1000, 1001, 1002]
    assert compiles(runs).count("create") == 1


@pytest.mark.filterwarnings("ignore:jitkit. cannot use the cache", "error:.*precompiled")
@pytest.mark.parametrize("lack", ["limit", "folder", "disk"])
def test_a_cache_with_no_room(build, runs, monkeypatch, lack):
    if lack == "disk":
        usage = images.shutil.disk_usage("/")._replace(free=1 << 20)
        monkeypatch.setattr(images.shutil, "disk_usage", lambda _: usage)
    elif lack == "limit":
        monkeypatch.setenv("JITKIT_CACHE_LIMIT", "20M")
    else:
        monkeypatch.setenv("JITKIT_CACHE_DIR", "/proc/self/nowhere")
    assert build(1) == 1001 and compiles(runs) == ["compile"]
    assert not local.current().folders()


def test_images_count_toward_the_limit_and_are_cleared(build, monkeypatch):
    monkeypatch.setenv("JITKIT_CACHE_LIMIT", "110M")
    store = local.current()
    build(0)
    first = image()
    for scale in range(2, 2 + store.limit // first.stat().st_size):
        assert build(0, defines={"SCALE": scale}) == 1000 * scale
        if not first.exists():
            break
    assert not first.exists() and store.limit / 2 < store.size() < store.limit
    store.clear()
    assert not store.folders()


def test_errors_and_warnings_are_the_same(build, runs, tmp_path, monkeypatch, caplog):
    (tmp_path / "own.h").write_text("__device__ void f() { int unused; }")
    top = '#define N 1\n#include "own.h"\n/* a\nb */\n#include <cub/heavy.h>\n'

    def messages(comment):
        caplog.clear()
        with caplog.at_level(logging.WARNING, "jitkit"):
            assert build("__LINE__", f"{top}/*{comment}*/") == 1007
        with pytest.raises(jk.CompileError) as error:
            build("nullptr", f"{top}/*{comment}*/\n#define N 2")
        return caplog.messages, str(error.value)

    found = messages(1), messages(2)
    assert compiles(runs)[:2] == ["create", "use"]
    monkeypatch.setenv("NVRTC_DISABLE_PCH", "1")
    assert found == (plain := messages(3), plain) and "unused" in plain[0][0]
    assert {*compiles(runs)} == {"compile"}


def test_a_hosts_header_shows_at_once_that_the_file_must_be_cut(build, runs):
    for n in (1, 2):
        assert build(n, "#include <cub/heavy.h>\n#include <vector>") == 1000 + n
        assert compiles(runs) == ["compile"]


def test_a_kernel_without_heavy_headers_runs_only_its_compile(runs):
    jk.from_source("#include <cuda_fp16.h>\n__global__ void k(half*) {}", "k").compile("sm_80")
    assert runs == ["compile"] and not local.current().folders()


@pytest.mark.parametrize(
    "text, end",
    [
        ("// #include <cub/a.cuh>\n", None),
        ("#include <cub/a.cuh>\n\n#include <cuda_fp16.h>\nint x;\n#include <b.h>", 3),
        ("#if A\n#include <cub/a.cuh>\n#else\n#endif\nint x;", 4),
        ("#ifndef G\n#define G\n#include <cub/a.cuh>\n__global__ void k() {}\n#endif", 3),
        ("#if A\n#include <cub/a.cuh>\n__global__ void k() {}\n#endif", None),
        ("#include <cub/a.cuh> /* a\nb */", None),
    ],
)
def test_where_an_opening_ends(text, end):
    opening = openings.find(text, ())
    assert (opening and opening.end) == end


GROUPS = """
#include <cooperative_groups.h>
namespace { __constant__ int offset = 1; }
__global__ void k(int* out) { *out = cooperative_groups::this_grid().size() * EDIT + offset; }
"""
CUB = """
#define TWICE(x) (2 * (x))
#include <cub/cub.cuh>
#include <vector>
__global__ void k(int* out) {
    __shared__ cub::WarpReduce<int>::TempStorage storage;
    int sum = CUB_NS_QUALIFIER::WarpReduce<int>(storage).Sum(TWICE(EDIT) + __LINE__);
    if (!threadIdx.x) *out = sum;
}
int main() { std::vector<int> v; k<<<1, 32>>>(v.data()); }
"""


@pytest.mark.parametrize("source, expected", [(GROUPS, 97), (CUB, 32 * 13)], ids=["whole", "cut"])
def test_real_libraries_in_another_process(run_python, runs, source, expected):
    def launch(text):
        # This process may import the checkout, whose headers have other paths than a child's.
        return run_python(f"""
            import jitkit as jk, numpy as np
            from cache.nvrtc_runs import compiles, record
            runs, out = record(), np.zeros(1, np.int32)
            jk.from_source({text!r}, "k", grid=1, block=32)(out)
            print(out[0], *compiles(runs))
        """).split()

    assert launch(source.replace("EDIT", "2"))[1] == "create"
    result, *ways = launch(
        source.replace("EDIT", "3").replace("WarpReduce<int>", "BlockReduce<int, 32>")
    )
    assert (int(result), set(ways)) == (expected, {"use"})


def test_preprocessing_in_two_parts_gives_the_same_code(build, runs, monkeypatch):
    top = """#define S(x) #x
#define LENGTH(...) sizeof(S(__VA_ARGS__))
#define PASTE(a, b) a##b
#undef __CUDACC_VER_MAJOR__
#include <cub/heavy.h>
#ifdef __CUDACC_VER_MAJOR__
#error
#endif
void f() { g<<<1, 1>>>(); }"""
    results, real = [], resuming.preprocess
    monkeypatch.setattr(resuming, "preprocess", lambda *a: results.append(real(*a)) or results[-1])
    assert build("LENGTH(a + b) + PASTE(1, 00) + __LINE__ + N", top, values={"N": 1}) == 1117
    runs.clear()
    assert build("BASE + N", top, values={"N": 2}) == 2002 and runs == ["preprocess", "compile"]
    assert all(results)
