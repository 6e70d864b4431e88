import csv
import itertools
import math
import random
import time

import numpy as np
import pytest
import torch

import jitkit as jk
from jitkit.tuning import searching, spaces, timing

SPACE = {"a": [2**i for i in range(10)], "b": range(12), "c": ["x", "y", "z"], "d": [False, True]}


def cost(config):
    if config["a"] * config["b"] > 2000:
        return math.inf
    bowl = (math.log2(config["a"]) - 6) ** 2 + (config["b"] - 3) ** 2 / 2
    return 1 + bowl / 10 + (config["c"] != "y") + config["d"] / 4


@pytest.mark.parametrize("seed", range(3))
def test_the_search_finds_the_bottom_of_a_bowl_within_its_budget(seed):
    def run():
        tried = []
        best = jk.tuning.search(SPACE, lambda c: tried.append(c) or cost(c), budget=45, seed=seed)
        return best, tried

    best, tried = run()
    assert best == {"a": 64, "b": 3, "c": "y", "d": False}  # 1 in 16 by chance
    assert len({str(config) for config in tried}) == len(tried) == 45
    assert run() == (best, tried)


def test_small_odd_and_hopeless_spaces():
    configs = [{"a": 1}, {"a": None, "b": (1, 2)}, {}, *({"a": str(i)} for i in range(20))]
    for budget in (22, 100):
        best = jk.tuning.search(configs, lambda config: 1 + len(config) % 2, budget=budget)
        assert any(best is config for config in configs[1:3])
    assert jk.tuning.search(configs, lambda config: 1.0, budget=15) in configs
    with pytest.raises(jk.Error, match="all 12 configurations"):
        jk.tuning.search(configs, lambda config: math.inf, budget=12)


@pytest.mark.parametrize(
    "space",
    [
        {"a": [1, 1.0, True, -2, math.inf, 10**400], "b": [0.5, 0.25, 3.0]},
        {"block": [64, (8, 8), (4, 4, 4, 2), ("x", None)], 3: [None, 1, 2, 4]},
        [{"a": 1} for _ in range(20)],
    ],
)
def test_any_values_and_any_times_can_be_searched(space):
    times, tried = itertools.cycle([math.inf, 0, math.nan, 1, 1]), []
    with np.errstate(divide="raise", invalid="raise", over="raise"):
        jk.tuning.search(space, lambda config: tried.append(config) or next(times), budget=14)
    assert len(set(map(id, tried))) == 14


@pytest.mark.parametrize(
    "shape",
    [
        lambda x, y: {"threads_x": x, "threads_y": y},
        lambda x, y: {"TM": float(x), "TN": float(y)},
        lambda x, y: {"block": (x, y)},
    ],
)
def test_the_search_starts_with_blocks_of_whole_warps_and_a_middling_size(shape):
    sizes = list(itertools.product(range(2, 66, 2), range(1, 17)))
    configs, tried = [shape(*each) for each in sizes], []
    for seed in range(4):
        jk.tuning.search(configs, lambda c: tried.append(c) or 1.0, budget=3, seed=seed)
    threads = [math.prod(sizes[configs.index(each)]) for each in tried]
    assert all(n % 32 == 0 and 64 <= n <= 512 for n in threads)  # 1 in 7 is such a block.


def test_a_batch_is_full_and_new_at_every_stage():
    configs = spaces.expand(SPACE)
    search = searching.Search(configs, 40, hints=[7])
    while batch := search.next_batch(4):
        assert len(set(batch) - search.seconds.keys()) == 4
        for index in batch:
            search.record(index, cost(configs[index]))
    assert len(search.seconds) == 40 and next(iter(search.seconds)) == 7


def test_sampling_stops_when_steady_or_clearly_beaten():
    generator = random.Random(0)
    assert len(timing.sample(lambda: 1.0, 60)) == 10
    noisy = timing.sample(lambda: generator.gauss(1, 0.1), 60)
    assert 50 < len(noisy) < 500 and sorted(noisy)[len(noisy) // 2] == pytest.approx(1, abs=0.03)
    assert len(timing.sample(lambda: generator.uniform(2, 9), 60, to_beat=1)) == 2


@pytest.fixture
def spend(monkeypatch):
    """A clock that moves only when told to."""
    now = [0.0]
    monkeypatch.setattr(time, "perf_counter", lambda: now[0])
    return lambda seconds: now.__setitem__(0, now[0] + seconds)


def test_bench_leaves_out_warm_up_and_setup(spend):
    costs = itertools.chain([5, 1], itertools.cycle([0.001, 0.002, 0.003]))
    result = jk.bench(lambda: spend(next(costs)), setup=lambda: spend(0.01), device="cpu")
    assert [result.quantile(0), result.median, result.quantile(1)] == pytest.approx(
        [1e-3, 2e-3, 3e-3]
    )
    assert str(result).startswith("2 ms (1 ms to 3 ms")
    assert jk.bench(lambda: spend(1e-6), device="cpu").median == pytest.approx(1e-6)


def test_bench_follows_the_work_to_its_device(device):
    x = torch.zeros(1000, device=device)
    kernel = jk.from_source("__global__ void k(float* x) { *x = 1; }", "k", grid=1, block=1)
    for fn in (lambda: kernel(x), lambda: x + 1):
        result = jk.bench(fn, limit=0.01)
        assert result.median > 0 and (result.method == "clock") == (device == "cpu")


def test_a_sweep_gives_a_table_csv_and_a_plot(spend, tmp_path):
    implementations = {"=linear, $1": lambda n: spend(n / 1e3), "_flat": lambda n: spend(0.004)}
    result = jk.sweep(implementations, [1, 10], label="rows", device="cpu")
    assert str(result).splitlines() == [
        "rows  =linear, $1  _flat",
        "   1         1 ms   4 ms",
        "  10        10 ms   4 ms",
    ]
    result.to_csv(tmp_path / "times.csv")
    row = list(csv.DictReader((tmp_path / "times.csv").read_text().splitlines()))[1]
    assert (row["rows"], row["implementation"]) == ("10", "'=linear, $1")
    assert float(row["median"]) == pytest.approx(0.01)
    (axes,) = result.plot(tmp_path / "times.png").axes
    assert [text.get_text() for text in axes.get_legend().get_texts()] == list(implementations)
    assert (tmp_path / "times.png").read_bytes().startswith(b"\x89PNG")
