"""The targets of an export, in the order in which a device prefers them."""

from collections.abc import Iterable
from typing import Any

from jitkit import _native, devices
from jitkit.bundle.container import Json
from jitkit.errors import ArgumentError, UnsupportedError
from jitkit.model.target import CPU, CPU_LEVELS, CUDA, HIP, Target

_ANY_NEWER = 9999


def read(names: Any) -> list[Target]:
    """Parses `targets=`, and adds a PTX target for each NVIDIA one."""
    names = names if isinstance(names, Iterable) and not isinstance(names, str) else [names]
    named = {_with_cpu_level(devices.target_named(name)) for name in names}
    if not named:
        raise ArgumentError("targets= is empty. Name some, such as ['sm_90', 'cpu'].")
    ptx = {Target("cuda", f"compute_{t.capability}") for t in named if t.backend == "cuda"}
    return sorted(named | ptx, key=_preference)


def _with_cpu_level(target: Target) -> Target:
    """A bare "cpu" is the newest level that servers and laptops all have, and this machine too."""
    if target.name != "cpu":
        return target
    from jitkit.devices.cpu import machine

    for level in reversed(machine.levels()):
        features = list(machine.level_features(level).values())
        if level != "x86-64-v4" and not _native.host_obstacle(machine.architecture(), features):
            return Target("cpu", f"cpu:{level}")
    raise UnsupportedError(f"bundles cannot hold code for {machine.architecture()} processors.")


def _preference(target: Target) -> tuple[Any, ...]:
    if target.backend == "cpu":
        return target.backend, -CPU_LEVELS.index(target.name.partition(":")[2])
    if target.backend == "cuda":
        return target.backend, is_ptx(target), target.is_family, -target.capability
    return target.backend, target.name


def is_ptx(target: Target) -> bool:
    return target.name.startswith("compute_")


def family(target: Target) -> str:
    """The name under which targets share winners, such as "sm_90", "gfx942" or "cpu"."""
    if target.backend == "cuda":
        return f"sm_{target.capability}"
    return target.name.partition(":")[0]


def for_compiler(target: Target, is_cuda_c: bool) -> Target:
    """The target to compile for. Triton's PTX for sm_90 and later runs on that generation only."""
    if not is_ptx(target) or (is_cuda_c and target.capability >= 90):
        return target
    return Target("cuda", f"sm_{min(target.capability, 89)}")


def describe(target: Target) -> Json:
    if target.backend == "hip":
        return {"name": target.name, "device_type": HIP}
    if target.backend == "cuda":
        oldest = target.capability
        is_specific = oldest >= 90 and not target.is_family
        newest = _ANY_NEWER if is_ptx(target) else oldest if is_specific else oldest // 10 * 10 + 9
        return {"name": target.name, "device_type": CUDA, "capabilities": [oldest, newest]}
    from jitkit.devices.cpu import machine

    features = sorted(set(machine.level_features(target.name.partition(":")[2]).values()))
    return {
        "name": target.name,
        "device_type": CPU,
        "machine": machine.architecture(),
        "features": features,
    }
