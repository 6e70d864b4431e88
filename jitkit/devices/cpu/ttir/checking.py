"""The sanitizer's rules, which replace the ordinary rules for ops that make or use pointers.

A pointer carries the tag of the argument that it came from. The tag is removed where the pointer is
dereferenced or becomes an integer, so the kernel never sees it.
"""

from collections.abc import Callable, Mapping
from functools import partial

from jitkit.devices.cpu import checks
from jitkit.devices.cpu.checks import Runtime, Site
from jitkit.devices.cpu.emit import I1, I32, I64, PTR, Function, Module, Type, Value
from jitkit.devices.cpu.ttir import exact
from jitkit.devices.cpu.ttir import index as ix
from jitkit.devices.cpu.ttir.access import Access
from jitkit.devices.cpu.ttir.build import FALSE, all_of, lane_set, negate, spread
from jitkit.devices.cpu.ttir.dtypes import llvm_type
from jitkit.devices.cpu.ttir.lowering import Lowering, Results, Rule
from jitkit.devices.cpu.ttir.rules.arithmetic import aligned_operands, choose, combine
from jitkit.devices.cpu.ttir.rules.conversions import cast
from jitkit.devices.cpu.ttir.tiles import Point, Tile, Uniform, filled, permute, sweep, view
from jitkit.devices.cpu.ttir.vector_access import vector_start
from jitkit.devices.cpu.ttir.workspace import SCRATCH_BYTES, size_of
from jitkit.model import cpu_abi, mlir
from jitkit.model.cpu_abi import Flag, Order

_ATOMIC = Flag.READS | Flag.WRITES | Flag.STRONG
# For each op, the kind of access and the position of its mask operand.
_ACCESSES = {
    "tt.load": (Flag.READS, 1),
    "tt.atomic_load": (Flag.READS | Flag.STRONG, 1),
    "tt.atomic_poll": (Flag.READS | Flag.STRONG, None),
    "tt.atomic_store": (Flag.WRITES | Flag.STRONG, 2),
    "tt.atomic_rmw": (_ATOMIC, 2),
    "tt.atomic_cas": (_ATOMIC, None),
}
_ASSEMBLY = "tt.elementwise_inline_asm"
_OBSERVERS = ("tt.ptr_to_int", "tt.print", "tt.extern_elementwise")
_KEEP_ORIGIN = (
    *("tt.addptr", "tt.bitcast", "tt.splat", "tt.broadcast"),
    *("tt.expand_dims", "tt.reshape", "tt.trans"),
)


