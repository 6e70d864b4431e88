"""Puts a check before each memory access, and reports the accesses that synchronise threads."""

from collections.abc import Sequence

from jitkit.devices.cpu.checks import Runtime, Site
from jitkit.devices.cpu.ptx import waits
from jitkit.devices.cpu.ptx.checking import asynchrony
from jitkit.devices.cpu.ptx.checking.batches import batches
from jitkit.devices.cpu.ptx.checking.edits import Code, Edits, negated
from jitkit.devices.cpu.ptx.checking.origins import Origins
from jitkit.devices.cpu.ptx.checking.speculative_loads import SpeculativeLoads
from jitkit.devices.cpu.ptx.checking.wraps import Wraps
from jitkit.devices.cpu.ptx.rules import matrices
from jitkit.devices.cpu.ptx.syntax import (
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
from jitkit.model import cpu_abi
from jitkit.model.cpu_abi import Event, Flag, Order

MAX_GRANULARITY = 4
_SPACES = ("global", "shared", "local", "const", "param")
_STRONG = ("volatile", "relaxed", "acquire", "release", "mmio", "cv")
_HINT = "L2::cache_hint"
_UPDATES = Flag.READS | Flag.WRITES | Flag.STRONG
_ROW_BYTES = 16  # The size of a row for ldmatrix, and the alignment of a row for wmma.


class Accesses:
    def __init__(
        self, edits: Edits, origins: Origins, wraps: Wraps, runtime: Runtime, *, tolerant: bool
    ) -> None:
        """If `tolerant`, lanes skip an access that the sanitizer refuses."""
        self._edits, self._origins, self._wraps, self._runtime = edits, origins, wraps, runtime
        self._speculative, self._is_tolerant = SpeculativeLoads(edits), tolerant
        self._batches = batches(edits.body.statements, may_join=not tolerant)
        self.granularity = MAX_GRANULARITY
        """The size in bytes of the narrowest access that may be to shared memory."""

    def add(self, item: Instruction) -> None:
        opcode, name = item.opcode, item.opcode.name
        if name in ("membar", "fence"):
            # A fence alone does not synchronise two threads, but a plain store next to it may be
            # the flag that does.
            if not opcode.has("cta", "proxy", "mbarrier_init"):
                self._order(self._edits.before(item), Order.RELEASE | Order.ACQUIRE, "other blocks")
        elif callee(item) in ("malloc", "free"):
            self._order(self._edits.before(item), Order.RELEASE, "global")
            self._order(self._edits.after(item), Order.ACQUIRE, "global")
        elif not (item.inputs and isinstance(item.inputs[0], Address)):
            return
        elif opcode.has("bulk") or (name != "cp" and opcode.has("async")):
            self._bulk_copy(item)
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
        elif name in ("wmma", "ldmatrix", "stmatrix"):
            self._matrix(item)

    def _check(
        self,
        code: Code,
        address: Operand,
        space: str | None,
        sites: Sequence[Site],
        *values: Operand,
        type: str = "",
        plus: Operand | None = None,
        guard: Operand | None = None,
        of: Instruction | None = None,
    ) -> None:
        """Adds one check to `code`.

        `values` are a store's values, and `plus` is added to the address. The instruction `of` can
        be skipped if the check fails.
        """
        assert isinstance(address, Address)
        if space in ("shared", None) and sites[0].width:
            self.granularity = min(self.granularity, sites[0].element or sites[0].width)
        base, origin = address.base, self._origins.origin_of(address)
        # An interleaved local address is not a host address, so it cannot be checked without an
        # origin.
        if origin == cpu_abi.NO_ORIGIN and space == "local":
            return
        if isinstance(base, Register) and base.bits == 32:
            base = code.value("%widen.s32", base)
        if origin != cpu_abi.NO_ORIGIN:
            base = code.value("add.s64", base, self._origins.addend(address))
        base = code.value("add.s64", base, plus) if plus else base
        skipped = of if self._is_tolerant else None
        flag = Flag.IN_SHARED * (space == "shared") | Flag.SKIPPABLE * bool(skipped)
        site = self._runtime.site(*(s._replace(flags=s.flags | flag, origin=origin) for s in sites))
        text = f"%check.{type}" if values else "%check.local" if space == "local" else "%check"
        operands = (
            Address(base, address.offset),
            self._wraps.wrapped_lanes(address),
            Immediate(site),
        )
        if skipped is None:
            code.do(text, *operands, *values, guard=guard)
            return
        allowed = code.value("mov.pred", Immediate(1), bits=1)
        code.set(allowed, f"{text}.skippable", *operands, *values, guard=guard)
        self._edits.skip_unless(skipped, allowed)

    def _check_first(self, item: Instruction, flags: Flag, width: int) -> None:
        site = Site(item.place, flags, width=width)
        of = None if item.opcode.name == "mbarrier" else item  # Threads would wait for it for ever.
        self._check(self._edits.before(item), item.inputs[0], _space(item), [site], of=of)

    def _note_address(
        self, item: Instruction, address: Operand, space: str | None, flags: Flag
    ) -> None:
        """Gives the sanitizer the origin of an address that an asynchronous operation uses."""
        self._check(
            self._edits.before(item), address, space, [Site(item.place, flags | Flag.NOTES_ADDRESS)]
        )

    def _order(self, code: Code, order: Order, space: str | None) -> None:
        """Reports a release or an acquire.

        An access to shared memory orders nothing between blocks.
        """
        if space != "local":
            order |= 0 if space == "other blocks" else Order.WITHIN_BLOCK
            order |= 0 if space == "shared" else Order.ACROSS_BLOCKS
            code.do("%order", Immediate(order))

    def _load(self, item: Instruction) -> None:
        if item not in self._batches or (_space(item) == "param" and not item.reads):
            return
        lowest = min(_address(load).offset for load in self._batches[item])
        first = Address(_address(item).base, lowest)
        sites = [
            self._site_of_load(load)._replace(displacement=_address(load).offset - first.offset)
            for load in self._batches[item]
        ]
        self._check(self._edits.before(item), first, _space(item), sites, of=item)
        if waits.is_poll(item.opcode):
            self._order(self._edits.after(item), Order.ACQUIRE, _space(item))

    def _site_of_load(self, load: Instruction) -> Site:
        """Returns the site of a load.

        A component that may have been loaded speculatively is checked separately, where its value
        is used.
        """
        is_strong, element, used = load.opcode.has(*_STRONG), _element(load), 0
        flags = Flag.READS | Flag.STRONG * is_strong
        parts = range(len(load.outputs) if _space(load) in ("shared", None) else 0)
        needed = ~sum(self._speculative.may_be_unwritten(load, part) << part for part in parts)
        width = element * len(load.outputs)
        site = Site(load.place, flags, width=width, element=element, needed=needed)
        for part, output in enumerate(load.outputs):
            choices = [] if is_strong else self._speculative.choices(load, output)
            used |= (self._edits.is_used(output) and not choices) << part
            for user, condition in choices:
                code, chosen = self._edits.before(user), site._replace(used=1 << part)
                chosen = chosen._replace(flags=flags | Flag.SKIPPABLE * self._is_tolerant)
                self._check(code, load.inputs[0], "shared", [chosen], guard=condition)
        return site._replace(used=used)

    def _store(self, item: Instruction) -> None:
        code, opcode, space = self._edits.before(item), item.opcode, _space(item)
        count, is_strong = int((opcode.choice("v2", "v4", "v8") or "v1")[1]), opcode.has(*_STRONG)
        flags, element = Flag.WRITES | Flag.STRONG * is_strong, _element(item)
        site = Site(item.place, flags, width=element * count, element=element)
        values = [] if space == "local" else item.inputs[1 : 1 + count]
        self._check(code, item.inputs[0], space, [site], *values, type=opcode.types[-1], of=item)
        if is_strong:
            self._order(code, Order.RELEASE, space)

    def _atomic(self, item: Instruction) -> None:
        is_result_used = any(map(self._edits.is_used, item.outputs))
        is_store = item.opcode.has("exch") and not is_result_used
        width = _element(item) * int((item.opcode.choice("v2", "v4", "v8") or "v1")[1])
        flags = _UPDATES & ~Flag.READS if is_store else _UPDATES
        is_reduction = not is_result_used and not item.opcode.has("exch", "cas")
        self._check_first(item, flags | Flag.REDUCES * is_reduction, width)
        self._order(self._edits.before(item), Order.RELEASE, _space(item))
        if is_result_used:
            self._order(self._edits.after(item), Order.ACQUIRE, _space(item))

    def _mbarrier(self, item: Instruction) -> None:
        """Checks the access to the mbarrier itself. The runtime sees its updates on their way."""
        opcode, site = item.opcode, self._runtime.site(Site(item.place))
        if opcode.has("init", "inval"):
            self._check_first(item, Flag.WRITES if opcode.has("init") else Flag(0), 8)
        elif opcode.has("test_wait", "try_wait"):
            self._check_first(item, Flag.READS | Flag.STRONG, 8)
            self._note_address(item, item.inputs[0], _space(item), Flag.READS)
            self._edits.after(item).do("%polled", Immediate(site), item.outputs[0])
        else:
            self._check_first(item, _UPDATES, 8)
        if opcode.name == "cp":
            self._note_address(item, item.inputs[0], _space(item), Flag.READS)
            asynchrony.record(self._edits.before(item), site, Event.ATTACH_COPIES)

    def _bulk_copy(self, item: Instruction) -> None:
        """Passes on the origins of a copy's ends. The runtime checks the copy when it is issued."""
        opcode = item.opcode
        words = opcode.text.split(".")
        spaces = [word.partition(":")[0] for word in words if word.startswith(("shared", "global"))]
        addresses = [operand for operand in item.inputs if isinstance(operand, Address)]
        if opcode.name != "cp":
            self._note_address(item, addresses[0], spaces[0] if spaces else None, Flag.WRITES)
        for address, space, flags in zip(
            addresses, spaces, (Flag.WRITES, Flag.READS), strict=False
        ):
            if (
                opcode.name == "cp"
                and len(spaces) == 2
                and not (opcode.has("tensor") and space == "global")
            ):
                self._note_address(item, address, space, flags)

    def _copy(self, item: Instruction) -> None:
        """Checks a `cp.async`.

        An optional last operand reduces the number of bytes read.
        """
        target, source, size, *rest = item.inputs[: len(item.inputs) - item.opcode.has(_HINT)]
        if not isinstance(size, Immediate) or not isinstance(source, Address):
            return
        code, read = self._edits.before(item), Site(item.place, Flag.READS, width=int(size.value))
        self._check(
            code, target, "shared", [read._replace(flags=Flag.WRITES | Flag.ASYNC)], of=item
        )
        if not rest or (isinstance(rest[0], Register) and rest[0].bits == 1):
            self._check(
                code, source, "global", [read], guard=negated(rest[0]) if rest else None, of=item
            )
            return
        count = code.value("min.u32", rest[0], size, bits=32)
        reads = code.value("setp.ne.u32", count, Immediate(0), bits=1)
        last = code.value("add.s64", code.value("cvt.u64.u32", count), Immediate(-1))
        byte = read._replace(width=1)
        self._check(
            code, source, "global", [byte._replace(alignment=read.width)], guard=reads, of=item
        )
        self._check(code, source, "global", [byte], plus=last, guard=reads, of=item)

    def _matrix(self, item: Instruction) -> None:
        """Checks a matrix load or store, with each row as one lane's access.

        The whole warp syncs before and after it.
        """
        code, plus = self._edits.before(item), None
        lane = code.value("mov.u32", Name("%laneid"), bits=32)
        rows, width = 8 * (len(item.outputs) or len(item.inputs) - 1), _ROW_BYTES
        if item.opcode.name == "wmma":
            rows, columns, stride = matrices.tile_in_memory(item)
            bits = bits_of(item.opcode.types[-1])
            in_bits = code.value("mul.lo.u32", stride, Immediate(bits), bits=32)
            in_bytes = code.value("shr.u32", in_bits, Immediate(3), bits=32)
            width, plus = columns * bits // 8, code.value("mul.wide.u32", lane, in_bytes)
        has_row = code.value("setp.lt.u32", lane, Immediate(rows), bits=1)
        flags = Flag.READS if item.outputs else Flag.WRITES
        code.do("%in_step")
        site = Site(item.place, flags, width=width, alignment=min(width, _ROW_BYTES), element=4)
        self._check(code, item.inputs[0], _space(item), [site], plus=plus, guard=has_row)
        self._edits.after(item).do("%in_step")


def _address(item: Instruction) -> Address:
    assert isinstance(item.inputs[0], Address)
    return item.inputs[0]


def _space(item: Instruction) -> str | None:
    base = _address(item).base
    if item.opcode.has("shared::cluster"):
        return "shared"
    return item.opcode.choice(*_SPACES) or (base.space if isinstance(base, Variable) else None)


def _element(item: Instruction) -> int:
    return bits_of(item.opcode.types[-1]) // 8
