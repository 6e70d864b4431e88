"""The only package that uses the private interfaces of Triton's runtime, for Triton 3.6 to 3.9.

Those of Triton's compiler are behind jitkit.languages.triton.internals.
"""

import collections
import copy
import dataclasses
import re
import subprocess
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from types import FunctionType
from typing import Any, NamedTuple

import triton
from triton import knobs
from triton.compiler import compiler
from triton.runtime import Autotuner, Heuristics, JITFunction, _allocation, driver
from triton.runtime.jit import MockTensor, compute_cache_key, create_function_from_signature

from jitkit.languages.triton.internals import VERSION
from jitkit.languages.triton.internals.compiler import gpu_target as gpu_target
from jitkit.launcher import guards
from jitkit.launcher.guards import Group
from jitkit.model import dtypes
from jitkit.model.target import Target
from jitkit.support.memory_files import memory_file

# Triton's own methods, which `patch_triton` replaces.
FUNCTION_RUN, PRELOAD = JITFunction.run, JITFunction.preload
HEURISTICS_RUN = Heuristics.run
BENCH_CONFIG, PRUNE_CONFIGS = Autotuner._bench, Autotuner.prune_configs
CHECK_DISK_CACHE = Autotuner.check_disk_cache

_KNOBS_AS_KEYWORDS = ("instrumentation_mode", "fpsan_homomorphic_casts")
_LOAD_HOOKS = ("kernel_load_start_hook", "kernel_load_end_hook", "kernel_unload_hook")


def is_tritons_own(method: Any) -> bool:
    """False for a method that a subclass or another tool has replaced."""
    return getattr(method, "__globals__", {}).get("__name__", "").startswith("triton.runtime.")  # type: ignore[no-any-return]


def is_mock(value: object) -> bool:
    return isinstance(value, MockTensor)


def element_type(dtype: str) -> Any:
    """Triton's type for a dtype, or None if Triton has none."""
    name = dtypes.TRITON_NAMES.get(dtype)
    return name and triton.language.str_to_ty(name, None)


def with_knobs(function: Any, keywords: Mapping[str, Any]) -> dict[str, Any]:
    """A launch's keywords with those that `JITFunction.run` adds."""
    added = {"debug": keywords.get("debug", function.debug) or knobs.runtime.debug}
    for name in _KNOBS_AS_KEYWORDS:
        if hasattr(knobs.compilation, name):
            added[name] = getattr(knobs.compilation, name)
    return {**keywords, **added}


def launch_guards(function: Any) -> Group:
    """Guards everything that `JITFunction.run` reads at every launch, besides its arguments."""
    hooks = (knobs.runtime.launch_enter_hook, knobs.runtime.launch_exit_hook)
    chains = [hook.calls for hook in hooks if isinstance(hook, knobs.HookChain)]
    return guards.group(
        *guards.entries(vars(function), "_src", "debug", "pre_run_hooks", "run"),
        *guards.method(type(function), "run"),
        *guards.entries(vars(knobs), "runtime", "compilation"),
        *(guards.contents(vars(group)) for group in (knobs.runtime, knobs.compilation)),
        *(guards.contents(c) for c in (*chains, function.pre_run_hooks) if isinstance(c, list)),
    )


def _is_set(hook: Any) -> bool:
    return bool(hook.calls) if isinstance(hook, knobs.HookChain) else hook is not None


def has_launch_hooks() -> bool:
    return _is_set(knobs.runtime.launch_enter_hook) or _is_set(knobs.runtime.launch_exit_hook)


def has_jit_hooks() -> bool:
    return bool(knobs.runtime.jit_cache_hook or knobs.runtime.jit_post_compile_hook)


def has_load_hooks() -> bool:
    return any(_is_set(getattr(knobs.runtime, name, None)) for name in _LOAD_HOOKS)


def has_allocator() -> bool:
    return not isinstance(_allocation._allocator.get(), _allocation.NullAllocator)


