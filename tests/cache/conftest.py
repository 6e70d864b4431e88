import pytest
from cache import nvrtc_runs


@pytest.fixture(autouse=True)
def empty_cache(cache_dir):
    """Every test here starts with one."""


@pytest.fixture
def runs(monkeypatch):
    return nvrtc_runs.record(monkeypatch.setattr)
