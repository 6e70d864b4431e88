"""Profiles a whole program, whose processes each write their launches to a file of their own.

A launch is written as soon as it ends, so a process may crash or skip its exit handlers.
"""

import os
import pickle
import threading
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from jitkit.analysis.profiler import session
from jitkit.analysis.profiler.findings import Launch
from jitkit.analysis.profiler.report import Report
from jitkit.analysis.profiler.subjects import Subject

_for_good = ExitStack()


class _Log(Report):
    def __init__(self, gpu: str, folder: Path) -> None:
        super().__init__(gpu)
        self._folder, self._written = folder, set[tuple[Path, str]]()
        self._write("start", gpu)

    def add(self, launch: Launch) -> None:
        subject = launch.subject
        if (self._file, subject.key) not in self._written:
            self._written.add((self._file, subject.key))
            self._write("subject", subject)
        self._write("launch", subject.key, launch.reading)

    def add_uncounted(self, kernel: str, reason: str) -> None:
        self._write("uncounted", kernel, reason)

    @property
    def _file(self) -> Path:
        return self._folder / f"{os.getpid():08}-{threading.get_native_id():08}"

    def _write(self, *record: object) -> None:
        # A process may outlive the program, whose folder is then gone.
        with suppress(FileNotFoundError), self._file.open("ab") as file:
            file.write(pickle.dumps(record))


def start(gpu: str, folder: str) -> None:
    """Profiles this process from now on. Only its owner may be able to write to the folder."""
    _for_good.enter_context(session.filling(_Log(gpu, Path(folder))))


def gather(folder: str) -> Report | None:
    """The answer is None if no process has started."""
    report, subjects = Report(""), dict[str, Subject]()
    for kind, *details in (each for path in sorted(Path(folder).iterdir()) for each in _read(path)):
        if kind == "start":
            report.gpu = details[0]
        elif kind == "subject":
            subjects[details[0].key] = details[0]
        elif kind == "launch":
            report.add(Launch(subjects[details[0]], details[1]))
        else:
            report.add_uncounted(*details)
    return report if report.gpu else None


def _read(path: Path) -> Iterator[Any]:
    """A process that was killed may have left half a record at the end."""
    with path.open("rb") as file, suppress(EOFError, pickle.UnpicklingError):
        while True:
            yield pickle.load(file)
