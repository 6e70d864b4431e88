"""A small writer of LLVM IR text, several times faster than building llvmlite's object graph."""

import functools
import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

_FLOAT_BITS = {"half": 16, "float": 32, "double": 64}
# The operands that leave an integer as it is.
_IDENTITIES = dict.fromkeys(("add", "or", "xor", "sub", "shl"), ("0", "false")) | {
    "and": ("-1", "true")
}
_COMMUTATIVE = ("add", "or", "xor", "and")


class Type(NamedTuple):
    """An LLVM scalar type, or a vector of that type if `lanes` is nonzero."""

    name: str
    lanes: int = 0

    # A compile asks for these at nearly every instruction, and there are few types.
    @functools.cache  # noqa: B019
    def __str__(self) -> str:
        return f"<{self.lanes} x {self.name}>" if self.lanes else self.name

    @property
    @functools.cache  # noqa: B019
    def scalar(self) -> "Type":
        return Type(self.name)

    @property
    def is_float(self) -> bool:
        return self.name in _FLOAT_BITS

    @property
    @functools.cache  # noqa: B019
    def bits(self) -> int:
        """The width of one lane, in bits."""
        return 64 if self.name == "ptr" else _FLOAT_BITS.get(self.name) or int(self.name[1:])

    @property
    def suffix(self) -> str:
        """The type as it is spelled in the name of an overloaded intrinsic."""
        scalar = "p0" if self.name == "ptr" else f"f{self.bits}" if self.is_float else self.name
        return f"v{self.lanes}{scalar}" if self.lanes else scalar

    @functools.cache  # noqa: B019
    def times(self, lanes: int) -> "Type":
        return Type(self.name, lanes)


VOID, PTR = Type("void"), Type("ptr")
I1, I8, I16, I32, I64 = (Type(f"i{bits}") for bits in (1, 8, 16, 32, 64))
F16, F32, F64 = (Type(name) for name in _FLOAT_BITS)


class Value(NamedTuple):
    type: Type
    ref: str

    def __str__(self) -> str:
        return f"{self.type} {self.ref}"


def constant(type: Type, number: float) -> Value:
    """Returns a constant that has `number` in every lane."""
    # A cache would take -0.0 for 0.0.
    return _integer_constant(type, number) if isinstance(number, int) else _constant(type, number)


def _constant(type: Type, number: float) -> Value:
    if type.lanes:
        return Value(type, f"splat ({constant(type.scalar, number)})")
    if type == F16:
        return Value(type, f"0xH{struct.pack('>e', number).hex()}")
    if type == F32:
        (number,) = struct.unpack("f", struct.pack("f", number))
    if type.is_float:
        return Value(type, f"0x{struct.pack('>d', number).hex()}")
    if type == I1:
        return Value(type, "true" if number else "false")
    half = 1 << (type.bits - 1)
    return Value(type, str((int(number) + half) % (2 * half) - half))


_integer_constant = functools.lru_cache(4096)(_constant)


def vector(scalar: Type, numbers: Sequence[float]) -> Value:
    return (_vector if scalar.is_float else _integer_vector)(scalar, tuple(numbers))


def _vector(scalar: Type, numbers: tuple[float, ...]) -> Value:
    lanes = ", ".join(str(constant(scalar, number)) for number in numbers)
    return Value(scalar.times(len(numbers)), f"<{lanes}>")


_integer_vector = functools.lru_cache(1024)(_vector)


class Module:
    def __init__(self) -> None:
        self.globals: dict[str, str] = {}
        self.functions: list[Function] = []
        self.spins = False
        """Whether any code emitted so far may busy-wait for another block."""
        self.variables: list[str] = []
        """The globals that two builds must share. They are weak until `codegen` links them."""
        self.shows_functions = False
        """Whether a kernel can see the address of a function."""

    def function(
        self, name: str, result: Type, params: Sequence[Type], *, exported: bool = False
    ) -> "Function":
        self.functions.append(Function(self, name, result, params, exported))
        return self.functions[-1]

    def string(self, text: str) -> Value:
        data = text.encode() + b"\0"
        escaped = "".join(f"\\{byte:02x}" for byte in data)
        name = f"@.text{len(self.globals)}"
        self.globals[name] = f'{name} = private constant [{len(data)} x i8] c"{escaped}"'
        return Value(PTR, name)

    def __str__(self) -> str:
        defined = {f"@{function.name}" for function in self.functions}
        lines = [line for name, line in self.globals.items() if name not in defined]
        return "\n".join([*lines, *map(str, self.functions)])


