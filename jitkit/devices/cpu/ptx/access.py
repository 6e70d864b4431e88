"""Emits loads and stores. Every memory access of a kernel goes through an `Access`.

Lanes that share an address use one scalar access. If the lanes' addresses form a few contiguous
runs, all lanes are active and no index has wrapped, each run uses one vector access. All other
cases go through `irregular`, with a buffer that holds the lanes' bytes in lane order.
"""

from collections.abc import Callable, Sequence
from functools import partial

from jitkit.devices.cpu.emit import I32, I64, VOID, Type, Value, constant
from jitkit.devices.cpu.ptx import irregular, lanes, shapes
from jitkit.devices.cpu.ptx.runs import FEW, Pattern, Run, pattern_of, transposed
from jitkit.devices.cpu.ptx.syntax import ALL_LANES, WARP
from jitkit.devices.cpu.ptx.values import WarpValue, flat_value
from jitkit.devices.cpu.ptx.warp import Warp, invariant_load, unlikely
from jitkit.model import cpu_abi

_CACHE_LINE = 64
_PREFETCH_DISTANCE = 2048
# A vector load may span a gap of this many elements that no lane needs.
_LONGEST_GAP = 3


class Access:
    """An access to `count` consecutive values of type `element` at each lane's address.

    `displacement` is a constant offset that is already included in the address.
    """

    def __init__(
        self,
        warp: Warp,
        address: WarpValue,
        space: str | None,
        element: Type,
        count: int = 1,
        displacement: int = 0,
    ) -> None:
        self._warp, self._fn, self._address = warp, warp.fn, address
        self._space, self._element, self._count = space, element, count
        self._displacement = displacement if abs(displacement) < 1 << 24 else 0
        self._size = element.bits // 8
        self._width = self._size * count

    def load(self) -> Sequence[Value | WarpValue]:
        if not shapes.flatten(self._address.shape).is_varying:
            return self._load_flat()
        fn, type = self._fn, self._element.times(WARP)
        pattern, runs = self._runs(ALL_LANES, _LONGEST_GAP)
        if pattern is None:
            return self._load_irregular()
        if self._is_always_regular(self._has_margin):
            return self._load_runs(pattern, runs)
        results = [fn.variable(type) for _ in range(self._count)]

        def keep(components: list[Value]) -> None:
            for component, result in zip(components, results, strict=True):
                fn.store(component, result)

        fast, slow = partial(self._load_runs, pattern, runs), self._load_irregular
        self._either(lambda: keep(fast()), lambda: keep(slow()), self._has_margin)
        return [fn.load(type, result) for result in results]

    def store(self, values: Sequence[WarpValue]) -> None:
        fn = self._fn
        if self._address.shape.is_uniform:
            self._store_uniform(values)
            return
        vectors = [fn.cast("bitcast", value.vector(fn), self._element) for value in values]
        joined, slow = lanes.concatenate(fn, vectors), self._store_irregular
        # Only this thread uses shared memory, so it can write back what lies in a gap.
        gap = _LONGEST_GAP if self._space == "shared" else 0
        # A mirror stores what its original does, except that it has local memory of its own.
        storing = ALL_LANES if self._space == "local" else self._warp.symbols.threads.originals
        pattern, runs = self._runs(storing, gap)
        if pattern is None:
            slow(joined)
            return
        can_blend = self._has_margin and len(runs) <= FEW and not pattern.has_repeats
        self._either(
            partial(self._store_runs, pattern, runs, joined), partial(slow, joined), can_blend
        )

    def pointers(self) -> Value:
        """Returns a vector of host pointers, or a single pointer if the address is uniform."""
        address = self._address
        return self._pointer(
            address.parts[0] if address.shape.is_uniform else address.vector(self._fn)
        )

    def pointer_by_lane(self) -> Callable[[Value], Value]:
        """Returns a function from a lane number to that lane's pointer, for use in a loop over
        lanes. Shared addresses stay 32 bits wide until they are used.
        """
        address = self._address.narrowed(self._fn) if self._space == "shared" else self._address
        addresses = lanes.Array.of(self._fn, address.vector(self._fn))
        return lambda lane: self._pointer(addresses[lane])

    def _pointer(self, address: Value) -> Value:
        """Converts an address to a host pointer.

        The displacement is added last, so that it can become part of an addressing mode.
        """
        fn, displacement = self._fn, self._displacement
        address = fn.binary("sub", address, displacement) if displacement else address
        if self._space != "shared":
            return fn.offset(lanes.pointer(fn, lanes.resize(fn, address, 64)), displacement)
        # The offset is signed because an inactive first lane may point below shared memory.
        offset = lanes.resize(fn, lanes.resize(fn, address, 32), 64, signed=True)
        return fn.offset(fn.offset(self._warp.context.shared, offset), displacement)

    def _group_pointers(self, address: WarpValue, *, guarded: bool) -> list[Value]:
        """Returns the pointer of each group's first lane.

        With `guarded`, a group that has no active lane gets a pointer that is safe to read.
        """
        fn, warp = self._fn, self._warp
        pointers = [self._pointer(part) for part in address.parts]
        if warp.is_full or len(pointers) == 1 or not guarded:
            return pointers
        harmless = warp.context.shared if self._space == "shared" else warp.scratch(self._width)
        group = (1 << WARP // len(pointers)) - 1
        masks = (fn.binary("and", warp.mask, group << lane) for lane in address.shape.leaders)
        pairs = zip(masks, pointers, strict=True)
        return [fn.select(fn.compare("ne", mask, 0), pointer, harmless) for mask, pointer in pairs]

    def _load_flat(self) -> list[WarpValue]:
        fn, element = self._fn, self._element
        address, shape = self._address, shapes.flatten(self._address.shape)
        if address.shape.wrap is None and (self._warp.is_full or self._has_margin):
            groups = self._group_pointers(address, guarded=True)
            owners = ((lane, groups[lane * len(groups) // WARP]) for lane in shape.leaders)
            pointers = [fn.offset(group, address.shape.offsets[lane]) for lane, group in owners]
        else:
            pointers = self._group_pointers(address.converted(fn, shape), guarded=True)
        is_fixed = self._space in ("param", "const") and len(pointers) == 1

        def read(pointer: Value) -> Value:
            return invariant_load(fn, element, pointer) if is_fixed else fn.load(element, pointer)

        return [
            flat_value([read(fn.offset(pointer, index, element)) for pointer in pointers])
            for index in range(self._count)
        ]

    def _store_uniform(self, values: Sequence[WarpValue]) -> None:
        """Stores the first active lane's value.

        When lanes store to one address, any of them may win.
        """
        fn, pointer = self._fn, self.pointers()
        for index, value in enumerate(values):
            scalar = value.first_active(fn, self._warp.mask)
            fn.store(scalar, fn.offset(pointer, index, self._element))

    def _runs(self, wanted: int, gap: int) -> tuple[Pattern | None, list[Run]]:
        """Returns the `wanted` lanes' pattern with its runs, or None if they are of no use."""
        shape, mask = self._address.shape, wanted & self._expected_mask
        # A quick build does without a fast path that would need a test.
        if self._warp.symbols.is_quick and not self._is_always_regular(self._has_margin):
            return None, []
        if shape.is_varying or not mask or any(offset % self._size for offset in shape.offsets):
            return None, []
        pattern = pattern_of(shape, self._size, self._count, mask)
        is_fixed = self._space == "shared" and shape.known == shapes.EXACT
        if is_fixed and self._warp.is_fused and self._warp.known_mask:
            # LLVM can then pass whole vectors from each store to the next load, in registers.
            starts = [shape.low[lane] // self._size for lane in shape.leaders]
            return pattern, pattern.aligned_runs(starts, self._piece)
        runs = pattern.runs(gap)
        most = 2 if self._warp.symbols.is_quick else FEW
        return (pattern, runs) if len(runs) <= most or self._warp.is_hot else (None, [])

    @property
    def _expected_mask(self) -> int:
        """The lanes that are known to be active, or else are likely to be."""
        masks = set(self._warp.symbols.threads.masks)
        return self._warp.known_mask or (masks.pop() if len(masks) == 1 else ALL_LANES)

    @property
    def _piece(self) -> int:
        return max(self._warp.machine.vector_bytes // self._size, 2)

    @property
    def _has_margin(self) -> bool:
        """Whether it is safe to access the addresses of inactive lanes too.

        That holds in shared memory, which only this thread uses and which has a margin on both
        sides.
        """
        offsets = self._address.shape.offsets
        is_near = max(offsets) - min(offsets) + self._width <= cpu_abi.SHARED_MARGIN
        return self._space == "shared" and is_near

    def _is_always_regular(self, any_mask: bool) -> bool:
        # Shared addresses are truncated to 32 bits, so a wrapped index makes no difference to them.
        may_wrap = self._address.shape.wrap and self._space != "shared"
        return bool(any_mask or self._warp.known_mask) and not may_wrap

    def _either(self, fast: Callable[[], None], slow: Callable[[], None], any_mask: bool) -> None:
        """Emits `fast` for the expected lanes with no wrapped index, and `slow` otherwise.

        `any_mask` says that `fast` can handle any lanes.
        """
        fn, warp, address = self._fn, self._warp, self._address
        if self._is_always_regular(any_mask):
            fast()
            return
        expected = constant(I32, self._expected_mask)
        is_regular = fn.binary(
            "and", address.follows_offsets(fn), fn.compare("eq", warp.mask, expected)
        )
        labels, after = [fn.fresh("irregular"), fn.fresh("regular")], fn.fresh("accessed")
        fn.branch(unlikely(fn, fn.binary("xor", is_regular, True)), *labels)
        mask = warp.mask
        for label, path, path_mask in zip(labels, (slow, fast), (mask, expected), strict=True):
            fn.start(label)
            warp.mask = path_mask
            path()
            fn.jump(after)
        warp.mask = mask
        fn.start(after)

    def _run_pointers(self, runs: list[Run]) -> list[Value]:
        groups = self._group_pointers(self._address, guarded=not self._warp.known_mask)
        pointers = [self._fn.offset(groups[run.group], run.start, self._element) for run in runs]
        if self._space == "global" and not self._warp.in_loop:
            for run, pointer in zip(runs, pointers, strict=True):
                self._prefetch_after(pointer, run.length * self._size)
        return pointers

    def _prefetch_after(self, pointer: Value, size: int) -> None:
        """Prefetches the memory after this access, which later warps and blocks usually need."""
        offsets = range(_PREFETCH_DISTANCE, _PREFETCH_DISTANCE + size, _CACHE_LINE)
        for offset in offsets if 2 * size >= _CACHE_LINE else ():
            read, keep, data = (constant(I32, code) for code in (0, 3, 1))
            ahead = self._fn.offset(pointer, offset)
            self._fn.call(VOID, "llvm.prefetch.p0", ahead, read, keep, data)

    def _load_runs(self, pattern: Pattern, runs: list[Run]) -> list[Value]:
        if self._has_margin:
            runs = [run.rounded_up() if run.length < 4 * self._piece else run for run in runs]
        runs = [piece for run in runs for piece in run.in_pieces(self._piece)]
        pairs = zip(runs, self._run_pointers(runs), strict=True)
        loaded = [self._fn.load(self._element.times(run.length), pointer) for run, pointer in pairs]
        return pattern.to_lanes(self._fn, runs, loaded, self._piece)

    def _store_runs(self, pattern: Pattern, runs: list[Run], joined: Value) -> None:
        fn, warp = self._fn, self._warp
        runs = [piece for run in runs for piece in run.in_pieces(self._piece)]
        for run, pointer in zip(runs, self._run_pointers(runs), strict=True):
            sources = [pattern.writers.get(place) for place in run.places]
            values = lanes.shuffle(fn, [joined], sources)
            if None in sources or not warp.known_mask:
                owners = [None if index is None else index % WARP for index in sources]
                # Without volatile, LLVM turns this into a masked store, which is very slow on some
                # processors.
                kind = "load" if warp.known_mask else "load volatile"
                old = fn.value(values.type, f"{kind} {values.type}, {pointer}, align 1")
                values = fn.select(lanes.flags_of(fn, warp.mask, owners), values, old)
            self._store_in_order(values, pointer)

    def _store_in_order(self, values: Value, pointer: Value) -> None:
        """Stores a vector in ascending address order.

        LLVM would write a long vector backwards, which defeats hardware prefetching.
        """
        fn, length, piece = self._fn, values.type.lanes, _CACHE_LINE // self._size
        if self._space != "global" or length <= 4 * piece or length % piece:
            fn.store(values, pointer)
            return
        values = lanes.freeze(fn, values)
        for start in range(0, length, piece):
            part = lanes.shuffle(fn, [values], range(start, start + piece))
            fn.do(f"store volatile {part}, {fn.offset(pointer, start, self._element)}, align 1")

    def _move(self, *, stores: bool) -> None:
        warp, address = self._warp, self._address
        base = constant(I64, 0)
        if self._space == "shared":
            base, address = lanes.address(self._fn, warp.context.shared), address.narrowed(self._fn)
        irregular.move(warp, base, address, self._buffer, self._width, stores=stores)

    @property
    def _buffer(self) -> Value:
        return self._warp.scratch(WARP * self._width)

    def _load_irregular(self) -> list[Value]:
        self._move(stores=False)
        packed = self._fn.load(self._element.times(WARP * self._count), self._buffer)
        return transposed(self._fn, packed, self._count, self._piece)

    def _store_irregular(self, joined: Value) -> None:
        order = [WARP * index + lane for lane in range(WARP) for index in range(self._count)]
        self._fn.store(lanes.shuffle(self._fn, [joined], order), self._buffer)
        self._move(stores=True)
