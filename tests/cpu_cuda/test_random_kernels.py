"""Generated kernels against the same source built as scalar C++.

JITKIT_TEST_SEEDS=500 runs more of them than the default.
"""

import os

import numpy as np
import pytest
from cpu_cuda.random_kernels import GRID, INPUT, SIZE, Generator, JumpingGenerator, scalar_results
from cpu_cuda.random_tiles import TileGenerator
from cpu_cuda.support import run

SEEDS = range(int(os.environ.get("JITKIT_TEST_SEEDS", "14")))


@pytest.fixture(scope="module", params=[Generator, JumpingGenerator, TileGenerator])
def cases(request, tmp_path_factory):
    kernels = [request.param(seed) for seed in SEEDS]
    return list(
        zip(kernels, scalar_results(kernels, tmp_path_factory.mktemp("scalar")), strict=True)
    )


@pytest.mark.parametrize("seed", SEEDS)
def test_a_random_kernel_matches_scalar_cpp(device, cases, seed):
    kernel, expected = cases[seed]
    out = np.zeros_like(expected)
    run(kernel.source, INPUT, out, SIZE, device=device, grid=GRID, block=kernel.block)
    np.testing.assert_array_equal(out, expected, kernel.source)
