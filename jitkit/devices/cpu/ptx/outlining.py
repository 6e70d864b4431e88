"""Keeps a quick build short, by making functions of the float instructions that take much code.

One `fma.f16x2` takes some 50 LLVM instructions, and an unrolled product has hundreds of them.
"""

from collections.abc import Hashable

from jitkit.devices.cpu.emit import Value
from jitkit.devices.cpu.ptx.rules import numbers
from jitkit.devices.cpu.ptx.rules.table import Op, Result, Rule
from jitkit.devices.cpu.ptx.syntax import Immediate
from jitkit.devices.cpu.ptx.values import varying_value

_LONGEST_INLINE = 6
# These are single LLVM instructions, which its code generator expands.
_EXPANDED = ("min", "max")


def lower_on_vectors(rule: Rule, op: Op) -> Result:
    """Lowers a pure rule. The first instruction of each kind stays inline, and shows its length."""
    fn, symbols = op.fn, op.warp.symbols
    if not (symbols.is_quick and any(map(numbers.is_float, op.opcode.types))):
        return rule.lower(op)
    sources = list(zip(op.instruction.inputs, op.operands, strict=True))
    kinds = [source if isinstance(source, Immediate) else x.bits for source, x in sources]
    # A repr tells -0.0 from 0.0.
    key: Hashable = op.opcode, repr(kinds), len(op.instruction.outputs)
    if key not in symbols.long_results:
        start, result = fn.length, rule.lower(op)
        is_long = fn.length - start > _LONGEST_INLINE + 2 * len(sources) or op.name in _EXPANDED
        symbols.long_results[key] = result.type if is_long and isinstance(result, Value) else None
        return result
    if (type := symbols.long_results[key]) is None:
        return rule.lower(op)
    arguments = [x.vector(fn) for source, x in sources if not isinstance(source, Immediate)]
    if key not in symbols.subroutines:
        name = symbols.subroutines[key] = symbols.link_name(
            f"subroutine.{len(symbols.subroutines)}"
        )
        inner = fn.module.function(name, type, [argument.type for argument in arguments])
        params = map(varying_value, inner.params)
        operands = [x if isinstance(source, Immediate) else next(params) for source, x in sources]
        inner.do(f"ret {rule.lower(Op(op.warp.for_arithmetic(inner), op.instruction, operands))}")
    return fn.call(type, symbols.subroutines[key], *arguments)
