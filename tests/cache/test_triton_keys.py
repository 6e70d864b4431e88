"""Whatever shapes a Triton kernel's code is noticed by the next launch, and by the cache."""

import collections
import functools
import os
import sys
import types

import numpy as np
import pytest
import torch
import triton
import triton.language as tl

import jitkit as jk

OUT = torch.zeros(1, dtype=torch.int32)
TABLE = {"sizes": [1]}
ORDERED = collections.OrderedDict(size=1)
ARRAY = np.ones(2000, int)
PLAIN = 1
this_module = sys.modules[__name__]
settings = types.ModuleType("triton_key_settings")
settings.size = 1


class Config:
    _hidden = 1

    def size(self):
        return self._hidden


class Slotted:
    __slots__ = ("size",)

    def __init__(self):
        self.size = 1


config, slotted = Config(), Slotted()
partial = functools.partial(lambda size: size + PLAIN - 1, 1)


def imports_inside():
    from triton_key_settings import size

    return size


# Each is a way to read 1, and a change that makes it 2.
READS = {
    "nested": (lambda: TABLE.get("sizes")[0], lambda p: p.setitem(TABLE, "sizes", [2])),
    "dict subclass": (lambda: ORDERED["size"], lambda p: p.setitem(ORDERED, "size", 2)),
    "long array": (lambda: int(ARRAY[1000]), lambda p: p.setattr(this_module, "ARRAY", bumped())),
    "method": (lambda: config.size(), lambda p: p.setattr(Config, "_hidden", 2)),
    "slots": (lambda: vars_of(slotted), lambda p: p.setattr(slotted, "size", 2)),
    "partial": (lambda: partial(), lambda p: p.setattr(this_module, "PLAIN", 2)),
    "getattr": (lambda: vars_of(settings), lambda p: p.setattr(settings, "size", 2)),
    "import": (imports_inside, lambda p: p.setattr(settings, "size", 2)),
    "environment": (lambda: int(os.getenv("TILE_SIZE", "1")), lambda p: p.setenv("TILE_SIZE", "2")),
}


def vars_of(holder):
    return holder.size


def bumped():
    return ARRAY + (np.arange(2000) == 1000)


def result(kernel):
    kernel(OUT)
    return OUT.item()


def assert_noticed(function, change):
    """By a kernel that is warm, and by a new one that goes to the cache."""
    warm = jk.kernel(function, grid=1)
    assert result(warm) == result(warm) == 1
    compiles = jk.stats().compiles
    assert result(jk.kernel(function, grid=1)) == 1 and jk.stats().compiles == compiles
    change()
    assert result(jk.kernel(function, grid=1)) == result(warm) == 2


@pytest.mark.parametrize("way", READS)
def test_what_a_constexpr_function_reads(way, monkeypatch):
    monkeypatch.setitem(sys.modules, settings.__name__, settings)
    read, change = READS[way]

    @triton.constexpr_function
    def size():
        return read()

    def k(out):
        tl.store(out, size())

    assert_noticed(k, lambda: change(monkeypatch))


@tl.core.builtin
def users_builtin(_semantic=None):
    return tl.constexpr(PLAIN)


@tl.core._aggregate
class Aggregate:
    base: tl.constexpr

    @triton.constexpr_function
    def __init__(self, base):
        self.base = tl.constexpr(base)

    @triton.jit
    def size(self):
        return self.base + users_builtin()


def calls_builtin(out):
    tl.store(out, users_builtin())


def makes_aggregate(out):
    tl.store(out, Aggregate(0).size())


@pytest.mark.parametrize("function", [calls_builtin, makes_aggregate])
def test_a_plain_global(function, monkeypatch):
    assert_noticed(function, lambda: monkeypatch.setattr(this_module, "PLAIN", 2))


def test_an_attribute_that_appears_later(monkeypatch):
    def k(out):
        tl.store(out, getattr(settings, "later", 1))

    assert_noticed(k, lambda: monkeypatch.setattr(settings, "later", 2, raising=False))


@pytest.mark.parametrize("is_instance", [False, True])
def test_an_attribute_that_comes_to_hide_an_inherited_one(is_instance):
    class Derived(Config):
        pass

    holder = tl.constexpr(Derived() if is_instance else Derived)

    def k(out):
        tl.store(out, holder._hidden)

    assert_noticed(k, lambda: setattr(holder.value, "_hidden", 2))


def test_a_helper_added_to_tritons_language(monkeypatch):
    @triton.jit
    def one():
        return 1

    @triton.jit
    def two():
        return 2

    def k(out):
        tl.store(out, tl.added())

    monkeypatch.setattr(tl, "added", one, raising=False)
    assert_noticed(k, lambda: monkeypatch.setattr(tl, "added", two))


def test_a_module_that_only_replaced_source_names(monkeypatch):
    @triton.jit
    def k(out):
        tl.store(out, 0)

    k._unsafe_update_src(k.src.replace("0", "settings.size"))
    assert_noticed(k, lambda: monkeypatch.setattr(settings, "size", 2))


