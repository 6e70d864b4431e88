"""Matrix products with an output dtype, of 8-bit integers, and of scaled groups."""

from typing import Any

import torch
from torch.nn.functional import ScalingType

from jitkit.interop.torch.internals.cuda import refuse
from jitkit.interop.torch.internals.dispatch import Call, multiplies_natively
from jitkit.sim.operators.bodies import (
    capability,
    deliver,
    implements,
    laid_out_as,
    on_meta,
    require,
    widened,
)

_WITH_DTYPE = ("mm", "bmm", "addmm", "baddbmm")


@implements(*(f"{name}.{overload}" for name in _WITH_DTYPE for overload in ("dtype", "dtype_out")))
def _with_out_dtype(call: Call) -> Any:
    given = (value for name, value in call.arguments.items() if name != "out")
    *addend, left, right = filter(torch.is_tensor, given)
    require(left.dtype == right.dtype, "input dtypes must be the same")
    require(
        call.out_dtype == left.dtype
        or (call.out_dtype == torch.float32 and left.dtype in (torch.float16, torch.bfloat16)),
        "out_dtype must be the same as input dtype or fp32 for fp16/bf16 inputs",
    )
    require(
        all(tensor.dtype in (call.out_dtype, left.dtype) for tensor in addend),
        "self dtype must match either out_dtype or mat1 dtype",
    )
    factors = {"beta": call.beta, "alpha": call.alpha} if addend else {}
    result = call.operator.overloadpacket(*map(widened, (*addend, left, right)), **factors)
    return deliver(call, result.to(call.out_dtype))


@implements(*_WITH_DTYPE, *(f"{name}.out" for name in _WITH_DTYPE), only_half=True)
def _of_halves(call: Call) -> Any:
    """On a processor with no 16-bit arithmetic, float32's kernel is many times faster."""
    given = [v for name, v in call.arguments.items() if name != "out" and torch.is_tensor(v)]
    if len({tensor.dtype for tensor in given}) > 1 or multiplies_natively(given[0].dtype):
        return call.run()
    factors = {"beta": call.beta, "alpha": call.alpha} if len(given) == 3 else {}
    result = call.operator.overloadpacket(*map(widened, given), **factors)
    return deliver(call, result.to(given[0].dtype))


@implements("_int_mm", "_int_mm.out")
def _of_integers(call: Call) -> Any:
    left, right = call.self, call.mat2
    if left.dim() == right.dim() == 2:  # The CPU's kernel refuses the rest.
        rows = left.size(0)
        require(rows > 16, f"self.size(0) needs to be greater than 16, but got {rows}")
        for name, size in (("self", left.size(1)), ("mat2", right.size(1))):
            require(
                size > 0 and size % 8 == 0,
                f"{name}.size(1) needs to be greater than 0 and a multiple of 8, but got {size}",
            )
    return call.run()


@implements("_scaled_grouped_mm")
def _scaled_groups(call: Call) -> Any:
    require(call.scale_result is None, "Scale result not supported yet")
    return _by_rows(call, call.scale_a, call.scale_b)


@implements("_scaled_grouped_mm_v2", "_scaled_grouped_mm_v2.out")
def _scaled_groups_by_recipe(call: Call) -> Any:
    if call.contraction_dim or {*call.recipe_a, *call.recipe_b} != {ScalingType.RowWise.value}:
        refuse("a grouped product with block scales or a contraction_dim")
    return deliver(call, _by_rows(call, call.scale_a[0], call.scale_b[0]))


def _by_rows(call: Call, scale_a: Any, scale_b: Any) -> Any:
    require(
        capability() // 10 in (9, 10),
        "torch._scaled_grouped_mm is only supported on CUDA devices with compute capability = "
        "[9.0, 10.0], or ROCm MI300+",
    )
    if scale_a.dtype != torch.float32:
        refuse("a grouped product with block scales")
    # torch's meta function makes CUDA's checks of shapes and layouts, and pads the result's rows.
    tensors = call.self, call.mat2, scale_a, scale_b, call.offs, call.bias
    promised = torch._scaled_grouped_mm(*map(on_meta, tensors), out_dtype=call.out_dtype)
    left, right = call.self.float(), call.mat2.float()
    if left.dim() == right.dim() == 2:  # The groups cut the inner axis, and each has its scales.
        groups = len(call.offs)
        result = torch._grouped_mm(left, right, call.offs)
        result *= scale_a.view(groups, -1, 1) * scale_b.view(groups, 1, -1)
    else:
        left, right = left.mul_(scale_a.unsqueeze(-1)), right.mul_(scale_b.unsqueeze(-2))
        result = torch._grouped_mm(left, right, call.offs)
    return laid_out_as(promised, result)
