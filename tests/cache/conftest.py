from pathlib import Path

import pytest


@pytest.fixture(autouse=True)
def empty_cache(cache_dir, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parent.parent))
