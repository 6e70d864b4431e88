"""A kernel's Python parameters, and the launch keywords that may refer to them."""

import inspect
import math
import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import field
from functools import cached_property
from typing import Any, NamedTuple

from jitkit.model.errors import ArgumentError
from jitkit.model.immutable import immutable

MAX_PARAMETERS = 256

# These are the launch keywords. csrc/generate_tables.py makes a C++ enum of them.
EXTENTS = ("block", "shared", "cluster")
TUNABLE = (*EXTENTS, "cooperative")
SETTINGS = (*TUNABLE, "stream", "device", "constants")

Presets = tuple[tuple[int | str, Any], ...]
"""Keyword arguments as (target, value) pairs, ready for the launcher.

A target is a parameter's index, `~index` of one of the SETTINGS, or a compiler option's name.
"""


class constexpr:
    """Annotates a parameter whose value is fixed when the kernel is compiled."""

    __module__ = "jitkit"


class strided:
    """Annotates a CUDA C pointer whose tensor need not be contiguous."""

    __module__ = "jitkit"


class Rule(NamedTuple):
    """A user's function of some of the kernel's parameters, such as a grid function."""

    function: Callable[..., Any]
    indices: tuple[int, ...]
    keywords: tuple[str, ...] | None
    """The names of the trailing values that the function cannot take by position."""

    def apply(self, values: Sequence[Any] | Mapping[int, Any]) -> Any:
        """Calls the function as the launcher does, given the parameters' values by index."""
        taken, names = [values[index] for index in self.indices], self.keywords or ()
        split = len(taken) - len(names)
        return self.function(*taken[:split], **dict(zip(names, taken[split:], strict=True)))


@immutable
class Parameter:
    name: str
    has_default: bool = False
    default: Any = None
    is_constexpr: bool = False
    is_tuned: bool = False
    traits: int = 0
    """The traits of an argument that decide which variant it needs."""
    is_strided: bool = False


def is_marked(annotation: object, marker: type) -> bool:
    """Compares by name, since Triton has a constexpr too and annotations may be strings."""
    name = annotation if isinstance(annotation, str) else getattr(annotation, "__name__", "")
    return name.strip("'\"").rpartition(".")[2] == marker.__name__


