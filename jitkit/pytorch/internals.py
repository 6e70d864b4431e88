"""Every use of torch's private interfaces, for 2.11 and later."""

import re
import threading
from collections.abc import Callable
from importlib import resources
from types import CodeType, ModuleType
from typing import Any

import torch
from torch._subclasses.fake_tensor import FakeTensor
from torch._subclasses.functional_tensor import FunctionalTensor

from jitkit import _native

any_requires_grad: Callable[..., bool] = torch._C._any_requires_grad
is_autocasting: Callable[[], bool] = torch._C._is_any_autocast_enabled
without_autocast: Callable[[], Any] = torch._C._DisableAutocast
bump_versions: Callable[[list[Any]], None] = torch._C._increment_version


class _State(threading.local):
    skips_launches = False


state = _State()
"""While `skips_launches`, a function is being run only for the shapes of its results."""


def is_traced(value: Any) -> bool:
    if not isinstance(value, torch.Tensor) or isinstance(value, FakeTensor | FunctionalTensor):
        return True
    return state.skips_launches and bool(value.is_meta)


def share_memory(a: Any, b: Any) -> bool:
    return (a if a._base is None else a._base) is (b if b._base is None else b._base) or bool(
        torch._C._is_alias_of(a, b)
    )


def never_trace(code: CodeType) -> None:
    frames = torch._C._dynamo.eval_frame
    skip = frames._FrameAction.SKIP
    frames.set_code_exec_strategy(code, frames._FrameExecStrategy(skip, skip))


def watch_profiler() -> None:
    _native.watch_profiler(vars(torch.autograd.profiler), "_is_profiler_enabled")


def enter_range(kernel: Any) -> Any:
    scope = torch._C._profiler._RecordFunctionFast(getattr(kernel, "__name__", "jitkit"))
    scope.__enter__()
    return scope


def with_autograd(operator: Any, formula: Any) -> Callable[..., Any]:
    """torch's own kernel for the autograd key. It reads the formula's two fields at each call."""
    from torch._library.autograd import make_autograd_impl

    kernel: Callable[..., Any] = make_autograd_impl(operator, formula)
    return kernel


class Formula:
    _backward_fn: Callable[..., Any] | None = None
    _setup_context_fn: Callable[..., Any] | None = None

    def set(self, backward: Callable[..., Any], setup: Callable[..., Any] | None) -> None:
        self._backward_fn, self._setup_context_fn = backward, setup


def plain_function(
    operator: Any, formula: Formula, run: Callable[..., Any]
) -> Callable[..., Any] | None:
    """A quicker way to record a backward, unless lists or keywords need torch's own."""
    schema = operator._schema
    types = [str(each.type) for each in (*schema.arguments, *schema.returns)]
    if any(each.kwarg_only for each in schema.arguments) or re.search(
        r"List.*Tensor", " ".join(types)
    ):
        return None
    defaults = tuple(each.default_value for each in schema.arguments)

    def forward(ctx: Any, *args: Any) -> Any:
        result = run(*args)
        if formula._setup_context_fn:
            formula._setup_context_fn(ctx=ctx, inputs=args, output=result)
        return result

    def backward(ctx: Any, *gradients: Any) -> Any:
        assert formula._backward_fn
        return formula._backward_fn(ctx, *gradients)

    members = {"forward": staticmethod(forward), "backward": staticmethod(backward)}
    function = type(operator.__name__.partition(".")[0], (torch.autograd.Function,), members)
    apply = vars(torch._C._FunctionBase)["apply"].__get__(None, function)
    # The dispatcher drops trailing arguments that have their default values.
    return lambda *args: apply(*args, *defaults[len(args) :])


def only_backend_remains(keys: Any) -> bool:
    """Whether a call at the autograd key would next reach a device's kernel."""
    key = torch._C.DispatchKey
    if keys.has(key.FuncTorchDynamicLayerBackMode):
        return False
    below = (keys & torch._C._after_autograd_keyset).remove(key.ADInplaceOrView)
    highest = below.remove(key.BackendSelect).highestPriorityTypeId()
    return highest in (key.CPU, key.CUDA, key.PrivateUse1)


def plain_tensor_arguments(operator: Any) -> list[int] | None:
    """Their positions; None if tensors can also come in lists, as None or by keyword."""
    arguments = enumerate(operator._schema.arguments)
    tensors = {index: each for index, each in arguments if "Tensor" in str(each.type)}
    is_plain = all(str(each.type) == "Tensor" and not each.kwarg_only for each in tensors.values())
    return list(tensors) if is_plain else None


def mutated_arguments(operator: Any) -> list[tuple[int, str]]:
    arguments = enumerate(operator._schema.arguments)
    return [(i, each.name) for i, each in arguments if each.alias_info and each.alias_info.is_write]


def forget(library: Any) -> None:
    library._destroy()


def private_device_name() -> str | None:
    """That of the device which has torch's one slot for an added one, PrivateUse1."""
    name: str = torch._C._get_privateuse1_backend_name()
    return None if name == "privateuseone" else name


def name_private_device(name: str, module: ModuleType) -> None:
    torch.utils.rename_privateuse1_backend(name)
    torch._register_device_module(name, module)
    torch.utils.generate_methods_for_privateuse1_backend(for_storage=True)


def hide_cuda(refuse: Callable[[], None]) -> None:
    """Makes torch call `refuse` where it would start CUDA.

    It also counts no GPUs, since parts of torch, such as Dynamo, start CUDA if there are any.
    """
    torch.cuda._is_compiled = lambda: False
    torch._C._cuda_init = refuse


def compile_without_inductor(device_type: str) -> None:
    """Inductor has no code for an added device, so graphs that use it get "aot_eager" instead."""
    backend = torch._TorchCompileInductorWrapper
    inductor = backend.__call__

    def choose(self: Any, graph: Any, inputs: Any, **keywords: Any) -> Any:
        values = (node.meta.get("example_value") for node in graph.graph.nodes)
        if any(isinstance(v, torch.Tensor) and v.device.type == device_type for v in values):
            return torch._dynamo.lookup_backend("aot_eager")(graph, inputs)
        return inductor(self, graph, inputs, **keywords)

    backend.__call__ = choose


def operators_on_one_device() -> list[str]:
    """Those whose CUDA kernels begin by refusing tensors on other devices, scalars too."""
    table = resources.files("torchgen") / "packaged/ATen/native/native_functions.yaml"
    rows = table.read_text("utf-8").split("\n- func: ")[1:]
    return [f"aten::{row.partition('(')[0]}" for row in rows if "device_check: NoCheck" not in row]
