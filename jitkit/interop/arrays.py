"""Converts the arguments and streams that the launcher cannot read by itself.

Most are other libraries' arrays. For a value that no kernel can take, the error says why.
"""

import ctypes
import importlib
import sys
from types import SimpleNamespace
from typing import Any, NamedTuple

from jitkit import _native, modes
from jitkit.errors import ArgumentError, UnsupportedError
from jitkit.launcher.tracing import untraced
from jitkit.launcher.views import View
from jitkit.model import dtypes
from jitkit.model.call import Complex
from jitkit.model.target import CUDA, HIP

_LEGACY_STREAM = 1
_CUDA_MANAGED = 13
_DEFAULT_STREAMS = {CUDA: _LEGACY_STREAM, _CUDA_MANAGED: _LEGACY_STREAM, HIP: 0}
"""The default stream of each device type, as DLPack numbers it."""


class Foreign(NamedTuple):
    """A tensor in a form that the launcher can read. The other fields override the carrier's."""

    carrier: object
    """An array, a DLPack capsule, or the address of memory whose extent is unknown."""
    dtype: int = 0
    gpu: int = -1
    stream: int = 0
    """The stream on which the array's library may have work pending, or 0 if there is none."""
    read_only: bool = False
    device_type: int = CUDA
    """The type of the device that `gpu` numbers."""


@untraced
def adapt(value: Any, parameter: str, launching: bool) -> object:
    """A `Foreign` for a tensor, the number that a scalar holds, or NotImplemented if traced."""
    torch, numpy = sys.modules.get("torch"), sys.modules.get("numpy")
    if torch and isinstance(value, torch.Tensor | torch.SymInt | torch.SymFloat | torch.SymBool):
        return _adapt_torch(torch, value, parameter, launching)
    if torch and isinstance(value, torch.fx.Proxy):
        raise ArgumentError(
            "torch.fx.symbolic_trace cannot record a launch. Use make_fx or torch.export."
        )
    if numpy and isinstance(value, numpy.ndarray | numpy.generic):
        return _adapt_numpy(value, parameter)
    if isinstance(value, complex):
        return Complex(real=value.real, imag=value.imag)
    if isinstance(value, ctypes._SimpleCData) and isinstance(value.value, int | float):
        return value.value
    if type(value).__name__ == "TensorMapDescriptor" and type(value).__module__.startswith(
        "cuda.core"
    ):
        return _adapt_encoded_map(value)
    if (interface := getattr(value, "__cuda_array_interface__", None)) is not None:
        return _adapt_cuda_array(value, interface, parameter)
    if hasattr(value, "__dlpack__"):
        return _adapt_dlpack(value, parameter)
    dtype = _dtype_id(value)
    if dtype and _starts_at_base(value):
        return Foreign(value.base, dtype)
    if torch and hasattr(value, "data_ptr") and hasattr(value, "untyped_storage"):
        return _adapt_own_view(torch, value, dtype, parameter)
    if hasattr(value, "data_ptr") and hasattr(value, "dtype"):
        return _adapt_pointer(value, dtype, parameter)
    if hasattr(value, "block_shape") and type(value).__module__.startswith("triton."):
        raise UnsupportedError(
            f"'{parameter}' is a {type(value).__name__} that only Triton's own launcher can pass. "
            "jitkit takes NVIDIA's tiled descriptors. Launch the kernel with Triton."
        )
    raise ArgumentError(
        f"'{parameter}' is a {type(value).__name__}, which a kernel cannot take. Pass a tensor, "
        "a number or None, or annotate the parameter jk.constexpr."
    )


def _adapt_encoded_map(value: Any) -> object:
    """cuda.core shows a map's bytes only in the list of parameters that it makes for a launch."""
    package = type(value).__module__.rpartition(".")[0]
    holder = importlib.import_module(f"{package}._kernel_arg_handler").ParamHolder([value])
    address = ctypes.c_size_t.from_address(holder.ptr).value
    return (ctypes.c_ubyte * 128).from_buffer_copy(ctypes.string_at(address, 128))


