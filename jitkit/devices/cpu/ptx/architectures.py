"""Refuses the instructions that belong to a later GPU than the one which the PTX is for.

NVRTC passes inline assembly on unread, and the plain CPU device runs no ptxas to refuse it.
"""

from jitkit.devices.cpu.ptx.syntax import Instruction, Name, Routine
from jitkit.errors import UnsupportedError

_HOPPER_NAMES = {"wgmma", "elect", "setmaxnreg", "griddepcontrol", "mapa", "getctarank"}
_HOPPER_NAMES |= {"stmatrix", "tensormap"}
_HOPPER_MODIFIERS = ("bulk", "cluster", "shared::cluster", "try_wait", "expect_tx", "complete_tx")
_BLACKWELL_NAMES = {"tcgen05", "clusterlaunchcontrol"}


def check(routine: Routine, capability: int) -> None:
    for item in routine.body:
        if not isinstance(item, Instruction):
            continue
        if item.opcode.name in _BLACKWELL_NAMES:
            raise UnsupportedError(
                f"{item.place}: '{item.opcode.text}' is one of Blackwell's {item.opcode.name} "
                "instructions, which the CPU cannot run. Run this kernel on a real GPU, or emulate "
                "an H100. A Triton kernel also runs on a simulated B200 outside jk.emulate."
            )
        if capability < 90 and (what := _of_hopper(item)):
            raise UnsupportedError(
                f"{item.place}: '{what}' needs sm_90, but this code is for sm_{capability}. Launch "
                'it inside `with jk.emulate("H100"):`, or on a simulated H100.'
            )


def _of_hopper(item: Instruction) -> str | None:
    """Returns the opcode or special register that sm_90 introduced, if there is one."""
    opcode = item.opcode
    is_async = opcode.has("async") and opcode.name in ("st", "red", "fence")
    if opcode.name in _HOPPER_NAMES or opcode.has(*_HOPPER_MODIFIERS) or is_async:
        return opcode.text
    for operand in item.inputs:
        if isinstance(operand, Name) and operand.text.startswith("%") and "cluster" in operand.text:
            return operand.text
    return None
