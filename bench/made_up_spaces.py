"""Writes made-up tuning spaces for bench/search.py, from a rough model of a GPU.

python bench/made_up_spaces.py FOLDER [--first SEED] [--count N]

Each seed draws another GPU and other costs for four kinds of kernel. No time here was measured.
"""

import argparse
import csv
import itertools
import math
import random
from pathlib import Path


class Gpu:
    def __init__(self, draw: random.Random) -> None:
        self.draw, self._quirks = draw, {}
        self.warp, self.sms = draw.choice([32, 32, 64]), draw.choice([46, 82, 108, 132])
        self.shared = draw.choice([48, 64, 100, 164]) << 10
        self.threads = draw.choice([1024, 1536, 2048])
        self.threads_to_hide_latency = draw.uniform(300, 1500)
        self.roughness = draw.uniform(0.02, 0.12)

    def quirk(self, *cause) -> float:
        """What the compiler happens to make of some values: a factor that no rule predicts."""
        if cause not in self._quirks:
            self._quirks[cause] = self.draw.lognormvariate(0, self.roughness)
        return self._quirks[cause]

    def time(self, work, threads, registers, shared, blocks, parallelism) -> float:
        """Adds partial warps, occupancy, spills and the last wave to the time for the work."""
        padded = math.ceil(threads / self.warp) * self.warp
        kept = min(registers, 255, 65536 // padded)
        resident = min(
            32, self.threads // padded, 65536 // (kept * padded), self.shared // max(shared, 1)
        )
        if not resident or registers > 6 * kept:
            return math.inf
        hidden = resident * padded * parallelism**0.5 / self.threads_to_hide_latency
        waves = blocks / (self.sms * resident)
        work *= padded / threads * (1 + hidden**-2) ** 0.5 * (math.ceil(waves) / waves) ** 0.7
        return work * (1 + 6 * (registers - kept) / kept) * self.draw.lognormvariate(0, 0.015)


def stencil(gpu: Gpu):
    draw = gpu.draw
    halo, size = draw.choice([2, 4, 8, 16]), draw.choice([2048, 3000, 4096])
    compute, live = draw.uniform(0.3, 2), draw.uniform(1, 5)
    widths = draw.choice([[1, 2, 4, 8, 16, *range(32, 513, 32)], range(8, 129, 8)])
    axes = {"threads_x": widths, "threads_y": [1, 2, 4, 8, 16, 32]}
    axes |= {
        "items_x": range(1, 7),
        "items_y": range(1, 7),
        "staged": [0, 1],
        "steps": [1, 2, 3, 4],
    }

    def time(x, y, items_x, items_y, staged, steps):
        if not 32 <= x * y <= 1024:
            return None
        wide, high, items = x * items_x, y * items_y, items_x * items_y
        loaded = (wide + halo * steps) * (high + halo * steps)
        excess, sectors = loaded / (wide * high), math.ceil(x / 32) * 32 / x
        reuse = 1 if staged else 1 + halo / items_y**0.7 / 2
        work = math.hypot(
            excess * reuse * sectors**0.6 / steps, compute * excess ** (1 - 1 / steps)
        )
        work *= (1 + 0.5 / items) * gpu.quirk(items_x, items_y, staged) * gpu.quirk("x", x, staged)
        blocks = math.ceil(size / wide) * math.ceil(size / high)
        registers = int(24 + live * items + 4 * steps)
        return gpu.time(work, x * y, registers, 4 * loaded * staged, blocks, items)

    return axes, time


def matmul(gpu: Gpu):
    draw = gpu.draw
    m, n = (draw.choice([512, 1024, 3000, 4096, 8192]) for _ in range(2))
    balance, sizes = draw.uniform(20, 90), [16, 32, 64, 128, 256]
    axes = {"BLOCK_M": sizes, "BLOCK_N": sizes, "BLOCK_K": sizes[:4], "GROUP": [1, 4, 8, 16]}
    axes |= {"num_warps": [1, 2, 4, 8, 16], "num_stages": [1, 2, 3, 4, 5]}

    def time(rows, columns, depth, group, warps, stages):
        threads = warps * gpu.warp
        each = rows * columns / threads
        memory = balance * (1 / rows + 1 / columns) * (1 + 0.4 / group) * (1 + 8 / depth)
        compute = (1 + 3 / each**0.5) * max(1, 8 / each) * (1 + 6 / depth)
        work = max(memory, compute) + min(memory, compute) / stages**1.5
        work *= gpu.quirk(rows, columns, warps) * gpu.quirk("k", depth, stages)
        registers = int(32 + each + (rows + columns) * depth / threads / 4)
        blocks = math.ceil(m / rows) * math.ceil(n / columns)
        return gpu.time(
            work, threads, registers, 2 * (rows + columns) * depth * stages, blocks, each
        )

    return axes, time


def scan(gpu: Gpu):
    draw = gpu.draw
    size, overhead = draw.choice([1 << 22, 10**7, 1 << 26]), draw.uniform(1, 8)
    methods = [(draw.uniform(1, 1.5), draw.uniform(1, 5)) for _ in range(4)]
    axes = {"nt": range(32, 1025, 32), "vt": range(1, 17), "algorithm": range(4), "vec": [1, 2, 4]}

    def time(threads, items, algorithm, vector):
        if items % vector:
            return None
        cost, live = methods[algorithm]
        tree = 2 ** math.ceil(math.log2(threads)) / threads if algorithm % 2 else 1
        conflicts = math.gcd(items // vector, 32) ** 0.15 if algorithm < 2 else 1
        work = cost * conflicts * (1 + 0.3 / vector) + overhead * tree / items
        work *= gpu.quirk(items, algorithm) * gpu.quirk("v", vector, algorithm)
        blocks, shared = math.ceil(size / threads / items), 4 * threads * items * (algorithm < 2)
        return gpu.time(work, threads, int(20 + live * items), shared, blocks, items)

    return axes, time


def pairs(gpu: Gpu):
    """Names that say nothing, switches that interact, and two that do nothing."""
    draw = gpu.draw
    size, live = draw.choice([1 << 17, 1 << 19]), draw.uniform(3, 12)
    switches = {each: draw.lognormvariate(0, 0.25) for each in itertools.product([0, 1], repeat=3)}
    axes = {"width": [32, 64, 128, 256, 512, 1024], "outer": [1, 2, 4, 8, 16]}
    axes |= {"unroll": [0, 1, 2, 4, 8, 16, 32], "split": [1, 2, 4, 8]}
    axes |= dict.fromkeys(["soa", "local", "fast", "hint", "order"], (0, 1))

    def time(width, outer, unroll, split, soa, local, fast, *_):
        unroll = unroll or 4
        work = 1 + (0.6 if local else 2) / outer + 0.7 / unroll + 0.04 * split
        work *= switches[soa, local, fast] * gpu.quirk(outer, unroll, local)
        registers = int(20 + live * outer + unroll * outer**0.5)
        blocks = math.ceil(size * split / width / outer)
        return gpu.time(work, width, registers, 16 * width * local, blocks, outer)

    return axes, time


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--first", type=int, default=100)
    parser.add_argument("--count", type=int, default=3)
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    seeds = range(options.first, options.first + options.count)
    for kind, seed in itertools.product((stencil, matmul, scan, pairs), seeds):
        axes, time = kind(Gpu(random.Random(f"{kind.__name__} {seed}")))
        with (options.folder / f"{kind.__name__}_{seed}.csv").open("w", newline="") as file:
            writer = csv.writer(file)
            writer.writerow([*axes, "time_ms"])
            for values in itertools.product(*axes.values()):
                if found := time(*values):
                    writer.writerow([*values, found if found < math.inf else "runtime_failed"])


if __name__ == "__main__":
    main()
