"""Unmodified Triton code, routed through jitkit."""

import subprocess
import sys

import pytest
import torch
import triton
import triton.language as tl

import jitkit as jk

CONFIGS = [triton.Config({"BLOCK": size}, num_warps=1) for size in (16, 64)]


@triton.jit
def increment(x, n, BLOCK: tl.constexpr, EVEN: tl.constexpr = False):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    mask = None if EVEN else i < n
    tl.store(x + i, tl.load(x + i, mask) + 1 + EVEN, mask)


def grid(meta):
    return (triton.cdiv(meta["n"], meta["BLOCK"]),)


def test_it_nests_and_undoes_itself(device):
    classes = (triton.JITFunction, triton.runtime.Autotuner, triton.runtime.Heuristics)

    def methods():
        return [{k: v for k, v in vars(each).items() if k != "__slotnames__"} for each in classes]

    before = methods()
    x = torch.zeros(20, device=device)
    with pytest.raises(jk.ArgumentError, match="'n' is missing"), jk.patch_triton():
        with jk.patch_triton():
            increment[grid](x, 20, BLOCK=16)
        increment[(2,)](x, 20, 16, num_warps=2)
        increment[(2,)](x)
    assert x.tolist() == [2] * 20
    assert methods() == before


@pytest.mark.parametrize("sizes", [(2, 1, 1, 5), [2, 1, 1, 0], lambda meta: (2, 1, 1, 5, 7)])
def test_sizes_past_the_third_are_ignored_as_by_triton(device, sizes):
    configs = [triton.Config({"BLOCK": 16}, num_warps=warps) for warps in (1, 2)]
    tuned = triton.autotune(configs, ["n"])(increment)
    guessed = triton.heuristics({"BLOCK": lambda args: 16})(increment)
    hooked = triton.autotune(configs, ["n"], restore_value=["x"])(increment)
    x = torch.zeros(48, device=device)
    with jk.patch_triton():
        increment[sizes](x, 48, 16)
        increment.run(x, 48, 16, grid=sizes, warmup=False)[sizes](x, 48, 16)
        for wrapped in (tuned, guessed, hooked):
            wrapped[sizes](x, 48)
        with pytest.raises(jk.ArgumentError, match="one to three integers"):
            jk.kernel(increment)[sizes](x, 48, 16)
    assert x.tolist() == [6] * 32 + [0] * 16


def test_heuristics_around_a_plain_autotuner_take_effect_once(device):
    tuned = triton.autotune(CONFIGS, key=["n"])(increment)
    kernel = triton.heuristics({"EVEN": lambda args: args["n"] % 64 == 0})(tuned)
    with jk.patch_triton():
        for n, expected in ((100, 1), (128, 2)):
            x = torch.zeros(n, device=device)
            kernel[grid](x, n)
            assert x.tolist() == [expected] * n


def test_an_autotuner_with_hooks_keeps_them(device):
    seen = []
    broken = triton.Config({"BLOCK": 3})
    hooked = triton.Config({"BLOCK": 32}, pre_hook=lambda args: seen.append(args["n"]))
    inner = triton.heuristics({"EVEN": lambda args: args["n"] % args["BLOCK"] == 0})(increment)
    kernel = triton.autotune([broken, hooked], ["n"], restore_value=["x"], cache_results=True)(
        inner
    )
    x = torch.zeros(64, device=device)
    with jk.patch_triton():
        kernel[grid](x, 64)
        seen.clear()
        kernel[grid](x, 64)
    assert (x.tolist(), seen, kernel.best_config) == ([4] * 64, [64], hooked)


def test_one_wrapped_kernel_needs_no_patch(device):
    tuned = triton.autotune(CONFIGS, ["n"], restore_value=["x"], cache_results=True)(increment)
    theirs = triton.heuristics({"EVEN": lambda args: args["n"] % 64 == 0})(tuned)
    x = torch.zeros(64, device=device)
    jk.kernel(theirs)[grid](x, 64)
    assert x.tolist() == [2] * 64 and theirs.fn is tuned and tuned.fn is increment


def test_warmup_and_the_handle_it_returns(device):
    x = torch.zeros(16, device=device)
    with jk.patch_triton():
        compiled = increment.warmup(torch.float32, 16, BLOCK=16, num_warps=2, grid=(1,))
        compiled._init_handles()
        assert x.sum() == 0 and compiled.metadata.shared == 0 and "tt.store" in compiled.asm["ttir"]
        compiled[(1, 1, 1)](x, 16, 16, False)
    assert x.tolist() == [1] * 16


def test_a_parameter_named_like_an_option_is_both(device):
    @triton.jit
    def warps(out, num_warps: tl.constexpr):
        tl.store(out, 10 * num_warps + tl.extra.cuda.num_warps())

    out = torch.zeros(1, device=device)
    with jk.patch_triton():
        warps[(1,)](out, num_warps=2)
    assert out.item() == 22


def test_running_a_whole_script(tmp_path):
    (tmp_path / "library.py").write_text(
        "import triton, triton.language as tl\n@triton.jit\ndef put(x, v):\n    tl.store(x, v)\n"
    )
    (tmp_path / "main.py").write_text(
        "import sys, numpy, library\nx = numpy.zeros(1)\n"
        "library.put[(1,)](x, int(sys.argv[2]))\nprint(__name__, x)\nsys.exit(3)\n"
    )
    command = [sys.executable, "-m", "jitkit", "run", tmp_path / "main.py", "--value", "7"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (3, "__main__ [7.]\n")
