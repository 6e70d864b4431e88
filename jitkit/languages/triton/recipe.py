"""One variant of a Triton kernel: its cache key, and how to build its artifact."""

import dataclasses
import functools
import hashlib
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from jitkit.errors import ArgumentError, CompileError, Error, UnsupportedError
from jitkit.languages import Built, digest
from jitkit.languages.triton import internals
from jitkit.languages.triton.internals import compiler, knobs, nvidia
from jitkit.languages.triton.rules import Binding
from jitkit.languages.triton.scope import Scope
from jitkit.languages.triton.text import split_lines
from jitkit.launcher.captures import Captures
from jitkit.model.artifact import Artifact, Encoding, Intermediate, Needs, Param, lay_out, pack_asm
from jitkit.model.call import Kind
from jitkit.model.slots import Slot
from jitkit.model.target import Target
from jitkit.support.log import logger

SCRATCH = tuple(
    Param("*i8", Encoding.DEVICE_FILLED, 8, 8, name=name)
    for name in ("global_scratch", "profile_scratch")
)

# These options change nothing on the CPU, unless the kernel reads its number of warps or threads.
_GPU_OPTIONS = ("num_warps", "num_stages", "num_ctas", "maxnreg")
_READS_OPTIONS = re.compile(r"\b(?:num_(?:warps|threads)|builder\.options)\b")
_DOT = re.compile("dot")
_target_digest = functools.cache(digest)


class TritonRecipe:
    roots: Sequence[Path] = ()

    def __init__(
        self,
        function: Any,
        binding: Binding,
        options: dict[str, Any],
        target: Target,
        captures: Captures,
        locate: Callable[[str], str],
    ) -> None:
        self._function, self._binding, self.target = function, binding, target
        self.locate = locate
        self._scope = Scope(captures, function)
        describe = self._scope.describe
        source = [describe(function), {name: describe(v) for name, v in binding.constexprs.items()}]
        variant = binding.specialisation
        constexprs = [describe(value) for value in variant.constexprs.values()]
        knobs.guard(captures, has_dot=self._scope.mentions(_DOT))
        try:
            self._options, settings = compiler.configure(target, function, options)
        except Error:
            raise
        except (AssertionError, TypeError, ValueError) as error:
            raise ArgumentError(f"Triton refuses the options {options}: {error}") from None
        has_gpu_options = not options.keys().isdisjoint(_GPU_OPTIONS)
        if target.backend == "cpu" and has_gpu_options and not self._scope.mentions(_READS_OPTIONS):
            options = {name: value for name, value in options.items() if name not in _GPU_OPTIONS}
            self._options, settings = compiler.configure(target, function, options)
        self.facts = _facts(variant) | {k: repr(v) for k, v in options.items()}
        self.facts["target"] = target.name
        libdevice = libdevice_version() if target.backend == "cpu" else None
        self.source_key = _hashed(_target_digest(target), settings, source, libdevice)
        types = [variant.signature, variant.attributes, [*variant.constexprs]]
        # Whether a descriptor rounds to TF32 decides its tensor map's element type.
        rounding = [a.items[-1].value for _, a in binding.passed if a.kind == Kind.DESCRIPTOR]
        # The binary's debug information holds line numbers.
        lines = [internals.first_line(each) for each in self._scope.functions]
        self.key = _hashed(self.source_key, types, constexprs, rounding, lines)

    @property
    def has_assertions(self) -> bool:
        return self._scope.mentions(compiler.ASSERTION)

    def slots(self, artifact: Artifact) -> tuple[Slot, ...]:
        return self._binding.slots(artifact.params)

    def build(self) -> Built:
        compiled = self._run_compiler()
        stages = compiled.stages
        artifact = Artifact(
            compiled.metadata.get("name") or self._function.__name__,
            b"",
            self._params(compiled),
            Needs(threads=1, cooperative=compiled.metadata["launch_cooperative_grid"]),
            pack_asm({stage: text for stage, text in stages.items() if isinstance(text, str)}),
            compiler=f"Triton {internals.VERSION}",
        )
        if self.target.backend == "cpu":
            return Built(artifact, (), Intermediate("ttir", compiled.ttir, cuda_to_ptx=to_ptx))
        return Built(_for_gpu(artifact, compiled, self.target))

    def _run_compiler(self) -> compiler.Compiled:
        try:
            return compiler.run_compiler(
                self._function,
                self._binding.specialisation,
                self.target,
                self._options,
                self._scope.for_compiler,
                lambda warning: logger.warning("%s", self.locate(warning)),
            )
        except Error:
            raise
        except Exception as error:  # Triton raises errors of many types.
            raise CompileError(self.locate(self._explain(error))) from error

    def _explain(self, error: Exception) -> str:
        lines = [f"Triton could not compile it for {self.target.name}."]
        functions = {function.src: function for function in self._scope.functions}
        for source, line, message in compiler.error_chain(error):
            if source and source in functions:
                place = internals.position(functions[source], line)
                lines.append(f"{place}: {split_lines(source)[line - 1].strip()}")
            lines += [f"  {message}"] * bool(message)
        if len(lines) == 2:
            lines.insert(1, f"{internals.position(self._function, 1)}:")
        return "\n".join(lines)

    def _params(self, compiled: compiler.Compiled) -> tuple[Param, ...]:
        from jitkit.model import mlir

        params = list(self._binding.params(functools.partial(nvidia.tensor_map, compiled.metadata)))
        written = mlir.written_arguments(compiled.ttir)
        if len(written) != len(params):  # A descriptor is still one parameter in this IR.
            written = [p.encoding in (Encoding.POINTER, Encoding.DEVICE_FILLED) for p in params]
        params = [dataclasses.replace(p, written=w) for p, w in zip(params, written, strict=True)]
        return lay_out([*params, *(() if self.target.backend == "cpu" else SCRATCH)])


