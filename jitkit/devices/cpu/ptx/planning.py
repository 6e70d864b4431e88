"""Runs the analyses and the passes that come between reading a routine and emitting it.

    placement       chooses which thread runs in which lane
    tabulating      replaces arithmetic on threadIdx by its results
    exits           keeps a loop's registers free of masks
    regrouping      restores affine indices after a divergent loop

Only a full build has the rest, so they must not change the frames or the order of the blocks:

    fusion          makes one warp of several, with no barriers left
    register_tiles  unrolls a product's steps, and reorders them
    rebasing        writes shared addresses as offsets from each other
    widening        merges accesses to neighbouring elements
"""

from collections.abc import Sequence
from dataclasses import replace

from jitkit.devices.cpu.checks import Request
from jitkit.devices.cpu.emit import Module
from jitkit.devices.cpu.ptx import cuts, flow, fusion, placement, threads
from jitkit.devices.cpu.ptx.calls import Counters, Preparer
from jitkit.devices.cpu.ptx.divergence import Plan
from jitkit.devices.cpu.ptx.exits import separate_exits
from jitkit.devices.cpu.ptx.parser import Unit
from jitkit.devices.cpu.ptx.rebasing import rebase_shared
from jitkit.devices.cpu.ptx.register_tiles import reorder_products, unroll_products
from jitkit.devices.cpu.ptx.regrouping import regroup
from jitkit.devices.cpu.ptx.suspension import needs_scheduler
from jitkit.devices.cpu.ptx.symbols import Symbols
from jitkit.devices.cpu.ptx.syntax import Body, Instruction
from jitkit.devices.cpu.ptx.tabulating import tabulate
from jitkit.devices.cpu.ptx.threads import Dimensions, Threads
from jitkit.devices.cpu.ptx.widening import widen_accesses

# For a routine with more statements than this, a second analysis would add seconds.
_VERY_LONG = 4000


def plan_kernel(
    unit: Unit,
    entry: str,
    block: Dimensions,
    constants: Sequence[str],
    checked: Request | None,
    counters: Counters | None,
    *,
    debugged: bool,
    quick: bool,
    dense: bool = False,
) -> Plan:
    """With `dense`, the threads fill the warps as they do on a GPU."""
    module, checks = Module(), None
    if checked is not None:
        from jitkit.devices.cpu.ptx.checking import KernelChecks

        checks = KernelChecks(module, checked)
    body = Preparer(unit, checks, counters).kernel(entry)

    def plan_for(layout: Threads) -> Plan:
        return _analysed(
            body, Symbols(unit, module, body, layout, constants, checks, counters, quick)
        )

    if dense or counters:  # The profiler must see the warps that a GPU would have.
        plan = plan_for(threads.dense(block))
    elif checks or debugged:
        plan = plan_for(threads.padded(block, body))
    else:
        plan = placement.choose(block, body, plan_for)
    layout = plan.symbols.threads
    is_untracked = checks and not checks.can_track(layout)
    if layout != threads.dense(block) and (needs_scheduler(plan) or is_untracked):
        return plan_kernel(
            unit, entry, block, constants, checked, None, debugged=debugged, quick=quick, dense=True
        )
    return _improved(plan)


def plan_function(body: Body, symbols: Symbols) -> Plan:
    return _improved(_analysed(body, symbols))


def plan_fused(plan: Plan) -> tuple[Plan, cuts.Cuts] | None:
    """Returns the plan of a kernel with its warps fused, where that is possible and worthwhile."""
    body, symbols = plan.body, plan.symbols
    if len(body.statements) > _VERY_LONG or needs_scheduler(plan):
        return None
    found = cuts.find(plan)
    if found is None or (blocks := fusion.fuse(found, symbols)) is None:
        return None
    fused = _improved(Plan(replace(body, is_fused=True), blocks, symbols))
    return None if any(facts.suspends for facts in fused.facts.values()) else (fused, found)


def _analysed(body: Body, symbols: Symbols) -> Plan:
    # Later passes edit instructions, and the body may be needed again.
    statements = [x.copy() if isinstance(x, Instruction) else x for x in body.statements]
    statements = tabulate(statements, symbols) if body.is_kernel else statements
    blocks = flow.build(statements, body.results)
    if symbols.checks and body.is_kernel:
        symbols.checks.mark_joins(blocks)
    return Plan(body, blocks, symbols)


def _improved(plan: Plan) -> Plan:
    symbols = plan.symbols
    plan = plan if len(plan.body.statements) > _VERY_LONG else separate_exits(plan)
    if symbols.counters:  # The other passes would change a warp's requests.
        return plan
    # Regrouping could part a mirror from its original.
    plan = plan if symbols.threads.mirrors else regroup(plan)
    if not (symbols.is_quick or symbols.checks):
        plan = unroll_products(plan)
        rebase_shared(plan)
        widen_accesses(plan)
        reorder_products(plan)
    return plan
