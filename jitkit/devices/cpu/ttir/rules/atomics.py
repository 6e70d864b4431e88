"""Lowers atomic operations. All are sequentially consistent."""

import functools
from collections.abc import Callable, Sequence

from jitkit.devices.cpu import floats
from jitkit.devices.cpu.emit import I1, I64, PTR, Function, Type, Value, constant, vector
from jitkit.devices.cpu.ttir import index as ix
from jitkit.devices.cpu.ttir.build import either, lane_set, repeat
from jitkit.devices.cpu.ttir.dtypes import NARROW_FLOATS, NotSupported, llvm_type
from jitkit.devices.cpu.ttir.lowering import Lowering, Rule
from jitkit.devices.cpu.ttir.tiles import Tile, Uniform, filled, sweep
from jitkit.devices.cpu.ttir.workspace import size_of
from jitkit.model import mlir

_WIDE_BYTES = 16
# Triton numbers these operations from 1.
_UPDATES = ["and", "or", "xor", "add", "fadd", "max", "min", "umax", "umin", "xchg"]


def _each_element(
    cx: Lowering,
    op: mlir.Op,
    operands: Sequence[mlir.Value],
    mask: Tile | None,
    act: Callable[..., Value | None],
) -> Tile | None:
    """Calls `act(address, *values)` for each element that is not masked off."""
    f, shape = cx.f, op.operands[0].type.shape
    # An atomic may tell another program that it can overwrite what this one has loaded lazily.
    cx.before_write()
    pointers, *values = (cx.computed(cx[operand], shape) for operand in operands)
    mask = cx.computed(mask or filled(I1, True), shape)
    results = cx.allocate(llvm_type(op.result.type.element), shape) if op.results else None
    if results and op.result.users:
        cx.fill(results, filled(results.type, 0), shape)
    with sweep(f, shape, 0) as point, f.when(point.vector(mask)):
        answer = act(f.cast("inttoptr", point.vector(pointers), PTR), *map(point.vector, values))
        if results and answer and op.result.users:
            results.write(f, point.index, answer)
    return results


def _load(f: Function, type: Type, address: Value) -> Value:
    return f.value(type, f"load atomic {type}, {address} seq_cst, align {size_of(type)}")


def _compare_and_swap(f: Function, address: Value, expected: Value, new: Value) -> Value:
    """Emits a compare-and-swap, and returns the old value. Floats are compared by their bits."""
    word = Type(f"i{new.type.bits}")
    words = ", ".join(str(f.cast("bitcast", value, word)) for value in (expected, new))
    pair = f.value(Type(f"{{{word}, i1}}"), f"cmpxchg {address}, {words} seq_cst seq_cst")
    return f.cast("bitcast", f.value(word, f"extractvalue {pair}, 0"), new.type)


def _sum(cx: Lowering, element: str, a: Value, b: Value) -> Value:
    f = cx.f
    if not (format := NARROW_FLOATS.get(element)):
        return f.binary("fadd" if a.type.is_float else "add", a, b)
    a, b = (floats.widen(f, bits, format, cx.machine) for bits in (a, b))
    return floats.narrow(f, f.binary("fadd", a, b), format, cx.machine)


def _add_narrow(cx: Lowering, element: str, address: Value, addend: Value) -> Value:
    f, retry, done = cx.f, cx.f.fresh("retry"), cx.f.fresh("done")
    f.jump(retry)
    f.start(retry)
    old = _load(f, addend.type, address)
    new = _sum(cx, element, old, addend)
    f.branch(f.compare("eq", _compare_and_swap(f, address, old, new), old), done, retry)
    f.start(done)
    return old


def _update(cx: Lowering, op: mlir.Op) -> Tile | None:
    name, element = _UPDATES[op.integer("atomic_rmw_op") - 1], op.result.type.element
    is_float = element in NARROW_FLOATS or llvm_type(element).is_float
    if is_float and name not in ("fadd", "xchg"):
        raise NotSupported(f"there is no atomic {name} of {element}")

    def act(address: Value, value: Value) -> Value:
        if name == "fadd" and element in NARROW_FLOATS:
            return _add_narrow(cx, element, address, value)
        return cx.f.value(value.type, f"atomicrmw {name} {address}, {value} seq_cst")

    type, shape = llvm_type(element), op.result.type.shape
    is_wide = "cx16" in cx.machine.features and shape and shape[-1] * size_of(type) >= _WIDE_BYTES
    if is_wide and name in ("add", "fadd") and not op.result.users:
        _add_in_groups(cx, op, act)
        return filled(type, 0)
    return _each_element(cx, op, op.operands[:2], cx.optional(op, 2), act)


