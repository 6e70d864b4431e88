"""The launches under triton.heuristics and triton.autotune that bench/launch.py times.

Each comes with a statement that only calls the library's own functions, on dicts made beforehand.
"""

import itertools
from collections.abc import Callable, Iterator
from typing import NamedTuple

import triton
import triton.language as tl
from driver_choice import gpu_zeros
from triton.runtime import Autotuner
from triton.tools.tensor_descriptor import TensorDescriptor

LENGTH = 4096


def few(x, y, out, n, BLOCK: tl.constexpr = 128, EVEN: tl.constexpr = False):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + i, tl.load(x + i, i < n) + tl.load(y + i, i < n), i < n)


# fmt: off
def many(
    x, k, v, state, gate, decay, out, offsets, chunks, scale, n,
    H: tl.constexpr, G: tl.constexpr, K: tl.constexpr, V: tl.constexpr, CHUNK: tl.constexpr,
    FLIP: tl.constexpr, BLOCK: tl.constexpr = 128, EVEN: tl.constexpr = False,
    GATED: tl.constexpr = False, DECAYS: tl.constexpr = False, RAGGED: tl.constexpr = False,
):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + i, scale * tl.load(x + i, i < n), i < n)
# fmt: on


def tiled(x, y, out, n, BLOCK: tl.constexpr):
    start = tl.program_id(0) * BLOCK
    out.store([start], x.load([start]) + y.load([start]))


RULES = {
    "EVEN": lambda args: args["n"] % 128 == 0,
    "GATED": lambda args: args["gate"] is not None,
    "DECAYS": lambda args: args["decay"] is not None,
    "RAGGED": lambda args: args["offsets"] is not None,
}


def of_meta(meta):
    return ((meta["n"] + meta["BLOCK"] - 1) // meta["BLOCK"],)


def look(args, **_):
    return args["n"]


def set_tiles(args):
    args["x"].block_shape = args["y"].block_shape = args["out"].block_shape = [args["BLOCK"]]


def passing_on(base: type) -> type:
    class Subclass(base):
        def run(self, *args, **keywords):
            return super().run(*args, **keywords)

    return Subclass


class Idle:
    run = staticmethod("".format)  # It takes any arguments, and does next to nothing.


def tuned(inner, config_hook=None, kind=Autotuner, reset=None, restore=None, **options):
    configs = [triton.Config({"BLOCK": size}, pre_hook=config_hook) for size in (128, 256)]
    # Which configuration wins does not matter here, and Triton's own clock needs a real GPU.
    options["do_bench"] = lambda *_, **__: [1, 1, 1]
    return kind(inner, inner.arg_names, configs, ["n"], reset, restore, **options)


class Case(NamedTuple):
    launch: str
    own_functions: str
    call_alone: str
    """The same call of a function that does nothing, which is Python's share of any launch."""
    scope: dict


def wrappers(rules: dict) -> dict[str, tuple[Callable, list[Callable]]]:
    """How to wrap a function, and the library's functions that each launch then calls."""
    guessed, own = triton.heuristics(rules), list(rules.values())
    prune = {"early_config_prune": lambda configs, *_, **__: configs}
    return {
        "heuristics": (guessed, own),
        "heuristics, autotune": (lambda f: guessed(tuned(f)), own),
        "autotune, heuristics": (lambda f: tuned(guessed(f)), own),
        "heuristics, subclass": (lambda f: guessed(tuned(f, kind=passing_on(Autotuner))), own),
        "Config(pre_hook)": (lambda f: tuned(f, look), [look]),
        "pre_hook, post_hook": (lambda f: tuned(f, pre_hook=look, post_hook=look), []),
        "reset, restore": (lambda f: tuned(f, reset=["out"], restore=["x"]), []),
        "prune_configs_by": (lambda f: tuned(f, prune_configs_by=prune), []),
    }


def case(kernel, values: dict, by_name: bool, grid, functions: list[Callable]) -> Case:
    functions = functions + [grid] * callable(grid)
    scope = values | {"kernel": kernel, "grid": grid, "named": values | {"BLOCK": 128}}
    scope |= {f"own{i}": function for i, function in enumerate(functions)}
    own = [f"own{i}(named)" for i in range(len(functions))]
    if type(kernel.fn).__name__ == "Subclass":
        added = dict.fromkeys(["grid", "warmup", *kernel.values])
        scope["idle"] = passing_on(Idle)()
        scope["args"] = () if by_name else tuple(values.values())
        scope["keywords"] = added | values if by_name else added
        own.append("idle.run(*args, **keywords)")
    passed = ", ".join(f"{name}={name}" if by_name else name for name in values)
    scope["nothing"] = Idle.run
    return Case(f"kernel[grid]({passed})", "; ".join(own) or "pass", f"nothing({passed})", scope)


def tables() -> Iterator[tuple[str, dict[tuple[str, str], Case]]]:
    """Each table's title, and its cases by wrappers and form of grid."""
    grids = {"k[tuple]": (LENGTH // 128,), "k[lambda meta]": of_meta}
    small = {name: gpu_zeros(LENGTH) for name in ("x", "y", "out")} | {"n": LENGTH}
    large = {name: gpu_zeros(LENGTH) for name in ("x", "k", "v", "state", "gate")}
    large |= {"decay": None, "out": gpu_zeros(LENGTH), "offsets": None, "chunks": None}
    large |= {"scale": 0.125, "n": LENGTH, "H": 8, "G": 8, "K": 64, "V": 64, "CHUNK": 64}
    large |= {"FLIP": False}
    for function, values, rules in ((few, small, {"EVEN": RULES["EVEN"]}), (many, large, RULES)):
        jitted = triton.jit(function)
        for by_name in (False, True):
            rows = itertools.product(wrappers(rules).items(), grids.items())
            cases = {
                (name, form): case(wrap(jitted), values, by_name, grid, own)
                for (name, (wrap, own)), (form, grid) in rows
            }
            passed = "keywords" if by_name else "positional"
            yield f"{len(values)} {passed}, {len(rules)} heuristics", cases
    values = small | {
        name: TensorDescriptor.from_tensor(small[name], [128]) for name in ("x", "y", "out")
    }
    kernel = tuned(triton.jit(tiled), set_tiles)
    yield (
        "3 descriptors + 1 int",
        {
            ("Config(pre_hook)", form): case(kernel, values, False, grid, [set_tiles])
            for form, grid in grids.items()
        },
    )
