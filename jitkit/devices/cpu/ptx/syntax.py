"""The syntax tree of PTX.

Registers, labels and variables compare by identity, so nested scopes need no renaming.
"""

import functools
import operator
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any, NamedTuple, TypeAlias

from jitkit.errors import UnsupportedError

WARP = 32
ALL_LANES = (1 << WARP) - 1
COMPILERS_VARIABLES = ("$str", "__cudart_")
"""How the names of NVRTC's own read-only variables start."""

_PLAIN_ACCESSES = ("ld", "st", "atom", "red", "cvta")
_SPACES = ("global", "shared", "shared::cta", "shared::cluster")
_TYPE = re.compile(r"pred|(?:[bsuf]|bf|tf)(\d+)(x2)?|e\dm\d(?:x2)?")


@functools.cache
def bits_of(type: str) -> int:
    match = _TYPE.fullmatch(type)
    if match is None:
        raise ValueError(f"{type} is not a type")
    if match[1] is None:
        return 1 if type == "pred" else 16 if type.endswith("x2") else 8
    return int(match[1]) * (2 if match[2] else 1)


def is_type(word: str) -> bool:
    return _TYPE.fullmatch(word) is not None


@dataclass(eq=False, slots=True)
class Register:
    name: str
    bits: int


@dataclass(eq=False, slots=True)
class Label:
    name: str
    targets: list["Label"] = field(default_factory=list)
    """The possible targets, if this label names a jump table."""


@dataclass(eq=False, slots=True)
class Variable:
    name: str
    space: str
    type: str
    size: int
    align: int
    is_extern: bool = False
    is_interleaved: bool = False
    initial: list["Operand"] = field(default_factory=list)
    position: int = 0
    """Where the PTX declares it, as a count of tokens."""


@dataclass(frozen=True, slots=True)
class Immediate:
    value: int | float
    float_bits: int = 0
    """32 or 64 if `value` holds the bits of a float of that width, and otherwise 0."""


