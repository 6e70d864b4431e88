"""The stand-in refuses what the driver would. Nothing here involves jitkit."""

import ctypes
import functools
import struct
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import triton
import triton.language as tl
from cuda.bindings import driver, nvrtc
from gpu_path.support import needs_cuda_torch
from standin import recorder, triton_driver
from standin.cuda import DriverError, Graph, call, current_device, new_stream, on_device, wait
from standin.recorder import launch_of, recording
from standin.tensors import gpu_zeros, host_view, to_gpu

SOURCE = b"""
__constant__ int table[2] = {7, 8};
extern "C" __global__ void plain(int* out, char index, double unused) { *out = table[index]; }
extern "C" __global__ void __launch_bounds__(64) bounded(int* out, char index, double unused) {
    __shared__ int tile[256];
    tile[threadIdx.x] = index;
    __syncthreads();
    *out = tile[index];
}"""
ARGUMENTS = ((0x1000, 1, 0.75), (ctypes.c_void_p, ctypes.c_byte, ctypes.c_double))
Attribute = driver.CUlaunchAttributeID
OPT_IN = driver.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES


@functools.cache
def cubin(architecture="sm_90"):
    _, program = nvrtc.nvrtcCreateProgram(SOURCE, b"source.cu", 0, [], [])
    nvrtc.nvrtcCompileProgram(program, 1, [f"-arch={architecture}".encode()])
    image = bytes(nvrtc.nvrtcGetCUBINSize(program)[1])
    nvrtc.nvrtcGetCUBIN(program, image)
    return image


class Module:
    def __init__(self):
        self.handle = call("cuModuleLoadData", cubin())
        self.plain = call("cuModuleGetFunction", self.handle, b"plain")
        self.bounded = call("cuModuleGetFunction", self.handle, b"bounded")
        self.table, _ = call("cuModuleGetGlobal", self.handle, b"table")

    def upload(self, value, stream):
        self.staged = struct.pack("2i", value, value)
        call("cuMemcpyHtoDAsync", self.table, self.staged, len(self.staged), stream)


@pytest.fixture
def module():
    with on_device(0):
        yield Module()


def launch(function, grid=(1, 1, 1), block=(32, 1, 1), shared=0, stream=0, cluster=0, together=0):
    config = driver.CUlaunchConfig()
    config.gridDimX, config.gridDimY, config.gridDimZ = grid
    config.blockDimX, config.blockDimY, config.blockDimZ = block
    config.sharedMemBytes, config.hStream = shared, driver.CUstream(stream)
    attribute = driver.CUlaunchAttribute()
    if cluster:
        attribute.id = Attribute.CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION
        size = attribute.value.clusterDim
        size.x, size.y, size.z = cluster, 1, 1
    elif together:
        attribute.id = Attribute.CU_LAUNCH_ATTRIBUTE_COOPERATIVE
        attribute.value.cooperative = 1
    config.attrs, config.numAttrs = [attribute], 1
    call("cuLaunchKernelEx", config, function, ARGUMENTS, 0)


def refused(error):
    return pytest.raises(DriverError, match=f"^CUDA_ERROR_{error}$")


def test_a_launch_is_recorded_by_the_layout_in_the_cubin(module):
    seen = launch_of(launch, module.plain, grid=(2, 3, 4), shared=16)
    assert (seen.name, seen.grid, seen.block, seen.shared) == ("plain", (2, 3, 4), (32, 1, 1), 16)
    assert seen.params == [struct.pack("Q", 0x1000), b"\x01", struct.pack("d", 0.75)]
    assert seen.constants == {"table": struct.pack("2i", 7, 8)}
    assert seen.binary == cubin()


@pytest.mark.parametrize(
    ("shape", "error"),
    [
        ({"grid": (0, 1, 1)}, "INVALID_VALUE"),
        ({"grid": (1, 65536, 1)}, "INVALID_VALUE"),
        ({"block": (1, 1, 65)}, "INVALID_VALUE"),
        ({"block": (64, 32, 1)}, "INVALID_VALUE"),
        ({"shared": 48 * 1024 + 1}, "INVALID_VALUE"),
        ({"grid": (3, 1, 1), "cluster": 2}, "INVALID_CLUSTER_SIZE"),
        ({"grid": (16, 1, 1), "cluster": 16}, "INVALID_CLUSTER_SIZE"),
        (
            {"grid": (265, 1, 1), "block": (1024, 1, 1), "together": 1},
            "COOPERATIVE_LAUNCH_TOO_LARGE",
        ),
    ],
)
def test_launch_limits(module, shape, error):
    with refused(error):
        launch(module.plain, **shape)


def test_launch_bounds_and_static_shared_memory_come_from_the_cubin(module):
    with refused("INVALID_VALUE"):
        launch(module.bounded, block=(65, 1, 1))
    with refused("INVALID_VALUE"):
        call("cuFuncSetAttribute", module.bounded, OPT_IN, 226 * 1024 + 1)
    call("cuFuncSetAttribute", module.bounded, OPT_IN, 226 * 1024)
    assert launch_of(launch, module.bounded, block=(64, 1, 1), shared=226 * 1024).shared > 49152


@pytest.mark.parametrize("architecture", ["sm_80", "sm_100"])
def test_a_cubin_for_another_architecture_does_not_load(architecture):
    with on_device(0), refused("NO_BINARY_FOR_GPU"):
        call("cuModuleLoadData", cubin(architecture))


