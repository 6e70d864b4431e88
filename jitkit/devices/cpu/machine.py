"""Describes the processor that CPU code is built for: this machine's, or a named ISA level."""

import functools
from dataclasses import dataclass

from llvmlite import binding as llvm

from jitkit.errors import UnsupportedError

# For each architecture, the features that each ISA level adds to the previous one. A feature has
# LLVM's name, followed by a colon and Linux's name where that differs.
_LEVELS = {
    "x86_64": {
        "x86-64": "64bit:lm cmov cx8 fxsr mmx sse sse2",
        "x86-64-v2": "crc32:sse4_2 cx16 popcnt sahf:lahf_lm sse3:pni sse4.1:sse4_1 sse4.2:sse4_2 "
        "ssse3",
        "x86-64-v3": "avx avx2 bmi:bmi1 bmi2 f16c fma lzcnt:abm movbe xsave",
        "x86-64-v4": "avx512bw avx512cd avx512dq avx512f avx512vl",
    },
    "aarch64": {"armv8-a": "fp-armv8:fp neon:asimd"},
}


@dataclass(frozen=True)
class Machine:
    """A processor, described by LLVM's names for its triple, model and features."""

    triple: str
    cpu: str
    features: frozenset[str]

    @property
    def vector_bytes(self) -> int:
        if "avx512f" in self.features:
            return 64
        return 32 if "avx" in self.features else 16

    @property
    def has_masked_moves(self) -> bool:
        """Whether masked loads and stores are fast instructions, for elements of every size."""
        return {"avx512bw", "avx512vl"} <= self.features

    @property
    def vector_registers(self) -> int:
        return 16 if self.triple.startswith("x86") and "avx512f" not in self.features else 32


@functools.cache
def host() -> Machine:
    features = frozenset(name for name, has in llvm.get_host_cpu_features().items() if has)
    return Machine(llvm.get_process_triple(), llvm.get_host_cpu_name(), features)


def architecture() -> str:
    return host().triple.partition("-")[0]


def levels() -> list[str]:
    """Returns the ISA levels of this machine's architecture, oldest first."""
    return list(_LEVELS.get(architecture(), ()))


def level_features(level: str) -> dict[str, str]:
    """Maps LLVM's name for each feature of an ISA level to its name in /proc/cpuinfo."""
    if level not in levels():
        raise UnsupportedError(
            f"code for {level} cannot be built on this {architecture()} machine. Build it on one "
            "of that architecture."
        )
    added = list(_LEVELS[architecture()].values())[: levels().index(level) + 1]
    return {each.partition(":")[0]: each.rpartition(":")[2] for each in " ".join(added).split()}


def at_level(level: str) -> Machine:
    features = frozenset(level_features(level))
    # Some versions of LLVM list the 512-bit registers as a separate feature.
    if "avx512f" in features:
        features |= host().features & {"evex512"}
    return Machine(host().triple, level if level.startswith("x86") else "generic", features)
