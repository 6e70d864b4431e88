"""Generated kernels against the same source built as scalar C++."""

import numpy as np
import pytest
from cpu_cuda.random_kernels import GRID, INPUT, SIZE, Generator, scalar_results
from cpu_cuda.support import run

SEEDS = range(14)


@pytest.fixture(scope="module")
def expected(tmp_path_factory):
    return scalar_results([Generator(seed) for seed in SEEDS], tmp_path_factory.mktemp("scalar"))


@pytest.mark.parametrize("seed", SEEDS)
def test_a_random_kernel_matches_scalar_cpp(device, expected, seed):
    kernel, out = Generator(seed), np.zeros_like(expected[seed])
    run(kernel.source, INPUT, out, SIZE, device=device, grid=GRID, block=kernel.block)
    np.testing.assert_array_equal(out, expected[seed], kernel.source)