def observes_compiles() -> bool:
    """Whether someone has asked to see what `triton.compile` does."""
    return bool(knobs.compilation.dump_ir or knobs.compilation.listener)


def knob_that_edits_binaries() -> str | None:
    """The environment variable of any set knob that only Triton's own runtime can honour."""
    if knobs.compilation.override:
        return "TRITON_KERNEL_OVERRIDE"
    return "TRITON_INSTRUMENTATION_MODE" if knobs.compilation.instrumentation_mode else None


class DeviceCache(NamedTuple):
    """A value of `JITFunction.device_caches`."""

    kernels: dict[str, Any]
    keys: dict[Any, str]
    target: Any
    backend: Any
    binder: Callable[..., Any]


def device_cache(function: Any, device: int | str, target: Target) -> DeviceCache:
    """Makes a missing entry as `create_binder` would, but without asking Triton's driver."""
    if device not in function.device_caches:
        backend = compiler.make_backend(gpu_target(target))
        binder = create_function_from_signature(function.signature, function.params, backend)
        function.CompiledKernel, function.ASTSource = compiler.CompiledKernel, compiler.ASTSource
        function.compile = compiler.compile
        function.device_caches.setdefault(device, ({}, {}, backend.target, backend, binder))
    return DeviceCache(*function.device_caches[device])


def cache_guards(function: Any, device: int | str, key: str) -> Group:
    """The guards hold while the function's cache keeps its present kernel under `key`."""
    caches = function.device_caches
    return guards.group(*guards.entries(caches, device), *guards.entries(caches[device][0], key))


def start_own_caches(function: Any) -> None:
    """Keeps a shallow copy of a function from sharing compiled kernels with the original."""
    function.device_caches = collections.defaultdict(function.create_binder)


class Specialization:
    """One variant of a function as Triton's runtime describes it. It holds no real tensor."""

    def __init__(
        self, function: Any, cache: DeviceCache, args: Sequence[Any], keywords: Mapping[str, Any]
    ) -> None:
        """`keywords` includes the compiler's options, such as `num_warps`."""
        self._function, self._cache = function, cache
        self._keywords = with_knobs(function, keywords)
        self._bound = cache.binder(*args, **self._keywords)

    def key(self) -> str:
        _, kinds, options = self._bound
        stage_hook = knobs.runtime.add_stages_inspection_hook
        if stage_hook and not VERSION.startswith("3.6"):
            kinds = [*kinds, f'("custom_pipeline", {stage_hook()[1]})']
        return str(compute_cache_key(self._cache.keys, kinds, options))

    def _packed(self) -> tuple[Any, Any, Any, Any]:
        """The options, signature, constants and attributes."""
        backend = self._cache.backend
        known = {field.name for field in dataclasses.fields(backend.parse_options({}))}
        keywords = {name: value for name, value in self._keywords.items() if name in known}
        return self._function._pack_args(backend, keywords, *self._bound)  # type: ignore[no-any-return]

    def options(self) -> dict[str, Any]:
        return dict(vars(self._packed()[0]))

    def source(self) -> Any:
        return compiler.ASTSource(self._function, *self._packed()[1:])

    def compile(self) -> Any:
        """Triton's own `CompiledKernel`."""
        return compiler.compile(self.source(), target=self._cache.target, options=self.options())

    def call_hook(self, hook: Any, key: str, device: int | str, is_warmup: bool) -> Any:
        """Calls a `jit_cache_hook` or a `jit_post_compile_hook`."""
        options, signature, constants, attributes = self._packed()
        place = (device,) if VERSION.startswith("3.6") else (self._cache.target, device)
        return self._function._call_hook(
            hook, key, signature, *place, constants, options, [attributes], is_warmup
        )


