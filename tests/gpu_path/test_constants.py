"""Every launch sees exactly its own table of __constant__ values.

Each test also fails if the stand-in finds an upload and a launch that a GPU could reorder.
"""

import gc
import random
import struct
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from gpu_path.support import cuda_kernel, in_new_thread
from standin import recorder
from standin.cuda import PER_THREAD_STREAM, Graph, call, new_stream, wait
from standin.recorder import launch_of, recording
from standin.tensors import gpu_zeros

import jitkit as jk


def new_stencil():
    """`tag` lets a test say, in the launch itself, what the launch should see."""
    symbols = "__constant__ int radius = 9; __constant__ float weights[3] = {1, 2, 3};"
    return cuda_kernel("float* x, int tag", "*x = weights[radius];", before=symbols)


@pytest.fixture
def stencil():
    return new_stencil()


def radius_of(launch):
    return struct.unpack("i", launch.constants["radius"])[0]


def weights_of(launch):
    return struct.unpack("3f", launch.constants["weights"])


def launch_with(stencil, x, radius, **keywords):
    stencil(x, radius, constants={"radius": radius}, **keywords)


def assert_each_saw_its_tag(seen, count):
    assert len(seen.launches) == count
    assert [s.constants["radius"] for s in seen.launches] == [s.params[1] for s in seen.launches]


def test_the_launchs_values_win_then_the_devices_then_the_kernels(stencil, x):
    other = gpu_zeros(4, device=1)
    assert radius_of(launch_of(stencil, other, 0)) == 9
    stencil.bind(constants={"radius": 1, "weights": [4, 5, 6]})
    stencil.bind("cuda:1", constants={"radius": 2})
    with recording() as seen:
        stencil(x, 1)
        stencil(other, 2)
        launch_with(stencil, other, 3)
        stencil(other, 2)
        stencil(x, 1)
    assert_each_saw_its_tag(seen, 5)
    assert {weights_of(launch) for launch in seen.launches} == {(4, 5, 6)}


def test_the_sources_initial_values_return_after_a_launch_with_its_own(stencil, x):
    stencil(x, 0, constants={"radius": 1, "weights": [0, 0, 0]})
    launch = launch_of(stencil, x, 0)
    assert (radius_of(launch), weights_of(launch)) == (9, (1, 2, 3))


@pytest.mark.parametrize("make", [list, np.float32, torch.tensor])
def test_values_are_copied_when_given(stencil, x, make):
    weights = make([0.25, 0.5, 0.75])
    stencil.bind(constants={"weights": weights})
    weights[0] = 100
    assert weights_of(launch_of(stencil, x, 0)) == (0.25, 0.5, 0.75)
    assert weights_of(launch_of(stencil, x, 0, constants={"weights": weights}))[0] == 100


@pytest.mark.parametrize(
    "constants", [{"radios": 1}, {"radius": 2.5}, {"radius": 2**31}, {"weights": [1, 2, 3, 4]}]
)
def test_values_are_checked_against_the_symbol(stencil, x, constants):
    with recording() as seen, pytest.raises(jk.ArgumentError, match=next(iter(constants))):
        stencil(x, 0, constants=constants)
    assert not seen.work


def test_an_upload_is_skipped_only_when_nothing_changed(stencil, x):
    launch_with(stencil, x, 1)
    with recording() as unchanged:
        launch_with(stencil, x, 1)
        launch_with(stencil, x, 1, stream=new_stream())
    assert not unchanged.of_kind("copy")
    with recording() as changed:
        launch_with(stencil, x, 2)
    assert changed.of_kind("copy")
    assert not [name for name in unchanged.calls + changed.calls if "Synchronize" in name]


def test_streams_that_share_a_table_do_not_wait_for_each_other(stencil, x):
    first, second = new_stream(), new_stream()
    with recording() as seen:
        for stream in (first, second, first, second):
            launch_with(stencil, x, 1, stream=stream)
    assert not seen.launches[3].follows(seen.launches[2])


@pytest.mark.parametrize("seed", range(4))
def test_streams_and_graphs_each_see_their_own_in_any_order(stencil, x, seed):
    choose = random.Random(seed)
    streams = [0, PER_THREAD_STREAM, new_stream(), new_stream(), new_stream(blocking=True)]
    graphs = []
    for radius in (1, 2, 2):
        with Graph(choose.choice(streams[2:4])) as graph:
            launch_with(stencil, x, radius, stream=graph.stream)
        graphs.append(graph)
    with recording() as seen:
        for _ in range(300):
            if choose.random() < 0.2:
                choose.choice(graphs).replay(choose.choice(streams))
            else:
                launch_with(stencil, x, choose.choice([1, 1, 2, 3]), stream=choose.choice(streams))
    assert_each_saw_its_tag(seen, 300)


