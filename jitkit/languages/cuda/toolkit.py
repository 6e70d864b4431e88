"""Finds the version and the headers of the NVRTC that cuda-python uses, without loading it."""

import ctypes
import functools
import importlib.util
import os
from importlib import metadata
from pathlib import Path

from jitkit.errors import CompileError
from jitkit.model.immutable import immutable

OWN_HEADERS = Path(__file__).parent / "include"

# For each major version of CUDA: NVRTC's wheel, then each wheel of headers with its folder.
_WHEELS = {
    12: (
        "nvidia-cuda-nvrtc-cu12",
        {
            "nvidia-cuda-runtime-cu12": "nvidia/cuda_runtime/include",
            "nvidia-cuda-cccl-cu12": "nvidia/cuda_cccl/include",
            "nvidia-cuda-nvcc-cu12": "nvidia/cuda_nvcc/include",
        },
    ),
    13: (
        "nvidia-cuda-nvrtc",
        {
            "nvidia-cuda-runtime": "nvidia/cu13/include",
            "nvidia-cuda-cccl": "nvidia/cu13/include/cccl",
            "nvidia-cuda-crt": "nvidia/cu13/include",
        },
    ),
}


@immutable
class Toolkit:
    major: int
    versions: dict[str, str]
    include_dirs: tuple[Path, ...]
    missing: tuple[str, ...]
    """Wheels that are not installed. A toolkit on the system may stand in for them."""


def _distribution(name: str) -> metadata.Distribution | None:
    return next(iter(metadata.distributions(name=name)), None)


@functools.cache
def find() -> Toolkit:
    bindings = _distribution("cuda-bindings")
    major = int(bindings.version.partition(".")[0]) if bindings else 0
    if major not in _WHEELS:
        raise CompileError("CUDA C needs cuda-python 12.9 or 13. Run: pip install cuda-python")
    compiler, headers = _WHEELS[major]
    wheels = {name: _distribution(name) for name in (compiler, *headers)}
    versions = {name: wheel.version for name, wheel in wheels.items() if wheel}
    missing = tuple(name for name in wheels if name not in versions)
    folders = [
        Path(str(wheel.locate_file(folder)))
        for name, folder in headers.items()
        if (wheel := wheels[name])
    ]
    if major == 12 and folders:  # In CUDA 13, cuRAND's wheel shares the runtime's folder.
        folders += filter(Path.is_dir, [folders[0].parents[1] / "curand/include"])
    if missing:
        folders += _system_headers()
    running = _running_version(major, load=compiler in missing)
    if running and not versions.get(compiler, "").startswith(f"{running}."):
        versions[compiler] = running
    return Toolkit(major, versions, tuple(dict.fromkeys(folders)), missing)


@functools.cache
def torch_folder() -> Path | None:
    """The folder of torch's headers, found without importing torch."""
    spec = importlib.util.find_spec("torch")
    return Path(spec.origin).parent / "include" if spec and spec.origin else None


def path_of(name: str) -> Path | None:
    """Finds one of NVIDIA's headers or folders."""
    paths = (folder / name for folder in find().include_dirs)
    return next((path for path in paths if path.exists()), None)


def is_library(file: str) -> bool:
    """Whether it is one of NVIDIA's headers or of our own."""
    return file.startswith(_as_prefixes(find().include_dirs))


@functools.cache
def _as_prefixes(folders: tuple[Path, ...]) -> tuple[str, ...]:
    return tuple(f"{folder}/" for folder in (OWN_HEADERS, *folders))


def is_of_torch(file: str) -> bool:
    return (folder := torch_folder()) is not None and file.startswith(f"{folder}/")


def _system_headers() -> list[Path]:
    from cuda.pathfinder import find_nvidia_header_directory

    found = map(find_nvidia_header_directory, ("cudart", "cccl", "nvcc"))
    return [Path(folder) for folder in found if folder]


def _running_version(major: int, *, load: bool) -> str | None:
    """The version of an already loaded NVRTC, which cuda-python prefers to the wheel's."""
    if load:
        from cuda.pathfinder import DynamicLibNotFoundError, load_nvidia_dynamic_lib

        try:
            load_nvidia_dynamic_lib("nvrtc")
        except DynamicLibNotFoundError as error:
            raise CompileError(
                f"NVRTC {major} is not installed. Run: pip install {_WHEELS[major][0]}"
            ) from error
    try:
        library = ctypes.CDLL(f"libnvrtc.so.{major}", os.RTLD_NOLOAD)
    except OSError:
        return None
    version = ctypes.c_int(), ctypes.c_int()
    library.nvrtcVersion(*map(ctypes.byref, version))
    return ".".join(str(part.value) for part in version)
