"""A tier that many machines share: one immutable file per entry, with no index and no lock."""

import functools
import os
import threading
import time
import uuid
import warnings
from collections.abc import Callable
from concurrent.futures import Future
from pathlib import Path
from typing import TypeVar

from jitkit.cache.entries import FORMAT
from jitkit.log import logger

WAIT_SECONDS = 5.0
"""The most that a process loses to a store that hangs or keeps failing."""

_T = TypeVar("_T")


class SharedStore:
    def __init__(self, location: str) -> None:
        self.location = location
        self.fault: str | None = None
        self.write_fault: str | None = None
        self._patience = WAIT_SECONDS

    def get(self, key: str) -> bytes | None:
        try:
            return self._bounded(lambda: self._read(key))
        except Exception as error:  # each file system has errors of its own
            if not isinstance(error, FileNotFoundError):
                logger.info("cannot read from the shared cache: %r", error)
            return None

    def put(self, key: str, data: bytes) -> None:
        try:
            if not self.write_fault:
                self._bounded(lambda: self._write(key, data))
        except Exception as error:
            self.write_fault = repr(error)
            logger.info("using the shared cache read-only: %r", error)

    def _name(self, key: str) -> str:
        return f"{self.location.rstrip('/')}/{FORMAT}/{key[:2]}/{key}"

    def _read(self, key: str) -> bytes:
        if "://" not in self.location:
            return Path(self._name(key)).read_bytes()
        import fsspec

        system, path = fsspec.url_to_fs(self._name(key))
        return bytes(system.cat_file(path))

    def _write(self, key: str, data: bytes) -> None:
        if "://" in self.location:
            import fsspec

            with fsspec.open(self._name(key), "wb") as file:
                file.write(data)
            return
        path = Path(self._name(key))
        aside = path.with_name(f".{uuid.uuid4().hex}")
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            aside.write_bytes(data)
            aside.replace(path)
        finally:
            aside.unlink(missing_ok=True)

    def _bounded(self, action: Callable[[], _T]) -> _T:
        """On a thread that can be left behind, since a dead mount blocks for ever."""
        if self.fault:
            raise FileNotFoundError(self.fault)
        result: Future[_T] = Future()

        def run() -> None:
            try:
                result.set_result(action())
            except Exception as error:
                result.set_exception(error)

        start = time.monotonic()
        threading.Thread(target=run, name="jitkit-shared-cache", daemon=True).start()
        try:
            return result.result(WAIT_SECONDS)
        except (FileNotFoundError, PermissionError):  # S3 says either of a missing object
            raise
        except Exception as error:
            self._patience -= time.monotonic() - start
            if self._patience <= 0 or isinstance(error, ImportError | ValueError):
                self._give_up(error)
            raise

    def _give_up(self, error: Exception) -> None:
        self.fault = str(error) or f"no answer in {WAIT_SECONDS:g} s"
        advice = "Check JITKIT_SHARED_CACHE."
        if isinstance(error, ImportError):
            advice = "Install fsspec and its package for this kind of URL."
        warnings.warn(
            f"jitkit: going on without the shared cache {self.location} ({self.fault}). {advice}",
            RuntimeWarning,
            stacklevel=2,
        )


@functools.cache
def at(location: str) -> SharedStore:
    return SharedStore(location if "://" in location else os.path.expanduser(location))  # noqa: PTH111
