"""Works around a miscompilation in LLVM 22's x86 code generator. LLVM 20 does not have the bug.

Given vectors of 64-bit products whose factors fit in 16 bits, LLVM computes `short(a * b >> 20)`
with a 16-bit high multiply and then a *logical* shift, so negative products lose their sign. It
does that only for a constant count, so such shifts are made to load their counts from memory.
"""

import re

_PRODUCT = re.compile(r"(%[-\w.]+) = mul (?:nsw )?<\d+ x i64> \S+, (?:splat \(i64 (-?\d+)\))?")
_SHIFT = re.compile(
    r"(%[-\w.]+ = [al]shr (?:exact )?(<\d+ x i64>) (%[-\w.]+)), splat \(i64 (\d+)\)"
)
_ANY_SHIFT = re.compile(r"\n  ((%\w+) = [al]shr (?:exact )?(<(\d+) x i64>) [^,]+), (.+)")
_NARROW_BITS = 16


def with_all_counts_hidden(llvm_ir: str) -> str:
    """For unoptimised code, in which neither products nor constant counts can be recognised."""
    lengths: set[int] = set()

    def hide(shift: re.Match[str]) -> str:
        start, name, type, length, count = shift.groups()
        lengths.add(int(length))
        return f"""
  {name}.zero = load {type}, ptr @hidden.zeros, align 8
  {name}.count = or {type} {name}.zero, {count}
  {start}, {name}.count"""

    text = _ANY_SHIFT.sub(hide, llvm_ir)
    zeros = f"@hidden.zeros = internal global [{max(lengths, default=0)} x i64] zeroinitializer"
    return f"{text}\n{zeros}" if lengths else text


def with_hidden_counts(optimised_ir: str) -> str | None:
    """Returns the program in a form that compiles correctly, or None if it needs no change.

    Products that cannot be negative (`nuw`) or that have a wide constant factor are not at risk, so
    hashes and divisions by constants are left as they are.
    """
    products = {
        name
        for name, factor in _PRODUCT.findall(optimised_ir)
        if abs(int(factor or 0)) < 1 << _NARROW_BITS
    }
    counts: list[str] = []

    def hide(shift: re.Match[str]) -> str:
        start, type, shifted, count = shift.groups()
        if shifted not in products or int(count) <= _NARROW_BITS:
            return shift[0]
        name = f"hidden.count.{len(counts)}"
        counts.append(f"@{name} = internal global {type} splat (i64 {count})")
        return f"%{name} = load {type}, ptr @{name}\n  {start}, %{name}"

    text = _SHIFT.sub(hide, optimised_ir)
    return "\n".join([text, *counts]) if counts else None
