"""Precompiles the start of a source that has no host code."""

import functools
from collections.abc import Sequence

from jitkit.languages.cuda import nvrtc, runs
from jitkit.languages.cuda.diagnostics import PRELUDE_LABEL, errors_of_libraries
from jitkit.languages.cuda.headers import STAND_INS, implicit_declarations
from jitkit.languages.cuda.precompiling import images
from jitkit.languages.cuda.precompiling.openings import Opening
from jitkit.languages.cuda.precompiling.starts import Divider
from jitkit.languages.cuda.program import Program
from jitkit.languages.cuda.text import only_code


def find_shortcut(
    program: Program, opening: Opening, first_lines: Sequence[str], arch: str, flags: Sequence[str]
) -> nvrtc.Shortcut | None:
    """`first_lines` are the prelude, up to the declarations that depend on the kernel's code."""
    if not images.is_possible(flags):
        return None
    taken, roots = {*program.constexprs, *program.macros}, program.roots
    implicit = implicit_declarations(only_code(program.source.text), taken)

    def preprocess(text: str) -> nvrtc.Output:
        virtual = arch.replace("sm", "compute")
        return runs.run(text, virtual, program.options.flags, roots, only_preprocess="text")

    # What only the kernels need goes behind the start, which then outlasts a first use of INFINITY.
    needed = implicit_declarations(only_code("\n".join(opening.lines[: opening.end])), taken)
    needed = implicit if opening.has_own_code else needed
    before = [each for each in implicit if each in needed or each.startswith("#define")]
    after = [each for each in implicit if each not in before]
    stand_ins = "".join(STAND_INS.values())
    divider = Divider(program, opening, [*first_lines, *before], program.declarations, stand_ins)
    start, rest, read = divider.divide(preprocess)
    if not read.succeeded:  # A header that is for the host fails whatever follows it.
        is_final = errors_of_libraries(read.log) or runs.MISSING_HEADER.search(read.log)
        return (lambda *_: read) if is_final else None
    size = len(read.preprocessed) - read.preprocessed.find(f'"{PRELUDE_LABEL}"')
    if size < images.HEAVY_BYTES:
        return None
    split = images.Split(
        start,
        "\n".join([f'#line 1 "{PRELUDE_LABEL}"', *after, rest]),
        read.headers,
        roots,
        runs.files_read(read.headers, start, roots),
        lambda: preprocess(start).headers == read.headers,
    )
    return functools.partial(images.run, split)
