"""What a library can see of Triton's runtime. Each body runs on Triton's own and on jitkit's."""

import contextlib
import contextvars
import copy
import json
import pickle
import weakref

import pytest
import torch
import triton
import triton.language as tl
from gpu_path import runtimes
from gpu_path.runtimes import fill, grid
from standin.cuda import Graph, new_stream
from standin.recorder import launch_of, recording
from standin.tensors import gpu_zeros
from triton import knobs
from triton.compiler import CompiledKernel
from triton.compiler.errors import CompilationError, CompileTimeAssertionFailure
from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.runtime.errors import OutOfResources

import jitkit as jk

runtime = tuning = runtimes.tuning
on_functions = pytest.mark.parametrize(
    "runtime", ["triton", "patched", "patched cpu"], indirect=True
)
on_gpus = pytest.mark.parametrize("runtime", ["triton", "patched"], indirect=True)


def total(x, n, B: tl.constexpr):
    tl.store(x, tl.sum(tl.load(x + tl.arange(0, B))))


def block_used(kernel, *args, **keywords):
    """From the third launch in a row, which no Python of the autotuner's serves."""
    seen = []
    for _ in range(3):
        kernel[lambda meta: seen.append(meta["B"]) or grid(meta)](*args, **keywords)
    assert len(set(seen[-3:])) == 1
    return seen[-1]


@contextlib.contextmanager
def hooked(chain, hook):
    chain.add(hook)
    try:
        yield
    finally:
        chain.remove(hook)


def test_the_autotuners_state_after_each_launch(tuning):
    kernel, x = tuning.tuned(), tuning.zeros()
    assert not hasattr(kernel, "best_config")
    assert block_used(kernel, x, 48) == 32 and len(tuning.times) == 3
    assert kernel.cache == {(48, "torch.float32"): kernel.configs[1]}
    assert list(kernel.configs_timings.values()) == [[2.0] * 3, [1.0] * 3, [2.0] * 3]
    assert kernel.nargs is None and kernel.bench_time >= 0
    kernel.cache[64, "torch.float32"] = kernel.configs[2]
    for n, index in ((64, 2), (48, 1), (64, 2)):
        compiled = kernel[grid](n=n, x=x)
        assert kernel.best_config is kernel.configs[index] and len(tuning.times) == 3
        assert compiled.src.constants[2,] == kernel.best_config.kwargs["B"]


def test_keys_follow_dtypes_in_the_order_of_the_call(tuning):
    @triton.jit
    def move(x, y, n, B: tl.constexpr):
        tl.store(y, tl.load(x))

    kernel = tuning.tuned((16, 32), move)
    x, y = tuning.zeros(), tuning.zeros(dtype=torch.int32)
    block_used(kernel, x, y, 16)
    block_used(kernel, y=y, x=x, n=16)
    first, second = "torch.float32", "torch.int32"
    assert list(kernel.cache) == [(16, first, second), (16, second, first)]


def test_edits_to_a_warm_autotuner(tuning):
    kernel, x = tuning.tuned(), tuning.zeros()
    assert block_used(kernel, x, 48) == 32
    kernel.best_config.kwargs["B"] = 16
    assert block_used(kernel, x, 48) == 16
    kernel.cache = {(48, "torch.float32"): kernel.configs[2]}
    assert block_used(kernel, x, 48) == 64
    kernel.keys.clear()
    kernel.cache["torch.float32",] = kernel.configs[0]
    assert block_used(kernel, x, 48) == 16
    duplicate = copy.copy(kernel)
    duplicate.configs = [triton.Config({"B": 32})]
    assert (block_used(duplicate, x, 48), block_used(kernel, x, 48)) == (32, 16)
    del kernel.configs[:2]
    assert block_used(kernel, x, 48) == 64 and len(tuning.times) == 3
    with pytest.raises(TypeError):
        kernel[grid](x, 48, num_warps=2)


