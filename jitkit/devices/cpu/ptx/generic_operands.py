"""Lets an instruction for shared memory take a generic pointer.

A card reads only the low bits of a shared address, and those of a generic pointer are the same. So
inline PTX such as `ld.shared.f32 %0, [%1]` works there on a pointer that was never converted, and
kernels rely on it. Here the two differ, so each 64-bit address is converted if it is generic. A
32-bit address no longer shows whether it is, so a pointer is converted before it is cast to one.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from jitkit.devices.cpu.ptx.syntax import (
    Address,
    Body,
    Instruction,
    Operand,
    Register,
    Statement,
    Variable,
)

_ARITHMETIC = {"mov", "cvt", "add", "sub", "mad", "and", "or", "xor", "shl", "shr", "selp"}


def convert_generic_operands(body: Body) -> list[Statement]:
    result: list[Statement] = []
    instructions = [item for item in body.statements if isinstance(item, Instruction)]
    casts = _casts_to_convert(instructions, body.params)
    already_shared = _known_to_be_shared(instructions)
    for item in body.statements:
        if isinstance(item, Instruction):
            if item in casts:
                item.inputs[0] = _converted(item, item.inputs[0], result)
            for index, base, offset in _shared_addresses(item):
                if base.bits == 64 and base not in already_shared:
                    item.inputs[index] = Address(_converted(item, base, result), offset)
        result.append(item)
    return result


def _converted(user: Instruction, pointer: Operand, statements: list[Statement]) -> Register:
    """Appends the conversion, which leaves any value but a generic pointer as it is."""
    converted = Register("%shared", 64)
    conversion = user.derive("cvta.to.shared.if_generic.u64", [converted], [pointer])
    conversion.guard = None
    statements.append(conversion)
    return converted


def _shared_addresses(item: Instruction) -> Iterator[tuple[int, Register, int]]:
    """The index, the register and the offset of each operand that addresses shared memory."""
    if not {*item.opcode.spaces} - {"global"} or item.opcode.name in ("cvta", "mapa"):
        return
    # The spaces name the addresses in order. One more address is that of a copy's mbarrier.
    spaces = iter(item.opcode.spaces)
    for index, operand in enumerate(item.inputs):
        if not isinstance(operand, Address) or next(spaces, "shared") == "global":
            continue
        if isinstance(operand.base, Register):
            yield index, operand.base, operand.offset


def _known_to_be_shared(instructions: list[Instruction]) -> set[Register]:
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


def _casts_to_convert(instructions: list[Instruction], params: list[Register]) -> set[Instruction]:
    """The casts to 32 bits of what may be a generic pointer to shared memory.

    If any of them leads to a shared address, all are converted, so that their differences stay.
    """
    casts = {item for item in instructions if item.opcode.text == "cvt.u32.u64"}
    if not casts:
        return casts
    users: defaultdict[Register, list[Instruction]] = defaultdict(list)
    for item in instructions:
        for register in item.reads if item.opcode.name in _ARITHMETIC else ():
            users[register].append(item)

    def derived_from(sources: Iterable[Register]) -> set[Register]:
        found, pending = set[Register](), list(sources)
        while pending:
            if (register := pending.pop()) not in found:
                found.add(register)
                pending += (result for item in users[register] for result in item.writes)
        return found

    given = [result for item in filter(_may_give_pointer, instructions) for result in item.writes]
    pointers = derived_from([*params, *given])
    casts = {item for item in casts if not pointers.isdisjoint(item.reads)}
    shortened = derived_from(result for item in casts for result in item.writes)
    addresses = (base for item in instructions for _, base, _ in _shared_addresses(item))
    return casts if shortened.intersection(addresses) else set()


def _may_give_pointer(item: Instruction) -> bool:
    opcode = item.opcode
    if opcode.name == "cvta":
        return opcode.has("shared") and not opcode.has("to")
    if opcode.name == "ld":
        return opcode.types[0] in ("u64", "b64") and not opcode.has("global", "param", "const")
    return opcode.name == "call" or (opcode.name == "mapa" and not opcode.spaces)
