"""Lowers a kernel or a device function to LLVM IR, together with everything that it calls."""

from collections.abc import Sequence
from functools import partial

from jitkit.devices.cpu import abi
from jitkit.devices.cpu.checks import Request
from jitkit.devices.cpu.emit import I32, I64, PTR, VOID, Function, Module, Type, Value, constant
from jitkit.devices.cpu.machine import Machine
from jitkit.devices.cpu.ptx import clusters, lanes, planning
from jitkit.devices.cpu.ptx.calls import Counters, Preparer
from jitkit.devices.cpu.ptx.control import Control
from jitkit.devices.cpu.ptx.divergence import Plan
from jitkit.devices.cpu.ptx.entry import Entry, Fused
from jitkit.devices.cpu.ptx.parser import Unit
from jitkit.devices.cpu.ptx.rules import functions
from jitkit.devices.cpu.ptx.suspension import Suspension
from jitkit.devices.cpu.ptx.symbols import Symbols
from jitkit.devices.cpu.ptx.syntax import Address, Body
from jitkit.devices.cpu.ptx.threads import Dimensions
from jitkit.devices.cpu.ptx.warp import (
    CONTEXT_TYPES,
    STACK_BYTES,
    Context,
    Frame,
    Warp,
    stack_floor,
)
from jitkit.model.debugging import PTX_MARK

_LONG = 600
_FOREIGN_CALL = (
    "on the CPU device a function that waits or exits can be called by pointer only from kernels "
    "whose source also takes its address. It was called from another"
)
_UNALIASED = Type("ptr noalias")


def lower(
    ptx: str,
    entry: str,
    block: Dimensions,
    constants: Sequence[str],
    machine: Machine,
    checked: Request | None = None,
    counters: Counters | None = None,
    *,
    debugged: bool = False,
    quick: bool = False,
) -> abi.Program:
    """Lowers the kernel named `entry` for one block size.

    The `.const` variable `constants[i]` is read from `launch->constants[i]`. If `checked` is given,
    the sanitizer's checks are added. With `quick`, the code is shorter and slower, but has the same
    results and needs the same workspace.
    """
    ptx = ptx.replace(PTX_MARK, "") if debugged else ptx
    plan = planning.plan_kernel(
        Unit(ptx), entry, block, constants, checked, counters, debugged=debugged, quick=quick
    )
    body, symbols, module = plan.body, plan.symbols, plan.symbols.module
    kernel, frame, suspension = _lower_kernel("kernel", plan, machine)
    _lower_callees(symbols, machine)
    may_fuse = not (quick or checked or counters or debugged or suspension.yields)
    fused = _lower_fused(plan, machine) if may_fuse else None
    driver = Entry(symbols, kernel, frame, suspension, fused, debugged)
    driver.lower(by_rows=symbols.threads.rows > 1 and _only_streams(plan))
    return abi.Program(
        str(module),
        driver.workspace_size,
        module.spins,
        param_offsets=tuple(symbols.params.offsets.values()),
        cluster_dims=clusters.declared_dims(body),
        most_cluster=max(body.directives.get(".maxclusterrank", ()), default=0),
        quick_stack=_quick_stack(symbols),
        variables=tuple(module.variables),
        has_atomics=symbols.has_atomics,
    )


