"""A launch as torch.compile and torch.export see it. Eager calls never come here.

Dynamo traces these functions, so they keep to what it understands, and import nothing of torch's
before it does.
"""

import sys
from typing import Any

from jitkit import _native
from jitkit.signature import SETTINGS


def is_compiling() -> bool:
    return "torch" in sys.modules and bool(sys.modules["torch"].compiler.is_compiling())


def launch(kernel: Any, grid: Any, presets: Any, /, *args: Any, **keywords: Any) -> None:
    Launchable(kernel, grid, _keywords(presets))(*args, **keywords)


class Launchable:
    def __init__(self, kernel: Any, grid: Any, settings: dict[str, Any]) -> None:
        self._kernel, self._grid, self._settings = kernel, grid, settings

    def __getitem__(self, grid: Any) -> "Launchable":
        return Launchable(self._kernel, grid, self._settings)

    def __call__(self, /, *args: Any, **keywords: Any) -> None:
        from jitkit.pytorch import capture

        capture.launch(self._kernel, self._grid, self._settings, args, keywords)


def _keywords(presets: Any) -> dict[str, Any]:
    return {(at if isinstance(at, str) else SETTINGS[-1 - at]): v for at, v in presets or ()}


def _call_kernel(self: Any, /, *args: Any, **keywords: Any) -> None:
    launch(self, None, None, *args, **keywords)


def _call_launchable(self: Any, /, *args: Any, **keywords: Any) -> None:
    launch(self._kernel, self._grid, self._presets, *args, **keywords)


# With only two parameters, CPython would itself call these in place of the slots.
def _kernel_brackets(self: Any, grid: Any, _: None = None) -> Launchable:
    return Launchable(self, grid, {})


def _launchable_brackets(self: Any, grid: Any, _: None = None) -> Launchable:
    return Launchable(self._kernel, grid, _keywords(self._presets))


def install(kernel_class: type) -> None:
    _native.shadow(kernel_class, "__call__", _call_kernel)
    _native.shadow(kernel_class, "__getitem__", _kernel_brackets)
    _native.shadow(_native.Launchable, "__call__", _call_launchable)
    _native.shadow(_native.Launchable, "__getitem__", _launchable_brackets)
