"""Decides what each `#include` of a file written for nvcc gives to its device half."""

import re
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

from jitkit.languages.cuda import header_kinds, headers, toolkit

_INCLUDE = re.compile(r'#[ \t]*include[ \t]*([<"])([^>"\n]+)')

_CPP_HEADERS = """any array atomic barrier bitset charconv chrono codecvt compare concepts
condition_variable coroutine deque exception execution expected filesystem format forward_list
fstream functional future iomanip ios iosfwd iostream istream iterator latch list locale map
memory memory_resource mutex optional ostream print queue random ranges ratio regex
scoped_allocator semaphore set shared_mutex source_location span sstream stack stdexcept stop_token
streambuf string string_view syncstream system_error thread tuple typeindex typeinfo unordered_map
unordered_set valarray variant vector"""
_C_HEADERS = """ctype errno fenv iso646 limits locale math setjmp signal stdalign stdarg stdbool
stddef stdio stdlib string tgmath time uchar wchar wctype"""
# nvcc includes these itself, so `nvcc.h` or NVRTC has what they declare.
_ALREADY_INCLUDED = """initializer_list limits new type_traits utility version builtin_types.h
common_functions.h cuda_device_runtime_api.h cuda_runtime.h cuda_runtime_api.h
device_launch_parameters.h device_types.h driver_functions.h driver_types.h host_defines.h
vector_functions.h"""

_INTEGERS = (
    "#pragma once\n"
    + "".join(
        headers.defines(
            **{
                f"INT{bits}_MAX": f"{2 ** (bits - 1) - 1}{signed}",
                f"INT{bits}_MIN": f"(-INT{bits}_MAX - 1)",
                f"UINT{bits}_MAX": f"{2**bits - 1}{unsigned}",
            }
        )
        + f"#define INT{bits}_C(n) n{'##' * bool(signed)}{signed}\n"
        + f"#define UINT{bits}_C(n) n{'##' * bool(unsigned)}{unsigned}\n"
        for bits, signed, unsigned in ((8, "", ""), (16, "", ""), (32, "", "U"), (64, "L", "UL"))
    )
    + headers.defines(SIZE_MAX="UINT64_MAX", UINTPTR_MAX="UINT64_MAX", PTRDIFF_MAX="INT64_MAX")
    + headers.defines(**{f"PRI{c}32": f'"{c}"' for c in "diuxX"})
    + headers.defines(**{f"PRI{c}64": f'"l{c}"' for c in "diuxX"})
)
_STANDARD = "#include <jitkit/std/containers.h>\n#include <stdint.h>\n"
_ALGORITHM = _STANDARD + "#include <jitkit/std/algorithm.h>\n"
_DRIVER = "#pragma once\n#include <stdint.h>\n#include <jitkit/wanted/driver>\n" + headers.DRIVER
_CUB = (
    _ALGORITHM + "#include <float.h>\n#include <cub/version.cuh>\nnamespace cub {}\n"
    "#include <jitkit/wanted/cuda_types>\n#include <jitkit/wanted/cub>\n"
)
_THRUST = _ALGORITHM + "#include <float.h>\nnamespace thrust {}\n#include <jitkit/wanted/thrust>\n"
_HOST_LIBRARY = "#include <stdint.h>\n#include <jitkit/wanted/cuda_types>\n"
_TORCH = "#include <jitkit/torch.h>\n"
_ASSERT = "#ifdef NDEBUG\n#undef assert\n#define assert(...) static_cast<void>(0)\n#endif\n"

# Cooperative groups compile several times faster without libcu++, which few of them need.
_GROUPS = """#include <jitkit/wanted/groups>
#if !defined(_JK_GROUPS_IN_FULL) && !defined(_CG_LIMIT_INCLUDED_DEPENDENCIES)
#define _CG_LIMIT_INCLUDED_DEPENDENCIES
#endif
"""

_FIXED = {
    **dict.fromkeys(_CPP_HEADERS.split(), _STANDARD),
    **{name: "" for each in _C_HEADERS.split() for name in (f"{each}.h", f"c{each}")},
    **dict.fromkeys((*_ALREADY_INCLUDED.split(), *header_kinds.BUILT_IN), ""),
    **dict.fromkeys(("algorithm", "numeric", "numbers", "bit"), _ALGORITHM),
    **dict.fromkeys(("cstdint", "inttypes.h", "cinttypes"), "#include <stdint.h>\n"),
    "stdint.h": _INTEGERS,
    **dict.fromkeys(("float.h", "cfloat"), headers.FLOAT_MACROS),
    **dict.fromkeys(("assert.h", "cassert"), _ASSERT),
    "cuda.h": _DRIVER,
    "cudaTypedefs.h": "#include <cuda.h>\n",
    "complex": _STANDARD + "#include <jitkit/std/complex.h>\n",
    "bits/stdc++.h": _ALGORITHM + "#include <complex>\n#include <float.h>\n",
    "curand_kernel.h": "#include <stdint.h>\n#include <jitkit/wanted/curand>\n",
    # The build of torch for the CPU lacks these two.
    "THC/THCAtomics.cuh": "#include <ATen/cuda/Atomic.cuh>\n",
    "THC/THCDeviceUtils.cuh": "#include <ATen/cuda/DeviceUtils.cuh>\n",
    "jitkit/groups_in_full": "#define _JK_GROUPS_IN_FULL\n",
    "jitkit/math_macros": headers.MATH_MACROS,
    "jitkit/dependent_launch": "#pragma once\n" + headers.DEPENDENT_LAUNCH,
}

