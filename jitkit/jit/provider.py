"""The provider that compiles a kernel's variants from its source."""

import dataclasses
import math
import warnings
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from jitkit import _native, devices
from jitkit.errors import CompileError, LaunchError, naming
from jitkit.jit.variants import Loaded, Variants
from jitkit.languages import Language, Recipe
from jitkit.languages.emulated import EmulatedRecipe
from jitkit.launcher import callbacks
from jitkit.launcher.bindings import Bindings
from jitkit.launcher.captures import Captures
from jitkit.launcher.plan import Plan
from jitkit.launcher.provider import Provider
from jitkit.launcher.tracing import untraced
from jitkit.model.artifact import Artifact
from jitkit.model.call import Call
from jitkit.model.identity import Identity
from jitkit.model.signature import Presets, Signature
from jitkit.model.target import PLAIN, Mode, Target
from jitkit.support.locks import delaying_forks


class Jit(Provider):
    language: Language

    def __init__(
        self, language: Language, signature: Signature, identity: Identity, bindings: Bindings
    ) -> None:
        super().__init__(signature, identity, bindings)
        self.language, self.variants = language, Variants(signature.title)
        self._for_simulated_gpu = Variants(signature.title)
        """The GPU's own binaries, which show whether the kernel fits it. None is ever loaded."""
        self.captures = Captures()
        """A new object takes its place whenever a captured value changes."""

    def recipe(self, call: Call, target: Target) -> Recipe:
        """Describes the variant that the call needs, without compiling it."""
        target = devices.with_back_end(target)
        if self.language.runs_gpu_build(target):
            mode = Mode(debugged=target.mode.debugged)
            for_gpu = self._gpu_recipe(call, target, mode)
            if target.mode.checked and getattr(for_gpu, "has_assertions", False):
                for_gpu = self._gpu_recipe(call, target, mode._replace(checked=True))
            return EmulatedRecipe(for_gpu, self._gpu_artifact, target)
        recipe = self.language.specialise(call, target, self.captures)
        for member in self.family if len(self.family) > 1 else [self]:  # A WeakSet is slow to read.
            member.guards = self.captures.guards
        return recipe

    def build(self, call: Call, target: Target, *, full: bool = True) -> tuple[Recipe, Artifact]:
        """Compiles a variant ahead of its launch, or finds it in a cache.

        A caller that does not need the binary can do without the CPU's `full` build.
        """
        self._check_fit(call, target)
        recipe = self.recipe(call, target)
        return recipe, self.variants.artifact(recipe, expected=True, full=full)

    @untraced
    def plan(self, call: Call, launched_by: Provider | None = None) -> Plan:
        """A tuner passes itself as `launched_by`, so that `jk.export` knows who made the call."""
        with delaying_forks():
            callbacks.connect_torch()
            recipe, _, slots, function, _ = loaded = self._load(call)
            self.variants.remember(call, recipe, (launched_by or self).key)
            if call.mode.profiled:
                function = callbacks.profiled(self.signature.name, call, loaded, self._load)
        grid, constants = self.bindings.grid(call.device), self.bindings.constants(call.device)
        variant = _native.Variant(function, slots)
        return Plan(variant, grid, constants, recipe.locate, slots, self.signature.title)

    def _load(self, call: Call) -> Loaded:
        target = devices.target_of(call.device, call.mode)
        for_gpu = self._check_fit(call, target)
        recipe = self.recipe(call, target)
        artifact = self.variants.artifact(recipe)
        slots = recipe.slots(artifact)
        function = self.variants.function(recipe, artifact, call.device)
        return Loaded(recipe, artifact, slots, function, for_gpu or artifact)

    def _check_fit(self, call: Call, target: Target) -> Artifact | None:
        """Builds for the GPU that the CPU stands in for, if any. Raises if it does not fit."""
        if target.backend != "cpu" or not target.architecture:
            return None
        from jitkit.model import fit

        # A language with its own build for the CPU is told the model, so one compile serves both.
        mode = Mode(gpu=target.mode.gpu)
        is_shared = self.language.runs_gpu_build(target._replace(mode=mode._replace(emulated=True)))
        recipe = self._gpu_recipe(call, target, PLAIN if is_shared else mode)
        artifact, threads = self._gpu_artifact(recipe), call.block and math.prod(call.block)
        name = f"{'emulated' if target.mode.emulated else 'simulated'} {target.mode.gpu}"
        if reason := fit.why_unfit(artifact, recipe.target, threads, device_name=name):
            raise LaunchError(reason)
        return artifact

    def _gpu_recipe(self, call: Call, target: Target, mode: Mode = PLAIN) -> Recipe:
        """The variant for the GPU that the CPU's `target` stands in for."""
        gpu = Target("cuda", target.architecture, mode)
        return self.recipe(dataclasses.replace(call, block=None), gpu)

    def _gpu_artifact(self, recipe: Recipe) -> Artifact:
        return self._for_simulated_gpu.artifact(recipe, expected=True)

    def compile(self, target: str, args: Sequence[Any], keywords: Mapping[str, Any]) -> Artifact:
        return self.compile_first(target, [()], args, keywords)

    def compile_first(
        self,
        target: str,
        choices: Iterable[Presets],
        args: Sequence[Any],
        keywords: Mapping[str, Any],
    ) -> Artifact:
        """The first choice that fits the target. If none does, it goes by the first of all."""
        from jitkit.jit.sass import with_sass

        failures: list[CompileError | tuple[Artifact, str]] = []
        for presets in choices:
            try:
                artifact, reason = self._compile(target, presets, args, keywords)
            except CompileError as error:
                failures.append(error)
                continue
            if not reason:
                return with_sass(artifact)
            failures.append((artifact, reason))
        if isinstance(failures[0], CompileError):
            raise failures[0]
        artifact, reason = failures[0]
        warnings.warn(f"jitkit: {self.signature.title} {reason}", RuntimeWarning, stacklevel=4)
        return with_sass(artifact)

    def _compile(
        self, target: str, presets: Presets, args: Sequence[Any], keywords: Mapping[str, Any]
    ) -> tuple[Artifact, str | None]:
        """Returns the artifact, and why it cannot run on the target, if so."""
        from jitkit.model import fit  # A launch does not need this table.

        with naming(self.signature.title), delaying_forks():
            parsed = devices.target_named(target)
            call = self.describe(parsed.backend == "cpu", presets, *args, **keywords)
            recipe, artifact = self.build(call, parsed)
            # A kernel with unnamed parameters may be compiled with no arguments at all.
            if args or not self.signature.variadic:
                named = [dataclasses.replace(s.param, name=s.name) for s in recipe.slots(artifact)]
                artifact = dataclasses.replace(artifact, params=tuple(named))
            self.variants.remember(call, recipe, None)
        needs = self.signature.block_needs(call.settings, call.values)
        reason = fit.why_unfit(artifact, parsed, *needs)
        return artifact, reason and f"cannot run on {parsed.name}: {reason}"

    @untraced
    def refresh(self) -> None:
        self.captures = Captures()
        for member in self.family:
            member.start_over()
