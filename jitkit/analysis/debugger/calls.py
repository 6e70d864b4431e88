"""The functions that debugged kernels call, and the loading of such a kernel.

They run on the thread that runs the block. The blocks of a cluster take turns on one thread, so
code from PTX names its block, by the address of its shared memory.
"""

import ctypes
import functools
import json
import math
import re
import struct
import threading
from collections.abc import Callable, Iterator
from ctypes import POINTER, c_char_p, c_int32, c_uint32, c_uint64, c_void_p, string_at
from typing import Any

from jitkit import _debugger, _native
from jitkit.analysis import sanitizer
from jitkit.analysis.debugger import launches, values
from jitkit.analysis.debugger.blocks import Block
from jitkit.analysis.debugger.launches import Kernel, Launch
from jitkit.errors import SanitizerError
from jitkit.model import cpu_abi, debugging
from jitkit.model.artifact import Artifact
from jitkit.model.debugging import BlockMemory, Flag, Layout, Site

_native_helpers = _native.cpu_helpers()
_fail = ctypes.CFUNCTYPE(None, c_void_p, c_char_p)(_native_helpers["jitkit_fail"])
_vprintf = ctypes.CFUNCTYPE(c_int32, c_char_p, c_void_p)(_native_helpers["jitkit_vprintf"])
_OPERAND = re.compile(rb">\(operand (\d+)\)")

_blocks: dict[int, Block] = {}
"""The block that each thread runs, or ran last."""
_exported: dict[str, Any] = {}


def helpers() -> dict[str, int]:
    return {name: ctypes.cast(each, c_void_p).value or 0 for name, each in _exported.items()}


def supervised(
    function: _native.LoadedFunction, artifact: Artifact, name: str, locate: Callable[[str], str]
) -> _native.LoadedFunction:
    described = json.loads(artifact.asm.get(debugging.TYPES, "{}"))
    variables = {key: (own, Layout.from_json(kind)) for key, (own, kind) in described.items()}
    kernel = Kernel(name, locate, variables)

    def supervise(
        run: Callable[[bool], None], params: int, pointers: dict[str, int], dynamic_shared: int
    ) -> None:
        launch = Launch(kernel, pointers, dynamic_shared)

        def run_and_finish(may_interrupt: bool) -> None:
            try:
                run(may_interrupt)
            finally:
                for block in launch.blocks.values():
                    block.stop_at_faults()
                launch.blocks.clear()
                for thread, block in _blocks.copy().items():
                    if block.launch is launch:
                        del _blocks[thread]

        launch.supervise(run_and_finish, params)

    return _debugger.wrap(function, supervise)


def _guarded(action: Callable[..., Any], *arguments: Any) -> Any:
    """No exception can pass through the kernel's code, so the launch is told to end."""
    block, result = _blocks[threading.get_ident()], 0
    try:
        result = action(block, *arguments)
    except BaseException as error:
        block.launch.failure = block.launch.failure or error
    if block.launch.failure is not None:
        _fail(block.native_launch, b"the debugger ended it.")
    return result or 0


def _export(name: str, *types: Any) -> Callable[[Callable[..., Any]], None]:
    def add(action: Callable[..., Any]) -> None:
        _exported[name] = ctypes.CFUNCTYPE(c_int32, *types)(functools.partial(_guarded, action))

    return add


def _export_to_warps(name: str, *types: Any) -> Callable[[Callable[..., Any]], None]:
    def add(action: Callable[..., Any]) -> None:
        def switch(last: Block, shared: int, *arguments: Any) -> Any:
            block = _blocks[threading.get_ident()] = last.launch.blocks[shared]
            return action(block, *arguments)

        _export(name, c_uint64, *types)(switch)

    return add


def _start_block(
    native_launch: int, x: int, y: int, z: int, memory: bytes | None, shared: int, addresses: Any
) -> int:
    params = c_void_p.from_address(native_launch + cpu_abi.LAUNCH.offsets["params"]).value
    launch, thread = launches.running[params or 0], threading.get_ident()
    if earlier := launch.blocks.get(workspace := shared or thread):
        earlier.stop_at_faults()
    layout = _read_memory(memory) if memory else None
    variable_at = {addresses[i]: name for i, name in enumerate(layout.variables if layout else ())}
    block = Block(launch, native_launch, (x, y, z), layout, shared, variable_at)
    _blocks[thread] = launch.blocks[workspace] = block
    _guarded(lambda block: None)
    return ctypes.addressof(block.flags)


