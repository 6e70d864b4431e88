"""Memory, copies and a timer on one device, for the tuner and `jk.bench`."""

import functools
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager

from jitkit import _native, devices, modes
from jitkit.errors import UnsupportedError
from jitkit.model.target import CPU, CUDA, HIP, Device

Action = Callable[[], object]

_LEAST_FLUSH = 128 << 20  # Writing this many bytes takes longer than the host needs to launch.


class Hardware:
    """One stream of a device. A simulated device counts as the CPU."""

    def __init__(self, device: Device, queue: _native.Queue) -> None:
        self.device, self._queue = device, queue

    @property
    def method(self) -> str:
        """How `time` measures, in words."""
        if self.device.type == CPU:
            return "clock"
        return "events, L2 flushed" if self._flush_buffer else "events"

    def allocate(self, size: int) -> int | None:
        """Returns memory that lasts until the `using` block ends, or None if there is no room."""
        address = self._queue.allocate(size)
        if not address and (torch := sys.modules.get("torch")):
            torch.cuda.empty_cache()
            address = self._queue.allocate(size)
        return address or None

    def copy(self, target: int, source: int, size: int) -> None:
        """Copies between any two addresses, in stream order."""
        self._queue.copy(target, source, size)

    def wait(self) -> None:
        self._queue.wait()

    def time(self, action: Action, *, flush_cache: bool = True) -> float:
        """Returns the seconds that one call takes. Only a GPU's cache is flushed."""
        if not isinstance(self._queue, _native.GpuQueue):
            start = time.perf_counter()
            action()
            return time.perf_counter() - start
        if flush_cache and self._flush_buffer:
            self._queue.clear(*self._flush_buffer)
        self._queue.start_timer()
        action()
        return self._queue.stop_timer()

    def round_trip(self) -> float:
        """The seconds for which the host waits until an idle GPU stream has done a trivial task."""
        assert isinstance(self._queue, _native.GpuQueue)
        self.wait()
        start = time.perf_counter()
        if self._flush_buffer:
            self._queue.clear(self._flush_buffer[0], 4)
        self.wait()
        return time.perf_counter() - start

    @functools.cached_property
    def _flush_buffer(self) -> tuple[int, int] | None:
        """The address and size of memory whose writing flushes the cache, if there is room."""
        description = _native.driver_for(self.device.type).describe(self.device.number)
        size = max(description.flush_size, _LEAST_FLUSH)
        address = self.allocate(size)
        return (address, size) if address else None


def is_host(device: Device) -> bool:
    """Whether the CPU runs the device's kernels, as it does for a simulated device."""
    if device.type in (CPU, CUDA, HIP):
        return device.type == CPU or bool(modes.simulated_gpu(device.type))
    return devices.target_of(device).backend == "cpu"


@contextmanager
def using(device: Device, stream: int) -> Iterator[Hardware]:
    """Makes the device current in the block, and frees what was allocated when the block ends."""
    device = Device(CPU, 0) if is_host(device) else device
    with _open_queue(device, stream) as queue:
        yield Hardware(device, queue)


def is_capturing(device: Device, stream: int) -> bool:
    if stream <= 1:  # The legacy default stream cannot be captured.
        return False
    if is_host(device):
        return device.type == CUDA and _native.is_simulated_capture(device.number, stream)
    with _open_queue(device, stream) as queue:
        return queue.is_capturing()


def _open_queue(device: Device, stream: int) -> closing[_native.Queue]:
    if device.type not in (CPU, CUDA, HIP):
        raise UnsupportedError(
            f"nothing can be timed on {device}. Pass the tuned parameters, or pin winners with "
            "jk.tuning.load."
        )
    return closing(_native.driver_for(device.type).open_queue(device.number, stream))
