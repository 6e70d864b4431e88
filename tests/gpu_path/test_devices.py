"""A launch goes to its tensors' device, and leaves the thread as it found it."""

import gc
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from gpu_path.support import (
    AMPERE,
    BLACKWELL,
    cuda_kernel,
    in_new_thread,
    needs_cuda_torch,
    pointer_to,
)
from standin import recorder
from standin.cuda import InterfaceArray, current_device, on_device
from standin.recorder import launch_of, recording
from standin.tensors import gpu_zeros, pinned

import jitkit as jk


def test_nothing_loads_before_the_first_launch(new_copy, x):
    with recording() as decorating:
        copy = new_copy()
    assert not decorating.calls
    with recording() as compiling:
        compiled = copy.compile("sm_90", x, x)
    assert "cuModuleLoadData" not in compiling.calls
    assert launch_of(copy, x, x).binary == compiled.binary


def test_a_module_loads_once_for_each_device(copy):
    first, second = gpu_zeros(4), gpu_zeros(4, device=1)
    with recording() as seen:
        for tensor in [first, first, second, first, second]:
            copy(tensor, tensor)
    assert [launch.device for launch in seen.launches] == [0, 0, 1, 0, 1]
    assert seen.calls.count("cuModuleLoadData") == 2
    assert not seen.refusals


def test_a_second_device_of_the_same_kind_compiles_nothing(copy, x):
    copy(x, x)
    before = jk.stats().compiles
    other = gpu_zeros(4, device=1)
    copy(other, other)
    assert jk.stats().compiles == before


def test_each_device_gets_a_cubin_for_its_own_architecture(copy):
    tensors = [gpu_zeros(4, device=device) for device in (0, AMPERE, BLACKWELL)]
    assert len({launch_of(copy, tensor, tensor).binary for tensor in tensors}) == 3


@pytest.mark.parametrize("dropping", [lambda drop: drop(), in_new_thread], ids=["here", "thread"])
def test_modules_unload_with_their_kernel(new_copy, dropping):
    gc.collect()
    before = recorder.live()
    kernels = [new_copy()]
    for device in (0, 1):
        kernels[0](*[gpu_zeros(4, device=device)] * 2)
    assert recorder.live()["modules"] == before["modules"] + 2
    dropping(lambda: (kernels.clear(), gc.collect()))
    assert recorder.live() == before


def test_tensors_on_device_1_launch_there_while_device_0_stays_current(copy):
    tensor = gpu_zeros(4, device=1)
    with on_device(0):
        for _ in ("cold", "warm"):
            assert launch_of(copy, tensor, tensor).device == 1
            assert current_device() == 0


def test_the_device_stays_current_when_a_launch_fails(copy):
    tensor = gpu_zeros(4, device=1)
    with on_device(0):
        with (
            recorder.failing("cuLaunchKernelEx", "CUDA_ERROR_LAUNCH_FAILED"),
            pytest.raises(jk.LaunchError),
        ):
            copy(tensor, tensor)
        assert current_device() == 0


@needs_cuda_torch
def test_torchs_current_device_is_left_alone(copy):
    tensor = torch.empty(4, device="cuda:0")
    with torch.cuda.device(1):
        assert launch_of(copy, tensor, tensor).device == 0
        assert torch.cuda.current_device() == 1


def test_a_thread_that_has_no_context_can_launch(copy):
    tensor = gpu_zeros(4, device=1)

    def launch():
        copy(tensor, tensor)
        return current_device()

    with recording() as seen:
        assert in_new_thread(launch) in (None, 0)  # Either means device 0 to the runtime.
    assert seen.launch.device == 1


def test_threads_may_race_to_the_first_launch(copy):
    tensors = [gpu_zeros(4, device=index % 2) for index in range(6)]
    start = threading.Barrier(len(tensors))

    def launch(tensor):
        start.wait()
        for _ in range(20):
            copy(tensor, tensor)

    with recording() as seen, ThreadPoolExecutor(len(tensors)) as threads:
        list(threads.map(launch, tensors))
    expected = [(pointer_to(tensor), tensor.device.index) for tensor in tensors] * 20
    assert sorted((launch.params[0], launch.device) for launch in seen.launches) == sorted(expected)
    assert seen.calls.count("cuModuleLoadData") == 2


@pytest.mark.parametrize(
    ("other", "named"),
    [
        (lambda: gpu_zeros(4, device=1), "cuda:1"),
        (lambda: torch.zeros(4), "cpu"),
        (lambda: np.zeros(4, np.float32), "cpu"),
        (lambda: InterfaceArray(4, device=1), "cuda:1"),
    ],
    ids=["gpu", "pageable", "numpy", "interface"],
)
def test_mixed_devices_raise_and_name_both_arguments(copy, x, other, named):
    copy(x, x)
    for arguments in [(x, other()), (other(), x)]:
        with recording() as seen, pytest.raises(jk.ArgumentError) as raised:
            copy(*arguments)
        assert all(part in str(raised.value) for part in ["'source'", "'target'", "cuda:0", named])
        assert not seen.launches


@pytest.mark.parametrize("device", [0, 1])
def test_a_pinned_host_tensor_may_join_gpu_ones(copy, device):
    host, gpu = pinned(torch.zeros(4)), gpu_zeros(4, device=device)
    for arguments in [(host, gpu), (gpu, host)]:
        launch = in_new_thread(launch_of, copy, *arguments)
        assert (launch.device, launch.params[:2]) == (device, [*map(pointer_to, arguments)])


def test_a_pageable_tensor_is_refused_where_a_pinned_one_has_run(copy, x):
    copy(pinned(torch.zeros(4)), x)
    with pytest.raises(jk.ArgumentError, match="'source'"):
        copy(torch.zeros(4), x)


@pytest.mark.parametrize("device", ["cuda:1", torch.device("cuda", 1)], ids=["str", "torch"])
def test_the_device_keyword_places_a_kernel_that_has_no_tensors(device):
    assert launch_of(cuda_kernel("int n"), 5, device=device).device == 1


def test_the_device_keyword_without_an_index_means_the_current_device():
    kernel = cuda_kernel("int n")
    for device in (1, 0):
        with on_device(device):
            assert launch_of(kernel, 5, device="cuda").device == device


def test_the_device_keyword_must_agree_with_the_tensors(copy, x):
    with pytest.raises(jk.ArgumentError, match="cuda:1"):
        copy(x, x, device="cuda:1")


def test_a_device_that_does_not_exist_is_named():
    with pytest.raises(jk.Error, match="cuda:9"):
        cuda_kernel("int n")(5, device="cuda:9")


def test_two_devices_keep_different_grids(copy):
    first, second = gpu_zeros(4), gpu_zeros(8, device=1)
    copy(second, second)
    copy.bind(grid=3)
    copy.bind("cuda:1", grid=lambda source: (source.numel(), 2))
    assert launch_of(copy, first, first).grid == (3, 1, 1)
    assert launch_of(copy[(5,)], second, second).grid == (5, 1, 1)
    assert launch_of(copy, second, second).grid == (8, 2, 1)


def test_synchronize_waits_for_the_device_it_names(copy):
    first, second = gpu_zeros(4), gpu_zeros(4, device=1)
    with on_device(0):
        earlier = launch_of(copy, second, second)
        assert not launch_of(copy, first, first).follows(earlier)
        jk.synchronize("cuda:1")
        assert launch_of(copy, first, first).follows(earlier)
        assert current_device() == 0
