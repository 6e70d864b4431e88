"""Trains a transformer on a GPU with torch's allocator and with the pool, each in its own process.

python bench/memory_gpu.py
"""

import json
import os
import random
import statistics
import subprocess
import sys
import time
from contextlib import nullcontext

import torch

import jitkit as jk

STEPS, BATCH, WIDTH, WORDS, LONGEST = 16, 16, 512, 16384, 512
ALLOCATORS = {"torch": "", "torch, expandable": "expandable_segments:True", "jk.memory": ""}


def train(pooled: bool, lengths: list[int]) -> tuple[int, int, float]:
    """The peaks of live and of reserved bytes, and the seconds of a step in the second half."""
    phase = jk.memory.phase if pooled else nullcontext
    with phase("init"):
        layers = [torch.nn.TransformerEncoderLayer(WIDTH, 8, batch_first=True) for _ in range(6)]
        ends = torch.nn.Embedding(WORDS, WIDTH), torch.nn.Linear(WIDTH, WORDS)
        model = torch.nn.Sequential(ends[0], *layers, ends[1]).cuda()
        optimizer = torch.optim.AdamW(model.parameters())
    seconds = []
    for length in lengths:
        start = time.perf_counter()
        with phase("step"):
            with phase("forward"):
                words = torch.randint(WORDS, (BATCH, length), device="cuda")
                loss = torch.nn.functional.cross_entropy(model(words).flatten(0, 1), words.ravel())
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            torch.cuda.synchronize()
        seconds.append(time.perf_counter() - start)
    step = statistics.median(seconds[STEPS // 2 :])
    if pooled:
        return jk.memory.stats().peak_allocated, jk.memory.stats().peak_reserved, step
    return torch.cuda.max_memory_allocated(), torch.cuda.max_memory_reserved(), step


def one_run(allocator: str, shapes: str) -> None:
    if allocator == "jk.memory":
        jk.memory.install()
    draw = random.Random(0).randint
    lengths = [LONGEST if shapes == "fixed" else draw(64, LONGEST) for _ in range(STEPS)]
    print(json.dumps(train(allocator == "jk.memory", lengths)))


def main() -> None:
    if not torch.cuda.is_available():
        raise SystemExit("This needs an NVIDIA GPU. bench/memory.py replays traces without one.")
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}, {STEPS} steps")
    print(f"{'':28}{'reserved MiB':>14}{'over live':>12}{'ms a step':>12}")
    for shapes in ("fixed", "varying"):
        for allocator, setting in ALLOCATORS.items():
            environment = os.environ | {"PYTORCH_CUDA_ALLOC_CONF": setting}
            command = [sys.executable, __file__, allocator, shapes]
            live, reserved, step = json.loads(subprocess.check_output(command, env=environment))
            figures = f"{reserved >> 20:14}{reserved / live:12.3f}{step * 1e3:12.1f}"
            print(f"{shapes:9}{allocator:19}{figures}", flush=True)


if __name__ == "__main__":
    one_run(*sys.argv[1:]) if sys.argv[1:] else main()
