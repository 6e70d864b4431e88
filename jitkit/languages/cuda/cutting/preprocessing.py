"""Has NVRTC preprocess a file, so that the result depends on the target's own macros."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from jitkit.languages.cuda import nvrtc, runs, toolkit
from jitkit.languages.cuda.cutting import libraries, stand_ins, wanted
from jitkit.languages.cuda.diagnostics import PRELUDE_LABEL
from jitkit.languages.cuda.program import Program

_START = f"""#line 1 "{PRELUDE_LABEL}"
#include <jitkit/nvcc.h>
#include <jitkit/math_macros>
#include <jitkit/dependent_launch>
"""
_RAW_STRING = re.compile(r'R"([^\s()\\]{0,16})\(.*?\)\1"', re.DOTALL)
# A pragma about host code could end up before another declaration than the one it was meant for.
_NEEDLESS_PRAGMAS = "once|nv_hdrstop|nv_exec_check_disable|hd_warning_disable|GCC|clang"
_NEEDLESS_DIRECTIVE = re.compile(rf"#[ \t]*pragma (?:{_NEEDLESS_PRAGMAS})\b.*")
_NEEDLESS_OPERATOR = re.compile(rf'_Pragma\s*\(\s*"(?:{_NEEDLESS_PRAGMAS})\b.*?(?<!\\)"\s*\)')

Wanted = Mapping[str, Sequence[str]]
"""The headers to include through each of `wanted.CHOOSERS`."""


def own_folders(roots: Sequence[Path]) -> list[Path]:
    """Leaves out the folders of CUDA and torch, which builds written for nvcc often name."""
    marks = ("cuda_runtime_api.h", "cuda/std/version", "ATen/ATen.h", "torch/all.h")
    return [root for root in roots if not any((root / name).is_file() for name in marks)]


class Preprocessor:
    """A result's `preprocessed` text lacks NVRTC's built-in header, which each compile adds."""

    def __init__(
        self,
        source: str,
        arch: str,
        flags: Sequence[str],
        roots: Sequence[Path],
        chosen: Wanted,
        replacements: Mapping[Path, bytes],
    ) -> None:
        """It serves the source and its parts."""
        own = own_folders(roots)
        found = stand_ins.StandIns(own, [name for names in chosen.values() for name in names])
        for slot in wanted.CHOOSERS:
            found.texts[slot] = "".join(f"#include <{name}>\n" for name in chosen.get(slot, ()))
            found.follow(found.texts[slot])
        found.follow(source)
        if any(name.endswith("/cuda.h") for name in chosen.get("jitkit/wanted/driver", ())):
            flags = [*flags, "-D_JK_OWN_TENSOR_MAP"]
        # The compile warns of the unknown pragmas that remain.
        self._flags = [*flags, "-diag-suppress=161"]
        self._arch = arch.replace("sm", "compute")  # Both have the same macros.
        self._folders, self._replacements = [*own, toolkit.OWN_HEADERS], replacements
        self.stand_ins = found

    def run(self, source: str) -> nvrtc.Output:
        found = self.stand_ins
        while True:
            output = self._nvrtc(_START + source, "text")
            # A macro may give the name of a header, and a library may include one of the host's.
            missing = runs.MISSING_HEADER.search(output.log)
            if not missing or missing[1] in found.texts:
                break
            found.add(missing[1])
            if missing[1] not in found.texts:
                break
        return _tidied(output)

    def macros(self, source: str) -> str:
        """The `#define` lines in force after a source that has run. For "", NVRTC's own."""
        output = self._nvrtc(source and _START + source, "macros")
        return output.preprocessed if output.succeeded else ""

    def resume(self, macros: str, rest: str) -> nvrtc.Output:
        return _tidied(self._nvrtc(f"{macros}\n{rest}", "text"))

    def _nvrtc(self, source: str, result: nvrtc.Preprocessing) -> nvrtc.Output:
        return runs.run(
            *(source, self._arch, self._flags, self._folders),
            replacements=self._replacements,
            stand_ins=self.stand_ins.texts,
            only_preprocess=result,
        )


def _tidied(output: nvrtc.Output) -> nvrtc.Output:
    text = output.preprocessed
    start = re.search(
        rf'#line \d+ "(?:{re.escape(PRELUDE_LABEL)}|{re.escape(Program.label)})"', text
    )
    text = text[start.start() if start else 0 :].partition("#pragma nv_hdrstop")[0]
    text = _NEEDLESS_OPERATOR.sub("", _NEEDLESS_DIRECTIVE.sub("", text))
    return replace(output, preprocessed=libraries.with_host_types(text))


def with_raw_strings(text: str, originals: Sequence[str]) -> str:
    """Mends raw strings, whose line ends NVRTC's preprocessor writes as a backslash and an n."""
    if 'R"' not in text:
        return text
    mended = {}
    for original in originals:
        for found in _RAW_STRING.finditer(original):
            if "\n" in found[0]:
                # Each line is a literal of its own, so that the whole stays on one line.
                joint = f'){found[1]}" "\\n" R"{found[1]}('
                mended[found[0].replace("\n", "\\n")] = found[0].replace("\n", joint)
    return _RAW_STRING.sub(lambda found: mended.get(found[0], found[0]), text)
