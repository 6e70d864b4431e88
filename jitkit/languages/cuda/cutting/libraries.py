"""Trims the preprocessed text of NVIDIA's headers and of our own, which is too long to parse."""

import functools
import re
from collections import defaultdict

from jitkit.languages.cuda import toolkit

_MARKER = re.compile(r'#line (?<![^\n]#line )\d+ "(.*)"$', re.MULTILINE)

# The files of each family, and what any code that uses it must mention. A family comes before
# those that it uses.
_FAMILIES = {
    r"/curand\w*\.h$": r"curand|skipahead|CURAND",
    r"/cooperative_groups(?:\.h$|/)": r"cooperative_groups",
    r"/cub/": r"cub\b",
    r"/thrust/": r"thrust",
    r"/mma\.h(?:pp)?$": r"nvcuda",
    r"/include/(?:cccl/)?cuda/": (
        r"cuda(?<!\wcuda)(?<!at::cuda)(?<!c10::cuda)\s*(?:::|;|\{\s*(?:namespace\s+std|template))"
    ),
    r"/cuda_fp[468]\.h(?:pp)?$": r"__nv_(?:fp[468]|cvt|sat)|__NV_(?:E\d|SAT|NOSAT)",
    r"/cuda_bf16\.h(?:pp)?$": r"bfloat16",
    r"/jitkit/std/": r"std\b",
}

# Under NVRTC, libraries declare the C library's integers themselves, and not as Linux does.
_LONG_LONG = r"(?:(?:un)?signed\s+)?long\s+long(?:\s+int)?"
_WIDE = r"u?int(?:64|ptr|max|_least64|_fast64)_t"
_FAST = r"u?int_fast(?:16|32)_t"
# Each of these patterns starts with a word, which lets `re` skip through megabytes of text.
_INTEGER_ALIASES = (
    re.compile(rf"typedef\s+(?:{_LONG_LONG}\s+({_WIDE})|u?int\d\d_t\s+({_FAST}))\s*;"),
    re.compile(rf"using\s+(?:({_WIDE})\s*=\s*{_LONG_LONG}|({_FAST})\s*=\s*u?int\d\d_t)\s*;"),
)
# Under NVRTC, CuTe has a type of its own for CUtensorMap, which CUDA 13 aligns further.
_CUTE_TENSOR_MAP = "TmaDescriptor = struct alignas({})"
_TUPLE_PACK = re.compile(r"class\.\.\.(?= _Tp>\s*struct tuple_(?:size|element);)")


@functools.cache
def is_library(file: str) -> bool:
    return toolkit.is_library(file) and not file.endswith("/jitkit/torch.h")


@functools.lru_cache(maxsize=2)
def pieces(text: str) -> list[tuple[str, str]]:
    """Splits the text where its file changes. Each piece comes after its file's name."""
    starts = [(0, ""), *((found.start(), found[1]) for found in _MARKER.finditer(text))]
    ends = [start for start, _ in starts[1:]] + [len(text)]
    return [(file, text[start:end]) for (start, file), end in zip(starts, ends, strict=True)]


def regions(text: str) -> list[tuple[str, str]]:
    """The `pieces`, with "" for each file that is no library."""
    return [(file if is_library(file) else "", piece) for file, piece in pieces(text)]


def without_unused(text: str, mentioned: str) -> str:
    """Removes each family of headers that neither the rest nor `mentioned` can be using."""
    parts = regions(text)
    code = defaultdict[str, list[str]](list)
    for file, piece in parts:
        code[_family_of(file)].append(piece.partition("\n")[2])
    users, kept = [mentioned, "".join(code[""])], {""}
    for family, mention in _FAMILIES.items():
        if family in code and any(re.search(mention, user) for user in users):
            kept.add(family)
            users.append("".join(code[family]))
    return "".join(piece for file, piece in parts if _family_of(file) in kept)


@functools.cache
def _family_of(file: str) -> str:
    return next((family for family in _FAMILIES if re.search(family, file)), "")


def with_host_types(text: str) -> str:
    """Makes what libraries declare in the standard library's place agree with the host's.

    Above all `int64_t` must be `long`, since the host's instantiations name that type.
    """
    if toolkit.find().major >= 13:
        text = text.replace(_CUTE_TENSOR_MAP.format(64), _CUTE_TENSOR_MAP.format(128))

    def rewrite(found: re.Match[str]) -> str:
        name = next(filter(None, found.groups()))
        line_ends = "\n" * found[0].count("\n")
        return f"typedef {'unsigned ' * name.startswith('u')}long {name};{line_ends}"

    for pattern in _INTEGER_ALIASES:
        text = pattern.sub(rewrite, text)
    return _TUPLE_PACK.sub("class", text)
