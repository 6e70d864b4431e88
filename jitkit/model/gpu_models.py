"""The one table of GPU models and their limits."""

import re
from functools import partial

from jitkit.model.errors import ArgumentError
from jitkit.model.immutable import immutable

_KIB, _MIB, _GIB = 1 << 10, 1 << 20, 1 << 30

# These hold on every NVIDIA GPU.
CONSTANT_MEMORY = 64 * _KIB
LOCAL_MEMORY = 512 * _KIB
"""Bytes per thread."""
PORTABLE_STATIC_SHARED = 48 * _KIB
"""Bytes of `__shared__` variables per block. Targets such as sm_90a may have more."""


@immutable
class Architecture:
    """The limits that all models of one architecture share. AMD calls an SM a compute unit."""

    name: str
    shared_per_block: int
    """Bytes of static and dynamic shared memory together."""
    shared_per_sm: int
    threads_per_sm: int
    blocks_per_sm: int
    tensor_memory: int = 0
    """Columns per SM, all of which one block may take."""
    blocks_per_cluster: int = 0
    """Zero if there are no clusters. More than 8 is not portable."""
    threads_per_block: int = 1024
    warp_size: int = 32
    registers_per_sm: int = 65536
    """32-bit registers, all of which one block may take."""
    registers_per_thread: int = 255

    @property
    def capability(self) -> int:
        """An NVIDIA architecture's compute capability as one number, such as 86."""
        return int(self.name.removeprefix("sm_"))

    def warps_with(self, registers: int) -> int:
        """The warps that an SM's registers hold when each thread uses that many.

        A thread's registers are allocated in eights, and each of an SM's four schedulers owns a
        quarter of the register file, so warps count in fours.
        """
        per_warp = max(registers + -registers % 8, 8) * self.warp_size
        return self.registers_per_sm // 4 // per_warp * 4

    def most_threads(self, registers: int) -> int:
        """The largest block that can be launched when each thread uses that many registers."""
        return min(self.warps_with(registers) * self.warp_size, self.threads_per_block)


@immutable
class GpuModel:
    name: str
    architecture: Architecture
    sm_count: int
    memory: int
    """Bytes, as advertised. A driver reports a little less."""
    l2_cache: int
    """Bytes."""
    clock_mhz: int
    memory_clock_mhz: int
    memory_bus_bits: int


# AMD's CDNA architectures share these limits.
_cdna = partial(Architecture, warp_size=64, registers_per_sm=131072, registers_per_thread=512)

ARCHITECTURES = {
    architecture.name: architecture
    for architecture in (
        Architecture("sm_70", 96 * _KIB, 96 * _KIB, 2048, 32),
        Architecture("sm_75", 64 * _KIB, 64 * _KIB, 1024, 16),
        Architecture("sm_80", 163 * _KIB, 164 * _KIB, 2048, 32),
        Architecture("sm_86", 99 * _KIB, 100 * _KIB, 1536, 16),
        Architecture("sm_87", 163 * _KIB, 164 * _KIB, 1536, 16),
        Architecture("sm_89", 99 * _KIB, 100 * _KIB, 1536, 24),
        Architecture("sm_90", 227 * _KIB, 228 * _KIB, 2048, 32, blocks_per_cluster=16),
        Architecture("sm_100", 227 * _KIB, 228 * _KIB, 2048, 32, 512, blocks_per_cluster=16),
        Architecture("sm_103", 227 * _KIB, 228 * _KIB, 2048, 32, 512, blocks_per_cluster=16),
        Architecture("sm_110", 227 * _KIB, 228 * _KIB, 1536, 24, 512, blocks_per_cluster=8),
        Architecture("sm_120", 99 * _KIB, 100 * _KIB, 1536, 24, blocks_per_cluster=8),
        Architecture("sm_121", 99 * _KIB, 100 * _KIB, 1536, 24, blocks_per_cluster=8),
        _cdna("gfx90a", 64 * _KIB, 64 * _KIB, 2048, 32),
        _cdna("gfx942", 64 * _KIB, 64 * _KIB, 2048, 32),
        _cdna("gfx950", 160 * _KIB, 160 * _KIB, 2048, 32),
    )
}