_PATTERNS = {
    header_kinds.OF_CUB_ALGORITHMS: _CUB,
    header_kinds.OF_THRUST_ALGORITHMS: _THRUST,
    header_kinds.OF_HOST_LIBRARY: _HOST_LIBRARY,
    r"(?:curand|nvrtc|nvml|nvJitLink|cupti\w*|cudaProfiler|cuda_profiler_api|cuda_occupancy)\.h"
    r"|cuda(?:_\w+_interop|E?GL|VDPAU)\.h|nvToolsExt\w*\.h|nvtx3/.*": "",
    r"(?:pybind11|nanobind|numpy|opencv2|boost|gtest|GL|experimental)/.*|Python\.h": _ALGORITHM,
    r"(?:sys|arpa|netinet|linux)/.*|(?:\w+intrin|alloca|byteswap|complex|cxxabi|dirent|dlfcn|endian"
    r"|err|execinfo|fcntl|features|getopt|glob|libgen|malloc|memory|mpi|netdb|omp|poll|pthread|pwd"
    r"|sched|semaphore|strings|syslog|termios|unistd)\.h": "",
}

_OF_TORCH = re.compile(r"(?:ATen|c10|caffe2|torch|THC)/.*")
# The headers of torch's that hold device code, and that need little of the host's.
_TORCH_DEVICE_HEADER = re.compile(
    r"""(?: (?:c10|torch/headeronly) / (?: macros/.* | core/(?:ScalarType|TensorAccessor)\.h
              | util/(?: Half | BFloat16 | Float[48] | complex | bit_cast | bits | floating_point
                       | qu?int | TypeSafeSignMath | Deprecated | NumericUtils | MathConstants
                       | copysign | generic_math | Array\. ).* )
          | torch/headeronly/(?: cuda/.* | version\.h | core/DeviceType\.h )
          | c10/core/DeviceType\.h | c10/cuda/CUDAMathCompat\.h
          | ATen/(?: AccumulateType | OpMathType | NumericUtils | ceil_div | jiterator_macros
                   | core/(?:TensorAccessor|Array) | detail/FunctionTraits
                   | cuda/(?: Atomic | AsmUtils | DeviceUtils | NumericLimits | PhiloxUtils
                            | PhiloxCudaState | CUDAGraphsUtils | CUDAApplyUtils | ApplyGridUtils
                            | detail/(?: KernelUtils | TensorInfo | IndexUtils | IntegerDivider
                                       | OffsetCalculator | PhiloxCudaStateRaw | UnpackRaw
                                       | ROCmMacros ) )
                   | native/(?: SharedReduceOps | cpu/zmath
                              | cuda/(?: block_reduce | KernelUtils | DeviceSqrt | MemoryAccess
                                       | thread_constants ) )
                 )\.(?:h|cuh)
        )""",
    re.VERBOSE,
)
# These include much of Thrust, and many of torch's headers include them for one overload.
_TORCH_COMPLEX = ("c10/util/complex.h", "torch/headeronly/util/complex.h")
_SYSTEM_FOLDERS = ("/usr/include", "/usr/include/x86_64-linux-gnu")


class StandIns:
    """The stand-ins for one file, which are found by following its includes."""

    def __init__(self, roots: Sequence[Path], wanted: Collection[str]) -> None:
        self.texts = dict(_FIXED)
        self._roots, self._wanted = roots, wanted
        self._followed = set[Path]()

    def follow(self, text: str, folder: Path | None = None) -> None:
        """Looks at every include of a text, whether or not a condition skips it."""
        for bracket, name in _INCLUDE.findall(text):
            beside = [folder] if folder and bracket == '"' else []
            self.add(name, beside, is_angled=bracket == "<")

    def add(self, name: str, beside: Iterable[Path] = (), *, is_angled: bool = False) -> None:
        is_standard = name in _FIXED or any(re.fullmatch(each, name) for each in _PATTERNS)
        roots = (root for root in self._roots if not (is_standard and str(root) in _SYSTEM_FOLDERS))
        own = (folder / name for folder in (*beside, *roots))
        if path := next((each for each in own if _is_file(each)), None):
            self.texts.pop(name, None)
            self._follow_file(path)
        elif name in self.texts:
            self.follow(self.texts[name] if name.startswith("THC/") else "")
        elif _OF_TORCH.fullmatch(name):
            self._add_torch_header(name)
        elif (text := _host_header(name, is_angled)) is not None:
            self.texts[name] = text
            self.follow(text)

    def _add_torch_header(self, name: str) -> None:
        folder = toolkit.torch_folder()
        if not folder:
            self.texts[name] = _ALGORITHM
            return
        if not any(_is_file(each / name) for each in (folder, folder / "torch/csrc/api/include")):
            return
        self.texts[name] = _TORCH
        self._follow_file(toolkit.OWN_HEADERS / "jitkit/torch.h")
        is_put_off = name in _TORCH_COMPLEX and _TORCH_COMPLEX[0] not in self._wanted
        if _TORCH_DEVICE_HEADER.fullmatch(name) and not is_put_off:
            self.texts[name] += f'#include "{folder / name}"\n'
            self._follow_file(folder / name)

    def _follow_file(self, path: Path) -> None:
        if (resolved := path.resolve()) not in self._followed:
            self._followed.add(resolved)
            try:
                self.follow(path.read_text("latin-1"), path.parent)
            except OSError:
                return  # If the file is really included, NVRTC reports this.


def _is_file(path: Path) -> bool:
    try:
        return path.is_file()
    except OSError:
        return False


def _host_header(name: str, is_angled: bool) -> str | None:
    for pattern, text in _PATTERNS.items():
        if re.fullmatch(pattern, name):
            return text
    if path := toolkit.path_of(name):
        return f'{_GROUPS}#include "{path}"\n' if name == "cooperative_groups.h" else None
    is_of_system = is_angled and any(_is_file(Path(each, name)) for each in _SYSTEM_FOLDERS)
    return "" if is_of_system else None
