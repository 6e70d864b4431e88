import re
import subprocess
import sys
from pathlib import Path

import pytest

TUTORIALS = sorted((Path(__file__).parent.parent / "tutorials").glob("*.py"))


def run(tutorial, folder):
    done = subprocess.run([sys.executable, tutorial], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_the_first_tutorial_compiles_nothing_the_second_time(cache_dir, tmp_path):
    first, second = run(TUTORIALS[0], tmp_path), run(TUTORIALS[0], tmp_path)
    assert first.count("matches torch") == second.count("matches torch") == 9
    assert re.findall(r"compiled (\d+) kernels, read (\d+)", first + second) == [
        ("8", "0"),
        ("0", "8"),
    ]


@pytest.mark.parametrize("tutorial", TUTORIALS[1:], ids=lambda path: path.stem)
def test_later_tutorials(tutorial, tmp_path):
    assert "matches torch" in run(tutorial, tmp_path)
