import copy
import pickle
import pydoc
import sys

import numpy as np
import pytest
import torch
from pytorch import ops

import jitkit as jk


def test_importable_kernels_pickle_by_name_and_copy_as_themselves():
    for each in (*ops.AXPYS.values(), ops.scaled, jk.cdiv, jk.next_power_of_2):
        assert pickle.loads(pickle.dumps(each)) is copy.deepcopy([each])[0] is each


def test_other_kernels_pickle_with_their_bindings():
    source = "__constant__ int w; __global__ void k(int* x) { x[blockIdx.x] = w; }"
    kernel = jk.autotune({"block": [1, 2]})(jk.from_source(source, "k", grid=1))
    kernel.bind("cpu", grid=2, constants={"w": 5})
    pickle.loads(pickle.dumps(kernel))(x := torch.zeros(3, dtype=torch.int))
    assert x.tolist() == [5, 5, 0]


def test_bindings_that_come_with_a_pickle_reach_the_kernels_tuner():
    source = "__global__ void k(int* x) { x[blockIdx.x] = 1; }"
    here, there = (jk.from_source(source, "k", grid=1) for _ in range(2))
    tuned, x = jk.autotune({"block": [1]})(here), torch.zeros(3, dtype=torch.int)
    tuned(x)
    there.bind(grid=2)
    here.__setstate__(there.__reduce__()[2])  # pickle does this for a kernel that it finds by name.
    tuned(x)
    assert x.tolist() == [1, 1, 0]


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_data_loader_workers(method, run_python):
    script = """
        import sys, torch
        from pytorch import ops
        if __name__ == "__main__":
            ops.scaled.bind(constants={"w": 2})
            ops.scaled(torch.ones(2))
            options = {"num_workers": 1, "multiprocessing_context": sys.argv[1]}
            (batch,) = torch.utils.data.DataLoader(ops.Doubling(ops.scaled), 4, **options)
            print(batch[:, 0].tolist())
    """
    assert run_python(script, method) == "[0.0, 2.0, 4.0, 6.0]\n"


def test_the_profiler_shows_kernels_by_name(device):
    x = torch.ones(8, device=device)
    ops.tuned_cuda_axpy(x, x, x, 1, 8)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        for kernel in (ops.triton_axpy, ops.tuned_cuda_axpy, ops.triton_axpy):
            kernel(x, x, x, 1, 8)
    counts = {event.key: event.count for event in profile.key_averages()}
    assert (counts["triton_axpy"], counts["cuda_axpy"]) == (2, 1)


class Tagged(torch.Tensor):
    pass


def test_plain_subclasses_stay_on_the_fast_path_after_any_warm_up(full_builds):
    x, y, entered = torch.nn.Parameter(torch.ones(4)), torch.ones(4).as_subclass(Tagged), []
    out = torch.zeros(4)
    for watch in (None, lambda frame, event, _: event == "call" and entered.append(frame.f_code)):
        sys.setprofile(watch)
        for _ in range(300):  # CPython specialises hot code
            ops.cuda_axpy[1](x, y, out, 2, 4)
            ops.tuned_cuda_axpy[1][jk.cdiv(3, 4)](x, y, out, 2, 4)
        sys.setprofile(None)
    assert (entered, out.tolist()) == ([], [3] * 4)


def test_help_shows_the_signature():
    assert "triton_axpy(x, y, out, a, n, BLOCK" in pydoc.render_doc(ops.tuned_triton_axpy)


def test_jax_arrays_are_inputs():
    jax = pytest.importorskip("jax")
    with jax.default_device(jax.devices("cpu")[0]):
        x, out = jax.numpy.arange(4.0), np.zeros(4, "f")
    ops.cuda_axpy(x, x, out, 2, 4)
    assert out.tolist() == [0, 3, 6, 9]
    with pytest.raises(jk.ArgumentError, match="read-only"):
        ops.cuda_axpy(out, out, x, 2, 4)
