"""Tensors that torch takes for CUDA ones, over host memory, with a CPU or a CUDA build of torch.

No torch operation can run on them: fill a tensor and take views on the host, then call `to_gpu`.
"""

import ctypes
import weakref

import torch

from standin.recorder import library

HAS_CUDA_TORCH = torch.version.cuda is not None
_DL_CPU, _DL_CUDA = 1, 2
_PINNED = -1
_API_NAME = b"dlpack_exchange_api"


class _ManagedTensor(ctypes.Structure):
    """DLManagedTensorVersioned, as far as its device."""

    _fields_ = (
        ("header", ctypes.c_uint64 * 4),
        ("data", ctypes.c_void_p),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
    )


_Managed = ctypes.POINTER(_ManagedTensor)


class _ExchangeApi(ctypes.Structure):
    """DLPackExchangeAPI."""

    _fields_ = (
        ("header", ctypes.c_uint64 * 3),
        ("export", ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.POINTER(_Managed))),
        ("wrap", ctypes.PYFUNCTYPE(ctypes.c_int, _Managed, ctypes.POINTER(ctypes.py_object))),
        ("read", ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.c_void_p)),
        ("stream", ctypes.PYFUNCTYPE(ctypes.c_int, *[ctypes.c_int32] * 2, ctypes.c_void_p)),
    )


_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)
_exchange = _ExchangeApi.from_address(
    _capsule_pointer(torch.Tensor.__dlpack_c_exchange_api__, _API_NAME)
)


def relabelled(tensor: torch.Tensor, device_type: int, index: int) -> torch.Tensor:
    managed, wrapped = _Managed(), ctypes.py_object()
    _exchange.export(tensor, managed)
    managed.contents.device_type, managed.contents.device_id = device_type, index
    _exchange.wrap(managed, wrapped)
    result = wrapped.value
    ctypes.pythonapi.Py_DecRef(wrapped)  # The exchange API handed over a reference.
    return result


def subclass_on(device_type: int) -> type:
    """Tensors on a type of device that this torch lacks. Each needs a `number`."""

    def read(tensor, described):
        result = _exchange.read(tensor, described)
        (ctypes.c_int32 * 2).from_address(described + 8)[:] = device_type, tensor.number
        return result

    def stream(_, number, found):
        ctypes.c_void_p.from_address(found).value = Elsewhere.streams.get(number)
        return 0

    api = _ExchangeApi.from_buffer_copy(_exchange)
    api.read, api.stream = type(api.read)(read), type(api.stream)(stream)
    new_capsule = ctypes.PYFUNCTYPE(ctypes.py_object, *[ctypes.c_void_p] * 3)(
        ("PyCapsule_New", ctypes.pythonapi)
    )

    class Elsewhere(torch.Tensor):
        kept, streams = api, {}
        __dlpack_c_exchange_api__ = new_capsule(ctypes.addressof(api), _API_NAME, None)
        __torch_function__ = torch._C._disabled_torch_function_impl

    return Elsewhere


def _adopted_copy(tensor: torch.Tensor, device: int) -> torch.Tensor:
    storage = tensor.untyped_storage().clone()
    if storage.nbytes():
        base = ctypes.c_void_p(storage.data_ptr())
        library().standin_adopt(base, ctypes.c_size_t(storage.nbytes()), device)
        weakref.finalize(storage, library().standin_disown, base)
    copy = torch.empty(0, dtype=tensor.dtype)
    return copy.set_(storage, tensor.storage_offset(), tensor.shape, tensor.stride())


def to_gpu(tensor: torch.Tensor, device: int = 0) -> torch.Tensor:
    """A copy on that device, with the same strides and the same offset into its storage."""
    return relabelled(_adopted_copy(tensor, device), _DL_CUDA, device)


def gpu_zeros(*shape: int, dtype: torch.dtype = torch.float32, device: int = 0) -> torch.Tensor:
    return to_gpu(torch.zeros(shape, dtype=dtype), device)


def host_view(tensor: torch.Tensor) -> torch.Tensor:
    """A CPU tensor over the same memory."""
    return relabelled(tensor, _DL_CPU, 0)


def pinned(tensor: torch.Tensor) -> torch.Tensor:
    """A copy in host memory that the driver knows as page-locked."""
    return _adopted_copy(tensor, _PINNED)
