"""`_scaled_mm`: products of 8-bit and 4-bit floats, with a scale for each tensor, row or block.

The right matrix is transposed here, so both operands are (outer axis, inner axis).
"""

from typing import Any

import torch
from torch.nn.functional import ScalingType, SwizzleType

from jitkit.helpers import cdiv
from jitkit.interop.torch.internals.cuda import refuse
from jitkit.interop.torch.internals.dispatch import Call
from jitkit.sim.operators.bodies import capability, deliver, implements, require

_TENSOR, _ROW = ScalingType.TensorWise, ScalingType.RowWise
_STRIP, _TILE = ScalingType.BlockWise1x128, ScalingType.BlockWise128x128
_NVFP4, _MX = ScalingType.BlockWise1x16, ScalingType.BlockWise1x32

# CUDA takes the first of these pairs of recipes that fits the scales.
_PAIRS = (
    (_TENSOR, _TENSOR),
    (_ROW, _ROW),
    (_TILE, _STRIP),
    (_STRIP, _TILE),
    (_STRIP, _STRIP),
    (_MX, _MX),
    (_NVFP4, _NVFP4),
)
_SWIZZLED = {_NVFP4: (16, torch.float8_e4m3fn), _MX: (32, torch.float8_e8m0fnu)}
_FLOAT4, _FLOAT8 = torch.float4_e2m1fn_x2, (torch.float8_e4m3fn, torch.float8_e5m2)
_FLOAT4_MAGNITUDES = (0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0)


@implements("_scaled_mm", "_scaled_mm.out")
def _by_shapes(call: Call) -> Any:
    _check_matrices(call)
    matrices, scales = (call.self, call.mat2.t()), (call.scale_a, call.scale_b.t())
    for recipes in _PAIRS:
        if recipes[0] in _SWIZZLED:
            scales = call.scale_a, call.scale_b
        if all(map(_fits, recipes, matrices, scales)):
            return _multiply(call, recipes, scales)
    raise RuntimeError(_mismatch(call, call.scale_a, call.scale_b))


@implements("_scaled_mm_v2", "_scaled_mm_v2.out")
def _by_recipes(call: Call) -> Any:
    _check_matrices(call)
    if call.contraction_dim and [axis % 2 for axis in call.contraction_dim] != [1, 0]:
        refuse("_scaled_mm with a contraction_dim")
    recipes = ScalingType(call.recipe_a[0]), ScalingType(call.recipe_b[0])
    (scale_a, *outer_a), (scale_b, *outer_b) = call.scale_a, call.scale_b
    matrices = call.self, call.mat2.t()
    scales = [scale_a, scale_b.t() if recipes[1] == _ROW else scale_b]
    for side, recipe in enumerate(recipes):
        if recipe == _TILE:  # These scales come transposed, with the inner axis padded.
            scales[side] = scales[side][: cdiv(matrices[side].size(1), 128)].t().contiguous()
    has_second_level = recipes[0] == _NVFP4 and len(outer_a) == len(outer_b) == 1
    if (
        recipes not in _PAIRS
        or ((outer_a or outer_b) and not has_second_level)
        or not all(map(_fits, recipes, matrices, scales))
    ):
        raise ValueError(_mismatch(call, scale_a, scale_b))
    swizzles = [*call.swizzle_a[:1], *call.swizzle_b[:1]]
    if recipes[0] in _SWIZZLED and swizzles != [SwizzleType.SWIZZLE_32_4_4.value] * 2:
        raise ValueError("scale_a and scale_b must be swizzled to SWIZZLE_32_4_4 format")
    return _multiply(call, recipes, scales, outer_a[0] * outer_b[0] if has_second_level else 1)


def _check_matrices(call: Call) -> None:
    left, right = call.self, call.mat2
    require(
        capability() >= 89,
        "torch._scaled_mm is only supported on CUDA devices with compute capability >= 9.0 or 8.9, "
        "or ROCm MI300+",
    )
    for name, matrix in (("mat1", left), ("mat2", right)):
        require(matrix.dim() == 2, f"{name} must be a matrix")
        require(
            matrix.dtype in (*_FLOAT8, _FLOAT4),
            f"Expected {name} to be Float8 or Float4_x2 matrix got {matrix.dtype}",
        )
    first, second = ("x".join(map(str, matrix.shape)) for matrix in (left, right))
    require(
        left.size(1) == right.size(0),
        f"mat1 and mat2 shapes cannot be multiplied ({first} and {second})",
    )
    require(
        left.size(1) % 16 == 0,
        f"Expected trailing dimension of mat1 to be divisible by 16 but got mat1 shape: ({first}).",
    )
    require(right.size(1) % 16 == 0, f"mat2 shape ({second}) must be divisible by 16")
    require(
        left.stride(1) == right.stride(0) == 1 or not (left.numel() and right.numel()),
        "Only multiplication of row-major and column-major matrices is supported by cuBLASLt",
    )
    if left.dtype == right.dtype == torch.float8_e5m2:
        raise ValueError("Multiplication of two Float8_e5m2 matrices is not supported")


