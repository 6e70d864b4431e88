"""Emits the values of special registers and the addresses of variables."""

from collections.abc import Callable

from jitkit.devices.cpu.emit import I32, I64, PTR, Function, Value, constant, vector
from jitkit.devices.cpu.ptx import clusters, lanes
from jitkit.devices.cpu.ptx.symbols import Symbols
from jitkit.devices.cpu.ptx.syntax import WARP, Name, Table, Variable
from jitkit.devices.cpu.ptx.threads import AXES
from jitkit.devices.cpu.ptx.values import WarpValue
from jitkit.devices.cpu.ptx.warp import Warp, invariant_load, launch_field
from jitkit.model import cpu_abi

_CLOCKS = {"%clock", "%clock64", "%clock_hi", "%globaltimer", "%globaltimer_lo", "%globaltimer_hi"}
_LANE_MASKS: dict[str, Callable[[int], int]] = {
    "%lanemask_eq": lambda bit: bit,
    "%lanemask_lt": lambda bit: bit - 1,
    "%lanemask_le": lambda bit: 2 * bit - 1,
    "%lanemask_ge": lambda bit: -bit,
    "%lanemask_gt": lambda bit: -2 * bit,
}


def evaluate(warp: Warp, operand: Name | Variable) -> WarpValue:
    shape = warp.symbols.shape_of(operand)
    if isinstance(operand, Variable):
        return WarpValue(shape, [_variable(warp, operand)])
    if shape.is_varying:
        return WarpValue(shape, [_named(warp, operand.text, lanes.INDICES)])
    return WarpValue(
        shape, [_named(warp, operand.text, constant(I32, lane)) for lane in shape.leaders]
    )


def look_up(warp: Warp, table: Table) -> WarpValue:
    """Returns the values of a table in this warp's lanes."""
    fn, rows, shape = warp.fn, table.rows, warp.symbols.shape_of(table)
    if len(rows) == 1:
        return WarpValue(shape, [constant(I64, rows[0][0])])
    entries = warp.symbols.table(tuple(row[at] for row in rows for at in shape.leaders), I64)
    row = fn.offset(entries, fn.binary("mul", warp.context.warp, shape.groups), I64)
    if shape.is_varying:
        return WarpValue(shape, [invariant_load(fn, I64.times(WARP), row)])
    places = (fn.offset(row, group, I64) for group in range(shape.groups))
    return WarpValue(shape, [invariant_load(fn, I64, place) for place in places])


def _variable(warp: Warp, variable: Variable) -> Value:
    """Returns a variable's address: an offset for shared memory, and a host pointer for other
    spaces.
    """
    fn, symbols = warp.fn, warp.symbols
    if variable.space == "shared":
        _require_launch(warp, "shared memory")
        return constant(I64, symbols.shape_of(variable).low[0])
    if variable.space == "local":
        pointer = warp.local(variable)
    elif variable.space == "param":
        params = launch_field(fn, warp.context.launch, cpu_abi.LAUNCH.offsets["params"], PTR)
        pointer = fn.offset(params, symbols.params.offsets[variable])
    elif variable.name in symbols.constants:
        pointer = bound_address(fn, warp.context.launch, symbols, variable)
    else:
        pointer = symbols.global_address(variable)
    return lanes.address(fn, pointer)


def bound_address(fn: Function, launch: Value, symbols: Symbols, variable: Variable) -> Value:
    """Returns the address that the launch gives for one of `symbols.constants`."""
    table = launch_field(fn, launch, cpu_abi.LAUNCH.offsets["constants"], PTR)
    return invariant_load(fn, PTR, fn.offset(table, symbols.constants.index(variable.name), PTR))


def _named(warp: Warp, name: str, lane: Value) -> Value:
    if name in warp.symbols.functions:
        return lanes.address(warp.fn, warp.symbols.function_address(name))
    if name == "%laneid":
        return lane
    if name in _LANE_MASKS:
        return vector(I32, [_LANE_MASKS[name](1 << index) for index in range(WARP)])
    if name in _CLOCKS:
        return warp.fn.binary("lshr", warp.fn.call(I64, "jitkit_nanoseconds"), 32 * ("_hi" in name))
    if name in ("%smid", "%nsmid"):
        return constant(I32, name == "%nsmid")
    _require_launch(warp, name)
    register, _, axis = name.partition(".")
    if register in ("%tid", "%ntid", "%ctaid", "%nctaid") and axis in tuple(AXES):
        return _position(warp, register, axis, lane)
    return clusters.special_register(warp, name) or _of_launch(warp, name)


def _require_launch(warp: Warp, what: str) -> None:
    if warp.symbols.block is None:
        raise ValueError(f"{what} exists only in CUDA C kernels")


def _position(warp: Warp, register: str, axis: str, lane: Value) -> Value:
    index = AXES.index(axis)
    if register == "%tid":
        return warp.thread_index(axis, lane)
    if register == "%ctaid":
        return warp.context.block[index]
    if register == "%nctaid":
        return launch_field(
            warp.fn, warp.context.launch, cpu_abi.LAUNCH.offsets["grid"] + 4 * index, I32
        )
    return constant(I32, warp.symbols.shape_of(Name(f"%ntid.{axis}")).low[0])


def _of_launch(warp: Warp, name: str) -> Value:
    fn, launch = warp.fn, warp.context.launch
    if name == "%warpid":
        return warp.context.warp
    if name == "%nwarpid":
        return constant(I32, 64)
    if name in ("%dynamic_smem_size", "%total_smem_size"):
        static = warp.symbols.static_shared if name == "%total_smem_size" else 0
        return fn.binary(
            "add", launch_field(fn, launch, cpu_abi.LAUNCH.offsets["dynamic_shared"], I32), static
        )
    if name in ("%envreg1", "%envreg2"):
        # Cooperative groups read the grid barrier's address from these: high half, then low half.
        barrier = launch_field(fn, launch, cpu_abi.LAUNCH.offsets["grid_barrier"], I64)
        return fn.binary("lshr", barrier, 32 if name == "%envreg1" else 0)
    raise ValueError(f"it has no {name}")