_exported["jitkit_debug_block"] = ctypes.CFUNCTYPE(
    c_void_p, c_void_p, c_uint32, c_uint32, c_uint32, c_char_p, c_void_p, POINTER(c_uint64)
)(_start_block)


@functools.lru_cache(64)
def _read_memory(text: bytes) -> BlockMemory:
    return BlockMemory(*json.loads(text))


@functools.lru_cache(1024)
def _read_site(text: bytes) -> Site | None:
    return Site.find(text.decode(errors="replace"))


def _threads(warp: int, mask: int) -> Iterator[tuple[int, int]]:
    """Each active lane, and its thread's number in the block."""
    return (
        (lane, warp * cpu_abi.LANES + lane) for lane in range(cpu_abi.LANES) if mask >> lane & 1
    )


@_export("jitkit_debug_tiles", c_char_p, POINTER(c_uint64))
def _show_tiles(block: Block, text: bytes, addresses: Any) -> None:
    site = _read_site(text)
    assert site
    sizes = enumerate(map(values.tile_size, site.tiles))
    block.show_tiles(site, [string_at(addresses[index], size) for index, size in sizes])


@_export("jitkit_vprintf", c_char_p, c_uint64)
def _print(block: Block, format: bytes, arguments: int) -> int:
    """An emulated Triton kernel shows its tiles through printf, one element to a call.

    The arguments are the program's three ids, the element's index, and the element.
    """
    if not (site := _read_site(format)):
        return int(_vprintf(format, arguments))
    if not block.flags[Flag.IS_CHOSEN]:
        return 0
    key = f"{site.place} {site.purpose} {len(site.tiles)}"
    if key not in block.printed:
        block.printed[key] = site, [bytearray(values.tile_size(tile)) for tile in site.tiles]
    if site.tiles:
        number = int(found[1]) if (found := _OPERAND.search(format)) else 0
        shape, size = site.tiles[number].shape, values.item_size(site.tiles[number])
        end = 4 * (3 + len(shape))
        index = struct.unpack(f"<{3 + len(shape)}I", string_at(arguments, end))[3:]
        start = size * sum(at * math.prod(shape[axis + 1 :]) for axis, at in enumerate(index))
        element = string_at(arguments + end + -end % size, size)
        block.printed[key][1][number][start : start + size] = element
    return 0


@_export_to_warps("jitkit_debug_is_chosen")
def _is_chosen(block: Block) -> bool:
    return bool(block.flags[Flag.IS_CHOSEN])


@_export_to_warps("jitkit_debug_value", c_uint32, c_uint32, c_uint64, POINTER(c_uint64), c_uint32)
def _show_value(block: Block, warp: int, mask: int, tag: int, addresses: Any, is_copy: int) -> None:
    """`tag` is the address of a variable that stands for the value's type."""
    _, kind = block.launch.kernel.variables[block.variable_at[tag]]
    for lane, thread in _threads(warp, mask):
        address = addresses[lane]
        block.shown[thread].append((kind, string_at(address, kind.size) if is_copy else address))


@_export_to_warps(
    "jitkit_debug_arrive", c_uint32, c_uint32, *[POINTER(c_char_p)] * 2, POINTER(c_uint32)
)
def _arrive(block: Block, warp: int, mask: int, files: Any, names: Any, lines: Any) -> None:
    """Triton's threads name no file, since their tiles have said where they are."""
    for lane, thread in _threads(warp, mask) if block.flags[Flag.IS_CHOSEN] else ():
        file = (files[lane] or b"").decode(errors="surrogateescape")
        expressions = (names[lane] or b"").decode(errors="replace")
        block.arrive(thread, file and f"{file}:{lines[lane]}", expressions)


@_export_to_warps("jitkit_debug_wait", c_uint32, c_uint32)
def _wait(block: Block, warp: int, mask: int) -> int:
    """Returns the lanes that must be suspended."""
    return sum(block.must_wait(thread) << lane for lane, thread in _threads(warp, mask))


def _on_fault(error: SanitizerError) -> None:
    if threading.get_ident() in _blocks:
        _guarded(Block.fault, error)


sanitizer.observers.append(_on_fault)
