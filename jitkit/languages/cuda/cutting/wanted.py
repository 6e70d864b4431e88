"""Chooses the parts of large libraries that some code needs, by the names in it.

The stand-in for a header such as `cub/cub.cuh` includes `jitkit/wanted/cub`, which is empty at
first, and then holds only the headers that are chosen here.
"""

import re
from collections.abc import Callable, Collection, Iterator

from jitkit.languages.cuda import toolkit

_CUDA_TYPES = {
    r"(?!Half$)\w*(?:half|HALF|FP16)\w*|__h[a-z]\w*|h2?(?:exp|log|r?sqrt|rcp|sin|cos)\d*": (
        "cuda_fp16.h"
    ),
    r"\w*(?:bfloat16|_BF16)\w*": "cuda_bf16.h",
    r"__nv_fp8\w*": "cuda_fp8.h",
    r"(?:make_)?cu(?:Float|Double)?Complex": "cuComplex.h",
}
_OF_HOST_LIBRARIES = {
    r"cufft(?:Double)?(?:Complex|Real)|CUFFT_\w+": "cufft.h",
    r"cublas\w+_t|CUBLAS_\w+": "cublas_v2.h",
    r"cusparse\w+_t|CUSPARSE_\w+": "cusparse.h",
}
_TORCH = {
    r"Half": "c10/util/Half.h",
    r"BFloat16": "c10/util/BFloat16.h c10/util/BFloat16-math.h",
    **{
        f"Float8_{kind}": f"c10/util/Float8_{kind}.h"
        for kind in ("e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz", "e8m0fnu")
    },
    r"complex": "c10/util/complex.h",
    r"\w*ScalarType\w*|scalar_value_type|qu?int\d+|k(?:Float|Double|Half|BFloat16|Int|Long)": (
        "c10/core/ScalarType.h"
    ),
    r"\w*TensorAccessor(?:Base|32|64)?|(?:Restrict|Default)PtrTraits": "ATen/core/TensorAccessor.h",
    r"acc_type(?:_device)?|AccumulateType": "ATen/AccumulateType.h",
    r"opmath_type|OpMathType": "ATen/OpMathType.h",
    r"_isnan|_isinf": "ATen/NumericUtils.h",
    r"PhiloxCudaState": "ATen/cuda/PhiloxCudaState.h",
}
_THRUST = {
    r"complex": "thrust/complex.h",
    r"(?:make_)?pair": "thrust/pair.h",
    r"(?:make_)?tuple|tie": "thrust/tuple.h",
    r"swap": "thrust/swap.h",
    r"plus|minus|multiplies|divides|maximum|minimum|less|greater|equal_to": "thrust/functional.h",
}
_CUB_BASE = "util_type util_ptx util_math"
_OF_DRIVER = re.compile(r"(?:CU[a-z]|CU_|CUDA_SUCCESS|CUDA_ERROR_|cuuint\d|PFN_cu)\w*")


def _matching(table: dict[str, str], names: Collection[str]) -> Iterator[str]:
    listed = "\n".join(names)
    for pattern, headers in table.items():
        if re.search(rf"^(?:{pattern})$", listed, re.MULTILINE):
            yield from headers.split()


def _cub(names: Collection[str]) -> Iterator[str]:
    if "cub" not in names or not (folder := toolkit.path_of("cub")):
        return
    yield from (f"cub/{name}.cuh" for name in _CUB_BASE.split())
    yield from ("cuda/functional", "cuda/std/functional", "cuda/std/limits")
    # The primitives add little to libcu++, and with all of them kernels share a precompiled header.
    for part in ("thread", "warp", "block"):
        yield from (f"cub/{part}/{path.name}" for path in sorted((folder / part).glob("*.cuh")))
    plain = {name.replace("_", "").lower() for name in names}
    for path in sorted((folder / "iterator").glob("*.cuh")):
        stem = path.stem.replace("_", "")
        if any(name.startswith(stem) for name in plain):
            yield f"cub/iterator/{path.name}"


def _thrust(names: Collection[str]) -> Iterator[str]:
    return _matching(_THRUST, names if "thrust" in names else ())


def _driver(names: Collection[str]) -> Iterator[str]:
    others = (name for name in names if name not in ("CUtensorMap", "CUtensorMap_st"))
    if any(map(_OF_DRIVER.fullmatch, others)) and (path := toolkit.path_of("cuda.h")):
        yield str(path)
        yield str(path.with_name("cudaTypedefs.h"))


def _curand(names: Collection[str]) -> Iterator[str]:
    if any(name.startswith(("curand", "skipahead", "CURAND_")) for name in names):
        # Without its wheel, the error names a header that is missing.
        for name in ("curand.h", "curand_kernel.h"):
            yield str(toolkit.path_of(name) or f"nvidia-curand/{name}")


def _groups(names: Collection[str]) -> Iterator[str]:
    if any(name == "cuda" or name.endswith(("_update", "_async")) for name in names):
        yield "jitkit/groups_in_full"


def _cuda_types(names: Collection[str]) -> Iterator[str]:
    yield from _matching(_CUDA_TYPES, names)
    yield from map(str, filter(None, map(toolkit.path_of, _matching(_OF_HOST_LIBRARIES, names))))


CHOOSERS: dict[str, Callable[[Collection[str]], Iterator[str]]] = {
    "jitkit/wanted/cuda_types": _cuda_types,
    "jitkit/wanted/torch": lambda names: _matching(_TORCH, names),
    "jitkit/wanted/cub": _cub,
    "jitkit/wanted/thrust": _thrust,
    "jitkit/wanted/driver": _driver,
    "jitkit/wanted/groups": _groups,
    "jitkit/wanted/curand": _curand,
}
