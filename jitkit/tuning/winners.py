"""This process's winners, and the file that pins them."""

import json
import os
import weakref
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from jitkit import _native
from jitkit.errors import ArgumentError

_FORMAT = "jitkit tuning"
_VERSION = 1
_MAX_BYTES = 64 << 20
_FIELDS = {"kernel": str, "device": str, "key": dict, "config": dict}


@dataclass(frozen=True)
class Winner:
    kernel: str
    device: str
    key: dict[str, Any]
    config: dict[str, Any]
    origin: str = ""
    """For a pinned one, its file and place there."""

    @property
    def subject(self) -> str:
        key = json.loads(json.dumps(self.key), parse_int=float)  # 128.0 is 128
        return json.dumps([self.kernel, self.device, key], sort_keys=True)


found: dict[str, Winner] = {}
pinned: dict[str, Winner] = {}
tuned_kernels: weakref.WeakSet[_native.Launcher] = weakref.WeakSet()


def save(path: str | os.PathLike[str]) -> None:
    """Writes the winners that this process has used or loaded, as JSON to commit."""
    winners = sorted((found | pinned).items())
    lines = [json.dumps({name: getattr(each, name) for name in _FIELDS}) for _, each in winners]
    listed = ",".join(f"\n  {line}" for line in lines)
    text = f'{{"format": "{_FORMAT}", "version": {_VERSION}, "winners": [{listed}\n]}}\n'
    target = Path(path).resolve()
    aside = target.with_name(f".{target.name}.{os.getpid()}")
    try:
        aside.write_text(text, encoding="utf-8")
        aside.replace(target)
    except OSError as error:
        aside.unlink(missing_ok=True)
        raise ArgumentError(f"cannot write {path}: {error.strerror}. Check the path.") from error


def load(path: str | os.PathLike[str]) -> None:
    """Pins a file's winners: their keys are never tuned. A broken file pins nothing."""
    loaded: dict[str, Winner] = {}
    for number, entry in enumerate(_entries(Path(path)), 1):
        winner = _winner(entry, f"{path}, entry {number}")
        earlier = loaded.setdefault(winner.subject, winner)
        if earlier.config != winner.config:
            raise ArgumentError(f"{winner.origin} contradicts {earlier.origin}. Remove one.")
    pinned.update(loaded)
    for kernel in tuned_kernels:
        kernel._forget()


def _entries(path: Path) -> list[Any]:
    try:
        if path.stat().st_size > _MAX_BYTES:
            raise ArgumentError(f"{path} is over the limit of {_MAX_BYTES >> 20} MiB.")
        content = json.loads(path.read_bytes())
    except OSError as error:
        raise ArgumentError(f"cannot read {path}: {error.strerror}. Check the path.") from error
    except json.JSONDecodeError as error:
        line = error.doc.split("\n")[error.lineno - 1].strip()
        raise ArgumentError(f"{path} is not JSON: {error}. Mend it here: {line[:200]}") from error
    except (ValueError, RecursionError) as error:
        raise ArgumentError(f"{path} is not JSON in UTF-8 ({error}). Save it as such.") from error
    if not isinstance(content, dict) or content.get("format") != _FORMAT:
        raise ArgumentError(f'{path} is not a tuning file: its "format" must be "{_FORMAT}".')
    if not isinstance(content.get("version"), int | float):
        raise ArgumentError(f'{path}: "version" must be a number, such as {_VERSION}.')
    if content["version"] != _VERSION:
        raise ArgumentError(
            f"{path} has version {content['version']}, and this jitkit reads version "
            f"{_VERSION}. Upgrade jitkit."
        )
    if not isinstance(content.get("winners"), list):
        raise ArgumentError(f'{path} has no list of "winners". Restore it, or save the file anew.')
    return list(content["winners"])


def _winner(entry: Any, origin: str) -> Winner:
    fields = entry if isinstance(entry, dict) else {}
    origin += f" ({fields['kernel']})" if "kernel" in fields else ""
    for name, kind in _FIELDS.items():
        if not isinstance(fields.get(name), kind):
            expected = "a string" if kind is str else "an object"
            raise ArgumentError(f'{origin}: "{name}" must be {expected}. Mend or remove the entry.')
    return Winner(**{name: fields[name] for name in _FIELDS}, origin=origin)
