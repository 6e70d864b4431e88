"""Puts the knobs and environment variables that affect Triton's code into keys and guards."""

import functools
import hashlib
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import triton
from triton import knobs
from triton._C import libtriton

from jitkit import _native
from jitkit.errors import UnsupportedError
from jitkit.launcher.captures import Captures
from jitkit.support import libraries

_GROUPS = ("compilation", "language", "nvidia", "amd")
# All other knobs of those groups go into the key, so that a knob in a later Triton is not missed.
_NO_EFFECT_ON_CODE = {
    *("always_compile", "dump_ir", "front_end_debugging", "listener", "store_binary_only"),
    *("cuobjdump", "dump_ptxas_log", "libcuda_path", "libhip_path", "nvdisasm"),
}
_RUNTIME_KNOBS = ("add_stages_inspection_hook", "debug", "override_arch")
# Triton's C++ reads these variables directly.
_ENVIRONMENT = re.compile(rb"TRITON_(HIP_|ALLOW_|DISABLE_|PLUGIN|PASS_).*|LLVM_PASS_PLUGIN_PATH")
_PACKAGE = Path(triton.__file__).parent

generation = object()
"""This object is replaced whenever Python code changes a knob, so one guard covers all knobs."""

_hooks: dict[int, tuple[Any, str]] = {}


def _groups() -> list[Any]:
    """The groups are looked up each time, since test fixtures replace whole groups."""
    return [getattr(knobs, name) for name in _GROUPS]


@functools.cache
def _variables(kind: type) -> dict[str, str]:
    """The environment variable of each of a group's knobs that affect the code, by name."""
    descriptors = kind().knob_descriptors  # Triton searches the class each time that this is read.
    return {name: knob.key for name, knob in descriptors.items() if name not in _NO_EFFECT_ON_CODE}


def _python_settings() -> list[Any]:
    """The knobs that Python code has set. The rest come from the environment."""
    chosen = [
        {name: value for name, value in vars(group).items() if name not in _NO_EFFECT_ON_CODE}
        for group in _groups()
    ]
    return [*chosen, [getattr(knobs.runtime, name) for name in _RUNTIME_KNOBS]]


@contextmanager
def _noticing_changes() -> Iterator[None]:
    global generation
    before = _python_settings()
    try:
        yield
    finally:
        if _python_settings() != before:
            generation = object()


@functools.cache
def _watch_knobs() -> None:
    """Hooks every change to a knob, since reading them all would take longer than a launch."""
    base: Any = knobs.base_knobs
    base.__setattr__ = _noticing_changes()(lambda *args: object.__setattr__(*args))
    base.__delattr__ = _noticing_changes()(lambda *args: object.__delattr__(*args))
    scope = base.scope

    @contextmanager
    def watched_scope(group: Any) -> Iterator[None]:
        restoring = scope(group)
        restoring.__enter__()
        try:
            yield
        finally:
            with _noticing_changes():
                restoring.__exit__(None, None, None)

    base.scope = watched_scope


def _pipeline() -> str:
    """After Triton 3.6, a stage hook called with no arguments names the pipeline that it makes."""
    hook = knobs.runtime.add_stages_inspection_hook
    return repr(hook()) if hook and not triton.__version__.startswith("3.6") else ""


class _StageHook:
    """Lets a guard call the stage hook at every launch, as Triton does."""

    pipeline = property(lambda self: _pipeline())


_stage_hook = _StageHook()


def guard(captures: Captures, has_dot: bool) -> None:
    """Adds guards, so that the first launch after a knob has changed looks up its variant again.

    Each environment variable needs a guard of its own, so only those that change a kernel's results
    get one. The others take effect with the next new variant, as in Triton.
    """
    _watch_knobs()
    captures.plain_entries(globals(), ["generation"])
    variables = _guarded_variables(knobs.language.__class__, has_dot)
    captures.plain_entries(libraries.environment(), variables)
    if knobs.runtime.add_stages_inspection_hook:
        captures.attribute(_stage_hook, "pipeline")


@functools.cache
def _guarded_variables(kind: type, has_dot: bool) -> list[bytes]:
    variables = _variables(kind).items()
    return [os.fsencode(key) for name, key in variables if has_dot or name != "fp32_default"]