@dataclass(frozen=True, slots=True)
class Table:
    """An integer that is known for every thread. PTX has no such operand, and only `mov` takes it.

    There is one value for all threads, or one for each lane of each warp.
    """

    values: tuple[int, ...]

    @property
    def rows(self) -> list[tuple[int, ...]]:
        """The values of each warp's lanes. If all warps have the same, there is one row."""
        rows = [self.values[at : at + WARP] for at in range(0, len(self.values), WARP)]
        return [rows[0] * (WARP // len(rows[0]))] if len(set(rows)) == 1 else rows


@dataclass(frozen=True, slots=True)
class Name:
    """A special register, a function, or the sink `_`."""

    text: str


@dataclass(frozen=True, slots=True)
class Not:
    base: "Operand"


@dataclass(frozen=True, slots=True)
class Address:
    """`[base + offset]`, or the same sum as a value."""

    base: "Operand"
    offset: int


@dataclass(frozen=True, slots=True)
class Generic:
    """`generic(variable)` in an initialiser."""

    base: "Operand"


@dataclass(frozen=True, slots=True)
class AddressByte:
    """One byte of an address, in the initialiser of a byte array."""

    base: "Operand"
    index: int


Operand: TypeAlias = (
    Register | Label | Variable | Immediate | Table | Name | Not | Address | Generic | AddressByte
)

CARRY = Register("%carry", 1)
# The shared memory in which cooperative groups sync tiles of several warps. It must be zero when a
# block starts.
RESERVED_SHARED = Variable("%reserved_smem_offset_1", "shared", "b8", 288, 16)


class Opcode(NamedTuple):
    text: str
    name: str
    modifiers: tuple[str, ...]
    types: tuple[str, ...]

    def has(self, *modifiers: str) -> bool:
        return bool(self.modifiers) and not {*modifiers}.isdisjoint(self.modifiers)

    @property
    def spaces(self) -> list[str]:
        """The global and shared state spaces that it names, in order and as it spells them."""
        return list(_spaces_in(self.text))

    def choice(self, *modifiers: str) -> str | None:
        """Returns whichever of `modifiers` the opcode has, or None."""
        for word in self.modifiers:
            if word in modifiers:
                return word
        return None


@functools.cache
def _spaces_in(text: str) -> tuple[str, ...]:
    return tuple(word for word in text.split(".") if word in _SPACES)


@functools.cache
def opcode(text: str) -> Opcode:
    name, *words = text.replace(".shared::cta", ".shared").split(".")
    modifiers = tuple(word for word in words if not is_type(word))
    if name in _PLAIN_ACCESSES and "shared::cluster" in words and "async" not in words:
        modifiers += ("shared",)  # `clusters` explains why one lowering serves both.
    return Opcode(text, name, modifiers, tuple(filter(is_type, words)))


@dataclass(eq=False, slots=True)
class Instruction:
    """One PTX instruction. Vector operands are flattened into `outputs` and `inputs`."""

    opcode: Opcode
    outputs: list[Operand]
    inputs: list[Operand]
    place: str
    guard: Operand | None = None
    files: tuple[str, ...] = ()
    """The source files of the chain of calls through which the instruction was inlined."""
    has_own_place: bool = True
    """False if the instruction has no line, as when the compiler merged the ends of two branches.
    """

    @property
    def reads(self) -> list[Register]:
        return registers_in(self.inputs)

    @property
    def writes(self) -> list[Register]:
        return registers_in(self.outputs)

    def copy(self) -> "Instruction":
        """This is several times faster than `copy.copy`."""
        return Instruction(*_FIELDS_OF(self))

    def derive(self, text: str, outputs: list[Operand], inputs: list[Operand]) -> "Instruction":
        """Returns a new instruction with this one's source location and guard."""
        return Instruction(opcode(text), outputs, inputs, self.place, self.guard)

    def move(self, target: Register, source: Operand) -> "Instruction":
        return self.derive(
            "mov.pred" if target.bits == 1 else f"mov.b{target.bits}", [target], [source]
        )

    def unsupported(self, reason: str) -> UnsupportedError:
        return unsupported(self.place, self.opcode.text, reason)


_FIELDS_OF = operator.attrgetter(*(each.name for each in fields(Instruction)))

Statement: TypeAlias = Instruction | Label


@dataclass
class Routine:
    """A kernel or a device function."""

    name: str
    results: list[Variable | Register]
    params: list[Variable | Register]
    body: list[Statement]
    directives: dict[str, tuple[int, ...]]
    """Those before the body, such as `.maxntid`, with their numbers."""


@dataclass
class Body:
    """A routine that is ready for lowering."""

    results: list[Register]
    params: list[Register]
    statements: list[Statement]
    kernel_params: list[Variable]
    is_kernel: bool
    has_subroutines: bool = False
    """Whether calls have become branches, so that the control flow no longer shows where lanes
    reconverge.
    """
    is_fused: bool = False
    """Whether one warp stands for several, so that its collectives have nothing to do with each
    other.
    """
    directives: dict[str, tuple[int, ...]] = field(default_factory=dict)


def callee(instruction: Instruction) -> str | None:
    """Returns the name of the function that a direct call calls, and None for any other
    instruction.
    """
    if instruction.opcode.name == "call" and isinstance(target := instruction.inputs[0], Name):
        return target.text
    return None


def align_up(size: int, alignment: int) -> int:
    return -(-size // alignment) * alignment


def registers_in(operands: list[Operand]) -> list[Register]:
    found = []  # Every pass calls this for every instruction, and a plain loop is the fastest.
    for item in operands:
        if type(item) is Register:
            found.append(item)
        elif isinstance(item, (Address, Not)) and type(item.base) is Register:
            found.append(item.base)
    return found


def renamed(operand: Operand, names: Mapping[Any, Register]) -> Operand:
    if isinstance(operand, Address | Not):
        return replace(operand, base=renamed(operand.base, names))
    return names.get(operand, operand)


def unsupported(place: str, what: str, reason: str) -> UnsupportedError:
    return UnsupportedError(
        f"{place}: the CPU device cannot run '{what}': {reason}. "
        "Run this kernel on a GPU, or write that line another way."
    )


def describe(operand: Operand) -> str:
    if isinstance(operand, Register | Label | Variable):
        return operand.name
    if isinstance(operand, Immediate):
        return str(operand.value)
    if isinstance(operand, Table):
        return "a table"
    return operand.text if isinstance(operand, Name) else describe(operand.base)