# Each architecture's best-known model comes first. A model with several editions is listed as the
# SXM edition with the most memory. For a board that shows as two devices, the figures are for one.
MODELS = tuple(
    GpuModel(
        name, ARCHITECTURES[architecture], sm_count, memory_gib * _GIB, int(l2_mib * _MIB), *speeds
    )
    for name, architecture, sm_count, memory_gib, l2_mib, *speeds in (
        ("V100", "sm_70", 80, 32, 6, 1530, 877, 4096),
        ("T4", "sm_75", 40, 16, 4, 1590, 5001, 256),
        ("RTX 2080 Ti", "sm_75", 68, 11, 5.5, 1545, 7000, 352),
        ("A100", "sm_80", 108, 80, 40, 1410, 1593, 5120),
        ("A30", "sm_80", 56, 24, 24, 1440, 1215, 3072),
        ("RTX 3090", "sm_86", 82, 24, 6, 1695, 9751, 384),
        ("RTX 3080", "sm_86", 68, 10, 5, 1710, 9501, 320),
        ("RTX 3060", "sm_86", 28, 12, 2.25, 1777, 7501, 192),
        ("RTX A6000", "sm_86", 84, 48, 6, 1800, 8001, 384),
        ("A10", "sm_86", 72, 24, 6, 1695, 6251, 384),
        ("A10G", "sm_86", 80, 24, 6, 1710, 6251, 384),
        ("A40", "sm_86", 84, 48, 6, 1740, 7251, 384),
        ("Jetson AGX Orin", "sm_87", 16, 64, 4, 1300, 3200, 256),
        ("RTX 4090", "sm_89", 128, 24, 72, 2520, 10501, 384),
        ("RTX 4080", "sm_89", 76, 16, 64, 2505, 11201, 256),
        ("RTX 4070", "sm_89", 46, 12, 36, 2475, 10501, 192),
        ("RTX 4060", "sm_89", 24, 8, 24, 2460, 8501, 128),
        ("RTX 6000 Ada", "sm_89", 142, 48, 96, 2505, 10001, 384),
        ("L4", "sm_89", 58, 24, 48, 2040, 6251, 192),
        ("L40", "sm_89", 142, 48, 96, 2490, 9001, 384),
        ("L40S", "sm_89", 142, 48, 96, 2520, 9001, 384),
        ("H100", "sm_90", 132, 80, 50, 1980, 2619, 5120),
        ("H200", "sm_90", 132, 141, 60, 1980, 3201, 6016),
        ("GH200", "sm_90", 132, 96, 60, 1980, 2619, 6144),
        ("B200", "sm_100", 148, 180, 126.5, 1965, 3996, 7680),
        ("GB200", "sm_100", 152, 186, 129.25, 2062, 3996, 7936),
        ("B300", "sm_103", 148, 270, 126.5, 2032, 3996, 7680),
        ("Jetson AGX Thor", "sm_110", 20, 128, 32, 1575, 4266, 256),
        ("RTX 5090", "sm_120", 170, 32, 96, 2407, 14001, 512),
        ("RTX 5080", "sm_120", 84, 16, 64, 2617, 15001, 256),
        ("RTX PRO 6000", "sm_120", 188, 96, 128, 2617, 14001, 512),
        ("GB10", "sm_121", 48, 128, 24, 2418, 4266, 256),
        ("MI250X", "gfx90a", 110, 64, 8, 1700, 1600, 4096),
        ("MI210", "gfx90a", 104, 64, 8, 1700, 1600, 4096),
        ("MI300X", "gfx942", 304, 192, 4, 2100, 1300, 8192),
        ("MI325X", "gfx942", 304, 256, 4, 2100, 1500, 8192),
        ("MI355X", "gfx950", 256, 288, 4, 2400, 2000, 8192),
        ("MI350X", "gfx950", 256, 288, 4, 2200, 2000, 8192),
    )
)

# Words in drivers' product names; the first match decides. Workstation cards reuse their numbers
# in every generation, and GeForce's too, so the words that name a generation come first.
_PRODUCT_NAMES = {
    r"^CPU": "cpu",
    r"Ada": "sm_89",
    r"Quadro RTX|TITAN RTX": "sm_75",
    r"RTX PRO|RTX 50[5-9]0 ?D?|RTX 6000D": "sm_120",
    r"V100S?|GV100|TITAN V": "sm_70",
    r"T4G?|T(?:[456]00|550|1[02]00|2000)|RTX 20[6-8]0|GTX 16[3-6]0|MX[45]50": "sm_75",
    r"A100X?|A800|A30X?": "sm_80",
    r"A2|A10[GM]?|A16|A40|RTX A\d+|RTX 30[5-9]0|RTX 2050|MX570": "sm_86",
    r"Orin": "sm_87",
    r"L2|L4|L20|L40[SG]?|RTX 40[5-9]0 ?D?": "sm_89",
    r"H20|H100|H200|H800|GH200": "sm_90",
    r"G?B200|B100": "sm_100",
    r"G?B300": "sm_103",
    r"Thor": "sm_110",
    r"GB10": "sm_121",
    r"MI2\d\dX?": "gfx90a",
    r"MI3[02]\d[AX]": "gfx942",
    r"MI35\d[XP]": "gfx950",
}


def find(name: object) -> GpuModel:
    """The model of that name, in any letter case, or the best-known one of that architecture."""
    wanted = _simplified(name) if isinstance(name, str) else None
    for model in MODELS:
        architecture = _simplified(model.architecture.name)
        if wanted in (_simplified(model.name), architecture, f"{architecture}a"):
            return model
    raise ArgumentError(
        f"{name!r} is not a GPU model that jitkit knows. Use one of "
        f"{', '.join(model.name for model in MODELS)}, or an architecture: "
        f"{', '.join(ARCHITECTURES)}."
    )


def find_nvidia(name: object) -> GpuModel:
    """Like `find`, for a model that the CPU is to stand in for."""
    model = find(name)
    if not model.architecture.name.startswith("sm_"):
        raise ArgumentError(
            f"the {model.name} is AMD's, and only NVIDIA's GPUs are simulated. Give one such as "
            "'A100' or 'H100'."
        )
    return model


def _simplified(name: str) -> str:
    return re.sub(r"[\s_-]", "", name).lower()


def architecture_of(device_name: str) -> str | None:
    """The architecture behind a driver's product name; "cpu" for the CPU device's name."""
    for words, architecture in _PRODUCT_NAMES.items():
        if re.search(rf"\b(?:{words})\b", device_name, re.IGNORECASE):
            return architecture
    return None


def tensor_memory_columns(architecture: str) -> int:
    """For an architecture that is not in the table, this is what Triton assumes."""
    if limits := ARCHITECTURES.get(architecture):
        return limits.tensor_memory
    return 576 if architecture == "sm_107" else 512
