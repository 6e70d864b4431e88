"""Lets an instruction for shared memory take a generic pointer.

A card reads only the low bits of a shared address, and those of a generic pointer are the same. So
inline PTX such as `ld.shared.f32 %0, [%1]` works there on a pointer that was never converted, and
kernels rely on it. Here the two differ, so each 64-bit address is converted if it is generic.
"""

from collections.abc import Iterator

from jitkit.devices.cpu.ptx.syntax import Address, Instruction, Register, Statement, Variable


def convert_generic_operands(statements: list[Statement]) -> list[Statement]:
    result: list[Statement] = []
    offsets = _shared_addresses([item for item in statements if isinstance(item, Instruction)])
    for item in statements:
        if isinstance(item, Instruction) and {*item.opcode.spaces} - {"global"}:
            result += _conversions(item, offsets)
        result.append(item)
    return result


def _shared_addresses(instructions: list[Instruction]) -> set[Register]:
    """Returns the registers that are only ever a shared variable's address plus some offset."""
    sums = [item for item in instructions if item.opcode.name in ("mov", "add")]
    found: set[Register] = set()

    def is_derived(item: Instruction) -> bool:
        return item.opcode.name in ("mov", "add") and any(
            x in found or (isinstance(x, Variable) and x.space == "shared") for x in item.inputs
        )

    for item in sums:
        found.update(item.writes if is_derived(item) else ())
    while others := {r for x in instructions for r in x.writes if r in found and not is_derived(x)}:
        found -= others
    return found


def _conversions(item: Instruction, offsets: set[Register]) -> Iterator[Instruction]:
    # The spaces name the addresses in order. One more address is that of a copy's mbarrier.
    spaces = iter(item.opcode.spaces)
    for index, operand in enumerate(
        item.inputs if item.opcode.name not in ("cvta", "mapa") else []
    ):
        if not isinstance(operand, Address) or next(spaces, "shared") == "global":
            continue
        base = operand.base
        if isinstance(base, Register) and base.bits == 64 and base not in offsets:
            converted = Register("%shared", 64)
            conversion = item.derive("cvta.to.shared.if_generic.u64", [converted], [base])
            conversion.guard, item.inputs[index] = None, Address(converted, operand.offset)
            yield conversion
