"""The interfaces of a language, which turns source, a call and a target into an artifact.

A language knows nothing of the cache or of devices.
"""

import hashlib
import importlib
import json
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import Any, Protocol

from jitkit.errors import ArgumentError
from jitkit.languages.sources import Source
from jitkit.launcher.captures import Captures
from jitkit.model.artifact import Artifact, Intermediate
from jitkit.model.call import Call
from jitkit.model.immutable import immutable
from jitkit.model.signature import Signature
from jitkit.model.slots import Slot
from jitkit.model.target import Target
from jitkit.support.own_code import digest_of

File = tuple[int, str]
"""The index of one of the recipe's `roots` and a path under it, or -1 and an absolute path."""


@immutable
class Built:
    artifact: Artifact
    files: Sequence[File] = ()
    """Every file whose content, or absence, shaped the artifact."""
    intermediate: Intermediate | None = None
    """For the CPU, the text that the device is to compile into the artifact's binary."""
    is_part_of_source: bool = False
    """Whether it was cut out of its source, where most edits do not change it."""


class Recipe(Protocol):
    """One variant of a kernel, described without loading a compiler."""

    key: str
    """A digest of everything that affects the binary, except the files that the compiler reads."""
    source_key: str
    """Like `key`, but the same for calls with one tuning key, and after the kernel is moved."""
    target: Target
    roots: Sequence[Path]
    """The folders that the compiler searches for the user's headers."""
    facts: dict[str, str]
    """The values that the variant is specialised on, as text for logs and errors."""
    locate: Callable[[str], str]
    """Rewrites the source positions in a message as the user's own. It must not be a bound method,
    because the launcher keeps it, and a recipe would keep its call's tensors alive."""

    def build(self) -> Built: ...

    def slots(self, artifact: Artifact) -> tuple[Slot, ...]:
        """Matches the call's arguments to the parameters, or raises if they do not fit."""


class Language(Protocol):
    """One kernel's definition."""

    function: Callable[..., Any]
    signature: Signature

    def check_options(self, names: Collection[str]) -> None:
        """Raises unless each name is a compiler option that a launch may set."""

    def runs_gpu_build(self, target: Target) -> bool:
        """Whether the CPU is to run the PTX of the very variant that `target`'s GPU would get."""

    def specialise(self, call: Call, target: Target, captures: Captures) -> Recipe:
        """`captures` is a new object whenever a value that it guards has changed."""


class LanguageClass(Protocol):
    """The two ways in which a user defines a kernel."""

    def from_function(self, function: Any, options: dict[str, Any]) -> Language: ...

    def from_source(self, source: Source, name: str, options: dict[str, Any]) -> Language: ...


def language_class(name: str) -> LanguageClass:
    if name not in ("cuda", "triton", "gluon"):
        raise ArgumentError(f"lang={name!r} is not a language. Use 'cuda', 'triton' or 'gluon'.")
    package = "triton" if name == "gluon" else name  # Gluon is a dialect of Triton.
    module = importlib.import_module(f"jitkit.languages.{package}.definition")
    definition: LanguageClass = module.GluonDefinition if name == "gluon" else module.Definition
    return definition


def unknown_keyword(name: str, known: Collection[str]) -> ArgumentError:
    import difflib

    close = difflib.get_close_matches(name, known, 1)
    advice = f"Did you mean '{close[0]}'?" if close else f"It takes: {', '.join(known)}."
    return ArgumentError(f"'{name}' is not a keyword that it takes. {advice}")


def digest(target: Target, *parts: object) -> str:
    """Makes a recipe's key from its own parts, its target, and jitkit's compiling code."""
    own_code = digest_of(
        "languages", "model/mlir", "model/artifact.py", "model/dtypes.py", "model/debugging.py"
    )
    return hashlib.sha256(json.dumps([target, own_code, *parts]).encode()).hexdigest()