def test_hooks_and_pruning_run_as_often_as_in_triton(tuning, request):
    if request.config.getoption("--jitkit-sanitize", False):
        pytest.skip("the sanitizer launches each configuration once more")
    log = []
    configs = [triton.Config({"B": b}, pre_hook=lambda a: log.append(a["B"])) for b in (16, 32, 64)]
    kernel = tuning.tuned(
        configs,
        pre_hook=lambda args, reset_only=False: log.append("reset" if reset_only else "pre"),
        post_hook=lambda args, exception: log.append("post"),
        prune_configs_by={"early_config_prune": lambda configs, args, **_: configs[:2]},
    )
    assert block_used(kernel, tuning.zeros(), 48) == 32
    assert log == [16, "pre", "post", 32, "pre", "post", "reset", 32, 32, 32]


def test_a_failed_static_assert_loses(tuning):
    kernel = tuning.tuned((128, 16))
    assert block_used(kernel, tuning.zeros(), 48) == 16
    assert kernel.configs_timings[kernel.configs[0]][0] == float("inf")


def test_printing_and_the_disk_cache(tuning, capsys, monkeypatch, tmp_path):
    monkeypatch.setenv("TRITON_PRINT_AUTOTUNING", "1")
    unique = f"n{id(tmp_path)}{tmp_path.name}"

    @triton.jit
    def named(x, n, name: tl.constexpr, B: tl.constexpr):
        pass

    for measured in (2, 0):
        kernel = tuning.tuned((16, 32), named, key=["name"], cache_results=True)
        assert block_used(kernel, tuning.zeros(), 48, unique) == 32
        assert len(tuning.times) == measured
        assert capsys.readouterr().out.count("best config selected: B: 32") == bool(measured)


def test_heuristics_on_both_sides_and_warmup(tuning):
    seen = []
    rule = {"n": lambda args: seen.append(set(args)) or args["B"] * 3}
    kernel = tuning.tuned((16, 32), triton.heuristics(rule)(triton.jit(fill)), key=[])
    assert block_used(kernel, tuning.zeros(96)) == 32
    options = {"num_warps", "num_ctas", "num_stages"}
    assert all(names == {"x", "B", "grid", "warmup", *options} for names in seen)
    plain = tuning.tuned((16, 32))
    compiled = plain.warmup(tuning.zeros(), 48, grid=grid)
    assert [each.src.constants[2,] for each in compiled] == [16, 32] and not plain.cache


@on_functions
def test_a_launch_returns_the_cached_compiled_kernel(runtime):
    kernel, x = triton.jit(total, repr=lambda _: "renamed"), runtime.zeros()
    compiled = kernel.warmup(x, 48, B=64, grid=(1,), num_warps=2)
    for _ in range(2):
        assert kernel[(1,)](x, 48, 64, num_warps=2) is compiled
    assert kernel.run(x, 48, 64, num_warps=2, grid=(1,), warmup=False) is compiled
    assert kernel[(1,)](x, 47, 64, num_warps=2) is not compiled
    assert isinstance(compiled, CompiledKernel) and compiled.name == "renamed"
    assert compiled.src.signature == {"x": "*fp32", "n": "i32", "B": "constexpr"}
    assert (compiled.metadata.num_warps, compiled.metadata.shared) == (2, 8)
    assert compiled.metadata._asdict()["hash"] == compiled.hash
    assert ".entry renamed" in compiled.asm["ptx"] and compiled.asm["cubin"] == compiled.kernel
    assert "tt.reduce" in compiled.asm["ttir"] and "ttgir" in compiled.asm
    assert 0 < compiled.n_regs < 40 and compiled.n_spills == 0
    assert not hasattr(compiled, "no_such_thing")
    cache = kernel.device_caches[runtime.device][0]
    assert len(cache) == 2 and compiled in cache.values()
    cache.clear()
    assert [kernel[(1,)](x, 48, 64, num_warps=2)] == list(cache.values())
    tensor, x = weakref.ref(x), None
    assert tensor() is None


