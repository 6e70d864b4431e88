"""The rest of jitkit, on sim tensors."""

import pytest
import torch
import triton
import triton.language as tl
from pytorch import ops

import jitkit as jk

LANGUAGES = ["triton", "cuda"]


def operands(device="sim:1", n=40):
    x = torch.arange(float(n), device=device)
    return x, x + 1, torch.empty_like(x)


@pytest.mark.parametrize("name", ops.AXPYS)
def test_kernels_run_and_an_unwritten_output_shows(name):
    x, y, out = operands()
    ops.AXPYS[name](x, y, out, 2.0, 39)
    jk.synchronize(x.device)
    assert out[:39].equal((2 * x + y)[:39])
    assert out[39].isnan()


@pytest.mark.parametrize("name", LANGUAGES)
def test_every_launch_is_sanitized(name):
    x, y, out = operands()
    with pytest.raises(jk.SanitizerError, match="'out'"):
        ops.AXPYS[name](x, y, out[:39], 2.0, 40)
    assert out[39].isnan()


@pytest.mark.parametrize("name", LANGUAGES)
def test_a_freed_argument_is_caught(name):
    x, y, out = operands()
    y.untyped_storage().resize_(0)
    with pytest.raises(jk.SanitizerError, match="use after free") as caught:
        ops.AXPYS[name](x[:8], y, out, 2.0, 8)
    assert "'y'" in str(caught.value)


@jk.kernel(grid=1)
def triton_follow(table, out, index):
    tl.store(out, tl.load(tl.load(table).to(tl.pointer_type(tl.float32)) + index))


@jk.kernel(lang="cuda", grid=1, block=1)
def cuda_follow(table, out, index):
    return """
    __global__ void cuda_follow(const long* table, float* out, int index) {
        *out = reinterpret_cast<const float*>(*table)[index];
    }"""


@pytest.mark.parametrize("follow", [triton_follow, cuda_follow], ids=LANGUAGES)
def test_a_pointer_that_outlives_its_tensor_is_caught(follow):
    out, target = torch.zeros(1, device="sim"), torch.arange(64.0, device="sim")
    table = torch.tensor([target.data_ptr()], device="sim")
    follow(table, out, 63)
    assert out.item() == 63
    with pytest.raises(jk.SanitizerError):
        follow(table, out, 64)
    del target
    _would_take_its_place = torch.zeros(64, device="sim")
    with pytest.raises(jk.SanitizerError, match="use after free"):
        follow(table, out, 63)


def test_a_launch_takes_one_device_and_pinned_memory():
    x, y, out = operands()
    for stray in (y.cpu(), y.sim(0)):
        with pytest.raises(jk.ArgumentError, match=rf"sim:1.*{stray.device}"):
            ops.triton_axpy(x, stray, out, 2.0, 40)
    ops.triton_axpy(torch.nn.Parameter(x), y.cpu().pin_memory(), out, 2.0, 40)
    assert out.equal(2 * x + y)
    ops.triton_axpy(x, y, out, 3.0, 40, stream=torch.sim.Stream(1))
    assert out.equal(3 * x + y)


def test_each_index_has_its_own_module_and_constants():
    source = """
    __constant__ int step;
    __device__ int total;
    __global__ void count(int* out) { total += step; if (out) *out = total; }"""
    count = jk.from_source(source, "count", grid=1, block=1)
    count.bind("sim:0", constants={"step": 1})
    count.bind("sim:1", constants={"step": 10})
    with torch.sim.device(1):
        count(None, device="sim")
    outs = [torch.empty(1, dtype=torch.int32, device=f"sim:{index}") for index in (0, 1, 0)]
    for out in outs:
        count(out)
    assert [out.item() for out in outs] == [1, 20, 2]
    with pytest.raises(jk.ArgumentError, match="there is no sim:2"):
        count(None, device="sim:2")


def test_bench():
    x, y, out = operands()
    for work in (lambda: ops.triton_axpy(x, y, out, 2.0, 40), lambda: x + y):
        assert jk.bench(work, warmup=0, limit=0.01).median > 0


def test_patch_triton():
    @triton.autotune([triton.Config({"BLOCK": size}) for size in (16, 32)], key=[])
    @triton.jit
    def increment(x, BLOCK: tl.constexpr):
        i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
        tl.store(x + i, tl.load(x + i) + 1)

    x = torch.zeros(32, device="sim")
    with jk.patch_triton():
        launch = increment[lambda meta: (32 // meta["BLOCK"],)]
        launch(x)
        assert x.tolist() == [1] * 32
        with pytest.raises(jk.SanitizerError):
            launch(x[:31])


@jk.torch_op("sim_tests::triple")
def triple(x: torch.Tensor) -> torch.Tensor:
    x, out = x.contiguous(), x.new_empty(x.shape)
    ops.triton_axpy(x, x, out, 2.0, x.numel())
    return out


triple.register_autograd(lambda ctx, gradient: triple(gradient))


@pytest.mark.parametrize("backend", [None, "eager", "inductor"])
def test_operators_and_launches_in_a_compiled_function(backend):
    def function(x):
        out = torch.empty_like(x)
        ops.cuda_axpy(x.detach(), x.detach(), out, 1.0, x.numel())
        return (triple(x.sin()) * out).sum()

    if backend:
        function = torch.compile(function, backend=backend, fullgraph=True)
    x = torch.arange(40.0, device="sim:1", requires_grad=True)
    function(x).backward()
    torch.testing.assert_close(x.grad, 6 * x.cos() * x)


def test_a_finding_in_a_backward_pass_reaches_the_caller():
    x, y, out = operands()
    y.requires_grad_().register_hook(lambda _: ops.triton_axpy(x, x, out, 2.0, 41))
    with pytest.raises(jk.SanitizerError):
        y.sum().backward()
