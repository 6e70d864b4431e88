"""Tries candidates in other processes, where a crash or an endless loop costs only the worker."""

import dataclasses
import queue
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import contextmanager
from typing import Any, Protocol

import numpy as np

from jitkit.arguments import Argument, Kind, plain
from jitkit.artifact import Encoding
from jitkit.constants import Snapshot, Tables
from jitkit.errors import LaunchError
from jitkit.signature import SETTINGS, Rule
from jitkit.tuning.buffers import Buffers
from jitkit.tuning.jobs import Job, Scene
from jitkit.tuning.options import Options
from jitkit.tuning.sites import Candidate, Site
from jitkit.tuning.trials import Outcome
from jitkit.views import View


class Lost(Exception):
    """The worker died, perhaps through no fault of its job's."""


class Worker(Protocol):
    def is_ready(self) -> bool:
        """Starts its process if it has none; False if it cannot have one any more."""

    def run(self, job: Job, timeout: float) -> Outcome:
        """Raises Lost or TimeoutError."""

    def stop(self) -> None: ...


class Workers:
    def __init__(self, site: Site, workers: Sequence[Worker], options: Options) -> None:
        self._site, self._timeout = site, options.timeout
        self._attempts = 2 if options.ray else 1  # a cluster loses workers by itself
        self._count = len(workers)
        self._idle: queue.SimpleQueue[Worker | None] = queue.SimpleQueue()
        self._alive = list(workers)
        for worker in workers:
            self._idle.put(worker)

    def __len__(self) -> int:
        return self._count

    def try_all(
        self, candidates: Mapping[str, Candidate], to_beat: float | None
    ) -> Iterator[tuple[str, Outcome]]:
        pool = ThreadPoolExecutor(self._count)
        try:
            running = {pool.submit(self._try, each, to_beat): t for t, each in candidates.items()}
            for future in as_completed(running):
                yield running[future], future.result()
        finally:
            pool.shutdown(wait=False, cancel_futures=True)

    def _try(self, candidate: Candidate, to_beat: float | None) -> Outcome:
        try:
            job = _job(self._site, candidate, to_beat)
        except Exception as error:  # from the user's grid function, or constants
            return Outcome(error=error)
        for _ in range(self._attempts):
            worker = self._take()
            try:
                return worker.run(job, self._timeout)
            except TimeoutError:
                worker.stop()
                return Outcome(error=LaunchError(f"it ran past timeout={self._timeout} seconds."))
            except Lost as lost:
                worker.stop()
                reason = f"it crashed its worker ({lost})."
            finally:
                self._idle.put(worker)
        return Outcome(error=LaunchError(reason))

    def _take(self) -> Worker:
        while worker := self._idle.get():
            if worker.is_ready():
                return worker
            self._alive.remove(worker)
            if not self._alive:
                break
        self._idle.put(None)  # for the other threads that wait
        raise LaunchError("no worker is left to tune on. What was measured is kept; try again.")


@contextmanager
def start(site: Site, buffers: Buffers, options: Options) -> Iterator[Workers]:
    scene = Scene.copy_of(site.tensors, buffers.hardware)
    workers: Sequence[Worker]
    if options.ray:
        from jitkit.tuning import cluster

        workers = cluster.matching_workers(scene, site.device)
    else:
        from jitkit.tuning.isolation import LocalWorker

        workers = [LocalWorker(scene, site.device)]
    try:
        yield Workers(site, workers, options)
    finally:
        for worker in workers:
            worker.stop()


def _job(site: Site, candidate: Candidate, to_beat: float | None) -> Job:
    kernel, call = site.kernel, candidate.call
    signature = kernel._signature
    settings = dict(zip(SETTINGS, signature.settings, strict=True)) | call.settings

    def size(spec: Any) -> Any:
        spec = signature.extent(spec, "size")
        spec = spec.apply(list(call.values.values())) if isinstance(spec, Rule) else spec
        items = spec if isinstance(spec, tuple | list) else [spec]
        return tuple(plain(call.values[item] if isinstance(item, str) else item) for item in items)

    grid = site.grid(dict(call.values)) if callable(site.grid) else site.grid
    grid = kernel._bindings.grid(site.device) if grid is None else grid
    sizes = {name: size(settings[name]) for name in SETTINGS[:3] if settings[name] is not None}
    own = settings["constants"]
    own = own if isinstance(own, Snapshot) else Snapshot(own or {})
    constants = kernel._bindings.constants(site.device) | own.values
    leaves = sorted(call.leaves(), key=lambda leaf: leaf.index)
    # The worker passes addresses as integers. The tensors have passed their checks here.
    slots = tuple(
        dataclasses.replace(slot, param=dataclasses.replace(slot.param, encoding=Encoding.UNSIGNED))
        if slot.param.encoding == Encoding.POINTER
        else slot
        for slot in candidate.slots
    )
    return Job(
        candidate.artifact,
        slots,
        [_plain_argument(leaf) for leaf in leaves] or [0],
        None if grid is None else size(grid),
        sizes | {"cooperative": bool(settings["cooperative"])},
        Tables(candidate.artifact.constants, constants),
        list(candidate.written),
        to_beat,
    )


def _plain_argument(leaf: Argument) -> Any:
    if leaf.kind == Kind.TENSOR:
        return leaf.name
    if leaf.kind == Kind.RECORD:
        return np.void(View.of(leaf.value, leaf.name).elements().tobytes())
    return plain(leaf.value) if leaf.kind in (Kind.BOOLEAN, Kind.INTEGER, Kind.REAL) else 0
