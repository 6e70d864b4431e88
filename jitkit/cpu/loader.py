"""Maps a compiled object into this process."""

from collections.abc import Mapping

from llvmlite import binding as llvm

from jitkit.cpu import abi, codegen, machine


class LoadedObject:
    """Executable code, unmapped when this is collected."""

    def __init__(self, binary: bytes, helpers: Mapping[str, int]) -> None:
        for name, address in helpers.items():
            llvm.add_symbol(name, address)
        empty = llvm.parse_assembly("", llvm.create_context())
        self._engine = llvm.create_mcjit_compiler(empty, codegen.target_machine(machine.host()))
        self._engine.add_object_file(llvm.ObjectFileRef.from_data(binary))
        self._engine.finalize_object()
        self.entry: int = self._engine.get_function_address(abi.ENTRY)
