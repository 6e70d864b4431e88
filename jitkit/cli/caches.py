"""`jitkit cache`, which inspects and maintains the cache. The actions' docstrings are its help."""

import argparse
import os
from collections import Counter
from collections.abc import Iterator

from jitkit.errors import ArgumentError, Error
from jitkit.jit.cache import entries, local, shared
from jitkit.jit.cache.entries import Entry


def add_to(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(required=True, metavar="action")
    for action in (_info, _list, _verify, _clear, _publish):
        added = actions.add_parser(action.__name__[1:], help=action.__doc__)
        added.set_defaults(command=action)
    added.add_argument("location", nargs="?", help="a folder or URL; JITKIT_SHARED_CACHE if absent")


def show_bytes(size: float) -> str:
    for unit in ("B", "KiB", "MiB"):
        if size < 1000:
            return f"{size:.3g} {unit}"
        size /= 1024
    return f"{size:.3g} GiB"


def _contents() -> Iterator[tuple[str, Entry | None]]:
    """Yields each key with its entry, or with None if it is damaged. Steps are left out."""
    for key, data in local.current().items():
        entry = entries.unseal(key, data)
        if not (entry and entry.is_of_step):
            yield key, entry
    _raise_any_fault()


def _raise_any_fault() -> None:
    store = local.current()
    if store.fault:
        raise Error(f"cannot use {store.folder}: {store.fault}. Set JITKIT_CACHE_DIR.")


def _info(_: argparse.Namespace) -> int:
    """show where the cache is, and how full"""
    store = local.current()
    kinds = Counter(entry.kind if entry else "damaged" for _, entry in _contents())
    print(f"folder   {store.folder}")
    print(f"size     {show_bytes(store.size())} of {show_bytes(store.limit)}")
    print(f"entries  {kinds['kernel']} kernels, {kinds['timings']} tuning records")
    print(f"shared   {os.environ.get('JITKIT_SHARED_CACHE') or 'none'}")
    return 0


def _list(_: argparse.Namespace) -> int:
    """list the compiled kernels and tuning records"""
    for key, entry in _contents():
        if entry and entry.kind != "files":
            print(f"{key[:12]}  {show_bytes(len(entry.body)):>9}  {entry.label}")
    return 0


def _verify(_: argparse.Namespace) -> int:
    """check every checksum, and drop what fails"""
    sound = {key: bool(entry) for key, entry in _contents()}
    damaged = [key for key in sound if not sound[key]]
    for key in damaged:
        local.current().remove(key)
    _raise_any_fault()
    print(f"{len(sound) - len(damaged)} entries are sound; {len(damaged)} were damaged and dropped")
    return 1 if damaged else 0


def _clear(_: argparse.Namespace) -> int:
    """empty the local cache, tuning records included"""
    count = sum(1 for _ in _contents())
    local.current().clear()
    _raise_any_fault()
    print(f"removed {count} entries from {local.current().folder}")
    return 0


def _publish(options: argparse.Namespace) -> int:
    """copy the compiled kernels to a shared cache"""
    location = options.location or os.environ.get("JITKIT_SHARED_CACHE")
    if not location:
        raise ArgumentError("publish to where? Name a folder or URL, or set JITKIT_SHARED_CACHE.")
    store, added = shared.at(location), 0
    for key, entry in _contents():
        if entry and entry.kind in ("kernel", "files") and not entries.read(store, key):
            entries.write(store, key, entry)
            added += entry.kind == "kernel"
        if fault := store.fault or store.write_fault:
            raise Error(f"cannot write to {location}: {fault}")
    print(f"published {added} new kernels to {location}")
    return 0
