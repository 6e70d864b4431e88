"""The C++ that NVRTC compiles for one variant: the source, its constexprs and its macros."""

import functools
import re
from collections.abc import Callable, Sequence
from dataclasses import field
from pathlib import Path
from typing import Any

from jitkit.errors import ArgumentError
from jitkit.languages.cuda import constexprs, types
from jitkit.languages.cuda.instantiations import Instantiation
from jitkit.languages.sources import Source
from jitkit.model.call import Call, Kind
from jitkit.model.immutable import immutable
from jitkit.model.target import Target


@immutable
class Options:
    entry: str
    template: tuple[str, ...]
    macro_parameters: tuple[str, ...]
    fixed_macros: dict[str, Any]
    include_dirs: tuple[Path, ...]
    flags: tuple[str, ...]
    launch_pdl: bool = False
    instantiation: Instantiation | None = None
    """For an extension's kernel, the one that its host code launches."""
    shown_warnings: set[str] = field(default_factory=set, compare=False, repr=False)
    """A kernel's variants share this set, so that a tuner's compiles show each warning once."""


class Program:
    label = "source.cu"
    """What NVRTC calls the source. It is the same for all kernels, which then share compiles."""

    def __init__(self, source: Source, options: Options, call: Call, target: Target) -> None:
        self.source, self.options, self.target, self.block = source, options, target, call.block
        self.macros = options.fixed_macros | {
            name: call.constexprs[name] for name in options.macro_parameters
        }
        self.constexprs = {k: v for k, v in call.constexprs.items() if k not in self.macros}
        self.facts = {name: repr(value) for name, value in call.constexprs.items()}

        self.headers: list[str] = []
        self.entry = self._instantiate(call)
        self.declarations = [
            *(constexprs.declaration(k, v, self.headers) for k, v in self.constexprs.items()),
            *(f"#define {k} {self._literal(k, v)}" for k, v in self.macros.items()),
        ]
        # As with any compiler, "header.h" is looked for beside the file that includes it.
        has_local_includes = source.path or re.search(r"#\s*include\s*[^<\s]", source.text)
        own_folder = [source.folder] if has_local_includes else []
        self.roots: Sequence[Path] = (*own_folder, *options.include_dirs)
        self.name = Instantiation(options.entry).name
        self.locate: Callable[[str], str] = functools.partial(source.locate, label=self.label)
        self.facts |= {"block": str(call.block)} if call.block else {}
        self.facts["target"] = target.name
        is_asked = call.options.get("launch_pdl", options.launch_pdl)
        self.launch_pdl = bool(is_asked) and target.backend == "cuda"
        """Whether it may start before the stream's last kernel ends, which only a GPU can do."""
        self.facts |= {"launch_pdl": "True"} if self.launch_pdl else {}

    @property
    def with_host_integers(self) -> tuple[str, list[str]]:
        """The entry and the declarations where `int64_t` is `long`, as it is in a cut source."""
        entry = self.entry.replace("long long", "long") if self.options.template else self.entry
        return entry, [line.replace(" long long;", " long;") for line in self.declarations]

    def _literal(self, name: str, value: Any) -> str:
        text = constexprs.literal(value, name, self.headers)
        if text is None:
            raise ArgumentError(
                f"'{name}' is a {type(value).__name__}, which cannot be written in C++. "
                "Pass a number, a bool or a dtype."
            )
        return text

    def _instantiate(self, call: Call) -> str:
        spelled = []
        for name in self.options.template:
            if name in call.constexprs:
                spelled.append(self._literal(name, call.constexprs[name]))
                continue
            argument = call.arguments[name]
            if argument.kind != Kind.TENSOR:
                raise ArgumentError(
                    f"template= names '{name}', which got {argument}. Pass a tensor, whose dtype "
                    "is then the template argument, or annotate it jk.constexpr."
                )
            spelled.append(types.spell(argument.dtype, name, self.headers))
            self.facts[name] = argument.dtype
        return f"{self.options.entry}<{', '.join(spelled)}>" if spelled else self.options.entry
