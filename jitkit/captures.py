"""The globals and closure variables that a kernel's text depends on."""

import copy
import dis
from collections.abc import Iterable, Iterator
from types import CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

MISSING = object()


class Guard(NamedTuple):
    """The launcher checks at every call that `holder` still has `value` under `name`."""

    holder: Any
    """A dict, a closure cell, or any object with attributes."""
    name: str
    value: Any
    contents: Any
    """A copy of a list, dict or set, to notice a change in place."""


class Captures:
    """Looks values up, and keeps a guard for each."""

    def __init__(self) -> None:
        self._guards: dict[tuple[int, str], Guard] = {}

    @property
    def guards(self) -> tuple[Guard, ...]:
        return tuple(self._guards.values())

    def variable(self, function: FunctionType, name: str) -> Any:
        cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
        if name not in cells:
            return self._watch(function.__globals__, name, function.__globals__.get(name, MISSING))
        try:
            return self._watch(cells[name], name, cells[name].cell_contents)
        except ValueError:  # not assigned yet
            return MISSING

    def attribute(self, owner: Any, name: str) -> Any:
        if isinstance(owner, ModuleType):
            return self._watch(vars(owner), name, vars(owner).get(name, MISSING))
        value = getattr(owner, name, MISSING)
        # A method or a property makes a new object each time, which no guard would recognise.
        stable = value is getattr(owner, name, MISSING)
        return self._watch(owner, name, value) if stable else value

    def follow(self, function: FunctionType, seen: set[CodeType] | None = None) -> None:
        """Guards what a plain function reads, and what the functions of its module read."""
        seen = set() if seen is None else seen
        seen.add(function.__code__)
        for name, *attributes in _reads(function.__code__, function.__code__.co_freevars):
            value = self.variable(function, name)
            for attribute in attributes:
                value = MISSING if value is MISSING else self.attribute(value, attribute)
            is_helper = isinstance(value, FunctionType) and value.__module__ == function.__module__
            if is_helper and value.__code__ not in seen:
                self.follow(value, seen)

    def _watch(self, holder: Any, name: str, value: Any) -> Any:
        if value is not MISSING:
            contents = copy.copy(value) if type(value) in (list, dict, set) else None
            self._guards[id(holder), name] = Guard(holder, name, value, contents)
        return value


def _reads(code: CodeType, outer: Iterable[str]) -> Iterator[list[str]]:
    """Each global or outer variable that the code loads, with the attributes taken from it."""
    chain: list[str] = []
    for instruction in dis.get_instructions(code):
        if chain and instruction.opname in ("LOAD_ATTR", "LOAD_METHOD"):
            chain.append(instruction.argval)
            continue
        if chain:
            yield chain
        is_outer = instruction.opname == "LOAD_DEREF" and instruction.argval in outer
        chain = [instruction.argval] if is_outer or instruction.opname == "LOAD_GLOBAL" else []
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _reads(constant, outer)
