"""Lowers the tensor-core instructions.

Every fragment uses the layout that the PTX manual gives for `mma`, since it leaves that of `wmma`
unspecified. The lanes form 8 rows of 4, and each lane holds runs of consecutive elements of its
row.
"""

import functools
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

from jitkit.devices.cpu.emit import F32, F64, I16, I64, Function, Value, constant, vector
from jitkit.devices.cpu.ptx import lanes
from jitkit.devices.cpu.ptx.access import Access
from jitkit.devices.cpu.ptx.rules import bits, integers, numbers
from jitkit.devices.cpu.ptx.rules.functions import passing, read_slot, write_slot
from jitkit.devices.cpu.ptx.rules.table import Lowering, Op, Result, effect
from jitkit.devices.cpu.ptx.syntax import (
    WARP,
    Immediate,
    Instruction,
    Opcode,
    Operand,
    Register,
    bits_of,
)
from jitkit.devices.cpu.ptx.values import varying_value
from jitkit.devices.cpu.ptx.warp import Warp, unlikely

_TYPES = "f16 bf16 tf32 e4m3 e5m2 f32 f64 s8 u8 s4 u4 b1 s32"
_COMMON = "sync aligned row col m8n8k4 m8n8k32 m8n8k128"
_WMMA = f"{_COMMON} m16n16k16 m32n8k16 m8n32k16 m16n16k8"
_MMA = f"{_COMMON} m8n8k16 " + " ".join(f"m16n8k{k}" for k in (4, 8, 16, 32, 64, 128, 256))
_ARITHMETIC = "satfinite rn xor and popc"


