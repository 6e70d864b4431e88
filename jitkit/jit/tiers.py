"""PTX for the CPU gets a quick build for its first launch, and the full one once it is hot.

Both do the same arithmetic. The variant's cache entry holds whichever was made first. After a quick
one, the full build is made from the PTX in that entry, and gets an entry of its own. A launch asks
for it from C++, in `csrc/drivers/cpu/promotion.h`.
"""

import dataclasses
import math
import os
import time
import warnings
import weakref

from jitkit import _native, modes
from jitkit.devices import cpu
from jitkit.devices.cpu import building
from jitkit.errors import ArgumentError
from jitkit.jit import cache
from jitkit.languages import digest
from jitkit.model.artifact import Artifact, pack_asm
from jitkit.model.target import Target
from jitkit.support.locks import ProcessLock, delaying_forks
from jitkit.support.log import logger

# This is far less than a full build costs, so that a few calls are enough to warm a kernel up.
_PATIENCE_SECONDS = 250e-6

_promoting = ProcessLock()
_unfinished: weakref.WeakSet["FullBuild"] = weakref.WeakSet()
"""The full builds that loaded kernels may yet ask for."""


def _setting() -> str:
    setting = os.environ.get("JITKIT_CPU_BUILD") or "auto"
    if setting not in ("auto", "quick", "full"):
        raise ArgumentError(f"JITKIT_CPU_BUILD is {setting!r}. Set it to auto, quick or full.")
    return setting


def may_be_quick() -> bool:
    return _setting() != "full" and not modes.wants_full_builds()


def finished(artifact: Artifact, target: Target, title: str) -> Artifact:
    """Returns the full build of a quick one, unless `jk.frozen()` forbids making it."""
    if not (full := FullBuild(artifact, target, title, shares_variables=False).fetch()):
        return artifact
    asm = pack_asm(artifact.asm | full.asm)
    return dataclasses.replace(artifact, binary=full.binary, packed_asm=asm, quick=None)


def load(artifact: Artifact, target: Target, title: str) -> _native.LoadedFunction:
    """Loads the full build if it is cached, or else the quick one, which will promote itself."""
    assert artifact.quick
    build = FullBuild(artifact, target, title, shares_variables=True)
    cost = artifact.quick.full_seconds
    if _setting() == "quick":
        patience = cost = math.inf
    elif full := build.find():
        if not artifact.quick.variables:
            return cpu.load(0, dataclasses.replace(artifact, binary=full.binary))
        patience = 0
    elif target.mode.checked or target.mode.profiled or target.mode.debugged:
        patience = cost  # Nobody times these, so they wait until the full build would have paid.
    else:
        patience = _PATIENCE_SECONDS
    with _promoting.held():
        _unfinished.add(build)
    return cpu.load_quick(artifact, build.fetch, patience, cost)


class FullBuild:
    """The full build of a quick artifact.

    With `shares_variables`, it has no variables of its own, and uses those of the loaded quick one.
    """

    def __init__(
        self, artifact: Artifact, target: Target, title: str, *, shares_variables: bool
    ) -> None:
        assert artifact.quick
        self._quick, self._target, self._title = artifact, target, title
        self._imports = shares_variables and bool(artifact.quick.variables)
        self._key = digest(target, artifact.quick.digest, self._imports)
        self._full: Artifact | None = None
        self._has_warned = False

    def find(self, *, everywhere: bool = False) -> Artifact | None:
        self._full = self._full or cache.find_step(self._key, everywhere=everywhere)
        return self._full

    def fetch(self) -> Artifact | None:
        """Finds or compiles it. Under `jk.frozen()`, it may have to warn and return None."""
        with delaying_forks(), _promoting.held():
            if not self.find(everywhere=True) and not modes.is_frozen():
                self._compile()
        if not self._full and not self._has_warned:
            self._has_warned = True
            warnings.warn(
                f"jitkit: the cache has only the quick build of {self._title}, which runs slowly, "
                "and jk.frozen() forbids making the full one. Launch it before freezing, or set "
                "JITKIT_CPU_BUILD=full while you fill the cache.",
                RuntimeWarning,
                stacklevel=2,
            )
        return self._full

    def _compile(self) -> None:
        start = time.perf_counter()
        self._full = building.finish_again(self._quick, self._target, imports=self._imports)
        logger.info("optimised %s in %.2f s", self._title, time.perf_counter() - start)
        cache.save_step(self._key, f"the full build of {self._title}", self._full)


def _finish_all() -> None:
    """Compiles now what would otherwise be compiled, or would stay slow, under `jk.frozen()`."""
    if _setting() == "quick":
        return
    with delaying_forks(), _promoting.held():
        for build in list(_unfinished):
            build.fetch()
            _unfinished.discard(build)


modes.before_freeze.append(_finish_all)
