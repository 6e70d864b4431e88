"""Rewrites NVRTC's errors and warnings in terms of the user's own files and lines."""

import itertools
import logging
import re
from collections.abc import Collection

from jitkit.errors import CompileError
from jitkit.languages.cuda import nvrtc, toolkit
from jitkit.languages.cuda.program import Program
from jitkit.languages.cuda.text import only_code
from jitkit.support.log import logger

PRELUDE_LABEL = "jitkit-prelude.cu"
NAME_EXPRESSIONS = "__nv_name_map"  # NVRTC reports errors in name expressions under this file.

_DIAGNOSTIC = re.compile(
    r"^(?P<file>\S.*)\(\d+\): (?P<kind>warning|remark).*(?:\n(?: .*)?$|\n.*\(\d+\): note.*)*", re.M
)


def error_places(log: str) -> list[str]:
    """The file and line of each error of the front end's."""
    return re.findall(r"^(.*\(\d+\)): (?:catastrophic )?error", log, re.MULTILINE)


def errors_of_libraries(log: str) -> str:
    """The top of a log, as far as its errors are in NVIDIA's headers and in no instantiation."""
    parts = re.split(r"^(?=.*\(\d+\): (?:catastrophic )?error)", log, flags=re.MULTILINE)
    found = list(
        itertools.takewhile(
            lambda part: toolkit.is_library(part) and "detected during" not in part, parts[1:]
        )
    )
    return parts[0] + "".join(found) if found else ""


def blames_a_name(log: str) -> bool:
    """Whether any error is in a name expression."""
    return any(NAME_EXPRESSIONS in place for place in error_places(log))


def explain(program: Program, log: str) -> str:
    """The message for a compile that failed."""
    places = error_places(log)
    if places and NAME_EXPRESSIONS in places[0]:
        return _explain_entry(program, log)
    # Errors in the name expressions are only noise once the source itself has failed.
    log = re.split(rf"^{NAME_EXPRESSIONS}", log, flags=re.MULTILINE)[0]
    log = re.sub(r"^\d+ (?:catastrophic )?errors? detected.*", "", log, flags=re.M | re.S)
    log = re.sub(r"^ptxas +(?:info|\.) .*\n?", "", log, flags=re.MULTILINE).strip()
    log = _DIAGNOSTIC.sub(lambda found: "" if _is_of_library(found["file"]) else found[0], log)
    log = re.sub(r"\n{3,}", "\n\n", log).strip()
    if "open source file" in log:
        kit = toolkit.find()
        curand = ["nvidia-curand" + "-cu12" * (kit.major == 12)] if "curand" in log else []
        missing = " ".join([*kit.missing, *curand])
        log += "\nAdd its folder to include_dirs=."
        log += f" If it is one of NVIDIA's, run: pip install {missing}" * bool(missing)
    if "too much shared data" in log:
        log += "\nFor less static shared memory, use extern __shared__ with shared=."
    if "too much global constant data" in log:
        log += "\nFor less constant memory, pass large tables as tensors."
    if (arch := nvrtc.architecture(program.target)).is_substitute:
        log += (
            f"\nThis NVRTC is older than {program.target.name}, so it built for {arch.name}. For "
            "instructions that this lacks, install a newer NVRTC."
        )
    return f"NVRTC could not compile it for {program.target.name}.\n{program.locate(log)}"


def _is_of_library(file: str) -> bool:
    return toolkit.is_library(file) or toolkit.is_of_torch(file)


def _explain_entry(program: Program, log: str) -> str:
    code = re.sub(r"__\w+__\s*\([^)]*\)", "", only_code(program.source.text))
    defined = re.findall(r"__global__[^(;]*?(\w+)\s*\(", code)
    complaint = re.findall(r"error: (.*)", log)[0]
    # An error in a reflection query would mean nothing to the user.
    detail = "" if "_jk_" in complaint else f" ({complaint})"
    if program.name in defined:
        advice = (
            "If it is a template, give each argument through template= or in the name; "
            "if it is in a namespace, give its full name; it cannot be overloaded."
        )
    else:
        advice = f"It defines: {', '.join(defined) or 'none'}. Pass the one to launch as name=."
    origin = program.source.path or f"{program.source.origin.file}:{program.source.origin.line}"
    return f"the source ({origin}) has no __global__ function '{program.entry}'{detail}. {advice}"


def report_warnings(program: Program, log: str, library_headers: Collection[str]) -> None:
    """Logs the warnings about the user's own lines as warnings, and the rest as INFO."""
    # Only the preprocessor knows whether a #define was skipped by an #ifndef.
    for place, name in re.findall(
        r'^(.*\(\d+\)): warning.*redefinition of macro "(\w+)"', log, re.M
    ):
        if name in program.macros:
            raise CompileError(
                f"{program.locate(place)}: '{name}' is set through defines=, and this redefines "
                f"it. Remove this, or put it under #ifndef {name}."
            )
    foreign_files = {PRELUDE_LABEL, NAME_EXPRESSIONS, *library_headers}
    for found in _DIAGNOSTIC.finditer(log):
        message = program.locate(re.sub(r"^(/.*?)\((\d+)\):", r"\1:\2:", found[0].rstrip()))
        summary = message.partition("\n")[0]
        is_new = summary not in program.options.shown_warnings
        program.options.shown_warnings.add(summary)
        is_shown = is_new and found["kind"] == "warning" and found["file"] not in foreign_files
        logger.log(logging.WARNING if is_shown else logging.INFO, "%s", message)
    for line in re.findall(r"^ptxas .*\bwarning\b.*", log, re.MULTILINE):
        logger.info("%s", line)