def _dtype_id(value: Any) -> int:
    """The id of the value's `dtype`, or 0. As in Triton, any object with the right name will do."""
    dtype = getattr(value, "dtype", None)
    name = dtypes.name_of(dtype) or str(dtype).rpartition(".")[2]
    return dtypes.IDS.get(dtypes.FROM_TRITON.get(name, name), 0)


def _starts_at_base(value: Any) -> bool:
    """Whether the value only gives the tensor in its `base` another dtype."""
    if isinstance(value, getattr(sys.modules.get("triton"), "TensorWrapper", ())):
        return True  # It is from triton.reinterpret, whose base has no address while traced.
    base: Any = getattr(value, "base", None)
    if not hasattr(value, "data_ptr"):
        return hasattr(base, "dtype")
    return hasattr(base, "data_ptr") and base.data_ptr() == value.data_ptr()


def _adapt_own_view(torch: Any, value: Any, dtype: int, parameter: str) -> Foreign:
    """A library's own view of a torch storage. Triton takes only its address."""
    storage, size = value.untyped_storage(), value.dtype.itemsize
    start = (value.data_ptr() - storage.data_ptr()) // size
    onward = torch.empty(0, dtype=value.dtype, device=storage.device).set_(storage)[start:]
    strides = value.stride() if hasattr(value, "stride") else ()
    if min(strides, default=0) >= 0 or not onward.numel():
        return Foreign(onward)
    import numpy

    # It also reaches memory before its address, which NumPy can describe and torch cannot.
    described = {
        "data": (value.data_ptr(), False),
        "shape": tuple(value.shape),
        "strides": tuple(stride * size for stride in strides),
        "typestr": f"c{size}" if size > 8 else f"u{size}",
        "version": 3,
    }
    carrier = numpy.asarray(SimpleNamespace(__array_interface__=described))
    device = View.of(onward, parameter).device
    return Foreign(carrier, dtype, device.number, device_type=device.type)


def _adapt_pointer(value: Any, dtype: int, parameter: str) -> Foreign:
    if not dtype:
        raise ArgumentError(
            f"'{parameter}' has the dtype {value.dtype!r}, which no kernel can read. "
            "Give it one of torch's, NumPy's or Triton's."
        )
    address = value.data_ptr()
    if not isinstance(address, int) or not 0 <= address < 2**64:
        raise ArgumentError(
            f"'{parameter}' gave {address!r} from data_ptr(), which must return an address."
        )
    return Foreign(int(address), dtype)


def _adapt_torch(torch: Any, value: Any, parameter: str, launching: bool) -> object:
    import numpy

    from jitkit.interop.torch import internals

    if launching and internals.is_traced(value):
        return NotImplemented
    if not isinstance(value, torch.Tensor):
        raise ArgumentError(f"'{parameter}' is symbolic, and compile() needs a number.")
    if launching:
        raise ArgumentError(f"'{parameter}' {_why_unreadable(torch, value)}")
    # Only the dtype and the alignment matter to a compiler.
    offset = value.storage_offset() if isinstance(value.storage_offset(), int) else 0
    memory = numpy.empty(32, "B")
    start = (offset * value.element_size() - memory.ctypes.data) % 16
    return Foreign(memory[start:], dtypes.IDS[dtypes.name_of(value.dtype) or "record"])


def _why_unreadable(torch: Any, tensor: Any) -> str:
    if tensor.is_meta:
        return "is a meta tensor, which has no memory. Only compile() takes those."
    if tensor.layout != torch.strided or tensor.is_nested:
        return "is a sparse or nested tensor. Pass its values and indices, or to_dense()."
    if tensor.is_conj():
        return "is a view whose conjugation is still pending. Pass its resolve_conj()."
    if tensor.is_neg():
        return "is a view whose negation is still pending. Pass its resolve_neg()."
    if tensor.is_quantized:
        return "is a quantized tensor. Pass its int_repr()."
    return (
        f"is a {type(tensor).__name__} of {tensor.dtype} with no memory of its own that a kernel "
        "could read. Pass the plain tensor that holds its data."
    )


