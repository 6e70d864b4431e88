"""A kernel that host code launches: its plans, and what CUDA's runtime would say of it."""

import contextlib
import dataclasses
import math
import threading
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from jitkit import _native, devices, modes
from jitkit.cpp_extension.runtime import attributes
from jitkit.cpp_extension.runtime.addresses import FunctionPointers
from jitkit.cpp_extension.runtime.recipes import HostLanguage, Layout
from jitkit.errors import Error, SanitizerError, UnsupportedError, name_kernel, naming
from jitkit.jit.provider import Jit
from jitkit.languages.cuda import resources
from jitkit.languages.cuda.units import Unit
from jitkit.launcher.bindings import Bindings
from jitkit.launcher.plan import Plan
from jitkit.launcher.tracing import untraced
from jitkit.model import gpu_models, occupancy
from jitkit.model.artifact import Artifact, Symbol
from jitkit.model.call import Call, Dim3
from jitkit.model.identity import Identity
from jitkit.model.target import CUDA, Device, Mode, Target

_MOST_THREADS = 1024


class Resources(NamedTuple):
    """csrc/cudart/python.cpp reads these fields, and those of `HostPlan`."""

    static_shared: int
    constant: int
    local: int
    registers: int
    most_threads: int
    capability: int


@dataclass
class HostPlan:
    variant: _native.Variant | None
    """It is None if the block is too large, for which the runtime refuses the launch."""
    static_shared: int
    most_threads: int
    launch_bounds: int
    is_checked: bool = False
    variables: Sequence[int] = ()
    """The library's index of each variable that the variant's constants stand for."""
    explain: Callable[[BaseException], None] | None = None


class HostKernel:
    def __init__(
        self,
        unit: Unit,
        instantiation: str,
        layout: Layout,
        find_variable: Callable[[Symbol], int],
        pointers: FunctionPointers,
    ) -> None:
        self._find_variable, self._pointers = find_variable, pointers
        self.name = _without_parameters(instantiation)
        with naming(self.name):
            language = HostLanguage(unit.definition(instantiation), self.name, layout)
        identity = Identity("jitkit.cpp_extension", instantiation, "")
        self._provider = Jit(language, language.signature, identity, Bindings(None, None))

    @untraced
    def plan(self, place: tuple[int, int], mode: int, block: Dim3 | None) -> HostPlan:
        call = _call(place, mode, block)
        with naming(self.name):
            target = devices.target_of(call.device, call.mode)
            most_threads = _MOST_THREADS
            if target.backend != "cpu" or target.architecture:
                on_gpu, gpu = self._build_for_gpu(call)
                most_threads, bounds = _threads_that_fit(on_gpu, gpu), on_gpu.needs.max_threads
                if block and math.prod(block) > min(most_threads, bounds or most_threads):
                    return HostPlan(None, on_gpu.shared, most_threads, bounds)
            # A thread that host code started cannot promote a quick build.
            is_foreign = isinstance(threading.current_thread(), threading._DummyThread)
            with modes.full_builds() if is_foreign else contextlib.nullcontext():
                plan = self._provider.plan(call)
            artifact = self._provider.build(call, target, full=False)[1]
            ptx, variables = artifact.asm["ptx"], [each.linkage for each in artifact.constants]
            self._pointers.add(self.name, ptx, variables, target.backend != "cpu")
            return HostPlan(
                plan.variant,
                artifact.shared,
                most_threads,
                artifact.needs.max_threads,
                call.mode.checked,
                [self._find_variable(symbol) for symbol in artifact.constants],
                lambda error: self._explain(error, plan),
            )

    @untraced
    def resources(self, place: tuple[int, int], mode: int) -> Resources:
        with naming(self.name):
            artifact, gpu = self._build_for_gpu(_call(place, mode, None))
        ptx = artifact.asm["ptx"]
        return Resources(
            artifact.shared,
            sum(each.size for each in resources.declared(ptx, "const")),
            max((each.size for each in resources.declared(ptx, "local")), default=0),
            artifact.registers or 0,
            min(_threads_that_fit(artifact, gpu), artifact.needs.max_threads or _MOST_THREADS),
            gpu.capability,
        )

    @untraced
    def occupancy(self, place: tuple[int, int], mode: int, threads: int, shared: int) -> int:
        with naming(self.name):
            artifact, gpu = self._build_for_gpu(_call(place, mode, None))
            if not (limits := gpu_models.ARCHITECTURES.get(gpu.name)) or not artifact.registers:
                raise UnsupportedError(f"jitkit cannot tell its occupancy on {gpu.name}. Use nvcc.")
        total = artifact.shared + shared
        return occupancy.occupancy(limits, threads, artifact.registers, total).blocks

    def refused(self, status: str, reason: str, is_checked: bool) -> None:
        message = (
            f"{self.name}: the launch failed with {status}, and the host code never called "
            f"cudaGetLastError: {reason or 'CUDA refuses it'}. The kernel did not run."
        )
        if is_checked:
            raise SanitizerError(message)
        warnings.warn(f"jitkit: {message}", RuntimeWarning, stacklevel=2)

    def _build_for_gpu(self, call: Call) -> tuple[Artifact, Target]:
        """The binary of the real GPU, or of the model whose limits the CPU keeps to."""
        gpu = devices.target_of(call.device, call.mode)
        if gpu.backend == "cpu":
            architecture = attributes.model_for(call.mode).architecture.name
            gpu = Target("cuda", architecture, Mode(gpu=call.mode.gpu))
        call = dataclasses.replace(call, device=Device(CUDA, 0), block=None)
        return self._provider.build(call, gpu)[1], gpu

    def _explain(self, error: BaseException, plan: Plan) -> None:
        if isinstance(error, Error):
            error.args = (plan.locate(str(error)),)
            names = ", ".join(slot.name for slot in plan.slots)
            name_kernel(error, f"{self.name}({names})")


def _call(place: tuple[int, int], mode: int, block: Dim3 | None) -> Call:
    return Call(Device(*place), {}, {}, {}, {}, {}, block, modes.numbered[mode])


def _threads_that_fit(artifact: Artifact, gpu: Target) -> int:
    """Where this is unknown, the driver refuses a block that needs too many registers."""
    limits = gpu_models.ARCHITECTURES.get(gpu.name)
    return (
        limits.most_threads(artifact.registers) if limits and artifact.registers else _MOST_THREADS
    )


def _without_parameters(instantiation: str) -> str:
    depth = 0
    for at in reversed(range(len(instantiation) * instantiation.endswith(")"))):
        depth += (instantiation[at] == ")") - (instantiation[at] == "(")
        if not depth:
            return instantiation[:at].replace("(anonymous namespace)::", "")
    return instantiation
