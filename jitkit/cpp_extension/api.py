"""`load` and `load_inline`, which take the arguments of torch's functions of those names."""

import importlib
import json
import os
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from jitkit.cpp_extension import flags as flag_lists
from jitkit.cpp_extension import loading, torch_builder
from jitkit.cpp_extension.flags import CUDA_SUFFIXES, TORCH_MACROS, File, Flags
from jitkit.cpp_extension.project import Project
from jitkit.errors import ArgumentError, UnsupportedError
from jitkit.languages.sources import Origin, Source

Words = Sequence[str] | None
Place = str | os.PathLike[str]

_CPP_HEADERS = ("torch/extension.h",)
_CUDA_HEADERS = ("torch/types.h", "cuda.h", "cuda_runtime.h")


def load(
    name: str,
    sources: Place | Sequence[Place],
    extra_cflags: Words = None,
    extra_cuda_cflags: Words = None,
    extra_sycl_cflags: Words = None,
    extra_ldflags: Words = None,
    extra_include_paths: Sequence[Place] | None = None,
    build_directory: Place | None = None,
    verbose: bool = False,
    with_cuda: bool | None = None,
    with_sycl: bool | None = None,
    is_python_module: bool = True,
    is_standalone: bool = False,
    keep_intermediates: bool = True,
) -> Any:
    """Builds C++ and CUDA files, with no nvcc, and returns their module.

    With `is_python_module=False` it loads them for their TORCH_LIBRARY operators, and returns the
    library's path. docs/extensions.md says what can be built.
    """
    arguments, origin = dict(locals()), _caller()
    paths = [Path(each) for each in _listed(sources)]

    def build() -> Any:
        if is_standalone or with_sycl or any(path.suffix == ".sycl" for path in paths):
            raise UnsupportedError("jitkit builds neither executables nor SYCL.")
        read = [Source.read(path, origin) for path in paths]
        files = [(each, str(each.path)) for each in read]
        return loading.load(_project(files, arguments), is_python_module)

    has_cuda = any(path.suffix in CUDA_SUFFIXES for path in paths)
    return torch_builder.build_or_hand_back(build, "load", arguments, has_cuda)


def load_inline(
    name: str,
    cpp_sources: str | Sequence[str],
    cuda_sources: str | Words = None,
    sycl_sources: str | Words = None,
    functions: str | Sequence[str] | Mapping[str, str] | None = None,
    extra_cflags: Words = None,
    extra_cuda_cflags: Words = None,
    extra_sycl_cflags: Words = None,
    extra_ldflags: Words = None,
    extra_include_paths: Sequence[Place] | None = None,
    build_directory: Place | None = None,
    verbose: bool = False,
    with_cuda: bool | None = None,
    with_sycl: bool | None = None,
    is_python_module: bool = True,
    with_pytorch_error_handling: bool = True,
    keep_intermediates: bool = True,
    use_pch: bool = False,
    no_implicit_headers: bool = False,
) -> Any:
    """Like `load`, for source in strings. Each of `functions` gets a Python binding."""
    arguments, origin = dict(locals()), _caller()

    def joined(headers: Sequence[str], texts: Sequence[str]) -> Source:
        included = (f"#include <{header}>" for header in headers if not no_implicit_headers)
        # Any of the strings may have been read from a file with a byte-order mark.
        return Source.read("\n".join((*included, *(t.lstrip("\ufeff") for t in texts), "")), origin)

    def build() -> Any:
        if sycl_sources or with_sycl:
            raise UnsupportedError("jitkit does not build SYCL.")
        module = _module(functions, with_pytorch_error_handling)
        files = [(joined(_CPP_HEADERS, [*_texts(cpp_sources), *module]), "main.cpp")]
        if cuda_sources:
            files.append((joined(_CUDA_HEADERS, _texts(cuda_sources)), "cuda.cu"))
        folders = _listed(extra_include_paths)
        if build_directory:  # torch writes the strings there, so they find the headers beside them.
            folders.insert(0, build_directory)
        project = _project(files, arguments | {"extra_include_paths": folders})
        return loading.load(project, is_python_module)

    return torch_builder.build_or_hand_back(build, "load_inline", arguments, bool(cuda_sources))


def replace_torchs() -> None:
    torch_builder.replace(load=load, load_inline=load_inline)


def _caller() -> Origin:
    frame = sys._getframe(2)
    if frame.f_code.co_filename == torch_builder.__file__ and frame.f_back:
        frame = frame.f_back
    return Origin(frame.f_code.co_filename, frame.f_lineno)


def _listed(value: Any) -> list[Any]:
    return [value] if isinstance(value, str | os.PathLike) else list(value or ())


def _texts(value: Any) -> list[str]:
    for text in (texts := _listed(value)):
        if not isinstance(text, str):
            raise ArgumentError(
                f"a source is a {type(text).__name__}. Give strings of code, or use load for files."
            )
    return texts


def _module(functions: Any, with_torch_errors: bool) -> list[str]:
    """The lines that bind the functions. A dict gives each one's docstring."""
    if functions is None:
        return []
    docs = functions if isinstance(functions, Mapping) else {f: f for f in _listed(functions)}
    lines = ["PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) {"]
    for name, doc in docs.items():
        if not isinstance(name, str) or not all(map(str.isidentifier, name.split("::"))):
            raise ArgumentError(f"functions= holds {name!r}. Give the names of C++ functions.")
        function = f"torch::wrap_pybind_function({name})" if with_torch_errors else name
        lines.append(f'm.def("{name}", {function}, {json.dumps(str(doc), ensure_ascii=False)});')
    return [*lines, "}"]


def _project(sources: Sequence[tuple[Source, str]], arguments: Mapping[str, Any]) -> Project:
    name = arguments["name"]
    if not isinstance(name, str) or not (name.isidentifier() or not arguments["is_python_module"]):
        raise ArgumentError(f"name={name!r} cannot name a module. Use letters, digits and '_'.")
    if not sources:
        raise ArgumentError("there is nothing to build. Give at least one source.")
    files = []
    for source, label in sources:
        is_cuda = label.endswith(CUDA_SUFFIXES)
        if is_cuda and importlib.import_module("torch").version.hip:
            raise UnsupportedError("jitkit does not translate CUDA C for AMD's GPUs.")
        macros = [f"-DTORCH_EXTENSION_NAME={name}", "-DTORCH_API_INCLUDE_EXTENSION_H"]
        flags = Flags(macros=macros, standard="c++20")
        flags.add_for_host(f"-I{folder}" for folder in _listed(arguments["extra_include_paths"]))
        if is_cuda:
            flags.macros += TORCH_MACROS
            flags.add_for_nvcc(flag_lists.split(arguments["extra_cuda_cflags"]))
        else:
            flags.add_for_host(flag_lists.split(arguments["extra_cflags"]))
        files.append(File(source, label, flags))
    link_flags = flag_lists.for_linker(flag_lists.split(arguments["extra_ldflags"]))
    return Project(name, files, link_flags, with_torch=True, verbose=arguments["verbose"])
