"""Merges a thread's accesses to neighbouring elements into one vector access, as ptxas does.

When each lane reads 8 floats of its own, every single load is strided, but together they are one
contiguous range and a transposition.
"""

from dataclasses import replace
from itertools import pairwise

from jitkit.devices.cpu.ptx import shapes
from jitkit.devices.cpu.ptx.divergence import Plan
from jitkit.devices.cpu.ptx.rules import table
from jitkit.devices.cpu.ptx.syntax import Address, Instruction, Operand, Register, bits_of, opcode

_VECTORS = {"v2", "v4", "v8"}
_PLAIN = {"global", "shared", "nc", *_VECTORS}
_MOST_ELEMENTS = 8


def widen_accesses(plan: Plan) -> None:
    for block in plan.blocks:
        changes: dict[Instruction, Instruction | None] = {}
        for group in _groups(plan, block.instructions):
            changes |= _merge(plan, group)
        block.instructions = [
            new for item in block.instructions if (new := changes.get(item, item))
        ]


def _address(item: Instruction) -> Address:
    assert isinstance(item.inputs[0], Address)
    return item.inputs[0]


def _values(item: Instruction) -> list[Operand]:
    return item.outputs or item.inputs[1:]


def _size(item: Instruction) -> int:
    return bits_of(item.opcode.types[0]) // 8 * len(_values(item))


def _is_candidate(plan: Plan, item: Instruction) -> bool:
    code = item.opcode
    if code.name not in ("ld", "st") or not _PLAIN.issuperset(code.modifiers) or not code.spaces:
        return False
    address = item.inputs[0]
    return isinstance(address, Address) and shapes.flatten(plan.shape_of(address)).is_varying


def _groups(plan: Plan, instructions: list[Instruction]) -> list[list[Instruction]]:
    """Returns the sets of like accesses from one base register that could all run at one place.

    Loads move up past arithmetic and other loads. Stores move down past arithmetic only.
    """
    groups: list[list[Instruction]] = []
    # The groups that may still grow, each with the position of its first access.
    open: dict[tuple[object, ...], tuple[int, list[Instruction]]] = {}
    last_use: dict[Register, int] = {}
    last_write: dict[Operand | None, int] = {}
    stored: set[Register] = set()
    for index, item in enumerate(instructions):
        code, is_candidate = item.opcode, _is_candidate(plan, item)
        base = _address(item).base if is_candidate else None
        key = (code.name, base, code.types, frozenset(code.modifiers) - _VECTORS)
        if not stored.isdisjoint(item.writes):
            open, stored = {}, set()
        elif not table.find(item).is_pure:
            only_reads = code.name == "ld" and _PLAIN.issuperset(code.modifiers)
            open = {k: v for k, v in open.items() if k == key or (only_reads and k[0] == "ld")}
        if is_candidate and base not in item.writes:
            conflicts = [last_write.get(base, -1), *(last_use.get(x, -1) for x in item.writes)]
            if key not in open or max(conflicts) >= open[key][0]:
                open[key] = index, []
                groups.append(open[key][1])
            open[key][1].append(item)
            stored.update(item.reads if code.name == "st" else ())
        last_use |= dict.fromkeys((*item.reads, *item.writes), index)
        last_write |= dict.fromkeys(item.writes, index)
    return [group for group in groups if len(group) > 1]


def _merge(plan: Plan, group: list[Instruction]) -> dict[Instruction, Instruction | None]:
    """Maps each access that is merged to the access that takes its place, or to None."""
    pending = sorted(group, key=lambda item: _address(item).offset)
    gaps = [_address(b).offset - _address(a).offset - _size(a) for a, b in pairwise(pending)]
    if min(gaps) < 0:
        return {}
    changes: dict[Instruction, Instruction | None] = {}
    start = 0
    while start < len(pending):
        ends = range(min(len(pending), start + _MOST_ELEMENTS), start + 1, -1)
        parts = (pending[start:end] for end in ends if not any(gaps[start : end - 1]))
        part = next((part for part in parts if _is_worthwhile(plan, part)), [])
        if part:
            place = (min if part[0].outputs else max)(part, key=group.index)
            changes |= dict.fromkeys(part) | {place: _joined(part)}
        start += len(part) or 1
    return changes


def _is_worthwhile(plan: Plan, part: list[Instruction]) -> bool:
    """Whether these make a whole vector, which no other lane's overlaps, as a stencil's would."""
    count, shape = sum(len(_values(item)) for item in part), plan.shape_of(_address(part[0]))
    if count not in (2, 4, 8):
        return False
    if shape.is_varying:
        return count > 2 and part[0].opcode.name == "ld"
    distances = (b - a for a, b in pairwise(sorted(set(shape.offsets))))
    return min(distances, default=0) >= sum(map(_size, part))


def _joined(part: list[Instruction]) -> Instruction:
    first, values = part[0], [value for item in part for value in _values(item)]
    code = first.opcode
    words = [code.name, *(word for word in code.modifiers if word not in _VECTORS)]
    wide = opcode(".".join([*words, f"v{len(values)}", *code.types]))
    if first.outputs:
        return replace(first, opcode=wide, outputs=values)
    return replace(first, opcode=wide, inputs=[first.inputs[0], *values])
