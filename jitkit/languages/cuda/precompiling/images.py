"""Makes, checks and uses the precompiled start of a text. In any doubt, it is not used."""

import ctypes
import errno
import functools
import json
import marshal
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from jitkit.languages import File, sources, steps
from jitkit.languages.cuda import diagnostics, nvrtc, runs, toolkit
from jitkit.languages.cuda.precompiling import worker
from jitkit.languages.cuda.program import Program
from jitkit.support.log import logger
from jitkit.support.memory_files import memory_file

HEAVY_BYTES = 400_000
"""Less preprocessed text than this compiles in about the time that a worker takes to load it."""

_LARGEST_HEAP, _SMALLEST_HEAP = 1 << 30, 64 << 20
_SLACK = 16 << 20  # The file has a little besides the heap.
_START, _IMAGE, _RECORD = "jitkit-start.h", "start.pch", "record.json"
_FLAGS = (
    # Otherwise a specialisation in the rest could come after its template's instantiation.
    "--instantiate-templates-in-pch=false",
    "-diag-suppress=20283",  # It says that a #line in the rest ends what can be precompiled.
)
# These read files that the worker's folder would change, write files, or are the user's own way.
_OTHER_FLAG = re.compile(r"--?(?:pre-include|include|I|Xcudafe|time|fdevice-time|[\w-]*pch)")
_NOTICE = re.compile(r'^".*": (?:creating|using) precompiled header file ".*"\n', re.MULTILINE)
# It follows the first warning of a compile.
_REMARK = re.compile(r"^Remark: The warnings can be suppressed .*\n\n?", re.MULTILINE)

_workers_can_run = True


@dataclass(frozen=True)
class Split:
    """Two texts that mean what the source does when one follows the other."""

    start: str
    rest: str
    headers: Sequence[str] = ()
    """Those that the start reads."""
    roots: Sequence[Path] = ()
    files: Sequence[File] = ()
    """All that the start depends on, besides its text and the flags."""
    is_current: Callable[[], bool] = lambda: True
    """Whether the start still reads those very headers."""


class _Record(NamedTuple):
    state: list[object] | None
    """The image's `_state` when it was made, or None if NVRTC cannot precompile this start."""
    address: int
    log: str
    """The warnings about the start. With no image, any errors that its libraries always cause."""


def is_possible(options: Sequence[str]) -> bool:
    is_python = Path(sys.executable or "").name.startswith("python") and not hasattr(sys, "frozen")
    return (
        _workers_can_run
        and is_python
        and "NVRTC_DISABLE_PCH" not in os.environ
        and nvrtc.version() >= (12, 9)
        and not any(map(_OTHER_FLAG.match, options))
        and _heap_bytes() >= _SMALLEST_HEAP
    )


def run(
    split: Split, flags: Sequence[str], stand_ins: Mapping[str, str], expressions: Sequence[str]
) -> nvrtc.Output | None:
    """With a split, this is a `nvrtc.Shortcut`. The first compile makes the image as it goes."""
    if "\udcff" in split.start or "\udcff" in split.rest:  # See `nvrtc._run_here`.
        return None
    heap = _heap_bytes()
    compile = functools.partial(_in_worker, split, flags, stand_ins, expressions, heap)
    outputs: list[nvrtc.Output] = []

    def fill(folder: Path) -> None:
        if shutil.disk_usage(folder).free < heap:
            raise OSError(errno.ENOSPC, "the disk is nearly full")
        address, output = compile(f"--create-pch={folder / _IMAGE}", None)
        if not split.is_current():
            raise OSError(errno.ESTALE, "a header changed while NVRTC was reading it")
        notice = _NOTICE.search(output.log)
        if notice and (folder / _IMAGE).exists():
            outputs.append(replace(output, log=_NOTICE.sub("", output.log)))
            record = _Record(_state(folder), address, output.log[: notice.start()])
            logger.info("precompiled its headers, in %s", folder)
        else:
            (folder / _IMAGE).unlink(missing_ok=True)
            errors = diagnostics.errors_of_libraries(output.log)
            files = [place.rpartition("(")[0] for place in diagnostics.error_places(errors)]
            record = _Record(None, 0, errors if {*files} <= {*split.headers} else "")
        (folder / _RECORD).write_text(json.dumps(record))

    # The front end cannot tell sm_80 from compute_80, and ptxas's options are nothing to it.
    front = [each.replace("-arch=sm", "-arch=compute") for each in flags if "ptxas" not in each]
    key = runs.key_of(split.start, "", front, split.roots, stand_ins, heap, _times(split.headers))
    folder = steps.keeper.folder(
        key, split.roots, split.files, fill, lambda at: bool(_sound_record(at))
    )
    output = outputs[0] if outputs else folder and _use(folder, compile)
    if not output or _may_be_due_to_split(output):
        return None
    read = dict.fromkeys((*split.headers, *output.headers))
    return replace(output, headers=[each for each in read if each != _START] or [_START])


