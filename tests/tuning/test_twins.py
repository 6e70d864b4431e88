"""Candidates that make the same launch are one measurement, and one unit of the budget."""

import pytest
import torch
import triton
import triton.language as tl
from tuning.examples import BROKEN, WORK, WRONG, winners_of, work

import jitkit as jk
from jitkit.tuning import candidates, searching

WARPS = [1, 2, 4, 8]


def fill(x, n, step, B: tl.constexpr, UNUSED: tl.constexpr = 0):
    for start in range(tl.program_id(0) * B, n, tl.num_programs(0) * B):
        i = start + tl.arange(0, B)
        tl.store(x + i, 1.0 + step * 0, i < n)


def tuned(space, grid=1, **options):
    return jk.autotune(space, **options)(jk.kernel(grid=grid)(fill))


@pytest.fixture
def x():
    return torch.zeros(64)


@pytest.mark.parametrize("isolate", [False, True])
def test_gpu_options_cost_nothing_on_the_cpu(x, measured, isolate):
    space = {"B": [16, 32], "num_warps": WARPS, "num_stages": [2, 3]}
    compiles = jk.stats().compiles
    (kernel := tuned(space, budget=2, isolate=isolate))(x, 64, 3)
    assert (measured(), jk.stats().compiles - compiles, len(winners_of(kernel))) == (2, 2, 1)
    assert len(kernel.tunings) == 16
    assert len({(trial.config["B"], trial.seconds) for trial in kernel.tunings}) == 2
    (later := tuned(space, budget=3))(x, 64, 3)
    assert (measured(), winners_of(later)) == (0, winners_of(kernel))


def test_equal_binaries_are_twins_unless_the_grid_or_an_argument_differs(x, measured):
    space = {"B": [16], "UNUSED": [0, 1]}
    tuned(space)(x, 64, 3)
    assert measured() == 1
    tuned(space | {"UNUSED": [0, 1, 2]})(x, 64, 3)
    assert measured() == 1  # The stored winner is timed again, and the new twin is not.
    tuned(space, grid=lambda UNUSED: 1 + UNUSED)(x, 64, 3)
    assert measured() == 2
    tuned(space | {"step": [2, 3, 5]})(x, 64)
    assert measured() == 3


def test_a_large_space_spends_its_budget_on_distinct_launches(x, measured, monkeypatch):
    monkeypatch.setattr(candidates, "_MOST_GROUPED", 0)
    space = {"B": [16], "step": [2, 3, 5], "num_warps": WARPS, "num_stages": range(1, 6)}
    (kernel := tuned(space, budget=3))(x, 64)
    assert (measured(), {trial.config["step"] for trial in kernel.tunings}) == (3, {2, 3, 5})
    monkeypatch.setattr(searching, "_MOST_REFUNDS", 4)
    for expected in (3, 0):  # The search ends although it can never spend this budget.
        (kernel := tuned(space, key="n", budget=20))(x, 48)
        assert measured() == expected and 24 <= len(kernel.tunings) < 60


def test_twins_share_a_failure_and_one_vote(x):
    pdl = [{"launch_pdl": False}, {"launch_pdl": True}, {}]
    space = [{"MODE": mode} | each for mode in (WRONG, BROKEN) for each in pdl]
    kernel = work([*space, {"MODE": 0}, {"MODE": 0, "delay": 1}], WORK)
    with pytest.warns(RuntimeWarning, match='"MODE": 1, "launch_pdl": true'):
        kernel(x, 8)
    assert x[0] == 1 and sum(bool(trial.failure) for trial in kernel.tunings) == 6


def test_tritons_autotuner_times_twins_once(x, measured):
    def run(configs, grid=(1,), inner=lambda function: function):
        kernel = triton.autotune(configs, [])(inner(triton.jit(fill)))
        with jk.patch_triton():
            kernel[grid](x, 64)
        assert list(kernel.configs_timings) == configs and x.sum() == 64
        return measured()

    def configs(**values):
        return [triton.Config({"B": 16, "step": 2} | values, num_warps=each) for each in WARPS]

    assert run(configs() + configs(UNUSED=1) + configs(step=3)) == 2
    assert run(configs()[:2] + configs(UNUSED=1), lambda meta: (1 + meta["UNUSED"],)) == 2
    hooked = configs()
    hooked[2].pre_hook = hooked[3].pre_hook = lambda values: None
    assert run(hooked) == 2
    by_warps = triton.heuristics({"step": lambda values: 2 + (values["num_warps"] > 1)})
    assert run([triton.Config({"B": 16}, num_warps=each) for each in WARPS], inner=by_warps) == 2
