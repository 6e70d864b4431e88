"""Compiles the device half of a source that was written for nvcc."""

import functools
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from jitkit import _native
from jitkit.languages.cuda import breakpoints, diagnostics, headers, nvrtc, reflection, runs, whole
from jitkit.languages.cuda.cutting import edits, half, libraries, preprocessing, resuming, splitting
from jitkit.languages.cuda.cutting.selection import Rules
from jitkit.languages.cuda.instantiations import Instantiation
from jitkit.languages.cuda.precompiling import openings
from jitkit.languages.cuda.precompiling.starts import Divider
from jitkit.languages.cuda.program import Program
from jitkit.languages.cuda.text import only_code

_PREPROCESSOR_FLAG = re.compile(r"-[DU].|--?(?:define-macro|undefine-macro|pre-include|include)\b")
_HOST_CALL = re.compile(
    rf"^(.*\(\d+\)): warning \S+: (.*?)(?: \(declared at .*?\))? was declared deprecated "
    rf'\("{edits.HOST_MARK}"\)\n(?: .*\n)*',
    re.MULTILINE,
)
_UNDEFINED = re.compile(
    r"(?:^\.extern \.func\s*(?:\([^)]*\))?\s*|Unresolved extern function ')(_Z\w+)", re.M
)


class Compiler(whole.Compiler):
    cuts = True

    def __init__(self, program: Program, *, lenient: bool = False) -> None:
        super().__init__(program)
        self._rules = Rules(lenient, whole_file=not program.options.instantiation)
        self._preprocessed: dict[str, nvrtc.Output] = {}
        self._half: half.Half | None = None

    @property
    def own_code(self) -> str:
        parts = libraries.regions(self.source)
        return "".join(text[: text.find("\n") + 1] if file else text for file, text in parts)

    @property
    def left_out_a_name(self) -> bool:
        """Whether the kernel may use a function or a variable that has no annotation."""
        return self._half is not None and bool(self._half.selection.host_names())

    @property
    def has_host_functions(self) -> bool:
        selection = self._half and self._half.selection
        return not selection or any(
            each.parameters and each.body and not selection.is_for_device(each)
            for each in selection.file.declarations
        )

    def start(self) -> nvrtc.Output:
        program = self.program
        wanted = program.options.instantiation or Instantiation(program.with_host_integers[0])
        return self._compile([wanted], lambda _: self._with_detail(self._first_expressions()))

    def check(self, instantiations: Sequence[Instantiation]) -> None:
        """Raises unless the front end accepts all of these kernels."""

        def front_end(expressions: Sequence[str]) -> nvrtc.Output:
            output = self.ask(expressions, ["--fdevice-syntax-only"])
            # Only the PTX shows whether a call to a host function is ever made.
            return self.ask(expressions, []) if edits.HOST_MARK in output.log else output

        self._compile(instantiations, front_end)

    def run(self, expressions: Sequence[str]) -> nvrtc.Output:
        return self._accepted(self._with_detail(expressions))

    def _with_detail(self, expressions: Sequence[str]) -> nvrtc.Output:
        return self._nvrtc(self.architecture.name, self._detail(), expressions)

    def _compile(
        self,
        instantiations: Sequence[Instantiation],
        run_nvrtc: Callable[[Sequence[str]], nvrtc.Output],
    ) -> nvrtc.Output:
        rules: Rules | None = self._rules
        failures = []
        while rules:
            self._half = cut = half.cut(self._preprocess, instantiations, rules)
            prelude = reflection.PRELUDE + breakpoints.prelude(self.program.target)
            self.source = f'#line 1 "{diagnostics.PRELUDE_LABEL}"\n{prelude}{cut.text}\n'
            self.entry = cut.expressions[0]
            output = _without_host_calls(run_nvrtc(cut.expressions))
            if output.succeeded:
                read = cut.preprocessed
                return replace(output, log=read.log + output.log, headers=read.headers)
            failures.append(replace(output, log=half.advice(cut, output.log) + output.log))
            rules = half.stricter(cut, output.log)
        # If leaving out a declaration has only made its name undefined, its own error says more.
        excluded = "|".join(name for each in cut.selection.rules.excluded for name in each.names)
        misses_one = re.search(
            rf'error: .*(?:\b(?:{excluded})"|_JkHost|incomplete)', failures[-1].log
        )
        return self._accepted(failures[0] if misses_one else failures[-1])

    def _preprocess(self, chosen: Mapping[str, Sequence[str]]) -> nvrtc.Output:
        if (key := repr(chosen)) in self._preprocessed:
            return self._preprocessed[key]
        program, own = self.program, self.own_headers
        taken = {*program.constexprs, *program.macros}
        implicit = headers.implicit_declarations(only_code(program.source.text), taken)
        first_lines = [
            f'#line 1 "{diagnostics.PRELUDE_LABEL}"',
            *(f"#include <{header}>" for header in program.headers),
            *(line for line in implicit if line.startswith("#")),
        ]
        declarations, text = program.with_host_integers[1], program.source.text
        source = "\n".join([*first_lines, *declarations, f'#line 1 "{program.label}"', text, ""])
        opening = openings.find(text, program.roots, with_all_includes=True)

        def run() -> nvrtc.Output:
            arguments = source, self.architecture.name, program.options.flags, program.roots
            preprocessor = preprocessing.Preprocessor(*arguments, chosen, own.corrected)
            if opening:
                stand_ins = "".join(preprocessor.stand_ins.texts.values())
                divider = Divider(program, opening, first_lines, declarations, stand_ins)
                if output := resuming.preprocess(preprocessor, divider):
                    return output
            return preprocessor.run(source)

        output = self._accepted(own.run(run))
        originals = (program.source.text, *own.texts.values())
        text = preprocessing.with_raw_strings(output.preprocessed, originals)
        return self._preprocessed.setdefault(key, replace(output, preprocessed=text))

    def _nvrtc(self, arch: str, flags: Sequence[str], expressions: Sequence[str]) -> nvrtc.Output:
        own = (flag for flag in self._own_flags(flags) if not _PREPROCESSOR_FLAG.match(flag))
        flags = [*flags, "-diag-suppress=177", *own]  # What is unused here may be used elsewhere.
        find = functools.partial(splitting.find_shortcut, self.source, self.program.label, flags)
        return runs.run(self.source, arch, flags, (), expressions, stand_ins={}, find_shortcut=find)


def _without_host_calls(output: nvrtc.Output) -> nvrtc.Output:
    """As under nvcc, a call to a host function is an error only in code that a kernel runs."""
    calls = _HOST_CALL.findall(output.log)
    undefined = dict.fromkeys(_UNDEFINED.findall(output.ptx + output.log))
    if not undefined:
        return replace(output, log=_HOST_CALL.sub("", output.log))
    lines = [f"{place}: error: device code calls the host's {called}" for place, called in calls]
    names = ", ".join(map(_native.demangle, undefined))
    lines.append(f"The device has no definition of {names}. Define it here, as __device__.")
    return nvrtc.Output(False, "\n".join(lines))
