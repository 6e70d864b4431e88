import pytest
import torch

import jitkit as jk

VIEWS = {  # each with the number of elements that it spans
    "whole": (lambda x: x, 24),
    "transposed": (lambda x: x.T, 24),
    "gaps": (lambda x: x[1:3, ::2], 11),
    "expanded": (lambda x: x[2].expand(5, 6), 6),
    "scalar": (lambda x: x[3, 3], 1),
    "empty": (lambda x: x[:0, ::2], 0),
    "conjugate": (lambda x: (x * 1j).conj(), 24),
    "bool": (lambda x: x > 5, 24),
    "with_gradient": (lambda x: x.requires_grad_(), 24),
}


@pytest.mark.parametrize(("view", "span"), VIEWS.values(), ids=VIEWS)
def test_the_copy_keeps_strides_and_spans_its_elements_exactly(device, view, span):
    tensor = view(torch.arange(24.0, device=device).view(4, 6))
    copy = jk.memory.unpooled(tensor)
    assert torch.equal(copy, tensor)
    assert (copy.stride(), copy.storage_offset()) == (tensor.stride(), 0)
    assert copy.untyped_storage().nbytes() == span * tensor.element_size()
    assert not span or copy.data_ptr() != tensor.data_ptr()


@pytest.mark.parametrize("value", [[1], torch.eye(2).to_sparse(), torch.empty(2, device="meta")])
def test_what_has_no_plain_memory_is_refused(value):
    with pytest.raises(jk.ArgumentError, match="unpooled"):
        jk.memory.unpooled(value)
