"""Gathers the values that one running block shows, and turns them into stops.

A Triton program shows whole tiles at once. Threads show their values one warp after another, and
then wait at the breakpoint until nothing else in the block can run. The first of them to be resumed
makes the stop, with all that have arrived by then.
"""

import ctypes
import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from ctypes import string_at
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from jitkit.analysis.debugger import values
from jitkit.analysis.debugger.launches import Launch
from jitkit.analysis.debugger.stops import Coordinates
from jitkit.errors import SanitizerError
from jitkit.model.debugging import BlockMemory, Flag, Layout, Purpose, Site


class Breakpoint(NamedTuple):
    place: str
    expressions: str
    """As they were written, with commas between them."""
    types: tuple[Layout, ...]


@dataclass
class Block:
    launch: Launch
    native_launch: int
    coordinates: Coordinates
    memory: BlockMemory | None
    """It is None for a program that runs from Triton IR, which has no threads."""
    shared_start: int
    variable_at: Mapping[int, str]

    flags: "ctypes.Array[ctypes.c_bool]" = field(default_factory=ctypes.c_bool * len(Flag))
    shown: defaultdict[int, list[tuple[Layout, bytes | int]]] = field(
        default_factory=lambda: defaultdict(list)
    )
    """For each thread on its way to a breakpoint, its values as bytes or as addresses."""
    printed: dict[str, tuple[Site, list[bytearray]]] = field(default_factory=dict)
    """The tiles that the threads of an emulated Triton kernel have shown so far."""
    _arrivals: dict[Breakpoint, dict[int, list[bytes | int]]] = field(default_factory=dict)
    _newly_arrived: set[int] = field(default_factory=set)
    _waiting: set[int] = field(default_factory=set)
    _faults: list[SanitizerError] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.flags[Flag.IS_CHOSEN] = self.launch.settings.block in (None, self.coordinates)

    def show_tiles(self, site: Site, data: Sequence[bytes | bytearray]) -> None:
        def variables() -> dict[str, Any]:
            pairs = zip(site.tiles, data, strict=True)
            tiles = [values.of_tile(*pair, self.launch.pointers) for pair in pairs]
            return {name: values.assembled(value, tiles) for name, value in site.values.items()}

        def print_them() -> None:
            keywords = variables()
            print(*keywords.pop("args"), **keywords)

        if site.purpose == Purpose.PRINT:
            self.launch.ask(print_them)
        elif site.purpose == Purpose.BREAK:
            self.launch.ask(lambda: self.launch.stop(site.place, self.coordinates, variables()))
        else:
            self.flags[Flag.HAS_FAULTED] = False
            self.stop_at_faults(variables)

    def fault(self, error: SanitizerError) -> None:
        """A Triton program shows its tiles once the sanitizer's check has returned."""
        self._faults.append(error)
        self.flags[Flag.HAS_FAULTED] = True
        if self.memory:
            self.stop_at_faults(self._shared)

    def stop_at_faults(self, variables: Callable[[], dict[str, Any]] = dict) -> None:
        """Stops at each fault that has not had a stop, and shows what `variables` returns."""

        def stop_at_first() -> None:
            error = self._faults[0]
            self.launch.stop(error.place or "", self.coordinates, variables(), error=error)

        while self._faults:
            self.launch.ask(stop_at_first)
            del self._faults[0]

    def arrive(self, thread: int, place: str, expressions: str) -> None:
        shown = self.shown.pop(thread, [])
        if place:
            where = Breakpoint(place, expressions, tuple(kind for kind, _ in shown))
            self._arrivals.setdefault(where, {})[thread] = [value for _, value in shown]
        self._newly_arrived.add(thread)

    def must_wait(self, thread: int) -> bool:
        if thread in self._newly_arrived:
            self._newly_arrived.remove(thread)
            self._waiting.add(thread)
            return True
        if thread in self._waiting:
            self._waiting.clear()
            for site, data in self.printed.values():
                self.show_tiles(site, data)
            self.launch.ask(self._stop_at_breakpoints)
            self.printed.clear()
            self._arrivals.clear()
        return False

    def _stop_at_breakpoints(self) -> None:
        assert self.memory
        shape = list(reversed(self.memory.threads))
        while len(shape) > 1 and shape[0] == 1:
            del shape[0]
        threads = range(math.prod(shape))
        for where, arrived in self._arrivals.items():
            names = _split(where.expressions, len(where.types))
            variables = {
                name: self._gathered(kind, {t: row[index] for t, row in arrived.items()}, shape)
                for index, (name, kind) in enumerate(zip(names, where.types, strict=True))
            }
            variables |= {k: v for k, v in self._shared().items() if k not in variables}
            mask = values.as_bytes(bytes(t in arrived for t in threads)).view(shape).bool()
            self.launch.stop(where.place, self.coordinates, variables, mask)

    def _gathered(self, kind: Layout, found: dict[int, bytes | int], shape: list[int]) -> Any:
        """An array that all threads name together is shown once, and not for each thread."""
        first, *others = found.values()
        if isinstance(first, int) and all(other == first for other in others):
            rest = self._shared_end() - first if first >= self.shared_start else 0
            if others or rest > 0:
                data = string_at(first, kind.size or max(rest, 0))
                return values.of_layout(kind, values.as_bytes(data), self._bases())
        rows = (found.get(thread, bytes(kind.size)) for thread in range(math.prod(shape)))
        data = b"".join(string_at(r, kind.size) if isinstance(r, int) else r for r in rows)
        return values.of_layout(kind, values.as_bytes(data, *shape), self._bases())

    def _arrays(self) -> Iterator[tuple[str, Layout, int, int]]:
        """The name, type, address and size of each shared variable."""
        names: set[str] = set()
        for symbol, (offset, size) in self.memory.shared.items() if self.memory else ():
            size = size or self.launch.dynamic_shared
            name, kind = self.launch.kernel.variables.get(symbol, (symbol, Layout(size)))
            while name in names:  # Two functions have one each.
                name += "_"
            names.add(name)
            yield name, kind, self.shared_start + offset, size

    def _shared_end(self) -> int:
        return max((start + size for _, _, start, size in self._arrays()), default=0)

    def _bases(self) -> dict[str, int]:
        return self.launch.pointers | {name: start for name, _, start, _ in self._arrays()}

    def _shared(self) -> dict[str, Any]:
        return {
            name: values.of_layout(kind, values.as_bytes(string_at(start, size)), self._bases())
            for name, kind, start, size in self._arrays()
        }


def _split(expressions: str, count: int) -> list[str]:
    """Splits at the outermost commas. Only the count shows whether `<` opens a template's list."""
    for opening, closing in ("([{", ")]}"), ("([{<", ")]}>"):
        parts, depth = [""], 0
        for letter in expressions.replace("->", "\0"):
            depth = max(depth + (letter in opening) - (letter in closing), 0)
            if letter == "," and not depth:
                parts.append("")
            else:
                parts[-1] += letter.replace("\0", "->")
        if len(parts) == count:
            return [part.strip() for part in parts]
    return [f"value{index}" for index in range(count)]
