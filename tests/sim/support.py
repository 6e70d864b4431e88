"""Shared by the tests that start processes of their own, and those in `enabled`."""

import os
from pathlib import Path

import pytest

import jitkit as jk

ENABLED = "JITKIT_TESTS_ON_SIM"
"""Set in the process that runs the tests in `enabled`."""


def build_environment() -> dict[str, str]:
    """The library takes half a minute to build, so its cache outlasts the run."""
    home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return {
        "JITKIT_CACHE_DIR": str(home / "jitkit-sim-tests"),
        "CXX": f"{os.environ.get('CXX', 'c++')} -Wall -Wextra -Werror",
    }


def enable() -> None:
    with pytest.MonkeyPatch.context() as patch:
        for name, value in build_environment().items():
            patch.setenv(name, value)
        jk.sim.enable()
