"""What `cudaDeviceGetAttribute` says of a GPU model. The keys are the values of cudaDeviceAttr."""

from jitkit.model import gpu_models
from jitkit.model.gpu_models import CONSTANT_MEMORY, PORTABLE_STATIC_SHARED, GpuModel
from jitkit.model.target import Mode


def model_for(mode: Mode) -> GpuModel:
    """The CPU runs code that is made for sm_80, unless it stands in for another GPU."""
    return gpu_models.find(mode.gpu or "sm_80")


def of(model: GpuModel) -> dict[int, int]:
    """An attribute that is left out is zero: it is a feature, such as textures, that is missing."""
    limits = model.architecture
    major, minor = divmod(limits.capability, 10)
    return {
        0: model.memory,  # CUDA has no such attribute. It is for totalGlobalMem.
        1: limits.threads_per_block,  # MaxThreadsPerBlock
        2: 1024,  # MaxBlockDimX
        3: 1024,  # MaxBlockDimY
        4: 64,  # MaxBlockDimZ
        5: 2**31 - 1,  # MaxGridDimX
        6: 65535,  # MaxGridDimY
        7: 65535,  # MaxGridDimZ
        8: PORTABLE_STATIC_SHARED,  # MaxSharedMemoryPerBlock
        9: CONSTANT_MEMORY,  # TotalConstantMemory
        10: limits.warp_size,  # WarpSize
        11: 2**31 - 1,  # MaxPitch
        12: limits.registers_per_sm,  # MaxRegistersPerBlock
        13: model.clock_mhz * 1000,  # ClockRate
        14: 512,  # TextureAlignment
        15: 1,  # GpuOverlap
        16: model.sm_count,  # MultiProcessorCount
        19: 1,  # CanMapHostMemory
        31: 1,  # ConcurrentKernels
        36: model.memory_clock_mhz * 1000,  # MemoryClockRate
        37: model.memory_bus_bits,  # GlobalMemoryBusWidth
        38: model.l2_cache,  # L2CacheSize
        39: limits.threads_per_sm,  # MaxThreadsPerMultiProcessor
        40: 2,  # AsyncEngineCount
        41: 1,  # UnifiedAddressing
        51: 32,  # TexturePitchAlignment
        75: major,  # ComputeCapabilityMajor
        76: minor,  # ComputeCapabilityMinor
        78: 1,  # StreamPrioritiesSupported
        79: 1,  # GlobalL1CacheSupported
        80: 1,  # LocalL1CacheSupported
        81: limits.shared_per_sm,  # MaxSharedMemoryPerMultiprocessor
        82: limits.registers_per_sm,  # MaxRegistersPerMultiprocessor
        83: 1,  # ManagedMemory
        89: 1,  # ConcurrentManagedAccess
        90: 1,  # ComputePreemptionSupported
        91: 1,  # CanUseHostPointerForRegisteredMem
        95: 1,  # CooperativeLaunch
        97: limits.shared_per_block,  # MaxSharedMemoryPerBlockOptin
        99: 1,  # HostRegisterSupported
        106: limits.blocks_per_sm,  # MaxBlocksPerMultiprocessor
        111: limits.shared_per_sm - limits.shared_per_block,  # ReservedSharedMemoryPerBlock
        115: 1,  # MemoryPoolsSupported
        120: int(major >= 9),  # ClusterLaunch
    }
