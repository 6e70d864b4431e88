"""The last step of a build for the CPU: from a language's PTX or Triton IR to machine code."""

import dataclasses
import functools
import hashlib

import llvmlite

from jitkit.devices.cpu import abi, checks, codegen, machine
from jitkit.model.artifact import Artifact, Intermediate, QuickBuild, pack_asm
from jitkit.model.target import Target
from jitkit.support.log import logger
from jitkit.support.own_code import digest_of

_SECONDS_PER_LINE = 45e-6  # What a full build takes, for each line of the quick one's LLVM IR.


def _machine_for(target: Target) -> machine.Machine:
    level = target.name.partition(":")[2]
    return machine.at_level(level) if level else machine.host()


@functools.cache
def describe(target: Target) -> str:
    """Returns the compiler and processor details that go into a kernel's cache key."""
    cpu = _machine_for(target)
    tables = ("cpu_abi", "async_abi", "counters", "debugging", "tensor_map_abi")
    compiler = (
        digest_of("devices/cpu", *(f"model/{name}.py" for name in tables)),
        llvmlite.__version__,
    )
    return repr([compiler, cpu.triple, cpu.cpu, sorted(cpu.features)])


def finish(
    front_end: Artifact, source: Intermediate, target: Target, full: bool = True
) -> Artifact:
    """Completes the language's artifact with a binary for the CPU, which may be a quick build."""
    cpu = _machine_for(target)
    is_quick = not full and source.form == "ptx" and codegen.has_quick_builds(cpu)
    program = _lower(front_end, source, target, is_quick)
    if is_quick and (binary := codegen.build_quickly(program.llvm_ir, cpu, program.quick_stack)):
        assert source.block
        constants = [symbol.linkage for symbol in front_end.used_constants]
        inputs = [source.text, source.block, front_end.entry, front_end.compiler, constants]
        inputs += [(param.encoding, param.address_offsets) for param in front_end.params]
        digest = hashlib.sha256(repr(inputs).encode()).hexdigest()
        seconds = _SECONDS_PER_LINE * program.llvm_ir.count("\n")
        return dataclasses.replace(
            _described(front_end, program, target),
            binary=binary,
            quick=QuickBuild(digest, source.block, seconds, program.variables, program.has_atomics),
        )
    if is_quick:
        program = _lower(front_end, source, target, False)
    return dataclasses.replace(
        _described(front_end, program, target),
        binary=codegen.build(program.llvm_ir, cpu, few_passes=program.few_passes),
        packed_asm=pack_asm(front_end.asm | {"llir": program.llvm_ir}),
    )


def finish_again(artifact: Artifact, target: Target, *, imports: bool) -> Artifact:
    """Makes the full build of a quick one, with the LLVM IR as its only `asm`.

    If it `imports`, it has no variables of its own.
    """
    assert artifact.quick
    source = Intermediate("ptx", artifact.asm["ptx"], artifact.quick.block)
    program = _lower(artifact, source, target, False)
    # A launch that has begun with one build may end with the other, so both must fit it.
    has_own_variables = not set(program.variables) <= set(artifact.quick.variables)
    if has_own_variables or _described(artifact, program, target) != artifact:
        logger.warning("the full build of %s lacks some passes, and may be slow", artifact.entry)
        program = _lower(artifact, source, target, True)
    return dataclasses.replace(
        artifact,
        binary=codegen.build(program.llvm_ir, _machine_for(target), imports_variables=imports),
        packed_asm=pack_asm({"llir": program.llvm_ir}),
        quick=None,
    )


def _described(front_end: Artifact, program: abi.Program, target: Target) -> Artifact:
    """Adds what a launch of the program needs."""
    needs = dataclasses.replace(
        front_end.needs,
        scratch=program.workspace,
        spins=program.spins,
        static_shared=front_end.shared - front_end.needs.dynamic_shared,
        cluster_dims=program.cluster_dims,
        most_cluster=_most_cluster(program, target),
    )
    # PTX may align a tensor map less than the language has, as a GPU's driver would find out.
    placed = zip(front_end.params, program.param_offsets, strict=False)
    params = tuple(dataclasses.replace(param, offset=offset) for param, offset in placed)
    return dataclasses.replace(
        front_end,
        params=params or front_end.params,
        needs=needs,
        mode=target.mode,
        counters=program.counters,
    )


def _most_cluster(program: abi.Program, target: Target) -> int:
    if not target.mode.gpu:
        return 0
    from jitkit.model import gpu_models

    most = gpu_models.find(target.mode.gpu).architecture.blocks_per_cluster
    return min(most, program.most_cluster or most)


def _lower(front_end: Artifact, source: Intermediate, target: Target, quick: bool) -> abi.Program:
    cpu, mode = _machine_for(target), target.mode
    if source.form == "ttir":
        from jitkit.devices.cpu import ttir

        assert source.cuda_to_ptx
        return ttir.lower(source.text, cpu, source.cuda_to_ptx, mode)
    from jitkit.devices.cpu import ptx

    assert source.block
    constants = [symbol.linkage for symbol in front_end.used_constants]
    entry, counters, is_triton = front_end.entry, None, front_end.compiler.startswith("Triton")
    checked = checks.Request(front_end.params, mode.tolerant, is_triton) if mode.checked else None
    if mode.profiled:
        from jitkit.devices.cpu.ptx.counting import KernelCounters

        counters = KernelCounters(source.text, entry)
    program = ptx.lower(
        source.text,
        entry,
        source.block,
        constants,
        cpu,
        checked,
        counters,
        debugged=mode.debugged,
        quick=quick,
    )
    return dataclasses.replace(program, counters=counters.table().to_text() if counters else "")
