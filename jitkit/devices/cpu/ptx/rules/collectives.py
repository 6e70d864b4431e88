"""Lowers barriers and warp collectives: shuffles, votes, matches and reductions."""

from collections.abc import Sequence

from jitkit.devices.cpu.emit import I1, I32, I64, PTR, Value, constant, vector
from jitkit.devices.cpu.ptx import lanes
from jitkit.devices.cpu.ptx.rules.table import BITS, Op, Result, effect
from jitkit.devices.cpu.ptx.shapes import EXACT, UNIFORM, VARYING, Shape, signed
from jitkit.devices.cpu.ptx.syntax import WARP
from jitkit.devices.cpu.ptx.values import WarpValue
from jitkit.devices.cpu.ptx.warp import Frame
from jitkit.model import cpu_abi


def _uniform(operands: Sequence[Shape]) -> Shape:
    return UNIFORM


def _like_members(operands: Sequence[Shape]) -> Shape:
    """The result is uniform if all lanes pass the same member mask."""
    return UNIFORM if operands[-1].is_uniform else VARYING


def _time_slice_field(op: Op, offset: int) -> Value:
    return op.fn.load(I32, op.fn.offset(op.warp.context.workspace, offset))


def _contributions(op: Op, type: str) -> tuple[Value, Value]:
    """Returns each lane's first operand, and the mask of the lanes that have reached the
    collective.
    """
    fn, warp = op.fn, op.warp
    if not warp.synced_by_scheduler:
        return op.get(0, type), warp.mask
    contributions = fn.load(
        PTR, fn.offset(warp.context.workspace, cpu_abi.TIME_SLICE.offsets["operands"])
    )
    values = lanes.resize(fn, fn.load(I64.times(WARP), contributions), lanes.llvm_type(type).bits)
    return values, present_lanes(op)


def present_lanes(op: Op) -> Value:
    return (
        _time_slice_field(op, cpu_abi.TIME_SLICE.offsets["peers"])
        if op.warp.synced_by_scheduler
        else op.warp.mask
    )


def _members(op: Op, present: Value) -> Value:
    """Returns the mask of the participating lanes: a scalar if it is uniform, and otherwise a
    vector.
    """
    named = op.compact(-1, "b32")
    return op.fn.binary("and", named, lanes.spread(op.fn, present) if named.type.lanes else present)


def _like(op: Op, value: Value, template: Value) -> Value:
    return lanes.spread(op.fn, value) if template.type.lanes else value


@effect("bar barrier", "", "cta sync arrive aligned")
@effect("barrier", "", "cluster arrive wait aligned release acquire relaxed")
@effect("bar", "", "warp sync")
def _barrier(op: Op) -> Result:
    """Emits nothing, since the lanes were already suspended on entry to this block."""
    return None


@effect("bar barrier", "u32 pred", "cta red popc and or aligned", _uniform)
def _barrier_vote(op: Op) -> Result:
    votes = _time_slice_field(op, cpu_abi.TIME_SLICE.offsets["votes"])
    if op.has("popc"):
        return votes
    if op.has("or"):
        return op.fn.compare("ne", votes, 0)
    return op.fn.compare("eq", votes, _time_slice_field(op, cpu_abi.TIME_SLICE.offsets["voters"]))


@effect("activemask", "b32", "", _uniform)
def _active_mask(op: Op) -> Result:
    return op.warp.mask


def _linear(operands: Sequence[Shape]) -> Shape:
    stride = signed(operands[1].low[0], EXACT)
    return Shape(1, tuple(stride * lane for lane in range(WARP)))


@effect("%extrapolate", BITS, "", _linear)
def _extrapolate(op: Op) -> Result:
    """A pseudo-instruction for `regrouping`.

    It gives the affine value that has the given stride and equals the operand in the first active
    lane.
    """
    fn = op.fn
    lane = lanes.resize(fn, lanes.first_lane(fn, op.warp.mask), op.bits)
    start = fn.binary("sub", op.first_active(0, op.type), fn.binary("mul", lane, op.compact(1)))
    return WarpValue(_linear([operand.shape for operand in op.operands]), [start])


@effect("%decline")
def _decline(op: Op) -> Result:
    """A pseudo-instruction for `fusion`. It says that the warps have yet to start."""
    assert op.warp.frame
    op.fn.store(constant(I32, 0), op.fn.offset(op.warp.frame.pointer, Frame.POINT_OFFSET))
    return None


@effect("vote", "pred b32", "sync all any uni ballot", _like_members)
def _vote(op: Op) -> Result:
    fn = op.fn
    if not op.has("sync"):
        raise ValueError("sm_70 and later have only vote.sync")
    flags, present = _contributions(op, "pred")
    members = _members(op, present)
    ballot = fn.binary("and", members, _like(op, lanes.to_mask(fn, flags), members))
    if op.has("ballot"):
        return ballot
    if op.has("any"):
        return fn.compare("ne", ballot, 0)
    everyone = fn.compare("eq", ballot, members)
    return everyone if op.has("all") else fn.binary("or", everyone, fn.compare("eq", ballot, 0))


def _known_source(op: Op, lane: int, distance: int, control: int) -> int | None:
    """Computes `shuffle_sources` for one lane at compile time, so that LLVM gets a single shuffle
    instead of 32 moves.
    """
    distance, segment = distance & 31, control >> 8 & 31
    bound = lane & segment | control & 31 & ~segment
    if op.has("up"):
        return lane - distance if lane - distance >= bound else None
    others = {"down": lane + distance, "bfly": lane ^ distance}
    source = others.get(str(op.choice(*others)), lane & segment | distance & ~segment)
    return source if source <= bound else None


