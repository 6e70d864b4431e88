"""Streams, graphs, constants and other libraries' arrays."""

import gc
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from real_gpu.kernels import MILLISECOND, late_add, late_constant, table, zeros

import jitkit as jk


def test_a_launch_takes_its_turn_on_torchs_stream_and_does_not_wait():
    add, x, out = late_add(), zeros(32), zeros(32)
    add(out, x, 0, 0)
    with torch.cuda.stream(side := torch.cuda.Stream()):
        add(out, x.add_(1), 1, 200 * MILLISECOND)
        assert not side.query()
        assert (out * 2).tolist() == [4] * 32


def test_every_launch_sees_its_own_table_from_any_stream_and_thread():
    read, out = late_constant(), zeros(4, 25, 32, dtype=torch.int32)

    def launch_all(thread):
        stream = torch.cuda.Stream()
        for turn, row in enumerate(out[thread]):
            cycles = MILLISECOND * ((thread + turn) % 3) // 4
            read(row, cycles, constants=table(25 * thread + turn), stream=stream)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(launch_all, range(4)))
    jk.synchronize()
    assert out.view(100, 32).tolist() == [[value] * 32 for value in range(100)]


def test_a_replay_and_eager_launches_keep_their_own_tables():
    read, out = late_constant(), zeros(4, 32, dtype=torch.int32)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):  # compiles and loads in the capture
        read(out[0], MILLISECOND, constants=table(1))
        read(out[1], MILLISECOND, constants=table(2))
    read(out[2], 5 * MILLISECOND, constants=table(3), stream=torch.cuda.Stream())
    graph.replay()
    read(out[3], 0, constants=table(3))
    torch.cuda.synchronize()
    assert out[:, 0].tolist() == [1, 2, 3, 3]


def test_a_graph_outlives_its_kernel():
    add, x = late_add(), zeros(32)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        add(x, x, 1, 0)
    del add
    gc.collect()
    for _ in range(3):
        graph.replay()
    assert x.tolist() == [3] * 32


def test_a_kernel_may_be_dropped_while_it_runs():
    add, x = late_add(), zeros(32)
    add(x, x, 1, 100 * MILLISECOND)
    del add
    gc.collect()
    assert x.tolist() == [1] * 32


def test_pinned_tensors_join_gpu_ones_and_pageable_ones_do_not():
    add, out = late_add(), zeros(32)
    add(out, torch.ones(64).pin_memory()[32:], 1, 0)
    assert out.tolist() == [2] * 32
    with pytest.raises(jk.ArgumentError, match="only pinned"):
        add(out, torch.ones(32), 1, 0)


def test_cupy_arrays_are_ordered_against_both_libraries_streams():
    cupy = pytest.importorskip("cupy")
    add, out = late_add(), zeros(32)
    with cupy.cuda.Stream(non_blocking=True), torch.cuda.stream(torch.cuda.Stream()):
        x = cupy.zeros(32, "float32")
        add(x, x, 1, 20 * MILLISECOND)  # on CuPy's stream
        add(out, x, 1, 0)  # on torch's
        add(x, out, 1, 20 * MILLISECOND)
        assert x.tolist() == [3] * 32


def test_jax_arrays_on_the_gpu_are_inputs(run_python):
    pytest.importorskip("jax_plugins")
    script = """
        import jax.numpy as jnp, torch, jitkit as jk
        source = "__global__ void k(float* to, const float* x) { *to = x[3]; }"
        out = torch.zeros(1, device="cuda")
        jk.from_source(source, "k", grid=1, block=1)(out, jnp.arange(4.0) * 2)
        print(out.item())
    """
    assert run_python(script, XLA_PYTHON_CLIENT_PREALLOCATE="false").split() == ["6.0"]


def test_a_thread_that_has_never_used_cuda_can_launch():
    add, x = late_add(), zeros(32)
    with ThreadPoolExecutor(1) as pool:
        pool.submit(add, x, x, 1, 0).result()
    assert x.tolist() == [1] * 32


def test_a_fault_in_a_kernel_is_reported_by_name(run_python):
    script = """
        import jitkit as jk
        jk.from_source("__global__ void k(int* p) { *p = 1; }", "k", grid=1, block=1)(None)
        try:
            jk.synchronize()
        except jk.LaunchError as error:
            print(error)
    """
    assert "CUDA_ERROR_ILLEGAL_ADDRESS" in run_python(script)
