"""Which tensors a launch may write, whatever sizes its graph is later run with."""

from typing import Any

import torch

from jitkit import devices
from jitkit.arguments import Kind, like
from jitkit.pytorch.calls import Launch
from jitkit.target import Target

_MOST_CONFIGS = 64
_ORDINARY = 17  # Triton specialises on nothing in it, so no store is folded away


def find(launch: Launch) -> tuple[list[Any], str]:
    """The tensors, and text that changes with the kernel's source."""
    kernel = getattr(launch.kernel, "_base", launch.kernel)
    signature = kernel._signature
    names = list(signature.indices)[: signature.positional]
    fixed = {each.name for each in signature.parameters if each.is_constant}
    named = zip([*names, *[""] * len(launch.args)], launch.args, strict=False)
    args = [_concrete(value, name in fixed) for name, value in named]
    keywords = {
        name: _concrete(value, name in fixed or name not in signature.targets)
        for name, value in launch.keywords.items()
    }
    settings = signature.presets({k: _concrete(v, True) for k, v in launch.settings.items()})
    written: dict[int, Any] = {}
    sources, failures = [], []
    configs = launch.kernel._configs
    for config in configs[:: -(-len(configs) // _MOST_CONFIGS)]:
        try:
            presets = settings + signature.presets(config, shadowed=True)
            call = kernel._describe(False, presets, *args, **keywords)
            tensors = {leaf.index: leaf.value for leaf in call.leaves() if leaf.kind == Kind.TENSOR}
            recipe = kernel._recipe(call, _target(tensors.values(), signature.takes_block))
            artifact = kernel._variants.artifact(recipe, expected=True)
            slots = [slot.argument for slot in recipe.slots(artifact) if slot.param.written]
        except Exception as error:  # the tuner would skip this configuration too
            failures.append(error)
            continue
        written |= {id(tensors[index]): tensors[index] for index in slots if index in tensors}
        sources += [recipe.source_key, artifact.headers]
    if not sources:
        raise failures[0]
    return list(written.values()), " ".join(sources)


def _concrete(value: Any, is_fixed: bool) -> Any:
    """Taking a symbolic integer's value holds the graph to it, as a constexpr needs."""
    if isinstance(value, tuple):
        return like(value, [_concrete(item, is_fixed) for item in value])
    if isinstance(value, torch.SymInt):
        return int(value) if is_fixed else _ORDINARY
    return value


def _target(tensors: Any, takes_block: bool) -> Target:
    """The launch's own, so that the compile is not wasted, unless that depends on the block."""
    gpu = next((each.device for each in tensors if each.device.type == "cuda"), None)
    if gpu and torch.cuda.is_available():
        return devices.target_named(gpu)
    return Target.parse("sm_80" if takes_block else "cpu")
