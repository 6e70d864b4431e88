"""Converts scalars or vectors between float formats, without calling a library.

A value in a narrow format is represented by its bits, as an integer of the format's width.
"""

from dataclasses import dataclass
from typing import Literal

from jitkit.devices.cpu.emit import F16, F32, I16, I32, Function, Type, Value, constant
from jitkit.devices.cpu.machine import Machine

# In order: to nearest with ties to even, to nearest with ties away, towards zero, down, and up.
Rounding = Literal["rn", "rna", "rz", "rm", "rp"]


@dataclass(frozen=True)
class Format:
    exponent: int
    mantissa: int
    has_infinity: bool = True

    @property
    def bits(self) -> int:
        return 1 + self.exponent + self.mantissa

    @property
    def storage(self) -> Type:
        return Type(f"i{self.bits}")

    @property
    def bias(self) -> int:
        return (1 << (self.exponent - 1)) - 1

    @property
    def nan(self) -> int:
        """The bits of a NaN: all are set except the sign."""
        return (1 << (self.bits - 1)) - 1

    @property
    def overflow(self) -> int:
        """The bits of infinity, or of NaN in a format that has none."""
        return ((1 << self.exponent) - 1) << self.mantissa if self.has_infinity else self.nan


DOUBLE = Format(11, 52)
SINGLE = Format(8, 23)
TF32 = Format(8, 10)
HALF = Format(5, 10)
BFLOAT = Format(8, 7)
E5M2 = Format(5, 2)
E4M3 = Format(4, 3, has_infinity=False)


def widen(fn: Function, bits: Value, format: Format, machine: Machine) -> Value:
    """Returns the exact float32 value of `bits`, which are in a format narrower than float32."""
    if format == E5M2:
        return widen(fn, fn.binary("shl", fn.cast("zext", bits, I16), 8), HALF, machine)
    if format == HALF and _converts_half(machine):
        return fn.cast("fpext", fn.cast("bitcast", bits, F16), F32)
    word = fn.cast("zext", bits, I32)
    top_aligned = fn.binary("shl", word, 32 - format.bits)
    if format.exponent == SINGLE.exponent:
        return fn.cast("bitcast", top_aligned, F32)
    magnitude = _widen_magnitude(fn, fn.binary("and", word, format.nan), format)
    sign = fn.binary("and", top_aligned, 1 << 31)
    return fn.cast("bitcast", fn.binary("or", magnitude, sign), F32)


def narrow(
    fn: Function,
    value: Value,
    format: Format,
    machine: Machine,
    rounding: Rounding = "rn",
    *,
    saturate: bool = False,
) -> Value:
    """The bits of a float32 or float64 `value`, rounded once to a narrower `format`.

    With `saturate`, overflow and infinity give the largest finite value. NaN stays NaN.
    """
    source = SINGLE if value.type.scalar == F32 else DOUBLE
    if rounding == "rn" and not saturate:
        if format == SINGLE:
            return fn.cast("bitcast", fn.cast("fptrunc", value, F32), I32)
        if (source, format) == (SINGLE, HALF) and _converts_half(machine):
            return fn.cast("bitcast", fn.cast("fptrunc", value, F16), I16)
        if (source, format) == (SINGLE, BFLOAT):
            return _nearest_bfloat(fn, value)
    bits = fn.cast("bitcast", value, source.storage)
    magnitude = fn.binary("and", bits, source.nan)
    outwards = _rounds_outwards(fn, bits, rounding)
    rounded = _round_magnitude(fn, magnitude, source, format, rounding, outwards)
    limit = constant(bits.type, format.overflow - 1)
    if not saturate:
        overflows = fn.binary("or", outwards, fn.compare("eq", magnitude, source.overflow))
        limit = fn.select(overflows, constant(bits.type, format.overflow), limit)
    sign = fn.binary("and", fn.binary("lshr", bits, source.bits - format.bits), format.nan + 1)
    number = fn.binary("or", fn.intrinsic("umin", rounded, limit), sign)
    result = fn.select(fn.compare("ord", value, value), number, format.nan)
    return fn.cast("trunc", result, format.storage)


def _nearest_bfloat(fn: Function, value: Value) -> Value:
    """The exponents have the same range, so a carry out of the low half does all the rounding."""
    bits = fn.cast("bitcast", value, I32)
    is_even = fn.compare("eq", fn.binary("and", bits, 1 << 16), 0)
    rounded = fn.select(is_even, fn.binary("add", bits, 0x7FFF), fn.binary("add", bits, 0x8000))
    number = fn.select(fn.compare("ord", value, value), rounded, BFLOAT.nan << 16)
    return fn.cast("trunc", fn.binary("lshr", number, 16), I16)


def _converts_half(machine: Machine) -> bool:
    return "f16c" in machine.features or machine.triple.startswith(("aarch64", "arm64"))


def _widen_magnitude(fn: Function, magnitude: Value, format: Format) -> Value:
    shifted = fn.binary("shl", magnitude, SINGLE.mantissa - format.mantissa)
    normal = fn.binary("add", shifted, (SINGLE.bias - format.bias) << SINGLE.mantissa)
    smallest = 2.0 ** (1 - format.bias - format.mantissa)
    subnormal = fn.binary("fmul", fn.cast("sitofp", magnitude, F32), smallest)
    is_normal = fn.compare("uge", magnitude, 1 << format.mantissa)
    finite = fn.select(is_normal, normal, fn.cast("bitcast", subnormal, I32))
    special = fn.binary("or", shifted, SINGLE.overflow)
    return fn.select(fn.compare("ult", magnitude, format.overflow), finite, special)


def _rounds_outwards(fn: Function, bits: Value, rounding: Rounding) -> Value:
    """Returns whether this mode may round the value away from zero."""
    negative = fn.compare("slt", bits, 0)
    if rounding in ("rm", "rp"):
        return fn.binary("xor", negative, rounding == "rp")
    return constant(negative.type, rounding != "rz")


def _round_magnitude(
    fn: Function,
    magnitude: Value,
    source: Format,
    format: Format,
    rounding: Rounding,
    outwards: Value,
) -> Value:
    """Rebiases the exponent and rounds off the extra mantissa bits.

    A subnormal result loses more bits.
    """

    def number(value: int) -> Value:
        return constant(magnitude.type, value)

    rebias = source.bias - format.bias
    exponent = fn.binary("lshr", magnitude, source.mantissa)
    above_subnormal = fn.intrinsic("usub.sat", exponent, number(1))
    removed = fn.intrinsic("umin", above_subnormal, number(rebias))
    scaled = fn.binary("sub", magnitude, fn.binary("shl", removed, source.mantissa))
    dropped = fn.binary("sub", number(source.mantissa - format.mantissa + rebias), removed)
    dropped = fn.intrinsic("umin", dropped, number(source.mantissa + 2))
    unit = fn.binary("shl", number(1), dropped)
    if rounding == "rna":
        increment = fn.binary("lshr", unit, 1)
    elif rounding == "rn":
        odd = fn.binary("and", fn.binary("lshr", scaled, dropped), 1)
        increment = fn.binary("add", fn.binary("sub", fn.binary("lshr", unit, 1), 1), odd)
    else:
        increment = fn.select(outwards, fn.binary("sub", unit, 1), 0)
    return fn.binary("lshr", fn.binary("add", scaled, increment), dropped)
