"""Finds the tensors that a launch may write, with any sizes and configuration that its graph uses.

A compiled variant says exactly what it writes. Where a launch has few variants, the answer is their
union. Where it has many, the answer is the upper bound that the kernel's source gives. Either way,
the launcher checks the variant that really runs against it.
"""

import hashlib
import itertools
import weakref
from collections.abc import Iterator, Sequence
from typing import Any

import torch

from jitkit import devices, modes
from jitkit.interop.torch import write_bounds
from jitkit.interop.torch.launching import Launch, is_reinterpreted
from jitkit.model.call import Call, Kind, like, typed
from jitkit.model.slots import with_fields
from jitkit.model.target import PLAIN, Target
from jitkit.model.tiling import type_of
from jitkit.tensor_maps import MappedTensor

_MOST_VARIANTS = 64
_SAMPLE_INTEGERS = (17, 1, 2**32 + 17)
"""One integer of each kind that Triton's code can tell apart: int32, the constant 1, and int64."""

_Config = dict[str, Any]
_Answer = tuple[set[int], str]
"""The indices of the launcher's arguments that may be written, and a digest of the source."""

_answers: weakref.WeakKeyDictionary[Any, dict[Any, _Answer]] = weakref.WeakKeyDictionary()


def find(launch: Launch, is_concrete: bool) -> tuple[list[Any], str]:
    """The tensors that may be written, and a digest that changes with the kernel's source.

    `is_concrete` says that no argument is fake or symbolic.
    """
    provider, variants = launch.provider, _Variants(launch, is_concrete)
    call = variants.describe(provider.configs[0], ())
    if provider.language:
        # Under a dispatch mode, every eager launch comes here, so the answer is worth keeping.
        known, key = _answers.setdefault(provider, {}), variants.key_of(call)
        if key not in known:
            known[key] = variants.search(call)
        indices, source = known[key]
    else:  # A bundle knows what all of its variants write.
        indices, source = provider.arguments_written(call), ""
    return [tensor for index, tensor in _tensors(call).items() if index in indices], source


