"""The pool as torch's allocator. Each test has a process of its own, since it must come first."""

import json
import textwrap

import pytest
import torch

import jitkit as jk

TRAINING = """
import contextlib, json, sys, torch, jitkit as jk
phase = contextlib.nullcontext
if sys.argv[1] == "pool":
    jk.memory.install()
    phase = jk.memory.phase
torch.manual_seed(0)
with phase("init"):
    layer = torch.nn.TransformerEncoderLayer(256, 4, dropout=0, batch_first=True)
    model = torch.nn.Sequential(torch.nn.Conv1d(128, 128, 3, padding=1), layer).cuda()
    optimizer = torch.optim.AdamW(model.parameters())
losses = []
for _ in range(6):
    with phase("step"):
        with phase("forward"):
            loss = model(torch.randn(32, 128, 256, device="cuda")).sin().mean()
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.item())
print(json.dumps([losses, sys.argv[1] == "pool" and jk.memory.stats().peak_reserved]))
"""


@pytest.fixture
def run_installed(run_python):
    start = "import torch, jitkit as jk\njk.memory.install()\n"
    return lambda script: run_python(start + textwrap.dedent(script)).split()


def test_training_gives_torchs_losses(run_python):
    losses, reserved = json.loads(run_python(TRAINING, "pool"))
    assert losses == pytest.approx(json.loads(run_python(TRAINING, "torch"))[0], abs=1e-4)
    assert reserved > 32 * 128 * 256 * 4


def test_a_block_that_another_stream_still_reads_is_not_reused(run_installed):
    script = """
        x, side = torch.ones(1 << 20, device="cuda"), torch.cuda.Stream()
        torch.cuda.synchronize()
        with torch.cuda.stream(side):
            x.sum()
            torch.cuda._sleep(200_000_000)
            total = x.sum()
        x.record_stream(side)
        del x
        later = [torch.zeros(1 << 20, device="cuda") for _ in range(4)]
        torch.cuda.synchronize()
        print(int(total))
    """
    assert run_installed(script) == [str(1 << 20)]


def test_a_graph_keeps_its_memory_until_it_is_gone(run_installed):
    script = """
        x = torch.ones(1 << 24, device="cuda")
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            out = ((x + 1) * 2).max()
        torch.cuda.empty_cache()
        others = [torch.full_like(x, 7) for _ in range(3)]
        x += 1
        graph.replay()
        print(int(out), all(bool((each == 7).all()) for each in others))
        del graph, out, others, x
        torch.cuda.empty_cache()
        print(jk.memory.stats().reserved < 16 << 20)
    """
    assert run_installed(script) == ["6", "True", "True"]


def test_it_works_after_running_out_of_memory(run_installed):
    script = """
        torch.cuda.set_per_process_memory_fraction(0.01)
        try:
            torch.empty(torch.cuda.mem_get_info()[1] // 50, dtype=torch.uint8, device="cuda")
        except RuntimeError as error:
            print("out of memory" in str(error))
        print(int(torch.ones(5, device="cuda").sum()))
    """
    assert run_installed(script) == ["True", "5"]


def test_installing_too_late_is_refused():
    torch.zeros(1, device="cuda")
    with pytest.raises(jk.UnsupportedError, match="before the first CUDA tensor"):
        jk.memory.install()


def test_kernels_run_in_a_pool_of_ones_own_and_on_unpooled_tensors():
    source = "__global__ void k(long to, const float* x) { ((float*)to)[0] = x[1]; }"
    kernel, pool = jk.from_source(source, "k", grid=1, block=1), jk.memory.Pool("cuda")
    address = pool.allocate(8)
    x = jk.memory.unpooled(torch.arange(4.0, device="cuda"))
    kernel(address + 4, x)
    source = "__global__ void k(float* to, long x) { to[0] = ((float*)x)[1]; }"
    jk.from_source(source, "k", grid=1, block=1)(x, address)
    assert x.tolist() == [1, 1, 2, 3]