class Checks:
    def __init__(self, source: mlir.Module, module: Module, *, tolerant: bool) -> None:
        """If `tolerant`, the elements that the sanitizer refuses are left out of an access."""
        self.runtime, self._is_tolerant = Runtime(module), tolerant
        self._origins = {value: at for at, value in enumerate(source.kernel.body.arguments)}
        """The origins known at compile time.

        They name the argument even if an offset corrupts the tag.
        """
        for function in source.functions.values():
            exact.add_exact_offsets(function)
        for op in source.kernel.walk():
            if op.name in _KEEP_ORIGIN and op.operands[0] in self._origins:
                self._origins[op.result] = self._origins[op.operands[0]]
            elif op.name == "tt.int_to_ptr":
                self._origins[op.result] = cpu_abi.NO_ORIGIN
            elif op.name == "scf.for":
                self._follow_loop(op)

    def _follow_loop(self, loop: mlir.Op) -> None:
        columns = loop.operands[3:], loop.body.arguments[1:], loop.body.ops[-1].operands
        for initial, carried, following in zip(*columns, strict=True):
            while following.producer and following.producer.name in _KEEP_ORIGIN:
                following = following.producer.operands[0]
            if following is carried and initial in self._origins:
                self._origins[carried] = self._origins[initial]

    def rules(self, plain: Mapping[str, Rule]) -> dict[str, Rule]:
        return {
            **plain,
            **{name: partial(_without_tags, plain[name]) for name in _OBSERVERS},
            **{name: partial(self._access, plain[name]) for name in _ACCESSES},
            **{name: partial(self._barrier, plain[name]) for name in plain if "barrier" in name},
            _ASSEMBLY: partial(self._assembly, plain[_ASSEMBLY]),
            "tt.store": self._store,
            "tt.assert": self._assert,
            "tt.addptr": partial(_add_pointer, plain["tt.addptr"]),
            exact.UNSIGNED: _unsigned,
        }

    def start_kernel(self, entry: Function) -> None:
        """Emits the entry's first call to the sanitizer.

        The program must have been lowered already.
        """
        self.runtime.start(entry, 0, checks.NULL, 0, 0)

    def start_program(self, cx: Lowering, arguments: list[Tile]) -> list[Tile]:
        self.runtime.call(cx.f, "block", cx.launch, *cx.program_ids)
        pairs = zip(cx.module.kernel.body.arguments, arguments, strict=True)
        return [
            combine(cx, "add", tile, checks.tag(origin)) if value.type.is_pointer else tile
            for origin, (value, tile) in enumerate(pairs)
        ]

    def _checked(self, cx: Lowering, op: mlir.Op, flags: Flag, mask: int | None) -> "_Checked":
        pointers = op.operands[0]
        origin = self._origins.get(pointers, cpu_abi.ANY_ORIGIN)
        size = size_of(llvm_type(pointers.type.pointee))
        flags |= Flag.SKIPPABLE * (self._is_tolerant or op.name == "tt.store")
        site = self.runtime.site(Site(cx.module.source_line(op), flags, origin, size))
        return _Checked(cx, pointers, cx.optional(op, mask) if mask else None, self.runtime, site)

    def _order(self, cx: Lowering, order: Order) -> None:
        self.runtime.call(cx.f, "order", cx.launch, 0, order | Order.ACROSS_BLOCKS)

    def _access(self, rule: Rule, cx: Lowering, op: mlir.Op) -> Results:
        flags, mask = _ACCESSES[op.name]
        access = self._checked(cx, op, flags, mask)
        pointers = {}
        if self._is_tolerant:
            pointers[op.operands[0]] = access.check_and_redirect(writes=Flag.WRITES in flags)
        elif Flag.WRITES in flags:
            access.check_lanes()
        else:
            access.check_read()
        if Flag.WRITES in flags:
            self._order(cx, Order.RELEASE)
        with cx.substituting({value: _untagged(cx, value) for value in op.operands} | pointers):
            results = rule(cx, op)
        is_result_used = op.name != "tt.atomic_rmw" or op.result.users
        if (Flag.READS | Flag.STRONG in flags and is_result_used) or op.flag("isVolatile"):
            self._order(cx, Order.ACQUIRE)
        return results

    def _store(self, cx: Lowering, op: mlir.Op) -> None:
        access = self._checked(cx, op, Flag.WRITES, 2)
        value = cast(cx, "zext", _untagged(cx, op.operands[1]), access.type)
        value = cx.row_major(permute(value, access.order), access.shape)
        cx.before_write()
        access.check_lanes(value)

    def _assert(self, cx: Lowering, op: mlir.Op) -> None:
        f, (condition,) = cx.f, op.operands
        site, message = self.runtime.site(Site(cx.module.source_line(op))), op.text("message")
        with sweep(f, condition.type.shape, cx.lane_width) as point:
            holds = lane_set(f, point.vector(cx[condition]))
            with f.when(f.compare("ne", holds, -1)):
                self.runtime.require(
                    f, "assertion", cx.launch, site, 0, 1, f.module.string(message)
                )

    def _barrier(self, rule: Rule, cx: Lowering, op: mlir.Op) -> Results:
        """Treats a barrier as a release, since a later plain store may signal another program."""
        self._order(cx, Order.RELEASE)
        return rule(cx, op)

    def _assembly(self, rule: Rule, cx: Lowering, op: mlir.Op) -> Results:
        """Lowers inline assembly.

        Its accesses are not checked, and unless it is pure it may synchronise.
        """
        if op.flag("pure"):
            return _without_tags(rule, cx, op)
        self._order(cx, Order.RELEASE)
        results = _without_tags(rule, cx, op)
        self._order(cx, Order.ACQUIRE)
        return results


