"""Another package adds a type of device through an entry point."""

import json
import struct

import pytest

PROVIDER = """
dlpack_type = 16
launches, waits = [], []

def target(index):
    return "sm_80"

def load(index, artifact):
    def launch(launch):
        if launch.grid[0] == 13:
            raise OSError("unlucky")
        launches.append((index, "ptx" in artifact.asm, launch))
    return launch

def synchronize(index):
    waits.append(index)
"""
POINTS = """[jitkit.devices]
broken = no_such_module
cuda = toy_device
toy = toy_device
"""
START = """
import json, sys, torch, jitkit as jk
from standin import tensors

x = torch.zeros(8).as_subclass(tensors.subclass_on(16))
x.number = 1
source = "__constant__ short c; __global__ void k(float* x, double a) { *x = a * c; }"
kernel = jk.from_source(source, "k", grid=2, block=(8, 4), params=["x", "a"])
"""


@pytest.fixture
def run_with_plugin(tmp_path, run_python):
    (info := tmp_path / "toy_device-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: toy-device\nVersion: 1\n")
    (info / "entry_points.txt").write_text(POINTS)
    (tmp_path / "toy_device.py").write_text(PROVIDER)
    return lambda script: run_python(START + script)


def test_a_launch_reaches_it_checked_and_packed(run_with_plugin):
    script = """
assert "toy_device" not in sys.modules
kernel(x, 0.5, constants={"c": 3})
kernel.bind("toy:1", grid=5)
kernel(x, 2, stream=7)
jk.synchronize()
import toy_device
print(json.dumps([x.data_ptr(), toy_device.waits, toy_device.launches], default=bytes.hex))
"""
    address, waits, (first, second) = json.loads(run_with_plugin(script))
    params = [struct.pack("P", address).hex(), struct.pack("d", 0.5).hex()]
    assert first == [1, True, [[2, 1, 1], [8, 4, 1], None, 0, False, None, params, {"c": "0300"}]]
    grid, *_, stream, _, constants = second[2]
    assert (grid, stream, constants, waits) == ([5, 1, 1], 7, {"c": "0000"}, [1])


def test_failures_are_explained(run_with_plugin):
    script = """
for action in (
    lambda: kernel[13](x, 1),
    lambda: kernel(x.as_subclass(torch.Tensor), 1, device="toy"),
    lambda: kernel.bind("broken"),
    lambda: jk.autotune({"shared": [0, 4]})(kernel)(x, 1),
):
    try:
        action()
    except Exception as error:
        print(type(error).__name__, error)
"""
    own, mixed, broken, tuned = run_with_plugin(script).splitlines()
    assert own == "OSError unlucky"
    assert "the launch is on toy:0 but 'x' is on cpu" in mixed
    assert "'broken' (no_such_module) failed: No module named" in broken
    assert "'cuda' failed: its name or its DLPack type, 16, is taken" in broken
    assert "nothing can be timed on toy:1" in tuned
