"""Preprocesses one file, cuts it, and compiles its host half unless the cache has that already."""

import functools
import logging
import re
from dataclasses import dataclass

from jitkit.cpp_extension.flags import TORCH_MACROS, File
from jitkit.cpp_extension.host import (
    compiler,
    cutting,
    failures,
    headers,
    line_numbers,
    requirements,
    stubs,
)
from jitkit.cpp_extension.host.headers import Prepared
from jitkit.cpp_extension.host.requirements import Requirements
from jitkit.errors import CompileError
from jitkit.jit.cache import entries, local
from jitkit.languages import sources
from jitkit.languages.cuda.syntax.tokens import Span, Tokens, without_places
from jitkit.support.log import logger
from jitkit.support.memory_files import memory_file

_CHANGES_HEADERS = re.compile(
    r"-[DU](?:NDEBUG|_GLIBCXX|_FORTIFY|TORCH_(?!EXT|API)|C10_|AT_|CUDA_API)"
)
_LONGEST_MESSAGE = 6000
_SYSTEM = ("/usr/include/", "/usr/lib/")
_WHOLE_TORCH = "#include <torch/extension.h>\n"


@dataclass(frozen=True)
class Object:
    binary: bytes
    kernels: list[str]
    """The instantiations that the compiler has made, such as `k<float>(float*, int)`."""
    lines: list[int]
    """What `line_numbers.filled_in` needs."""
    headers: list[str]
    """The files that it was made from, apart from those of torch, CUDA and jitkit."""
    prepared: Prepared


class Compilation:
    def __init__(self, file: File, unit: int, with_torch: bool, verbose: bool) -> None:
        self._file, self._unit, self._with_torch, self._verbose = file, unit, with_torch, verbose
        # Older code often asks for a standard that torch's headers and NVIDIA's have outgrown.
        standard = "-std=c++20" if with_torch or "++2" in file.flags.standard else "-std=c++17"
        self._flags = [
            standard,
            *file.flags.host,
            *filter(_CHANGES_HEADERS.match, file.flags.macros),
        ]
        self._prepared = headers.prepare(with_torch, self._flags)

    def build(self) -> Object:
        needs = Requirements()
        half = self._host_half(needs)
        is_optimised = self._file.flags.optimisation and requirements.has_loops(half)
        if is_optimised:
            flags = [*self._flags, self._file.flags.optimisation]
            self._prepared = headers.prepare(self._with_torch, flags)
        if self._with_torch:
            needs = requirements.read(half, headers.torch_include())
        if is_optimised or needs != Requirements():
            half = self._host_half(needs)
        whole_torch = functools.cache(self._whole_torch) if self._with_torch else None
        while True:
            moved = self._file.is_cuda and line_numbers.moved_to_table(half, self._unit)
            edits, lines = moved or ([], [])
            binary, messages = self._compile(half.edited(edits), half)
            if binary:
                kernels = stubs.instantiations(binary)
                return Object(binary, kernels, lines, self._headers(half), self._prepared)
            if not (more := failures.what_more(messages, half, needs, whole_torch)):
                raise self._error(messages)
            needs, half = more, self._host_half(more)

    def _host_half(self, needs: Requirements) -> Tokens:
        text = self._preprocess(needs)
        try:
            if self._file.is_cuda:
                whole = Tokens(text, self._is_library)
                text = whole.edited(cutting.cut(whole, self._unit))
            return Tokens(text, self._is_library)
        except CompileError as error:
            raise self._error(str(error)) from None

    def _is_library(self, file: str) -> bool:
        """Whether the header is left as it is. Those of torch that may hold device code are cut."""
        if file == self._file.label or not file.startswith("/"):
            return file.startswith("<")
        if self._with_torch and file.startswith(str(headers.torch_include())):
            return not (file.endswith(".cuh") or "/cuda/" in file)
        return self._prepared.has(file) or "/include/c++/" in file or file.startswith(_SYSTEM)

    def _headers(self, tokens: Tokens) -> list[str]:
        files = (file for file in tokens.files if file.startswith("/") and file != self._file.label)
        # With -g, the compiler also names its working folder, which ends in a slash.
        read = (file for file in files if not file.endswith("/") and "/fd/" not in file)
        return [file for file in read if not self._prepared.has(file)]

    def _preprocess(self, needs: Requirements) -> str:
        file, flags, prepared = self._file, self._file.flags, self._prepared
        first = [*needs.headers, *["jitkit/nvcc.h"] * file.is_cuda, *flags.first_headers]
        # torch's macros hide half's operators from kernels. The precompiled header has them anyway.
        macros = (each for each in flags.macros if each not in TORCH_MACROS)
        arguments = [*prepared.flags, *macros, *(f"-I{each}" for each in flags.include_dirs)]
        arguments += [*prepared.search_path(lean=not needs.whole_torch), "-E", "-fpch-preprocess"]
        arguments += [
            word for name in (prepared.header, *first) for word in ("-include", str(name))
        ]
        label = file.label.replace("\\", "\\\\").replace('"', '\\"')
        text = sources.encode(f'#line 1 "{label}"\n{file.source.text}\n')
        # The file is given as it was read, since it may be edited again meanwhile.
        with memory_file(text) as path:
            arguments += [f"-iquote{file.source.folder}", "-xc++", str(path)]
            succeeded, output, messages = compiler.run(arguments)
        if not succeeded:
            raise self._error(messages)
        return output

    def _compile(self, text: str, tokens: Tokens) -> tuple[bytes, str]:
        flags = [
            *self._prepared.flags,
            "-c",
            "-fmax-errors=10",
            "-fpreprocessed",
            "-xc++-cpp-output",
            "-",
        ]
        names = tokens.names(Span(0, tokens.count)) | {flag[:2] for flag in flags}
        records_lines = not names.isdisjoint(("-g", "source_location", "__builtin_LINE"))
        key = headers.key_of(text if records_lines else without_places(text), flags)
        store = local.current()
        if entry := entries.read(store, key):
            return entry.body, ""
        level = logging.WARNING if self._verbose else logging.INFO
        logger.log(level, "compiling the host code of %s", self._file.label)
        # A unique symbol would be shared with an earlier build of the extension in this process.
        # Warnings would bury the errors, and the cut itself causes some.
        with memory_file() as output:
            arguments = [*flags, "-fno-gnu-unique", "-w", "-o", str(output)]
            succeeded, _, messages = compiler.run(arguments, text)
            # nvcc takes a member such as `using Atom = Atom<int>`, which g++ alone refuses.
            errors = re.findall(r"\berror: .*", messages) if self._file.is_cuda else []
            if errors and all("changes meaning of" in each for each in errors):
                succeeded, _, messages = compiler.run([*arguments, "-fpermissive"], text)
            binary = output.read_bytes() if succeeded else b""
        if succeeded:
            label = f"the host code of {self._file.label}"
            entries.write(store, key, entries.Entry("library", label, body=binary))
        return binary, messages

    def _whole_torch(self) -> str:
        flags = [*self._prepared.flags, *self._prepared.search_path(lean=False)]
        return compiler.run([*flags, "-E", "-dD", "-P", "-xc++", "-"], _WHOLE_TORCH)[1]

    def _error(self, messages: str) -> CompileError:
        source, shown = self._file.source, messages[:_LONGEST_MESSAGE].rstrip()
        return CompileError(shown if source.path else source.locate(shown, self._file.label))
