"""The format of a cache entry in every tier: a checksum, a line of JSON, and the body."""

import hashlib
import json
from typing import Literal, NamedTuple, Protocol

from jitkit.languages import File

FORMAT = "v1"
"""The name of each tier's folder, so that releases with different formats share no entries."""


class Store(Protocol):
    """One tier of the cache. A broken store acts as an empty one instead of raising."""

    def get(self, key: str) -> bytes | None: ...

    def put(self, key: str, data: bytes) -> None: ...


class Entry(NamedTuple):
    kind: Literal["kernel", "files", "timings", "library", "step", "files of a step"]
    label: str = ""
    files: list[File] | None = None
    body: bytes = b""

    @property
    def is_of_step(self) -> bool:
        """Whether it only saves time in later compiles, and so means nothing to the user."""
        return self.kind in ("step", "files of a step")


def reraise_unless_from_system(error: OSError) -> None:
    """An OSError with no errno is the caller's, such as the TimeoutError of a signal handler."""
    if error.errno is None:
        raise error


def _checksum(key: str, payload: bytes) -> bytes:
    """The checksum covers the key too, so an entry under the wrong key counts as damaged."""
    digest = hashlib.sha256(f"jitkit {FORMAT} {key}\n".encode())
    digest.update(payload)
    return digest.digest()


def seal(key: str, entry: Entry) -> bytes:
    payload = json.dumps([entry.kind, entry.label, entry.files]).encode() + b"\n" + entry.body
    return _checksum(key, payload) + payload


def unseal(key: str, data: bytes | None) -> Entry | None:
    if not data or data[:32] != _checksum(key, payload := data[32:]):
        return None
    head, _, body = payload.partition(b"\n")
    kind, label, files = json.loads(head.decode())
    return Entry(kind, label, files and [(root, name) for root, name in files], body)


def read(store: Store, key: str) -> Entry | None:
    return unseal(key, store.get(key))


def write(store: Store, key: str, entry: Entry) -> None:
    store.put(key, seal(key, entry))
