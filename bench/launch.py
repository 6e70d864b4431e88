"""What a warm launch costs the host, beside Triton's launcher and an unchecked C one.

python bench/launch.py [--rounds N] [--only plain|wrapped]
"""

import argparse
import gc
import importlib
import sys
import sysconfig
import tempfile
import timeit
from pathlib import Path

import launch_wrapped
import torch
import triton
import triton.language as tl
from driver_choice import choose_driver, gpu_zeros, prepare_triton
from standin import build
from standin.memory import heap_bytes

import jitkit as jk

LENGTH = 4096
BATCH = 500  # Few enough that a real driver's queue never fills and makes the host wait.

# Each form of launch, and the form of Triton's that it is compared with.
PEERS = {
    "k[tuple]": "k[tuple]",
    "k[lambda meta]": "k[lambda meta]",
    "grid=lambda n": "k[lambda meta]",
    "tuned, k[tuple]": "tuned, k[tuple]",
    "tuned, k[meta]": "tuned, k[meta]",
    "tuned, lambda n": "tuned, k[meta]",
}


@triton.jit
def small(x, y, out, n, BLOCK: tl.constexpr = 128):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + i, tl.load(x + i, i < n) + tl.load(y + i, i < n), i < n)


# fmt: off
@triton.jit
def large(
    x, t1, t2, t3, t4, t5, t6, out, n, s1, s2, s3, s4, s5, s6, s7, s8, s9, s10, s11,
    BLOCK: tl.constexpr = 128,
):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + i, tl.load(x + i, i < n), i < n)
# fmt: on


class PatchedTimer(timeit.Timer):
    def timeit(self, number: int) -> float:
        with jk.patch_triton():
            return super().timeit(number)


def cuda_kernel(names: list[str], tensors: int) -> jk.Kernel:
    declared = [f"{'float*' if i < tensors else 'int'} {name}" for i, name in enumerate(names)]
    source = f"""__global__ void copy({", ".join(declared)}) {{
        int i = blockIdx.x * blockDim.x + threadIdx.x;
        if (i < n) out[i] = x[i];
    }}"""
    return jk.from_source(source, "copy", params=names, block=128)


def floor_launcher():
    """Builds launch_floor.cpp and gives its `launch`."""
    source = Path(__file__).with_name("launch_floor.cpp")
    includes = [sysconfig.get_path("include"), build.package_folder("torch") / "include"]
    flags = [*build.SHARED, "-O2", *(f"-isystem{folder}" for folder in includes)]
    with tempfile.TemporaryDirectory() as folder:
        build.compile_cxx([*flags, source, "-o", f"{folder}/launch_floor.so"])
        sys.path.append(folder)
        module = importlib.import_module("launch_floor")
    module.set_exchange_api(torch.Tensor.__dlpack_c_exchange_api__)
    return module.launch