def state() -> list[Any]:
    """Equals an earlier result only while all knobs and environment variables are as they were."""
    groups = (*_groups(), knobs.runtime)
    return [_native.environment(), *map(type, groups), *[vars(each).copy() for each in groups]]


def refuse_unsupported() -> None:
    if mode := knobs.compilation.instrumentation_mode:
        raise UnsupportedError(
            f"Triton's instrumentation mode is {mode!r}, and instrumented kernels need Triton's "
            "own launcher. Unset TRITON_INSTRUMENTATION_MODE, or launch the kernel with Triton."
        )
    if knobs.compilation.override:
        raise UnsupportedError(
            "TRITON_KERNEL_OVERRIDE finds files by Triton's own hashes, which jitkit does not "
            "use. Unset it, and name the file with the ir_override= option."
        )


def describe() -> tuple[list[Any], list[Any]]:
    """What `state` decides: data for a key, and the settings that `describe_volatile` must read."""
    paths: list[Any] = []

    def unless_path(setting: Any) -> Any:
        is_path = isinstance(setting, str | os.PathLike) and os.sep in str(setting)
        if not is_path and not _is_program(setting):
            return setting
        paths.append(setting)
        return ["path"]

    variables = libraries.environment()  # This is several times faster than os.environ.
    settings = {
        name: unless_path(vars(group).get(name, os.environ.get(variable)))
        for group in _groups()
        for name, variable in _variables(group.__class__).items()
        if name in vars(group) or variable.encode() in variables
    }
    environment = {
        name: [unless_path(part) for part in os.fsdecode(os.environb[name]).split(":")]
        for name in sorted(filter(_ENVIRONMENT.fullmatch, list(variables)))
    }
    invalidating = sorted(libtriton.get_cache_invalidating_env_vars().items())
    return [settings, environment, invalidating, _installed_compilers()], paths


def describe_volatile(backend: Any, paths: list[Any]) -> list[Any]:
    """Describes the files and hooks, which may change the code although `state` is the same."""
    hooks = (knobs.runtime.add_stages_inspection_hook, getattr(backend, "instrumentation", None))
    named = map(_name_in_this_process, filter(None, hooks))
    return [*map(_contents, paths), *named, _pipeline()]


def _name_in_this_process(hook: Any) -> str:
    """A hook may do anything, such as read a file, so no other process can share its binaries."""
    return _hooks.setdefault(id(hook), (hook, os.urandom(16).hex()))[1]


@functools.cache
def _installed_compilers() -> list[int]:
    """Identifies the compilers by size, as hashing takes 0.4 s. People do replace the ptxas."""
    files = [Path(libtriton.__file__), *sorted(_PACKAGE.glob("backends/nvidia/bin/ptxas*"))]
    return [file.stat().st_size for file in files if file.exists()]


def _is_program(setting: Any) -> bool:
    """Whether the setting names a program on the PATH."""
    return isinstance(setting, str) and setting.startswith("ptxas")


def _contents(setting: Any) -> Any:
    """A digest of the file or the folder that a setting names."""
    if _is_program(setting) and os.sep not in (setting := shutil.which(setting) or setting):
        return setting
    path = Path(setting)
    if path.is_dir():
        return [(each.name, file_contents(each)) for each in sorted(path.iterdir())]
    return file_contents(path)


def file_contents(path: str | Path) -> str:
    """A digest of the file, or its path if there is none to read."""
    try:
        status = Path(path).stat()
        # Two quick writes can get the same ctime, so only a large file, such as ptxas, is memoised.
        digest = _digest if status.st_size > 8 << 20 else _digest.__wrapped__
        return digest(Path(path), status.st_ino, status.st_size, status.st_ctime_ns)
    except OSError:
        return str(path)


@functools.cache
def _digest(path: Path, *version: int) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def library_contents(path: str) -> str | int:
    return _size_if_tritons(path) or file_contents(path)


@functools.cache
def _size_if_tritons(path: str) -> int:
    """Triton's own libraries, such as libdevice, are identified by their size. Others give 0."""
    is_tritons = Path(path).is_relative_to(_PACKAGE) and Path(path).is_file()
    return Path(path).stat().st_size if is_tritons else 0


def uses_buffer_ops() -> bool:
    """Whether AMD's variants are specialised on tensors that 32 bits can index."""
    return bool(knobs.amd.use_buffer_ops)
