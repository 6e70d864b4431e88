"""What `torch.cuda.get_device_properties` says of a simulated GPU."""

import uuid
from dataclasses import dataclass

from jitkit.model.gpu_models import PORTABLE_STATIC_SHARED, GpuModel


@dataclass(frozen=True)
class Properties:
    """It has the fields of torch's own class."""

    name: str
    major: int
    minor: int
    total_memory: int
    multi_processor_count: int
    max_threads_per_multi_processor: int
    max_threads_per_block: int
    regs_per_multiprocessor: int
    shared_memory_per_block: int
    shared_memory_per_block_optin: int
    shared_memory_per_multiprocessor: int
    warp_size: int
    L2_cache_size: int
    clock_rate: int
    memory_clock_rate: int
    memory_bus_width: int
    gcnArchName: str
    uuid: uuid.UUID
    pci_bus_id: int
    pci_device_id: int = 0
    pci_domain_id: int = 0
    is_integrated: int = 0
    is_multi_gpu_board: int = 0


def properties_of(model: GpuModel, index: int) -> Properties:
    # Libraries store tuning results under this name, and a real card must not find them.
    limits, name = model.architecture, f"NVIDIA {model.name} (simulated)"
    major, minor = divmod(limits.capability, 10)
    return Properties(
        name=name,
        major=major,
        minor=minor,
        total_memory=model.memory,
        multi_processor_count=model.sm_count,
        max_threads_per_multi_processor=limits.threads_per_sm,
        max_threads_per_block=limits.threads_per_block,
        regs_per_multiprocessor=limits.registers_per_sm,
        shared_memory_per_block=PORTABLE_STATIC_SHARED,
        shared_memory_per_block_optin=limits.shared_per_block,
        shared_memory_per_multiprocessor=limits.shared_per_sm,
        warp_size=limits.warp_size,
        L2_cache_size=model.l2_cache,
        clock_rate=model.clock_mhz * 1000,
        memory_clock_rate=model.memory_clock_mhz * 1000,
        memory_bus_width=model.memory_bus_bits,
        gcnArchName=name,
        uuid=uuid.uuid5(uuid.NAMESPACE_OID, f"jitkit {name} {index}"),
        pci_bus_id=index + 1,
    )