def _use(
    folder: Path, compile: Callable[[str, int], tuple[int, nvrtc.Output]]
) -> nvrtc.Output | None:
    if not (record := _sound_record(folder)) or not record.state:
        return nvrtc.Output(False, record.log) if record and record.log else None
    try:
        _, output = compile(f"--use-pch={folder / _IMAGE}", record.address)
        if _NOTICE.match(output.log) and _sound_record(folder) == record:
            log = _NOTICE.sub("", output.log)
            log = _REMARK.sub("", log) if _REMARK.search(record.log) else log
            return replace(output, log=record.log + log)
    except OSError as error:
        if error.errno is None:  # It is the caller's, such as a signal handler's TimeoutError.
            raise
    logger.info("NVRTC could not use the precompiled headers in %s", folder)
    with suppress(OSError):
        (folder / _RECORD).unlink()
    return None


def _may_be_due_to_split(output: nvrtc.Output) -> bool:
    """Whether it failed other than by an error in the source, or in code that a split may move."""
    if output.succeeded:
        return False
    places = diagnostics.error_places(output.log)
    if not places:
        return "ptxas" not in output.log
    own = ("/", Program.label, diagnostics.NAME_EXPRESSIONS)
    return any(not place.startswith(own) or toolkit.is_of_torch(place) for place in places)


def _sound_record(folder: Path) -> _Record | None:
    with suppress(FileNotFoundError, ValueError, TypeError):
        record = _Record(*json.loads((folder / _RECORD).read_text()))
        if record.state is None or record.state == _state(folder):
            return record
    return None


def _state(folder: Path) -> list[object]:
    """A checksum would take as long as the compile, so the image must never have been touched.

    No program can set a file's ctime back. What a power cut has lost shows by the boot's id.
    """
    state: list[object] = [Path("/proc/sys/kernel/random/boot_id").read_text()]
    for status in (path.stat() for path in (folder / _IMAGE, *_libraries())):
        state += [status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns]
    return state


def _times(headers: Sequence[str]) -> list[int]:
    """NVRTC refuses an image if a header has another time, even with the same content."""
    own = (Path(each) for each in headers if each[0] == "/" and not toolkit.is_library(each))
    with suppress(FileNotFoundError):
        return [path.stat().st_mtime_ns for path in own]
    return []


def _heap_bytes() -> int:
    """NVRTC makes no image that is larger than its heap, so each one fits the cache."""
    return min(_LARGEST_HEAP, steps.keeper.room() - _SLACK) >> 21 << 21


@functools.cache
def _libraries() -> list[Path]:
    """The files of the NVRTC that this process has loaded."""
    major, minor = nvrtc.version()
    library = ctypes.CDLL(f"libnvrtc.so.{major}", os.RTLD_NOLOAD)
    facts = (ctypes.c_char_p * 4)()  # A Dl_info, which starts with the file's name.
    ctypes.CDLL(None).dladdr(library.nvrtcVersion, facts)
    path = Path(os.fsdecode(facts[0] or b"")).absolute()
    paths = path, path.with_name(f"libnvrtc-builtins.so.{major}.{minor}")
    return [each for each in paths if each.exists()]


def _in_worker(
    split: Split,
    flags: Sequence[str],
    stand_ins: Mapping[str, str],
    expressions: Sequence[str],
    heap: int,
    pch_flag: str,
    address: int | None,
) -> tuple[int, nvrtc.Output]:
    """Returns NVRTC's address in the worker, and its output. Raises OSError if the worker fails."""
    global _workers_can_run
    texts = {**stand_ins, _START: split.start}
    job = (
        *(list(map(bytes, _libraries())), heap, address, nvrtc.PROGRAM),
        sources.encode(f'#include "{_START}"\n#pragma nv_hdrstop\n{split.rest}'),
        list(map(os.fsencode, (*flags, *_FLAGS, pch_flag))),
        {os.fsencode(name): sources.encode(text) for name, text in texts.items()},
        [each.encode() for each in expressions],
    )
    # NVRTC uses an image only in the working directory in which it was made.
    command = [sys.executable, "-I", "-S", worker.__file__]
    with memory_file(marshal.dumps(job)) as path, path.open("rb") as request:
        done = subprocess.run(command, stdin=request, capture_output=True, cwd="/")
    if done.returncode == worker.CANNOT_PLACE:
        _workers_can_run = False
        logger.info("headers are not precompiled, as NVRTC cannot be given a fixed address here")
    if done.returncode:
        raise OSError(errno.ECHILD, f"NVRTC's process ended with {done.returncode}")
    try:
        found_at, succeeded, log, ptx, cubin, names, listing = marshal.loads(done.stdout)
    except (EOFError, ValueError, TypeError) as error:
        raise OSError(errno.ECHILD, "NVRTC's process gave no answer") from error
    lowered = dict(zip(expressions, map(bytes.decode, names), strict=succeeded))
    log, ptx = map(nvrtc.decode_text, (log, ptx))
    return found_at, nvrtc.Output(
        succeeded, log, ptx, cubin, lowered, nvrtc.listed_headers(listing)
    )
