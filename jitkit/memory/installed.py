"""Installs the pools as torch's CUDA allocator, and controls the installed pools."""

import ctypes
from contextlib import AbstractContextManager

from jitkit import _memory, devices, modes
from jitkit.errors import ArgumentError, UnsupportedError
from jitkit.memory.pools import Stats, in_phase
from jitkit.memory.refusals import explain_torchs_refusals
from jitkit.model.target import CUDA

# torch silently skips a hook that is not set, so all of them are required.
_HOOKS = {
    "set_record_stream_fn": "jitkit_torch_record_stream",
    "set_reset_fn": "jitkit_torch_empty_cache",
    "set_memory_fraction_fn": "jitkit_torch_set_fraction",
    "set_begin_allocate_to_pool": "jitkit_torch_begin_graph",
    "set_end_allocate_to_pool_fn": "jitkit_torch_end_graph",
    "set_release_pool": "jitkit_torch_release_graph",
}
_installed = False


def install(*, copies_between_gpus: bool = True) -> None:
    """Makes the pool torch's CUDA allocator permanently. Call this before any CUDA work.

    torch cannot copy the pool's memory between GPUs that lack peer access, so the pool refuses to
    hold tensors on two such GPUs at once. `copies_between_gpus=False` is your promise that the
    program makes no such copy, and lifts the refusal.
    """
    global _installed
    import torch

    if not copies_between_gpus:
        _memory.allow_gpus_without_peer_access()
    if _installed:
        return
    if modes.simulated_gpu():
        raise UnsupportedError("a simulated GPU has its own allocator. Do not call install().")
    if torch.version.cuda is None:
        raise UnsupportedError(
            f"jk.memory.install() needs a CUDA build of torch, but this is {torch.__version__}. "
            "Install one, or use jk.memory.Pool('cpu') directly."
        )
    allocator = torch.cuda.memory.CUDAPluggableAllocator(
        _memory.__file__, "jitkit_torch_allocate", "jitkit_torch_free"
    )
    _set_hooks(allocator.allocator())
    try:
        torch.cuda.memory.change_current_allocator(allocator)
    except RuntimeError as error:
        raise UnsupportedError(
            "jk.memory.install() came too late: torch already uses another CUDA allocator. "
            "Call it before the first CUDA tensor, stream or torch.cuda.init()."
        ) from error
    explain_torchs_refusals()
    _installed = True


def _set_hooks(allocator: object) -> None:
    library = ctypes.CDLL(_memory.__file__)
    for setter, symbol in _HOOKS.items():
        if not hasattr(allocator, setter):
            raise UnsupportedError(
                f"this torch's pluggable allocator has no {setter}, without which the pool is "
                "not safe. Keep torch's own allocator."
            )
        getattr(allocator, setter)(ctypes.cast(library[symbol], ctypes.c_void_p).value)


def _require_installed(function: str) -> None:
    if not _installed:
        raise UnsupportedError(
            f"jk.memory.{function} acts on torch's pools, and there are none. "
            f"Call jk.memory.install() first, or use a Pool's own {function}."
        )


def phase(name: str) -> AbstractContextManager[None]:
    """Applies `Pool.phase` to the installed pools of all GPUs."""
    _require_installed("phase")
    return in_phase(name, _memory.enter_installed, _memory.leave_installed)


def stats(device: object = "cuda") -> Stats:
    """Returns the byte counts of one GPU's installed pool, by default the current GPU's."""
    _require_installed("stats")
    place = devices.resolve(device)
    if place.type != CUDA:
        raise ArgumentError(f"only GPUs have installed pools, not {place}. Give a CUDA device.")
    return Stats(*_memory.installed_stats(place.number))


def empty_cache() -> None:
    """Applies `Pool.empty_cache` to the installed pools of all GPUs."""
    _require_installed("empty_cache")
    _memory.empty_installed()
