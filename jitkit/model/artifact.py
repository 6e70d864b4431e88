"""A compiled variant as plain data: what the cache stores and a device loads."""

import dataclasses
import enum
import json
import zlib
from collections.abc import Callable, Iterable, Mapping
from dataclasses import field
from functools import cached_property, lru_cache
from typing import Any, Literal

from jitkit.model.immutable import immutable
from jitkit.model.target import PLAIN, Mode


class Encoding(enum.IntEnum):
    """How an argument becomes a parameter's bytes. The C++ enum is generated from this."""

    POINTER, SIGNED, UNSIGNED, BOOLEAN = range(4)
    FLOAT64, FLOAT32, FLOAT16, BFLOAT16, FLOAT8_E4M3FN, FLOAT8_E5M2 = range(4, 10)
    FLOAT32_SATURATING, BFLOAT16_TRUNCATED, RECORD, DEVICE_FILLED, STRUCT = range(10, 15)

    @classmethod
    def of(cls, dtype: str) -> "Encoding":
        if "int" in dtype:
            return cls.UNSIGNED if dtype.startswith("u") else cls.SIGNED
        return cls.BOOLEAN if dtype == "bool" else cls.__members__.get(dtype.upper(), cls.RECORD)


@immutable
class TensorMap:
    """How a descriptor becomes a CUtensorMap. The modes are the driver's codes."""

    element_type: int
    element_size: int
    swizzle: int
    box: tuple[int, ...]
    interleave: int = 0
    l2_promotion: int = 2
    element_strides: tuple[int, ...] = ()
    """If this is empty, all are 1."""


@immutable
class Param:
    """One parameter of the compiled function, or one member of a struct."""

    type: str
    encoding: Encoding = field(repr=False)
    size: int
    alignment: int = field(repr=False)
    offset: int = 0
    written: bool = False
    dtypes: tuple[str, ...] = field(default=(), repr=False)
    """The element types that a pointer accepts. If this is empty, it accepts any."""
    pointee_alignment: int = field(default=1, repr=False)
    tensor_map: TensorMap | None = field(default=None, repr=False)
    name: str = ""
    address_offsets: tuple[int, ...] = field(default=(), repr=False)
    """Where in a struct its pointers and tensor maps lie. The sanitizer gives each an origin."""
    written_maps: tuple[int, ...] = field(default=(), repr=False)
    """The offsets of the tensor maps through which the kernel may store."""
    members: tuple["Param", ...] = field(default=(), repr=False)
    """A struct's members, with those of its bases and anonymous unions, or an array's element."""
    length: int = field(default=0, repr=False)
    """The number of an array's elements, and zero for any other type."""
    bits: tuple[int, int] = field(default=(0, 0), repr=False)
    """A bit-field's first bit and width."""


@immutable
class Symbol:
    """A `__constant__` variable that users can set, and its place in a table of constants."""

    name: str
    linkage: str
    """The symbol's name in the binary, or "" if no code reads it."""
    type: str
    dtypes: tuple[str, ...]
    offset: int
    size: int
    initial: str
    """The value that the source gives it, as hexadecimal bytes without trailing zeros."""

    @property
    def initial_bytes(self) -> bytes:
        return bytes.fromhex(self.initial)


@immutable
class Needs:
    """What a binary asks of every launch. A zero leaves the choice to the caller."""

    threads: int = 0
    max_threads: int = 0
    dynamic_shared: int = 0
    cluster: int = 0
    """The number of blocks that make up one Triton program."""
    cooperative: bool = False
    dependent_launch: bool = False
    scratch: int = 0
    """Bytes of scratch memory, per worker thread on the CPU and per block on a GPU.

    On a GPU, its address goes in the second parameter from the end.
    """
    has_variables: bool = False
    """Whether the module has writable `__device__` variables."""
    spins: bool = False
    """Whether a block on the CPU may wait in a loop for another."""
    static_shared: int = 0
    """Bytes of `__shared__` arrays. This is set only for the CPU, since a GPU's driver knows it."""
    global_scratch: int = 0
    """For PTX on the CPU, what `scratch` would be on a GPU."""
    cluster_dims: tuple[int, ...] = ()
    """For PTX on the CPU, the only cluster that it accepts. Zeros mean any, but not none."""
    most_cluster: int = 0
    """For the CPU, the most blocks in a cluster, or zero if the code's GPU has no clusters."""


ONLY_WHEN_EMULATED = ("global_scratch", "cluster_dims", "most_cluster")
"""The fields of `Needs` that a bundle leaves out, since it holds no emulated code."""


@immutable
class Intermediate:
    """A language's output for the CPU, which the device's own compiler takes from there."""

    form: Literal["ptx", "ttir"]
    text: str
    block: tuple[int, int, int] | None = None
    """PTX is compiled for one block shape."""
    cuda_to_ptx: Callable[[str], str] | None = None
    """Triton IR may call libdevice, whose code only a CUDA compiler can supply."""


