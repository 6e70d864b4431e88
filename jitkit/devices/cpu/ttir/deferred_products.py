"""Adds several iterations' products to a loop's accumulator at once.

Blocks that suit a GPU are short along k, so that loading and storing C would take a fifth of the
time. The factors are packed as they come, and the order of the additions does not change.
"""

from dataclasses import replace

from jitkit.devices.cpu.emit import I64, Value, constant
from jitkit.devices.cpu.ttir import index as ix
from jitkit.devices.cpu.ttir.forecasts import Forecast
from jitkit.devices.cpu.ttir.lowering import Lowering
from jitkit.devices.cpu.ttir.packing import Packer
from jitkit.devices.cpu.ttir.products import Operands, Product
from jitkit.devices.cpu.ttir.tiles import Tile
from jitkit.devices.cpu.ttir.workspace import Buffer, Local, size_of
from jitkit.model import mlir

DEPTH = 128
"""The words along k to gather. A panel of B is then at most 32 KiB, and stays in the L1 cache."""


def accumulating_dot(loop: mlir.Op, position: int) -> mlir.Op | None:
    """Returns the dot that adds to a carried tile, if nothing else in the loop sees that tile."""
    carried, end = loop.body.arguments[1 + position], loop.body.ops[-1]
    dot = end.operands[position].producer
    if not dot or dot.name != "tt.dot" or dot.block is not loop.body or len(carried.type.shape) > 2:
        return None
    is_private = carried.users == [dot] and dot.result.users == [end]
    return dot if is_private and dot.operands[2] is carried else None


class DeferredProduct:
    def __init__(self, cx: Lowering, product: Product, total: Local) -> None:
        """Call this before the loop."""
        m, n, k, terms = product.m, product.n, product.k, DEPTH // product.k
        self.cx, self.product, self.total = cx, replace(product, most_terms=terms), total
        self._a = cx.allocate(product.word, (terms, m, k))
        self._b = cx.allocate(product.word, (terms, k, n))
        self._spare, self._count = cx.allocate(product.type, (n,)), cx.f.variable(I64)
        self.packer = Packer(cx.f, product.multiplier, product.lanes)
        self._forecasts: list[Forecast] = []
        cx.f.store(constant(I64, 0), self._count)

    def add(self, a: Tile, b: Tile, forecasts: list[Forecast]) -> None:
        cx, f, product = self.cx, self.cx.f, self.product
        m, n, k, count = product.m, product.n, product.k, f.load(I64, self._count)
        a_steps = ix.dense_steps(ix.log2(m * k), size_of(product.word))
        for tile, buffer, shape, steps in (
            (a, self._a, (m, k), a_steps),
            (b, self._b, (k, n), product.packed_steps(1)),
        ):
            place = f.offset(buffer.address, f.binary("mul", count, shape[0] * shape[1]), tile.type)
            cx.fill(Buffer(tile.type, place, steps), tile, shape)
        count, self._forecasts = f.binary("add", count, 1), forecasts
        f.store(f.binary("urem", count, product.most_terms), self._count)
        with f.when(f.compare("eq", count, product.most_terms)):
            self._multiply(count, forecasts)

    def finish(self) -> None:
        """Adds the products that are left. Call this after the loop."""
        f, zero = self.cx.f, constant(I64, 0)
        count = f.load(I64, self._count)
        # Forecasts of the same shapes let both calls share one function.
        idle = [Forecast(self._spare.address, zero, zero, *each[3:]) for each in self._forecasts]
        with f.when(f.compare("ne", count, 0)):
            self._multiply(count, idle)

    def _multiply(self, count: Value, forecasts: list[Forecast]) -> None:
        a, b, stride = self._a.address, self._b.address, self.product.k * size_of(self._a.type)
        operands = Operands(
            self.total.address,
            a,
            constant(I64, stride),
            b,
            count,
            self._spare.address,
            self.packer.take_safety(),
        )
        self.product.call(self.cx.f, operands, forecasts)
