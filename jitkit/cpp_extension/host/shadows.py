"""Headers that come before NVIDIA's own, since a .cu file's host half claims to be under nvcc.

Those for device code alone are empty. The others are included with that claim withdrawn, so that
they declare only what a C++ compiler can read.
"""

import re
from collections.abc import Iterator

from jitkit.languages.cuda import header_kinds, toolkit

_FOR_BOTH = re.compile(r"[^/]+|(?:cuda|cuda/std|thrust|nv)/[^/]+")
_INTERNAL = re.compile(r"/(?:__\w+|detail|details|specializations|dispatch|agent)/")
# The runtime has these two calls, but their header is in a wheel of its own.
_PROFILER = 'extern "C" cudaError_t cudaProfilerStart(), cudaProfilerStop();\n'
_CLAIMS = ("__CUDACC__", "__NVCC__", "__global__", "__device__", "__host__")


def texts() -> Iterator[tuple[str, str]]:
    """Each header's name and content."""
    names = set(header_kinds.OPTIONAL)
    for folder in toolkit.find().include_dirs:
        files = (path for path in folder.rglob("*") if path.is_file())
        names.update(str(path.relative_to(folder)) for path in files)
    yield "cuda_profiler_api.h", _PROFILER
    for name in names - {"cuda_profiler_api.h"}:
        if re.fullmatch(header_kinds.NOT_FOR_HOST, name):
            yield from [] if _INTERNAL.search(name) else [(name, "")]
        elif _FOR_BOTH.fullmatch(name):
            yield name, _without_claims(name)


def _without_claims(name: str) -> str:
    lines = [f"#if !__has_include_next(<{name}>)", "#elif !defined(__CUDACC__)"]
    lines += [f"#include_next <{name}>", "#else"]
    for claim in _CLAIMS:
        lines += [f'#pragma push_macro("{claim}")', f"#undef {claim}"]
        lines += [f"#define {claim}"] * claim.islower()
    lines += [f"#include_next <{name}>", *(f'#pragma pop_macro("{claim}")' for claim in _CLAIMS)]
    return "\n".join((*lines, "#endif\n"))
