"""NVIDIA GPUs."""

import functools

from jitkit import _native
from jitkit.artifact import Artifact
from jitkit.errors import LaunchError
from jitkit.target import Target

_used: set[int] = set()


def current() -> int:
    return _native.cuda_current_device()


@functools.cache
def target(number: int) -> Target:
    return Target("cuda", f"sm_{_native.cuda_describe(number)[1]}")


def model(number: int) -> str:
    return _native.cuda_describe(number)[0]


def driver_version() -> tuple[int, int]:
    return divmod(_native.cuda_driver_version() // 10, 100)


def load(number: int, artifact: Artifact) -> object:
    # Within a major version an older driver loads a newer compiler's cubins; across, it cannot.
    major, minor = driver_version()
    if artifact.cuda_major > major:
        older = (
            "reinstall jitkit with its cu12 extra beside a CUDA 12 build of torch"
            if artifact.compiler.startswith("NVRTC")
            else f"install a Triton whose ptxas is from CUDA {major}"
        )
        raise LaunchError(
            f"{artifact.compiler} builds for CUDA {artifact.cuda_major}, but the driver supports "
            f"only CUDA {major}.{minor}. Install a driver for CUDA {artifact.cuda_major}, "
            f"or {older}."
        )
    function = _native.cuda_load(number, artifact)
    _used.add(number)
    return function


def synchronize(number: int | None) -> None:
    for each in sorted(_used) if number is None else [number]:
        _native.cuda_synchronize(each)
