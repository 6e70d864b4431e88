"""Compiles a CUDA C program into an artifact."""

import contextlib
import hashlib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from jitkit.errors import CompileError
from jitkit.languages import Built, sources
from jitkit.languages.cuda import (
    diagnostics,
    includes,
    nvrtc,
    parameter_names,
    reflection,
    resources,
    toolkit,
    variables,
    whole,
)
from jitkit.languages.cuda.own_headers import refuse_misuse
from jitkit.languages.cuda.program import Program
from jitkit.languages.cuda.text import surely_launches
from jitkit.model import debugging
from jitkit.model.artifact import Artifact, Encoding, Intermediate, Needs, pack_asm


def build(program: Program) -> Built:
    refuse_misuse(program, program.source.text, program.label)
    compiler, output = _start(program)
    own_headers = compiler.own_headers.texts
    library_headers = [
        each for each in output.headers if toolkit.is_library(each) or Path(each) not in own_headers
    ]
    diagnostics.report_warnings(program, output.log, library_headers)

    entry = output.lowered[compiler.entry]
    # For a simulated GPU, ptxas has already judged the kernel.
    if program.target.mode.checked and not program.target.architecture:
        resources.check_portable(output.ptx, entry)

    def mangle(expressions: Sequence[str]) -> list[str]:
        is_known = all(each in output.lowered for each in expressions)
        lowered = output.lowered if is_known else compiler.run(expressions).lowered
        return [lowered[each] for each in expressions]

    count, max_threads = resources.read_entry(output.ptx, entry)
    params = reflection.params(mangle(reflection.param_queries(compiler.entry, count)))
    own_code = compiler.own_code
    names = parameter_names.find([own_code, *own_headers.values()], program.name, count)
    params = tuple(replace(param, name=name) for param, name in zip(params, names, strict=True))
    if any(param.encoding == Encoding.RECORD for param in params):
        from jitkit.languages.cuda import structs

        params = structs.describe(params, compiler.entry, output.ptx, entry, compiler.ask)
    symbols, has_variables = variables.find(output.ptx, mangle)
    is_for_cpu = program.target.backend == "cpu"
    report, cubin = ("", b"") if is_for_cpu else (output.log, output.cubin)
    registers, shared = resources.usage(report, output.ptx, entry)
    needs_ptx = compiler.architecture.needs_ptx
    printable_source = sources.encode(own_code).decode(errors="replace")
    stages = {"cuda": printable_source, "ptx": output.ptx}
    if program.target.mode.debugged and is_for_cpu:
        from jitkit.languages.cuda import variable_types

        stages[debugging.TYPES] = variable_types.describe(compiler, output.ptx)
    major, minor = nvrtc.version()
    artifact = Artifact(
        entry,
        output.ptx.encode() if needs_ptx else cubin,
        params,
        Needs(
            max_threads=max_threads,
            dependent_launch=program.launch_pdl,
            has_variables=has_variables,
        ),
        pack_asm(stages),
        registers=None if needs_ptx else registers,
        spills=None if needs_ptx else resources.spills(report, entry),
        shared=shared,
        constants=symbols,
        headers=hashlib.sha256(sources.encode("\0".join(own_headers.values()))).hexdigest(),
        compiler=f"NVRTC {major}.{minor}",
        cuda_major=major,
    )
    checked = own_headers | compiler.own_headers.of_torch
    files = includes.dependencies(output.headers, program.source.text, checked, program.roots)
    intermediate = Intermediate("ptx", output.ptx, program.block) if is_for_cpu else None
    return Built(artifact, files, intermediate, is_part_of_source=compiler.cuts)


def _start(program: Program) -> tuple[whole.Compiler, nvrtc.Output]:
    """Tries the source as it is, then its device half by nvcc's rules, and then by NVRTC's.

    The first costs the least. If all fail, the error is the one that host code did not cause.
    """
    as_it_is, failure = whole.Compiler(program), None
    if not program.options.instantiation and not surely_launches(program.source.text):
        try:
            return as_it_is, as_it_is.start()
        except CompileError as error:
            if not as_it_is.rejection:
                raise
            failure = error
    from jitkit.languages.cuda.cutting.compiler import Compiler

    cut = Compiler(program)
    try:
        return cut, cut.start()
    except CompileError as error:
        if cut.left_out_a_name and not program.options.instantiation:
            lenient = Compiler(program, lenient=True)
            with contextlib.suppress(CompileError):
                return lenient, lenient.start()
            cut.rejection += lenient.rejection
        if not failure:
            raise
        places = diagnostics.error_places(as_it_is.rejection)
        has_same_cause = {*places} <= {*diagnostics.error_places(cut.rejection)}
        if not cut.rejection or (places and has_same_cause):
            raise failure from None
        if not places or cut.has_host_functions or "catastrophic" in as_it_is.rejection:
            raise
        # Text that is no C++ at all may have been taken for host code.
        raise CompileError(f"{error}\nBefore any code was left out, {failure}") from None
