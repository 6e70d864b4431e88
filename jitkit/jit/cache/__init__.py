"""The compile cache, which has a local tier and an optional shared one.

A fault in the cache costs a recompile. It never fails a launch or returns a wrong binary.
"""

import os
import time
from collections.abc import Callable

from jitkit.jit.cache import local
from jitkit.jit.cache.entries import Entry, Store
from jitkit.jit.cache.lookup import FileDigests, find, save
from jitkit.jit.cache.steps import LocalSteps
from jitkit.languages import Built, Recipe
from jitkit.languages.steps import keep_with
from jitkit.model.artifact import Artifact
from jitkit.support import counters
from jitkit.support.libraries import environment
from jitkit.support.log import logger

keep_with(LocalSteps())


def fetch(recipe: Recipe, title: str, build: Callable[[], Built]) -> Artifact:
    """The recipe's artifact, from a cache or else from `build`."""
    local_store = local.current()
    tiers = [local_store, *_shared_tiers()]
    if not (entry := find(local_store, recipe.key, FileDigests(recipe.roots))):
        # When several processes miss at once, one compiles and the others then find its entry.
        with local_store.lock(recipe.key):
            files = FileDigests(recipe.roots)
            for store in tiers:
                if entry := find(store, recipe.key, files):
                    if store is not local_store:
                        save(local_store, recipe.key, files, entry)
                    break
            else:
                return _build_and_save(recipe, title, build, tiers)
    counters.count("cache_hits")
    logger.debug("read %s from the cache", title)
    return Artifact.from_bytes(entry.body)


def reuse(key: str, label: str, build: Callable[[], Artifact]) -> Artifact:
    """Keeps one step of a build in the local tier. `fetch` holds a lock, so this takes none."""
    store, files = local.current(), FileDigests(())
    if entry := find(store, key, files):
        return Artifact.from_bytes(entry.body)
    artifact = build()
    save(store, key, files, Entry("kernel", label, [], artifact.to_bytes()))
    return artifact


def find_step(key: str, *, everywhere: bool) -> Artifact | None:
    """Finds what `save_step` kept. The shared tier may be slow to say no, so it is optional."""
    local_store, files = local.current(), FileDigests(())
    entry = find(local_store, key, files)
    for store in _shared_tiers() if everywhere and not entry else ():
        if entry := find(store, key, files):
            save(local_store, key, files, entry)
    return Artifact.from_bytes(entry.body) if entry else None


def save_step(key: str, label: str, artifact: Artifact) -> None:
    """Keeps, in every tier, a step of a build that depends on no file."""
    for store in (local.current(), *_shared_tiers()):
        save(store, key, FileDigests(()), Entry("kernel", label, [], artifact.to_bytes()))


def _shared_tiers() -> list[Store]:
    if not (location := environment().get(b"JITKIT_SHARED_CACHE")):
        return []
    from jitkit.jit.cache import shared

    return [shared.at(os.fsdecode(location))]


def _build_and_save(
    recipe: Recipe, title: str, build: Callable[[], Built], tiers: list[Store]
) -> Artifact:
    started = time.time_ns()
    built = build()
    files = FileDigests(recipe.roots)
    # A header that was edited during the compile may no longer hold what the compiler read.
    if files.unchanged_since(started, built.files):
        label = f"{title} for {recipe.facts['target']}"
        entry = Entry("kernel", label, list(built.files), built.artifact.to_bytes())
        for store in tiers:
            save(store, recipe.key, files, entry)
    return built.artifact