class Function:
    """An LLVM function being written.

    Instructions are appended to the current basic block, and `start` opens the next block. Some
    that would do nothing are left out, since a quick build has no pass to remove them.
    """

    def __init__(
        self, module: Module, name: str, result: Type, params: Sequence[Type], exported: bool
    ) -> None:
        self.module, self.name, self.result, self.exported = module, name, result, exported
        self.params = [Value(type, f"%arg{index}") for index, type in enumerate(params)]
        self.attributes = ["nounwind"]
        self.block = "entry"
        self._allocas: list[str] = []
        self._lines: list[str] = []
        self._names = 0
        self._uncast: dict[str, Value] = {}
        """The operand of each bitcast."""
        self._splats: dict[tuple[Value, int], Value] = {}
        """Those of the current block."""

    def __str__(self) -> str:
        linkage = "" if self.exported else "internal "
        params = ", ".join(map(str, self.params))
        head = f"define {linkage}{self.result} @{self.name}({params}) {' '.join(self.attributes)}"
        return "\n".join([head + " {", "entry:", *self._allocas, *self._lines, "}"])

    @property
    def length(self) -> int:
        return len(self._lines)

    def fresh(self, hint: str = "v") -> str:
        """Returns a new name for a value or a label."""
        self._names += 1
        return f"{hint}{self._names}"

    def do(self, instruction: str) -> None:
        self._lines.append(f"  {instruction}")

    def value(self, type: Type, instruction: str) -> Value:
        self._names += 1
        ref = f"%v{self._names}"
        self._lines.append(f"  {ref} = {instruction}")
        return Value(type, ref)

    def binary(self, op: str, a: Value, b: Value | float) -> Value:
        b = _like(a, b)
        if identities := _IDENTITIES.get(op):
            if b.ref in identities:
                return a
            if a.ref in identities and op in _COMMUTATIVE:
                return b
        return self.value(a.type, f"{op} {a}, {b.ref}")

    def compare(self, predicate: str, a: Value, b: Value | float) -> Value:
        op = "fcmp" if a.type.is_float else "icmp"
        return self.value(I1.times(a.type.lanes), f"{op} {predicate} {a}, {_like(a, b).ref}")

    def select(self, condition: Value, a: Value, b: Value | float) -> Value:
        return self.value(a.type, f"select {condition}, {a}, {_like(a, b)}")

    def cast(self, op: str, a: Value, scalar: Type) -> Value:
        """Converts each lane of `a` to the type `scalar`."""
        if a.type.name == scalar.name:
            return a
        type = scalar.times(a.type.lanes)
        return self.bitcast(a, type) if op == "bitcast" else self.value(type, f"{op} {a} to {type}")

    def bitcast(self, a: Value, type: Type) -> Value:
        source = self._uncast.get(a.ref, a)
        if source.type == type:
            return source
        result = self.value(type, f"bitcast {source} to {type}")
        self._uncast[result.ref] = source
        return result

    def splat(self, a: Value, lanes: int) -> Value:
        if known := self._splats.get((a, lanes)):
            return known
        type = a.type.times(lanes)
        first = self.value(type, f"insertelement {type} poison, {a}, i32 0")
        mask = f"{I32.times(lanes)} zeroinitializer"
        self._splats[a, lanes] = self.value(type, f"shufflevector {first}, {type} poison, {mask}")
        return self._splats[a, lanes]

    def call(self, result: Type, name: str, *args: Value) -> Value:
        if f"@{name}" not in self.module.globals:
            types = ", ".join(str(arg.type) for arg in args)
            self.module.globals[f"@{name}"] = f"declare {result} @{name}({types})"
        instruction = f"call {result} @{name}({', '.join(map(str, args))})"
        if result != VOID:
            return self.value(result, instruction)
        self.do(instruction)
        return Value(VOID, "")

    def intrinsic(self, name: str, *args: Value) -> Value:
        """Calls `llvm.<name>`, overloaded on the first argument's type and returning it."""
        return self.call(args[0].type, f"llvm.{name}.{args[0].type.suffix}", *args)

    def variable(self, type: Type) -> Value:
        """Allocates a stack slot, which LLVM later promotes to SSA values."""
        ref = f"%{self.fresh('slot')}"
        self._allocas.append(f"  {ref} = alloca {type}")
        return Value(PTR, ref)

    def offset(self, address: Value, count: Value | int, element: Type = I8) -> Value:
        if count == 0:
            return address
        index = count if isinstance(count, Value) else constant(I64, count)
        type = PTR.times(address.type.lanes or index.type.lanes)
        return self.value(type, f"getelementptr {element}, {address}, {index}")

    def load(self, type: Type, address: Value, align: int = 1) -> Value:
        return self.value(type, f"load {type}, {address}, align {align}")

    def store(self, value: Value, address: Value, align: int = 1) -> None:
        self.do(f"store {value}, {address}, align {align}")

    def start(self, label: str) -> None:
        self.block, self._splats = label, {}
        self._lines.append(f"{label}:")

    def jump(self, label: str) -> None:
        self.do(f"br label %{label}")

    def branch(self, condition: Value, taken: str, otherwise: str) -> None:
        self.do(f"br {condition}, label %{taken}, label %{otherwise}")

    @contextmanager
    def when(self, condition: Value) -> Iterator[None]:
        """Runs the code emitted inside the context only if `condition` is true."""
        body, after = self.fresh("then"), self.fresh("after")
        self.branch(condition, body, after)
        self.start(body)
        yield
        self.jump(after)
        self.start(after)

    @contextmanager
    def loop(self, first: Value, end: Value | int, step: int = 1) -> Iterator[Value]:
        """Emits a loop whose counter runs from `first` up to, but not including, `end`."""
        head, body, after = self.fresh("head"), self.fresh("body"), self.fresh("after")
        counter = self.variable(first.type)
        self.store(first, counter)
        self.jump(head)
        self.start(head)
        index = self.load(first.type, counter)
        self.branch(self.compare("slt", index, end), body, after)
        self.start(body)
        yield index
        self.store(self.binary("add nsw", index, step), counter)
        self.jump(head)
        self.start(after)


def _like(model: Value, operand: Value | float) -> Value:
    return operand if isinstance(operand, Value) else constant(model.type, operand)
