import os
import subprocess
import sys
import tempfile
import textwrap
from pathlib import Path

import pytest
import torch

# One cold cache for the whole run: xdist's workers inherit the folder from the main process.
if "PYTEST_XDIST_WORKER" not in os.environ:
    _cache = tempfile.TemporaryDirectory(prefix="jitkit-tests-")
    os.environ["JITKIT_CACHE_DIR"] = _cache.name
    for _name in ("JITKIT_SHARED_CACHE", "JITKIT_CACHE_LIMIT", "JITKIT_LOG"):
        os.environ.pop(_name, None)
    # The other workers' load must not decide whether a winner is stored.
    os.environ["JITKIT_TRUST_TIMINGS"] = "1"
    # The scripts that tests start import from this folder too.
    _paths = [str(Path(__file__).parent), os.environ.get("PYTHONPATH")]
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, _paths))


@pytest.fixture(params=["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"])
def device(request):
    return request.param


@pytest.fixture
def cache_dir(tmp_path, monkeypatch):
    """An empty cache, for this process and its children."""
    monkeypatch.setenv("JITKIT_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def run_python(tmp_path):
    """Runs a script in a new process, and returns what it printed."""

    def run(script, *args, **environment):
        path = tmp_path / "script.py"
        path.write_text(textwrap.dedent(script))
        done = subprocess.run(
            [sys.executable, path, *map(str, args)],
            env=os.environ | environment,
            capture_output=True,
            text=True,
            timeout=300,
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    return run


@pytest.fixture
def full_builds():
    """For tests of warm launches, which a quick build's promotion could interrupt at any time."""
    from jitkit import modes

    with modes.full_builds():
        yield
