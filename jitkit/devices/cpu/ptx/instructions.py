"""Lowers one instruction by its rule: on scalars for each group of lanes, or on whole vectors."""

from collections.abc import Sequence

from jitkit.devices.cpu.emit import Value
from jitkit.devices.cpu.ptx import lanes, outlining, transfer
from jitkit.devices.cpu.ptx.registers import Registers
from jitkit.devices.cpu.ptx.rules import table
from jitkit.devices.cpu.ptx.rules.table import Op, Result, Rule
from jitkit.devices.cpu.ptx.shapes import Shape
from jitkit.devices.cpu.ptx.syntax import Instruction, Name, Register, describe
from jitkit.devices.cpu.ptx.values import WarpValue, flat_value, varying_value
from jitkit.devices.cpu.ptx.warp import Warp


def lower_instruction(warp: Warp, registers: Registers, instruction: Instruction) -> None:
    rule = table.find(instruction)
    try:
        op = read_operands(warp, registers, instruction)
        if rule.is_in_place:
            op.slots = registers.release(instruction.writes)
            rule.lower(op)
            return
        results = _evaluate(rule, op) if rule.is_pure else _as_list(rule.lower(op))
        if len(results) < len(instruction.outputs):
            raise ValueError("it has too many results")
        for output, result in zip(instruction.outputs, results, strict=False):
            if isinstance(output, Register):
                registers.write(output, _fit(op, result, output.bits))
            elif output != Name("_"):
                raise ValueError(f"{describe(output)} is not a register")
    except IndexError:
        raise instruction.unsupported("it has too few operands") from None
    except ValueError as error:
        raise instruction.unsupported(str(error)) from None


def read_operands(warp: Warp, registers: Registers, instruction: Instruction) -> Op:
    inputs = instruction.inputs
    if table.find(instruction).is_in_place:
        inputs = inputs[: -len(instruction.outputs)]
    if instruction.opcode.name == "call" and isinstance(inputs[0], Name):
        # The target is not evaluated, since it may be a CUDA built-in function that has no address.
        return Op(warp, instruction, [flat_value([warp.mask]), *map(registers.read, inputs[1:])])
    return Op(warp, instruction, [registers.read(operand) for operand in inputs])


def _as_list(result: Result) -> Sequence[Value | WarpValue]:
    if result is None:
        return []
    return [result] if isinstance(result, Value | WarpValue) else result


def _evaluate(rule: Rule, op: Op) -> Sequence[Value | WarpValue]:
    shape = transfer.result_shape(op.instruction, tuple([x.shape for x in op.operands]))
    if shape.is_varying:
        return _as_list(outlining.lower_on_vectors(rule, op))
    groups = [_as_list(rule.lower(op.in_lane(lane))) for lane in shape.leaders]
    origins = [_origin(op, shape, lane) for lane in shape.leaders] if shape.wrap else []
    outputs = zip(*groups, strict=True)
    return [
        WarpValue(shape, [p for p in parts if isinstance(p, Value)], origins) for parts in outputs
    ]


def _origin(op: Op, shape: Shape, lane: int) -> Value:
    """Returns the 32-bit index behind a result that may wrap.

    It is inherited from an operand, or is the operand being widened. An unsigned one has its
    top bit flipped, so that it wraps where a signed one would.
    """
    split = [(operand, operand.shape.split(shape.groups)) for operand in op.operands]
    # A `cvt` may widen the low half of a 64-bit register, whose own index then no longer matters.
    inherits = op.name != "cvt" or op.bits == 64
    for operand, operand_shape in split:
        if operand_shape.wrap and inherits:
            return operand.origin_at(op.fn, lane)
    widened = next(operand for operand, operand_shape in split if not operand_shape.is_flat)
    index = lanes.resize(op.fn, widened.at(op.fn, lane), 32)
    return index if op.is_signed else op.fn.binary("xor", index, 1 << 31)


def _fit(op: Op, result: Value | WarpValue, bits: int) -> WarpValue:
    """Resizes a result for its register, which may be wider than the instruction's type."""
    if isinstance(result, Value):
        result = varying_value(result) if result.type.lanes else flat_value([result])
    is_signed = bool(op.opcode.types) and op.opcode.types[0].startswith("s")
    parts = [lanes.resize(op.fn, lanes.as_bits(op.fn, p), bits, is_signed) for p in result.parts]
    return WarpValue(result.shape, parts, result.origins)
