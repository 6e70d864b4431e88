"""The processor that CPU code is built for."""

import functools
from dataclasses import dataclass

from llvmlite import binding as llvm


@dataclass(frozen=True)
class Machine:
    """A processor, in LLVM's names."""

    triple: str
    cpu: str
    features: frozenset[str]

    @property
    def vector_bytes(self) -> int:
        if "avx512f" in self.features:
            return 64
        return 32 if "avx" in self.features else 16

    @property
    def vector_registers(self) -> int:
        return 16 if self.triple.startswith("x86") and "avx512f" not in self.features else 32


@functools.cache
def host() -> Machine:
    features = frozenset(name for name, has in llvm.get_host_cpu_features().items() if has)
    return Machine(llvm.get_process_triple(), llvm.get_host_cpu_name(), features)
