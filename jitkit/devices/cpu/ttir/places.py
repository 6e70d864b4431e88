"""The addresses that a load or store touches."""

from jitkit.devices.cpu.emit import I1, VOID, Module, Type
from jitkit.devices.cpu.ttir import index as ix
from jitkit.devices.cpu.ttir.affine import Analysis
from jitkit.devices.cpu.ttir.dtypes import llvm_type
from jitkit.devices.cpu.ttir.index import Shape
from jitkit.devices.cpu.ttir.lowering import Lowering
from jitkit.devices.cpu.ttir.tiles import Point, Tile, filled, permute
from jitkit.devices.cpu.ttir.workspace import in_memory, size_of
from jitkit.model import mlir


class Places:
    """The pointers and mask of a load or store, transposed to put the contiguous axis last."""

    def __init__(self, cx: Lowering, pointers: mlir.Value, mask: Tile | None) -> None:
        self.cx, self.f = cx, cx.f
        self.type, shape = in_memory(llvm_type(pointers.type.pointee)), pointers.type.shape
        axes = [axis for axis, extent in enumerate(shape) if extent > 1]
        adjacent = (a for a in reversed(axes) if _is_adjacent(cx[pointers], shape, a, self.type))
        if len(axes) > 1 and (last := next(adjacent, None)) is not None:
            axes = [*(axis for axis in axes if axis != last), last]
        self.shape = tuple(shape[axis] for axis in axes)
        self.order = [bit for axis in reversed(axes) for bit in ix.axis_bits(shape, axis)]
        self.pointers = permute(cx[pointers], self.order)
        self.mask = permute(mask or filled(I1, True), self.order)


def _is_adjacent(pointers: Tile, shape: Shape, axis: int, type: Type) -> bool:
    """Whether the pointers seem contiguous along an axis.

    This only chooses the loop order, so the code that the analysis emits is thrown away.
    """
    bit, width = ix.axis_bits(shape, axis).start, ix.width_of(shape)
    index = ix.fixed_bits(0, bit) + ix.lane_bits(1) + ix.fixed_bits(0, width - bit - 1)
    form = Analysis(Point(Module().function("unused", VOID, []), index)).form(pointers, index)
    return form is not None and form.stride(0) == {None: size_of(type)}