def shuffle_sources(op: Op) -> tuple[Value, Value]:
    """Returns the lane that each lane reads from, and whether that source is in its segment."""
    fn, lane = op.fn, lanes.INDICES
    distance, control = fn.binary("and", op.get(1), 31), op.get(2)
    segment = fn.binary("and", fn.binary("lshr", control, 8), 31)
    within = fn.binary("xor", segment, 31)
    first = fn.binary("and", lane, segment)
    bound = fn.binary("or", first, fn.binary("and", control, within))
    if op.has("idx"):
        source = fn.binary("or", first, fn.binary("and", distance, within))
    else:
        source = fn.binary(
            "sub" if op.has("up") else "add" if op.has("down") else "xor", lane, distance
        )
    is_valid = fn.compare("sge" if op.has("up") else "sle", source, bound)
    return fn.select(is_valid, source, lane), is_valid


def _broadcast_shape(operands: Sequence[Shape]) -> Shape:
    """The result is uniform if the whole warp reads one lane.

    Kernels get their warp's number that way, so that the compiler knows branches on it are uniform.
    """
    is_whole_warp = operands[2].constant == WARP - 1 and operands[-1].is_uniform
    return UNIFORM if is_whole_warp and operands[1].is_uniform else VARYING


@effect("shfl", "b32", "sync idx", _broadcast_shape)
def _broadcast(op: Op) -> Result:
    fn, shape = op.fn, _broadcast_shape([operand.shape for operand in op.operands])
    if shape.is_varying or op.warp.synced_by_scheduler or not op.has("sync"):
        return _shuffle(op)
    source = fn.binary("and", op.compact(1), WARP - 1)
    value = op.compact(0)
    value = lanes.extract(fn, value, lanes.freeze(fn, source)) if value.type.lanes else value
    is_present = fn.cast("trunc", fn.binary("lshr", op.warp.mask, source), I1)
    return [fn.select(is_present, value, 0), constant(I1, True)]


@effect("elect", "", "sync")
def _elect(op: Op) -> Result:
    """Elects the lowest lane, since PTX promises only that the choice is always the same."""
    fn, members = op.fn, _members(op, present_lanes(op))
    leader = lanes.spread(fn, fn.intrinsic("cttz", members, constant(I1, False)))
    return [leader, fn.compare("eq", leader, lanes.INDICES)]


@effect("shfl", "b32", "sync up down bfly")
def _shuffle(op: Op) -> Result:
    """Lowers `shfl`. Reading from an inactive lane is undefined in PTX, and gives zero here."""
    fn = op.fn
    if not op.has("sync"):
        raise ValueError("sm_70 and later have only shfl.sync")
    values, present = _contributions(op, "b32")
    if present != lanes.FULL:
        values = fn.select(lanes.to_flags(fn, present), values, 0)
    distances, controls = (operand.shape for operand in op.operands[1:3])
    if distances.known == controls.known == EXACT:
        picks = zip(range(WARP), distances.low, controls.low, strict=True)
        known = [_known_source(op, *pick) for pick in picks]
        fixed = [lane if source is None else source for lane, source in enumerate(known)]
        return [lanes.shuffle(fn, [values], fixed), vector(I1, [x is not None for x in known])]
    sources, is_valid = shuffle_sources(op)
    contributed, wanted = lanes.Array.of(fn, values), lanes.Array.of(fn, lanes.freeze(fn, sources))
    taken = lanes.Array(fn, I32)
    with fn.loop(constant(I32, 0), WARP) as index:
        taken[index] = contributed[fn.binary("and", wanted[index], WARP - 1)]
    return [taken.vector(), is_valid]


@effect("match", "b32 b64", "sync any all")
def _match(op: Op) -> Result:
    fn = op.fn
    values, present = _contributions(op, op.type)
    members = lanes.spread(fn, _members(op, present))
    contributed, equals = lanes.Array.of(fn, values), lanes.Array(fn, I32)
    with lanes.each(fn, op.warp.mask) as lane:
        equals[lane] = lanes.to_mask(
            fn, fn.compare("eq", values, lanes.spread(fn, contributed[lane]))
        )
    matching = fn.binary("and", equals.vector(), members)
    if op.has("any"):
        return matching
    everyone = fn.compare("eq", matching, members)
    return [fn.select(everyone, members, 0), everyone]


@effect("redux", "u32 s32 b32", "sync add min max and or xor", _like_members)
def _reduce(op: Op) -> Result:
    fn = op.fn
    values, present = _contributions(op, op.type)
    name = op.choice("add", "and", "or", "xor") or op.by_sign("s", "u") + str(
        op.choice("min", "max")
    )
    neutral = {"and": -1, "umin": -1, "smin": (1 << 31) - 1, "smax": 1 << 31}.get(name, 0)

    def over(mask: Value) -> Value:
        chosen = fn.select(lanes.to_flags(fn, mask), values, neutral)
        return fn.call(I32, f"llvm.vector.reduce.{name}.{chosen.type.suffix}", chosen)

    members = _members(op, present)
    if not members.type.lanes:
        return over(members)
    masks, results = lanes.Array.of(fn, members), lanes.Array(fn, I32)
    with lanes.each(fn, op.warp.mask) as lane:
        results[lane] = over(masks[lane])
    return results.vector()
