from collections.abc import Callable, Iterable, Mapping, Sequence
from contextvars import ContextVar
from typing import Any, Self

from jitkit.launcher.guards import Group, Guard
from jitkit.model.artifact import Artifact, TensorMap
from jitkit.model.call import Call
from jitkit.model.signature import Presets, Signature
from jitkit.model.slots import Slot

CUDA_LIBRARY: str

class Forwarder:
    def __new__(cls, function: Callable[..., Any], /) -> Self: ...
    def __call__(self, *args: Any) -> Any: ...

class Provider:
    guards: tuple[Guard, ...]
    """The launcher checks these at every call, and calls `refresh` if one no longer holds."""
    def __init__(
        self, signature: Signature, stored: StoredKernel | None, presets: tuple[Presets, ...], /
    ) -> None: ...
    def forget(self) -> None:
        """Empties the table of plans and choices, so that each is asked for again."""

    def describe(self, with_block: bool, presets: Presets, /, *args: Any, **keywords: Any) -> Call:
        """Reads a call without making it. Its tensors need no memory."""

    def launch_writing(
        self, writable: Any, grid: Any, presets: Presets, /, *args: Any, **keywords: Any
    ) -> None:
        """Launches, but raises instead if the variant writes a tensor outside that tuple."""

class Launchable:
    _provider: Any
    _grid: Any
    _presets: Presets | None
    def __new__(cls, provider: Provider, presets: Presets = ..., /) -> Self: ...
    def __call__(self, /, *args: Any, **keywords: Any) -> None: ...
    def __getitem__(self, grid: Any, /) -> Launchable: ...

class LoadedFunction:
    """A function on a device. It is unloaded when this handle and its variants are dropped."""

class Driver:
    """csrc/drivers/driver.h explains this class, `Description` and `Queue`."""
    def device_count(self) -> int: ...
    def current_device(self) -> int: ...
    def describe(self, index: int, /) -> Description: ...
    def synchronize(self, index: int, /) -> None: ...
    def open_queue(self, index: int, stream: int, /) -> Queue: ...
    def load(self, index: int, artifact: Artifact, /) -> LoadedFunction: ...

class Description:
    name: str
    architecture: str
    flush_size: int

class Queue:
    def allocate(self, size: int, /) -> int: ...
    def copy(self, target: int, source: int, size: int, /) -> None: ...
    def wait(self) -> None: ...
    def is_capturing(self) -> bool: ...
    def close(self) -> None: ...

class GpuQueue(Queue):
    def clear(self, address: int, size: int, /) -> None: ...
    def start_timer(self) -> None: ...
    def stop_timer(self) -> float: ...

class Variant:
    def __init__(self, function: LoadedFunction, slots: Iterable[Slot], /) -> None: ...
    @property
    def key(self) -> int:
        """The address of its slots, by which a running launch can name it."""
    def constant_table(self, values: Mapping[str, Any], /) -> bytes: ...

class Bundle:
    def __init__(self, path: bytes, /) -> None: ...
    def names(self) -> list[str]: ...
    def targets(self) -> list[str]: ...
    def kernel(self, name: str, /) -> StoredKernel: ...

class StoredKernel:
    def header(self) -> tuple[str, list[str], int, bool, bool]:
        """Its name and identity, and `positional`, `variadic` and `launch_sets_block`."""

    def parameters(self) -> list[tuple[str, bool, Any, bool, bool, int]]:
        """The fields of each `Parameter`."""

    def variants(self) -> list[tuple[dict[str, Any], dict[str, Any], list[str], list[Any]]]:
        """Each one's tuned parameters, options, written arguments, and devices with a grid."""

    def constants(self) -> list[tuple[tuple[int, int], str, str, bytes, list[float]]]:
        """Each bound value's device and name, and then its dtype and bytes, or its numbers."""

    def load(self, variant: int, device: tuple[int, int], /) -> Variant: ...

class Route:
    owner: Any
    _guards: Group | None
    """A call is served natively only while all of these hold."""
    _provider: Provider | None
    """Set to launch this provider's kernel."""
    _tuner: tuple[Any, ...] | None
    """Set to launch with the configuration that Triton's autotuner has cached."""
    _heuristics: tuple[Any, ...] | None
    """Set to call the functions of Triton's heuristics, and then launch what they wrap."""
    def __call__(self, grid: Any, /, *args: Any, **keywords: Any) -> Any: ...
    def __getitem__(self, grid: Any, /) -> Callable[..., Any]: ...
    def _is_current(self) -> bool: ...
    def _launch(
        self, provider: Provider, grid: Any, presets: Presets, /, *args: Any, **keywords: Any
    ) -> Any: ...

class RunMethod:
    """A `run` method. The object's route serves what it can, and `function` gets other calls."""

    def __new__(cls, function: Callable[..., Any], bypass: ContextVar[Any], /) -> Self:
        """While `bypass` is set to something but None, `function` gets every call."""
    def __call__(self, owner: Any, /, *args: Any, **keywords: Any) -> Any: ...

def cdiv(a: Any, b: Any, /) -> Any: ...
def cdiv_sum(t: Any, d: int, /) -> int: ...
def next_power_of_2(n: int, /) -> int: ...
def driver_for(type: int, /) -> Driver: ...
def cuda_driver_version() -> int: ...
def cuda_device_of(address: int, /) -> int: ...
def plugin_load(launcher: Callable[..., None], artifact: Artifact, /) -> LoadedFunction: ...
def cpu_load(
    entry: int,
    code: object,
    artifact: Artifact,
    shared_limit: int,
    supervisor: int,
    promotion: object,
    /,
) -> LoadedFunction: ...
def cpu_want_full_builds(change: int, /) -> None: ...
def cpu_helpers() -> dict[str, int]: ...
def describe_device_type(
    type: int, name: str, on_host: bool, needs_layouts: bool, mode: int, /
) -> None: ...
def environment() -> bytes:
    """All of the C library's environment, which `os.putenv` changes and `os.environ` may miss."""

def lend_launcher() -> int: ...
def take_last_launch() -> tuple[tuple[int, int], int]:
    """The device and stream of this thread's last launch since this was called.

    The device's type is 0 if there was none.
    """

def shadow(kind: type, name: str, function: Callable[..., Any], /) -> None:
    """Gives a type a method that torch.compile traces, and that eager calls pass by."""

def watch_simulated_gpu(hooks: int, keep: Callable[[int, Callable[[], None]], None], /) -> None:
    """`hooks` is the address of its LaunchHooks. `keep` gets each launch that a graph captures."""

def is_simulated_capture(device: int, stream: int, /) -> bool: ...
def watch_profiler(namespace: dict[str, Any], name: str, /) -> None: ...
def watch_dispatch_keys(keys: int, /) -> None:
    """A launch goes to `traced.record` while one of these keys of torch's is on in its thread."""

def demangle(name: str, /) -> str: ...
def pack_tensor_map(
    mapped: object, describe: Callable[[int], TensorMap], for_device: bool, /
) -> bytes | None: ...
def inspect(
    value: object, name: str, /
) -> tuple[int, int, tuple[int, int], int, int, tuple[int, ...], tuple[int, ...]]:
    """The kind, dtype, device, address, item size, shape and strides in bytes."""

def run_program(text: str, signature: Signature, values: tuple[Any, ...], /) -> list[int]:
    """Runs a bundle's program, given as JSON, on a value for each parameter."""

def host_obstacle(machine: str, features: Sequence[str], /) -> str:
    """Why this processor cannot run code for that machine and those features, if it cannot."""
