"""Compiles a source as it is, which suits one that has no host code."""

import json
import re
from collections.abc import Mapping, Sequence

from jitkit.errors import CompileError
from jitkit.languages import File, steps
from jitkit.languages.cuda import (
    breakpoints,
    diagnostics,
    headers,
    neighbours,
    nvrtc,
    reflection,
    runs,
)
from jitkit.languages.cuda.own_headers import OwnHeaders
from jitkit.languages.cuda.precompiling import openings
from jitkit.languages.cuda.program import Program
from jitkit.languages.cuda.text import only_code


class Compiler:
    cuts = False

    def __init__(self, program: Program) -> None:
        self.program = program
        self.architecture = nvrtc.architecture(program.target)
        self.own_headers = OwnHeaders(program)
        self.source, self.entry = "", program.entry
        """The text that NVRTC compiles and the kernel's name in it, once `start` has returned."""
        self.rejection = ""
        """NVRTC's log of the latest compile that failed."""

    @property
    def own_code(self) -> str:
        """The source, with only the line markers of any of NVIDIA's headers that it holds."""
        return self.source

    def start(self) -> nvrtc.Output:
        """Compiles the kernel, or raises."""
        program = self.program
        code = only_code(program.source.text)
        lines = [
            *self._first_lines(),
            *headers.implicit_declarations(code, {*program.constexprs, *program.macros}),
            *program.declarations,
            f'#line 1 "{program.label}"',
            program.source.text,
        ]
        self.source = "\n".join(lines) + "\n"
        kernels = neighbours.in_code(code)
        is_only_kernel = code.count("__global__") == 1 and re.search(
            rf"\b{program.name}\s*\(", code
        )
        if self.entry not in kernels and "<" not in self.entry and not is_only_kernel:
            kernels = self._kernels_built_before()
        if self.entry in kernels:
            output = self._attempt(queries(kernels))
            if not diagnostics.blames_a_name(output.log):
                return self._accepted(output)
        return self.run(self._first_expressions())

    def run(self, expressions: Sequence[str]) -> nvrtc.Output:
        """Compiles the source again, to mangle more names."""
        return self._accepted(self._attempt(expressions))

    def ask(self, expressions: Sequence[str], flags: Sequence[str]) -> nvrtc.Output:
        """Compiles the source again, only to PTX, to learn about its types. It may fail."""
        return self._nvrtc(self.architecture.name.replace("sm", "compute"), flags, expressions)

    def _first_expressions(self) -> list[str]:
        return queries({self.entry: neighbours.USUAL_PARAMS})

    def _first_lines(self) -> list[str]:
        return [
            f'#line 1 "{diagnostics.PRELUDE_LABEL}"',
            reflection.PRELUDE + breakpoints.prelude(self.program.target),
            *(f"#include <{header}>" for header in self.program.headers),
        ]

    def _attempt(self, expressions: Sequence[str]) -> nvrtc.Output:
        arch, flags = self.architecture.name, self._detail()
        return self.own_headers.run(lambda: self._nvrtc(arch, flags, expressions))

    def _kernels_built_before(self) -> dict[str, int]:
        """Those in the PTX of the first kernel that was compiled, unless that is this one."""
        roots = self.program.roots

        def compile_this() -> tuple[bytes, Sequence[File] | None]:
            output = self._attempt(self._first_expressions())
            found = json.dumps([self.entry, neighbours.in_ptx(output.ptx)]).encode()
            files = runs.files_read(output.headers, self.source, roots)
            return found, files if output.succeeded else None

        flags = [*self._detail(), *self.program.options.flags]
        key = runs.key_of(self.source, self.architecture.name, flags, roots, "kernels")
        first, kernels = json.loads(steps.keeper.result(key, roots, compile_this))
        return {} if first == self.entry else dict(kernels)

    def _detail(self) -> list[str]:
        """A GPU that the CPU stands in for gets the CPU's flags, so that they share a compile."""
        target = self.program.target
        lines = ["-lineinfo"] if target.backend == "cpu" or target.mode.gpu else []
        return lines + ["--ptxas-options=-v"] * (target.backend != "cpu" or bool(target.mode.gpu))

    def _own_flags(self, ours: Sequence[str]) -> list[str]:
        """The kernel's flags, without the one that would drop the types that our -G asks for."""
        return [
            each for each in self.program.options.flags if not ("-G" in ours and "-dopt" in each)
        ]

    def _nvrtc(self, arch: str, flags: Sequence[str], expressions: Sequence[str]) -> nvrtc.Output:
        program, corrected = self.program, self.own_headers.corrected
        flags = [*flags, *self._own_flags(flags)]

        def find_shortcut() -> nvrtc.Shortcut | None:
            # `variable_types` compiles an edited copy of the source.
            is_unedited = self.source.endswith(f"{program.source.text}\n")
            if not (is_unedited and (opening := openings.find(program.source.text, program.roots))):
                return None
            from jitkit.languages.cuda.precompiling import whole_sources

            return whole_sources.find_shortcut(program, opening, self._first_lines(), arch, flags)

        arguments = self.source, arch, flags, program.roots, expressions, corrected
        return runs.run(*arguments, find_shortcut=find_shortcut)

    def _accepted(self, output: nvrtc.Output) -> nvrtc.Output:
        if not output.succeeded:
            self.rejection = output.log
            raise CompileError(diagnostics.explain(self.program, output.log))
        return output


def queries(kernels: Mapping[str, int]) -> list[str]:
    """The name expressions for some kernels, and for as many parameters of each as are given."""
    return [
        expression
        for entry, count in kernels.items()
        for expression in (entry, *reflection.param_queries(entry, count))
    ]
