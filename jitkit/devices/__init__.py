"""The registry of device types. A device loads artifacts and knows nothing of languages."""

import functools
import importlib
import re
from typing import Any, Protocol, cast

from jitkit import _native
from jitkit.artifact import Artifact
from jitkit.errors import ArgumentError, UnsupportedError
from jitkit.target import CPU, CUDA, Device, Target

_MODULES = {CPU: "jitkit.devices.cpu", CUDA: "jitkit.devices.cuda"}


class Backend(Protocol):
    def target(self, number: int) -> Target: ...

    def model(self, number: int) -> str:
        """The hardware's name, under which timings are remembered."""

    def load(self, number: int, artifact: Artifact) -> object:
        """The launcher's handle of the loaded function, which unloads when dropped."""

    def synchronize(self, number: int | None) -> None: ...


@functools.cache
def backend(device: Device) -> Backend:
    if device.type not in _MODULES:
        raise UnsupportedError(f"kernels cannot run on {device}. Use CPU or CUDA tensors.")
    return cast(Backend, importlib.import_module(_MODULES[device.type]))


@functools.lru_cache(typed=True)  # the launcher calls this, and a hit runs no Python
def parse(spec: Any) -> Device:
    """The number is -1 for a bare "cuda"."""
    text = f"cuda:{spec}" if type(spec) is int else str(spec)
    found = re.fullmatch(r"cpu(?::0)?|(cuda)(?::([0-9]{1,4}))?", text)
    if not found:
        raise ArgumentError(
            f"{spec!r} is not a device. Give 'cpu', 'cuda', 'cuda:1', an index or a torch.device."
        )
    return Device(CUDA, int(found[2] or -1)) if found[1] else Device(CPU, 0)


def resolve(spec: Any) -> Device:
    device = parse(spec)
    return Device(CUDA, _native.cuda_current_device()) if device.number < 0 else device


def target_named(name: Any) -> Target:
    """An architecture, or that of one of this machine's GPUs."""
    if not str(name).startswith("cuda"):
        return Target.parse(str(name))
    device = resolve(name)
    return backend(device).target(device.number)


def synchronize(device: Any = None) -> None:
    """Waits for the work on `device`, or with None on every GPU that jitkit has used."""
    if device is None:
        backend(Device(CUDA, 0)).synchronize(None)
    else:
        place = resolve(device)
        backend(place).synchronize(place.number)
