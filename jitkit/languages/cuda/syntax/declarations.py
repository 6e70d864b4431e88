"""The declarations of a C++ file, and which of them some code needs."""

import enum
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from jitkit.languages.cuda.syntax.tokens import Span


class Kind(enum.Enum):
    NAMESPACE = enum.auto()
    """A namespace, or the braces of `extern "C"`, which have no name."""
    CLASS = enum.auto()
    ENUM = enum.auto()
    FUNCTION = enum.auto()
    VARIABLE = enum.auto()
    ALIAS = enum.auto()
    """A typedef, a `using` with an equals sign, a concept, or a namespace's alias."""
    USING = enum.auto()
    """`using a::b`, which declares `b`, or `using namespace a`, which declares nothing."""
    ASSERTION = enum.auto()


class Variable(NamedTuple):
    name: int
    """The index of its name's token."""
    initialiser: Span | None
    """With its equals sign or its brackets."""


@dataclass(eq=False)
class Declaration:
    kind: Kind
    span: Span
    scope: tuple[str, ...]
    """The enclosing namespaces and classes. An anonymous one is an empty string."""
    names: list[str] = field(default_factory=list)
    """The names that it declares. Every operator is called "operator"."""
    qualifiers: set[str] = field(default_factory=set)
    """Keywords such as "constexpr", and CUDA's attributes without underscores, such as "global"."""
    templates: list[Span] = field(default_factory=list)
    """The inside of each `template <...>`. A full specialisation has an empty span."""
    title: Span | None = None
    """A function's or class's name as written, such as `ns::f<int>`."""
    owner: str = ""
    """The `A` of a definition of `A::f`, which may be a class or a namespace."""
    parameters: Span | None = None
    """The inside of a function's parentheses."""
    body: Span | None = None
    """With its braces. A constructor's begins at the colon before its member initialisers."""
    variables: list[Variable] = field(default_factory=list)
    members: list["Declaration"] = field(default_factory=list)


def in_namespaces(declarations: Iterable[Declaration]) -> Iterator[Declaration]:
    """The declarations, with each namespace replaced by what it holds."""
    for declaration in declarations:
        if declaration.kind == Kind.NAMESPACE:
            yield from in_namespaces(declaration.members)
        else:
            yield declaration


class Walk:
    """Follows names to declarations. Scopes are ignored, so it errs towards too many.

    Iterating yields each declaration as it is reached. The loop's body says what that mentions.
    """

    def __init__(self) -> None:
        self.names = set[str]()
        """Every name that has been mentioned."""
        self._reached: list[Declaration] = []
        self._waiting = defaultdict[str, list[Declaration]](list)

    def reach(self, declaration: Declaration) -> None:
        self._reached.append(declaration)

    def reach_by(self, name: str, declaration: Declaration) -> None:
        """Reaches the declaration once the name is mentioned, which it may have been already."""
        (self._reached if name in self.names else self._waiting[name]).append(declaration)

    def mention(self, names: Iterable[str]) -> None:
        for name in set(names) - self.names:
            self.names.add(name)
            self._reached += self._waiting.pop(name, ())

    def __iter__(self) -> Iterator[Declaration]:
        """A declaration that is reached in several ways comes several times."""
        while self._reached:
            yield self._reached.pop()


def reachable(
    candidates: Iterable[Declaration],
    names: Iterable[str],
    names_used: Callable[[Declaration], Iterable[str]],
) -> set[Declaration]:
    """The candidates that declare one of `names`, those that they use in turn, and so on."""
    walk, reached = Walk(), set[Declaration]()
    for each in candidates:
        for name in each.names:
            walk.reach_by(name, each)
    walk.mention(names)
    for each in walk:
        reached.add(each)
        walk.mention(names_used(each))
    return reached
