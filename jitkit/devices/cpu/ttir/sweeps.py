"""The loops that evaluate whole tiles into memory."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from jitkit.devices.cpu.emit import I64, Function, Value, constant
from jitkit.devices.cpu.ttir import index as ix
from jitkit.devices.cpu.ttir.build import repeat, shuffle
from jitkit.devices.cpu.ttir.index import Shape
from jitkit.devices.cpu.ttir.lazy_loads import LazyLoad
from jitkit.devices.cpu.ttir.tiles import Point, Tile, sweep
from jitkit.devices.cpu.ttir.workspace import Buffer, SplitBuffer, size_of


@contextmanager
def along_row(
    f: Function, tiles: Sequence[Tile], width: int, lane_width: int, count: Value | None = None
) -> Iterator[tuple[Point, Value]]:
    """Loops over the vectors of a row, or over the first `count` and at least one.

    An outer loop stops wherever a split row that the tiles read changes from its first part to its
    second, so that the inner loop need not choose between them. It yields the vector's number too.
    """
    vectors = count or constant(I64, 1 << width - lane_width)

    def at(number: Value) -> Point:
        return Point(f, ix.lane_bits(lane_width) + ix.counter_bits(number, width - lane_width))

    rows = {
        row: row.buffer(f) if isinstance(row, LazyLoad) else row
        for row in dict.fromkeys(row for tile in tiles for row in tile.split_rows)
        if size_of(row.type) << lane_width <= SplitBuffer.GRANULE
    }
    if not rows:
        with repeat(f, count or 1 << width - lane_width) as number:
            yield at(number), number
        return
    position, segment, after = f.variable(I64), f.fresh("segment"), f.fresh("after")
    f.store(constant(I64, 0), position)
    f.jump(segment)
    f.start(segment)
    first, end = f.load(I64, position), vectors
    parts: dict[Tile, Tile] = {}
    for row, split in rows.items():
        assert isinstance(split, SplitBuffer)
        head = f.binary("udiv", split.head, size_of(row.type) << lane_width)
        in_head = f.compare("ult", first, head)
        end = f.intrinsic("umin", end, f.select(in_head, head, vectors))
        parts[row] = Buffer(
            row.type, f.select(in_head, split.address, split.rest.address), split.steps
        )
    with repeat(f, end, first) as number:
        point = at(number)
        point.parts = parts
        yield point, number
    f.store(end, position)
    f.branch(f.compare("ult", end, vectors), segment, after)
    f.start(after)


def fill(
    f: Function, targets: Sequence[Buffer], tiles: Sequence[Tile], shape: Shape, lane_width: int
) -> None:
    """Evaluates each tile into its target, in one loop. A vector of each is read before any is
    written.
    """
    width = ix.width_of(shape)
    lane_width = min(lane_width, width, *(target.adjacent_bits for target in targets))
    across = tiles[0].contiguous_bit
    block_width = min(
        lane_width, across, width - across, 4 if tiles[0].is_short and not tiles[0].cost else 3
    )
    if block_width >= 2 and len(tiles) == 1:
        _fill_transposed(f, targets[0], tiles[0], shape, block_width)
    elif any(tile.split_rows for tile in tiles):
        with along_row(f, tiles, width, lane_width) as (point, _):
            write_all(point, targets, tiles)
    else:
        with sweep(f, shape, lane_width) as point:
            write_all(point, targets, tiles)


def write_all(point: Point, targets: Sequence[Buffer], tiles: Sequence[Tile]) -> None:
    point.prefetches = True
    values = [point.vector(tile) for tile in tiles]
    for target, value in zip(targets, values, strict=True):
        if target.forecast:
            target.forecast.prefetch(point, point.index)
        part = point.parts.get(target)
        (part if isinstance(part, Buffer) else target).write(point.f, point.index, value)


def _fill_transposed(f: Function, target: Buffer, tile: Tile, shape: Shape, width: int) -> None:
    """Reads square blocks along the tile's contiguous axis, and transposes them in registers."""
    across, lanes = tile.contiguous_bit, ix.lane_bits(width)
    with (
        ix.loops(f, (), range(width, across)) as low,
        ix.loops(f, shape, range(across + width, ix.width_of(shape))) as high,
    ):
        numbers = [ix.fixed_bits(number, width) for number in range(1 << width)]
        rows = [Point(f, number + low + lanes + high).vector(tile) for number in numbers]
        for number, column in zip(numbers, _transpose(f, rows), strict=True):
            target.write(f, lanes + low + number + high, column)


def _transpose(f: Function, rows: list[Value]) -> list[Value]:
    """Transposes a square block.

    Each round swaps one bit of the row number with the same bit of the lane number.
    """
    count = len(rows)
    for bit in ix.dense_steps(ix.log2(count)):
        rows = [
            shuffle(
                f,
                rows[row & ~bit],
                [(lane & ~bit | row & bit) + count * bool(lane & bit) for lane in range(count)],
                rows[row | bit],
            )
            for row in range(count)
        ]
    return rows
