"""A preprocessed file, and the facts about its declarations that every cut of it shares."""

import re
from collections import defaultdict
from functools import cached_property, lru_cache
from typing import NamedTuple

from jitkit.languages.cuda import toolkit
from jitkit.languages.cuda.cutting import libraries
from jitkit.languages.cuda.syntax import parser
from jitkit.languages.cuda.syntax.declarations import Declaration, Kind, in_namespaces
from jitkit.languages.cuda.syntax.tokens import Span, Tokens


class Identity(NamedTuple):
    """Tells a declaration from the others, in any round of preprocessing."""

    scope: tuple[str, ...]
    names: tuple[str, ...]
    head: str


class File:
    """A preprocessed file, parsed except for its libraries."""

    def __init__(self, text: str) -> None:
        self.tokens = Tokens(text, libraries.is_library)
        self.tree = parser.parse(self.tokens)
        self.declarations = list(in_namespaces(self.tree))
        self.kinds = defaultdict[str, set[Kind]](set)
        for each in self.declarations:
            for name in each.names if each.kind != Kind.USING and not each.owner else ():
                self.kinds[name].add(each.kind)

    @cached_property
    def library_names(self) -> set[str]:
        pieces = (piece for file, piece in libraries.regions(self.tokens.text) if file)
        return _words("".join(pieces))

    @cached_property
    def defined(self) -> set[str]:
        """The names of the functions that have a body."""
        members = (member for each in self.declarations for member in each.members)
        functions = (each for each in (*self.declarations, *members) if each.parameters)
        return {each.names[0] for each in functions if each.body}

    @cached_property
    def asked_for_types(self) -> set[str]:
        """The names that open a `decltype`."""
        words = self.tokens.words
        return {words[at + 2] for at, word in enumerate(words[:-2]) if word == "decltype"}

    @cached_property
    def namespaces(self) -> set[str]:
        """Both the file's own and the libraries'."""
        heads = re.findall(r"namespace\s([^;{=]*)\{", self.tokens.text)
        return {"std", *re.findall(r"\w+", " ".join(set(heads)))}

    def head(self, declaration: Declaration) -> Span:
        """All that comes before the body."""
        body = declaration.body
        return Span(declaration.span.start, body.start) if body else declaration.span

    def identity(self, declaration: Declaration) -> Identity:
        head = " ".join(self.tokens.words[slice(*self.head(declaration))])
        return Identity(declaration.scope, tuple(declaration.names), head)

    def is_of_torch(self, declaration: Declaration) -> bool:
        return toolkit.is_of_torch(self.tokens.file(declaration.span.start))

    def is_specialisation(self, declaration: Declaration) -> bool:
        title = declaration.title
        has_arguments = title is not None and self.tokens.words[title.end - 1] == ">"
        is_full = any(each.start == each.end for each in declaration.templates)
        return is_full or (has_arguments and declaration.kind == Kind.CLASS)


@lru_cache(maxsize=2)  # An edit leaves the libraries as they were.
def _words(text: str) -> set[str]:
    distinct = " ".join(set(text.split()))  # This halves the time of the search.
    return set(re.findall(r"\w+", distinct))
