"""Asks the compiler for types: templates take them apart, and a mangled name carries the answer."""

import re
from dataclasses import dataclass

from jitkit import _native
from jitkit.artifact import Encoding, Param, lay_out
from jitkit.languages.cuda import types

# The names are reserved ones, so that no macro of the user's can touch them.
PRELUDE = """\
template <class _Jk, bool = __is_enum(_Jk)> struct _JkBase { using _Type = _Jk; };
template <class _Jk> struct _JkBase<_Jk, true> { using _Type = __underlying_type(_Jk); };
template <class _Jk> struct _JkElement : _JkBase<_Jk> { enum { _Const = 0 }; };
template <class _Jk> struct _JkElement<const _Jk> : _JkElement<_Jk> { enum { _Const = 1 }; };
template <class _Jk> struct _JkElement<volatile _Jk> : _JkElement<_Jk> {};
template <class _Jk> struct _JkElement<const volatile _Jk> : _JkElement<const _Jk> {};
template <class _Jk, size_t _JkN> struct _JkElement<_Jk[_JkN]> : _JkElement<_Jk> {};
template <class _Jk, size_t _JkN> struct _JkElement<const _Jk[_JkN]> : _JkElement<const _Jk> {};
template <class _Jk, size_t _JkN> struct _JkElement<volatile _Jk[_JkN]> : _JkElement<_Jk> {};
template <class _Jk, class = void> struct _JkAlign { enum { _Bytes = 1 }; };
template <class _Jk> struct _JkAlign<_Jk, decltype(void(sizeof(_Jk)))> {
  enum { _Bytes = alignof(_Jk) };
};
template <class, class, int, int, int, int> struct _JkFacts;
template <class _Jk> struct _JkAsk {
  using _Facts = _JkFacts<_Jk, typename _JkBase<_Jk>::_Type, sizeof(_Jk), alignof(_Jk), 0, 0>;
};
template <class _Jk> struct _JkAsk<_Jk*> {
  using _Type = typename _JkElement<_Jk>::_Type;
  using _Facts = _JkFacts<_Jk*, _Type, 8, 8, _JkAlign<_Type>::_Bytes, _JkElement<_Jk>::_Const>;
};
template <class _Jk> struct _JkAsk<_Jk* __restrict__> : _JkAsk<_Jk*> {};
template <class...> struct _JkList;
template <class> struct _JkParams;
template <class... _Jk> struct _JkParams<void (*)(_Jk...)> {
  using _List = _JkList<typename _JkAsk<_Jk>::_Facts...>;
};
template <class... _Jk>
struct _JkParams<void (*)(_Jk...) noexcept> : _JkParams<void (*)(_Jk...)> {};
template <class> __device__ char _jk_answer;
"""


@dataclass(frozen=True)
class Facts:
    declared: str
    element: str
    """The type itself, or what it points to, without qualifiers, extents or an enum's name."""
    size: int
    alignment: int
    pointee_alignment: int
    """Zero unless it is a pointer."""
    pointee_is_const: int


def ask_params(entry: str) -> str:
    return f"&_jk_answer<_JkParams<decltype(&{entry})>::_List>"


def ask_variables(names: list[str]) -> str:
    """The answer describes a pointer to each."""
    pointers = ", ".join(f"decltype(&{name})" for name in names)
    return f"&_jk_answer<_JkParams<void (*)({pointers})>::_List>"


def read_answer(lowered: str) -> list[Facts]:
    text = re.sub(r"(?<=cuda::std::)__\d+::", "", _native.demangle(lowered))
    (listed,) = _template_arguments(text)
    answers = []
    for facts in _template_arguments(listed):
        declared, element, *numbers = _template_arguments(facts)
        declared = re.sub(r"^([^*(]+) const\b", r"const \1", declared)
        answers.append(Facts(declared, element, *map(int, numbers)))
    return answers


def params(lowered: str) -> tuple[Param, ...]:
    return lay_out(map(_param, read_answer(lowered)))


def _param(facts: Facts) -> Param:
    if not facts.pointee_alignment:
        encoding = Encoding.of(types.SCALARS.get(facts.element, "record"))
        return Param(facts.declared, encoding, facts.size, facts.alignment)
    return Param(
        facts.declared,
        Encoding.POINTER,
        facts.size,
        facts.alignment,
        written=not facts.pointee_is_const,
        dtypes=types.dtypes_held(facts.element),
        pointee_alignment=facts.pointee_alignment,
    )


def _template_arguments(text: str) -> list[str]:
    arguments, depth = [""], 0
    for character in text[text.index("<") + 1 : text.rindex(">")]:
        depth += (character in "<([{") - (character in ">)]}")
        if character == "," and not depth:
            arguments.append("")
        else:
            arguments[-1] += character
    return [argument.strip() for argument in arguments if argument.strip()]
