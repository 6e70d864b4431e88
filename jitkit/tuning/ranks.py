"""Makes all ranks of a process group use the same configuration.

The ranks communicate through the group's key-value store, with bounded waits. A collective would
hang when only some ranks meet a key.
"""

import hashlib
import json
import math
import time
import warnings
from collections.abc import Callable
from typing import Any

import torch.distributed as dist

from jitkit.tuning.history import History
from jitkit.tuning.request import Request

_SEARCH_SECONDS = 600  # How long to wait for a rank that has started tuning and may have died.


def agree(
    request: Request, key: Any, history: History, tune: Callable[[], str]
) -> tuple[str, bool]:
    """Tunes this rank's device, then takes the configuration that is best across the ranks.

    It also returns whether any rank's timings were drowned.
    """
    if not dist.is_initialized():
        return tune(), False
    options, identity = request.options, request.provider.identity
    # The rest of the identity is left out, since each rank may build in its own number.
    problem = [request.signature.title, identity.module, identity.name, key, list(request.configs)]
    group = dist.group.WORLD if options.distributed is True else options.distributed
    store, rank, ranks = group.get_group_store(), group.rank(), range(group.size())
    prefix = "jitkit/" + hashlib.sha256(json.dumps(problem).encode()).hexdigest()
    store.set(f"{prefix}/started/{rank}", "")
    times: dict[str, float] = {}
    try:
        own = tune()
        best = history.measurements[own].seconds
        times = {
            label: math.inf if each.failure else each.seconds / best
            for label, each in history.with_twins(request.configs).items()
        }
        if history.drowned(request.configs):
            store.set(f"{prefix}/drowned", "")
    finally:  # Report after an error too, so that no rank waits for this one.
        store.set(f"{prefix}/times/{rank}", json.dumps(times))

    def ranks_at(stage: str) -> set[int]:
        return {each for each in ranks if store.check([f"{prefix}/{stage}/{each}"])}

    start = time.monotonic()
    while not store.check([f"{prefix}/winner"]) and len(done := ranks_at("times")) < len(ranks):
        patience = _SEARCH_SECONDS if ranks_at("started") - done else options.timeout
        if time.monotonic() - start > patience:
            break
        time.sleep(0.02)
    reports = [json.loads(store.get(f"{prefix}/times/{each}")) for each in ranks_at("times")]
    # The first proposal stands, so a rank that comes late takes it too.
    agreed = store.compare_set(f"{prefix}/winner", "", _best(reports) or own).decode()
    return agreed, store.check([f"{prefix}/drowned"])


def _best(reports: list[dict[str, float]]) -> str | None:
    """The slowest rank sets the pace, so each configuration is as good as it is there."""
    worst: dict[str, float] = {}
    for report in reports:
        for label, slowdown in report.items():
            worst[label] = max(worst.get(label, 0), slowdown)
    usable = [label for label in worst if worst[label] < math.inf]  # Twins come last.
    return min(usable, key=worst.__getitem__, default=None)


def unless_failed(agreed: str, request: Request, history: History) -> str:
    """The agreed configuration, or this rank's own winner if the agreed one fails here."""
    failure, own = history.measurements[agreed].failure, history.winner(request.configs)
    if not failure or not own:
        return agreed
    warnings.warn(
        f"jitkit: the other ranks run {request.signature.title} with {agreed}, which fails on "
        f"this one ({failure}). It uses {own} instead.",
        RuntimeWarning,
        stacklevel=2,
    )
    return own
