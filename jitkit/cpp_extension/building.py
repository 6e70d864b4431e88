"""Compiles and links the host halves of some files, and checks their device halves."""

import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from jitkit import devices, modes
from jitkit.cpp_extension.flags import File
from jitkit.cpp_extension.host import linking
from jitkit.cpp_extension.host.objects import Compilation, Object
from jitkit.errors import CompileError, Error
from jitkit.jit.cache.entries import Entry
from jitkit.languages import File as Dependency
from jitkit.languages.cuda import includes
from jitkit.languages.cuda.units import Unit
from jitkit.model import gpu_models
from jitkit.model.target import Target
from jitkit.support import children
from jitkit.support.locks import delaying_forks


def build(
    name: str, files: Sequence[File], link_flags: Sequence[str], with_torch: bool, verbose: bool
) -> Entry:
    """Returns the shared library, with every file that it depends on."""
    jobs = [Compilation(file, unit, with_torch, verbose) for unit, file in enumerate(files)]
    limit = os.environ.get("MAX_JOBS", "")
    workers = int(limit) if limit.isdecimal() else len(os.sched_getaffinity(0))
    with ThreadPoolExecutor(max(workers, 1)) as pool:
        objects = list(pool.map(Compilation.build, jobs))
        linked = pool.submit(linking.link, objects, link_flags)
        with delaying_forks():
            read = {each for pair in zip(files, objects, strict=True) for each in _checked(*pair)}
        binary, archives = linked.result()
    return Entry("library", name, sorted({*read, *archives}), binary)


def _checked(file: File, built: Object) -> list[Dependency]:
    """Parses the file's kernels, so that their errors come now. Returns what both halves read."""
    read = {*map(Path, built.headers), *_check(file.device_half(), built.kernels)}
    roots = file.source.folder, *file.flags.include_dirs
    texts = {path: path.read_text(errors="replace") for path in read}
    found = includes.dependencies(map(str, read), file.source.text, texts, roots)
    return [(-1, name if root < 0 else str(roots[root] / name)) for root, name in found]


def _check(unit: Unit, kernels: Sequence[str]) -> list[Path]:
    if gpu := _target_of_gpu():
        return unit.check(kernels, gpu)
    try:
        return unit.check(kernels, Target("cuda", "sm_80"))
    except CompileError as error:
        with suppress(CompileError):  # The kernels may be meant for jk.emulate("H100").
            return unit.check(kernels, Target("cuda", "sm_90"))
        raise error


def _target_of_gpu() -> Target | None:
    """That of the simulated GPU, or else of the current real one."""
    if name := modes.simulated_gpu() or children.inherited().get("gpu"):
        return Target("cuda", gpu_models.find(name).architecture.name)
    with suppress(Error):
        return devices.target_named("cuda")
    return None
