"""Runs a folder's tests in a second pytest process that has an environment of its own.

The first process collects as usual, but holds a `RemoteTest` for each test function. The second
starts with the first such test, and runs whichever it is asked for.
"""

import subprocess
import sys
import tempfile
from collections.abc import Callable
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from pathlib import Path

import pytest

from standin import build

CHANNEL = "--standin-channel"
PATIENCE_SECONDS = 300


class Worker:
    """The first process's handle on the second, which it restarts after a crash or a hang."""

    def __init__(self, folder: Path, root: Path, environment: Callable[[], dict[str, str]]):
        self.folder, self.root, self.environment = folder, root, environment
        self.process: subprocess.Popen | None = None

    def run(self, node_id: str) -> tuple[str, str]:
        """Gives the outcome, and the report or the reason that goes with it."""
        if self.process is None:
            self._start()
        try:
            self.channel.send(node_id)
            if self.channel.poll(PATIENCE_SECONDS):
                return self.channel.recv()
        except (EOFError, ConnectionError):
            pass
        self.process.kill()
        output = self.stop()
        return "failed", f"the second process died or hung:\n{output}"

    def _start(self) -> None:
        self.channel, theirs = Pipe()
        self.scratch = tempfile.TemporaryDirectory(prefix="standin-")
        self.output = Path(self.scratch.name, "output")
        command = [sys.executable, "-m", "pytest", str(self.folder), f"--rootdir={self.root}"]
        command += ["-q", "-pno:cacheprovider", f"-p{__name__}", f"{CHANNEL}={theirs.fileno()}"]
        command += [f"--basetemp={self.scratch.name}/tests"]
        inherited = {k: v for k, v in self.environment().items() if not k.startswith("PYTEST_")}
        with theirs, self.output.open("w") as output:
            self.process = subprocess.Popen(
                command, env=inherited, pass_fds=[theirs.fileno()], stdout=output, stderr=output
            )

    def stop(self) -> str:
        """Gives all that the process printed."""
        if self.process is None:
            return ""
        self.channel.close()
        self.process.wait(PATIENCE_SECONDS)
        self.process = None
        with self.scratch:
            return self.output.read_text(errors="replace")


class RemoteTest(pytest.Item):
    def __init__(self, *, worker: Worker, **keywords):
        super().__init__(**keywords)
        self.worker = worker

    def runtest(self) -> None:
        outcome, text = self.worker.run(self.nodeid)
        if outcome == "failed":
            pytest.fail(text, pytrace=False)
        elif outcome == "xfailed":
            pytest.xfail(text)
        elif outcome == "skipped":
            pytest.skip(text)

    def reportinfo(self):
        return self.path, 0, self.name


_WORKERS = pytest.StashKey[dict[Path, Worker]]()


def to_remote(node, folder: Path, environment=build.environment):
    """The stand-in for a collected test function; any other node stays as it is."""
    if not isinstance(node, pytest.Function):
        return node
    workers = node.config.stash.setdefault(_WORKERS, {})
    if folder not in workers:
        workers[folder] = Worker(folder, node.config.rootpath, environment)
        node.config.add_cleanup(workers[folder].stop)
    return RemoteTest.from_parent(node.parent, name=node.name, worker=workers[folder])


# The rest is the second process's side, loaded there as a plugin.

_reports: list[pytest.TestReport] = []


def pytest_addoption(parser):
    parser.addoption(CHANNEL, type=int)


def pytest_runtest_logreport(report):
    _reports.append(report)


def _outcome() -> tuple[str, str]:
    if failed := [report for report in _reports if report.failed]:
        output = [f"--- {title}\n{text}" for title, text in _reports[-1].sections]
        return "failed", "\n".join([*(report.longreprtext for report in failed), *output])
    for report in _reports:
        if hasattr(report, "wasxfail"):
            return "xfailed", report.wasxfail
        if report.skipped:
            return "skipped", report.longrepr[2].removeprefix("Skipped: ")
    return "passed", ""


@pytest.hookimpl(tryfirst=True)
def pytest_runtestloop(session):
    channel = Connection(session.config.getoption(CHANNEL))
    tests = {item.nodeid: item for item in session.items}
    while True:
        try:
            test = tests[channel.recv()]
        except EOFError:
            return True
        _reports.clear()
        # The next test is unknown. Naming the session keeps its fixtures, and only those, alive.
        session.config.hook.pytest_runtest_protocol(item=test, nextitem=session)
        channel.send(_outcome())
