"""Tries candidates in other processes, where a crash or an endless loop costs only the worker.

Run as a module, this file is the worker process for `isolate=True`.
"""

import dataclasses
import os
import queue
import resource
import select
import signal
import subprocess
import sys
import threading
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import contextmanager
from multiprocessing.connection import Connection, Pipe
from typing import Any, Protocol

import numpy as np

from jitkit.errors import LaunchError
from jitkit.launcher.views import View
from jitkit.model.artifact import Encoding
from jitkit.model.call import Argument, Kind, plain
from jitkit.model.slots import Slot, changed
from jitkit.model.target import Device
from jitkit.tuning import failures
from jitkit.tuning.buffers import Buffers
from jitkit.tuning.jobs import Job, JobRunner, TensorSnapshot, WorkerLost
from jitkit.tuning.request import Candidate, Request
from jitkit.tuning.trials import Outcome, TrialPlan


class Worker(Protocol):
    def is_ready(self) -> bool:
        """Starts the worker's process if there is none. Returns False if it cannot be started."""

    def run(self, job: Job, timeout: float) -> Outcome:
        """Raises WorkerLost if the process dies, and TimeoutError if it runs for too long."""

    def stop(self) -> None: ...


class WorkerPool:
    def __init__(self, request: Request, workers: Sequence[Worker]) -> None:
        self._request, self._timeout = request, request.options.timeout
        # A cluster can lose a worker through no fault of the job, so it gets a second try.
        self._attempts = 2 if request.options.ray else 1
        self.count = len(workers)
        self._idle: queue.SimpleQueue[Worker | None] = queue.SimpleQueue()
        self._alive = list(workers)
        for worker in workers:
            self._idle.put(worker)

    def try_all(
        self, candidates: Mapping[str, tuple[Candidate, TrialPlan]], to_beat: float | None
    ) -> Iterator[tuple[str, Outcome]]:
        pool = ThreadPoolExecutor(self.count)
        try:
            running = {pool.submit(self._try, *each, to_beat): t for t, each in candidates.items()}
            for future in as_completed(running):
                yield running[future], future.result()
        finally:
            pool.shutdown(wait=False, cancel_futures=True)

    def _try(self, candidate: Candidate, plan: TrialPlan, to_beat: float | None) -> Outcome:
        try:
            job = _job(self._request, candidate, plan, to_beat)
        except Exception as error:  # The user's grid function or constants may raise anything.
            return Outcome(error=error)
        for _ in range(self._attempts):
            worker = self._take()
            try:
                outcome = worker.run(job, self._timeout)
                if failures.is_fatal(outcome.error):
                    worker.stop()
                return outcome
            except TimeoutError:
                worker.stop()
                return Outcome(error=LaunchError(f"it ran past timeout={self._timeout} seconds."))
            except WorkerLost as lost:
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
        self._idle.put(None)  # This wakes the other threads that wait for a worker.
        raise LaunchError("no worker is left to tune on. What was measured is kept; try again.")


@contextmanager
def start(request: Request, buffers: Buffers) -> Iterator[WorkerPool]:
    snapshot = TensorSnapshot.copy_of(request.tensors, buffers.hardware)
    workers: Sequence[Worker]
    if request.options.ray:
        from jitkit.tuning import cluster

        workers = cluster.matching_workers(snapshot, request.device)
    else:
        workers = [LocalWorker(snapshot, request.device)]
    try:
        yield WorkerPool(request, workers)
    finally:
        for worker in workers:
            worker.stop()


def _job(request: Request, candidate: Candidate, plan: TrialPlan, to_beat: float | None) -> Job:
    call = candidate.call
    leaves = sorted(call.leaves(), key=lambda leaf: leaf.index)
    return Job(
        candidate.artifact,
        tuple(changed(slot, _taking_integers) for slot in candidate.slots),
        [_plain_argument(leaf) for leaf in leaves] or [0],
        request.grid_size(call.values),
        request.extents(call) | {"cooperative": request.is_cooperative(call)},
        request.constants(),
        list(candidate.written),
        plan,
        to_beat,
    )


def _taking_integers(slot: Slot) -> Slot:
    """The worker passes addresses as integers. The tensors have passed their checks here."""
    if slot.param.encoding != Encoding.POINTER:
        return slot
    param = dataclasses.replace(slot.param, encoding=Encoding.UNSIGNED)
    return dataclasses.replace(slot, param=param)


def _plain_argument(leaf: Argument) -> Any:
    if leaf.kind == Kind.TENSOR:
        return leaf.name
    if leaf.kind == Kind.RECORD:
        return np.void(View.of(leaf.value, leaf.name).elements().tobytes())
    return plain(leaf.value) if leaf.kind in (Kind.BOOLEAN, Kind.INTEGER, Kind.REAL) else 0


class LocalWorker:
    """A child process. It avoids multiprocessing, which would run the user's main script again."""

    def __init__(self, snapshot: TensorSnapshot, device: Device) -> None:
        self._snapshot, self._device = snapshot, device
        self._process: subprocess.Popen[bytes] | None = None

    def is_ready(self) -> bool:
        if self._process:
            return True
        self._pipe, theirs = Pipe()
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-m", __name__, str(theirs.fileno())],
                pass_fds=[theirs.fileno()],
                env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
                start_new_session=True,  # Only the caller should get Ctrl-C.
            )
        try:
            self._pipe.send((self._snapshot, self._device))
            failure = self._pipe.recv()
        except (EOFError, OSError):
            failure = f"it ended with status {self._process.wait()}"
        if failure:
            raise LaunchError(f"the worker for isolate=True could not start: {failure}")
        return True

    def run(self, job: Job, timeout: float) -> Outcome:
        process = self._process
        assert process
        try:
            self._pipe.send(job)
            is_done = self._pipe.poll(timeout)
            answer: Outcome | str | None = self._pipe.recv() if is_done else None
        except (EOFError, OSError):
            status = process.wait()
            answer = signal.strsignal(-status) if status < 0 else f"exit status {status}"
        if answer is None:
            raise TimeoutError
        if isinstance(answer, str):
            raise WorkerLost(answer)
        return answer

    def stop(self) -> None:
        if process := self._process:
            self._process = None
            process.kill()
            process.wait()
            self._pipe.close()


def _exit_with_caller(descriptor: int) -> None:
    """Ends this process when the caller's end of the pipe closes, even during an endless kernel."""
    watch = select.poll()
    watch.register(descriptor, select.POLLHUP)
    watch.poll()
    os._exit(1)


def _serve(pipe: Connection) -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    threading.Thread(target=_exit_with_caller, args=(pipe.fileno(),), daemon=True).start()
    try:
        runner = JobRunner(*pipe.recv())
        pipe.send(None)
        while True:
            pipe.send(runner.run(pipe.recv()))
    except LaunchError as error:  # The device is no longer usable.
        pipe.send(str(error))


if __name__ == "__main__":
    _serve(Connection(int(sys.argv[1])))
