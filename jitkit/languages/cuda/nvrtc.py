"""Calls NVRTC, and picks the architecture that it compiles a target for."""

import os
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

from cuda.bindings import nvrtc

from jitkit.errors import CompileError, UnsupportedError
from jitkit.languages import sources
from jitkit.languages.cuda import toolkit
from jitkit.languages.cuda.headers import STAND_INS
from jitkit.languages.cuda.overlay import overlay
from jitkit.model.target import Target
from jitkit.support.memory_files import memory_file

# NVRTC looks for includes beside the program's name, which must not mean the working directory.
PROGRAM = b"/dev/null/kernel.cu"
_LABEL = re.compile(r'\n#line 1 "([\w.-]+)"(?=\n)')
_FILE = re.compile(r'(\.file\s+\d+ ")[^"\n]*/([\w.-]+)(?=")')


@dataclass(frozen=True)
class Output:
    succeeded: bool
    log: str
    ptx: str = ""
    cubin: bytes = b""
    lowered: dict[str, str] = field(default_factory=dict)
    """The mangled name of each name expression."""
    headers: Sequence[str] = ()
    """The path of each header that was read, or the name of its stand-in."""
    unreplaced: Sequence[Path] = ()
    """The headers that had a replacement, but were reached by a path that bypasses it."""
    preprocessed: str = ""


Preprocessing = Literal["text", "macros"]
"""What to get in the place of code: the text, or the macros that are in force at its end."""

Shortcut = Callable[[Sequence[str], Mapping[str, str], Sequence[str]], Output | None]
"""Given the flags, stand-ins and expressions, gets a compile's output faster, or returns None."""


@dataclass(frozen=True)
class Architecture:
    name: str
    """The name as NVRTC's -arch option takes it."""
    is_substitute: bool = False
    """Whether this older architecture replaces one that NVRTC does not know."""
    needs_ptx: bool = False
    """Whether the driver must compile the PTX, because the cubin would not run on the GPU."""


def version() -> tuple[int, int]:
    _, major, minor = nvrtc.nvrtcVersion()
    return major, minor


