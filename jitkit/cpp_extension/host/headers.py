"""Prepares, once for each torch and compiler, a folder with a precompiled header."""

import functools
import hashlib
import json
import sys
import sysconfig
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from jitkit.cpp_extension.host import compiler, shadows
from jitkit.errors import CompileError, UnsupportedError
from jitkit.jit.cache import folders, local
from jitkit.languages.cuda import toolkit
from jitkit.support.own_code import digest_of

_PACKAGE = Path(__file__).parents[1]
INCLUDE, LEAN = _PACKAGE / "include", _PACKAGE / "lean"
TORCH_LIBRARIES = ("c10", "torch_cpu", "torch", "torch_python")


@functools.cache
def torch_include() -> Path:
    if not (folder := toolkit.torch_folder()):
        raise UnsupportedError("an extension needs torch. Run: pip install torch")
    return folder


@functools.cache
def describe(with_torch: bool) -> list[object]:
    """Everything outside the user's files that the compiler reads, for cache keys."""
    kit = toolkit.find()
    facts: list[object] = [
        digest_of("cpp_extension/include"),
        kit.versions,
        list(map(str, kit.include_dirs)),
    ]
    if with_torch:
        version = (torch_include().with_name("version.py")).read_text()
        facts += [str(torch_include()), version, sys.version, sysconfig.get_path("include")]
    return [*facts, digest_of("cpp_extension/host/headers.py", "cpp_extension/host/shadows.py")]


def key_of(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, default=str).encode()).hexdigest()


@dataclass(frozen=True)
class Prepared:
    folder: Path
    with_torch: bool
    flags: Sequence[str]
    """Those that the header was compiled with, which every file that uses it needs too."""

    def include_dirs(self, *, lean: bool = True) -> list[Path]:
        found = [INCLUDE, *[LEAN] * (lean and self.with_torch), self.folder / "shadows"]
        if self.with_torch:
            found += [torch_include(), torch_include() / "torch/csrc/api/include"]
            found.append(Path(sysconfig.get_path("include")))
        return [*found, *toolkit.find().include_dirs]

    def search_path(self, *, lean: bool = True) -> list[str]:
        return [f"-isystem{folder}" for folder in self.include_dirs(lean=lean)]

    def has(self, file: str) -> bool:
        """Whether the header is one of jitkit's, torch's, Python's or CUDA's."""
        return file.startswith(tuple(map(str, (self.folder, *self.include_dirs()))))

    @property
    def header(self) -> Path:
        return self.folder / "precompiled.h"


def prepare(with_torch: bool, flags: Sequence[str]) -> Prepared:
    flags = [
        *["-DAT_PER_OPERATOR_HEADERS"] * with_torch,
        "-fPIC",
        "-pthread",
        "-Wno-attributes",
        *flags,
    ]
    key = key_of(describe(with_torch), compiler.describe(), flags)
    folder = folders.fetch(local.current(), key, lambda at: _fill(Prepared(at, with_torch, flags)))
    return Prepared(folder, with_torch, flags)


def _fill(prepared: Prepared) -> None:
    for name, text in shadows.texts():
        path = prepared.folder / "shadows" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    name = "tensors" if prepared.with_torch else "program"
    prepared.header.write_text(f"#include <jitkit/{name}.h>\n")
    # The linker would spend a second on torch's libraries. It needs only their names.
    for library in (f"lib{name}.so" for name in TORCH_LIBRARIES * prepared.with_torch):
        output = prepared.folder / library
        compiler.run(["-shared", "-nostdlib", "-xc++", "-", f"-Wl,-soname,{library}", "-o", output])
    _precompile(prepared)


def _precompile(prepared: Prepared) -> None:
    from tqdm import tqdm

    title = "jitkit: precompiling torch's headers, once"
    if prepared.with_torch and not sys.stderr.isatty():
        print(f"{title}. It takes 10 to 20 s.", file=sys.stderr)
    arguments = [*prepared.flags, *prepared.search_path(), "-H", "-xc++-header"]
    with compiler.start([*arguments, prepared.header, "-o", f"{prepared.header}.gch"]) as process:
        assert process.stderr
        # With -H, the compiler names each header as it opens it, after some dots.
        lines = tqdm(process.stderr, title, unit=" files", disable=not prepared.with_torch or None)
        messages = [line for line in lines if not line.startswith(b".") and b": " in line]
    if process.returncode:
        raise CompileError(
            f"{compiler.command()[0]!r} cannot compile the headers that host code needs, with "
            f"{' '.join(prepared.flags)}. Check those flags, and use g++ 12 or later.\n"
            + b"".join(messages[:30]).decode(errors="replace")
        )
