"""Maps a compiled object into this process.

Code reaches its constants by 32-bit offsets, so all of an object must lie within 2 GB. LLVM's
JITLink puts it in one mapping. The older MCJIT maps each kind of section on its own, and aborts
the process if a large tensor lies between them.
"""

import weakref
from collections.abc import Mapping, Sequence
from contextlib import ExitStack

from llvmlite import binding as llvm

from jitkit.devices.cpu import codegen, machine
from jitkit.errors import LaunchError
from jitkit.model import cpu_abi
from jitkit.support.locks import delaying_forks


class LoadedObject:
    """A kernel's executable code, which is unmapped when this object is garbage-collected."""

    def __init__(
        self, binary: bytes, helpers: Mapping[str, int], variables: Sequence[str] = ()
    ) -> None:
        builder = llvm.JITLibraryBuilder().add_object_img(binary).export_symbol(cpu_abi.ENTRY)
        builder.add_current_process()
        for name in variables:
            builder.export_symbol(name)
        for name, address in helpers.items():
            builder.import_symbol(name, address)
        target = codegen.target_machine(machine.host())
        with ExitStack() as stack:
            linker = stack.enter_context(llvm.create_lljit_compiler(target, use_jit_link=True))
            try:
                library = stack.enter_context(builder.link(linker, "kernel"))
            except RuntimeError as error:
                raise LaunchError(f"its CPU code cannot be loaded: {error}.") from error
            self.entry: int = library[cpu_abi.ENTRY]
            self.variables: dict[str, int] = {name: library[name] for name in variables}
            # The code is not unloaded at exit, because another thread may still be running it.
            weakref.finalize(self, _unload, stack.pop_all()).atexit = False


def _unload(resources: ExitStack) -> None:
    with delaying_forks():
        resources.close()
