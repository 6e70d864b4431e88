"""Triton's driver for the simulated GPU.

Triton's own runtime compiles each kernel for the model's architecture and checks its resources, as
it does for a card. This driver answers its questions, and runs the kernel's Triton IR on the CPU.
Under `jk.emulate`, or if there is no such IR, it runs the kernel's PTX.
"""

import functools
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from typing import Any, NamedTuple

import torch

from jitkit import modes
from jitkit.errors import ArgumentError, LaunchError, UnsupportedError
from jitkit.interop.torch import internals as torch_internals
from jitkit.interop.triton import arguments, errors, internals, patching, precompiled
from jitkit.interop.triton.internals import asserting, debugged, drivers
from jitkit.languages.triton.internals.breakpoints import stops_for
from jitkit.languages.triton.precompiled import Ptx, Ttir
from jitkit.languages.triton.recipe import gpu_needs
from jitkit.launcher.tracing import untraced
from jitkit.model import gpu_models
from jitkit.model.artifact import TensorMap
from jitkit.model.signature import SETTINGS
from jitkit.model.target import CPU, CUDA, Mode, Target
from jitkit.sim import simulation, triton_timing
from jitkit.tuning import untimed

_STREAM, _DEVICE = ~SETTINGS.index("stream"), ~SETTINGS.index("device")


def install(cache_tag: str) -> None:
    drivers.activate(Driver, cache_tag)
    patching.stop_autotuners_timing()
    triton_timing.install()
    drivers.replace_cublas(_CublasLt)


class Driver(drivers.CudaDriver):  # type: ignore[misc]
    def __init__(self) -> None:
        self.utils, self.launcher_cls = _Utils(), _Launcher

    @staticmethod
    def is_active() -> bool:
        return True

    def get_current_target(self) -> Any:
        return internals.gpu_target(Target("cuda", simulation.model().architecture.name))

    def get_device_capability(self, device: Any = None) -> Any:
        return torch.cuda.get_device_capability(device)

    def get_current_device(self) -> int:
        return int(torch.cuda.current_device())

    def set_current_device(self, device: Any) -> None:
        torch.cuda.set_device(device)

    def get_current_stream(self, device: Any = None) -> int:
        return int(torch.cuda.current_stream(device).cuda_stream)

    def get_empty_cache_for_benchmark(self) -> torch.Tensor:
        """There is no L2 cache to flush between a benchmark's runs."""
        return torch.empty(1, dtype=torch.int, device="cuda")


class _Utils:
    """Stands in for the C module through which Triton calls CUDA's driver."""

    def get_device_properties(self, device: int) -> dict[str, int]:
        limits, properties = (
            simulation.model().architecture,
            torch.cuda.get_device_properties(device),
        )
        return {
            "max_shared_mem": limits.shared_per_block,
            "max_num_regs": limits.registers_per_sm,
            "multiprocessor_count": properties.multi_processor_count,
            "warpSize": limits.warp_size,
            "sm_clock_rate": properties.clock_rate,
            "mem_clock_rate": properties.memory_clock_rate,
            "mem_bus_width": properties.memory_bus_width,
        }

    @untraced
    def load_binary(self, name: str, cubin: bytes, shared: int, device: int) -> tuple[int, ...]:
        """The module's and function's handles, which are never used, and the cubin's figures."""
        registers, spills = internals.registers_and_spills(cubin)
        return 0, 0, registers, spills, simulation.model().architecture.most_threads(registers)

    def unload_module(self, module: int) -> None:
        """The CPU's code is unloaded with the launcher that holds it."""

    def set_printf_fifo_size(self, size: int) -> None:
        """The CPU prints at once, with no buffer to outgrow."""

    def __getattr__(self, name: str) -> Any:
        raise _NotSimulated("driver.active.utils", name)


class _CublasLt:
    """Triton's binding of cuBLAS, with which its tutorials compare their kernels."""

    def __init__(self, workspace: torch.Tensor) -> None:
        """The host needs no workspace."""

    def matmul(self, a: torch.Tensor, b_transposed: torch.Tensor, out: torch.Tensor) -> None:
        out.copy_(a.float() @ b_transposed.float().T)

    def __getattr__(self, name: str) -> Any:
        raise _NotSimulated("CublasLt", name)


class _NotSimulated(UnsupportedError, AttributeError):
    """It is an AttributeError too, since libraries look for optional functions with `hasattr`."""

    def __init__(self, owner: str, name: str) -> None:
        super().__init__(
            f"Triton's {owner}.{name} needs CUDA's own driver, which jitkit's simulated GPU does "
            "not have. Run this code on a real GPU."
        )


class _Form(NamedTuple):
    """One way to run a compiled kernel on the CPU."""

    provider: precompiled.Precompiled
    leaves: list[drivers.Leaf]


def _columns(leaves: Sequence[drivers.Leaf]) -> tuple[tuple[str, ...], tuple[str | TensorMap, ...]]:
    return tuple(leaf.name for leaf in leaves), tuple(leaf.type for leaf in leaves)