def launch_metadata(function: Any, compiled: Any, grid: Any, values: Mapping[str, Any]) -> Any:
    """What the launch hooks get, for a launch with no stream and no driver's handle."""
    metadata = compiler.LazyDict({"name": compiled.name, "function": None, "stream": None})
    if function.launch_metadata is not None:
        metadata.add(function.launch_metadata, (grid, compiled.metadata, dict(values)))
    return metadata


@contextmanager
def calling_launch_hooks(metadata: Any) -> Iterator[None]:
    if knobs.runtime.launch_enter_hook is not None:
        knobs.runtime.launch_enter_hook(metadata)
    yield
    if knobs.runtime.launch_exit_hook is not None:
        knobs.runtime.launch_exit_hook(metadata)


def call_load_hooks(compiled: Any) -> None:
    for hook in (knobs.runtime.kernel_load_start_hook, knobs.runtime.kernel_load_end_hook):
        if hook is not None:
            hook(None, None, compiled.name, compiled.metadata_group, compiled.hash)


def registers_and_spills(cubin: bytes) -> tuple[int, int]:
    """Both are per thread. As in Triton, each four bytes of local memory count as one spill."""
    with memory_file(cubin) as path:
        command = [knobs.nvidia.cuobjdump.path, "-res-usage", path]
        report = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    registers, stack, local = (
        max(map(int, re.findall(rf"\b{name}:(\d+)", report))) for name in ("REG", "STACK", "LOCAL")
    )
    return registers, (stack + local) // 4


def run_in_triton(function: Any, args: Any, keywords: Any, *, with_hooks: bool) -> Any:
    """Launches with Triton's own runtime. The keywords include `grid` and `warmup`."""
    if function.pre_run_hooks and not with_hooks:
        function = copy.copy(function)
        function.pre_run_hooks = []
    return FUNCTION_RUN(function, *args, **keywords)


def tuning_key(tuner: Any, args: Sequence[Any], keywords: Mapping[str, Any]) -> tuple[Any, ...]:
    """The call's key in the autotuner's `cache`."""
    given = dict(zip(tuner.arg_names, args, strict=False)) | dict(keywords)
    values = {name: value for name, value in given.items() if name in tuner.arg_names}
    types = [str(value.dtype) for value in values.values() if hasattr(value, "dtype")]
    return (*(values[name] for name in tuner.keys if name in values), *types)


def given_benchmarker(tuner: Any) -> Any:
    """The library's own `do_bench`, or None."""
    return vars(tuner).get("do_bench") or tuner._do_bench


def is_missing_driver_error(error: Exception) -> bool:
    """Whether the error comes from Triton's timing code on a machine where that cannot run."""
    modules = {
        frame.f_globals.get("__name__") for frame, _ in traceback.walk_tb(error.__traceback__)
    }
    if modules.isdisjoint({"triton.testing", "triton.runtime.driver"}):
        return False
    try:
        return driver.active is None
    except RuntimeError:
        return True


def has_launch_callbacks(tuner: Any) -> bool:
    """Whether the library's own code runs around the autotuner's trial launches."""
    own = (tuner.user_defined_pre_hook, tuner.user_defined_post_hook)
    return any((*own, *(config.pre_hook for config in tuner.configs)))


def prunes(tuner: Any) -> bool:
    return bool(tuner.early_config_prune or tuner.perf_model or "prune_configs" in vars(tuner))


class _CpuDriver:
    """Answers `driver.active.get_current_target()`, which is all that the disk cache asks."""

    def __init__(self) -> None:
        self.active = self

    def get_current_target(self) -> Any:
        return gpu_target(Target("cpu", "cpu"))


def check_disk_cache_without_driver(hardware: str, *args: Any) -> Any:
    """Triton's `check_disk_cache`, with entries kept apart under the name of the `hardware`."""
    replaced = {"driver": _CpuDriver(), "triton_key": lambda: f"{VERSION} {hardware}"}
    return FunctionType(CHECK_DISK_CACHE.__code__, CHECK_DISK_CACHE.__globals__ | replaced)(*args)