@on_gpus
def test_launching_the_compiled_kernel_ignores_what_was_compiled_in(runtime):
    kernel, x = triton.jit(fill), runtime.zeros()
    compiled = kernel[(3,)](x, 48, 16, num_warps=2)
    expected = launch_of(kernel[(3,)], x, 48, 16, num_warps=2)

    def lowest(*args):
        compiled.run(3, 1, 1, 0, compiled.function, compiled.packed_metadata, *[None] * 3, *args)

    for launch, pointer in ((compiled[3, 1, 1], x), (compiled[3, 1, 1], x.data_ptr()), (lowest, x)):
        seen = launch_of(launch, pointer, 48, None)
        assert (seen.grid, seen.block, seen.params) == ((3, 1, 1), (64, 1, 1), expected.params)


@on_functions
def test_hooks_around_compiling(runtime):
    kernel, x, log = triton.jit(fill), runtime.zeros(), []
    for _ in range(2):
        kernel[grid](x, 48, 16)
    knobs.runtime.jit_cache_hook = lambda **told: log.append("before") or len(log) > 2
    knobs.runtime.jit_post_compile_hook = lambda **told: log.append(told)
    for block in (16, 32, 32):
        assert kernel[grid](x, 48, block)
    assert kernel[lambda meta: pytest.fail("it must not be launched")](x, 48, 64) is None
    assert [log[0], *log[2:]] == ["before"] * 2
    told = log[1]
    assert told["fn"].jit_function is kernel and not told["is_manual_warmup"]
    assert told["key"].startswith("[('*fp32', 'D'), ('i32', 'D'), ('constexpr', 32)]{'debug': ")
    assert told["compile"]["constants"] == {(2,): 32}
    assert json.loads(told["compile"]["specialization_data"])["signature"]["x"] == "*fp32"
    if runtime.is_gpu:
        knobs.runtime.jit_cache_hook = None
        assert triton.jit(fill).preload(told["compile"]["specialization_data"]).name == "fill"


@on_functions
def test_hooks_around_launches_that_were_already_warm(runtime):
    def described(sizes, metadata, args):
        return {"work": sizes[0] * args["B"] * metadata.num_warps}

    kernel, x, log = triton.jit(fill, launch_metadata=described), runtime.zeros(), []
    for _ in range(2):
        compiled = kernel[grid](x, 48, 16)
    with (
        hooked(knobs.runtime.launch_enter_hook, lambda told: log.append(told.get()["work"])),
        hooked(knobs.runtime.launch_exit_hook, lambda told: log.append(told.get()["name"])),
    ):
        kernel[grid](x, 48, 16)
        compiled[2, 1, 1](x, 48, 16)
    for _ in range(2):
        kernel[grid](x, 48, 16)
    kernel.add_pre_run_hook(lambda *args, **named: log.append((named["B"], named["debug"])))
    for _ in range(2):
        kernel[grid](x, 48, B=16)
    assert log == [192, "fill", 128, "fill", (16, False), (16, False)]


@on_functions
def test_load_hooks_listeners_and_dumps(runtime, tmp_path, monkeypatch):
    monkeypatch.setenv("TRITON_DUMP_DIR", str(tmp_path))
    kernel, x, log = triton.jit(fill), runtime.zeros(), []
    knobs.compilation.listener = lambda *, src, **_: log.append(src.name)
    knobs.compilation.dump_ir = knobs.compilation.always_compile = True
    with hooked(knobs.runtime.kernel_load_end_hook, lambda *told: log.append(told[2].upper())):
        block_used(kernel, x, 48, 16)
    assert log == ["fill", "FILL"] and len(list(tmp_path.glob("*/fill.ptx"))) == 1


@on_functions
def test_a_replaced_run_and_edited_settings_take_effect(runtime):
    kernel, x, log = triton.jit(fill), runtime.zeros(), []
    block_used(kernel, x, 48, 16)
    kernel.debug = True
    assert kernel[grid](x, 48, 16).metadata.debug
    kernel.debug = None
    kernel._unsafe_update_src(kernel.src.replace("1.0", "5.0"))
    assert "5.000000e+00" in kernel[grid](x, 48, 32).asm["ttir"]
    kernel.run = lambda *args, **keywords: log.append(keywords)
    kernel[(2,)](x, 48, 32)
    assert log == [{"grid": (2,), "warmup": False}]