class _Launcher:
    """A `CompiledKernel`'s `run`. The CPU's code is built at the first launch."""

    def __init__(self, source: Any, metadata: Any, stages: Mapping[str, Any] = {}) -> None:
        self._source, self._metadata, self._stages = source, metadata, stages
        self._debugged: dict[Mode, _Form | None] = {}

    def attach(self, stages: Mapping[str, Any]) -> None:
        self._stages = stages

    def _current_form(self) -> _Form:
        mode, own = modes.current(CUDA), simulation.model()
        if mode.gpu != own.name and gpu_models.find(mode.gpu).architecture != own.architecture:
            raise UnsupportedError(
                f"Triton has compiled {self._metadata.name} for the simulated {own.name}, so it "
                f"cannot run as on the {mode.gpu}. Emulate the {own.name}, or simulate the "
                f"{mode.gpu}."
            )
        if mode.checked and self._with_assertions:
            return self._with_assertions._current_form()
        if mode.debugged and mode not in self._debugged:
            self._debugged[mode] = self._with_breakpoints(mode)
        return self._debugged.get(mode) or (self._from_ptx if mode.emulated else self._fastest)

    @functools.cached_property
    def _with_assertions(self) -> "_Launcher | None":
        compiled = asserting.compiled(self._source, self._metadata)
        return _Launcher(self._source, compiled.metadata, compiled.asm) if compiled else None

    def _with_breakpoints(self, mode: Mode) -> _Form | None:
        """Triton's runtime has compiled the kernel without them. None means that it has none."""
        source, metadata = self._source, self._metadata
        if mode.emulated or not drivers.has_whole_ttir(source, metadata):
            compiled = debugged.compiled(source, metadata)
            other = compiled and _Launcher(source, compiled.metadata, compiled.asm)
            return other._from_ptx if other else None
        text = debugged.ttir(source, metadata, stops_for(Target("cpu", "cpu", mode)))
        return _Launcher(source, metadata, {"ttir": text})._fastest if text else None

    @functools.cached_property
    def _fastest(self) -> _Form:
        source, metadata = self._source, self._metadata
        if not drivers.has_whole_ttir(source, metadata):
            return self._from_ptx
        drivers.check_can_run(metadata)
        leaves, text = drivers.leaves(source), drivers.ir_to_run(self._stages, metadata)
        kernel = Ttir(metadata.name, text, *_columns(leaves), metadata.launch_cooperative_grid)
        return _Form(precompiled.provider_for(kernel, drivers.source_file(source)), leaves)

    @functools.cached_property
    def _from_ptx(self) -> _Form:
        source, metadata = self._source, self._metadata
        drivers.check_can_run(metadata)
        leaves, text = (
            drivers.leaves(source, metadata),
            drivers.stage(self._stages, "ptx", metadata),
        )
        registers, spilled_words = internals.registers_and_spills(self._stages["cubin"])
        needs = gpu_needs(metadata._asdict())
        kernel = Ptx(metadata.name, text, *_columns(leaves), needs, registers, 4 * spilled_words)
        return _Form(precompiled.provider_for(kernel, drivers.source_file(source)), leaves)

    @untraced
    def __call__(
        self,
        x: int,
        y: int,
        z: int,
        stream: int,
        function: int,
        packed_metadata: Any,
        launch_metadata: Any,
        enter_hook: Callable[[Any], None] | None,
        exit_hook: Callable[[Any], None] | None,
        *args: Any,
    ) -> None:
        provider, leaves = self._current_form()
        if len(args) != len(self._source.signature):
            raise ArgumentError(
                f"{self._metadata.name} takes {len(self._source.signature)} arguments, its "
                f"compile-time ones included, but got {len(args)}."
            )
        if self._metadata.global_scratch_size:
            drivers.allocate_scratch(self._metadata, x * y * z, stream)
        if enter_hook is not None:
            enter_hook(launch_metadata)
        values = [leaf.read(args) for leaf in leaves]
        # As on a card, the launch goes to the current device, and torch's modes do not see it.
        presets = (_STREAM, stream), (_DEVICE, torch.cuda.current_device())
        try:
            with torch_internals.without_modes():
                watching: Any = nullcontext()
                if checked := untimed.running.get():
                    provider.launch_writing(None, 0, presets, *values)  # This only builds it.
                    written = {leaves[i].name: values[i] for i in provider.written}
                    watching = checked.watching(written)
                with watching:
                    provider.launch_writing(None, (x, y, z), presets, *values)
        except ArgumentError as error:
            self._refuse_host_memory(leaves, values, error)
            raise
        except LaunchError as error:
            # A card's is a RuntimeError, and tests of a failed assertion look for its words.
            if error.is_assertion:
                error.args = (f"device-side assert triggered in {error}",)
            raise errors.as_both(error, RuntimeError()) from None
        except UnsupportedError:
            if arguments.are_traced(values):
                raise UnsupportedError(
                    f"{self._metadata.name} got tensors that have no memory, as torch traces with. "
                    "Launch it through torch.library.wrap_triton, in a torch.library.triton_op."
                ) from None
            raise
        if exit_hook is not None:
            exit_hook(launch_metadata)

    def _refuse_host_memory(
        self, leaves: Sequence[drivers.Leaf], values: Sequence[Any], error: ArgumentError
    ) -> None:
        """Raises the error that Triton's launcher has for a CPU tensor, which tests look for."""
        for leaf, value in zip(leaves, values, strict=True):
            for view in arguments.views(value):
                is_pinned = isinstance(value, torch.Tensor) and value.is_pinned()
                if view.device.type == CPU and view.span[1] and not is_pinned:
                    raise ValueError(
                        "Pointer argument cannot be accessed from Triton (cpu tensor?) "
                        f"{self._metadata.name} got '{leaf.name}' on the CPU. Move it to the GPU."
                    ) from error
