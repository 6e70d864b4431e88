"""The backends of NVIDIA's and AMD's GPUs."""

import functools

from jitkit import _native
from jitkit.errors import LaunchError
from jitkit.model import fit
from jitkit.model.artifact import Artifact
from jitkit.model.target import CUDA, HIP, Target

_target_named = functools.cache(Target.parse)


class Gpus:
    """All the GPUs of one vendor."""

    def __init__(self, type: int) -> None:
        self._driver = _native.driver_for(type)
        self._describe = functools.cache(self._driver.describe)
        self._used: set[int] = set()

    def current(self) -> int:
        return self._driver.current_device()

    def target(self, number: int) -> Target:
        return _target_named(self._describe(number).architecture)

    def model(self, number: int) -> str:
        return self._describe(number).name

    def load(self, number: int, artifact: Artifact) -> _native.LoadedFunction:
        if self is nvidia:
            _check_cuda_driver(artifact)
        # The launcher checks what varies between launches: the block and `shared=`.
        target, name = self.target(number), self.model(number)
        if reason := fit.why_unfit(artifact, target, device_name=name):
            raise LaunchError(reason)
        function = self._driver.load(number, artifact)
        self._used.add(number)
        return function

    def synchronize(self, number: int | None) -> None:
        for each in sorted(self._used) if number is None else [number]:
            self._driver.synchronize(each)


def cuda_driver_version() -> tuple[int, int]:
    return divmod(_native.cuda_driver_version() // 10, 100)


def _check_cuda_driver(artifact: Artifact) -> None:
    """A driver loads the cubins of a newer compiler only within one major version of CUDA."""
    major, minor = cuda_driver_version()
    if artifact.cuda_major > major:
        older = (
            "reinstall jitkit with its cu12 extra beside a CUDA 12 build of torch"
            if artifact.compiler.startswith("NVRTC")
            else f"install a Triton whose ptxas is from CUDA {major}"
        )
        raise LaunchError(
            f"{artifact.compiler} builds for CUDA {artifact.cuda_major}, but the driver "
            f"supports only CUDA {major}.{minor}. Install a driver for CUDA "
            f"{artifact.cuda_major}, or {older}."
        )


nvidia, amd = Gpus(CUDA), Gpus(HIP)
