"""How near the optimum `jk.tuning.search` gets, replaying brute-forced spaces beside random search.

python bench/search.py FOLDER [--seeds N] [--first SEED]

Each CSV file in the folder has one row per configuration: its parameters, then `time_ms`, which is
a number or the name of a failure.
"""

import argparse
import csv
import itertools
import math
import random
import statistics
import time
from pathlib import Path

import jitkit as jk

BUDGETS = (20, 50, 100)


def number(text: str, otherwise):
    try:
        return float(text)
    except ValueError:
        return otherwise


def read_space(path: Path) -> tuple[list[dict], list[float]]:
    with path.open(newline="", encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    times = [number(row.pop("time_ms"), math.inf) for row in rows]
    return [{name: number(text, text) for name, text in row.items()} for row in rows], times


def replay(configs: list[dict], times: list[float], seed: int) -> tuple[list[float], list[float]]:
    """The times met, in order, and the seconds that each choice after the first took."""
    by_identity = dict(zip(map(id, configs), times, strict=True))
    met, moments = [], []

    def measure(config: dict) -> float:
        moments.append(time.perf_counter())
        met.append(by_identity[id(config)])
        return met[-1]

    # A smaller budget stops the same search earlier, so one run gives every figure.
    jk.tuning.search(configs, measure, budget=max(BUDGETS), seed=seed)
    return met, [later - earlier for earlier, later in itertools.pairwise(moments)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--first", type=int, default=0)
    options = parser.parse_args()
    paths = sorted(options.folder.glob("*.csv"))
    if not paths:
        parser.error(f"{options.folder} holds no CSV files")
    heads = [f"{name} {budget}" for name in ("jitkit", "random") for budget in BUDGETS]
    print(f"Best time / time found, mean over {options.seeds} seeds")
    print(f"{'':24}{''.join(f'{head:>12}' for head in heads)}{'ms / choice':>14}{'p99':>8}")
    table = []
    for path in paths:
        configs, times = read_space(path)
        seeds = range(options.first, options.first + options.seeds)
        ours, choices = zip(*(replay(configs, times, seed) for seed in seeds), strict=True)
        chance = [random.Random(seed).sample(times, min(len(times), 100)) for seed in seeds]
        row = [
            statistics.mean(min(times) / min(run[:budget]) for run in runs)
            for runs in (ours, chance)
            for budget in BUDGETS
        ]
        costs = [1e3 * cost for run in choices for cost in run]
        spent = f"{statistics.mean(costs):14.1f}{statistics.quantiles(costs, n=100)[-1]:8.1f}"
        print(f"{path.stem:24}{''.join(f'{cell:12.3f}' for cell in row)}{spent}", flush=True)
        table.append(row)
    means = map(statistics.mean, zip(*table, strict=True))
    print(f"{'mean':24}{''.join(f'{cell:12.3f}' for cell in means)}")


if __name__ == "__main__":
    main()
