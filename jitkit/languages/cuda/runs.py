"""Runs NVRTC only for a text that it has not had, whichever kernel, block or mode asks."""

import hashlib
import json
import re
import zlib
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from jitkit.languages import File, digest, sources, steps
from jitkit.languages.cuda import includes, nvrtc, toolkit
from jitkit.model.target import Target

MISSING_HEADER = re.compile(r'cannot open source file "([^"]+)"')
# Any other failure, such as a lack of memory, may not happen again.
_ERROR_IN_SOURCE = re.compile(r"^(?:.*\(\d+\): error|ptxas .*\berror\b)", re.MULTILINE)


def run(
    source: str,
    arch: str,
    options: Sequence[str],
    roots: Sequence[Path] = (),
    expressions: Sequence[str] = (),
    replacements: Mapping[Path, bytes] = {},
    *,
    stand_ins: Mapping[str, str] | None = None,
    only_preprocess: nvrtc.Preprocessing | None = None,
    find_shortcut: Callable[[], nvrtc.Shortcut | None] = lambda: None,
) -> nvrtc.Output:
    """Gives what `nvrtc.run` does."""
    texts = nvrtc.usual_stand_ins(roots) if stand_ins is None else stand_ins

    def step() -> tuple[bytes, Sequence[File] | None]:
        output = nvrtc.run(
            *(source, arch, options, roots, expressions, replacements),
            stand_ins=texts,
            only_preprocess=only_preprocess,
            shortcut=None if replacements else find_shortcut(),
        )
        return _to_bytes(output), _dependencies(output, source, roots)

    replaced = {str(path): data.hex() for path, data in replacements.items()}
    key = key_of(source, arch, options, roots, expressions, replaced, texts, only_preprocess)
    return _from_bytes(steps.keeper.result(key, roots, step))


def key_of(
    source: str, arch: str, options: Sequence[str], roots: Sequence[Path], *more: object
) -> str:
    """Unlike a kernel's key it holds the folders' paths, since NVRTC's output does."""
    kit = toolkit.find()
    text = hashlib.sha256(sources.encode(source)).hexdigest()
    folders = list(map(str, (*roots, *kit.include_dirs)))
    return digest(Target("cuda", arch), kit.versions, text, options, folders, *more)


def files_read(headers: Sequence[str], source: str, roots: Sequence[Path]) -> list[File]:
    own = {
        path: "" if toolkit.is_of_torch(str(path)) else data.decode(errors="surrogateescape")
        for path, data in includes.read_own(headers).items()
    }
    return includes.dependencies(headers, source, own, roots)


def _dependencies(output: nvrtc.Output, source: str, roots: Sequence[Path]) -> list[File] | None:
    if output.succeeded:
        return files_read(output.headers, source, roots)
    if missing := MISSING_HEADER.search(output.log):
        places = (folder / missing[1] for folder in (*roots, *toolkit.find().include_dirs))
        absent = [(-1, str(place)) for place in places]
        return files_read([*output.headers, missing[1]], source, roots) + absent
    is_lasting = _ERROR_IN_SOURCE.search(output.log) and "catastrophic" not in output.log
    return files_read(output.headers, source, roots) if is_lasting else None


def _to_bytes(output: nvrtc.Output) -> bytes:
    parts = output.ptx.encode(), output.cubin, sources.encode(output.preprocessed)
    unreplaced, sizes = list(map(str, output.unreplaced)), list(map(len, parts))
    head = [output.succeeded, output.log, output.lowered, output.headers, unreplaced, sizes]
    return zlib.compress(b"".join([json.dumps(head).encode(), b"\n", *parts]), 1)


def _from_bytes(data: bytes) -> nvrtc.Output:
    head, _, rest = zlib.decompress(data).partition(b"\n")
    succeeded, log, lowered, headers, unreplaced, (ptx, cubin, _) = json.loads(head)
    return nvrtc.Output(
        succeeded,
        log,
        rest[:ptx].decode(),
        rest[ptx : ptx + cubin],
        lowered,
        headers,
        list(map(Path, unreplaced)),
        rest[ptx + cubin :].decode(errors="surrogateescape"),
    )
