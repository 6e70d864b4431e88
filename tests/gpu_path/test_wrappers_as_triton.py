"""What heuristics, hooks and grids are given, on Triton's runtime and on jitkit's."""

import gc
import sys
import weakref

import pytest
import triton
import triton.language as tl
from gpu_path import runtimes
from gpu_path.runtimes import fill, grid
from triton.runtime import Autotuner

import jitkit as jk

tuning = runtimes.tuning
WARM = range(3)  # The third launch in a row runs no Python of jitkit's.
patched = pytest.mark.parametrize("tuning", ["triton", "patched", "patched cpu"], indirect=True)


def flagged(x, n, B: tl.constexpr, P: tl.constexpr = 0, Q: tl.constexpr = 0, R: tl.constexpr = 0):
    tl.store(x, P + Q + R + 0.0)


class Subclass(Autotuner):
    def run(self, *args, **keywords):
        self.given = args, list(keywords.items())
        return super().run(*args, **keywords)


def guessed(runtime, rules, inner=None):
    kernel = triton.heuristics(rules)(inner or triton.jit(flagged))
    return jk.kernel(kernel) if runtime.is_rerouted else kernel


def noting(seen, result=None):
    return lambda args: seen.append(list(args.items())) or result


def test_the_names_values_and_order_that_each_function_sees(tuning):
    seen, x = [], tuning.zeros()
    config = triton.Config({"B": 16}, pre_hook=noting(seen))
    inside = triton.heuristics({"R": noting(seen, 3)})(triton.jit(flagged))
    kernel = guessed(
        tuning, {"Q": noting(seen, 2), "P": noting(seen, 1)}, tuning.tuned([config], inside)
    )
    sizes = noting(seen, (1,))
    run, chosen = [("grid", sizes), ("warmup", False)], [*config.all_kwargs().items()]
    for _ in WARM:
        for args, keywords in [((x, 5), {}), ((x,), {"n": 6}), ((), {"n": 7, "x": x})]:
            seen.clear()
            kernel[sizes](*args, **keywords)
            given = [*zip(["x", "n"], args, strict=False), *run, *keywords.items()]
            tuned = [*given, ("Q", 2), ("P", 1), *chosen]
            bound = [("x", x), ("n", dict(given)["n"]), ("B", 16), ("P", 1), ("Q", 2), ("R", 3)]
            assert seen == [given, [*given, ("Q", 2)], tuned, tuned, bound]


def test_a_heuristic_replaces_a_keyword_in_its_place(tuning):
    seen, x = [], tuning.zeros()
    kernel = guessed(tuning, {"P": lambda args: args["P"] + 1, "Q": noting(seen, 0)})
    for _ in WARM:
        kernel[lambda meta: (seen.append(meta["P"]) or 1,)](x, 1, P=4, B=16)
        assert seen[-2][-2:] == [("P", 5), ("B", 16)] and seen[-1] == 5
    with pytest.raises((TypeError, jk.ArgumentError), match="'P'"):
        kernel[(1,)](x, 1, 16, 4)


@pytest.mark.parametrize(
    "meddle",
    [
        lambda args, kept: kept.append(args),
        lambda args, kept: args.update(n=0),
        lambda args, kept: args.update(extra=0),
        lambda args, kept: args.update(renamed=args.popitem()[1]),
        lambda args, kept: args.update(x=args.pop("x")),
        lambda args, kept: args.clear(),
    ],
)
@pytest.mark.parametrize("tuning", ["triton", "patched"], indirect=True)
def test_each_heuristic_has_a_dict_of_its_own(tuning, meddle):
    seen, kept, x = [], [], tuning.zeros()
    rules = {"P": lambda args: 1, "Q": lambda args: meddle(args, kept) or 2, "R": noting(seen, 3)}
    kernel = guessed(tuning, rules)
    for _ in WARM:
        kernel[(1,)](x, 5, 16)
    first = [("x", x), ("n", 5), ("B", 16), ("grid", (1,)), ("warmup", False), ("P", 1)]
    assert seen == [[*first, ("Q", 2)]] * 3
    assert all(list(args.items()) == first for args in kept)


def test_no_argument_outlives_a_launch_or_a_cycle_through_its_dict(tuning):
    def tie(args):
        args["x"].cycle = args

    for hook in (len, tie):
        kernel = guessed(
            tuning,
            {"P": len},
            tuning.tuned([triton.Config({"B": 16}, pre_hook=hook)], triton.jit(flagged)),
        )
        for _ in WARM:
            kernel[grid](x := tuning.zeros(), 5)
        alive = weakref.ref(x)
        del x
        if hook is tie:
            gc.collect(1)
        assert alive() is None


