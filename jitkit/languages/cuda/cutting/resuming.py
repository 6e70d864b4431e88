"""Preprocesses a file with heavy headers in two parts, so that an edit repeats only the second.

The rest includes nothing, so all that it takes from the start are the macros in force at its end.
"""

import re
from collections.abc import Callable, Iterator
from dataclasses import replace

from jitkit.languages.cuda import includes, nvrtc, toolkit
from jitkit.languages.cuda.cutting.preprocessing import Preprocessor
from jitkit.languages.cuda.precompiling.starts import Divider

_DEFINE = re.compile(r"^#define (\w+).*", re.MULTILINE)
# These depend on more of the preprocessor's state than its macros.
_STATEFUL = ("__COUNTER__", "pop_macro")


def preprocess(preprocessor: Preprocessor, divider: Divider) -> nvrtc.Output | None:
    """Returns None unless the result is that of the whole file. Errors are left to that too."""
    start, rest, first = divider.divide(preprocessor.run)
    if not first.succeeded or any(word in rest for word in _STATEFUL):
        return None
    macros = "\n".join(_changes(preprocessor.macros, start))
    if "__COUNTER__" in macros and _counts(start, first):
        return None
    second = preprocessor.resume(macros, rest)
    if not macros or not second.succeeded or second.log.strip():
        return None
    return replace(first, preprocessed=first.preprocessed + second.preprocessed)


def _changes(list_macros: Callable[[str], str], start: str) -> Iterator[str]:
    """The directives that turn NVRTC's own macros into those at the end of the start."""
    before, after = ({m[1]: m[0] for m in _DEFINE.finditer(list_macros(t))} for t in ("", start))
    if not (before and after):
        return
    clocks = ("__DATE__", "__TIME__", "__TIMESTAMP__")
    changed = [name for name in before | after if before.get(name) != after.get(name)]
    for name in (name for name in changed if name not in clocks):
        yield from [f"#undef {name}"] * (name in before)
        yield after.get(name, "")


def _counts(start: str, first: nvrtc.Output) -> bool:
    """Whether the user's own macros may use the counter, which would start again at zero."""
    own = includes.read_own(each for each in first.headers if not toolkit.is_of_torch(each))
    return "__COUNTER__" in start or any(b"__COUNTER__" in text for text in own.values())