def _mismatch(call: Call, scale_a: Any, scale_b: Any) -> str:
    tensors = {"a": call.self, "b": call.mat2, "scale_a": scale_a, "scale_b": scale_b}
    described = (
        f"{name} is {tensor.dtype} of size {list(tensor.shape)} and stride {list(tensor.stride())}"
        for name, tensor in tensors.items()
    )
    return f"Invalid scaling configuration. No recipe of CUDA's fits: {'; '.join(described)}."


def _swizzled_tiles(recipe: Any, matrix: Any) -> tuple[int, int]:
    """Swizzled scales come in tiles of 128 rows and 4 columns."""
    inner = matrix.size(1) * (2 if matrix.dtype == _FLOAT4 else 1)
    return cdiv(matrix.size(0), 128), cdiv(inner, 4 * _SWIZZLED[recipe][0])


def _fits(recipe: Any, matrix: Any, scale: Any) -> bool:
    if recipe in _SWIZZLED:
        rows, columns = _swizzled_tiles(recipe, matrix)
        is_typed = scale.dtype == _SWIZZLED[recipe][1] and (
            recipe == _MX or matrix.dtype == _FLOAT4
        )
        return bool(
            is_typed and scale.numel() == rows * columns * 128 * 4 and scale.is_contiguous()
        )
    if matrix.dtype == _FLOAT4 or scale.dtype != torch.float32:
        return False
    if recipe == _TENSOR:
        return bool(scale.numel() == 1)
    rows = cdiv(matrix.size(0), 128) if recipe == _TILE else matrix.size(0)
    columns = 1 if recipe == _ROW else cdiv(matrix.size(1), 128)
    return bool(
        scale.shape == (rows, columns)
        and (scale.t() if recipe == _STRIP else scale).is_contiguous()
    )


def _dequantized(recipe: Any, matrix: Any, scale: Any) -> Any:
    if matrix.dtype == _FLOAT4:
        pairs = matrix.view(torch.uint8).long()
        magnitudes = torch.tensor(_FLOAT4_MAGNITUDES, dtype=torch.float32)
        codes = torch.stack((pairs & 15, pairs >> 4), -1).flatten(1)
        values = torch.cat((magnitudes, -magnitudes))[codes]
    else:
        values = matrix.float()
    if recipe in (_TENSOR, _ROW):
        return values * scale.reshape(-1, 1)
    width = 128
    if recipe in _SWIZZLED:
        (rows, columns), width = _swizzled_tiles(recipe, matrix), _SWIZZLED[recipe][0]
        tiles = scale.float().view(rows, columns, 32, 4, 4)
        scale = tiles.permute(0, 3, 2, 1, 4).reshape(rows * 128, columns * 4)
    elif recipe == _TILE:
        scale = scale.repeat_interleave(128, 0)
    return values * scale.repeat_interleave(width, 1)[: values.size(0), : values.size(1)]


def _multiply(call: Call, recipes: Any, scales: Any, factor: Any = 1) -> Any:
    if _STRIP in recipes and capability() != 90:
        raise NotImplementedError("DeepSeek-style (1x128, 128x128) scaling only supported on SM90")
    require(
        recipes[0] not in _SWIZZLED or capability() >= 100,
        "CUBLAS_STATUS_NOT_SUPPORTED: block scales need compute capability 10.0 or more",
    )
    dtype = call.out_dtype or (call.self if call.get("out") is None else call.out).dtype
    if recipes[0] == _ROW and dtype.itemsize == 1:
        raise ValueError(
            "Only bf16, fp16, and fp32 output types are supported for row-wise scaling."
        )
    left, right = map(_dequantized, recipes, (call.self, call.mat2.t()), scales)
    result = (left @ right.t()).mul_(factor)
    if (bias := call.bias) is not None:
        require(
            bias.numel() == len(right), f"Bias must be size {len(right)} but got {bias.numel()}"
        )
        require(dtype != torch.float32, "Bias is not supported when out_dtype is set to Float32")
        allowed = (dtype,) if dtype.itemsize == 2 else (torch.float16, torch.bfloat16)
        require(bias.dtype in allowed, f"Bias must be one of {allowed}, but got {bias.dtype}")
        result += bias.flatten()
    if dtype in _FLOAT8:
        if call.get("scale_result") is not None and call.scale_result.item() != 1:
            refuse("_scaled_mm's scale_result")
        result.clamp_(torch.finfo(dtype).min, torch.finfo(dtype).max)  # cuBLAS saturates.
    return deliver(call, result.to(dtype))
