"""Resolves the names in a kernel: variables, functions and special registers."""

import struct
from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import Any, Protocol

from jitkit.devices.cpu.checks import Runtime
from jitkit.devices.cpu.emit import I32, PTR, Function, Module, Type, Value, constant
from jitkit.devices.cpu.ptx import shapes, syntax
from jitkit.devices.cpu.ptx.calls import Counters, Instrumenter, Preparer
from jitkit.devices.cpu.ptx.evaluation import Known, compact
from jitkit.devices.cpu.ptx.flow import Block
from jitkit.devices.cpu.ptx.parser import Unit
from jitkit.devices.cpu.ptx.shapes import UNIFORM, VARYING, Shape
from jitkit.devices.cpu.ptx.syntax import (
    WARP,
    Address,
    AddressByte,
    Body,
    Generic,
    Immediate,
    Instruction,
    Name,
    Operand,
    Table,
    Variable,
    align_up,
    bits_of,
)
from jitkit.devices.cpu.ptx.threads import AXES, Threads, dense


class Sanitizer(Instrumenter, Protocol):
    """What the compiler needs from the sanitizer. `checking.KernelChecks` implements it."""

    runtime: Runtime

    def mark_joins(self, blocks: list[Block]) -> None: ...

    def check_operation(self, op: Any, name: str, description: Value, mask: Value) -> None:
        """`op` is a rule's `Op`, which is defined above this module."""

    def start_kernel(self, entry: Function, symbols: "Symbols", shared: Value) -> None: ...


