"""The instructions that a matrix product is built from. All give the same bits as the plain one.

A dot instruction multiplies the narrow numbers that are packed in two 32-bit words, and adds the
products to a 32-bit sum. So its operands are first packed into words along k.
"""

from jitkit.devices.cpu.emit import F32, I1, I8, I16, I32, Function, Type, Value, constant
from jitkit.devices.cpu.machine import Machine
from jitkit.devices.cpu.ttir.build import lane_set, reinterpret, shuffle

_SUBNORMAL_CLASS = constant(I32, 0x20)


class Multiplier:
    """Multiplies and adds numbers of the accumulator's own type."""

    name = "plain"
    element: Type | None = None
    """The type of the numbers that are packed in a word, if any are."""
    left_offset = 0
    """The word that `pack_left` adds to each of A's, number by number."""

    def pack_left(self, f: Function, words: Value) -> Value:
        return self.pack_right(f, words)

    def pack_right(self, f: Function, words: Value) -> Value:
        return words

    def __call__(self, f: Function, a: Value, b: Value, c: Value) -> Value:
        if a.type.is_float:
            return f.intrinsic("fmuladd", a, b, c)
        return f.binary("add", f.binary("mul", a, b), c)


class ShortPairs(Multiplier):
    """`pmaddwd`, on int8 numbers that have been widened to 16 bits."""

    name, element = "pmaddwd", I16

    def __call__(self, f: Function, a: Value, b: Value, c: Value) -> Value:
        name = {4: "sse2.pmadd.wd", 8: "avx2.pmadd.wd", 16: "avx512.pmaddw.d.512"}[c.type.lanes]
        pairs = (reinterpret(f, words, I16) for words in (a, b))
        return f.binary("add", f.call(c.type, f"llvm.x86.{name}", *pairs), c)


class ByteQuads(Multiplier):
    """`vpdpbusd`, whose sums wrap around. Its left factor is unsigned, so 128 is added to it."""

    name, element, left_offset = "vpdpbusd", I8, 0x80808080

    def pack_left(self, f: Function, words: Value) -> Value:
        return f.binary("xor", words, self.left_offset)

    def __call__(self, f: Function, a: Value, b: Value, c: Value) -> Value:
        return f.call(c.type, f"llvm.x86.avx512.vpdpbusd.{32 * c.type.lanes}", c, a, b)


class BfloatPairs(Multiplier):
    """`vdpbf16ps`, which is two fused multiply-adds, the high halves' first.

    It flushes subnormal factors and sums to zero, so it may be used only where none can occur.
    """

    name, element = "vdpbf16ps", I16

    def pack_right(self, f: Function, words: Value) -> Value:
        halves = reinterpret(f, words, I16)
        swapped = shuffle(f, halves, [lane ^ 1 for lane in range(halves.type.lanes)])
        return reinterpret(f, swapped, I32)

    def __call__(self, f: Function, a: Value, b: Value, c: Value) -> Value:
        pairs = Type("bfloat", 2 * c.type.lanes)
        factors = (f.value(pairs, f"bitcast {words} to {pairs}") for words in (a, b))
        return f.call(c.type, f"llvm.x86.avx512bf16.dpbf16ps.{32 * c.type.lanes}", c, *factors)

    @staticmethod
    def are_not_subnormal(f: Function, sums: list[Value]) -> Value:
        flags = I1.times(sums[0].type.lanes)
        name, found = f"llvm.x86.avx512.fpclass.ps.{32 * flags.lanes}", constant(flags, False)
        for each in sums:
            found = f.binary("or", found, f.call(flags, name, each, _SUBNORMAL_CLASS))
        return f.compare("eq", lane_set(f, found), 0)


class WidenedPairs(Multiplier):
    """Does what `BfloatPairs` does, on the same words, but keeps subnormals."""

    name, element = "widened", I16

    def __call__(self, f: Function, a: Value, b: Value, c: Value) -> Value:
        for op, number in (("and", 0xFFFF0000), ("shl", 16)):
            halves = (f.cast("bitcast", f.binary(op, words, number), F32) for words in (a, b))
            c = f.intrinsic("fmuladd", *halves, c)
        return c


def multiplier_for(machine: Machine, element: str) -> Multiplier:
    """Returns the fastest way to multiply whole vectors of Triton's type `element`."""
    features, size = machine.features, machine.vector_bytes
    if element == "bf16" and {"avx512bf16", "avx512dq", "avx512vl"} <= features:
        return BfloatPairs()
    if element == "i8":
        if {"avx512vnni", "avx512vl"} <= features or ("avxvnni" in features and size < 64):
            return ByteQuads()
        if {16: "sse2", 32: "avx2", 64: "avx512bw"}[size] in features:
            return ShortPairs()
    return Multiplier()
