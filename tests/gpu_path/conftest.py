"""Every test in this folder runs in a process whose driver is the stand-in."""

from pathlib import Path

import pytest
from gpu_path import support
from standin import isolation, recorder, tensors


@pytest.hookimpl(wrapper=True)
def pytest_pycollect_makeitem():
    made = yield
    if recorder.is_loaded() or not isinstance(made, list):
        return made
    return [isolation.to_remote(node, Path(__file__).parent) for node in made]


@pytest.fixture(autouse=True)
def whole_test():
    """The recording of the whole test, which fails if the stand-in saw a race or another fault."""
    with recorder.recording() as seen:
        yield seen
    assert not seen.faults


@pytest.fixture(scope="session", autouse=True)
def unlike_devices():
    recorder.set_capability(support.AMPERE, 80)
    recorder.set_capability(support.BLACKWELL, 100)


@pytest.fixture(scope="session", autouse=True)
def cold_triton_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TRITON_CACHE_DIR", str(tmp_path_factory.mktemp("triton")))
        yield


@pytest.fixture(params=[support.cuda_copy, support.triton_copy], ids=["cuda", "triton"])
def new_copy(request):
    """Makes a `copy(source, target)` kernel that has never run, in each language."""
    return request.param


@pytest.fixture
def copy(new_copy):
    return new_copy()


@pytest.fixture
def x():
    return tensors.gpu_zeros(64)