def _hashed(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()


def _facts(variant: compiler.Specialisation) -> dict[str, str]:
    notes = [[] if kind == "constexpr" else [str(kind)] for kind in variant.signature.values()]
    for path, value in variant.constexprs.items():
        notes[path[0]].append(repr(value))
    for (index, *inner), text in variant.attributes.items():
        if "D" in text:
            notes[index].append(f"{inner} divisible by 16" if inner else "divisible by 16")
    return dict(zip(variant.signature, map(" ".join, notes), strict=True))


def gpu_needs(metadata: Mapping[str, Any]) -> Needs:
    """What Triton's launcher reads from a compiled kernel's metadata."""
    maps = metadata.get("tensordesc_meta") or ()
    if metadata.get("profile_scratch_size") or any(each["fp4_padded"] for each in maps):
        raise UnsupportedError(
            "instrumented kernels and padded fp4 descriptors need Triton's own launcher."
        )
    return Needs(
        threads=metadata["num_warps"] * metadata["target"].warp_size,
        dynamic_shared=metadata["shared"],
        cluster=metadata["num_ctas"] if metadata["num_ctas"] > 1 else 0,
        cooperative=metadata["launch_cooperative_grid"],
        dependent_launch=metadata.get("launch_pdl", False),
        scratch=metadata.get("global_scratch_size") or 0,
    )


def _for_gpu(artifact: Artifact, compiled: compiler.Compiled, target: Target) -> Artifact:
    metadata, stages = compiled.metadata, compiled.stages
    artifact = dataclasses.replace(artifact, needs=gpu_needs(metadata), shared=metadata["shared"])
    if "hsaco" in stages:
        registers = int(re.findall(r"\.vgpr_count:\s*(\d+)", stages["amdgcn"])[0])
        return dataclasses.replace(artifact, binary=stages["hsaco"], registers=registers)
    used, spills = nvidia.registers_and_spills(stages["cubin"])
    return dataclasses.replace(
        artifact,
        binary=stages["cubin"],
        registers=used,
        spills=spills,
        tensor_memory=metadata.get("tmem_size") or 0,
        cuda_major=nvidia.cuda_major(target.capability),
    )


def libdevice_version() -> object:
    from jitkit.languages.cuda import toolkit

    return toolkit.find().versions


def to_ptx(source: str) -> str:
    from jitkit.languages.cuda import nvrtc

    output = nvrtc.run(source, "compute_80", ["-rdc=true"])
    if not output.succeeded:
        raise CompileError(output.log)
    return output.ptx
