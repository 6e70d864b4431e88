"""What patched kernels do beyond Triton's runtime. tests/gpu_path compares the two."""

import sys
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
import triton
import triton.language as tl
import triton.testing
from torch.fx.experimental.proxy_tensor import make_fx
from triton import knobs
from triton.experimental import gluon

import jitkit as jk


def add_sums(x, sums, n, B: tl.constexpr):
    i = tl.program_id(0) * B + tl.arange(0, B)
    at = sums + tl.program_id(0)
    tl.store(at, tl.load(at) + tl.sum(tl.load(x + i, i < n, 0.0)))


def grid(meta):
    return (triton.cdiv(meta["n"], meta["B"]),)


def tuned(sizes=(16, 32), pre_hook=None, **options):
    configs = [triton.Config({"B": size}, pre_hook=pre_hook) for size in sizes]
    return triton.autotune(configs, ["n"], **options)(triton.jit(add_sums))


def total(kernel, x):
    sums = torch.zeros(4)
    kernel[grid](x, sums, 64)
    return sums.sum()


@pytest.fixture
def patched():
    with jk.patch_triton():
        yield


def test_best_config_says_how_partial_results_are_laid_out(patched):
    kernel, x = tuned(), torch.arange(64.0)
    for n in (64, 48, 64):
        sums = torch.zeros(4)
        kernel[grid](x, sums, n)
        parts = x[:n].split(kernel.best_config.kwargs["B"])
        assert sums[: len(parts)].tolist() == [part.sum() for part in parts]


@pytest.mark.parametrize("do_bench", [None, lambda call, quantiles: [1.0] * 3])
def test_a_configuration_with_wrong_results_gets_a_warning(patched, do_bench):
    x, sums = torch.ones(32), torch.zeros(1)
    with pytest.warns(RuntimeWarning, match=r"(?s)add_sums give different results.*B: 16"):
        tuned((32, 64, 16), do_bench=do_bench)[(1,)](x, sums, 32)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        tuned((32, 64), do_bench=do_bench, reset_to_zero=["sums"])[(1,)](x, sums, 32)
    assert sums.item() == 32


def test_a_clock_that_needs_a_gpu_gives_way_to_jitkits(patched, device):
    def clock(call, quantiles):
        return triton.testing.do_bench(call, warmup=1, rep=1, quantiles=quantiles)

    x, sums = torch.ones(16, device=device), torch.zeros(1, device=device)
    tuned(do_bench=clock, restore_value=["sums"])[(1,)](x, sums, 16)
    assert sums.item() == 16


def test_threads_may_tune_at_once(patched):
    kernel = tuned()
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(total, [kernel] * 3, torch.ones(3, 64))) == [64] * 3


def test_a_warm_launch_runs_only_the_brackets_in_python(patched):
    kernel, x, sums, called = tuned(reset_to_zero=["sums"]), torch.ones(16), torch.zeros(1), []

    def launch_both():
        kernel[(1,)](x, sums, 16)
        kernel.fn[(1,)](x, sums, 16, 16)

    for _ in range(2):
        launch_both()
    sys.setprofile(lambda frame, event, _: event == "call" and called.append(frame.f_code.co_name))
    try:
        launch_both()
    finally:
        sys.setprofile(None)
    assert called == ["launch_both", "brackets", "brackets"] and sums.item() == 96


def test_the_compiled_kernel_on_the_cpu(patched, monkeypatch):
    monkeypatch.setattr(triton.compiler.compiler, "compile", lambda *_, **__: pytest.fail("built"))
    x, sums = np.ones(32, np.float32), torch.zeros(1)
    compiled = triton.jit(add_sums)[(1,)](x, sums, np.int32(32), 16, num_warps=2)
    assert compiled.name == "add_sums" and "tt.reduce" in compiled.asm["ttir"]
    compiled[1, 1, 1](x, sums, 32, 32)  # the block's size is compiled in
    compiled.run(1, 1, 1, None, compiled.function, None, None, None, None, x, sums, 8, None)
    assert sums.item() == 16 + 16 + 8 and compiled.metadata.num_warps == 2
    with pytest.raises(jk.ArgumentError, match="compiled for a float32 tensor as 'sums'"):
        compiled[1, 1, 1](x, sums.double(), 32, 16)


def test_what_only_tritons_runtime_can_do_is_refused(patched):
    args = torch.ones(16), torch.zeros(1), 16, 16
    with pytest.raises(jk.UnsupportedError, match="Gluon"):
        gluon.jit(add_sums)[(1,)](*args)
    with knobs.compilation.scope(), pytest.raises(jk.UnsupportedError, match="KERNEL_OVERRIDE"):
        knobs.compilation.override = True
        triton.jit(add_sums)[(1,)](*args)