class _Variants:
    """The variants that one launch may come to use."""

    def __init__(self, launch: Launch, is_concrete: bool) -> None:
        self._launch, self._is_concrete = launch, is_concrete
        self._jit = launch.provider.base
        self._signature = self._jit.signature
        self._given = {*self._signature.by_name(launch.args, launch.keywords), *launch.settings}
        self._symbolic_count = 0

    def describe(self, config: _Config, integers: Sequence[int], with_block: bool = False) -> Call:
        """The call with this configuration, and these values for its symbolic integers."""
        signature, launch = self._signature, self._launch
        fixed = {each.name for each in signature.parameters if each.is_constexpr}
        samples = itertools.chain(integers, itertools.repeat(_SAMPLE_INTEGERS[0]))
        self._symbolic_count = 0
        names = dict(enumerate(list(signature.indices)[: signature.positional]))
        args = [
            self._concrete(value, None if names.get(position) in fixed else samples)
            for position, value in enumerate(launch.args)
        ]
        keywords = {
            name: self._concrete(
                value, None if name in fixed or name not in signature.targets else samples
            )
            for name, value in launch.keywords.items()
        }
        settings = {name: self._concrete(value, None) for name, value in launch.settings.items()}
        presets = signature.presets(settings) + signature.presets(config, shadowed=True)
        call: Call = self._jit.describe(with_block, presets, *args, **keywords)
        return call

    def _concrete(self, value: Any, samples: Iterator[int] | None) -> Any:
        """Replaces each symbolic number with a sample.

        Without `samples`, a number gets its present value, and torch then guards the graph on it.
        """
        if isinstance(value, tuple):
            return like(value, [self._concrete(item, samples) for item in value])
        if isinstance(value, dict):
            return {name: self._concrete(item, samples) for name, item in value.items()}
        if isinstance(value, MappedTensor):
            return MappedTensor(value.base, self._concrete(value.tiling, None), value.fills_nan)
        if isinstance(value, torch.SymFloat):
            return 0.5 if samples else float(value)
        if isinstance(value, torch.SymBool):
            return True if samples else bool(value)
        if isinstance(value, torch.SymInt):
            self._symbolic_count += bool(samples)
            return next(samples) if samples else int(value)
        return value

    def key_of(self, call: Call) -> Any:
        """A key that is equal for calls with the same variants."""
        leaves = list(call.leaves())
        return (
            self._jit.captures,  # It is a new object once a captured value has changed.
            typed(tuple(call.constexprs.values())),
            repr(call.options),
            tuple((leaf.traits, leaf.size, *type_of(leaf)) for leaf in leaves),
            tuple(typed(leaf.value) for leaf in leaves if leaf.kind == Kind.CONSTEXPR),
            frozenset(self._given),
            self._symbolic_count,
            self._target(call),
        )

    def search(self, first: Call) -> _Answer:
        """Compiles variants until what they write reaches the upper bound, or none is left."""
        configs = self._distinct_configs()
        # CUDA C is compiled alike for all integers.
        symbolic = 0 if self._signature.launch_sets_block else self._symbolic_count
        count = len(configs) * len(_SAMPLE_INTEGERS) ** symbolic
        choices = itertools.product(_SAMPLE_INTEGERS, repeat=symbolic)
        variants = ((config, integers) for integers in choices for config in configs)
        written: set[int] = set()
        bound, source, failure = None, "", None
        for tried, (config, integers) in enumerate(variants, 1):
            try:
                indices, recipe, artifact = self._compile(first, config, integers)
            except Exception as error:  # The tuner would skip this configuration too.
                failure = failure or error
                if tried >= max(len(configs), _MOST_VARIANTS):
                    break
                continue
            written |= indices
            if bound is None:
                text = f"{recipe.source_key} {artifact.headers}"
                source = hashlib.sha256(text.encode()).hexdigest()[:16]
                bound = self._bound(first, configs, recipe, written)
                if count > _MOST_VARIANTS or bound.depends_on_globals:
                    written |= bound.arguments
            if written >= bound.arguments:
                break
        if bound is None:
            assert failure
            raise failure
        return written, source

    def _distinct_configs(self) -> list[_Config]:
        """The configurations that still differ once the values that the call pins are removed."""
        configs: list[_Config] = self._launch.provider.configs
        if not any(name in self._given for config in configs for name in config):
            return configs
        rests = ({k: v for k, v in each.items() if k not in self._given} for each in configs)
        return list({typed(tuple(rest.items())): rest for rest in rests}.values())

    def _compile(
        self, first: Call, config: _Config, integers: Sequence[int]
    ) -> tuple[set[int], Any, Any]:
        target = self._target(first)
        call = self.describe(config, integers, target.backend == "cpu")
        recipe, artifact = self._jit.build(call, target, full=False)
        slots = with_fields(recipe.slots(artifact))
        indices = {slot.tensor_argument for slot in slots if slot.param.written}
        # A tuned parameter that is a tuple moves the arguments after it.
        names = {leaf.name for leaf in call.leaves() if leaf.index in indices}
        return {leaf.index for leaf in first.leaves() if leaf.name in names}, recipe, artifact

    def _bound(
        self, call: Call, configs: Sequence[_Config], recipe: Any, written: set[int]
    ) -> write_bounds.Bound:
        if not self._signature.launch_sets_block:
            tuned = {name for config in configs for name in config}
            fixed = {name: value for name, value in call.constexprs.items() if name not in tuned}
            return write_bounds.of_triton(self._jit.language.jit, call, fixed)
        if len(configs) == 1:
            return write_bounds.Bound(written)

        def source_of(config: _Config) -> str:
            return str(self._jit.recipe(self.describe(config, ()), recipe.target).source.text)

        return write_bounds.of_cuda(self._signature, call, recipe.options.entry, configs, source_of)

    def _target(self, call: Call) -> Target:
        """The launch's own target, so that the launch can reuse what is compiled here.

        CUDA C for the CPU needs its block size. If that may be symbolic, a GPU's build stands in.
        """
        places = (each.device for each in _tensors(call).values())
        gpu = next((each for each in places if each.type == "cuda"), None)
        if gpu and torch.cuda.is_available():
            return devices.target_named(gpu)
        needs_block = self._signature.launch_sets_block and not self._is_concrete
        cpu = Target("cpu", "cpu", PLAIN._replace(gpu=modes.current().gpu))  # It may emulate a GPU.
        return Target("cuda", cpu.architecture or "sm_80") if needs_block else cpu


def _tensors(call: Call) -> dict[int, Any]:
    """torch's tensors in the call, by the index of the launcher's argument."""
    values = {
        leaf.index: leaf.value.base if is_reinterpreted(leaf.value) else leaf.value
        for leaf in call.leaves()
    }
    return {index: value for index, value in values.items() if isinstance(value, torch.Tensor)}
