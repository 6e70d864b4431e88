"""One run of NVRTC."""

import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cuda.bindings import nvrtc

from jitkit.errors import CompileError, UnsupportedError
from jitkit.languages.cuda import toolkit
from jitkit.languages.cuda.headers import STAND_INS
from jitkit.languages.memory_files import memory_file
from jitkit.target import Target

# NVRTC looks for includes beside the program's name, which must not mean the working directory.
_PROGRAM = b"/dev/null/kernel.cu"


@dataclass(frozen=True)
class Output:
    ptx: str
    cubin: bytes
    log: str
    lowered: dict[str, str]
    """The mangled name of each expression asked for."""
    headers: list[str]
    """Each one read: a path, or a stand-in's name."""


def version() -> tuple[int, int]:
    _, major, minor = nvrtc.nvrtcVersion()
    return major, minor


def architecture(target: Target) -> str:
    if target.backend == "cpu":
        return "compute_80"
    known = nvrtc.nvrtcGetSupportedArchs()[1]
    if target.capability not in known:
        way_out = "a newer" if target.capability > min(known) else "the cu12 extra for an older"
        raise UnsupportedError(
            f"NVRTC {version()[0]}.{version()[1]} cannot build for {target.name}, only for "
            f"{', '.join(f'sm_{each}' for each in known)}. Install {way_out} NVRTC."
        )
    # A cubin runs on one architecture anyway, so it may use all of its instructions.
    return f"sm_{target.capability}" + "a" * (target.capability >= 90 and target.name[:3] == "sm_")


def run(
    source: str,
    arch: str,
    options: Sequence[str] = (),
    include_dirs: Sequence[Path] = (),
    expressions: Sequence[str] = (),
) -> Output:
    """Raises a CompileError whose whole message is the compiler's log."""
    stand_ins = {
        name: text
        for name, text in STAND_INS.items()
        if not any((folder / name).is_file() for folder in include_dirs)
    }
    flags = [f"-arch={arch}", "-default-device", *options]
    flags += [f"-I{folder}" for folder in (*include_dirs, *toolkit.find().include_dirs)]
    if not any(option.lstrip("-").startswith("std") for option in options):
        flags.append("-std=c++17")
    if version() >= (12, 9):
        flags.append("--no-cache")  # its own cache starts the driver, and hides headers read
    with memory_file() as listing:
        flags += ["-Xcudafe=-H", f"-Xcudafe=--error_output={listing}"]
        ptx, cubin, log, lowered = _compile(source, flags, stand_ins, expressions)
        lines = os.fsdecode(listing.read_bytes()).splitlines()
    headers = list(dict.fromkeys(line.lstrip(" ") for line in lines))
    if not headers:  # NVRTC's own built-in header is always there
        raise CompileError("this NVRTC does not list the headers it reads. Install 12.9 or 13.")
    # Line information would otherwise make the code depend on the working directory.
    for label in re.findall(r'^#line 1 "([\w.-]+)"$', source, re.MULTILINE):
        ptx = re.sub(rf'(?m)^(\s*\.file\s+\d+ ").*/(?={re.escape(label)}")', r"\1", ptx)
    return Output(ptx, cubin, log, lowered, headers)


def _compile(
    source: str, flags: Sequence[str], headers: Mapping[str, str], expressions: Sequence[str]
) -> tuple[str, bytes, str, dict[str, str]]:
    texts, names = [text.encode() for text in headers.values()], list(map(str.encode, headers))
    _, program = nvrtc.nvrtcCreateProgram(os.fsencode(source), _PROGRAM, len(names), texts, names)

    def fetch(size_of: Callable[..., Any], get: Callable[..., Any]) -> bytes:
        buffer = bytearray(size_of(program)[1])
        if buffer:
            get(program, buffer)
        return bytes(buffer)

    try:
        for expression in expressions:
            nvrtc.nvrtcAddNameExpression(program, expression.encode())
        (result,) = nvrtc.nvrtcCompileProgram(program, len(flags), list(map(os.fsencode, flags)))
        log = _text(fetch(nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetProgramLog))
        if result:
            raise CompileError(log or result.name)
        return (
            _text(fetch(nvrtc.nvrtcGetPTXSize, nvrtc.nvrtcGetPTX)),
            fetch(nvrtc.nvrtcGetCUBINSize, nvrtc.nvrtcGetCUBIN),
            log,
            {e: nvrtc.nvrtcGetLoweredName(program, e.encode())[1].decode() for e in expressions},
        )
    finally:
        nvrtc.nvrtcDestroyProgram(program)


def _text(data: bytes) -> str:
    return data.decode(errors="replace").rstrip("\0 \n") + "\n" * bool(data.strip(b"\0"))
