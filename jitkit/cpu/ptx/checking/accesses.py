"""Puts a check before each access to memory, and notes those by which threads synchronise."""

from jitkit.cpu import checks
from jitkit.cpu.checks import Flag, Order, Runtime
from jitkit.cpu.ptx import waits
from jitkit.cpu.ptx.checking.edits import Code, Edits, negated
from jitkit.cpu.ptx.checking.origins import Origins
from jitkit.cpu.ptx.checking.speculation import Speculation
from jitkit.cpu.ptx.checking.wraps import Wraps
from jitkit.cpu.ptx.rules import matrices
from jitkit.cpu.ptx.syntax import (
    Address,
    Immediate,
    Instruction,
    Name,
    Operand,
    Register,
    Variable,
    bits_of,
    callee,
)

WIDEST_GRAIN = 4
_SPACES = ("global", "shared", "local", "const", "param")
_STRONG = ("volatile", "relaxed", "acquire", "release", "mmio", "cv")
_UPDATES = Flag.READS | Flag.WRITES | Flag.STRONG
_ROW_BYTES = 16  # of ldmatrix, and the alignment of a row for wmma


class Accesses:
    def __init__(self, edits: Edits, origins: Origins, wraps: Wraps, runtime: Runtime) -> None:
        self._edits, self._origins, self._wraps, self._runtime = edits, origins, wraps, runtime
        self._speculation = Speculation(edits)
        self.grain = WIDEST_GRAIN
        """The fewest bytes that are accessed at once in what may be shared memory."""

    def add(self, item: Instruction) -> None:
        opcode, name = item.opcode, item.opcode.name
        if name in ("membar", "fence"):
            # A fence alone orders nothing between two threads, but a plain store may be the flag.
            if not opcode.has("cta"):
                self._order(self._edits.before(item), Order.RELEASE | Order.ACQUIRE, "other blocks")
        elif callee(item) in ("malloc", "free"):
            self._order(self._edits.before(item), Order.RELEASE, "other blocks")
            self._order(self._edits.after(item), Order.ACQUIRE, "other blocks")
        elif not (item.inputs and isinstance(item.inputs[0], Address)):
            return
        elif name in ("ld", "ldu"):
            self._load(item)
        elif name == "st":
            self._store(item)
        elif name in ("atom", "red"):
            self._atomic(item)
        elif name == "mbarrier" or opcode.has("mbarrier"):
            self._mbarrier(item)
        elif name == "cp":
            self._copy(item)
        elif name in ("wmma", "ldmatrix"):
            self._matrix(item)

    def _check(
        self,
        item: Instruction,
        flags: Flag,
        width: int,
        *values: Operand,
        operand: int = 0,
        space: str | None = None,
        plus: Operand | None = None,
        at: Instruction | None = None,
        guard: Operand | None = None,
        **details: int,
    ) -> None:
        """`plus` is added to the operand's address. The check comes before `at`, or `item`."""
        code, address = self._edits.before(at or item), item.inputs[operand]
        if not isinstance(address, Address):
            raise item.unsupported("it needs an address in brackets")
        space = space or _space(item)
        if space in ("shared", None):
            self.grain = min(self.grain, details.get("element", width))
        base, origin = address.base, self._origins.origin_of(address)
        if isinstance(base, Register) and base.bits == 32:
            base = code.value("%widen.s32", base)
        elif origin == checks.NO_ORIGIN and space == "local":  # which may be no host address
            return
        if origin != checks.NO_ORIGIN:
            base = code.value("add.s64", base, self._origins.addend(address))
        base = code.value("add.s64", base, plus) if plus else base
        flags |= Flag.IN_SHARED if space == "shared" else 0
        site = Immediate(self._runtime.site(item.place, flags, origin, width, **details))
        text = ".".join(
            ["%check", *["local"] * (space == "local"), *item.opcode.types[-1:] * bool(values)]
        )
        wrapped = self._wraps.wrapped_lanes(address)
        code.do(text, Address(base, address.offset), wrapped, site, *values, guard=guard)

    def _order(self, code: Code, order: Order, space: str | None) -> None:
        """A block's own memory orders nothing between blocks."""
        if space != "local":
            order |= 0 if space == "other blocks" else Order.WITHIN_BLOCK
            order |= 0 if space == "shared" else Order.ACROSS_BLOCKS
            code.do("%order", Immediate(order))

    def _load(self, item: Instruction) -> None:
        if _space(item) == "param" and not item.reads:
            return
        is_strong, element = item.opcode.has(*_STRONG), _element(item)
        flags, width = Flag.READS | (Flag.STRONG * is_strong), element * len(item.outputs)
        used = 0
        for part, output in enumerate(item.outputs):
            choices = [] if is_strong else self._speculation.choices(item, output)
            used |= (self._edits.is_used(output) and not choices) << part
            for user, condition in choices:
                self._check(
                    item, flags, width, at=user, guard=condition, element=element, used=1 << part
                )
        self._check(item, flags, width, element=element, used=used)
        if waits.is_poll(item.opcode):
            self._order(self._edits.after(item), Order.ACQUIRE, _space(item))

    def _store(self, item: Instruction) -> None:
        is_strong, element, values = item.opcode.has(*_STRONG), _element(item), item.inputs[1:]
        values = values[: 4 if item.opcode.has("v4") else 2 if item.opcode.has("v2") else 1]
        flags, compared = (
            Flag.WRITES | (Flag.STRONG * is_strong),
            values * (_space(item) != "local"),
        )
        self._check(item, flags, element * len(values), *compared, element=element)
        if is_strong:
            self._order(self._edits.before(item), Order.RELEASE, _space(item))

    def _atomic(self, item: Instruction) -> None:
        is_heeded = any(map(self._edits.is_used, item.outputs))
        is_store = item.opcode.has("exch") and not is_heeded
        self._check(item, _UPDATES & ~Flag.READS if is_store else _UPDATES, _element(item))
        self._order(self._edits.before(item), Order.RELEASE, _space(item))
        if is_heeded:
            self._order(self._edits.after(item), Order.ACQUIRE, _space(item))

    def _mbarrier(self, item: Instruction) -> None:
        if item.opcode.has("init", "inval"):
            self._check(item, Flag.WRITES if item.opcode.has("init") else Flag(0), 8)
        elif item.opcode.has("test_wait"):
            self._check(item, Flag.READS | Flag.STRONG, 8)
            self._order(self._edits.after(item), Order.ACQUIRE, "shared")
        else:
            self._check(item, _UPDATES, 8)
            self._order(self._edits.before(item), Order.RELEASE, "shared")

    def _copy(self, item: Instruction) -> None:
        """It counts as done when it is issued. A last operand may say to read fewer bytes."""
        size, *rest = item.inputs[2 : len(item.inputs) - item.opcode.has("L2::cache_hint")]
        if not isinstance(size, Immediate):
            return
        code, width = self._edits.before(item), int(size.value)
        self._check(item, Flag.WRITES, width, space="shared")
        if not rest or (isinstance(rest[0], Register) and rest[0].bits == 1):
            guard = negated(rest[0]) if rest else None
            self._check(item, Flag.READS, width, operand=1, space="global", guard=guard)
            return
        count = code.value("min.u32", rest[0], size, bits=32)
        reads = code.value("setp.ne.u32", count, Immediate(0), bits=1)
        last = code.value("add.s64", code.value("cvt.u64.u32", count), Immediate(-1))
        self._check(item, Flag.READS, 1, operand=1, space="global", guard=reads, alignment=width)
        self._check(item, Flag.READS, 1, operand=1, space="global", guard=reads, plus=last)

    def _matrix(self, item: Instruction) -> None:
        """Each row is checked as one lane's, and the lanes keep step."""
        code, plus = self._edits.before(item), None
        lane = code.value("mov.u32", Name("%laneid"), bits=32)
        rows, width = 8 * len(item.outputs), _ROW_BYTES
        if item.opcode.name == "wmma":
            rows, columns, stride = matrices.tile_in_memory(item)
            bits = bits_of(item.opcode.types[-1])
            in_bits = code.value("mul.lo.u32", stride, Immediate(bits), bits=32)
            in_bytes = code.value("shr.u32", in_bits, Immediate(3), bits=32)
            width, plus = columns * bits // 8, code.value("mul.wide.u32", lane, in_bytes)
        has_row = code.value("setp.lt.u32", lane, Immediate(rows), bits=1)
        flags = Flag.WRITES if item.opcode.has("store") else Flag.READS
        code.do("%in_step")
        alignment = min(width, _ROW_BYTES)
        self._check(item, flags, width, plus=plus, guard=has_row, alignment=alignment, element=4)
        self._edits.after(item).do("%in_step")


def _space(item: Instruction) -> str | None:
    address = item.inputs[0]
    base = address.base if isinstance(address, Address) else None
    return item.opcode.choice(*_SPACES) or (base.space if isinstance(base, Variable) else None)


def _element(item: Instruction) -> int:
    return bits_of(item.opcode.types[-1]) // 8