class DeviceFunction:
    """A PTX `.func`, lowered into `module` for other code to call.

    It may not use barriers, shared memory, or the registers that give a thread's position.
    """

    def __init__(self, module: Module, ptx: str, name: str, machine: Machine) -> None:
        unit = Unit(ptx)
        self._body = Preparer(unit).function(name)
        symbols = Symbols(unit, module, self._body, None)
        self._name = symbols.link_name(f"root.{name}")
        _lower_function(f"root.{name}", self._body, symbols, machine)
        _lower_callees(symbols, machine)

    def call(
        self, fn: Function, launch: Value, mask: Value, arguments: Sequence[Value]
    ) -> list[Value]:
        """Calls the function for the lanes in `mask`, a nonzero i32, and returns its results.

        Each value is a vector of 32 lanes. A `.reg` parameter takes one, and a `.param` takes one
        for each 32-bit word, low word first. Results are integers. A trap makes `launch` fail.
        """
        null, zero = Value(PTR, "null"), constant(I32, 0)
        context = Context(launch, null, null, stack_floor(fn), zero, zero, zero, zero)
        integers = [lanes.as_bits(fn, argument) for argument in arguments]
        widths = [register.bits for register in self._body.results]
        with functions.passing(fn, partial(lanes.buffer, fn), integers, widths) as (
            buffers,
            results,
        ):
            fn.call(VOID, self._name, *context, mask, *buffers)
        return results


def _quick_stack(symbols: Symbols) -> int:
    """A quick build has larger stack frames, so it could not recurse as deeply. Nor would its
    functions' addresses equal those of the full build.
    """
    if symbols.module.shows_functions or any(map(symbols.calls.recurses, symbols.functions)):
        return 0
    # Calls check the stack against their limit. The blocks of a cluster have four times as much.
    return STACK_BYTES // 2 if symbols.functions else 3 * STACK_BYTES


def _lower_kernel(name: str, plan: Plan, machine: Machine) -> tuple[Function, Frame, Suspension]:
    fn = plan.symbols.module.function(name, VOID, [*CONTEXT_TYPES, I32, _UNALIASED, PTR, I32])
    # Inlining a long kernel into the entry's loops would make LLVM's compile time quadratic.
    length = sum(len(block.instructions) + 1 for block in plan.blocks)
    fn.attributes.append("noinline" if length > _LONG else "alwaysinline")
    warp = Warp(fn, plan.symbols, machine)
    slots, locals_, _ = warp.extra_params
    frame = warp.frame = Frame(fn, Value(PTR, slots.ref), locals_)
    control = Control(warp, plan)
    control.lower()
    return fn, frame, control.suspension


def _lower_fused(plan: Plan, machine: Machine) -> Fused | None:
    if (found := planning.plan_fused(plan)) is None:
        return None
    fused, cuts = found
    return Fused(_lower_kernel("fused", fused, machine)[0], cuts.warps, bool(cuts.guards))


def _only_streams(plan: Plan) -> bool:
    """Whether the kernel's warps are independent, have no loops, and access memory in regular
    patterns.
    """
    symbols = plan.symbols
    if symbols.static_shared or symbols.has_dynamic_shared or symbols.checks:
        return False
    if any(block.loop or facts.suspends for block, facts in plan.facts.items()):
        return False
    operands = (x for block in plan.blocks for item in block.instructions for x in item.inputs)
    return not any(isinstance(x, Address) and plan.shape_of(x).is_varying for x in operands)


def _lower_function(name: str, body: Body, symbols: Symbols, machine: Machine) -> None:
    fn = symbols.module.function(symbols.link_name(name), VOID, [*CONTEXT_TYPES, I32, PTR, PTR])
    if name in symbols.functions:
        fn.attributes.append(f"prefix {constant(I64, symbols.calls.tag(name))}")
    warp, plan = Warp(fn, symbols, machine), planning.plan_function(body, symbols)
    if plan.kernel_only_instruction is None:
        Control(warp, plan).lower()
    elif symbols.block is None:
        raise plan.kernel_only_instruction.unsupported(
            "threads can wait or exit only in CUDA C kernels"
        )
    else:
        # Only a kernel from other PTX can get here, since this PTX's kernels contain their own
        # copies.
        warp.fail(plan.kernel_only_instruction.place, _FOREIGN_CALL)
        fn.do("ret void")


def _lower_callees(symbols: Symbols, machine: Machine) -> None:
    for name, body in symbols.functions.items():
        _lower_function(name, body, symbols, machine)
