import pytest

import jitkit as jk
from jitkit.tuning import winners


@pytest.fixture(autouse=True)
def nothing_remembered(cache_dir, monkeypatch):
    monkeypatch.setattr(winners, "found", {})
    monkeypatch.setattr(winners, "pinned", {})


@pytest.fixture
def measured():
    """Gives the number of measurements since it was last called."""
    last = [jk.stats().measurements]

    def since():
        last.append(jk.stats().measurements)
        return last[-1] - last[-2]

    return since
