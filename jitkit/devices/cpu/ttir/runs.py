"""Splits a row of a tile into runs: stretches over which pointers are evenly spaced and a mask does
not change.

A flat index that is taken apart with `//` and `%` is affine only until a quotient changes. So each
run evaluates its first element as a scalar, and finds how many more follow the same stride. A run
of one element is always right, and is what remains when an index may wrap.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from jitkit.devices.cpu.emit import I1, I64, VOID, Function, Module, Value, constant
from jitkit.devices.cpu.ttir import index as ix
from jitkit.devices.cpu.ttir.affine import ORDERINGS, Form, Term, compared_bounds
from jitkit.devices.cpu.ttir.build import TRUE, all_of, compare, fold, known, resize, usually
from jitkit.devices.cpu.ttir.index import Index, Shape
from jitkit.devices.cpu.ttir.tiles import Iota, Map, Point, Tile, Uniform, View

_DIVISIONS = "sdiv", "udiv", "srem", "urem"
_SHORTEST = 6
"""Runs that are known to be shorter than this cost more than a gather."""


class Traced(Tile):
    """A loaded tile that is constant wherever its `causes` are: its pointers and its mask.

    That shows `ids[i // n]` to be constant within a run.
    """

    def __init__(self, loaded: Tile, *causes: Tile) -> None:
        self.loaded, self.causes = loaded, causes
        self.type, self.sources, self.grains = loaded.type, loaded.sources, loaded.grains

    def emit(self, point: Point, index: Index) -> Value:
        return point.at(self.loaded, index)


class Run:
    """The run from `start` in a row of 2**width elements. `position` receives the next start."""

    def __init__(self, f: Function, position: Value, start: Value, width: int, row: Index) -> None:
        self.f, self.width, self._position = f, width, position
        self.start = start
        self.point = Point(f, ix.counter_bits(self.start, width) + row)
        self.periods: list[int] = []
        """For each division, the most elements that can have the same quotient."""
        self._counter = ix.Counter(self.start.ref, width)
        self._extra = f.binary("sub", constant(I64, (1 << width) - 1), self.start)
        self._rooms: dict[tuple[Value, Value], Value] = {}
        """For each dividend and divisor, how many more elements have the same quotient."""
        self._guards: list[Value] = []
        self._strides: dict[tuple[Tile, Index], Value | None] = {}

    def again(self, most: Value | None = None) -> "Run":
        """Returns a run with the same start and no strides yet, of at most `most` elements."""
        run = Run(self.f, self._position, self.start, self.width, self.point.index[self.width :])
        if most:
            run._extra = self.f.binary("sub", most, 1)
        return run

    def stride(self, tile: Tile, index: Index | None = None) -> Value | None:
        """Returns the difference between neighbours in the run, which this may shorten."""
        key = tile, self.point.index if index is None else index
        if key not in self._strides:
            self._strides[key] = self._find_stride(*key)
        return self._strides[key]

    def finish(self, tile: Tile) -> tuple[Value, Value]:
        """Ends the run where a stride found so far stops holding.

        Returns the first element of `tile`, whose stride must be among those, and the run's length.
        """
        f, extra = self.f, self._extra
        for (dividend, divisor), room in self._rooms.items():
            # A quotient changes only when the quotient by a factor of its divisor does.
            others = (known(d) for n, d in self._rooms if n == dividend and d != divisor)
            if not any(
                factor and factor > 0 and (known(divisor) or 1) % factor == 0 for factor in others
            ):
                extra = f.intrinsic("umin", extra, room)
        first, length = usually(
            f,
            all_of(f, *self._guards),
            [self.point.vector(tile), f.binary("add", extra, 1)],
            lambda: [Point(f, self.point.index).vector(tile), constant(I64, 1)],
        )
        self.advance(length)
        return first, length

    def advance(self, length: Value) -> None:
        """Makes the next run start `length` elements after this one."""
        self.f.store(self.f.binary("add", self.start, length), self._position)

    def _find_stride(self, tile: Tile, index: Index) -> Value | None:
        if isinstance(tile, Uniform) or all(bit.source != self._counter for bit in index):
            return _zero(tile)
        if tile.type.bits > 64:
            return None
        if isinstance(tile, View):
            return self.stride(tile.source, tile.source_index(index))
        if isinstance(tile, Iota):
            found = ix.runs(index, ix.dense_steps(len(index)))
            along = next(each for each in found if each.first.source == self._counter)
            return constant(tile.type, along.step) if along.width == self.width else None
        if isinstance(tile, Traced):
            is_constant = all(_is_zero(self.stride(cause, index)) for cause in tile.causes)
            return _zero(tile) if is_constant else None
        if not isinstance(tile, Map):
            return None
        strides = [stride for each in tile.operands if (stride := self.stride(each, index))]
        if len(strides) < len(tile.operands):
            return None
        if tile.name in _DIVISIONS and _is_zero(strides[1]):
            return self._division(tile, index, strides[0])
        if all(map(_is_zero, strides)):
            return _zero(tile)
        forms = [
            Form(self.point.at(operand, index), (Term(range(self.width), stride),))
            for operand, stride in zip(tile.operands, strides, strict=True)
        ]
        return self._map_stride(tile, forms, *strides)

    def _map_stride(
        self, tile: Map, forms: Sequence[Form], first: Value, *others: Value
    ) -> Value | None:
        f, name = self.f, tile.name
        if name in ORDERINGS:
            return self._comparison(name, *forms)
        if tile.type == I1 or tile.type.is_float:
            return None
        if name in ("add", "sub"):
            return fold(f, name, first, others[0])
        if name == "mul" and _is_zero(first):
            return fold(f, name, others[0], forms[0].base)
        if name == "mul" and _is_zero(others[0]):
            return fold(f, name, first, forms[1].base)
        if name in ("sext", "zext"):
            self._guards.append(compared_bounds(f, "s" if name == "sext" else "u", forms[0]).guard)
        if name in ("sext", "zext", "trunc", "untag"):
            return resize(f, first, tile.type)
        if name == "select" and _is_zero(first):
            return others[0] if others[0] == others[1] else f.select(forms[0].base, *others)
        if name == "same_if_equal":
            self._guards.append(f.compare("eq", *others))
            return first
        return None

    def _division(self, tile: Map, index: Index, stride: Value) -> Value | None:
        """Divides as unsigned numbers, which is faster, and guards that the signs allow it."""
        f, (dividend, divisor) = self.f, (self.point.at(each, index) for each in tile.operands)
        step, number, is_quotient = known(stride), known(divisor), tile.name.endswith("div")
        if step is None or step < 0 or (number is not None and number < _SHORTEST * step):
            return None
        is_positive = compare(f, "sgt", divisor, 0)
        form = Form(dividend, (Term(range(self.width), stride),))
        self._guards += [compared_bounds(f, "u", form).guard, is_positive]
        safe = divisor if is_positive == TRUE else f.select(is_positive, divisor, 1)
        rest = f.binary("urem", dividend, safe)
        self.point.assume(tile, index, f.binary("udiv", dividend, safe) if is_quotient else rest)
        if step:
            self.periods.append(1 << self.width if number is None else number // step)
            room = f.cast("zext", f.binary("sub", fold(f, "sub", safe, 1), rest), I64)
            self._rooms[dividend, divisor] = f.binary("udiv", room, step)
        return _zero(tile) if is_quotient else stride

    def _comparison(self, predicate: str, a: Form, b: Form) -> Value | None:
        f = self.f
        if predicate.endswith(("le", "gt")):
            a, b = b, a
        # Whatever the predicate, its value now changes only with the sign of a - b.
        left, right = (known(form.terms[0].stride) for form in (a, b))
        if left is None or right is None:
            return None
        self._guards += [compared_bounds(f, predicate, form).guard for form in (a, b)]
        if left != right:
            gap = f.intrinsic("ssub.sat", resize(f, a.base, I64), resize(f, b.base, I64))
            # If the sides are moving apart, this is huge as an unsigned number.
            room = f.binary("xor", gap, -1) if left > right else gap
            self._extra = f.intrinsic(
                "umin", self._extra, f.binary("udiv", room, abs(left - right))
            )
        return constant(I1, 0)


def _zero(tile: Tile) -> Value:
    return constant(I1 if tile.type.is_float else tile.type, 0)


def _is_zero(stride: Value | None) -> bool:
    return stride is not None and stride.ref in ("0", "false")


class Survey(NamedTuple):
    divides: bool
    """Whether a changing quotient may end a run."""
    longest: int
    """No run has more elements."""
    stride: int | None
    """The last tile's stride, if it is known at compile time."""


def survey(shape: Shape, *tiles: Tile) -> Survey | None:
    """Describes the runs of some tiles, if all have strides.

    The code that the analysis emits is thrown away.
    """
    if not shape or shape[-1] <= _SHORTEST:
        return None
    with each_run(Module().function("unused", VOID, []), shape) as run:
        strides = [stride for tile in tiles if (stride := run.stride(tile))]
    if len(strides) < len(tiles):
        return None
    return Survey(bool(run.periods), min([shape[-1], *run.periods]), known(strides[-1]))


@contextmanager
def each_run(f: Function, shape: Shape) -> Iterator[Run]:
    """Loops over the runs of every row. The loop's body must finish the run."""
    width, position = ix.log2(shape[-1]), f.variable(I64)
    with ix.loops(f, shape, range(width, ix.width_of(shape))) as row:
        body, after = f.fresh("run"), f.fresh("after")
        f.store(constant(I64, 0), position)
        f.jump(body)
        f.start(body)
        yield Run(f, position, f.load(I64, position), width, row)
        f.branch(f.compare("ult", f.load(I64, position), shape[-1]), body, after)
        f.start(after)