def encode(number: Immediate, type: str) -> int:
    """Returns the bits of a literal that is used as `type`."""
    bits, value = bits_of(type), number.value
    if number.float_bits == bits or (type not in ("f32", "f64") and isinstance(value, int)):
        return int(value)
    if number.float_bits:
        raw = int(value).to_bytes(number.float_bits // 8, "little")
        (value,) = struct.unpack("<f" if number.float_bits == 32 else "<d", raw)
    return int.from_bytes(struct.pack("<f" if bits == 32 else "<d", value), "little")


class Layout:
    """Assigns consecutive, aligned offsets to variables."""

    def __init__(self, variables: Iterable[Variable] = (), start: int = 0) -> None:
        self.size = start
        self.offsets = {item: self.reserve(item.size, item.align) for item in variables}

    def reserve(self, size: int, alignment: int) -> int:
        offset = align_up(self.size, alignment)
        self.size = offset + size
        return offset


class Symbols:
    """The variables and functions that a routine can reach.

    `threads` is None for a device function that is called from outside a CUDA C kernel.
    """

    def __init__(
        self,
        unit: Unit,
        module: Module,
        root: Body,
        threads: Threads | None,
        constants: Sequence[str] = (),
        checks: Sanitizer | None = None,
        counters: Counters | None = None,
        is_quick: bool = False,
    ) -> None:
        self.is_quick = is_quick
        """Whether the time to compile matters more than the speed of the code."""
        self.checks, self.counters = checks, counters
        self.unit, self.module, self.constants = unit, module, constants
        self.block = threads.block if threads else None
        self.threads = threads or dense((WARP, 1, 1))
        self.warps = self.threads.warps
        self.has_partial_warp = set(self.threads.masks) != {syntax.ALL_LANES}
        self.functions: dict[str, Body] = {}
        self.subroutines: dict[Hashable, str] = {}
        """The names of the out-of-line helper functions that rules have defined so far."""
        self.long_results: dict[Hashable, Type | None] = {}
        """For `outlining`, the result of each kind of instruction, or None if it stays inline."""
        self._prefix = f"ptx{len(module.functions)}."
        self._preparer = Preparer(unit, checks, counters)
        self.calls = self._preparer.graph
        self._tables: dict[tuple[tuple[int, ...], Type], str] = {}
        self._variables: dict[Variable, None] = {}
        self._collect(_mentioned(root))
        self.params = Layout(root.kernel_params)
        self._place_shared()
        statements = (item for body in (root, *self.functions.values()) for item in body.statements)
        names = {item.opcode.name for item in statements if isinstance(item, Instruction)}
        self.has_wgmma = "wgmma" in names
        self.has_atomics = not names.isdisjoint(("atom", "red"))
        self.reaches_peers = "mapa" in names
        """Whether the code makes addresses in the shared memory of the cluster's other blocks."""
        self._positions = {f"%tid.{axis}": self.threads.indices(axis) for axis in AXES}
        self._positions["%laneid"] = tuple(range(WARP)) * self.warps
        self._thread_shapes = {
            name: self.shape_of(Table(values)) for name, values in self._positions.items()
        }
        self._positions["%warpid"] = tuple(lane // WARP for lane in range(self.warps * WARP))
        self._positions = {name: compact(values) for name, values in self._positions.items()}

    def link_name(self, name: str) -> str:
        return self._prefix + name

    def shape_of(self, operand: Operand) -> Shape:
        if isinstance(operand, Immediate) and isinstance(operand.value, int):
            return shapes.constant(operand.value)
        if isinstance(operand, Table):
            return shapes.of_table(tuple(operand.rows))
        if isinstance(operand, Variable) and operand.space == "shared":
            return shapes.constant(self._shared_offsets[operand.name, operand.size])
        if isinstance(operand, Variable) and operand.space == "local":
            stride = 4 if operand.is_interleaved else align_up(operand.size, operand.align)
            offsets = tuple(range(0, WARP * stride, stride))
            return Shape(1, offsets, min(operand.align, stride, 64).bit_length() - 1)
        return self._special_shape(operand.text) if isinstance(operand, Name) else UNIFORM

    def known(self, operand: Operand) -> Known | None:
        """Returns what a literal, a shared variable's address or a thread's position is in each
        lane of the block. Any other operand gives None.
        """
        if isinstance(operand, Name) and operand.text in self._positions:
            return self._positions[operand.text]
        if isinstance(operand, Immediate) and operand.float_bits:
            return None
        number = self.shape_of(operand).constant
        return None if number is None else (number,)

    @property
    def used_variables(self) -> list[Variable]:
        return list(self._variables)

    def uses(self, variable: Variable) -> bool:
        return variable in self._variables

    def global_address(self, variable: Variable) -> Value:
        name = f"@{self.link_name(variable.name)}"
        if variable.is_extern or variable.name in self.constants:
            raise ValueError(f"the address of {variable.name} is not known before the launch")
        if name not in self.module.globals:
            # Reserve the name first, since the initialiser may contain the variable's own address.
            self.module.globals[name] = ""
            kind = "constant" if variable.space == "const" else "global"
            data = self._initialiser(variable)
            align = max(variable.align, 16)
            linkage = "internal" if variable.name.startswith(syntax.COMPILERS_VARIABLES) else "weak"
            self.module.variables += [name[1:]] if linkage == "weak" else []
            self.module.globals[name] = f"{name} = {linkage} {kind} {data}, align {align}"
        return Value(PTR, name)

    def function_address(self, name: str) -> Value:
        self.module.shows_functions = True
        return Value(PTR, f"@{self.link_name(name)}")

    def table(self, values: tuple[int, ...], type: Type = I32) -> Value:
        """Returns a pointer to a constant array of integers."""
        if (values, type) not in self._tables:
            name = self._tables[values, type] = f"@{self.link_name(f'table.{len(self._tables)}')}"
            items = ", ".join(str(constant(type, value)) for value in values)
            array = f"[{len(values)} x {type}] [{items}]"
            self.module.globals[name] = f"{name} = private constant {array}"
        return Value(PTR, self._tables[values, type])

    def _collect(self, operands: Iterable[Operand]) -> None:
        pending = list(operands)
        while pending:
            operand = pending.pop()
            if isinstance(operand, Address | Generic | AddressByte):
                pending.append(operand.base)
            elif isinstance(operand, Variable) and operand not in self._variables:
                self._variables[operand] = None
                pending += operand.initial
            elif isinstance(operand, Name) and self._is_new_function(operand.text):
                body = self.functions[operand.text] = self._preparer.function(operand.text)
                pending += _mentioned(body)

    def _is_new_function(self, name: str) -> bool:
        return self.calls.is_function(name) and name not in self.functions

    def _place_shared(self) -> None:
        """Lays out shared memory as ptxas does, since swizzles and alignment go by the address.

        Variables are matched by name, since each inlined copy of a function has its own `Variable`.
        """
        shared = {(v.name, v.size): v for v in reversed(self._variables) if v.space == "shared"}
        declared = sorted(shared.values(), key=lambda variable: variable.position)
        layout = Layout(variable for variable in declared if not variable.is_extern)
        dynamic = [max(variable.align, 16) for variable in declared if variable.is_extern]
        self.has_dynamic_shared = bool(dynamic)
        self.shared_alignment = max([128, *(variable.align for variable in shared.values())])
        self.static_shared = align_up(layout.size, max(dynamic, default=self.shared_alignment))
        self._shared_offsets = {
            key: layout.offsets.get(variable, self.static_shared)
            for key, variable in shared.items()
        }

    def _special_shape(self, name: str) -> Shape:
        if name.startswith("%lanemask"):
            return VARYING
        if self.block and name.startswith("%ntid.") and name[-1] in AXES:
            return shapes.constant(self.block[AXES.index(name[-1])])
        return self._thread_shapes.get(name, UNIFORM)

    def _initialiser(self, variable: Variable) -> str:
        """Returns a variable's initial value, as a packed LLVM struct of bytes and addresses."""
        width = bits_of(variable.type) // 8
        fields: list[tuple[str, str]] = []
        data = bytearray()
        for item in variable.initial:
            if isinstance(item, Immediate):
                data += (encode(item, variable.type) % (1 << 8 * width)).to_bytes(width, "little")
            elif not isinstance(item, AddressByte) or item.index == 0:
                fields += [_bytes_field(data), ("ptr", self._constant_address(item))]
                data = bytearray()
        rest = variable.size - width * len(variable.initial)
        fields += [_bytes_field(data), (f"[{rest} x i8]", "zeroinitializer")]
        types = ", ".join(type for type, _ in fields)
        return f"<{{{types}}}> <{{{', '.join(map(' '.join, fields))}}}>"

    def _constant_address(self, operand: Operand) -> str:
        if isinstance(operand, Generic | AddressByte):
            return self._constant_address(operand.base)
        if isinstance(operand, Address):
            base = self._constant_address(operand.base)
            return f"getelementptr (i8, ptr {base}, i64 {operand.offset})"
        if isinstance(operand, Variable) and operand.space in ("global", "const"):
            return self.global_address(operand).ref
        if isinstance(operand, Name) and operand.text in self.functions:
            return self.function_address(operand.text).ref
        raise ValueError(f"an initialiser refers to {syntax.describe(operand)}")


def _bytes_field(data: bytearray) -> tuple[str, str]:
    return f"[{len(data)} x i8]", 'c"' + "".join(f"\\{byte:02x}" for byte in data) + '"'


def _mentioned(body: Body) -> Iterator[Operand]:
    for statement in body.statements:
        if isinstance(statement, Instruction):
            yield from statement.inputs
