"""Numbers a function's ops, to find when each value is last used and which are worth storing."""

from collections.abc import Container
from graphlib import TopologicalSorter

from jitkit.model import mlir

Time = tuple[int, ...]
"""An op's number, preceded by the numbers of the calls through which it was inlined."""

_LOOPS = ("scf.for", "scf.while")


def in_order(region: list[mlir.Block]) -> list[mlir.Block]:
    """Sorts a region's blocks topologically.

    Triton branches only to return early, so there are no cycles.
    """
    sorter = TopologicalSorter[mlir.Block](dict.fromkeys(region, ()))
    for block in region:
        for successor in block.ops[-1].successors:
            sorter.add(successor, block)
    return list(sorter.static_order())


def dependents(function: mlir.Op, name: str) -> set[mlir.Value]:
    """Returns the values that are computed from the results of the ops with this name."""
    found: set[mlir.Value] = set()
    for op in function.walk():
        inputs = (value for inner in op.walk() for value in inner.operands)
        if op is not function and (op.name == name or not found.isdisjoint(inputs)):
            found.update(op.results)
            if not found.isdisjoint(op.operands):
                found.update(each for region in op.regions for b in region for each in b.arguments)
    return found


class Schedule:
    def __init__(self, function: mlir.Op, call: Time, lazy_ops: Container[str]) -> None:
        self.start: dict[mlir.Op, Time] = {}
        self.end: dict[mlir.Op, Time] = {}
        self._call, self._clock = call, 0
        self._loops: dict[mlir.Block, tuple[mlir.Op, ...]] = {}
        self._number(function, ())
        self._consumers: dict[mlir.Op, frozenset[mlir.Op]] = {}
        for op in reversed(self.start):
            users = (user for result in op.results for user in result.users)
            consumers = (self._consumers[user] for user in users if op.name in lazy_ops)
            fused = frozenset[mlir.Op]().union(*consumers)
            self._consumers[op] = fused or frozenset([op])

    def last_use(self, value: mlir.Value, block: mlir.Block) -> Time:
        """Returns when a value defined in `block` is last used.

        A use inside a loop lasts until the loop ends.
        """
        depth = len(self._loops[block])
        outermost = ((*self._loops[user.block], user)[depth] for user in value.users)
        return max((self.end[op] for op in outermost), default=())

    def is_reused(self, value: mlir.Value, block: mlir.Block) -> bool:
        """Whether a lazy value would be computed more than once, so that it should be stored here.

        Users that all feed the same consumers are fused into the same loops, and share one
        computation.
        """
        if any(len(self._loops[user.block]) > len(self._loops[block]) for user in value.users):
            return True
        return len({self._consumers[user] for user in value.users}) > 1

    def is_only_yielded(self, value: mlir.Value) -> bool:
        """Whether a value, and all that is lazily computed from it, is used only by one yield."""
        consumers = {consumer for user in value.users for consumer in self._consumers[user]}
        return [consumer.name for consumer in consumers] == ["scf.yield"]

    def _number(self, op: mlir.Op, loops: tuple[mlir.Op, ...]) -> None:
        self.start[op] = self._tick()
        inner = (*loops, op) if op.name in _LOOPS else loops
        for region in op.regions:
            for block in in_order(region):
                self._loops[block] = inner
                for nested in block.ops:
                    self._number(nested, inner)
        self.end[op] = self._tick() if op.regions or op.name == "tt.call" else self.start[op]

    def _tick(self) -> Time:
        self._clock += 1
        return (*self._call, self._clock)