@immutable
class QuickBuild:
    """What it takes to replace a quick build for the CPU with the full one."""

    digest: str
    """That of the PTX, and of all else in the artifact that the CPU's compiler reads."""
    block: tuple[int, int, int]
    full_seconds: float
    """An estimate of the time that the full build takes."""
    variables: tuple[str, ...]
    """The symbols of the module's variables, which both builds must share."""
    has_atomics: bool
    """Whether the order in which blocks run can show in the results."""


@immutable
class Artifact:
    """One compiled variant of a kernel. `Kernel.compile` returns it."""

    entry: str
    binary: bytes = field(repr=False)
    params: tuple[Param, ...]
    needs: Needs = field(repr=False)
    packed_asm: bytes = field(repr=False)
    registers: int | None = None
    """Registers per thread. It is None on the CPU, and for PTX that the driver will compile."""
    shared: int = 0
    """Bytes per block, without those that a launch adds with `shared=`."""
    tensor_memory: int = field(default=0, repr=False)
    """Columns of Blackwell's tensor memory per block, where the compiler reports them."""
    constants: tuple[Symbol, ...] = field(default=(), repr=False)
    headers: str = field(default="", repr=False)
    """A digest of the user's headers that the source included."""
    compiler: str = ""
    cuda_major: int = field(default=0, repr=False)
    """The oldest major version of the driver that loads the binary."""
    mode: Mode = field(default=PLAIN, repr=False)
    spills: int | None = None
    """Bytes per thread that ptxas keeps in local memory for want of registers, if it has run."""
    counters: str = field(default="", repr=False)
    """For a profiled variant, its `counters.Table` as text."""
    quick: QuickBuild | None = field(default=None, repr=False)
    """This is set if the binary is barely optimised, which one from `Kernel.compile` is not."""

    @cached_property
    def asm(self) -> dict[str, str]:
        """The text of each compiler stage. It is stored compressed, since no launch needs it."""
        return dict(json.loads(zlib.decompress(self.packed_asm)))

    @property
    def used_constants(self) -> tuple[Symbol, ...]:
        return tuple(symbol for symbol in self.constants if symbol.linkage)

    def to_bytes(self) -> bytes:
        header = dataclasses.asdict(self)
        header.update(binary=len(self.binary), packed_asm=None)
        header["params"] = [_stored(param) for param in self.params]
        header["needs"] = _stored(self.needs)
        return b"".join([json.dumps(header).encode(), b"\n", self.binary, self.packed_asm])

    @classmethod
    def from_bytes(cls, data: bytes) -> "Artifact":
        line, _, rest = data.partition(b"\n")
        header = json.loads(line.decode())
        parts = {
            "binary": rest[: header["binary"]],
            "packed_asm": rest[header["binary"] :],
            "params": tuple(map(_read_param, header["params"])),
            "mode": Mode(*header["mode"]),
            "needs": _read_needs(header["needs"]),
            "constants": tuple(Symbol(**_with_tuples(each)) for each in header["constants"]),
            "quick": header.get("quick") and QuickBuild(**_with_tuples(header["quick"])),
        }
        return cls(**header | parts)


def pack_asm(stages: Mapping[str, str]) -> bytes:
    return zlib.compress(json.dumps(stages).encode(), 1)


def lay_out(params: Iterable[Param]) -> tuple[Param, ...]:
    """Places the parameters in order, each at its alignment."""
    placed, end = [], 0
    for param in params:
        offset = end + -end % param.alignment
        placed.append(dataclasses.replace(param, offset=offset))
        end = offset + param.size
    return tuple(placed)


def _with_tuples(fields: Mapping[str, Any]) -> dict[str, Any]:
    return {name: tuple(v) if isinstance(v, list) else v for name, v in fields.items()}


def _stored(record: Param | Needs) -> str:
    """Leaves out the fields that have their defaults, since each cache hit has to read this."""
    defaults, values = vars(type(record)), dataclasses.asdict(record).items()
    return json.dumps({k: v for k, v in values if k not in defaults or defaults[k] != v})


@lru_cache(1024)
def _read_needs(stored: str) -> Needs:
    return Needs(**_with_tuples(json.loads(stored)))


@lru_cache(1024)  # Most kernels have much the same parameters.
def _read_param(stored: str) -> Param:
    return _param_from(json.loads(stored))


def _param_from(stored: Mapping[str, Any]) -> Param:
    fields = _with_tuples(stored)
    fields["encoding"] = Encoding(fields["encoding"])
    fields["members"] = tuple(map(_param_from, fields.get("members", ())))
    if fields.get("tensor_map"):
        fields["tensor_map"] = TensorMap(**_with_tuples(fields["tensor_map"]))
    return Param(**fields)
