"""The CUDA runtime as a program sees it. runtime_calls.cu has the checks of each call."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
from standin.build import compile_cxx, cuda_include_folders, project_includes

from jitkit import _cudart
from jitkit.cpp_extension.runtime import attributes, variables
from jitkit.errors import UnsupportedError

HERE = Path(__file__).parent
CORRECT = [
    "devices",
    "memory",
    "symbols",
    "launches",
    "graphs",
    "nodes",
    "assertion",
    "reset",
    "maps",
]
BUGS = {
    "overrun": r"fill\(out, value\): \S+runtime_calls.cu:\d+: an out-of-bounds write .* of 'out' "
    r".* has 16 bytes, and it points 12 into them",
    "struct": r"out-of-bounds read .* of 'to.rows\[1\]'",
    "freed": r"a use after free: .* of 'out'",
    "freed_twice": r"cudaFree got memory that has been freed already",
    "host": r"of 'out' .* points to host memory",
    "peer": r"of 'out' .* points to another device's memory",
    "copy": r"cudaMemcpy: .* spans 32 bytes of its source, whose allocation ends after 16",
    "direction": r"cudaMemcpy: its target is host memory",
    "symbol": r"copies 8 bytes at offset 0 of 'counter', which has 4",
    "unasked": r"fill: the launch failed with cudaErrorInvalidConfiguration, .* is empty",
    "unseen_assertion": r"LaunchError: add\(to, value\): .*assertion `value >= 0` failed",
    "layout": r"ArgumentError: unlike: .* has 4 bytes at offset 0 on the host, but 8 at 0",
    "virtual": r"UnsupportedError: use: it calls through a pointer, and make has stored",
    "map": r"innermost side must be a multiple of 16 bytes",
}

# One process runs the program many times, and so compiles it once.
_RUNNER = """
import json, os, sys, tempfile
from pathlib import Path
from jitkit import running
from jitkit.cpp_extension import programs

running.export("A100", 2, True)
results, report = {}, os.fdopen(os.dup(1), "w")
for case in sys.argv[2:]:
    with tempfile.TemporaryFile("w+") as output:
        os.dup2(output.fileno(), 1), os.dup2(output.fileno(), 2)
        status = programs.run(Path(sys.argv[1]), [], case.split())
        output.seek(0)
        results[case] = status, output.read()
json.dump(results | {"imported torch": "torch" in sys.modules}, report)
report.close()
"""


@pytest.fixture(scope="module")
def outcomes():
    cases = [*CORRECT, "exit", *(f"bug {name}" for name in BUGS)]
    command = [sys.executable, "-c", _RUNNER, HERE / "runtime_calls.cu", *cases]
    return json.loads(subprocess.run(command, stdout=-1, check=True, timeout=600).stdout)


def test_calls_behave_as_cuda_documents(outcomes):
    for case in CORRECT:
        status, output = outcomes[case]
        assert status == 0 and f"{case} ended" in output, output
    assert outcomes["exit"] == [3, ""]
    assert not outcomes["imported torch"]


def test_a_bug_ends_the_program_although_it_reads_no_status(outcomes):
    for name, message in BUGS.items():
        status, output = outcomes[f"bug {name}"]
        assert status == 1 and re.search(message, output), (name, output)


def test_the_runtimes_declarations_agree_with_the_real_headers(tmp_path):
    root = HERE.parents[1]
    types = (root / "csrc/cudart/types.h").read_text()
    statuses = re.findall(r"k(\w+) = \d+", types.partition("enum Status")[2].partition("}")[0])
    numbers = re.findall(r"^ +([1-9]\d*): .*# (\w+)$", Path(attributes.__file__).read_text(), re.M)
    assert len(statuses) > 30 and len(numbers) > 40
    same = [
        *(f"int(k{name}) == cuda{'Error' * (name != 'Success')}{name}" for name in statuses),
        *(f"{number} == cudaDevAttr{name}" for number, name in numbers),
    ]
    members = {
        (
            "FuncAttributes",
            "cudaFuncAttributes",
        ): "non_portable_cluster nonPortableClusterSizeAllowed",
        ("LaunchAttribute", "cudaLaunchAttribute"): "value val",
        ("LaunchConfig", "cudaLaunchConfig_t"): "attribute_count numAttrs",
        ("PointerAttributes", "cudaPointerAttributes"): "host_pointer hostPointer",
        ("Copy3D", "cudaMemcpy3DParms"): "kind kind",
        ("KernelNode", "cudaKernelNodeParams"): "extra extra",
        ("MemsetNode", "cudaMemsetParams"): "height height",
        ("HostNode", "cudaHostNodeParams"): "data userData",
    }
    for (ours, theirs), names in members.items():
        own, real = names.split()
        same.append(f"offsetof({ours}, {own}) == offsetof({theirs}, {real})")
    same.append("sizeof(LaunchAttribute) == sizeof(cudaLaunchAttribute)")
    source = '#include <cuda_runtime.h>\n#include "cudart/types.h"\nusing namespace jitkit::cudart;'
    source += "".join(f"\nstatic_assert({each});" for each in same)
    compile_cxx(["-fsyntax-only", *project_includes(tmp_path), "-xc++", "-"], source)


def test_each_call_is_one_of_cudas_and_is_in_the_manual():
    names = {name for name in _cudart.wrapped_names() if name.startswith("cu")}
    manual = (HERE.parents[1] / "docs/cuda-runtime.md").read_text()
    assert {name.removesuffix("_v2") for name in names} <= set(re.findall(r"\w+", manual))
    headers = [
        path.read_text(errors="replace")
        for folder in cuda_include_folders()
        for name in ("cuda.h", "cuda_runtime_api.h")
        if (path := folder / name).exists()
    ]
    elsewhere = {"cudaProfilerStart", "cudaProfilerStop"}
    only_in_cuda_12 = {"cudaThreadSynchronize", "cudaStreamGetCaptureInfo_v2"}
    assert names - set(re.findall(r"\w+", "".join(headers))) <= elsewhere | only_in_cuda_12


def test_a_gpus_kernel_may_not_store_the_address_of_its_copy_of_a_variable():
    def ptx(stored):
        return f"""
.global .align 4 .b8 pool[64];
.entry k() {{
    mov.u64 %rd1, pool;
    cvta.global.u64 %rd2, %rd1;
    add.s64 %rd3, %rd2, 8;
    st.global.u64 [%rd3], {stored};
}}"""

    assert [each.name for each in variables.to_share(ptx("%rd9"), True)] == ["pool"]
    assert variables.to_share(ptx("%rd3"), False)
    with pytest.raises(UnsupportedError, match="stores the address of the variable 'pool'"):
        variables.to_share(ptx("%rd3"), True)