@on_functions
def test_the_types_of_compile_errors(runtime):
    kernel, x = triton.jit(fill), runtime.zeros()
    with pytest.raises(CompileTimeAssertionFailure, match="too wide") as caught:
        kernel[grid](x, 48, 128)
    assert caught.value.error_message == "too wide"
    assert "too wide" in str(pickle.loads(pickle.dumps(caught.value)))
    with pytest.raises(CompilationError, match="power of 2"):
        kernel.warmup(x, 48, 3, grid=grid)


@on_gpus
def test_a_kernel_that_is_too_large(runtime):
    with pytest.raises(OutOfResources) as caught:
        triton.jit(fill)[grid](runtime.zeros(), 48, 16, num_warps=64)
    assert (caught.value.name, caught.value.required, caught.value.limit) == ("threads", 2048, 1024)


@on_gpus
def test_the_allocator_supplies_scratch_memory(runtime):
    @triton.jit
    def describes(x):
        tl.make_tensor_descriptor(x, [64], [1], [16]).store([0], tl.zeros([16], tl.float32))

    sizes, scratch = [], runtime.zeros(256)

    def launch_twice():
        triton.set_allocator(lambda size, alignment, stream: sizes.append(size) or scratch)
        for blocks in (1, 2):
            describes[(blocks,)](runtime.zeros())

    contextvars.copy_context().run(launch_twice)
    assert sizes == [128, 256]


@on_gpus
def test_gluon_runs_on_a_gpu(runtime):
    @gluon.jit
    def twos(x):
        gl.store(x + gl.arange(0, 128, layout=gl.BlockedLayout([1], [32], [4], [0])), 2.0)

    with recording() as seen:
        for _ in range(2):
            assert twos[(3,)](runtime.zeros(128)).name == "twos"
    assert [launch.grid for launch in seen.launches] == [(3, 1, 1)] * 2


@on_gpus
def test_an_overridden_kernel_is_the_one_that_runs(runtime, tmp_path, monkeypatch):
    monkeypatch.setenv("TRITON_DUMP_DIR", str(tmp_path))
    monkeypatch.setenv("TRITON_OVERRIDE_DIR", str(tmp_path))
    knobs.compilation.dump_ir = knobs.compilation.always_compile = True
    triton.jit(fill)[grid](runtime.zeros(), 48, 16, num_warps=1)
    for path in list(tmp_path.glob("*/*")):
        text = path.read_text().replace("1.000000e+00", "7.0") if path.suffix == ".ttir" else None
        path.write_text(text) if text else path.unlink()
    knobs.compilation.dump_ir, knobs.compilation.override = False, True
    compiled = triton.jit(fill)[grid](runtime.zeros(), 48, 16, num_warps=1)
    assert type(compiled) is CompiledKernel and "7.000000e+00" in compiled.asm["ttgir"]


def test_jitkits_clock_on_a_gpu():
    kernel = triton.autotune([triton.Config({"B": b}) for b in (16, 32)], ["n"])(triton.jit(fill))
    x = gpu_zeros(64)
    with jk.patch_triton():
        block = block_used(kernel, x, 48)
        assert launch_of(kernel[grid], x, 48).grid == (triton.cdiv(48, block), 1, 1)
    assert all(0 <= times[0] < 1e3 for times in kernel.configs_timings.values())


def test_a_new_key_is_not_timed_during_capture(cache_dir):
    configs = [triton.Config({"B": size}) for size in (128, 16, 32)]  # The first cannot compile.
    kernel, x = triton.autotune(configs, ["n"])(triton.jit(fill)), gpu_zeros(64)
    stream, before = new_stream(), jk.stats().measurements
    with jk.patch_triton(), recording() as seen:
        with Graph(stream) as graph:
            kernel[grid](x, 48, stream=stream)
        graph.replay()
    assert seen.launch.grid == (3, 1, 1) and jk.stats().measurements == before
    assert kernel.best_config is configs[1] and not kernel.cache
