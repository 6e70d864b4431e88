"""The last step of both languages when the target is the CPU."""

import dataclasses

import llvmlite

from jitkit.artifact import Artifact, pack_asm
from jitkit.cpu import abi, codegen, machine


def description() -> list[object]:
    host = machine.host()
    return [llvmlite.__version__, host.triple, host.cpu, sorted(host.features)]


def finish(front_end: Artifact, program: abi.Program) -> Artifact:
    """The front end's artifact, with the program as its binary."""
    return dataclasses.replace(
        front_end,
        binary=codegen.build(program.llvm_ir, machine.host()),
        needs=dataclasses.replace(front_end.needs, scratch=program.workspace),
        packed_asm=pack_asm(front_end.asm | {"llir": program.llvm_ir}),
    )
