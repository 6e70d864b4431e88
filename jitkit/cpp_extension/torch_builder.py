"""Takes the place of torch's builder, and hands back to it what jitkit cannot build."""

import importlib
import inspect
import warnings
from collections.abc import Callable, Mapping
from pathlib import Path
from types import FunctionType
from typing import Any

from jitkit import modes
from jitkit.errors import CompileError, UnsupportedError

_MODULE = "torch.utils.cpp_extension"
_originals: dict[str, Any] = {}


class BuildFailed(CompileError, RuntimeError):
    """Code that was written for torch's builder expects a RuntimeError."""


class CannotBuild(UnsupportedError, RuntimeError):
    """The same, for what is valid but beyond jitkit."""


def replace(**functions: Any) -> None:
    """Changes torch's functions in place, since a program may already have imported them."""
    module = importlib.import_module(_MODULE)
    for name, function in functions.items():
        if name not in _originals:
            own = getattr(module, name)
            _originals[name] = FunctionType(own.__code__, own.__globals__, name, own.__defaults__)
            own.__signature__ = inspect.signature(own)
            own.__code__, own.__kwdefaults__ = _forward.__code__, {"_jitkit_function": function}


def _forward(*args: Any, _jitkit_function: Any, **keywords: Any) -> Any:
    return _jitkit_function(*args, **keywords)


def build_or_hand_back(
    build: Callable[[], Any], function: str, arguments: Mapping[str, Any], has_cuda: bool
) -> Any:
    """Returns the result of `build`, or if that fails, of torch's own `function` where it can help.

    An error in the user's code cannot be told for certain from a fault of the cut, so on a real GPU
    nvcc has the last word on both.
    """
    try:
        return build()
    except (CompileError, UnsupportedError) as error:
        is_unsupported = isinstance(error, UnsupportedError)
        title = f"building extension {arguments['name']!r}"
        if modes.is_frozen() or not (_has_gpu_and_toolkit() if has_cuda else is_unsupported):
            failure = CannotBuild if is_unsupported else BuildFailed
            raise failure(f"Error {title}: {error}") from None
        warnings.warn(f"jitkit: torch is {title}, since {error}", RuntimeWarning, stacklevel=3)
        original = _originals.get(function) or getattr(importlib.import_module(_MODULE), function)
        known = inspect.signature(original).parameters
        return original(**{k: v for k, v in arguments.items() if k in known})


def _has_gpu_and_toolkit() -> bool:
    if modes.simulated_gpu() or not importlib.import_module("torch").cuda.is_available():
        return False
    module = importlib.import_module(_MODULE)
    return bool(
        module.ROCM_HOME or (module.CUDA_HOME and Path(module.CUDA_HOME, "bin/nvcc").exists())
    )
