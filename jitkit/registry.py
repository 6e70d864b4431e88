"""The living kernels by name, for what refers to one from a graph or from another process."""

import importlib
import sys
import weakref
from collections import Counter
from typing import Any

from jitkit.errors import Error

_kernels: weakref.WeakValueDictionary[str, Any] = weakref.WeakValueDictionary()
_defined: Counter[str] = Counter()


def add(kernel: object, name: str, is_tuned: bool) -> str:
    """An identifier that is the same in processes which define the same kernels in one order."""
    name += " tuned" * is_tuned
    _defined[name] += 1
    identifier = f"{name} #{_defined[name]}"
    _kernels[identifier] = kernel
    return identifier


def get(identifier: str) -> Any:
    return _kernels[identifier]


def find(identifier: str, module: str) -> Any:
    """The kernel that another process knew by this identifier, in this module."""
    name = identifier.rpartition(" #")[0]
    named = {key: each for key, each in _kernels.items() if key.rpartition(" #")[0] == name}
    named = {key: each for key, each in named.items() if each.__module__ == module} or named
    if len(named) == 1:
        return next(iter(named.values()))
    if identifier not in named:
        raise Error(
            f"the program launches the kernel {name} of {module}, and this process defines "
            f"{len(named)} of that name. Import its module first."
        )
    return named[identifier]


def importable_name(kernel: Any) -> tuple[str, str] | None:
    module = sys.modules.get(kernel.__module__)
    names = (name for name, value in vars(module).items() if value is kernel) if module else ()
    return next(((kernel.__module__, name) for name in names), None)


def imported(module: str, name: str) -> Any:
    value = importlib.import_module(module)
    for part in name.split("."):
        value = getattr(value, part)
    return value
