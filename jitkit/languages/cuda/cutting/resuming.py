"""Preprocesses a file with heavy headers in two parts, so that an edit repeats only the second.

The rest includes nothing, so all that it takes from the start are the macros in force at its end.
NVRTC has no `__COUNTER__`.
"""

import re
from collections.abc import Callable, Iterator
from dataclasses import replace

from jitkit.languages.cuda import nvrtc
from jitkit.languages.cuda.cutting.preprocessing import Preprocessor
from jitkit.languages.cuda.precompiling.starts import Divider

_DEFINE = re.compile(r"^#define (\w+).*", re.MULTILINE)


def preprocess(preprocessor: Preprocessor, divider: Divider) -> nvrtc.Output | None:
    """Returns None unless the result is that of the whole file. Errors are left to that too."""
    start, rest, first = divider.divide(preprocessor.run)
    if not first.succeeded or "pop_macro" in rest:
        return None
    macros = "\n".join(_changes(preprocessor.macros, start))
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
