"""The registry of device types. A device loads artifacts and knows nothing of languages."""

import functools
import importlib
import re
from typing import Any, Protocol, cast

from jitkit import _native
from jitkit.artifact import Artifact
from jitkit.errors import ArgumentError, UnsupportedError
from jitkit.target import CPU, CUDA, DEVICE_NAMES, Device, Target

_MODULES = {CPU: "jitkit.devices.cpu", CUDA: "jitkit.devices.cuda"}


class Backend(Protocol):
    def current(self) -> int:
        """The number of the calling thread's current device."""

    def target(self, number: int) -> Target: ...

    def model(self, number: int) -> str:
        """The hardware's name, under which timings are remembered."""

    def load(self, number: int, artifact: Artifact) -> object:
        """The launcher's handle of the loaded function, which unloads when dropped."""

    def synchronize(self, number: int | None) -> None: ...


def register(type: int, name: str, module: str, *, simulated: bool = False) -> None:
    """Adds a type of device. A simulated one has host memory, and the CPU runs it, sanitized."""
    _native.describe_device_type(type, name, simulated, simulated)
    DEVICE_NAMES[type], _MODULES[type] = name, module
    backend.cache_clear()


@functools.cache
def backend(device: Device) -> Backend:
    if device.type not in _MODULES:
        raise UnsupportedError(f"kernels cannot run on {device}. Use CPU or CUDA tensors.")
    return cast(Backend, importlib.import_module(_MODULES[device.type]))


@functools.lru_cache(typed=True)  # the launcher calls this, and a hit runs no Python
def parse(spec: Any) -> Device:
    """The number is -1 for a bare "cuda"."""
    text = f"cuda:{spec}" if type(spec) is int else str(spec)
    found = re.fullmatch(r"(\w+)(?::([0-9]{1,4}))?", text)
    types = {name: each for each, name in DEVICE_NAMES.items()}
    if not found or found[1] not in types or (found[1] == "cpu" and int(found[2] or 0)):
        raise ArgumentError(
            f"{spec!r} is not a device. Give 'cpu', 'cuda', 'cuda:1', an index or a torch.device."
        )
    return Device(types[found[1]], 0 if found[1] == "cpu" else int(found[2] or -1))


def current(type: int) -> int:
    return backend(Device(type, 0)).current()


def resolve(spec: Any) -> Device:
    device = parse(spec)
    return device._replace(number=current(device.type)) if device.number < 0 else device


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
