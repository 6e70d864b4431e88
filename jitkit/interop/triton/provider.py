"""The provider for a library's `@triton.jit` function. It fills Triton's cache as Triton would."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any

from triton import knobs

from jitkit import devices, modes
from jitkit.errors import Error, UnsupportedError
from jitkit.interop.triton import arguments, errors, internals
from jitkit.interop.triton.compiled import Compiled, Variant
from jitkit.jit import identities
from jitkit.jit.provider import Jit
from jitkit.languages.triton import internals as language
from jitkit.languages.triton.definition import Definition
from jitkit.launcher.bindings import Bindings
from jitkit.launcher.guards import Group
from jitkit.launcher.plan import Plan
from jitkit.launcher.tracing import untraced
from jitkit.model.artifact import Artifact
from jitkit.model.call import Call, Kind, Trait
from jitkit.model.identity import Identity
from jitkit.model.signature import Presets, Signature
from jitkit.model.target import Device, Target


class Skipped(Error):
    """A `jit_cache_hook` has asked that the kernel be neither compiled nor launched."""


def jit_arguments(function: Any) -> tuple[Definition, Signature, Identity, Bindings]:
    """The arguments with which `Jit` makes a provider for a `@triton.jit` function."""
    definition = Definition(function, {})
    signature = dataclasses.replace(definition.signature, ignores_extra_sizes=True)
    identity = identities.of_function(definition.function, {})
    return definition, signature, identity, Bindings(None, None)


class _Plan(Plan):
    """A plan that also says what its launches return."""

    __slots__ = ("entry",)  # Each launch reads it.

    entry: tuple[Any, Group]
    """The compiled kernel, and the guards that hold while it is in the function's cache."""
    origin: tuple[Variant, Target, Artifact]
    """What `restore_entry` needs in order to make the entry again."""


