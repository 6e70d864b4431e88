"""HIP gets from jitkit what it would have got from Triton's AMD launcher."""

import random

import pytest
import torch
import triton
import triton.language as tl
from standin import hip
from triton.tools.tensor_descriptor import TensorDescriptor

import jitkit as jk


@pytest.fixture(autouse=True, scope="module")
def tritons_launcher(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TRITON_CACHE_DIR", str(tmp_path_factory.mktemp("triton")))
        with hip.tritons_launcher():
            yield


def assert_same(jitted, *args, ours=None, device=0, **keywords):
    mine = hip.launch_of((ours or jk.kernel(jitted))[3, 2], *args, **keywords)
    with hip.on_device(device):
        assert mine == hip.launch_of(jitted[3, 2], *args, **keywords)
    return mine


@triton.jit
def takes_anything(out, a, b, c):
    places = out + tl.program_id(0) * 64 + tl.arange(0, 64)
    tl.store(places, tl.load(places) + 1)


@pytest.mark.parametrize(("device", "lanes"), [(hip.OTHER_INSTINCT, 64), (hip.RADEON, 32)])
def test_a_block_has_the_targets_warps(device, lanes):
    out = hip.to_gpu(torch.zeros(64), device)
    launch = assert_same(takes_anything, out, 2, 0.5, True, device=device, num_warps=2)
    assert (launch["device"], launch["block"]) == (device, [2 * lanes, 1, 1])


def test_mixtures_of_arguments(x):
    values = [None, True, 1, 16, 17, -(2**31), 2**40, 2**63, 0.1, (3, (x, 1)), x]
    values += [hip.to_gpu(torch.zeros(9, dtype=torch.bfloat16)[1:]), hip.pinned(torch.zeros(4))]
    random.Random(0).shuffle(values)
    ours = jk.kernel(takes_anything)
    for start in range(0, 15, 3):
        assert_same(takes_anything, x, *(values * 2)[start : start + 3], ours=ours)


def test_a_tensor_over_2_gb_gets_its_own_variant(x):
    huge, ours = hip.to_gpu(torch.empty(2**29)), jk.kernel(takes_anything)
    binaries = [assert_same(takes_anything, t, 2, 2, 2, ours=ours)["binary"] for t in (x, huge, x)]
    assert binaries[0] == binaries[2] != binaries[1]


@triton.jit
def square(x, SIZE: tl.constexpr, half: tl.float16, wide: tl.float64, brain: tl.bfloat16):
    places = x + tl.arange(0, SIZE)[:, None] * SIZE + tl.arange(0, SIZE)
    tile = tl.load(places)
    tl.store(places, tl.dot(tile, tile) * half + wide + brain)


@pytest.mark.parametrize("options", [{"waves_per_eu": 2}, {"launch_cooperative_grid": True}])
def test_shared_memory_options_and_annotated_scalars(options):
    x = hip.to_gpu(torch.zeros(32, 32, dtype=torch.float16))
    launch = assert_same(square, x, 32, 0.1, 0.1, 0.1, **options)
    assert launch["shared"] > 0
    assert launch["cooperative"] == ("launch_cooperative_grid" in options)


@triton.jit
def doubles(tiles):
    tiles.store([0, 0], tiles.load([0, 0]) * 2)


def test_a_descriptor_is_passed_in_pieces():
    assert_same(doubles, TensorDescriptor.from_tensor(hip.to_gpu(torch.zeros(32, 64)), [16, 16]))