def test_contexts_are_per_thread_and_own_their_objects(module):
    with ThreadPoolExecutor(1) as thread:
        assert thread.submit(current_device).result() is None
        with refused("INVALID_CONTEXT"):
            thread.submit(launch, module.plain).result()
    with on_device(1), refused("INVALID_HANDLE"):
        launch(module.plain)
    with refused("INVALID_HANDLE"):
        call("cuEventRecord", call("cuEventCreate", 0), new_stream(1))
    assert current_device() == 0


def test_an_unloaded_module_cannot_launch_and_its_graph_is_a_fault(module, whole_test):
    with Graph(new_stream()) as graph:
        launch(module.plain, stream=graph.stream)
    call("cuModuleUnload", module.handle)
    with refused("INVALID_HANDLE"):
        launch(module.plain)
    with recording():
        graph.replay()
    assert "unloaded" in whole_test.faults.pop()


@pytest.mark.parametrize("ordered", [False, True])
@pytest.mark.parametrize("upload_first", [False, True])
def test_an_upload_and_a_launch_race_unless_ordered(module, whole_test, ordered, upload_first):
    first, second = new_stream(), new_stream()
    steps = [lambda on: launch(module.plain, stream=on), lambda on: module.upload(1, on)]
    with recording() as seen:
        steps[upload_first](first)
        if ordered:
            wait(second, first)
        steps[not upload_first](second)
    assert seen.work[1].follows(seen.work[0]) == ordered
    assert len(seen.faults) == (0 if ordered else 1)
    whole_test.faults.clear()


@pytest.mark.parametrize("blocking", [False, True])
def test_only_blocking_streams_follow_the_legacy_stream(module, blocking):
    first = launch_of(launch, module.plain)
    second = launch_of(launch, module.plain, stream=new_stream(blocking=blocking))
    assert second.follows(first) == blocking


def test_captured_work_runs_at_each_replay(module):
    with recording() as captured, Graph(new_stream()) as graph:
        module.upload(3, graph.stream)
        launch(module.plain, stream=graph.stream)
    assert not captured.work
    call("cuMemcpyHtoDAsync", module.table, bytes(8), 8, graph.stream)
    assert launch_of(graph.replay).constants["table"] == struct.pack("2i", 3, 3)


@pytest.mark.parametrize(
    ("breach", "error"),
    [
        (lambda stream: call("cuMemAlloc", 16), "UNSUPPORTED"),
        (lambda stream: call("cuStreamSynchronize", stream), "UNSUPPORTED"),
        (lambda stream: call("cuCtxSynchronize"), "UNSUPPORTED"),
        (lambda stream: wait(stream, new_stream()), "ISOLATION"),
        (lambda stream: wait(0, stream), "IMPLICIT"),
    ],
)
def test_a_breach_of_the_capture_rules_invalidates_the_capture(module, breach, error):
    with (
        refused("STREAM_CAPTURE_INVALIDATED"),
        Graph(new_stream()) as graph,
        refused(f"STREAM_CAPTURE_{error}"),
    ):
        breach(graph.stream)


def test_events_read_the_virtual_clock_once_waited_for(module):
    start, end = call("cuEventCreate", 0), call("cuEventCreate", 0)
    call("cuEventRecord", start, 0)
    with recorder.durations(lambda seen: seen.grid[0] * 1e-3):
        launch(module.plain, grid=(2, 1, 1))
        launch(module.plain, grid=(3, 1, 1))
    call("cuEventRecord", end, 0)
    with refused("NOT_READY"):
        call("cuEventElapsedTime", start, end)
    call("cuEventSynchronize", end)
    assert call("cuEventElapsedTime", start, end) == pytest.approx(5)


def test_an_injected_error_strikes_once(module):
    with recorder.failing("cuLaunchKernelEx", "CUDA_ERROR_LAUNCH_FAILED"):
        with refused("LAUNCH_FAILED"):
            launch(module.plain)
        assert launch_of(launch, module.plain).name == "plain"


def test_tensors_keep_their_layout_and_contents():
    view = torch.arange(24.0).view(4, 6)[1:, ::2]
    tensor = to_gpu(view, 1)
    assert (tensor.device, tensor.stride()) == (torch.device("cuda", 1), view.stride())
    assert torch.equal(host_view(tensor), view)


@needs_cuda_torch
def test_torch_allocates_copies_and_switches_devices():
    with torch.cuda.device(1):
        tensor = torch.arange(4.0).cuda()
        assert current_device() == 1
    assert tensor.device.index == 1
    assert tensor.cpu().tolist() == [0, 1, 2, 3]


def test_tritons_own_launcher_runs_and_is_told_of_host_pointers():
    @triton.jit
    def fill(out, value):
        tl.store(out, value)

    triton_driver.activate()
    out = gpu_zeros(4)
    with triton_driver.on_device(0):
        seen = launch_of(fill[(5,)], out, 0.75)
        with pytest.raises(ValueError, match="cannot be accessed"):
            fill[(5,)](torch.zeros(4), 0.75)
    assert (seen.grid, seen.block) == ((5, 1, 1), (128, 1, 1))
    assert seen.params[:2] == [struct.pack("Q", out.data_ptr()), struct.pack("f", 0.75)]