def timers(jitted, tensors: int, floor) -> dict[tuple[str, str], timeit.Timer]:
    """By (launcher, form of grid). Each times a statement as a user would write it."""
    names = jitted.arg_names[:-1]
    values = [gpu_zeros(LENGTH) for _ in range(tensors)]
    values += [LENGTH, *range(2, 1 + len(names) - tensors)]
    scope = dict(zip(names, values, strict=True))
    scope |= {
        "grid": (LENGTH // 128,),
        "of_meta": lambda meta: ((meta["n"] + 127) // 128,),
        "function": jitted[(1,)](*values).function,
        "floor": floor,
    }

    def timer(start: str, kernel=None, kind=timeit.Timer) -> timeit.Timer:
        return kind(f"{start}{', '.join(names)})", globals=scope | {"kernel": kernel})

    ours = {"jitkit, Triton": jk.kernel(jitted), "jitkit, CUDA C": cuda_kernel(names, tensors)}
    result = {}
    for name, kernel in {"Triton": jitted, **ours}.items():
        result[name, "k[tuple]"] = timer("kernel[grid](", kernel)
        result[name, "k[lambda meta]"] = timer("kernel[of_meta](", kernel)
    result["patch_triton", "k[tuple]"] = timer("kernel[grid](", jitted, PatchedTimer)
    for name, kernel in ours.items():
        kernel.bind(grid=lambda n: (n + 127) // 128)
        result[name, "grid=lambda n"] = timer("kernel(", kernel)
    configs = [triton.Config({"BLOCK": size}) for size in (128, 256)]
    # Which configuration wins does not matter here, and Triton's own clock needs a real GPU.
    tuned = {
        "Triton": triton.autotune(configs, ["n"], do_bench=lambda *_, **__: [1, 1, 1])(jitted),
        "jitkit, Triton": jk.autotune(configs, key="n")(ours["jitkit, Triton"]),
        "jitkit, CUDA C": jk.autotune({"block": [128, 256]}, key="n")(ours["jitkit, CUDA C"]),
    }
    for name, kernel in tuned.items():
        result[name, "tuned, k[tuple]"] = timer("kernel[grid](", kernel)
        result[name, "tuned, k[meta]"] = timer("kernel[of_meta](", kernel)
        if name in ours:
            result[name, "tuned, lambda n"] = timer("kernel(", kernel)
    result["patch_triton", "tuned, k[tuple]"] = timer(
        "kernel[grid](", tuned["Triton"], PatchedTimer
    )
    result["unchecked floor", "k[tuple]"] = timer(f"floor(function, {LENGTH // 128}, ")
    return result


def best_microseconds(cases: dict, rounds: int) -> dict:
    """The cases take turns, so that a busy moment of the machine spares none of them."""
    best = dict.fromkeys(cases, float("inf"))
    for _ in range(rounds):
        for case, timer in cases.items():
            timer.timeit(10)
            best[case] = min(best[case], timer.timeit(BATCH) / BATCH * 1e6)
            jk.synchronize("cuda:0")
    return best


def print_table(title: str, best: dict[tuple[str, str], float]) -> None:
    print(f"\n{title:34}{'us':>8}{'Triton / this':>16}")
    for (name, form), time in sorted(best.items(), key=lambda row: [*PEERS].index(row[0][1])):
        peer = best["Triton", PEERS[form]]
        print(f"  {name:16}{form:16}{time:8.2f}{peer / time:16.1f}")


def print_growth(name: str, timer: timeit.Timer) -> None:
    def usage() -> tuple[int, int]:
        jk.synchronize("cuda:0")
        gc.collect()
        return heap_bytes(), sys.getallocatedblocks()

    timer.timeit(10_000)
    heap, blocks = usage()
    timer.timeit(1_000_000)
    later_heap, later_blocks = usage()
    print(f"  {name:16}{later_heap - heap:+} heap bytes, {later_blocks - blocks:+} Python blocks")


def print_plain(rounds: int) -> None:
    floor = floor_launcher()
    few, many = timers(small, 3, floor), timers(large, 8, floor)
    print_table("3 tensors + 1 int", best_microseconds(few, rounds))
    print_table("8 tensors + 12 ints", best_microseconds(many, rounds))
    print("\nGrowth over a million launches")
    for name in ("jitkit, Triton", "jitkit, CUDA C"):
        print_growth(name, few[name, "grid=lambda n"])


def print_wrapped(rounds: int) -> None:
    """Patched launches under Triton's wrappers, beside the library's own functions alone."""
    for title, cases in launch_wrapped.tables():
        ours, theirs = {}, {}
        for row, (launch, own_functions, call_alone, scope) in cases.items():
            ours[row, "patched"] = PatchedTimer(launch, globals=scope)
            ours[row, "own"] = timeit.Timer(own_functions, globals=scope)
            ours[row, "call"] = timeit.Timer(call_alone, globals=scope)
            theirs[row] = timeit.Timer(launch, globals=scope)
        best = best_microseconds(ours, rounds)
        in_triton = best_microseconds(theirs, 1 + rounds // 20)  # Its rounds are slow.
        print(f"\n{title:40}  Triton  patched  own functions  beyond  of it, call")
        for row in cases:
            patched, own = best[row, "patched"], best[row, "own"]
            times = f"{in_triton[row]:8.2f}{patched:9.2f}{own:15.2f}{patched - own:8.2f}"
            print(f"  {row[0]:22}{row[1]:16}{times}{best[row, 'call']:13.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=60)
    parser.add_argument("--only", choices=("plain", "wrapped"))
    options = parser.parse_args()
    print(choose_driver())
    print(f"Best of {options.rounds} interleaved rounds of {BATCH} launches.")
    prepare_triton()
    if options.only != "wrapped":
        print_plain(options.rounds)
    if options.only != "plain":
        print_wrapped(options.rounds)


if __name__ == "__main__":
    main()
