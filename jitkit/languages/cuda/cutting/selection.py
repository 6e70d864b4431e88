"""Finds the declarations that some kernels reach by name, and that device code may use."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass

from jitkit.languages.cuda.cutting.files import File, Identity
from jitkit.languages.cuda.syntax.declarations import Declaration, Kind, Walk
from jitkit.languages.cuda.syntax.tokens import Span

_ON_DEVICE = {"device", "constexpr", "consteval"}
_IN_DEVICE_MEMORY = {"device", "constant", "shared", "managed"}
# The language itself calls these, for a range-based loop or a structured binding.
_IMPLICIT = {"operator", "begin", "end", "get"}


@dataclass(frozen=True)
class Rules:
    lenient: bool = False
    """Whether what has no annotation is device code, as for NVRTC, or host code, as for nvcc."""
    whole_file: bool = False
    """Whether the assertions and `__constant__` variables are kept even if nothing names them."""
    excluded: frozenset[Identity] = frozenset()
    """The types, constants and assertions that have turned out to be the host's."""


class Selection:
    """Scopes are ignored, so it errs towards keeping too much, which a compile then reveals."""

    def __init__(
        self, file: File, kernels: Collection[Declaration], names: Iterable[str], rules: Rules
    ) -> None:
        self.file, self.rules, self._words = file, rules, file.tokens.words
        self.kept = set[Declaration]()
        self._walk = Walk()
        self.names = self._walk.names
        """Every name that the kept code mentions."""
        for each in kernels:
            self._walk.reach(each)
        self._classes = defaultdict[str, list[Declaration]](list)
        for each in file.declarations:
            for name in each.names if each.kind == Kind.CLASS else ():
                self._classes[name].append(each)
        for each in file.declarations:
            self._offer(each)
        self._walk.mention(names)
        for each in self._walk:
            if missing := self._conditions(each) - self.names:
                self._walk.reach_by(min(missing), each)
            elif each not in self.kept:
                self._keep(each)

    def host_names(self) -> set[str]:
        """The names in the kept code that are also those of host functions or variables."""
        members = (member for each in self.kept for member in each.members)
        return self.names & {
            name
            for each in (*self.file.declarations, *members)
            if each not in self.kept and each.kind in (Kind.FUNCTION, Kind.VARIABLE)
            if not self.is_for_device(each) and not self.file.is_of_torch(each)
            for name in each.names
        }

    def is_for_device(self, each: Declaration) -> bool:
        """For a function or a variable, whether device code may use it."""
        words, qualifiers = self._words, each.qualifiers
        if each.kind != Kind.FUNCTION:
            return self.rules.lenient or self._is_readable(each)
        if qualifiers & _ON_DEVICE or "global" in qualifiers:
            return True
        if words[each.span.end - 2] in ("default", "delete"):
            return True
        if "host" in qualifiers:
            return False
        if self._is_only_for_its_type(each):
            return True
        is_deduction_guide = each.names[0] in self._classes and not each.body and not each.owner
        if is_deduction_guide and each.parameters and words[each.parameters.end + 1] == "->":
            return True
        # A member's definition need not repeat the annotation of its declaration.
        declared = [
            self.is_for_device(member)
            for owner in self._classes.get(each.owner, ())
            for member in owner.members
            if member.names == each.names
        ]
        return self.rules.lenient or (bool(declared) and all(declared))

    def _is_only_for_its_type(self, each: Declaration) -> bool:
        """Whether it is like `declval`, which is never defined and only stands in a `decltype`.

        So is a function whose body is there to deduce the type that a `decltype` asks for.
        """
        if each.body and each.title and self._words[each.title.start - 1] == "auto":
            return each.names[0] in self.file.asked_for_types
        if each.body or each.names[0] in self.file.defined or not (each.title and each.parameters):
            return False
        is_generic = each.templates or self._words[each.parameters.start] == "..."
        return bool(is_generic) and self._words[each.title.start - 1] != "void"

    def _is_readable(self, each: Declaration) -> bool:
        if each.qualifiers & {"constexpr", *_IN_DEVICE_MEMORY}:
            return True
        if not each.variables:
            return False
        before = self._words[each.span.start : each.variables[0].name]
        if "*" in before and ">" not in before[before.index("*") :]:
            return before[-1] == "const"
        return "const" in each.qualifiers

    def _offer(self, each: Declaration) -> None:
        """Notes which names reach a declaration that is not in a class."""
        first, second = self._words[each.span.start : each.span.start + 2]
        is_instantiation = "template" in (first, second) and not each.templates
        if is_instantiation or "global" in each.qualifiers or self.is_excluded(each):
            return
        if each.kind in (Kind.FUNCTION, Kind.VARIABLE) and not self.is_for_device(each):
            return
        if each.kind == Kind.ASSERTION:
            if self.rules.whole_file and not self.file.is_of_torch(each):
                self._walk.reach(each)
        elif each.kind == Kind.USING and not each.names:
            if self._names_a_namespace(each):
                self._walk.reach(each)
        elif self.rules.whole_file and "constant" in each.qualifiers:
            self._walk.reach(each)
        else:
            # Only a class or a specialisation of ours can lead a library back to our code.
            is_hook = self.file.is_specialisation(each) or bool(self._classes_taken(each))
            self._await(each, is_hook)

    def is_excluded(self, each: Declaration) -> bool:
        if each.kind == Kind.USING and each.names == ["operator"] and self.file.is_of_torch(each):
            return True  # The operator may be left out, and its arguments find it anyway.
        return bool(self.rules.excluded) and self.file.identity(each) in self.rules.excluded

    def _await(self, each: Declaration, is_hook: bool) -> None:
        for name in each.names:
            if name in _IMPLICIT or (is_hook and name in self.file.library_names):
                self._walk.reach(each)
            else:
                self._walk.reach_by(name, each)

    def _names_a_namespace(self, directive: Declaration) -> bool:
        path = self.file.tokens.names(Span(directive.span.start + 2, directive.span.end))
        return all(self._is_namespace(name) for name in path)

    def _is_namespace(self, name: str) -> bool:
        for each in self.file.declarations if Kind.ALIAS in self.file.kinds.get(name, ()) else ():
            if each.names == [name] and self._words[each.span.start] == "namespace":
                last = self._words[each.span.end - 2]
                if last != name:
                    return self._is_namespace(last)
        return name in self.file.namespaces

    def _classes_in(self, span: Span | None) -> set[str]:
        words, kinds = self._words, self.file.kinds
        return {
            words[index]
            for index in range(*span or (0, 0))
            if kinds.get(words[index]) == {Kind.CLASS}
            and not (words[index - 1] == "::" and Kind.ENUM in kinds.get(words[index - 2], ()))
        }

    def _classes_matched(self, title: Span | None) -> set[str]:
        """The classes that a specialisation's arguments are. Those in a condition may be unused."""
        start, end = title or (0, 0)
        found, own, depth = set[str](), set[str](), 0
        for index in range(start, end):
            word = self._words[index]
            depth -= word in (">", ")")
            if depth == 1 and word in ("::", "("):  # The class only leads to the argument.
                own = set()
            elif depth == 0 or (depth == 1 and word == ","):
                found, own = found | own, set()
            elif depth == 1:
                own |= self._classes_in(Span(index, index + 1))
            depth += word in ("<", "(")
        return found

    def _classes_taken(self, each: Declaration) -> set[str]:
        return self._classes_in(each.parameters)

    def _conditions(self, each: Declaration) -> set[str]:
        """The classes without which a declaration is of no use, even though its name is used."""
        needed = {each.owner} if each.owner in self._classes else set[str]()
        if self.file.is_specialisation(each):
            needed |= self._classes_matched(each.title) - set(each.names)
        # torch overloads functions for each of its types, and none of them is implicitly made from
        # an argument. The user's types may be.
        is_free = each.kind == Kind.FUNCTION and not (
            each.scope and each.scope[-1] in self._classes
        )
        if is_free and self.file.is_of_torch(each):
            returned = self.file.head(each) if '""' in self._words[slice(*each.span)] else None
            needed |= self._classes_taken(each) | self._classes_in(returned)
        return needed

    def _keep(self, each: Declaration) -> None:
        self.kept.add(each)
        tokens = self.file.tokens
        if each.kind == Kind.ENUM and each.body:
            inside = range(*each.body)
            declared = {self._words[i] for i in inside if self._words[i - 1] in ("{", ",")}
            self._walk.mention(tokens.names(each.span) - declared)
        elif each.kind == Kind.CLASS and each.body:
            self._walk.mention(tokens.names(self.file.head(each)))
            self._walk.mention(tokens.names(Span(each.body.end, each.span.end)))
            for member in each.members:
                self._offer_member(member, each)
        elif each.names or not self.file.is_of_torch(each):  # Its `c10::cuda` is not libcu++.
            self._walk.mention(tokens.names(each.span))

    def _offer_member(self, member: Declaration, owner: Declaration) -> None:
        """Whatever bears on the layout of a class is kept with it, and the rest only if named."""
        is_static = "static" in member.qualifiers
        if member.kind == Kind.FUNCTION:
            if not self.is_for_device(member):
                return
            is_needed = "virtual" in member.qualifiers or member.names == owner.names
            is_needed |= not {"override", "final"}.isdisjoint(
                self._words[slice(*self.file.head(member))]
            )
        elif member.kind == Kind.VARIABLE and "friend" not in member.qualifiers:
            if is_static and not self.is_for_device(member):
                return
            is_needed = not is_static
        else:
            is_needed = member.kind not in (Kind.ALIAS, Kind.CLASS) or not member.names
            is_needed |= "friend" in member.qualifiers
            is_needed |= member.kind == Kind.CLASS and bool(member.variables)
        if is_needed or not member.names:
            self._walk.reach(member)
        elif not self.is_excluded(member):
            self._await(member, is_hook=True)
