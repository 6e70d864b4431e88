"""Adapts a kernel's definition to launches from host code, whose parameters arrive as bytes."""

import dataclasses
import itertools
from collections.abc import Collection, Iterator, Sequence

from jitkit.cpp_extension.runtime import variables
from jitkit.errors import ArgumentError, UnsupportedError
from jitkit.languages import Built, Language, Recipe, digest
from jitkit.languages.cuda import structs
from jitkit.launcher.captures import Captures
from jitkit.model.artifact import Artifact, Encoding, Param
from jitkit.model.call import Call
from jitkit.model.signature import MAX_PARAMETERS, Parameter, Signature
from jitkit.model.slots import Slot
from jitkit.model.target import Target
from jitkit.support.own_code import digest_of

Layout = Sequence[tuple[int, int]]
"""The size and the alignment of each parameter, as the host's compiler has them."""


class HostLanguage:
    def __init__(self, language: Language, name: str, layout: Layout) -> None:
        if len(layout) > MAX_PARAMETERS:
            raise UnsupportedError(
                f"it has {len(layout)} parameters, over the limit of {MAX_PARAMETERS}. Gather some "
                "in a struct."
            )
        self._language, self._layout, self.function = language, layout, language.function
        self.signature = Signature(name, (Parameter("args"),), 0, True, launch_sets_block=True)

    def runs_gpu_build(self, target: Target) -> bool:
        return self._language.runs_gpu_build(target)

    def check_options(self, names: Collection[str]) -> None:
        self._language.check_options(names)

    def specialise(self, call: Call, target: Target, captures: Captures) -> Recipe:
        return _HostRecipe(self._language.specialise(call, target, captures), self._layout)


class _HostRecipe:
    def __init__(self, recipe: Recipe, layout: Layout) -> None:
        self._recipe, self._layout = recipe, layout
        self.key = digest(recipe.target, recipe.key, digest_of("cpp_extension/runtime"))
        self.source_key, self.target, self.roots = recipe.source_key, recipe.target, recipe.roots
        self.facts, self.locate = recipe.facts, recipe.locate

    def build(self) -> Built:
        built = self._recipe.build()
        symbols = variables.to_share(built.artifact.asm["ptx"], self.target.backend != "cpu")
        params = tuple(map(_with_map_as_pointer, built.artifact.params))
        artifact = dataclasses.replace(built.artifact, constants=symbols, params=params)
        return dataclasses.replace(built, artifact=artifact)

    def slots(self, artifact: Artifact) -> tuple[Slot, ...]:
        """A GPU gets each parameter as it is. Elsewhere each pointer is an argument of its own."""
        self._check_layout(artifact.params)
        later_arguments = itertools.count(len(artifact.params))
        slots = []
        for index, param in enumerate(artifact.params):
            name = param.name or f"parameter {index + 1}"
            is_on_cpu = self.target.backend == "cpu"
            if is_on_cpu and param.encoding == Encoding.POINTER:
                slots.append(Slot(dataclasses.replace(param, pointee_alignment=1), name, index))
                continue
            record = dataclasses.replace(param, encoding=Encoding.RECORD, tensor_map=None)
            paths = dict(_paths(param, name, 0)) if is_on_cpu and param.address_offsets else {}
            fields = tuple(
                Slot(Param("pointer", Encoding.POINTER, 8, 8, at), paths.get(at, name), argument)
                for at, argument in zip(
                    param.address_offsets * is_on_cpu, later_arguments, strict=False
                )
            )
            slots.append(Slot(record, name, index, fields=fields))
        return tuple(slots)

    def _check_layout(self, params: Sequence[Param]) -> None:
        advice = (
            "Give it one definition for the host and the device: do not let it depend on "
            "__CUDA_ARCH__, and do not use long double."
        )
        if len(params) != len(self._layout):
            raise ArgumentError(
                f"it has {len(self._layout)} parameters on the host, but {len(params)} on the "
                f"device. {advice}"
            )
        end = 0
        for index, (param, (size, alignment)) in enumerate(zip(params, self._layout, strict=True)):
            offset = end + -end % alignment
            if (size, offset) != (param.size, param.offset):
                raise ArgumentError(
                    f"'{param.name or index + 1}' ({param.type}) has {size} bytes at offset "
                    f"{offset} on the host, but {param.size} at {param.offset} on the device. "
                    + advice
                )
            end = offset + size


def _with_map_as_pointer(param: Param) -> Param:
    """On the CPU a tensor map starts with its address, which then has bounds as a struct's do."""
    is_map = not param.address_offsets and structs.may_be_tensor_map(param, 0, param)
    return dataclasses.replace(param, address_offsets=(0,)) if is_map else param


def _paths(param: Param, name: str, start: int) -> Iterator[tuple[int, str]]:
    """The offset and the name, such as `args.rows[1]`, of each pointer in a struct."""
    if param.encoding == Encoding.POINTER:
        yield start, name
    elif not param.length:
        for member in param.members:
            yield from _paths(member, f"{name}.{member.name}".rstrip("."), start + member.offset)
    elif param.members[0].encoding == Encoding.POINTER or param.members[0].members:
        for index in range(param.length):
            item = param.members[0]
            yield from _paths(item, f"{name}[{index}]", start + index * item.size)
