"""Which half of a file each of NVIDIA's headers is for. Both halves' stand-ins come from this.

The patterns match a whole name, as an `#include` gives it.
"""

# The usual headers of each library that only the host calls, by how all its headers' names begin.
_HOST_LIBRARIES = {
    "cublas": "cublas.h cublas_v2.h cublasLt.h cublas_api.h",
    "cudnn": "cudnn.h",
    "cufft": "cufft.h",
    "cufile": "cufile.h",
    "cusolver": "cusolverDn.h cusolverSp.h",
    "cusparse": "cusparse.h",
    "cutensor": "cutensor.h",
    "nccl": "nccl.h",
    "npp": "npp.h",
    "nvjpeg": "nvjpeg.h",
}
OF_HOST_LIBRARY = rf"(?:{'|'.join(_HOST_LIBRARIES)})\w*\.h"

OPTIONAL = (*" ".join(_HOST_LIBRARIES.values()).split(), "curand.h", "curand_kernel.h")
"""Sources often include these and use nothing of them. Their wheels need not be installed."""

BUILT_IN = (
    "device_atomic_functions.h",
    "device_double_functions.h",
    "device_functions.h",
    "math_functions.h",
)
"""They declare device functions that NVRTC has without them."""

_THRUST_FOR_BOTH = "complex|pair|tuple"
_THRUST_FOR_DEVICE = "functional|limits|swap|version"

OF_THRUST_ALGORITHMS = (
    rf"thrust/(?!(?:{_THRUST_FOR_BOTH}|{_THRUST_FOR_DEVICE})\.h|detail/|iterator/).*"
)
OF_CUB_ALGORITHMS = r"cub/(?:cub\.cuh|device/.*|grid/.*|util_allocator\.cuh)"
"""Like Thrust's, they launch kernels from host code, so neither half can read them."""

NOT_FOR_HOST = "|".join(
    (
        rf"cub/.*|thrust/(?!(?:{_THRUST_FOR_BOTH})\.h).*|cooperative_groups.*|mma\.h|sm_\d+.*",
        r"cuda_(?:pipeline|awbarrier).*|cuda/(?:ptx|barrier|pipeline|annotated_ptr)",
        *BUILT_IN,
    )
)
