import pytest


@pytest.fixture(autouse=True)
def empty_cache(cache_dir):
    """Every test here starts with one."""
