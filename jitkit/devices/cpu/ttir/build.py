"""Helpers that emit small pieces of LLVM IR, beyond what `emit.Function` offers."""

import operator
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from jitkit.devices.cpu.emit import I1, I32, I64, VOID, Function, Type, Value, constant, vector

CACHE_LINE = 64
TRUE, FALSE = constant(I1, 1), constant(I1, 0)

_ZERO = constant(I64, 0)
_FOLDS = {"add": (operator.add, 0), "sub": (operator.sub, 0), "mul": (operator.mul, 1)}


def known(value: Value) -> int | None:
    """Returns the value of a scalar integer constant, and None for anything else."""
    return int(value.ref) if value.ref.lstrip("-").isdigit() else None


def fold(f: Function, op: str, a: Value, b: Value | int) -> Value:
    """Emits scalar integer arithmetic, folding constants."""
    evaluate, neutral = _FOLDS[op]
    left, right = known(a), b if isinstance(b, int) else known(b)
    if left is not None and right is not None:
        return constant(a.type, evaluate(left, right))
    if right == neutral:
        return a
    if left == neutral and op != "sub" and isinstance(b, Value):
        return b
    return f.binary(op, a, b)


def compare(f: Function, predicate: str, a: Value, b: int) -> Value:
    """Emits an equality or a signed comparison, folding constants."""
    if (number := known(a)) is None:
        return f.compare(predicate, a, b)
    return constant(I1, getattr(operator, predicate.removeprefix("s"))(number, b))


def resize(f: Function, value: Value, type: Type) -> Value:
    """Sign-extends or truncates, folding constants."""
    if (number := known(value)) is not None:
        return constant(type, number)
    return f.cast("sext" if type.bits > value.type.bits else "trunc", value, type)


def all_of(f: Function, *conditions: Value) -> Value:
    result = TRUE
    for condition in dict.fromkeys(conditions):
        if condition != TRUE:
            result = condition if result == TRUE else f.binary("and", result, condition)
    return result


def negate(f: Function, condition: Value) -> Value:
    return f.binary("xor", condition, True)


def spread(f: Function, value: Value, lanes: int) -> Value:
    """Broadcasts a scalar to `lanes` lanes. A vector is returned as it is."""
    if value.type.lanes == lanes:
        return value
    if not value.ref.startswith("%"):
        return Value(value.type.times(lanes), f"splat ({value})")
    return f.splat(value, lanes)


def same_lanes(f: Function, values: Sequence[Value]) -> list[Value]:
    lanes = max((value.type.lanes for value in values), default=0)
    return [spread(f, value, lanes) for value in values]


def shuffle(f: Function, a: Value, picks: Sequence[int], b: Value | None = None) -> Value:
    """Returns the lanes `picks` of the concatenation of `a` and `b`."""
    if list(picks) == list(range(a.type.lanes)):
        return a
    second = b or Value(a.type, "poison")
    return f.value(a.type.times(len(picks)), f"shufflevector {a}, {second}, {vector(I32, picks)}")


def concatenate(f: Function, parts: Sequence[Value]) -> Value:
    if len(parts) == 1:
        return parts[0]
    half = len(parts) // 2
    low, high = concatenate(f, parts[:half]), concatenate(f, parts[half:])
    return shuffle(f, low, range(2 * low.type.lanes), high)


def as_vector(f: Function, value: Value) -> Value:
    return spread(f, value, value.type.lanes or 1)


def interleave(f: Function, parts: Sequence[Value]) -> Value:
    """Interleaves vectors: the first lane of every part, then the second lane, and so on."""
    vectors = [as_vector(f, part) for part in parts]
    lanes = vectors[0].type.lanes
    picks = [part * lanes + lane for lane in range(lanes) for part in range(len(parts))]
    return shuffle(f, concatenate(f, vectors), picks)


def reinterpret(f: Function, value: Value, scalar: Type) -> Value:
    """Returns the same bits as a vector of another type."""
    type = scalar.times(value.type.bits * (value.type.lanes or 1) // scalar.bits)
    return f.value(type, f"bitcast {value} to {type}")


def prefetch(f: Function, address: Value, level: int = 1) -> None:
    """Asks for a line to be read into the cache of that level. No address can make this fault."""
    f.call(VOID, "llvm.prefetch.p0", address, *(constant(I32, each) for each in (0, 4 - level, 1)))


def lane_set(f: Function, mask: Value) -> Value:
    """Converts a vector of flags to an integer with one bit for each lane."""
    if not mask.type.lanes:
        return mask
    type = Type(f"i{mask.type.lanes}")
    return f.value(type, f"bitcast {mask} to {type}")


def either(
    f: Function, condition: Value, taken: Callable[[], object], otherwise: Callable[[], object]
) -> None:
    if condition in (TRUE, FALSE):
        (taken if condition == TRUE else otherwise)()
        return
    labels, after = (f.fresh("then"), f.fresh("else")), f.fresh("after")
    f.branch(condition, *labels)
    for label, emit in zip(labels, (taken, otherwise), strict=True):
        f.start(label)
        emit()
        f.jump(after)
    f.start(after)


def usually(
    f: Function, condition: Value, values: Sequence[Value], otherwise: Callable[[], Sequence[Value]]
) -> Sequence[Value]:
    """Returns `values` if the condition holds, as it mostly does, and else those of `otherwise`."""
    if condition == TRUE:
        return values
    usual, rare, after = f.block, f.fresh("rare"), f.fresh("after")
    f.module.globals["!1"] = '!1 = !{!"branch_weights", i32 1000, i32 1}'
    f.do(f"br {condition}, label %{after}, label %{rare}, !prof !1")
    f.start(rare)
    others, rare = otherwise(), f.block
    f.jump(after)
    f.start(after)
    return [
        f.value(a.type, f"phi {a.type} [{a.ref}, %{usual}], [{b.ref}, %{rare}]")
        for a, b in zip(values, others, strict=True)
    ]


@contextmanager
def repeat(f: Function, count: Value | int, first: Value = _ZERO) -> Iterator[Value]:
    """Emits a loop that counts from `first` up to `count`, and runs at least once.

    Unrolling is disabled, since it would only add compile time.
    """
    if count == 1:
        yield first
        return
    f.module.globals["!0"] = '!0 = distinct !{!0, !{!"llvm.loop.unroll.disable"}}'
    before, body, latch, after = f.block, f.fresh("loop"), f.fresh("latch"), f.fresh("done")
    following = Value(I64, f"%{f.fresh()}")
    f.jump(body)
    f.start(body)
    counter = f.value(I64, f"phi i64 [{first.ref}, %{before}], [{following.ref}, %{latch}]")
    yield counter
    f.jump(latch)
    f.start(latch)
    f.do(f"{following.ref} = add nuw nsw {counter}, 1")
    more = f.compare("ult", following, count)
    f.do(f"br {more}, label %{body}, label %{after}, !llvm.loop !0")
    f.start(after)


def call_out_of_line(
    f: Function, result: Type, name: str, define: Callable[[Function], None], *args: Value
) -> Value:
    """Calls an out-of-line function of the module, which `define` fills in on first use."""
    if all(function.name != name for function in f.module.functions):
        shared = f.module.function(name, result, [arg.type for arg in args])
        shared.attributes.append("noinline")
        define(shared)
    return f.call(result, name, *args)
