"""A process that runs NVRTC once, with its library and its heap at fixed addresses.

A precompiled header is an image of NVRTC's heap, and points into that heap and into the library.
So NVRTC accepts it only where both are in the same place, which is normally only in the process
that made it. A damaged image can crash NVRTC, and here that ends nothing but this process.

This file runs as a script. To start quickly, it imports nothing of jitkit's.
"""

import ctypes
import marshal
import os
import resource
import sys

CANNOT_PLACE = 3
"""The exit status on a system that does not let a process choose those addresses."""

_ANONYMOUS_AND_UNBACKED = 0x2 | 0x20 | 0x4000  # MAP_PRIVATE, MAP_ANONYMOUS and MAP_NORESERVE
_LARGEST_STACK = 1 << 30
_LISTING = 100  # NVRTC compares the options, so the list of headers always has this descriptor.


def _mappings() -> list[tuple[int, int]]:
    with open("/proc/self/maps", "rb") as lines:  # noqa: PTH123
        spans = [line.partition(b" ")[0].split(b"-") for line in lines]
    return [(int(start, 16), int(end, 16)) for start, end in spans]


def _reserve_from(address: int) -> None:
    """Linux places a mapping in the highest gap that fits, so the next will end at `address`."""
    size = min(start for start, _ in _mappings() if start >= address) - address
    mmap = ctypes.CDLL(None).mmap
    mmap.restype = ctypes.c_size_t
    wanted = map(ctypes.c_size_t, (address, size))
    if size and mmap(*wanted, 0, _ANONYMOUS_AND_UNBACKED, -1, ctypes.c_long(0)) != address:
        sys.exit(CANNOT_PLACE)


def _load(paths: list[bytes], heap_bytes: int) -> tuple[ctypes.CDLL, int]:
    """Returns NVRTC and its address. Both places lie between the program and the libraries."""
    in_libraries = ctypes.cast(ctypes.CDLL(None).mmap, ctypes.c_void_p).value or 0
    unit = (1 << in_libraries.bit_length()) // 128
    if in_libraries < 109 * unit:
        sys.exit(CANNOT_PLACE)
    _reserve_from(108 * unit)
    library, *_ = [ctypes.CDLL(os.fsdecode(path)) for path in paths]
    address = ctypes.cast(library.nvrtcVersion, ctypes.c_void_p).value or 0
    _reserve_from(107 * unit)
    if library.nvrtcSetPCHHeapSize(ctypes.c_size_t(heap_bytes)) or address // unit != 107:
        sys.exit(CANNOT_PLACE)
    return library, address


def _strings(items: list[bytes]) -> "ctypes.Array[ctypes.c_char_p]":
    return (ctypes.c_char_p * len(items))(*items)


def _compile(
    library: ctypes.CDLL,
    name: bytes,
    source: bytes,
    flags: list[bytes],
    headers: dict[bytes, bytes],
    expressions: list[bytes],
) -> tuple[bool, bytes, bytes, bytes, list[bytes], bytes]:
    program = ctypes.c_void_p()
    texts, names = _strings([*headers.values()]), _strings([*headers])
    library.nvrtcCreateProgram(ctypes.byref(program), source, name, len(headers), texts, names)

    def fetch(size_of: str, get: str) -> bytes:
        size = ctypes.c_size_t()
        library[size_of](program, ctypes.byref(size))
        buffer = ctypes.create_string_buffer(size.value)
        if size.value:
            library[get](program, buffer)
        return buffer.raw

    def lowered(expression: bytes) -> bytes:
        found = ctypes.c_char_p()
        library.nvrtcGetLoweredName(program, expression, ctypes.byref(found))
        return found.value or b""

    for expression in expressions:
        library.nvrtcAddNameExpression(program, expression)
    os.dup2(ctypes.CDLL(None).memfd_create(b"headers", 0), _LISTING)
    flags = [*flags, b"-Xcudafe=-H", b"-Xcudafe=--error_output=/proc/self/fd/%d" % _LISTING]
    has_failed = library.nvrtcCompileProgram(program, len(flags), _strings(flags))
    log = fetch("nvrtcGetProgramLogSize", "nvrtcGetProgramLog")
    listing = os.pread(_LISTING, os.fstat(_LISTING).st_size, 0)
    if has_failed:
        return False, log, b"", b"", [], listing
    ptx, cubin = (
        fetch("nvrtcGetPTXSize", "nvrtcGetPTX"),
        fetch("nvrtcGetCUBINSize", "nvrtcGetCUBIN"),
    )
    return True, log, ptx, cubin, list(map(lowered, expressions)), listing


def _main() -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_STACK)
    if not 0 <= soft <= _LARGEST_STACK:  # Linux then lays a process out in another way.
        resource.setrlimit(resource.RLIMIT_STACK, (_LARGEST_STACK, hard))
        os.execv(sys.executable, sys.orig_argv)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    paths, heap_bytes, wanted_address, *job = marshal.loads(sys.stdin.buffer.read())
    library, address = _load(paths, heap_bytes)
    if wanted_address not in (None, address):
        sys.exit(1)
    sys.stdout.buffer.write(marshal.dumps((address, *_compile(library, *job))))
    sys.stdout.buffer.flush()
    os._exit(0)


if __name__ == "__main__":
    _main()
