"""How much of the C heap is in use: unlike resident size, exact to the byte."""

import ctypes


class _HeapStatistics(ctypes.Structure):
    """glibc's struct mallinfo2."""

    _fields_ = (
        ("_before", ctypes.c_size_t * 4),
        ("mapped", ctypes.c_size_t),
        ("_between", ctypes.c_size_t * 2),
        ("in_use", ctypes.c_size_t),
        ("_after", ctypes.c_size_t * 2),
    )


def heap_bytes() -> int:
    statistics = ctypes.CFUNCTYPE(_HeapStatistics)(("mallinfo2", ctypes.CDLL(None)))()
    return statistics.mapped + statistics.in_use
