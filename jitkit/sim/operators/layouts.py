"""Operators whose results CUDA and the CPU lay out differently, which compiled code asserts."""

from typing import Any

import torch

from jitkit.interop.torch.internals.dispatch import Call
from jitkit.sim.operators.bodies import implements, laid_out_as, on_meta

_MAX = 2  # This is the mode of an embedding bag that takes the maximum.


@implements("_linalg_svd", "linalg_eig", "nonzero_static")
def _as_predicted(call: Call) -> Any:
    result = call.run()
    name, input = next(iter(call.arguments.items()))
    promised = call.run(**{name: on_meta(input)})
    if torch.is_tensor(result):
        return laid_out_as(promised, result)
    return tuple(map(laid_out_as, promised, result))


@implements("_embedding_bag", "_embedding_bag_forward_only")
def _embedding_bag(call: Call) -> Any:
    out, bags, sizes, maxima = call.run()
    indices, starts = call.indices, call.offsets.contiguous()
    if len(bags) != len(indices):  # The CPU's fast sum does not record each index's bag.
        bags = torch.searchsorted(starts, torch.arange(len(indices)), right=True) - 1
    sizes = torch.nn.functional.pad(sizes, (0, len(starts) - len(sizes)))
    return out, bags.to(sizes.dtype), sizes, maxima if call.mode == _MAX else maxima.new_empty(0)