@immutable
class Signature:
    name: str
    parameters: tuple[Parameter, ...]
    positional: int
    variadic: bool = False
    """Whether the parameter after the positional ones collects the remaining arguments."""
    launch_sets_block: bool = False
    """Whether a launch gives the block, shared size and cluster, which Triton chooses itself."""
    item_traits: int = 0
    """The same as a parameter's `traits`, for the items of tuples."""
    settings: dict[str, Any] = field(default_factory=dict)
    """The launch keywords that the decorator set, which a launch may override."""
    tuning_key: tuple[tuple[int, Callable[[Any], Any] | None], ...] | None = None
    ignores_extra_sizes: bool = False
    """Whether a grid of more than three sizes is cut to three, as Triton's launcher cuts it."""

    def __post_init__(self) -> None:
        if len(self.parameters) > MAX_PARAMETERS:
            raise ArgumentError(
                f"it has {len(self.parameters)} parameters, over the limit of {MAX_PARAMETERS}. "
                "Gather some in a struct, a tuple or a tensor."
            )

    @classmethod
    def of(cls, function: Callable[..., Any]) -> "Signature":
        found = inspect.signature(function).parameters.values()
        kinds = [each.kind for each in found]
        if inspect.Parameter.VAR_KEYWORD in kinds:
            raise ArgumentError("a kernel cannot take **keywords. Name each parameter.")
        parameters = tuple(
            Parameter(
                each.name,
                has_default=each.default is not each.empty,
                default=each.default,
                is_constexpr=is_marked(each.annotation, constexpr),
                is_strided=is_marked(each.annotation, strided),
            )
            for each in found
        )
        positional = sum(kind <= inspect.Parameter.POSITIONAL_OR_KEYWORD for kind in kinds)
        return cls(
            function.__name__, parameters, positional, inspect.Parameter.VAR_POSITIONAL in kinds
        )

    @cached_property
    def title(self) -> str:
        starred = self.positional if self.variadic else None
        shown = [
            "*" * (index == starred) + parameter.name
            for index, parameter in enumerate(self.parameters)
            if not parameter.is_constexpr
        ]
        return f"{self.name}({', '.join(shown)})"

    @cached_property
    def indices(self) -> dict[str, int]:
        return {parameter.name: index for index, parameter in enumerate(self.parameters)}

    @cached_property
    def defaults(self) -> dict[str, Any]:
        return {each.name: each.default for each in self.parameters if each.has_default}

    @cached_property
    def setting_targets(self) -> dict[str, int]:
        usable = (name for name in SETTINGS if self.launch_sets_block or name not in EXTENTS)
        return {name: ~SETTINGS.index(name) for name in usable}

    @cached_property
    def targets(self) -> dict[str, int]:
        return self.setting_targets | self.indices

    @cached_property
    def blank_meta(self) -> dict[str, None]:
        return dict.fromkeys(self.indices)

    def index(self, name: object, user: str) -> int:
        """A parameter's index. `user` says, for the error, which option named the parameter."""
        if not isinstance(name, str) or name not in self.indices:
            raise ArgumentError(
                f"{user} names {name!r}, which is not a parameter. "
                f"Use one of: {', '.join(self.indices)}."
            )
        return self.indices[name]

    def by_name(self, args: Sequence[Any], keywords: Mapping[str, Any]) -> dict[str, Any]:
        """A call's values by parameter, and its other keywords. It adds no defaults."""
        names = [each.name for each in self.parameters]
        given = dict(zip(names[: self.positional], args, strict=False))
        if self.variadic:
            given[names[self.positional]] = tuple(args[self.positional :])
        return {**given, **keywords}

    def as_call(self, values: Mapping[str, Any]) -> tuple[list[Any], dict[str, Any]]:
        """The reverse of `by_name`. Only a kernel with `*args` needs any values by position."""
        keywords = dict(values)
        if not self.variadic:
            return [], keywords
        *first, rest = list(self.indices)[: self.positional + 1]
        return [*map(keywords.pop, first), *keywords.pop(rest, ())], keywords

    def presets(self, keywords: Mapping[str, Any], *, shadowed: bool = False) -> Presets:
        """Resolves keywords. With `shadowed`, a parameter hides a launch keyword of its name."""
        targets = self.targets if shadowed else self.setting_targets
        presets = []
        for name, value in keywords.items():
            target = targets.get(name, name)
            if name in EXTENTS and target == ~SETTINGS.index(name):
                value = self.extent(value, name)
            presets.append((target, value))
        return tuple(presets)

    def extent(self, spec: Any, what: str) -> Any:
        """Checks a grid, block, cluster or shared size, and readies it for the launcher."""
        if spec is None or isinstance(spec, Rule):
            return spec
        if callable(spec):
            return self.rule(spec, f"the {what} function")
        items = tuple(spec) if isinstance(spec, tuple | list) else (spec,)
        sizes = all(isinstance(item, str) or hasattr(item, "__index__") for item in items)
        if not sizes or not 1 <= len(items) <= 3:
            raise ArgumentError(
                f"{what}={spec!r} is not a size. Give an int, a parameter's name, a tuple of up "
                "to three of those, or a function of the parameters."
            )
        for item in items:
            if isinstance(item, str):
                self.index(item, f"{what}=")
        return tuple(item if isinstance(item, str) else operator.index(item) for item in items)

    def sizes(self, spec: Any, values: Mapping[str, Any]) -> tuple[Any, ...]:
        """Evaluates a grid, block, cluster or shared size as the launcher does.

        It raises KeyError if it needs a parameter that `values` lacks.
        """
        found = self.extent(spec, "size")
        if isinstance(found, Rule):
            names = list(self.indices)
            found = found.apply({index: values[names[index]] for index in found.indices})
        items = found if isinstance(found, tuple | list) else (found,)
        return tuple(values[item] if isinstance(item, str) else item for item in items)

    def block_needs(
        self, settings: Mapping[str, Any], values: Mapping[str, Any]
    ) -> tuple[int | None, int]:
        """A launch's threads per block and `shared=`, or None and 0 where they cannot be known."""

        def volume(name: str) -> int | None:
            spec = settings.get(name, self.settings.get(name))
            try:
                return math.prod(map(operator.index, self.sizes(spec, values)))
            except Exception:  # There is no such size, or it needs values that only a launch has.
                return None

        return volume("block"), volume("shared") or 0

    def rule(self, function: Callable[..., Any], user: str) -> Rule:
        """Matches a function's parameters to the kernel's by name, once, so calls are quick."""
        by_position: list[str] = []
        by_name: list[str] = []
        in_order = True
        for each in inspect.signature(function).parameters.values():
            if each.kind == each.VAR_KEYWORD:
                by_name += [name for name in self.indices if name not in by_position + by_name]
            elif each.name in self.indices:
                in_order &= each.kind <= each.POSITIONAL_OR_KEYWORD
                (by_position if in_order else by_name).append(each.name)
            elif each.default is each.empty and each.kind != each.VAR_POSITIONAL:
                raise ArgumentError(
                    f"{user} takes '{each.name}', which is not a parameter. Have it take some of "
                    f"{', '.join(self.indices)} by name; only a function in brackets, "
                    "kernel[function](...), gets Triton's meta dict."
                )
            else:
                in_order = False
        indices = tuple(self.indices[name] for name in by_position + by_name)
        return Rule(function, indices, tuple(by_name) or None)
