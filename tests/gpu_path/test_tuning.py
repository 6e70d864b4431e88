"""Tuning and timing on a GPU, by the stand-in's virtual clock."""

import gc
import struct
from types import SimpleNamespace

import pytest
import torch
from gpu_path.support import cuda_kernel, needs_cuda_torch
from standin.cuda import Graph, current_device, new_stream, on_device
from standin.recorder import durations, failing, live, recording
from standin.tensors import gpu_zeros, host_view

import jitkit as jk
from jitkit.tuning import contention, failures, hardware

SECONDS = {32: 3e-4, 64: 1e-4, 128: 2e-4, 256: 5e-5}


@pytest.fixture(autouse=True)
def nothing_remembered(cache_dir):
    pass


def tuned(**options):
    kernel = cuda_kernel("float* x, const float* y, int n", params=["x", "y", "n"])
    return jk.autotune({"block": list(SECONDS)}, key="n", **options)(kernel)


def acting_on(x):
    """Acts out a kernel that adds 1 to x, except that its fastest block size adds 2."""

    def seconds(launch):
        assert launch.params[0] == struct.pack("Q", x.data_ptr())
        host_view(x).add_(1 + (launch.block[0] == 256))
        return SECONDS[launch.block[0]]

    return durations(seconds)


def test_tuning_stays_on_the_launchs_stream_and_leaves_no_trace():
    kernel, x, y = tuned(), gpu_zeros(8, device=1), gpu_zeros(1000, device=1)
    stream = new_stream(1)
    kernel(x, y, 8, block=32)
    gc.collect()  # or an earlier test's module might be unloaded meanwhile
    before = live()
    with on_device(0), acting_on(x), recording() as seen:
        kernel(x, y, 8, stream=stream)
        assert current_device() == 0
    assert host_view(x).tolist() == [1] * 8 and seen.launches[-1].block == (64, 1, 1)
    assert {t.config["block"]: t.seconds for t in kernel.tunings} == pytest.approx(SECONDS, 1e-3)
    assert {(work.device, work.stream) for work in seen.work} == {(1, stream)}
    assert {copy.size for copy in seen.of_kind("copy")} == {32}  # y is const, so never saved
    assert len(seen.of_kind("fill")) >= 3 * 3  # the L2 cache, before each timed run
    assert live() == before and not seen.refusals


def test_each_model_of_device_is_tuned_once():
    kernel, before = tuned(), jk.stats().measurements
    for device in (0, 1):
        kernel(x := gpu_zeros(8, device=device), x, 8)
    assert jk.stats().measurements == before + len(SECONDS)


def test_nothing_is_timed_during_capture_and_the_stopgap_is_forgotten():
    kernel, x, stream = tuned(), gpu_zeros(8), new_stream()
    before = jk.stats().measurements

    def captured_block(n):
        with recording() as seen:
            with Graph(stream) as graph:
                kernel(x, x, n, stream=stream)
            graph.replay()
        return seen.launch.block[0]

    assert (captured_block(8), jk.stats().measurements, kernel.tunings) == (32, before, [])
    with acting_on(x):
        kernel(x, x, 8, stream=stream)
    assert (captured_block(8), captured_block(9)) == (64, 64)
    assert jk.stats().measurements == before + len(SECONDS)


def test_tuning_does_not_spoil_a_capture_on_another_stream():
    kernel, x, captured, other = tuned(), gpu_zeros(8), new_stream(), new_stream()
    with Graph(captured), recording() as seen:
        kernel(x, x, 8, stream=other)
    assert len(kernel.tunings) == len(SECONDS) and not seen.refusals


def test_an_isolated_worker_uses_the_gpu_instead_of_the_caller():
    kernel, x = tuned(isolate=True), gpu_zeros(8, device=1)
    with recording() as seen:
        kernel(x, x, 8)
    assert len(seen.launches) == 1
    assert [trial.failure for trial in kernel.tunings] == [None] * len(SECONDS)


def test_bench_uses_events_on_the_kernels_stream(copy):
    x, stream = gpu_zeros(8, device=1), new_stream(1)
    with durations(lambda launch: 2e-3), recording() as seen:
        timing = jk.bench(lambda: copy(x, x, stream=stream))
    assert (timing.median, timing.method) == (pytest.approx(2e-3), "events, L2 flushed")
    assert {work.stream for work in seen.work} == {stream}


@needs_cuda_torch
def test_bench_replays_tiny_kernels_from_a_graph_where_it_can(copy, x):
    own_stream = new_stream()
    with durations(lambda launch: 3e-6):
        graphed = jk.bench(lambda: copy(x, x))
        elsewhere = jk.bench(lambda: copy(x, x, stream=own_stream))
        waiting = jk.bench(lambda: (copy(x, x), torch.cuda.current_stream().synchronize()))
    assert (graphed.median, graphed.method) == (pytest.approx(3e-6, 1e-3), "graph replay")
    assert elsewhere.method == waiting.method == "events, L2 flushed"


@pytest.mark.parametrize("function", ["cuModuleLoadData", "cuLaunchKernelEx"])
def test_a_lack_of_memory_is_not_remembered(function):
    kernel, x = tuned(), gpu_zeros(8)
    with failing(function, "CUDA_ERROR_OUT_OF_MEMORY"):
        kernel(x, x, 8)
    assert sum("OUT_OF_MEMORY" in (trial.failure or "") for trial in kernel.tunings) == 1
    later = tuned()
    later(x, x, 8)
    assert [trial.failure for trial in later.tunings] == [None] * len(SECONDS)


def test_a_candidate_that_kills_the_context_is_never_run_again(monkeypatch):
    is_dead = []

    def seconds(launch):
        is_dead.extend([True] * (launch.block[0] == 64))
        return SECONDS[launch.block[0]]

    def wait(self, real=hardware.Hardware.wait):
        if is_dead:
            raise failures.from_driver("cuStreamSynchronize", "CUDA_ERROR_ILLEGAL_ADDRESS")
        real(self)

    monkeypatch.setattr(hardware.Hardware, "wait", wait)
    x = gpu_zeros(8)
    with durations(seconds):
        with pytest.raises(jk.LaunchError, match=r'ILLEGAL_ADDRESS.*\{"block": 64\}'):
            tuned()(x, x, 8)
        is_dead.clear()  # as in a new process
        (later := tuned())(x, x, 8)
    assert [trial.config for trial in later.tunings if trial.failure] == [{"block": 64}]
    assert [trial.config for trial in later.tunings if trial.won] == [{"block": 256}]


def test_twins_are_timed_once_and_a_shared_gpu_stores_no_winner(monkeypatch):
    def measurements():
        space = [{"block": 32}, {"block": (32, 1)}, {"block": 32, "shared": 64}, {"block": 64}]
        kernel, before = cuda_kernel("float* x", params=["x"]), jk.stats().measurements
        jk.autotune(space)(kernel)(gpu_zeros(8))
        return jk.stats().measurements - before

    def wait(self, real=hardware.Hardware.wait):
        now[0] += queueing
        real(self)

    now, queueing = [0.0], 2e-3
    monkeypatch.delenv("JITKIT_TRUST_TIMINGS")
    monkeypatch.setattr(contention, "_PAUSES", [0])
    monkeypatch.setattr(hardware, "time", SimpleNamespace(perf_counter=lambda: now[0]))
    monkeypatch.setattr(hardware.Hardware, "wait", wait)
    with durations(lambda launch: 1e-4):
        assert measurements() == 3 + 1
        queueing = 1e-5
        assert [measurements(), measurements()] == [3, 0]