class _Checked(Access):
    def __init__(
        self, cx: Lowering, pointers: mlir.Value, mask: Tile | None, runtime: Runtime, site: int
    ) -> None:
        super().__init__(cx, pointers, mask)
        self.runtime, self.site = runtime, site

    def check_read(self) -> None:
        """Checks a load.

        If the whole tile lies inside its tensor, one range check is enough, whatever the mask.
        """
        f, size, is_inside = self.f, size_of(self.type), FALSE
        if form := self._form():
            low, high, guard = form.bounds(f)
            bits = form.base
            for term in form.terms:
                bits = f.binary("or", bits, term.stride)
            is_aligned = f.compare("eq", f.binary("and", bits, size - 1), 0)
            last = f.binary("add", high, size - 1)
            is_readable = self.runtime.query(f, "is_readable", self.cx.launch, self.site, low, last)
            is_inside = all_of(f, guard, is_aligned, is_readable)
        with f.when(negate(f, is_inside)):
            self.check_lanes()

    def check_and_redirect(self, *, writes: bool) -> Tile:
        """Checks each element, and returns plain addresses. Refused ones point to a spare word."""
        f, safe = self.f, self.cx.allocate(I64, self.shape)
        name = "@checked.sink" if writes else "@checked.zero"
        f.module.globals[name] = f"{name} = private global i64 0, align 8"
        spare = f.cast("ptrtoint", Value(PTR, name), I64)

        def redirect(point: Point, wanted: Value) -> None:
            refused = self.runtime.refused(f, self.cx.launch, wanted)
            flags = f.cast("trunc", refused, Type(f"i{point.lanes or 1}"))
            if point.lanes:
                flags = f.value(
                    I1.times(point.lanes), f"bitcast {flags} to {I1.times(point.lanes)}"
                )
            plain = checks.untag(f, point.vector(self.pointers))
            safe.write(f, point.index, f.select(flags, spread(f, spare, point.lanes), plain))

        self.check_lanes(then=redirect)
        if not self.shape:
            return Uniform(self.cx.first_element(safe))
        return view(safe, self.order, len(self.order))

    def check_lanes(
        self, value: Tile | None = None, then: Callable[[Point, Value], None] | None = None
    ) -> None:
        """Checks each unmasked element. If `value` is given, the sanitizer also stores it."""
        f, addresses = self.f, self.cx.workspace.base
        values = f.offset(addresses, SCRATCH_BYTES // 2) if value else checks.NULL
        with sweep(f, self.shape, ix.log2(cpu_abi.LANES)) as point:
            wanted = f.cast("zext", lane_set(f, point.vector(self.mask)), I32)
            with f.when(f.compare("ne", wanted, 0)):
                f.store(point.vector(self.pointers), addresses)
                if value:
                    f.store(point.vector(value), values)
                details = self.site, 0, wanted, self._pattern(point), addresses, values
                self.runtime.require(f, "access", self.cx.launch, *details)
                if then:
                    then(point, wanted)

    def _pattern(self, point: Point) -> Value:
        size = size_of(self.type)
        adjacent = self.runtime.pattern(1, range(0, size * max(point.lanes, 1), size))
        if not point.lanes:
            return adjacent
        start = vector_start(point, self.pointers, [size], size)
        return self.f.select(start.is_even, adjacent, checks.NULL) if start else checks.NULL


def _untagged(cx: Lowering, value: mlir.Value) -> Tile:
    if not value.type.is_pointer:
        return cx[value]
    return cx.map("untag", I64, checks.untag, cx[value], cost=0)


def _without_tags(rule: Rule, cx: Lowering, op: mlir.Op) -> Results:
    with cx.substituting({value: _untagged(cx, value) for value in op.operands}):
        return rule(cx, op)


def _add_pointer(rule: Rule, cx: Lowering, op: mlir.Op) -> Results:
    if len(op.operands) == 2:
        return rule(cx, op)

    def mark(f: Function, address: Value, offset: Value, true_offset: Value) -> Value:
        marked = f.binary("or", address, cpu_abi.WRAPPED)
        return f.select(f.compare("eq", offset, true_offset), address, marked)

    pointer, count, true_count = aligned_operands(cx, op, 0)
    count = cast(cx, "sext", count, I64)
    size = size_of(llvm_type(op.result.type.pointee))
    moved = combine(cx, "add", pointer, combine(cx, "mul", count, size))
    return cx.map("same_if_equal", I64, mark, moved, count, true_count, cost=0)


def _unsigned(cx: Lowering, op: mlir.Op) -> Tile:
    """Returns the exact value of a zero-extended index.

    An operand with its top bit set may have been meant as negative or as large, so neither counts
    as an overflow.
    """
    extended, true_value = cx.operands(op)
    shifted, limit = combine(cx, "add", true_value, 1 << 32), filled(I64, 1 << 33)
    fits = cx.map("ult", I1, lambda f, a, b: f.compare("ult", a, b), shifted, limit, cost=0)
    return choose(cx, fits, extended, true_value)