class Fragment(NamedTuple):
    """The layout of one matrix across a warp.

    B is stored transposed, so that the rows of both A and B run along k.
    """

    rows: int
    columns: int
    run: int
    type: str

    @property
    def per_register(self) -> int:
        return max(32 // bits_of(self.type), 1)

    @property
    def elements(self) -> int:
        """The number of elements in each lane."""
        return self.rows * self.columns // WARP

    @property
    def registers(self) -> int:
        return self.elements // self.per_register

    def position(self, element: int, lane: int) -> tuple[int, int]:
        unit, within = divmod(element, self.run)
        across, down = divmod(unit, self.rows // 8)
        return 8 * down + lane // 4, (4 * across + lane % 4) * self.run + within

    def holder(self, row: int, column: int) -> tuple[int, int]:
        """Returns the element number and the lane that hold a position of the matrix."""
        runs, within = divmod(column, self.run)
        unit = runs // 4 * (self.rows // 8) + row // 8
        return unit * self.run + within, row % 8 * 4 + runs % 4


def shape_of(opcode: Opcode) -> tuple[int, int, int]:
    shape = re.search(r"\.m(\d+)n(\d+)k(\d+)", opcode.text)
    if shape is None:
        raise ValueError("it names no shape")
    m, n, k = map(int, shape.groups())
    return m, n, k


def _fragment(op: Op | Instruction, role: str, type: str) -> Fragment:
    m, n, k = shape_of(op.opcode)
    if role in "cd":
        return Fragment(m, n, 2, type)
    fragment = Fragment(m if role == "a" else n, k, max(32 // bits_of(type), 1), type)
    if fragment.columns < 4 * fragment.run:
        raise ValueError("it does not have that shape for these types")
    return fragment


def _outlined(lower: Callable[[Op], Sequence[Value]]) -> Lowering:
    """Emits a rule's code out of line, since it is long and unrolled kernels use it many times."""

    def call(op: Op) -> Result:
        fn, warp = op.fn, op.warp
        if not warp.is_full:
            with fn.when(unlikely(fn, fn.compare("ne", warp.mask, lanes.FULL))):
                reason = f"{op.name} was reached without the rest of the warp"
                warp.fail(op.instruction.place, reason)
        if op.name == "stmatrix":
            _require_aligned_rows(op)
        word = 64 if "f64" in op.opcode.types else 32
        arguments = [_argument(op, index, word) for index in range(len(op.operands))]
        widths = tuple(argument.type.bits for argument in arguments)
        define = functools.partial(_define, op=op, widths=widths, lower=lower)
        with passing(fn, warp.scratch, arguments, [word] * len(op.instruction.outputs)) as (
            buffers,
            results,
        ):
            warp.call_subroutine((op.opcode, widths), define, *warp.context, warp.mask, *buffers)
        return results

    return call


def _require_aligned_rows(op: Op) -> None:
    fn, rows = op.fn, (1 << 8 * (len(op.operands) - 1)) - 1
    misaligned = lanes.freeze(fn, fn.compare("ne", fn.binary("and", op.get(0, "u32"), 15), 0))
    used = fn.binary("and", lanes.to_mask(fn, misaligned), rows)
    with fn.when(unlikely(fn, fn.compare("ne", used, 0))):
        op.warp.fail(op.instruction.place, "a row of stmatrix is not aligned to 16 bytes")


def _argument(op: Op, index: int, word: int) -> Value:
    is_literal = isinstance(op.instruction.inputs[index], Immediate)
    return op.get(index, f"b{word}") if is_literal else op.operands[index].vector(op.fn)


def _define(
    fn: Function, op: Op, widths: Sequence[int], lower: Callable[[Op], Sequence[Value]]
) -> None:
    warp = Warp(fn, op.warp.symbols, op.warp.machine)
    warp.mask = lanes.FULL
    arguments, results = warp.extra_params
    operands = [varying_value(read_slot(fn, arguments, *slot)) for slot in enumerate(widths)]
    instruction = replace(op.instruction, inputs=[Register("", width) for width in widths])
    values = lower(Op(warp, instruction, operands))
    if len(values) != len(instruction.outputs):
        raise ValueError("its results do not fit its shape")
    for index, value in enumerate(values):
        write_slot(fn, results, index, value)
    fn.do("ret void")


def widen(op: Op, word: Value, type: str) -> list[Value]:
    """Unpacks a register's elements to float32, float64 or int32. One-bit elements stay packed."""
    fn, width = op.fn, bits_of(type)
    if type in ("f32", "f64", "tf32"):
        word = fn.binary("and", word, -1 << 13) if type == "tf32" else word
        return [fn.cast("bitcast", word, F64 if type == "f64" else F32)]
    if numbers.is_float(type):
        pairs = bits.split(fn, word, 2) if width == 8 else [word]
        return [value for pair in pairs for value in numbers.unpack(op, pair, f"{type}x2")]
    if type == "b1":
        return [word]
    return [integers.field(fn, word, at, width, type[0] == "s") for at in range(0, 32, width)]


def _elements(op: Op, fragment: Fragment, first: int) -> list[Value]:
    type = fragment.type
    indices = range(first, first + fragment.registers)
    words = (op.get(index, "b64" if type == "f64" else "b32") for index in indices)
    return [value for word in words for value in widen(op, word, type)]


@effect("wmma", _TYPES, f"mma {_WMMA} {_ARITHMETIC}")
@effect("mma", _TYPES, f"{_MMA} {_ARITHMETIC}")
@_outlined
def _multiply(op: Op) -> list[Value]:
    fn, types = op.fn, op.opcode.types
    d_type, a_type, b_type, c_type = (
        types if len(types) == 4 else (types[0], "f16", "f16", types[1])
    )
    a, b, c = (_fragment(op, *pair) for pair in zip("abc", (a_type, b_type, c_type), strict=True))
    if op.has("satfinite") and d_type != "s32":
        raise ValueError("it saturates only integers")
    # wmma repeats f16 elements to fill 8 registers.
    a_count, b_count = (
        (8, 8) if op.name == "wmma" and a_type == "f16" else (a.registers, b.registers)
    )
    if len(op.operands) != a_count + b_count + c.registers:
        raise ValueError("its operands do not fit its shape")
    addends = _elements(op, c, a_count + b_count)
    start = [constant(x.type, 0) for x in addends] if op.has("satfinite") else addends
    totals = _product(op, a, b, c, [*start, *_elements(op, a, 0), *_elements(op, b, a_count)])
    if op.has("satfinite"):
        return [fn.intrinsic("sadd.sat", *pair) for pair in zip(totals, addends, strict=True)]
    if d_type == "f16":
        return [numbers.pack(op, totals[at : at + 2], "f16x2") for at in range(0, len(totals), 2)]
    return totals


def _product(op: Op, a: Fragment, b: Fragment, c: Fragment, values: list[Value]) -> list[Value]:
    """Returns the elements of A * B + C. `values` holds the elements of C, then A, then B."""
    fn, logic = op.fn, op.choice("xor", "and")
    if a.type == "b1":
        a, b = (x._replace(columns=x.columns // 32, run=1) for x in (a, b))

    @functools.cache
    def factor(first: int, fragment: Fragment, rows: tuple[int, ...], k: int) -> Value:
        holders = [fragment.holder(row, k) for row in rows]
        return lanes.shuffle(fn, [values[first + holders[0][0]]], [lane for _, lane in holders])

    for k in range(a.columns):
        for element in range(c.elements):
            rows, columns = zip(*(c.position(element, lane) for lane in range(WARP)), strict=True)
            x, y = factor(c.elements, a, rows, k), factor(c.elements + a.elements, b, columns, k)
            values[element] = accumulate(fn, x, y, values[element], logic)
    return values[: c.elements]


def accumulate(fn: Function, x: Value, y: Value, total: Value, logic: str | None) -> Value:
    if x.type.is_float:
        return fn.intrinsic("fma", x, y, total)
    term = fn.intrinsic("ctpop", fn.binary(logic, x, y)) if logic else fn.binary("mul", x, y)
    return fn.binary("add", total, term)


def _access(op: Op, addresses: Value, width: int) -> Access:
    space = op.choice("shared", "global")
    return Access(op.warp, varying_value(addresses), space, lanes.integer(width))


def _load(op: Op, addresses: Value, width: int) -> Value:
    (value,) = _access(op, addresses, width).load()
    return value if isinstance(value, Value) else value.vector(op.fn)


def _lies_along_rows(opcode: Opcode, role: str) -> bool:
    return opcode.has("col" if role == "b" else "row")


def tile_in_memory(access: Instruction) -> tuple[int, int, Operand]:
    """Returns the number of rows in memory, their length and their stride, for a wmma load or
    store.
    """
    opcode = access.opcode
    role = opcode.choice("a", "b", "d") or "c"
    fragment = _fragment(access, role, opcode.types[-1])
    lines, length = fragment[:2] if _lies_along_rows(opcode, role) else fragment[1::-1]
    stride, *_ = *access.inputs[1 + fragment.registers * (role == "d") :], Immediate(length)
    return lines, length, stride


def _tile_addresses(op: Op, role: str, stride_index: int) -> tuple[int, list[list[Value]]]:
    """Returns the width in bits of each memory access, and the addresses of the accesses for each
    register of the fragment.
    """
    fn, fragment = op.fn, _fragment(op, role, op.type)
    along_rows = _lies_along_rows(op.opcode, role)
    stride = constant(I64.times(WARP), fragment.columns if along_rows else fragment.rows)
    if len(op.operands) > stride_index:
        stride = lanes.resize(fn, op.get(stride_index, "u32"), 64)
    base, step = op.get(0, "u64"), fragment.per_register if along_rows else 1

    def address(element: int) -> Value:
        positions = (fragment.position(element, lane) for lane in range(WARP))
        rows, columns = (vector(I64, numbers) for numbers in zip(*positions, strict=True))
        major, minor = (rows, columns) if along_rows else (columns, rows)
        index = fn.binary("add", fn.binary("mul", major, stride), minor)
        return fn.binary("add", base, fn.binary("lshr", fn.binary("mul", index, op.bits), 3))

    if step * op.bits < 8:
        raise ValueError("elements smaller than a byte have only one layout")
    firsts = range(0, fragment.elements, fragment.per_register)
    pieces = range(0, fragment.per_register, step)
    return step * op.bits, [[address(first + piece) for piece in pieces] for first in firsts]


@effect("wmma", _TYPES, f"load a b c global shared {_WMMA}")
@_outlined
def _load_tile(op: Op) -> list[Value]:
    width, registers = _tile_addresses(op, op.choice("a", "b") or "c", 1)
    words = [bits.join(op.fn, [_load(op, at, width) for at in pieces]) for pieces in registers]
    return words * (len(op.instruction.outputs) // len(words))


@effect("wmma", _TYPES, f"store d global shared {_WMMA}")
@_outlined
def _store_tile(op: Op) -> list[Value]:
    width, registers = _tile_addresses(op, "d", 1 + _fragment(op, "d", op.type).registers)
    for index, pieces in enumerate(registers, 1):
        values = bits.split(op.fn, op.get(index, f"b{width * len(pieces)}"), len(pieces))
        for addresses, value in zip(pieces, values, strict=True):
            _access(op, addresses, width).store([varying_value(value)])
    return []


def transposed(fn: Function, words: Value) -> Value:
    """Transposes an 8x8 matrix of 16-bit elements."""
    halves = fn.value(I16.times(2 * WARP), f"bitcast {words} to {I16.times(2 * WARP)}")
    swapped = lanes.shuffle(fn, [halves], [index % 8 * 8 + index // 8 for index in range(2 * WARP)])
    return fn.value(words.type, f"bitcast {swapped} to {words.type}")


def _row_words(op: Op, index: int) -> Value:
    """Returns the address of each lane's word in one matrix of an `ldmatrix` or `stmatrix`.

    Each lane supplies the address of one row, and holds one word of a row.
    """
    fn, rows = op.fn, op.get(0, "u32" if op.has("shared") else "u64")
    starts = lanes.shuffle(fn, [rows], [8 * index + lane // 4 for lane in range(WARP)])
    within = vector(rows.type.scalar, [4 * (lane % 4) for lane in range(WARP)])
    return fn.binary("add", starts, within)


@effect("ldmatrix", "b16", "sync aligned m8n8 x1 x2 x4 trans shared")
@_outlined
def _load_matrices(op: Op) -> list[Value]:
    matrices = [
        _load(op, _row_words(op, index), 32) for index in range(len(op.instruction.outputs))
    ]
    return [transposed(op.fn, words) for words in matrices] if op.has("trans") else matrices


@effect("stmatrix", "b16", "sync aligned m8n8 x1 x2 x4 trans shared")
@_outlined
def _store_matrices(op: Op) -> list[Value]:
    for index in range(len(op.operands) - 1):
        words = op.get(1 + index, "b32")
        words = transposed(op.fn, words) if op.has("trans") else words
        _access(op, _row_words(op, index), 32).store([varying_value(words)])
    return []


@effect("movmatrix", "b16", "sync aligned m8n8 trans")
@_outlined
def _transpose(op: Op) -> list[Value]:
    return [transposed(op.fn, op.get(0, "b32"))]
