"""Lowers `device_print` and `device_assert`, with the same wording as on a GPU."""

from collections.abc import Sequence

from jitkit.devices.cpu.emit import F64, I32, I64, Type, Value
from jitkit.devices.cpu.ttir import index as ix
from jitkit.devices.cpu.ttir.affine import Analysis
from jitkit.devices.cpu.ttir.build import FALSE, lane_set, negate
from jitkit.devices.cpu.ttir.lowering import Lowering, Rule
from jitkit.devices.cpu.ttir.rules.conversions import cast, widened
from jitkit.devices.cpu.ttir.runs import each_run, survey
from jitkit.devices.cpu.ttir.tiles import Point, Tile, sweep
from jitkit.model import mlir


def _print_line(cx: Lowering, format: str, values: Sequence[Value]) -> None:
    """Prints one line after the program's id. Every value must be eight bytes wide."""
    f, arguments = cx.f, cx.workspace.base
    ids = [f.cast("zext", each, I64) for each in cx.program_ids]
    for position, value in enumerate([*ids, *values]):
        f.store(value, f.offset(arguments, 8 * position))
    f.call(I32, "jitkit_vprintf", f.module.string(f"pid (%llu, %llu, %llu){format}\n"), arguments)


def _printable(cx: Lowering, value: mlir.Value, *, signed: bool, hex: bool) -> tuple[str, Tile]:
    tile = cx[value]
    if hex or value.type.is_pointer:
        bits = cast(cx, "bitcast", tile, Type(f"i{tile.type.bits}"))
        return f"0x%0{-(-tile.type.bits // 4)}llx", cast(cx, "zext", bits, I64)
    tile = widened(cx, tile, value.type.element)
    if tile.type.is_float:
        return "%f", cast(cx, "fpext", tile, F64)
    return "%lli" if signed else "%llu", cast(cx, "sext" if signed else "zext", tile, I64)


def _print(cx: Lowering, op: mlir.Op) -> None:
    f, prefix = cx.f, op.text("prefix").replace("%", "%%")
    if not op.operands:
        _print_line(cx, prefix, [])
    for number, (value, signed) in enumerate(
        zip(op.operands, op.integers("isSigned"), strict=True)
    ):
        shape = value.type.shape
        format, tile = _printable(cx, value, signed=bool(signed), hex=op.flag("hex"))
        place = ", ".join(f"%{len(str(extent - 1))}llu" for extent in shape)
        label = f"(operand {number}) " if len(op.operands) > 1 else ""
        with sweep(f, shape, 0) as point:
            axes = (ix.axis_bits(shape, axis) for axis in range(len(shape)))
            coordinates = [
                ix.counter_offset(f, point.index[bits.start : bits.stop], ix.dense_steps(len(bits)))
                for bits in axes
            ]
            line = f" idx ({place}){prefix}{label}{format}"
            _print_line(cx, line, [*coordinates, point.vector(tile)])


def _assert(cx: Lowering, op: mlir.Op) -> None:
    f, (condition,) = cx.f, op.operands
    text = f"{cx.module.source_line(op)}: assertion failed: {op.text('message')}"
    format = f.module.string("%s (in program (%u, %u, %u))")
    arguments = ", ".join(map(str, [cx.launch, format, f.module.string(text), *cx.program_ids]))
    helper = "@jitkit_fail_assertion"
    f.module.globals[helper] = f"declare void {helper}(ptr, ptr, ...)"

    def require(holds: Value) -> None:
        with f.when(f.compare("ne", lane_set(f, holds), -1)):
            f.do(f"call void (ptr, ptr, ...) {helper}({arguments})")
            cx.leave()

    tile, shape = cx[condition], condition.type.shape
    whole = Analysis(Point(f, ix.lane_bits(ix.width_of(shape))))
    with f.when(negate(f, whole.all_true(tile, whole.point.index) or FALSE)):
        if (found := survey(shape, tile)) and found.divides:
            with each_run(f, shape) as run:
                run.stride(tile)
                require(run.finish(tile)[0])
        else:
            with sweep(f, shape, cx.lane_width) as point:
                require(point.vector(tile))


RULES: dict[str, Rule] = {"tt.print": _print, "tt.assert": _assert}
