"""Loads and stores."""

from jitkit import mlir
from jitkit.cpu.ttir.access import Access
from jitkit.cpu.ttir.dtypes import held_as
from jitkit.cpu.ttir.lowering import Lowering, Rule
from jitkit.cpu.ttir.rules.conversions import cast
from jitkit.cpu.ttir.tiles import Tile, filled


def _load(cx: Lowering, op: mlir.Op) -> Tile:
    mask, other = cx.optional(op, 1), cx.optional(op, 2)
    access, is_volatile = Access(cx, op.operands[0], mask), op.flag("isVolatile")
    if is_volatile:
        cx.f.do("fence acquire")
    padding = cast(cx, "zext", other, access.type) if other else filled(access.type, 0)
    tile = access.load(padding, may_borrow=not is_volatile)
    return cast(cx, "trunc", tile, held_as(op.result.type.element))


def _store(cx: Lowering, op: mlir.Op) -> None:
    access = Access(cx, op.operands[0], cx.optional(op, 2))
    access.store(cast(cx, "zext", cx[op.operands[1]], access.type))


RULES: dict[str, Rule] = {"tt.load": _load, "tt.store": _store}
