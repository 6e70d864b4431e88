"""Turns a kernel's bytes into tensors."""

import math
from collections.abc import Iterator, Mapping
from types import SimpleNamespace
from typing import Any

import torch

from jitkit.model import dtypes
from jitkit.model.cpu_abi import ADDRESS_BITS
from jitkit.model.debugging import Layout, Tile

_DTYPES = dtypes.FROM_TRITON | {"fp8e4b15": "uint8"}
_FURTHEST_FROM_BASE = 1 << 36


class Pointers(torch.Tensor):  # type: ignore[misc]
    """Addresses as int64, which print as an argument or a shared array plus offsets."""

    __torch_function__: Any = classmethod(lambda cls, *call: _as_plain_tensors(*call))

    base: str | None
    """The argument or array that lies nearest below the addresses."""
    offsets: torch.Tensor
    """In elements from `base`, or with no base the addresses themselves."""

    def __repr__(self, **options: Any) -> str:
        offsets = self.offsets if self.offsets.ndim else self.offsets.item()
        return f"{self.base or 'nullptr'} + {offsets}"

    def __format__(self, spec: str) -> str:
        return format(self.item(), spec) if spec else repr(self)


def _as_plain_tensors(function: Any, types: Any, args: Any = (), keywords: Any = None) -> Any:
    return torch.nn.Parameter.__torch_function__(function, types, args, keywords or {})


def as_bytes(data: bytes | bytearray, *shape: int) -> torch.Tensor:
    if not data:
        return torch.zeros((*shape, 0), dtype=torch.uint8, device="cpu")
    return torch.frombuffer(bytearray(data), dtype=torch.uint8).view(*shape, -1)


def _dtype(name: str) -> torch.dtype:
    dtype: torch.dtype = getattr(torch, _DTYPES.get(name, name))
    return dtype


def item_size(tile: Tile) -> int:
    return int(_dtype(tile.dtype).itemsize)


def tile_size(tile: Tile) -> int:
    return math.prod(tile.shape) * item_size(tile)


def of_tile(tile: Tile, data: bytes | bytearray, bases: Mapping[str, int]) -> torch.Tensor:
    value = as_bytes(data).view(_dtype(tile.dtype)).view(tile.shape)
    if tile.dtype == "fp8e4b15":  # torch lacks this type, whose bits are those of a short float16.
        bits = value.to(torch.int16)
        return (bits >> 7 << 15 | (bits & 0x7F) << 7).view(torch.float16)
    return _pointers(value, tile.pointee, bases) if tile.pointee else value


def of_layout(layout: Layout, raw: torch.Tensor, bases: Mapping[str, int]) -> Any:
    """The last axis of `raw` holds each value's bytes. A struct gives a tensor for each field."""
    if width := layout.bits[1]:
        word: Any = sum(byte.long() << 8 * index for index, byte in enumerate(raw.unbind(-1)))
        value = word << 64 - layout.bits[0] - width >> 64 - width
        return value if layout.dtype == "int64" else value & (1 << min(width, 63)) - 1
    if layout.dtype:
        flat = raw.reshape(-1).clone(memory_format=torch.contiguous_format)
        value = flat.view(_dtype(layout.dtype)).view(raw.shape[:-1])
        return _pointers(value, layout.pointee, bases) if layout.pointee else value
    if layout.item and (size := layout.item.size):
        count = raw.size(-1) // size
        return of_layout(layout.item, raw[..., : count * size].unflatten(-1, (count, size)), bases)
    if not layout.fields:
        return raw.clone()
    parts = ((name, kind, raw[..., at : at + kind.size]) for name, at, kind in layout.fields)
    return SimpleNamespace(**{name: of_layout(kind, part, bases) for name, kind, part in parts})


def _pointers(tagged: torch.Tensor, pointee: int, bases: Mapping[str, int]) -> Pointers:
    """Under the sanitizer, the highest bits say where a pointer came from."""
    addresses = tagged << 64 - ADDRESS_BITS >> 64 - ADDRESS_BITS
    result: Pointers = addresses.as_subclass(Pointers)
    result.base, result.offsets = None, addresses
    real = addresses[addresses != 0]
    middle = int(real.median()) if real.numel() else 0
    distances = {
        name: middle - start
        for name, start in bases.items()
        if middle and abs(middle - start) < _FURTHEST_FROM_BASE and (middle - start) % pointee == 0
    }
    if distances:
        result.base = min(distances, key=lambda name: (distances[name] < 0, abs(distances[name])))
        result.offsets = (addresses - bases[result.base]) // pointee * (addresses != 0)
    return result


def assembled(description: Any, tiles: list[torch.Tensor]) -> Any:
    """Puts the tiles in their places in one of a `Site`'s values."""
    kind, contents = description
    if kind == "tuple":
        return tuple(assembled(item, tiles) for item in contents)
    if kind == "fields":
        return SimpleNamespace(**{name: assembled(item, tiles) for name, item in contents.items()})
    if kind == "format":
        return contents[0].format(*(assembled(item, tiles) for item in contents[1]))
    return tiles[contents] if kind == "tile" else contents


def flattened(variables: Mapping[str, Any]) -> Iterator[tuple[str, torch.Tensor]]:
    """Every number and tensor in the variables."""
    for name, value in variables.items():
        if isinstance(value, tuple):
            yield from flattened({f"{name}[{index}]": item for index, item in enumerate(value)})
        elif isinstance(value, SimpleNamespace):
            yield from flattened({f"{name}.{key}": item for key, item in vars(value).items()})
        elif isinstance(value, torch.Tensor):
            yield name, value
        elif isinstance(value, float):
            yield name, torch.tensor(value, dtype=torch.float64, device="cpu")
        elif isinstance(value, int) and -(1 << 63) <= value < 1 << 64:
            dtype = torch.uint64 if value >= 1 << 63 else None
            yield name, torch.tensor(value, dtype=dtype, device="cpu")
