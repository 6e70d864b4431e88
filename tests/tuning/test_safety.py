"""Tuning leaves no trace in the arguments, and a wrong candidate never wins."""

import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
import triton
import triton.language as tl
from tuning.examples import BROKEN, CRASHES, HANGS, WRONG, failures_of, winners_of, work

import jitkit as jk
from jitkit.tuning.buffers import Buffers

SLOW = [{"delay": 20}, {"delay": 40}]


def test_an_update_in_place_happens_once_and_the_fastest_wins(device, measured):
    kernel, x = work({"delay": [30, 1, 10]}), torch.zeros(50, device=device)
    kernel(x, 50)
    assert (x.tolist(), measured(), winners_of(kernel)) == ([1] * 50, 3, [{"delay": 1}])
    kernel(x, 50)
    assert (x.tolist(), measured()) == ([2] * 50, 0)
    times = {trial.config["delay"]: trial.seconds for trial in kernel.tunings}
    assert 0 < times[1] < times[30]


def test_atomics_aliases_and_only_written_tensors(device, monkeypatch):
    configs = [triton.Config({"BLOCK": size}, num_warps=1) for size in (32, 128)]

    @jk.autotune(configs, key="n")
    @jk.kernel(grid=lambda n, BLOCK: jk.cdiv(n, BLOCK))
    def step(x, scale, out, total, n, BLOCK: tl.constexpr):
        i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
        values = tl.load(x + 2 * i, i < n, other=0) * tl.load(scale)
        tl.store(out + 2 * i, values, i < n)
        tl.atomic_add(total, tl.sum(values))

    saved, protect = set(), Buffers.protect
    monkeypatch.setattr(Buffers, "protect", lambda *args: saved.add(args[1]) or protect(*args))
    base, total = torch.rand(2000, device=device), torch.zeros(1, device=device)
    expected = base.clone()
    expected[::2] *= 3
    step(base[::2], torch.tensor(3.0, device=device), base[::2], total, 1000)
    assert torch.equal(base, expected) and base._version == 0
    torch.testing.assert_close(total[0], expected[::2].sum())
    assert saved == {"out", "total"}


def test_a_counter_never_runs_past_its_buffer(device):
    source = """__global__ void k(int* count, int* out) {
        int place = atomicAdd(count, 1);
        assert(place < 8);
        out[place] = 5;
    }"""
    kernel = jk.from_source(source, "k", params=["count", "out"], grid=lambda: 1)
    kernel = jk.autotune([{"block": 8}, {"block": (4, 2)}])(kernel)
    count, out = torch.zeros(9, dtype=torch.int, device=device).split([1, 8])
    kernel(count, out)
    assert (count.item(), out.tolist(), failures_of(kernel)) == (8, [5] * 8, [])


def test_restore_covers_memory_behind_a_table(device):
    targets = [torch.zeros(1, device=device) for _ in range(2)]
    table = torch.tensor([each.data_ptr() for each in targets], device=device)
    source = (
        "__global__ void k(float* const* table) { if (threadIdx.x < 2) ++*table[threadIdx.x]; }"
    )
    for restore in (targets, lambda: targets):
        kernel = jk.from_source(source + f"// {type(restore)}", "k", grid=1)
        jk.autotune({"block": [2, 32]}, restore=restore)(kernel)(table)
    assert [each.item() for each in targets] == [2, 2]


@pytest.mark.parametrize("place", [0, 2])
def test_a_fast_wrong_candidate_loses_to_the_majority(place, device):
    configs = SLOW.copy()
    configs.insert(place, {"MODE": WRONG})
    kernel, x = work(configs), torch.zeros(8, device=device)
    kernel(x, 8)
    assert x.tolist() == [1] * 8 and winners_of(kernel)[0] in SLOW
    (failure,) = failures_of(kernel)
    assert "differs from the majority" in failure and "'x'[0] is" in failure


def test_without_a_majority_it_raises_and_loses_nothing(measured):
    kernel, x = work({"MODE": [0, WRONG]}), torch.zeros(8)
    with pytest.raises(jk.Error, match=r"(?s)no majority.*'x'\[0\] is 2.0 instead of 1.0"):
        kernel(x, 8)
    assert x.sum() == 0
    work({"MODE": [0, WRONG]}, atol=2)(x, 8)
    work({"MODE": [0, WRONG]}, compare=())(x, 8)
    assert measured() == 6


@pytest.mark.parametrize(
    "reference",
    [lambda x: x + 1, lambda x: x.add_(1), lambda x, n: {"x": x.cpu().numpy()[:n] + 1}],
)
def test_a_reference_outvotes_any_majority(reference, device):
    wrong = [{"MODE": WRONG, "delay": delay} for delay in (0, 1)]
    kernel, x = work([*wrong, SLOW[0]], reference=reference), torch.zeros(8, device=device)
    kernel(x, 8)
    assert x.tolist() == [1] * 8
    assert ["reference's: 'x'[0] is 2.0" in each for each in failures_of(kernel)] == [True] * 2


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_rounding_differences_are_no_disagreement(dtype, device):
    @jk.autotune({"BLOCK": [16, 256]})
    @jk.kernel(grid=500)
    def row_sums(x, out, BLOCK: tl.constexpr):
        total = 0.0
        for start in range(0, 256, BLOCK):
            total += tl.sum(tl.load(x + tl.program_id(0) * 256 + start + tl.arange(0, BLOCK)))
        tl.store(out + tl.program_id(0), total)

    x = torch.randn(500, 256, generator=torch.Generator().manual_seed(0)).to(device)
    x[7] -= x[7].mean()  # a sum that is all rounding error
    out = torch.full((600,), torch.nan, dtype=dtype, device=device)
    row_sums(x, out)
    torch.testing.assert_close(out[:500], x.sum(1).to(dtype), atol=1e-3, rtol=1e-2)
    assert failures_of(row_sums) == []


