"""One kernel's compiled and loaded variants in this process, and why each new one was needed."""

import dataclasses
import functools
import time
import warnings
from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

from jitkit import _native, devices
from jitkit.errors import CompileError, UnsupportedError
from jitkit.jit.abstract_calls import abstract_call
from jitkit.languages import Built, Recipe, digest
from jitkit.launcher import callbacks
from jitkit.model.artifact import Artifact, Intermediate, pack_asm
from jitkit.model.call import Call
from jitkit.model.slots import Slot
from jitkit.model.target import Device
from jitkit.model.tiling import type_of
from jitkit.modes import is_frozen
from jitkit.support import counters
from jitkit.support.locks import ProcessLock, delaying_forks
from jitkit.support.log import logger

_MANY_COMPILES = 16

_loading = ProcessLock()


class Loaded(NamedTuple):
    """A variant that is ready to launch."""

    recipe: Recipe
    artifact: Artifact
    slots: tuple[Slot, ...]
    function: _native.LoadedFunction
    for_gpu: Artifact
    """Where the CPU stands in for a GPU, the artifact that has that GPU's registers and spills."""


class Variants:
    def __init__(self, title: str) -> None:
        self._title = title
        self._artifacts: dict[str, Artifact] = {}
        self._facts: list[dict[str, str]] = []
        self._functions: dict[tuple[str, Device], _native.LoadedFunction] = {}
        self._causes: Counter[str] = Counter()
        self._calls: dict[tuple[str | None, object], Call] = {}

    def artifact(self, recipe: Recipe, *, expected: bool = False, full: bool = False) -> Artifact:
        """Finds or compiles the artifact. Many compiles that are not `expected` cause a warning.

        Unless it must be `full`, one for the CPU may be a quick build.
        """
        if recipe.target.backend == "cpu":
            from jitkit.jit import tiers

            full = full or not tiers.may_be_quick()
        if recipe.key not in self._artifacts:
            with delaying_forks():
                from jitkit.jit import cache  # Importing SQLite would slow `import jitkit`.

                artifact = cache.fetch(
                    recipe, self._title, lambda: self._compile(recipe, expected, full)
                )
            self._artifacts.setdefault(recipe.key, artifact)
            self._facts.append(recipe.facts)
        if (artifact := self._artifacts[recipe.key]).quick and full:
            artifact = tiers.finished(artifact, recipe.target, self._title)
            self._artifacts[recipe.key] = artifact
        return artifact

    def function(
        self, recipe: Recipe, artifact: Artifact, device: Device
    ) -> _native.LoadedFunction:
        with delaying_forks(), _loading.held():
            if (recipe.key, device) not in self._functions:
                if artifact.quick:
                    from jitkit.jit import tiers

                    loaded = tiers.load(artifact, recipe.target, self._title)
                else:
                    loaded = devices.backend(device).load(device.number, artifact)
                if artifact.mode.debugged:
                    name = self._title.partition("(")[0]
                    loaded = callbacks.debugged(loaded, artifact, name, recipe.locate)
                self._functions[recipe.key, device] = loaded
            return self._functions[recipe.key, device]

    def remember(self, call: Call, recipe: Recipe, provider_key: str | None) -> None:
        """Records one call of each kind for `jk.export`.

        `provider_key` names the provider that launched it, or is None if it was only compiled.
        """
        abstract = abstract_call(call)
        leaves = [(leaf.traits, *type_of(leaf)) for leaf in call.leaves()]
        sizes = {name: size for name, size in abstract.settings.items() if not callable(size)}
        kind = (recipe.key, *recipe.facts.items(), repr([call.options, sizes]), *leaves)
        self._calls.setdefault((provider_key, kind), abstract)

    def calls(self, provider_key: str) -> list[Call]:
        """The calls that were only compiled, and those that this provider launched itself."""
        owners = (provider_key, None)
        return [call for (owner, _), call in list(self._calls.items()) if owner in owners]

    def _compile(self, recipe: Recipe, expected: bool, full: bool) -> Built:
        changes = self._changes(recipe.facts)
        reason = "; ".join(changes.values())
        if is_frozen():
            raise CompileError(
                f"jk.frozen() forbids compiling, but this call needs a new variant: {reason}. "
                "Launch or compile() it before freezing."
            )
        start = time.perf_counter()
        built = _finish_for_cpu(recipe, recipe.build(), full)
        counters.count("compiles")
        logger.info("compiled %s in %.2f s: %s", self._title, time.perf_counter() - start, reason)
        if self._facts and not expected:
            self._warn_of_recompiles(changes)
        return built

    def _changes(self, facts: dict[str, str]) -> dict[str, str]:
        """Describes how a new variant differs from the most similar earlier one."""
        if not self._facts:
            return {"": "first use, with " + ", ".join(f"{k} = {v}" for k, v in facts.items())}
        differences = (
            {
                name: f"{name} is {facts.get(name, 'unset')} (was {earlier.get(name, 'unset')})"
                for name in facts | earlier
                if facts.get(name) != earlier.get(name)
            }
            for earlier in self._facts[::-1]
        )
        return min(differences, key=len) or {"its source": "its source or a captured value changed"}

    def _warn_of_recompiles(self, changes: dict[str, str]) -> None:
        self._causes.update(changes.keys())
        for name in changes:
            if self._causes[name] == _MANY_COMPILES:
                warnings.warn(
                    f"jitkit: {self._title} has been recompiled {_MANY_COMPILES} times because "
                    f"{name} changed. Make it a run-time argument, or round it to a few values.",
                    RuntimeWarning,
                    stacklevel=2,
                )


def _finish_for_cpu(recipe: Recipe, built: Built, full: bool) -> Built:
    """A language stops at PTX or Triton IR for the CPU, whose own compiler then takes over."""
    if not built.intermediate:
        return built
    from jitkit.devices.cpu import building

    front, source = built.artifact, built.intermediate
    finish = functools.partial(building.finish, front, source, recipe.target, full)
    try:
        artifact = _reusing(finish, recipe, front, source) if built.is_part_of_source else finish()
    except UnsupportedError as error:
        raise UnsupportedError(recipe.locate(str(error))) from None
    return dataclasses.replace(built, artifact=artifact)


def _reusing(
    finish: Callable[[], Artifact], recipe: Recipe, front: Artifact, source: Intermediate
) -> Artifact:
    """Skips the CPU's compiler if it has had the same PTX, which holds the line numbers too."""
    from jitkit.jit import cache

    described = dataclasses.replace(front, packed_asm=b"", headers="").to_bytes().hex()
    key = digest(recipe.target, source.text, source.block, described)
    found = cache.reuse(key, f"the PTX of {front.entry} for {recipe.facts['target']}", finish)
    asm = pack_asm(found.asm | front.asm)
    return dataclasses.replace(found, packed_asm=asm, headers=front.headers)
