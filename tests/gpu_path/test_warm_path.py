"""What a launch does not do: run jitkit's Python, grow memory, or load a compiler again."""

import gc
import sys
from pathlib import Path

import pytest
from gpu_path.support import cuda_kernel
from standin import recorder
from standin.cuda import new_stream
from standin.memory import heap_bytes

import jitkit as jk


def python_files_entered(action):
    files = set()
    sys.setprofile(lambda frame, event, _: event == "call" and files.add(frame.f_code.co_filename))
    try:
        action()
    finally:
        sys.setprofile(None)
    return files


def spellings(copy, x):
    stream = new_stream()
    bound = copy.using(stream=stream)
    return [
        lambda: copy(x, x),
        lambda: copy(target=x, source=x),
        lambda: copy[(4,)](x, x),
        lambda: copy[lambda meta: (jk.cdiv(meta["source"].numel(), 8),)](x, x),
        lambda: copy(x, x, stream=stream, device="cuda:0"),
        lambda: bound(x, x),
    ]


def test_a_warm_launch_enters_no_python_frame_but_the_users(copy, x):
    package = str(Path(jk.__file__).parent)
    assert any(file.startswith(package) for file in python_files_entered(lambda: copy(x, x)))
    for launch in spellings(copy, x):
        launch()
        assert python_files_entered(launch) == {__file__}


def test_grid_functions_and_bound_constants_enter_none_either(x):
    kernel = cuda_kernel(
        "float* x, int n", "*x = scale;", before="__constant__ float scale;", params=["x", "n"]
    )
    kernel.bind("cuda:0", grid=lambda n: jk.cdiv(n, 32), constants={"scale": 0.75})
    kernel(x, 100)
    assert python_files_entered(lambda: kernel(x, 200)) == {__file__}


@pytest.fixture
def unrecorded():
    recorder.set_recording(False)
    yield
    recorder.set_recording(True)


def test_a_million_launches_do_not_grow_memory(copy, x, unrecorded):
    launches = spellings(copy, x)

    def usage_after(count):
        for _ in range(count // len(launches)):
            for launch in launches:
                launch()
        gc.collect()
        return heap_bytes(), sys.getallocatedblocks(), sys.getrefcount(x), recorder.live()

    heap, blocks, *counts = usage_after(1000)
    later_heap, later_blocks, *later_counts = usage_after(1_000_000)
    # The smallest leak, in one spelling, would be 166,666 blocks of at least 16 bytes.
    assert later_heap - heap < 1 << 18
    assert later_blocks - blocks < 1000
    assert later_counts == counts


def test_with_a_filled_cache_a_cuda_kernel_loads_no_compiler(run_python, cache_dir):
    script = """
        import sys
        from pathlib import Path
        import jitkit as jk
        from standin.recorder import launch_of

        kernel = jk.from_source("__global__ void probe(int n) {}", "probe", grid=1, block=32)
        launch_of(kernel, 5, device="cuda:0")
        mapped = Path("/proc/self/maps").read_text()
        print(*[name for name in ("libnvrtc", "libtriton", "libtorch") if name in mapped])
    """
    assert run_python(script).split() == ["libnvrtc"]
    assert run_python(script).split() == []