def _add_in_groups(cx: Lowering, op: mlir.Op, add_one: Callable[[Value, Value], Value]) -> None:
    """Adds to 16 aligned bytes with one compare-and-swap, wherever a group of elements fills them.

    That is atomic towards narrower atomics too, and costs little more than one of them.
    """
    f, element = cx.f, op.result.type.element
    cx.before_write()
    shape, size = op.result.type.shape, size_of(llvm_type(element))
    # Each is computed on whole vectors first.
    pointers, values, mask = (
        tile if isinstance(tile, Uniform) else cx.materialise(tile, shape)
        for tile in (*cx.operands(op)[:2], cx.optional(op, 2) or filled(I1, True))
    )
    with sweep(f, shape, ix.log2(_WIDE_BYTES // size)) as point:
        addresses, flags, addends = map(point.vector, (pointers, mask, values))
        start = f.binary("and", _lane(f, addresses, constant(I64, 0)), -_WIDE_BYTES)
        filling = f.binary(
            "add", f.splat(start, point.lanes), vector(I64, range(0, _WIDE_BYTES, size))
        )
        fits = lane_set(f, f.binary("and", flags, f.compare("eq", addresses, filling)))

        def one_by_one() -> None:
            with repeat(f, point.lanes) as lane, f.when(_lane(f, flags, lane)):
                add_one(f.cast("inttoptr", _lane(f, addresses, lane), PTR), _lane(f, addends, lane))

        together = functools.partial(
            _add_group, cx, element, f.cast("inttoptr", start, PTR), addends
        )
        either(f, f.compare("eq", fits, -1), together, one_by_one)


def _lane(f: Function, values: Value, lane: Value) -> Value:
    return f.value(values.type.scalar, f"extractelement {values}, {lane}")


def _add_group(cx: Lowering, element: str, address: Value, addends: Value) -> None:
    f, retry, done, word = cx.f, cx.f.fresh("retry"), cx.f.fresh("done"), Type("i128")
    f.jump(retry)
    f.start(retry)
    # If this load is torn, the swap fails.
    old = f.value(addends.type, f"load volatile {addends.type}, {address}, align {_WIDE_BYTES}")
    new = _sum(cx, element, old, addends)
    expected, wanted = (f.value(word, f"bitcast {each} to {word}") for each in (old, new))
    f.branch(
        f.compare("eq", _compare_and_swap(f, address, expected, wanted), expected), done, retry
    )
    f.start(done)


def _swap(cx: Lowering, op: mlir.Op) -> Tile | None:
    return _each_element(cx, op, op.operands, None, functools.partial(_compare_and_swap, cx.f))


def _atomic_load(cx: Lowering, op: mlir.Op) -> Tile | None:
    type = llvm_type(op.result.type.element)
    return _each_element(
        cx, op, op.operands[:1], cx.optional(op, 1), functools.partial(_load, cx.f, type)
    )


def _atomic_store(cx: Lowering, op: mlir.Op) -> None:
    def act(address: Value, value: Value) -> None:
        cx.f.do(f"store atomic {value}, {address} seq_cst, align {size_of(value.type)}")

    _each_element(cx, op, op.operands[:2], cx.optional(op, 2), act)


def _poll(cx: Lowering, op: mlir.Op) -> Tile | None:
    """Waits for each element to have its expected value.

    All elements share one timeout, and each is read at least once.
    """
    f = cx.f
    timeout = cx.scalar(op.operands[2]) if op.operands[2:] else constant(I64, -1)
    start = f.call(I64, "jitkit_nanoseconds")

    def wait(address: Value, expected: Value) -> Value:
        again, done = f.fresh("poll"), f.fresh("done")
        f.jump(again)
        f.start(again)
        cx.leave_if_stopped()
        cx.spin()
        is_seen = f.compare("eq", _load(f, expected.type, address), expected)
        elapsed = f.binary("sub", f.call(I64, "jitkit_nanoseconds"), start)
        f.branch(f.binary("or", is_seen, f.compare("uge", elapsed, timeout)), done, again)
        f.start(done)
        return is_seen

    return _each_element(cx, op, op.operands[:2], None, wait)


RULES: dict[str, Rule] = {
    "tt.atomic_rmw": _update,
    "tt.atomic_cas": _swap,
    "tt.atomic_load": _atomic_load,
    "tt.atomic_store": _atomic_store,
    "tt.atomic_poll": _poll,
}
