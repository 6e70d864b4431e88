"""Removes what a selection leaves out, without changing a layout or the meaning of a call."""

import re
from collections.abc import Iterator

from jitkit.languages.cuda.cutting.selection import Selection
from jitkit.languages.cuda.syntax import keywords, parameters
from jitkit.languages.cuda.syntax.declarations import Declaration, Kind
from jitkit.languages.cuda.syntax.tokens import Edit, Span

HOST_MARK = "_jk_host_function"
"""In NVRTC's warning about each use of a host function whose declaration was kept."""

_HOST = re.compile(r"__attribute__\(\(host\)\)")
_SPACE = re.compile(r"__attribute__\(\((global|device|shared|constant)\)\)")
_KNOWN = {
    *keywords.TYPES,
    *keywords.QUALIFIERS,
    *keywords.CLASS_KEYS,
    *("template", "operator", "noexcept", "size_t", "__attribute__", "host", "always_inline"),
}


def cut_text(selection: Selection) -> str:
    text = selection.file.tokens.edited(_Editor(selection).edits(selection.file.tree, None))
    # NVRTC refuses the word even on a constexpr function, which device code may call.
    return _SPACE.sub(lambda found: f"__{found[1]}__", _HOST.sub("", text))


class _Editor:
    def __init__(self, selection: Selection) -> None:
        self._selection, self._file = selection, selection.file
        self._tokens, self._words = selection.file.tokens, selection.file.tokens.words
        self._kernels = {each.names[0] for each in selection.kept if "global" in each.qualifiers}
        self._kept_names = {name for each in selection.kept for name in each.names}
        self._types = {
            name
            for each in selection.kept
            if each.kind in (Kind.CLASS, Kind.ENUM, Kind.ALIAS, Kind.USING)
            for name in each.names
        }

    def edits(self, declarations: list[Declaration], owner: Declaration | None) -> Iterator[Edit]:
        for each in declarations:
            if each.kind == Kind.NAMESPACE:
                yield from self.edits(each.members, None)
            elif each in self._selection.kept:
                yield from self.edits(each.members, each)
                yield from self._throws(each)
                if not owner and self._has_host_variables(each) and each.body:
                    yield Edit(Span(each.body.end, each.span.end - 1))
            elif each.kind == Kind.FUNCTION and not self._selection.is_for_device(each):
                yield from self._host_function(each, owner)
            else:
                yield Edit(each.span, self._placeholders(each, owner))

    def _throws(self, each: Declaration) -> Iterator[Edit]:
        """A constexpr function may throw to refuse its arguments. A trap is no constant either."""
        if not (each.parameters and each.body) or "constexpr" not in each.qualifiers:
            return
        for index in range(*each.body):
            if self._words[index] == "throw":
                rest = self._tokens.outermost(Span(index, each.body.end))
                ends = (i for i in rest if self._words[i] in (",", ";", ":", ")"))
                yield Edit(Span(index, next(ends, index + 1)), "__trap()")

    def _placeholders(self, each: Declaration, owner: Declaration | None) -> str:
        """Unusable declarations, which keep a host's name from meaning one in an outer scope."""
        is_hosts = self._selection.is_excluded(each) or (
            each.kind == Kind.VARIABLE and not self._selection.is_for_device(each)
        )
        if not is_hosts or each.owner or each.templates or each.kind == Kind.USING:
            return ""
        storage = "static" if owner else "extern"
        form = f"{storage} _JkHostOnly {{}};" if each.kind == Kind.VARIABLE else "struct {};"
        return " ".join(form.format(name) for name in self._kept_names.intersection(each.names))

    def _has_host_variables(self, each: Declaration) -> bool:
        """Whether it is like `struct A { ... } a;`, of which only the type is for the device."""
        is_type = each.kind in (Kind.CLASS, Kind.ENUM) and "typedef" not in each.qualifiers
        return is_type and bool(each.variables) and not self._selection.is_for_device(each)

    def _host_function(self, each: Declaration, owner: Declaration | None) -> Iterator[Edit]:
        """A host function that a call could choose stays declared, so that no other is chosen."""
        assert each.parameters and each.title
        name, words = each.names[0], self._words
        is_special = owner is not None and name in owner.names
        is_destructor = words[each.title.start] == "~"
        is_virtual = "virtual" in each.qualifiers
        has_empty_body = each.body is not None and each.body.end - each.body.start == 2
        if is_special and has_empty_body and not parameters.read(self._tokens, each.parameters):
            return  # nvcc lets a variable in device memory have such a constructor.
        if is_destructor:
            yield Edit(each.span, f"virtual ~{name}() {{}}" if is_virtual else f"~{name}();")
        elif is_virtual:
            yield Edit(each.span, f"virtual void _jk_virtual_{each.span.start}() {{}}")
        elif self._may_be_called(each, owner) and self._has_known_types(each):
            start = each.templates[-1].end + 1 if each.templates else each.span.start
            start += 2 * (words[start] == "extern" and words[start + 1].startswith('"'))
            yield Edit(Span(start, start), f'__attribute__((deprecated("{HOST_MARK}")))')
            if each.body:
                yield Edit(each.body, ";")
            for index in range(start, each.title.start) if not owner else ():
                if words[index] in ("static", "inline", "__inline__"):
                    yield Edit(Span(index, index + 1))
        elif is_special:
            # Any constructor keeps derived classes out of the padding at the end of this one.
            yield Edit(each.span, f"{name}(struct _JkHost{each.span.start}&);")
        else:
            yield Edit(each.span)

    def _may_be_called(self, each: Declaration, owner: Declaration | None) -> bool:
        name, head = each.names[0], self._words[slice(*self._file.head(each))]
        is_own_declaration = not each.owner and "friend" not in each.qualifiers
        if self._selection.is_excluded(each):
            return False
        if not is_own_declaration or self._file.is_specialisation(each) or "override" in head:
            return False
        if (head[0] == "template" and not each.templates) or ("auto" in head and "->" not in head):
            return False
        if not owner and (name in self._kernels or self._file.is_of_torch(each)):
            return False
        return name == "operator" or name in self._selection.names

    def _has_known_types(self, each: Declaration) -> bool:
        """Whether its declaration will compile, which it will not if it names a host type."""
        assert each.parameters
        lists = (*each.templates, each.parameters)
        declared = {p.name for inside in lists for p in parameters.read(self._tokens, inside)}
        others = self._tokens.names(self._file.head(each)) - declared - _KNOWN - {each.names[0]}
        return (
            all(
                name in self._types
                or (name in self._selection.names and name not in self._file.kinds)
                for name in others
            )
            and "std" not in others
        )
