"""What a bundle costs: a launch from C beside the driver's call, jk.load's launch, and opening.

python bench/bundle.py [--rounds N]
"""

import argparse
import ctypes
import functools
import tempfile
import timeit
import warnings
from pathlib import Path

import torch
from driver_choice import choose_driver, gpu_zeros
from launch import BATCH, LENGTH, cuda_kernel, large, small
from standin import build, cuda

import jitkit as jk
from jitkit.cli.bundles import runtime_prefix

KERNELS = 100
TARGETS = ["sm_80", "sm_90", "cpu"]

REDUCTION = """__global__ void reduce(const float* x, float* out, int n) {
    __shared__ float sums[8];
    float sum = 0;
    for (int i = threadIdx.x; i < n; i += 256) sum += expf(x[blockIdx.x * n + i] * NUMBER);
    for (int step = 16; step; step /= 2) sum += __shfl_down_sync(~0u, sum, step);
    if (threadIdx.x % 32 == 0) sums[threadIdx.x / 32] = sum;
    __syncthreads();
    if (threadIdx.x) return;
    for (int warp = 1; warp < 8; ++warp) sum += sums[warp];
    out[blockIdx.x] = logf(sum);
}"""


class Case(ctypes.Structure):
    _fields_ = (
        ("values", ctypes.POINTER(ctypes.c_int64)),
        ("tensors", ctypes.c_int),
        ("count", ctypes.c_int),
        ("stream", ctypes.c_void_p),
    )


def build_loops(folder: Path) -> ctypes.CDLL:
    prefix, source = runtime_prefix(), Path(__file__).with_name("bundle_launch.cpp")
    flags = [f"-I{prefix}/include", f"-L{prefix}/lib", f"-Wl,-rpath,{prefix}/lib", "-ljitkit"]
    build.compile_cxx([*build.SHARED, "-O2", source, *flags, "-o", folder / "loops.so"])
    loops = ctypes.CDLL(folder / "loops.so")
    for function in (loops.time_driver, loops.time_runtime, loops.time_opening):
        function.restype = ctypes.c_double
    return loops


def best_of(rounds: int, cases: dict) -> dict:
    """The cases take turns, so that a busy moment of the machine spares none of them."""
    best = dict.fromkeys(cases, float("inf"))
    for _ in range(rounds):
        for name, measure in cases.items():
            best[name] = min(best[name], measure())
            jk.synchronize("cuda:0")
    return best


def from_python(kernel, args: list) -> float:
    return timeit.timeit(functools.partial(kernel, *args), number=BATCH) / BATCH * 1e6


def launches(loops: ctypes.CDLL, path: Path, jitted, tensors: int, rounds: int) -> None:
    names = jitted.arg_names[:-1]
    args = [*(gpu_zeros(LENGTH) for _ in range(tensors)), LENGTH]
    args += range(2, 2 + len(names) - len(args))
    kernels = {"Triton": jk.kernel(jitted), "CUDA C": cuda_kernel(names, tensors)}
    built = {name: kernel.compile("cuda:0", *args) for name, kernel in kernels.items()}
    # Both configurations have the driver row's grid and block.
    tuned = jk.autotune({"num_stages": [1, 2]}, key={"n": jk.next_power_of_2})(jk.kernel(jitted))
    kernels["Triton, tuned"], built["Triton, tuned"] = tuned, built["Triton"]
    for kernel in kernels.values():
        kernel.bind(grid=lambda n: jk.cdiv(n, 128))
        for n in (LENGTH // 4, LENGTH // 2, LENGTH):
            kernel(*args[:tensors], n, *args[tensors + 1 :])
    jk.export(path, kernels, targets=["cuda:0"])
    loaded, bundle = jk.load(path), ctypes.c_void_p()
    loops.jitkit_open(bytes(path), ctypes.byref(bundle))

    values = [each.data_ptr() for each in args[:tensors]] + args[tensors:]
    values = (ctypes.c_int64 * len(values))(*values)
    streams = {"": None, ", on a stream": cuda.new_stream()}
    print(f"\n{f'{tensors} tensors + {len(args) - tensors} ints, in us':32}", end="")
    print(f"{'driver':>8}{'C':>8}{'above':>8}{'kernel':>10}{'jk.load':>9}{'ratio':>7}")
    for name, kernel in kernels.items():
        loops.jitkit_get_kernel(bundle, name.encode(), ctypes.byref(handle := ctypes.c_void_p()))
        module = cuda.call("cuModuleLoadData", built[name].binary)
        function = cuda.call("cuModuleGetFunction", module, built[name].entry.encode())
        for where, stream in streams.items():
            case = ctypes.byref(Case(values, tensors, len(args), stream))
            ours, theirs = loaded[name], kernel
            if stream:
                ours, theirs = ours.using(stream=stream), theirs.using(stream=stream)
            cases = {
                "driver": functools.partial(
                    loops.time_driver, case, ctypes.c_void_p(int(function)), BATCH
                ),
                "C": functools.partial(loops.time_runtime, case, handle, BATCH),
                "kernel": functools.partial(from_python, theirs, args),
                "loaded": functools.partial(from_python, ours, args),
            }
            driver, c, original, from_bundle = best_of(rounds, cases).values()
            print(f"  {name + where:30}{driver:8.3f}{c:8.3f}{c - driver:8.3f}", end="")
            print(f"{original:10.2f}{from_bundle:9.2f}{from_bundle / original:7.2f}")
    loops.jitkit_close(bundle)


def opening(loops: ctypes.CDLL, path: Path) -> None:
    kernels, x = {}, torch.empty(1, device="meta")
    for number in range(KERNELS):
        options = {"defines": {"NUMBER": number + 2}, "params": ["x", "out", "n"], "block": 256}
        kernel = jk.from_source(REDUCTION, "reduce", grid=lambda out: out.numel(), **options)
        kernel.compile("sm_80", x, x, 1)
        kernels[f"reduce{number}"] = kernel
    jk.export(path, kernels, targets=TARGETS)

    def in_python(action):
        return lambda: timeit.timeit(action, number=1) * 1e6

    cases = {
        "reading the file": in_python(path.read_bytes),
        "jitkit_open and jitkit_close": lambda: loops.time_opening(bytes(path), 0),
        "the same, getting every kernel": lambda: loops.time_opening(bytes(path), 1),
        "jk.load": in_python(lambda: jk.load(path)),
        "the same, getting all in Python": in_python(lambda: dict(jk.load(path))),
    }
    print(
        f"\n{KERNELS} kernels for {', '.join(TARGETS)}: {path.stat().st_size / 1e6:.1f} MB, in ms"
    )
    for name, time in best_of(20, cases).items():
        print(f"  {name:32}{time / 1000:6.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=100)
    rounds = parser.parse_args().rounds
    print(choose_driver())
    print(f"Best of {rounds} interleaved rounds of {BATCH} launches.")
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as folder, cuda.on_device(0):
        loops, path = build_loops(Path(folder)), Path(folder, "bundle")
        launches(loops, path, small, 3, rounds)
        launches(loops, path, large, 8, rounds)
        opening(loops, path)


if __name__ == "__main__":
    main()
