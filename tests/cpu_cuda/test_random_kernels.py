"""Generated kernels against the same source built as scalar C++, in both of the CPU's builds.

JITKIT_TEST_SEEDS=500 runs more of them than the default.
"""

import os

import numpy as np
import pytest
from cpu_cuda.random_kernels import GRID, INPUT, SIZE, Generator, JumpingGenerator, scalar_results
from cpu_cuda.random_tiles import TileGenerator
from cpu_cuda.support import run

from jitkit.devices.cpu import codegen
from jitkit.devices.cpu.ptx import outlining

SEEDS = range(int(os.environ.get("JITKIT_TEST_SEEDS", "14")))


@pytest.fixture(scope="module", params=[Generator, JumpingGenerator, TileGenerator])
def cases(request, tmp_path_factory):
    kernels = [request.param(seed) for seed in SEEDS]
    return list(
        zip(kernels, scalar_results(kernels, tmp_path_factory.mktemp("scalar")), strict=True)
    )


@pytest.mark.parametrize("seed", SEEDS)
def test_a_random_kernel_matches_scalar_cpp(device, cases, seed, monkeypatch):
    if seed % 3 == 2:  # These take the ways of far longer kernels.
        monkeypatch.setattr(codegen, "_MOST_BLOCKS", 20)
        monkeypatch.setattr(outlining, "_LONGEST_INLINE", -100)
    kernel, expected = cases[seed]
    out = np.zeros_like(expected)
    run(kernel.source, INPUT, out, SIZE, device=device, grid=GRID, block=kernel.block)
    np.testing.assert_array_equal(out, expected, kernel.source)