def test_comments_do_not_keep_a_kernel_out_of_the_cache(monkeypatch):
    def k(out):
        """Unlike torch.rand, it's the same each time."""
        tl.static_assert(torch.half is not None, "# torch.cuda.init")  # see torch.cuda.init
        tl.store(out, settings.size)

    assert_noticed(k, lambda: monkeypatch.setattr(settings, "size", 2))


def test_what_no_key_can_cover_is_not_shared(tmp_path):
    path = tmp_path / "size"

    @triton.constexpr_function
    def size():
        return int(path.read_text())

    def k(out):
        tl.store(out, size())

    for value in (1, 2):
        path.write_text(str(value))
        kernel = jk.kernel(k, grid=1)
        kernel.compile("cpu", OUT)
        with jk.frozen():
            assert result(kernel) == value


def stores_a_number(out):
    tl.store(out, 1111)


def test_the_stage_hook(monkeypatch, tmp_path):
    wanted = ["2222"]

    def hook(backend=None, stages=None, *details):
        if stages is None:
            return wanted[0], wanted[0]
        make_ttir = stages["ttir"]

        def edited(module, metadata):
            path = tmp_path / "edited.ttir"
            path.write_text(str(make_ttir(module, metadata)).replace("1111", wanted[0]))
            return triton.compiler.compiler.parse(str(path), "ttir", module.context)

        stages["ttir"] = edited
        return None

    kernel = jk.kernel(stores_a_number, grid=1)
    assert result(kernel) == 1111
    with triton.knobs.runtime.scope():
        triton.knobs.runtime.add_stages_inspection_hook = hook
        assert result(kernel) == 2222
        if not triton.__version__.startswith("3.6"):  # whose hooks do not name their pipelines
            wanted[0] = "3333"
            assert result(kernel) == 3333
    assert result(kernel) == result(jk.kernel(stores_a_number, grid=1)) == 1111


def test_knobs_set_in_python_or_in_the_environment(monkeypatch):
    @tl.core.builtin
    def fuses(_semantic=None):
        return tl.constexpr(_semantic.builder.options.enable_fp_fusion)

    @jk.kernel(grid=1)
    def k(out):
        tl.store(out, fuses())

    monkeypatch.setenv("TRITON_DEFAULT_FP_FUSION", "1")
    monkeypatch.setattr(triton.knobs, "propagate_env", False)
    assert result(k) == 1
    with triton.knobs.language.scope():
        triton.knobs.language.default_fp_fusion = False
        assert result(k) == 0
    assert result(k) == 1
    monkeypatch.setenv("TRITON_DEFAULT_FP_FUSION", "0")
    assert result(k) == 0
    os.putenv("TRITON_DEFAULT_FP_FUSION", "1")  # Triton reads it, although os.environ does not.
    assert result(jk.kernel(k.__wrapped__, grid=1)) == 1


def test_a_knob_that_stays_out_of_the_environment(monkeypatch):
    @jk.kernel
    def k(x):
        at = x + tl.arange(0, 16)[:, None] * 16 + tl.arange(0, 16)[None, :]
        tl.store(at, tl.dot(tl.load(at), tl.load(at)))

    monkeypatch.setattr(triton.knobs, "propagate_env", False)
    assert "tf32" in k.compile("cpu", torch.zeros(1)).asm["ttir"]
    with triton.knobs.language.scope():
        triton.knobs.language.fp32_default = "ieee"
        assert "tf32" not in k.compile("cpu", torch.zeros(1)).asm["ttir"]


def test_the_contents_of_a_library_that_a_knob_names(monkeypatch, tmp_path):
    monkeypatch.setenv("TRITON_LIBDEVICE_PATH", str(library := tmp_path / "libdevice.bc"))
    kernel = jk.kernel(stores_a_number)
    for contents, compiles in ((b"a", 1), (b"b", 1), (b"a", 0)):
        library.write_bytes(contents)
        before = jk.stats().compiles
        kernel.compile("cpu", OUT)
        assert jk.stats().compiles - before == compiles


@pytest.mark.parametrize(("knob", "value"), [("override", True), ("instrumentation_mode", "fpsan")])
def test_knobs_that_need_tritons_runtime_are_refused(knob, value):
    kernel = jk.kernel(stores_a_number, grid=1)
    assert result(kernel) == 1111
    with triton.knobs.compilation.scope():
        setattr(triton.knobs.compilation, knob, value)
        with pytest.raises(jk.UnsupportedError, match="Unset"):
            result(kernel)


def test_a_hit_does_not_import_tritons_code_generator(run_python):
    script = """
        import sys, numpy, triton, jitkit as jk
        before = set(sys.modules)
        kernel = jk.from_source("def k(out):\\n    tl.store(out, 41)", "k", lang="triton")
        kernel.compile("cpu", numpy.zeros(1, "i"))
        print(jk.stats().compiles, "triton.compiler.code_generator" in sys.modules.keys() - before)
    """
    run_python(script)
    assert run_python(script) == "0 False\n"