def test_what_fails_to_compile_or_fit_is_skipped(device):
    bad = [{"MODE": BROKEN}, {"block": 2048}, {"shared": 10**6}]
    kernel, x = work([*bad, SLOW[0]]), torch.zeros(8, device=device)
    kernel(x, 8)
    assert (x.sum(), winners_of(kernel), len(failures_of(kernel))) == (8, SLOW[:1], 3)
    with pytest.raises(
        jk.Error, match=r"(?s)all 3 .*does not compile.*2048 threads.*shared memory"
    ):
        work(bad, key="n")(x, 8)


def test_a_bad_argument_is_reported_as_such():
    with pytest.raises(jk.ArgumentError, match=r"^work\(x, n, delay\): 'x' is declared float\*"):
        work(SLOW)(torch.zeros(8).double(), 8)


def test_isolation_survives_a_crash_and_an_endless_loop(device):
    configs = [{"MODE": CRASHES}, SLOW[1], {"MODE": HANGS}, {"MODE": WRONG}, {"delay": 1}]
    kernel, x = work(configs, isolate=True, timeout=4), torch.zeros(8, device=device)
    kernel(x, 8)
    assert (x.tolist(), winners_of(kernel)) == ([1] * 8, [{"delay": 1}])
    failures = " ".join(failures_of(kernel))
    assert "crashed" in failures and "timeout=4" in failures and "majority" in failures


def test_a_worker_gets_aliases_structs_constants_and_grids():
    @jk.autotune({"STEP": [1, 2]}, isolate=True, reference=lambda out: np.full(3, 7))
    @jk.kernel(lang="cuda", block=1, constants={"w": 4})
    def k(x: jk.strided, out, pair, nothing, STEP: jk.constexpr):
        return """
        __constant__ int w;
        __global__ void k(const int* x, volatile int* out, int2 pair, int* nothing) {
            for (int i = blockIdx.x * STEP; i < min(3, (blockIdx.x + 1) * STEP); ++i) {
                out[i] = pair.y;
                out[i] = ((volatile int*)x)[i - 2] + w + (nothing != nullptr);
            }
        }"""

    data = np.zeros(3, np.int32)
    k[lambda meta: jk.cdiv(3, meta["STEP"])](data[::-1], data, np.array((0, 3), "i4,i4"), None)
    assert (data.tolist(), failures_of(k)) == ([7] * 3, [])


def test_threads_may_race_to_the_first_call(measured):
    kernel, xs = work(SLOW), [torch.zeros(8) for _ in range(6)]
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(lambda x: kernel(x, 8), xs))
    assert torch.stack(xs).eq(1).all() and measured() == 2


def test_passing_a_tuned_parameter_pins_it(measured):
    kernel, x = work({"delay": [0, 9], "block": [1, 32]}), torch.zeros(8)
    kernel(x, 8, delay=5, block=7)
    assert measured() == 0
    kernel(x, 8, 5)
    kernel.using(block=4)(x, 8)
    assert [sorted(config) for config in winners_of(kernel)] == [["block"], ["delay"]]
    assert (measured(), x[0]) == (4, 3)


def test_where_holds_for_every_call_of_a_key(measured):
    @jk.autotune({"SIZE": [1, 4, 64]}, where=lambda x, SIZE: len(x) % SIZE == 0 and SIZE != 64)
    @jk.kernel(lang="cuda", grid=lambda x, SIZE: len(x) // SIZE, block="SIZE")
    def fill(x, SIZE: jk.constexpr):
        return """__global__ void fill(int* x) {
            for (volatile int i = 0; i < 1000 / SIZE / SIZE; i = i + 1) {}
            x[blockIdx.x * SIZE + threadIdx.x] = 1;
        }"""

    for n in (128, 127, 128, 126):
        fill(x := torch.zeros(n, dtype=torch.int))
        assert x.sum() == n
    assert measured() == 2


def test_a_tuned_launch_enters_no_python_of_ours():
    kernel = work(SLOW, key={"n": jk.next_power_of_2}, where=lambda n, delay: n < delay)
    x, entered = torch.zeros(8), []
    kernel(x, 8)
    sys.setprofile(lambda frame, event, _: event == "call" and entered.append(frame.f_code))
    kernel(x, 7)
    sys.setprofile(None)
    assert [code.co_filename for code in entered] == [__file__]


@pytest.mark.parametrize(
    ("space", "options", "message"),
    [
        ({"dely": [1]}, {}, "Did you mean 'delay'"),
        ({"delay": 1}, {}, "Give a list"),
        ({"delay": []}, {}, "empty"),
        ({"delay": range(10**4), "n": range(10**4)}, {}, "over the limit"),
        ({"stream": [1]}, {}, "cannot be tuned"),
        (SLOW, {"key": "m"}, "'m', which is not a parameter"),
        (SLOW, {"key": "delay"}, "both tuned and in key="),
        (SLOW, {"budget": 0}, "1 or more"),
        (SLOW, {"where": lambda config: True}, "where= takes 'config'"),
        (SLOW, {"where": lambda delay: False}, "rules out every"),
        (SLOW, {"isolate": True, "restore": ["x"]}, "cannot be combined"),
    ],
)
def test_bad_options(space, options, message):
    with pytest.raises(jk.ArgumentError, match=message):
        work(space, **options)(torch.zeros(8), 8)
