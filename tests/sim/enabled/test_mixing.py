import pytest
import torch
from sim.mixing import ALLOWED, REFUSED, evaluate


@pytest.mark.parametrize("expression", ALLOWED)
def test_what_cuda_takes_gives_the_cpus_result(expression):
    results = []
    for device in ("sim:1", "cpu"):
        torch.manual_seed(0)
        results.append(evaluate(expression, device))
    torch.testing.assert_close(*results, check_device=False)
    assert results[0][0].device == torch.device("sim:1")


@pytest.mark.parametrize("expression", REFUSED)
def test_what_cuda_refuses_is_refused(expression):
    evaluate(expression, "cpu")
    with pytest.raises(RuntimeError, match=r"same device|device type for generator"):
        evaluate(expression, "sim")


def test_two_indices_do_not_mix():
    first, second = torch.ones(2, device="sim:0"), torch.ones(2, device="sim:1")
    for other in (second, second[0]):
        with pytest.raises(RuntimeError, match=r"sim:0 and sim:1! Move 'other' of aten::add"):
            first + other
    with pytest.raises(RuntimeError, match="on the same device as the indexed tensor"):
        first[second.long()]
    assert first.copy_(second * 3).tolist() == [3, 3]


def test_the_host_cannot_read_it_directly():
    x = torch.ones(2, device="sim")
    with pytest.raises(TypeError, match=r"Use Tensor\.cpu"):
        x.numpy()
    with pytest.raises(AssertionError, match="'device' do not match"):
        torch.testing.assert_close(x, x.cpu())
    with pytest.raises(RuntimeError, match="device"):
        x.set_(torch.ones(2).untyped_storage())