def test_edits_to_warm_heuristics(tuning):
    kernel, x = guessed(tuning, {"P": lambda args: 1}), tuning.zeros()

    def flags():
        seen = []
        for _ in WARM:
            kernel[lambda meta: seen.append((meta["P"], meta["Q"])) or (1,)](x, 5, 16)
        assert len(set(seen)) == 1
        return seen[0]

    assert flags() == (1, 0)
    kernel.values["P"] = lambda args: 2
    assert flags() == (2, 0)
    kernel.values = {"Q": lambda args: args["n"]}
    assert flags() == (0, 5)
    kernel.arg_names = ["x", "B", "n"]
    assert flags() == (0, 16)
    kernel.fn = guessed(tuning, {"P": lambda args: 7}, kernel.fn)
    assert flags() == (7, 16)
    kernel.run = lambda *args, **keywords: kernel.fn.run(*args, **keywords, Q=9)
    assert flags() == (7, 9)


def test_errors_of_the_librarys_functions_pass_unchanged(tuning):
    config = triton.Config({"B": 16}, pre_hook=lambda args: 1 // (args["n"] - 1))
    kernel = guessed(
        tuning, {"P": lambda args: 1 // args["n"]}, tuning.tuned([config], triton.jit(flagged))
    )
    x = tuning.zeros()
    for _ in WARM:
        kernel[(1,)](x, 5)
    for n in (0, 1):
        with pytest.raises(ZeroDivisionError):
            kernel[(1,)](x, n)


def test_a_hook_sees_the_autotuners_state_and_may_edit_its_configuration(tuning):
    seen, x = [], tuning.zeros()

    def hook(args):
        seen.append((args["B"], dict(kernel.nargs), kernel.best_config))
        config.kwargs["B"] = args["n"]

    config = triton.Config({"B": 16}, pre_hook=hook)
    kernel = tuning.tuned([config])
    for earlier, n in [(16, 16), (16, 16), (16, 16), (16, 32), (32, 32), (32, 16)]:
        kernel[lambda meta: seen.append(meta["B"]) or (1,)](x, n=n)
        assert seen[-2:] == [(earlier, {"x": x}, config), n] and kernel.nargs is None


@patched
def test_a_subclass_that_passes_the_call_on(tuning):
    seen, x = [], tuning.zeros()
    configs = [triton.Config({"B": size}, pre_hook=noting(seen)) for size in (16, 32)]
    function, clock = triton.jit(flagged), lambda call, quantiles: [call() or 1.0] * 3
    tuner = Subclass(function, function.arg_names, configs, ["n"], None, None, do_bench=clock)
    kernel = triton.heuristics({"P": lambda args: 1})(tuner)
    keywords = [("grid", grid), ("warmup", False), ("n", 5), ("P", 1)]
    for config in configs:
        for _ in WARM:
            compiled = kernel[grid](x, n=5)
            assert tuner.given == ((x,), keywords) and tuner.best_config is config
            assert seen[-1] == [("x", x), *keywords, *config.all_kwargs().items()]
        tuner.cache[5, "torch.float32"] = configs[1]
    for _ in WARM:
        assert tuner.run(x, n=5, P=1, grid=grid, warmup=False) is compiled
        assert [name for name, _ in seen[-1][:5]] == ["x", "n", "P", "grid", "warmup"]


@patched
def test_run_takes_its_keywords_in_any_order_and_warmup_launches_nothing(tuning):
    function, x, seen = triton.jit(fill), tuning.zeros(), []
    sizes = noting(seen, (1,))
    for _ in WARM:
        compiled = function.run(x, grid=sizes, warmup=False, n=5, B=16)
        assert function.run(x, n=5, grid=sizes, warmup=False, B=16) is compiled
        assert function.run(x, warmup=False, B=16, n=5, grid=sizes) is compiled
        assert function.run(x, 5, 16, grid=sizes, warmup=True) is compiled
    assert seen == [[("x", x), ("n", 5), ("B", 16)]] * 9


@pytest.mark.parametrize("tuning", ["patched"], indirect=True)
def test_a_warm_launch_runs_no_python_but_the_librarys_and_the_brackets(tuning):
    configs = [triton.Config({"B": 16}, pre_hook=len)]
    inside = triton.heuristics({"R": len})(triton.jit(flagged))
    tuner = Subclass(inside, inside.arg_names, configs, ["n"], None, None)
    kernel, x, called = triton.heuristics({"P": len})(tuner), tuning.zeros(), []
    for _ in WARM:
        kernel[(1,)](x, n=5)
    launch = kernel[(1,)]
    sys.setprofile(lambda frame, event, _: event == "call" and called.append(frame.f_code))
    try:
        launch(x, n=5)
    finally:
        sys.setprofile(None)
    assert called == [Subclass.run.__code__]


def test_another_tools_autotuner_run_is_left_in_place(monkeypatch):
    def theirs(*args, **keywords):
        raise NotImplementedError

    monkeypatch.setattr(Autotuner, "run", Autotuner.run)
    with jk.patch_triton():
        Autotuner.run = theirs
    with jk.patch_triton():
        assert Autotuner.run is theirs
    assert Autotuner.run is theirs