class FunctionProvider(Jit):
    def __init__(self, function: Any) -> None:
        super().__init__(*jit_arguments(function))
        self._function, self.source = function, function.src
        self.shadowed_options = language.option_names() & set(function.arg_names)
        """Triton takes `num_warps=` as an option even where a parameter has that name."""
        self.written: set[str] = set()
        """The parameters whose tensors any variant so far may write."""
        self.needs_scratch = False
        """Whether any variant for a GPU needs memory that Triton's allocator would supply."""

    def presets(self, keywords: Mapping[str, Any]) -> Presets:
        return tuple((name, keywords[name]) for name in self.shadowed_options & keywords.keys())

    def warm_up(self, device: Device, args: Any, keywords: Mapping[str, Any]) -> Any:
        """Compiles without launching, and returns the compiled kernel."""
        named = {name: language.unmocked(value) for name, value in keywords.items()}
        call = self.describe(False, self.presets(keywords), *map(language.unmocked, args), **named)
        call.device = device
        target = devices.target_of(device, modes.current(device.type))
        return self._find_or_add(self._variant(call, target), target, call, is_warmup=True)[0][0]

    @untraced
    def plan(self, call: Call, launched_by: Any = None) -> Plan:
        target = devices.target_of(call.device, call.mode)
        variant = self._variant(call, target)
        if target.architecture:  # Triton's autotuner passes over only Triton's own error.
            for_gpu = self._gpu_recipe(call, target)
            errors.check_fit(self._gpu_artifact(for_gpu), for_gpu.target)
        entry, artifact = self._find_or_add(variant, target, call, is_warmup=False)
        errors.check_fit(artifact, target)
        if arguments.is_gpu(call.device) and artifact.needs.scratch:
            self.needs_scratch = True
            if internals.has_allocator():
                raise UnsupportedError("only Triton's own launcher calls triton.set_allocator's.")
        plain = super().plan(call)
        self.written |= {slot.name.partition("[")[0] for slot in plain.slots if slot.param.written}
        plan = _Plan(*(getattr(plain, field.name) for field in dataclasses.fields(plain)))
        plan.entry, plan.origin = entry, (variant, target, artifact)
        return plan

    @untraced
    def restore_entry(self, plan: _Plan) -> Any:
        """Called by the route when a launch finds that someone has cleared the function's cache."""
        plan.entry, _ = self._find_or_add(*plan.origin, is_warmup=False)
        return plan.entry[0]

    def start_over(self) -> None:
        super().start_over()
        self.drop_compiled()

    def drop_compiled(self) -> None:
        """Takes jitkit's kernels out of the function's cache, once the source has changed."""
        for entry in list(self._function.device_caches.values()):
            kernels = internals.DeviceCache(*entry).kernels
            for key in [key for key, each in kernels.items() if isinstance(each, Compiled)]:
                del kernels[key]

    def _find_or_add(
        self, variant: Variant, target: Target, source: Call | Artifact, *, is_warmup: bool
    ) -> tuple[tuple[Any, Group], Artifact]:
        """Finds the compiled kernel in the function's cache, or adds it and calls the hooks."""
        _check_knobs(variant.device)
        place = _cache_key(variant.device, target)
        kernels = internals.device_cache(self._function, place, target).kernels
        try:
            key = variant.specialize().key()
        except Exception:  # jitkit takes some values that Triton refuses, such as NumPy's scalars.
            key = repr([variant.values, variant.options])
        is_new = key not in kernels
        before, after = knobs.runtime.jit_cache_hook, knobs.runtime.jit_post_compile_hook
        if is_new and before and variant.specialize().call_hook(before, key, place, is_warmup):
            raise Skipped("Triton's jit_cache_hook has declined to compile it.")
        if isinstance(source, Call):
            source = self.variants.artifact(self.recipe(source, target), expected=is_warmup)
        if is_new:
            compiled = Compiled(variant, source)
            if internals.observes_compiles():
                _ = compiled.tritons_own  # Triton's build writes the dumps and calls the listener.
            kernels.setdefault(key, compiled)
            if after:
                variant.specialize().call_hook(after, key, place, is_warmup)
            if internals.has_load_hooks():
                internals.call_load_hooks(compiled)
        return (kernels[key], internals.cache_guards(self._function, place, key)), source

    def _variant(self, call: Call, target: Target) -> Variant:
        values = {
            name: call.constexprs[name]
            if name in call.constexprs
            else arguments.abstract(call.arguments[name])
            for name in call.values
        }
        fixed = set(call.constexprs)
        annotations = language.annotations(self._function)
        for parameter, annotation in zip(self.signature.parameters, annotations, strict=True):
            # A parameter that is annotated with a type always stays a run-time value.
            if (argument := call.arguments.get(parameter.name)) and not annotation.type:
                is_one = argument.kind == Kind.INTEGER and (
                    argument.traits & parameter.traits & Trait.IS_ONE
                )
                if is_one or argument.kind in (Kind.NONE, Kind.CONSTEXPR):
                    fixed.add(parameter.name)
        tensors = {name: a.dtype for name, a in call.arguments.items() if a.kind == Kind.TENSOR}
        options = dict(reversed(call.options.items()))
        specialize = functools.partial(self._specialize, call.device, target, values, options)
        return Variant(
            self._function,
            call.device,
            values,
            frozenset(fixed),
            tensors,
            options,
            functools.cache(specialize),
            self._launch_by_name,
        )

    def _specialize(
        self, device: Device, target: Target, values: dict[str, Any], options: dict[str, Any]
    ) -> internals.Specialization:
        cache = internals.device_cache(self._function, _cache_key(device, target), target)
        args, keywords = self.signature.as_call(values)
        return internals.Specialization(self._function, cache, args, keywords | options)

    def _launch_by_name(self, grid: Any, options: dict[str, Any], values: dict[str, Any]) -> None:
        args, keywords = self.signature.as_call(values)
        self.using(options)[grid](*args, **keywords)


def _cache_key(device: Device, target: Target) -> int | str:
    """The device's key in `device_caches`. Triton knows a GPU by its number."""
    if target.architecture:
        return f"{device} as {target.architecture}"
    return device.number if arguments.is_gpu(device) else str(device)


def _check_knobs(device: Device) -> None:
    """Raises where only Triton's runtime can do what is asked. A GPU's launch then goes there."""
    if arguments.is_simulated_gpu(device):
        raise UnsupportedError("Triton's own runtime compiles for the simulated GPU.")
    if knob := internals.knob_that_edits_binaries():
        raise UnsupportedError(f"{knob} needs Triton's own runtime. Unset it, or launch on a GPU.")
    if arguments.is_gpu(device) and (internals.observes_compiles() or internals.has_load_hooks()):
        raise UnsupportedError("Triton's dumps, listeners and load hooks need its own runtime.")