def test_a_subclass_keeps_its_own_methods():
    class Last(triton.runtime.Autotuner):
        def prune_configs(self, keywords):
            return super().prune_configs(keywords)[-2:]

    inner = tuned((8, 16, 32))
    kernel = jk.kernel(Last(inner.fn, inner.arg_names, inner.configs, ["n"], None, None))
    with jk.sanitize():  # the pruned configuration would write past the end
        assert total(kernel, torch.ones(64)) == 64 and isinstance(kernel, Last)
    assert list(kernel.configs_timings) == inner.configs[1:]
    assert sum(map(len, [cache[0] for cache in kernel.fn.device_caches.values()])) == 2


@pytest.fixture
def compiled():
    yield lambda f, **options: torch.compile(f, backend="aot_eager", **options)
    torch.compiler.reset()


def test_a_rerouted_autotuner_enters_the_graph(compiled):
    inner = triton.heuristics({"n": lambda args: args["x"].numel()})(tuned())
    kernel = jk.kernel(inner)

    def function(x):
        sums = torch.ones(4)
        kernel[grid](x + 1, sums)
        return sums.sum()

    for x in torch.arange(128.0).view(2, 64):
        assert compiled(function, fullgraph=True)(x) == (x + 1).sum() + 4


@pytest.mark.filterwarnings("ignore:jitkit. some configurations")
def test_hooks_break_the_graph_and_still_run(compiled):
    kernel = jk.kernel(tuned(pre_hook=lambda args: args["sums"].fill_(1)))

    def function(x):
        return total(kernel, x + 1) + 0 * kernel.best_config.num_warps

    for _ in range(2):
        assert compiled(function)(torch.ones(64)) == 128 + 4


def test_best_config_is_never_stale_inside_a_graph(compiled):
    kernel = jk.kernel(tuned())
    total(kernel, torch.ones(64))
    with pytest.raises(Exception, match="best_config of add_sums is not known"):
        compiled(lambda x: total(kernel, x) * kernel.best_config.kwargs["B"])(torch.ones(64))


def test_patched_kernels_under_torch_compile(patched, compiled):
    kernel = tuned()
    function = compiled(lambda x: total(kernel, x * 2))
    assert [function(torch.ones(64)) for _ in range(3)] == [128] * 3


@pytest.mark.filterwarnings("ignore:Dynamo does not know")
def test_a_warm_run_method_under_torch_compile(patched, compiled):
    kernel = tuned((16,))

    def function(x):
        sums = torch.zeros(4)
        kernel.run(x, sums, 64, grid=(4,), warmup=False)
        kernel.fn.run(x, sums, 64, 16, grid=(4,), warmup=False)
        return sums.sum()

    assert [f(torch.ones(64)) for f in (function, function, compiled(function))] == [128] * 3


def test_a_subclass_keeps_its_choices_for_each_emulated_gpu_apart(patched):
    class Subclass(triton.runtime.Autotuner):
        def run(self, *args, **keywords):
            self.cache.setdefault((args[2], "torch.float32", "torch.float32"), self.configs[0])
            return super().run(*args, **keywords)

    plain = tuned()
    kernel = Subclass(plain.fn, plain.arg_names, plain.configs, ["n"], None, None)
    for n in (16, 32, 48):
        kernel[grid](torch.ones(64), torch.zeros(4), n)
    with jk.emulate("A100"):
        assert not kernel.cache
    assert len(kernel.cache) == 3


@pytest.mark.parametrize("mode", ["real", "fake"])
def test_trial_launches_stay_out_of_a_traced_graph(patched, mode):
    kernel = tuned()
    graph = make_fx(lambda x: total(kernel, x), tracing_mode=mode)(torch.ones(64))
    assert graph(torch.full((64,), 2.0)) == 128


def test_an_autotuner_with_hooks_cannot_choose_from_fake_tensors(patched):
    kernel = tuned(pre_hook=lambda args: None)
    with pytest.raises(jk.UnsupportedError, match="once with real tensors"):
        make_fx(lambda x: total(kernel, x), tracing_mode="fake")(torch.ones(64))


def test_a_method_replaced_on_a_base_class_ends_the_native_route(monkeypatch):
    kernel, calls = jk.kernel(tuned()), []
    for _ in range(3):
        total(kernel, torch.ones(64))
    monkeypatch.setattr(triton.runtime.Autotuner, "run", lambda *_, **__: calls.append("run"))
    assert total(kernel, torch.ones(64)) == 0 and calls == ["run"]


def test_edits_that_keep_a_lists_length_end_the_native_route(patched):
    kernel = tuned((16,))
    for size in (16, 32, 64):
        kernel.configs[0] = triton.Config({"B": size})
        for _ in range(3):
            sums = torch.zeros(4)
            kernel[grid](torch.ones(64), sums, 64)
            assert sums[0] == size
