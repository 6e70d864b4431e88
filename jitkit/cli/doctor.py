"""`jitkit doctor`: tries each part for real, and says what to do about those that fail."""

import argparse
import ctypes
import os
import platform
import warnings
from collections.abc import Callable, Iterator
from contextlib import suppress
from importlib import metadata

from jitkit import _native, modes
from jitkit.cli.caches import show_bytes
from jitkit.decorator import from_source
from jitkit.devices.gpus import cuda_driver_version
from jitkit.errors import Error
from jitkit.jit.cache import entries, local, shared
from jitkit.model.target import CUDA, HIP

_CUDA = "__global__ void check(int* out) { *out = 1; }"
_TRITON = "def check(out):\n    tl.store(out, 1)\n"


def add_to(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(command=_examine)


def _examine(_: argparse.Namespace) -> int:
    print(f"Python {platform.python_version()} on {platform.platform()}")
    problems = 0
    for title, check in _checks():
        try:
            # The check's result already reports any problem.
            with warnings.catch_warnings(action="ignore"):
                print(f"ok       {title}: {check()}")
        except Exception as error:
            problems += 1
            print(f"PROBLEM  {title}: {error}")
    return 1 if problems else 0


def _checks() -> Iterator[tuple[str, Callable[[], str]]]:
    for package in ("torch", "triton", "cuda-bindings", "llvmlite"):
        yield package, lambda package=package: _version(package)  # type: ignore[misc]
    yield "NVRTC", _nvrtc
    yield "CUDA headers", _headers
    yield "cache", _cache
    if location := os.environ.get("JITKIT_SHARED_CACHE"):
        yield "shared cache", lambda: _shared_cache(location)
    yield "NVIDIA driver", _driver
    for device in ("cpu", *_gpus()):
        yield device, lambda device=device: _device(device)  # type: ignore[misc]


def _gpus() -> list[str]:
    with suppress(ImportError):  # The check of torch itself reports that it is missing.
        import torch

        if torch.version.hip or modes.simulated_gpu():
            kind = "hip" if torch.version.hip else "cuda"
            return [f"{kind}:{i}" for i in range(torch.cuda.device_count())]
    return [f"cuda:{i}" for i in range(_native.driver_for(CUDA).device_count())]


def _version(package: str) -> str:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        raise Error(f"not installed. Run: pip install {package}") from None


def _nvrtc() -> str:
    from jitkit.languages.cuda import nvrtc, toolkit

    toolkit.find()
    return "{}.{}".format(*nvrtc.version())


def _headers() -> str:
    from jitkit.languages.cuda import toolkit

    kit = toolkit.find()
    for header in ("cuda_fp16.h", "cub/version.cuh", "crt/mma.h"):
        if not any((folder / header).is_file() for folder in kit.include_dirs):
            raise Error(f"{header} is missing. Run: pip install {' '.join(kit.missing)}")
    return ", ".join(f"{name} {version}" for name, version in kit.versions.items())


def _cache() -> str:
    store = local.current()
    store.put("doctor", b"")
    store.remove("doctor")
    if store.fault:
        raise Error(f"cannot use {store.folder} ({store.fault}). Set JITKIT_CACHE_DIR.")
    return f"{store.folder}, {show_bytes(store.size())} of {show_bytes(store.limit)}"


def _shared_cache(location: str) -> str:
    store = shared.at(location)
    entries.read(store, "00")
    if store.fault:
        raise Error(f"cannot reach {location} ({store.fault}). Check JITKIT_SHARED_CACHE.")
    return location


def _driver() -> str:
    if model := modes.simulated_gpu():
        return f"none, since jitkit simulates the {model}"
    try:
        ctypes.CDLL(_native.CUDA_LIBRARY)
    except OSError:
        return "none"
    major, minor = cuda_driver_version()
    return f"CUDA {major}.{minor}, {_native.driver_for(CUDA).device_count()} GPUs"


def _device(name: str) -> str:
    import torch

    from jitkit import devices

    device = devices.resolve(name)
    model = devices.backend(device).model(device.number)
    if name != "cpu" and not torch.cuda.is_available():
        raise Error(f"this torch cannot use the {model}. Install a build for your driver's CUDA.")
    checks = {} if device.type == HIP else {"CUDA C": from_source(_CUDA, "check", block=1)}
    checks["Triton"] = from_source(_TRITON, "check", lang="triton")
    for check in checks.values():
        out = torch.zeros(1, dtype=torch.int32, device=name.replace("hip", "cuda"))
        check[1](out)
        if out.item() != 1:
            raise Error(f"a test kernel gave a wrong result on the {model}. Please report this.")
    return f"{model}, ran {' and '.join(checks)}"
