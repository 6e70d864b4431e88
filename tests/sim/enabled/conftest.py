"""Enabling the device changes a process for good, so this folder's tests run in a second one."""

import os
from pathlib import Path

import pytest
from sim import support
from standin import isolation


def _environment():
    return os.environ | {support.ENABLED: "1", "CUDA_VISIBLE_DEVICES": ""}


@pytest.hookimpl(wrapper=True)
def pytest_pycollect_makeitem():
    made = yield
    if support.ENABLED in os.environ or not isinstance(made, list):
        return made
    return [isolation.to_remote(node, Path(__file__).parent, _environment) for node in made]


@pytest.fixture(scope="session", autouse=True)
def sim():
    support.enable()