def architecture(target: Target) -> Architecture:
    if target.backend == "cpu" and not target.architecture:
        return Architecture("compute_80")
    if target.backend == "cpu":
        # ptxas must judge the kernel for that GPU anyway, and can do so in the same compile.
        name = architecture(Target("cuda", target.architecture)).name
        return Architecture(name.replace("sm", "compute") if target.mode.debugged else name)
    known, wanted = nvrtc.nvrtcGetSupportedArchs()[1], target.capability
    is_portable = target.name.startswith("compute_")
    if wanted in known and target.is_family:
        return Architecture(target.name)
    if wanted in known:
        # A cubin runs on one architecture anyway, so it may use all of its instructions.
        return Architecture(f"sm_{wanted}" + "a" * (wanted >= 90 and not is_portable))
    older = [each for each in known if each < wanted]
    if not older:
        raise UnsupportedError(
            f"NVRTC {version()[0]}.{version()[1]} cannot build for {target.name}, only for "
            f"{', '.join(f'sm_{each}' for each in known)}. Install the cu12 extra for an older "
            "NVRTC."
        )
    family = [each for each in older if each // 10 == wanted // 10]
    if is_portable or not family:
        return Architecture(f"sm_{max(older)}", is_substitute=True, needs_ptx=True)
    # A family's first cubin runs on all its members. The suffix adds the instructions they share.
    suffix = "f" * (wanted >= 100 and version() >= (12, 9))
    return Architecture(f"sm_{min(family)}{suffix}", is_substitute=True)


def run(
    source: str,
    arch: str,
    options: Sequence[str],
    include_dirs: Sequence[Path] = (),
    expressions: Sequence[str] = (),
    replacements: Mapping[Path, bytes] = {},
    *,
    stand_ins: Mapping[str, str] | None = None,
    only_preprocess: Preprocessing | None = None,
    shortcut: Shortcut | None = None,
) -> Output:
    """Compiles the source. `replacements` maps headers to the text to use in their place."""
    if stand_ins is None:
        stand_ins = usual_stand_ins(include_dirs)
    flags = [f"-arch={arch}", "-default-device", *options]
    if not any(option.lstrip("-").startswith("std") for option in options):
        flags.append("-std=c++17")
    if version() >= (12, 9):
        flags.append("--no-cache")  # NVRTC's cache starts the driver and hides the headers.
    with overlay(replacements, include_dirs) as prefix:
        flags += [f"-I{prefix}{folder}" for folder in include_dirs]
        flags += [f"-I{folder}" for folder in toolkit.find().include_dirs]
        output = shortcut(flags, stand_ins, expressions) if shortcut else None
        output = output or _run_here(source, flags, stand_ins, expressions, only_preprocess)
    read = output.headers
    if output.succeeded and not read:  # The list always has NVRTC's built-in header.
        raise CompileError("this NVRTC does not list the headers it reads. Install 12.9 or 13.")
    labels = set(_LABEL.findall(f"\n{source}")) if ".file" in output.ptx else set()

    def without_folder(found: re.Match[str]) -> str:
        """Line information would otherwise make the code depend on the working directory."""
        return found[1] + found[2] if found[2] in labels else found[0]

    return replace(
        output,
        log=output.log.replace(prefix, ""),
        ptx=_FILE.sub(without_folder, output.ptx.replace(prefix, "")),
        preprocessed=output.preprocessed.replace(prefix, ""),
        headers=list(dict.fromkeys(line.removeprefix(prefix) for line in read)),
        unreplaced=[path for path in map(Path, read if prefix else ()) if path in replacements],
    )


def usual_stand_ins(include_dirs: Sequence[Path]) -> dict[str, str]:
    return {
        name: text
        for name, text in STAND_INS.items()
        if not any((folder / name).is_file() for folder in include_dirs)
    }


def listed_headers(listing: bytes) -> list[str]:
    lines = (line.lstrip(" ") for line in os.fsdecode(listing).split("\n"))
    return list(filter(None, dict.fromkeys(lines)))


def _run_here(
    source: str,
    flags: Sequence[str],
    stand_ins: Mapping[str, str],
    expressions: Sequence[str],
    only_preprocess: Preprocessing | None,
) -> Output:
    with ExitStack() as stack:
        listing = stack.enter_context(memory_file())
        flags = [*flags, "-Xcudafe=-H", f"-Xcudafe=--error_output={listing}"]
        program, program_file = sources.encode(source), None
        if b"\xff" in program:  # This byte ends a program for NVRTC, but not an included file.
            program_file = stack.enter_context(memory_file(program))
            program = f'#include "{program_file}"\n'.encode()
        if only_preprocess:
            output = _preprocess(program, flags, stand_ins, only_preprocess)
        elif failure := _fails_unnamed(program, flags, stand_ins, expressions):
            output = failure
        else:
            output = _compile(program, flags, stand_ins, expressions)
        read = listed_headers(listing.read_bytes())
    return replace(output, headers=[each for each in read if each != str(program_file)])


def _fails_unnamed(
    source: bytes, flags: Sequence[str], headers: Mapping[str, str], expressions: Sequence[str]
) -> Output | None:
    """Tries without the name expressions first, where an error in the source could crash NVRTC.

    If `a::B` is undefined, NVRTC takes `template <class T> __global__ void k(a::B<T> x)` for a
    variable, and then crashes on the name `k<float>`.
    """
    kernels = (each for each in expressions if "_jk_" not in each)
    names = {name for each in kernels for name in re.findall(r"(\w+)<", each)}
    risky = rf"(?:{'|'.join(names)})\s*\(\s*(?:\w+\s*::\s*)+\w+\s*<"
    if not names or not re.search(risky.encode(), source):
        return None
    output = _compile(source, [*flags, "--fdevice-syntax-only"], headers, ())
    return None if output.succeeded else output


def _preprocess(
    source: bytes, flags: Sequence[str], headers: Mapping[str, str], wanted: Preprocessing
) -> Output:
    """NVRTC has no -E, but its front end has. NVRTC then reports a failure, as it got no code."""
    with memory_file() as result:
        action = "list_macros" if wanted == "macros" else "preprocess"
        flags = [*flags, f"-Xcudafe=--{action}", f"-Xcudafe=--output={result}"]
        log = _compile(source, flags, headers, ()).log
        text = result.read_bytes().decode(errors="surrogateescape")
    has_failed = not text or re.search(r"^(?:\S.*: (?:catastrophic )?error|Error)\b", log, re.M)
    return Output(not has_failed, log.removeprefix("NVRTC_ERROR_COMPILATION"), preprocessed=text)


def _compile(
    source: bytes, flags: Sequence[str], headers: Mapping[str, str], expressions: Sequence[str]
) -> Output:
    texts, names = list(map(os.fsencode, headers.values())), list(map(os.fsencode, headers))
    _, program = nvrtc.nvrtcCreateProgram(source, PROGRAM, len(names), texts, names)

    def fetch(size_of: Callable[..., Any], get: Callable[..., Any]) -> bytes:
        buffer = bytearray(size_of(program)[1])
        if buffer:
            get(program, buffer)
        return bytes(buffer)

    try:
        for expression in expressions:
            nvrtc.nvrtcAddNameExpression(program, expression.encode())
        (result,) = nvrtc.nvrtcCompileProgram(program, len(flags), list(map(os.fsencode, flags)))
        log = decode_text(fetch(nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetProgramLog))
        if result:
            return Output(False, log or result.name)
        return Output(
            True,
            log,
            decode_text(fetch(nvrtc.nvrtcGetPTXSize, nvrtc.nvrtcGetPTX)),
            fetch(nvrtc.nvrtcGetCUBINSize, nvrtc.nvrtcGetCUBIN),
            {e: nvrtc.nvrtcGetLoweredName(program, e.encode())[1].decode() for e in expressions},
        )
    finally:
        nvrtc.nvrtcDestroyProgram(program)


def decode_text(data: bytes) -> str:
    return data.decode(errors="replace").rstrip("\0 \n") + "\n" * bool(data.strip(b"\0"))