@pytest.mark.parametrize("stream", [lambda: 0, new_stream, lambda: PER_THREAD_STREAM])
def test_threads_each_see_their_own(stencil, x, stream):
    def work(radius):
        own = stream()
        for _ in range(100):
            launch_with(stencil, x, radius, stream=own)

    with recording() as seen, ThreadPoolExecutor(3) as threads:
        list(threads.map(work, range(3)))
    assert_each_saw_its_tag(seen, 300)


def test_a_new_stream_with_a_destroyed_ones_handle_is_another_stream(stencil, x):
    with recording() as seen:
        for radius in (1, 1, 2):
            stream = new_stream()
            launch_with(stencil, x, radius, stream=stream)
            call("cuStreamDestroy", stream)
    assert_each_saw_its_tag(seen, 3)
    assert len({launch.stream for launch in seen.launches}) == 1


def test_short_lived_streams_do_not_each_leave_an_event(stencil, x):
    before = recorder.live()["events"]
    for radius in [1] * 300 + [2]:
        stream = new_stream()
        launch_with(stencil, x, radius, stream=stream)
        call("cuStreamDestroy", stream)
        assert recorder.live()["events"] - before < 280


def test_a_new_thread_has_another_per_thread_stream_than_the_last(stencil, x):
    with recording() as seen:
        for radius in (1, 1, 2, 2, 3):
            in_new_thread(launch_with, stencil, x, radius, stream=PER_THREAD_STREAM)
    assert_each_saw_its_tag(seen, 5)


def test_a_capture_records_the_upload_although_nothing_changed(stencil, x):
    with recording() as seen:
        launch_with(stencil, x, 1)
        with Graph(new_stream()) as graph:
            launch_with(stencil, x, 1, stream=graph.stream)
        launch_with(stencil, x, 2)
        with recording() as replayed:
            graph.replay()
        launch_with(stencil, x, 2)
    assert replayed.of_kind("copy")
    assert_each_saw_its_tag(seen, 4)


def test_a_graph_keeps_its_tables_after_its_kernel_has_gone(x):
    stencil = new_stencil()
    with Graph(new_stream()) as graph:
        for radius in (1, 2, 1):
            launch_with(stencil, x, radius, stream=graph.stream)
    del stencil
    gc.collect()
    with recording() as seen:
        launch_with(new_stencil(), x, 3)
        graph.replay()
        graph.replay(new_stream())
    assert_each_saw_its_tag(seen, 7)


def test_a_capture_may_fork_to_a_second_stream(stencil, x):
    side = new_stream()
    with Graph(new_stream()) as graph:
        wait(side, graph.stream)
        launch_with(stencil, x, 1, stream=graph.stream)
        launch_with(stencil, x, 2, stream=side)
        wait(graph.stream, side)
    with recording() as seen:
        graph.replay()
    assert_each_saw_its_tag(seen, 2)
    assert seen.launches[0].module != seen.launches[1].module  # The branches may overlap.


@pytest.mark.parametrize("function", ["cuMemcpyHtoDAsync_v2", "cuEventRecord", "cuLaunchKernelEx"])
def test_a_failed_launch_does_not_confuse_the_next(stencil, x, function):
    with recording() as seen:
        launch_with(stencil, x, 1, stream=new_stream())
        with recorder.failing(function, "CUDA_ERROR_OUT_OF_MEMORY"), pytest.raises(jk.LaunchError):
            launch_with(stencil, x, 2, stream=new_stream())
        launch_with(stencil, x, 2, stream=new_stream())
        launch_with(stencil, x, 1)
    assert_each_saw_its_tag(seen, 3)


def test_events_do_not_pile_up_and_go_with_the_kernel(x):
    gc.collect()
    before, stencil, streams = recorder.live(), new_stencil(), [0, PER_THREAD_STREAM]
    for radius in range(200):
        launch_with(stencil, x, radius, stream=streams[radius % 2])
    assert recorder.live()["events"] <= before["events"] + 2 * len(streams)
    del stencil
    gc.collect()
    assert recorder.live() == before