def _adapt_numpy(value: Any, parameter: str) -> object:
    """NumPy exports no buffer for dtypes that other packages add, such as bfloat16."""
    name = dtypes.name_of(value.dtype)
    if name is None:
        raise ArgumentError(
            f"'{parameter}' has the dtype {value.dtype}, which no kernel can read. "
            "Convert it to a numeric one."
        )
    if not isinstance(value, sys.modules["numpy"].ndarray):
        return float(value)
    return Foreign(value.view(f"u{value.itemsize}"), dtypes.IDS[name])


def _adapt_cuda_array(value: Any, interface: dict[str, Any], parameter: str) -> Foreign:
    import numpy

    if interface.get("mask") is not None:
        raise ArgumentError(f"'{parameter}' is a masked array. Pass its data and mask separately.")
    address, read_only = interface["data"]
    stream = interface.get("stream")
    # Since version 3, no stream means that no work is pending. Older versions cannot say.
    may_be_pending = stream is not None or interface.get("version", 0) < 3
    if stream is None and hasattr(value, "__dlpack__"):
        # Through DLPack the producer orders its own work, whichever stream that is on.
        try:
            shared = _adapt_dlpack(value, parameter)
            return shared._replace(read_only=shared.read_only or bool(read_only))
        except ArgumentError:  # DLPack cannot describe some arrays, such as those of records.
            if may_be_pending:
                raise
    if modes.simulated_gpu():
        raise UnsupportedError(
            f"'{parameter}' is a CUDA array that only a real driver can place. On a simulated GPU, "
            "pass a torch tensor."
        )
    gpu = _native.cuda_device_of(address) if address else _native.driver_for(CUDA).current_device()
    # NumPy parses the description, which has the same form as its own, and never reads the memory.
    described = {**interface, "data": (address or 256, read_only), "version": 3}
    carrier = numpy.asarray(SimpleNamespace(__array_interface__=described))
    if not address:
        if carrier.size:
            raise ArgumentError(f"'{parameter}' has elements but no memory. Pass the array's data.")
        return Foreign(0, _dtype_id(carrier) or dtypes.IDS["record"], gpu)
    return Foreign(carrier, gpu=gpu, stream=(stream or _LEGACY_STREAM) if may_be_pending else 0)


def _adapt_dlpack(value: Any, parameter: str) -> Foreign:
    # The producer orders its pending work before the stream that we name.
    stream = _DEFAULT_STREAMS.get(value.__dlpack_device__()[0])
    try:
        try:
            capsule = value.__dlpack__(stream=stream, max_version=(1, 0), copy=False)
        except TypeError:  # The producer is older than DLPack 1.0.
            capsule = value.__dlpack__(stream=stream)
    except BufferError as error:
        raise ArgumentError(
            f"'{parameter}' cannot be shared without a copy ({error}). Make the copy yourself."
        ) from error
    # JAX's arrays are immutable, but its capsules are of the old kind that cannot say so.
    is_jax = type(value).__module__.partition(".")[0] in ("jax", "jaxlib")
    return Foreign(capsule, stream=0 if stream is None else _LEGACY_STREAM, read_only=is_jax)


def stream_handle(stream: Any) -> int:
    if hasattr(stream, "__cuda_stream__"):
        return int(stream.__cuda_stream__()[1])
    for name in ("ptr", "native_handle"):  # CuPy's streams, and torch.Stream
        if hasattr(stream, name):
            return int(getattr(stream, name))
    raise ArgumentError(
        f"stream= is a {type(stream).__name__}. Pass a torch.cuda.Stream, an object with "
        "__cuda_stream__, or a handle as an int."
    )
