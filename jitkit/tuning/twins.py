"""Keys that are equal for candidates that make the very same launch, of which one is measured.

Such twins have the same binary, grid, block, shared memory and arguments. On the CPU, Triton's
configurations that differ only in `num_warps` are twins, which shows before anything is compiled.
An unused constexpr shows only in the binaries.
"""

import dataclasses
import hashlib
from collections.abc import Hashable, Iterable
from typing import Any

from jitkit.model.artifact import Artifact
from jitkit.model.call import plain, typed
from jitkit.tuning.crosscheck import tensors_in


def binary_key(artifact: Artifact) -> Hashable:
    """All that a device loads, without the text of the compiler's stages."""
    digest = hashlib.sha256(artifact.binary).digest()
    return dataclasses.replace(artifact, binary=digest, packed_asm=b"", headers="")


def grid_key(sizes: Iterable[Any]) -> tuple[Any, ...]:
    return (*map(plain, sizes), 1, 1)[:3]


def argument_key(value: Any) -> Hashable:
    """Equal for arguments that reach a kernel as the same bytes. It keeps no tensor alive."""
    value = plain(value)
    if isinstance(value, tuple | list):
        return tuple(map(argument_key, value))
    if value is None or isinstance(value, int | float | str):
        return typed(value)
    if hasattr(value, "block_shape"):  # A hook may edit a tensor descriptor in place.
        return argument_key(list(vars(value).values()))
    return tuple(view for _, view in tensors_in("", value)) or id(value)
