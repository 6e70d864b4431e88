"""A model of the policy of torch's default CUDA allocator, on one stream with default settings."""

import bisect
from contextlib import AbstractContextManager, nullcontext

MIB = 1 << 20
SEGMENT_SPACING = 1 << 40  # so that blocks of different segments never merge


class TorchModel:
    """Best fit among cached segments, with blocks of up to 1 MiB kept apart from larger ones."""

    def __init__(self) -> None:
        self.reserved = 0
        self._segments = 0
        self._free: dict[bool, list[tuple[int, int]]] = {True: [], False: []}  # size, address
        self._live: dict[int, tuple[int, bool]] = {}

    def phase(self, name: str) -> AbstractContextManager[None]:
        return nullcontext()

    def allocate(self, nbytes: int) -> int:
        size = _round_up(nbytes, 512)
        small = size <= MIB
        free = self._free[small]
        index = bisect.bisect_left(free, (size, 0))
        found, address = free.pop(index) if index < len(free) else self._new_segment(size)
        if found - size >= 512 if small else found - size > MIB:
            bisect.insort(free, (found - size, address + size))
            found = size
        self._live[address] = found, small
        return address

    def free(self, address: int) -> None:
        size, small = self._live.pop(address)
        free = self._free[small]
        for neighbour in [b for b in free if sum(b) == address or b[1] == address + size]:
            free.remove(neighbour)
            size, address = size + neighbour[0], min(address, neighbour[1])
        bisect.insort(free, (size, address))

    def _new_segment(self, size: int) -> tuple[int, int]:
        segment = 20 * MIB if MIB < size < 10 * MIB else _round_up(size, 2 * MIB)
        self.reserved += segment
        self._segments += 1
        return segment, self._segments * SEGMENT_SPACING


def _round_up(size: int, unit: int) -> int:
    return -(-size // unit) * unit
