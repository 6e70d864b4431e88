"""Packs a product's narrow factors into 32-bit words along k, as dot instructions take them."""

from collections.abc import Callable

from jitkit.devices.cpu.emit import I16, I32, Function, Value, constant
from jitkit.devices.cpu.ttir import index as ix
from jitkit.devices.cpu.ttir.build import TRUE, all_of, reinterpret, shuffle
from jitkit.devices.cpu.ttir.index import Bit, Index
from jitkit.devices.cpu.ttir.multipliers import BfloatPairs, Multiplier
from jitkit.devices.cpu.ttir.tiles import Map, Point, Tile


class _Words(Tile):
    """A tile of 32-bit words. Each packs the elements of `source` that differ only in the index
    bits from `bit` upwards.
    """

    type = I32

    def __init__(self, source: Tile, bit: int) -> None:
        self.source, self.bit, self.width = source, bit, ix.log2(32 // source.type.bits)
        self.sources = self.reordered = source.sources
        self.cost, self.depth = source.cost, source.depth + 1
        across = source.contiguous_bit
        self.grains = frozenset([across if across <= bit else max(across - self.width, bit)])

    def emit(self, point: Point, index: Index) -> Value:
        def widened(outer: Index) -> Index:
            moved = tuple(
                Bit("lane", bit.position + self.width) if bit.source == "lane" else bit
                for bit in outer
            )
            return moved[: self.bit] + ix.lane_bits(self.width) + moved[self.bit :]

        return reinterpret(point.f, Point(point.f, widened(index)).vector(self.source), I32)


class _Least:
    """Tracks the least bf16 number, apart from zeros, in the words that are packed for a factor."""

    def __init__(self, f: Function, lanes: int) -> None:
        self._type = I16.times(2 * lanes)
        self._slot = f.variable(self._type)
        f.store(constant(self._type, -1), self._slot)

    def note(self, f: Function, words: Value) -> None:
        # Dropping the sign and subtracting one turns a zero into the greatest number.
        keys = f.binary("sub", f.binary("shl", reinterpret(f, words, I16), 1), 1)
        least, lanes = f.load(self._type, self._slot), self._type.lanes
        for first in range(0, keys.type.lanes, lanes):
            picks = [(first + lane) % keys.type.lanes for lane in range(lanes)]
            least = f.intrinsic("umin", least, shuffle(f, keys, picks))
        f.store(least, self._slot)

    def take_exponent(self, f: Function) -> Value:
        """Returns a lower bound on the biased exponents, and starts afresh."""
        name = f"llvm.vector.reduce.umin.{self._type.suffix}"
        least = f.call(I16, name, f.load(self._type, self._slot))
        f.store(constant(self._type, -1), self._slot)
        return f.binary("lshr", least, 8)


class Packer:
    """Packs the factors of a dot for its multiplier, and finds whether they are safe to use."""

    def __init__(self, f: Function, multiplier: Multiplier, lanes: int) -> None:
        self._f, self._multiplier = f, multiplier
        self._least = [_Least(f, lanes) for _ in range(2) if isinstance(multiplier, BfloatPairs)]

    def pack(self, a: Tile, b: Tile, n: int) -> tuple[Tile, Tile]:
        def packed(side: int, words: Tile, change: Callable[[Function, Value], Value]) -> Tile:
            def compute(f: Function, value: Value) -> Value:
                if self._least:
                    self._least[side].note(f, value)
                return change(f, value)

            return Map("pack", I32, compute, [words], 0)

        left = packed(0, _Words(a, 0), self._multiplier.pack_left)
        return left, packed(1, _Words(b, ix.log2(n)), self._multiplier.pack_right)

    def take_safety(self) -> Value:
        """Whether no subnormal can arise from the factors that were stored since the last call.

        That needs every product to be zero or at least 2**-101. Added to a normal sum, the first
        such product leaves a multiple of 2**-126, and so do all that follow.
        """
        if not self._least:
            return TRUE
        f, (a, b) = self._f, (least.take_exponent(self._f) for least in self._least)
        are_normal = (f.compare("ne", exponent, 0) for exponent in (a, b))
        return all_of(f, *are_normal, f.compare("uge", f.binary("add", a, b), 2 * 127 - 101))
