"""Captured values: the Python values that a kernel's source depends on, besides its arguments.

Each is looked up through `Captures`, which adds guards that the launcher checks at every call.
"""

import functools
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import contextmanager
from types import FunctionType, ModuleType
from typing import Any

from jitkit.launcher.captures.walk import UnguardableError, Walk
from jitkit.launcher.guards import MISSING, Guard
from jitkit.support.log import logger

__all__ = ["MISSING", "Captures"]


def _never() -> bool:
    return False


class Captures:
    """Looks values up and guards them. An absent value gives MISSING, and its absence is guarded.

    A lookup also guards the contents of containers and arrays, at any depth.
    """

    def __init__(self) -> None:
        self._guards: dict[Hashable, Guard] = {}

    @property
    def guards(self) -> tuple[Guard, ...]:
        return tuple(self._guards.values())

    def variable(self, function: FunctionType, name: str) -> Any:
        """A closure variable or a global of the function."""
        return self._look_up(Walk.variable, function, name)

    def entry(self, dictionary: Any, key: Hashable) -> Any:
        """One entry of a dict or of `os.environ`. The other entries are free to change."""
        return self._look_up(Walk.entry, dictionary, key)

    def plain_entries(self, dictionary: dict[Any, Any], keys: Iterable[Hashable]) -> None:
        """Guards entries whose values are known to have no contents that could change."""
        for key in keys:
            guard = Guard(b"entry", dictionary, key, dictionary.get(key, MISSING))
            self._guards[b"entry", id(dictionary), key] = guard

    def attribute(self, owner: Any, name: str) -> Any:
        value = self._look_up(Walk.attribute, owner, name)
        if value is MISSING and type(owner) is not ModuleType:
            return getattr(owner, name, MISSING)  # The walk guards a property without running it.
        return value

    def contents(self, value: Any) -> None:
        """Guards a whole value: its items, its attributes, and whatever its functions read."""
        with self._walking(f"a kernel that uses a {type(value).__name__}") as walk:
            walk.queue([value])

    def follow(self, function: FunctionType, is_current: Callable[[], bool] = _never) -> None:
        """Guards everything that a Python function can read, directly or through its helpers.

        If guards cannot cover that, each launch calls `is_current` instead, which should run the
        function again and compare the results.
        """
        with self._walking(function.__qualname__, is_current) as walk:
            walk.function(function)

    def _look_up(self, method: Callable[[Walk, Any, Any], Any], holder: Any, key: Any) -> Any:
        value = MISSING
        with self._walking(f"a kernel that uses {key!r}") as walk:
            walk.queue_if_container(value := method(walk, holder, key))
        return value

    @contextmanager
    def _walking(self, reader: str, is_current: Callable[[], bool] = _never) -> Iterator[Walk]:
        walk = Walk()
        try:
            yield walk
            walk.finish()
        except UnguardableError as error:
            _report_once(reader, str(error))
            self._guards[is_current] = Guard(b"result", is_current, None, True)
        else:
            self._guards.update(walk.guards)


@functools.cache
def _report_once(reader: str, value: str) -> None:
    logger.warning(
        "%s reads %s, so its source is made again at every launch to see whether it has changed. "
        "For faster launches, put the values that it needs in plain variables.",
        reader,
        value,
    )
