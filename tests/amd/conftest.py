"""AMD's path, on a stand-in for HIP."""

import pytest
import torch
from standin import hip


@pytest.fixture(autouse=True)
def no_error_is_left_for_torch_to_find():
    if torch.version.hip:
        pytest.skip("the real HIP is loaded")
    hip.library()
    yield
    assert hip.library().hipGetLastError() == 0


@pytest.fixture
def x():
    return hip.to_gpu(torch.zeros(64))
