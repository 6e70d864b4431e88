import pytest

from jitkit.tuning import winners


@pytest.fixture(autouse=True)
def no_winners_are_left_pinned(monkeypatch):
    monkeypatch.setattr(winners, "pinned", {})


@pytest.fixture
def path(tmp_path):
    return tmp_path / "kernels.jitkit"
