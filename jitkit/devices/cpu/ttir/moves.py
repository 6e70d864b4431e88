"""Moves elements between a tensor and the workspace, and touches no others of the tensor."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from jitkit.devices.cpu.emit import I1, I32, I64, PTR, VOID, Function, Type, Value, constant
from jitkit.devices.cpu.machine import Machine
from jitkit.devices.cpu.ttir.build import (
    CACHE_LINE,
    FALSE,
    call_out_of_line,
    compare,
    either,
    known,
    prefetch,
    repeat,
    shuffle,
)
from jitkit.devices.cpu.ttir.workspace import size_of

_UNROLL = 4
_AHEAD = 1024
_SHORT_STEPS = 2, 4
"""For elements this far apart, whole vectors are loaded and the wanted lanes picked out."""


class Span(NamedTuple):
    """Adjacent elements in the workspace."""

    address: Value
    length: Value
    most: int
    """A bound on the length."""


def gather(f: Function, type: Type, addresses: Value) -> Value:
    """Loads each lane from its own address, or a scalar from one."""
    if not type.lanes:
        return f.load(type, addresses)
    name = f"llvm.masked.gather.{type.suffix}.{addresses.type.suffix}"
    everything = constant(I1.times(type.lanes), True)
    return f.call(type, name, addresses, constant(I32, 1), everything, Value(type, "poison"))


def load_masked(f: Function, address: Value, mask: Value, other: Value) -> Value:
    name = f"llvm.masked.load.{other.type.suffix}.p0"
    return f.call(other.type, name, address, constant(I32, 1), mask, other)


def store_masked(f: Function, value: Value, address: Value, mask: Value) -> None:
    name = f"llvm.masked.store.{value.type.suffix}.p0"
    f.call(VOID, name, value, address, constant(I32, 1), mask)


def first_lanes(f: Function, count: Value, lanes: int, step: int = 1) -> Value:
    """Returns a mask of every `step`th lane among the first `count`, which must be positive."""
    unused = f.intrinsic("usub.sat", constant(I64, 64), count)
    bits = f.binary("lshr", constant(I64, -1), unused)
    bits = f.binary("and", bits, sum(1 << lane for lane in range(0, lanes, step)))
    word, type = f.cast("trunc", bits, Type(f"i{lanes}")), I1.times(lanes)
    return f.value(type, f"bitcast {word} to {type}")


@contextmanager
def _each_vector(f: Function, span: Span, lanes: int) -> Iterator[Value]:
    vectors = f.binary("udiv", f.binary("add", span.length, lanes - 1), lanes)
    with repeat(f, vectors if span.most > lanes else 1) as number:
        yield f.binary("mul", number, lanes)


def fill_run(f: Function, value: Value, span: Span) -> None:
    """Fills a span with a value, and less than a cache line more."""
    line = f.splat(value, CACHE_LINE // size_of(value.type))
    with _each_vector(f, span, line.type.lanes) as done:
        f.store(line, f.offset(span.address, done, value.type))


def load_run(
    f: Function, machine: Machine, type: Type, source: Value, step: Value, span: Span
) -> None:
    """Copies elements that are `step` bytes apart to a span, and up to a cache line more."""
    (target, count, _), size = span, size_of(type)
    apart, rest = divmod(known(step) or size, size)

    def vectors() -> None:
        if not machine.has_masked_moves:
            _memcpy(f, target, source, f.binary("mul", count, size))
            return
        lanes = min(CACHE_LINE // size, 64 // apart)
        wide = Value(type.times(lanes * apart), "poison")
        with _each_vector(f, span, lanes) as done:
            left = f.binary("mul", f.binary("sub", count, done), apart)
            address = f.offset(source, f.binary("mul", done, apart), type)
            # A masked load that misses the cache is many times slower than a plain one on Zen 5.
            for line in range(0, wide.type.lanes * size, CACHE_LINE):
                for ahead in (0, _AHEAD):
                    prefetch(f, f.offset(address, line + ahead))
            loaded = load_masked(f, address, first_lanes(f, left, wide.type.lanes, apart), wide)
            f.store(
                shuffle(f, loaded, range(0, lanes * apart, apart)), f.offset(target, done, type)
            )

    def elements() -> None:
        with repeat(f, count) as done:
            value = f.load(type, f.offset(source, f.binary("mul", done, step)))
            f.store(value, f.offset(target, done, type))

    if known(step) == 0:
        fill_run(f, f.load(type, source), span)
    elif machine.has_masked_moves and not rest and apart in _SHORT_STEPS:
        vectors()
    else:
        either(f, compare(f, "eq", step, size), vectors, elements)


def store_run(
    f: Function, machine: Machine, type: Type, target: Value, step: Value, span: Span
) -> None:
    """Copies a span to elements that are `step` bytes apart."""
    (source, count, _), size = span, size_of(type)

    def vectors() -> None:
        if not machine.has_masked_moves:
            _memcpy(f, target, source, f.binary("mul", count, size))
            return
        lanes = CACHE_LINE // size
        with _each_vector(f, span, lanes) as done:
            value = f.load(type.times(lanes), f.offset(source, done, type))
            mask = first_lanes(f, f.binary("sub", count, done), lanes)
            store_masked(f, value, f.offset(target, done, type), mask)

    def elements() -> None:
        with repeat(f, count) as done:
            value = f.load(type, f.offset(source, done, type))
            f.store(value, f.offset(target, f.binary("mul", done, step)))

    either(f, compare(f, "eq", step, size), vectors, elements)


def _memcpy(f: Function, target: Value, source: Value, size: Value) -> None:
    f.call(VOID, "llvm.memcpy.p0.p0.i64", target, source, size, FALSE)


def move_each(
    f: Function, type: Type, addresses: Value, buffer: Value, count: int, *, store: bool
) -> None:
    """Copies a buffer's elements to or from their own addresses, in order.

    Scalar moves are faster than the gather and scatter instructions of most processors.
    """
    word, unroll = Type(f"i{type.bits}"), min(count, _UNROLL)

    def define(g: Function) -> None:
        addresses, buffer, groups = g.params
        with repeat(g, groups) as group:
            for step in range(unroll):
                number = g.binary("add", g.binary("mul", group, unroll), step)
                places = (
                    g.load(PTR, g.offset(addresses, number, PTR)),
                    g.offset(buffer, number, word),
                )
                target, source = places if store else reversed(places)
                g.store(g.load(word, source), target)
        g.do("ret void")

    name = f"{'store' if store else 'load'}_each.{word}.{unroll}"
    call_out_of_line(f, VOID, name, define, addresses, buffer, constant(I64, count // unroll))
