"""`pytest --jitkit-sanitize`. Every run of pytest imports this, so it lies outside jitkit."""

from contextlib import ExitStack

import pytest


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("jitkit").addoption(
        "--jitkit-sanitize",
        action="store_true",
        help="check every jitkit launch on the CPU for bad accesses and races",
    )


def pytest_configure(config: pytest.Config) -> None:
    if config.getoption("jitkit_sanitize"):
        import jitkit

        stack = ExitStack()
        stack.enter_context(jitkit.sanitize())
        config.add_cleanup(stack.close)


def pytest_report_header(config: pytest.Config) -> list[str]:
    return ["jitkit: CPU launches are sanitized"] if config.getoption("jitkit_sanitize") else []
