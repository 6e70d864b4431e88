"""Seeded programs that take a flat index apart with // and %. One text runs in Triton and NumPy."""

import random

SIZE = 1 << 14
"""The elements in `memory`."""
LOADS = 3

_SOURCE = """
import numpy as np, triton, triton.language as tl

@triton.jit
def load(memory, index, mask): return tl.load(memory + index, mask, other=7)
@triton.jit
def store(memory, index, value, mask): tl.store(memory + index, value, mask)
@triton.jit
def divide(x, y): return x // y
@triton.jit
def remainder(x, y): return x % y
@triton.jit
def wide(x): return x.to(tl.int64)

@triton.jit(do_not_specialize=["first", "n", "d", "step"])
def kernel(memory, ids, out, first, n, d, step):
    place = tl.arange(0, {rows})[:, None] * {columns} + tl.arange(0, {columns})[None, :]
    {triton}

def reference(memory, ids, out, *scalars):
    place = np.arange({rows} * {columns}, dtype="int32").reshape({rows}, {columns})
    first, n, d, step = (np.full((1, 1), each, "int32") for each in scalars)
    def load(memory, index, mask):
        return np.where(mask, memory[np.where(mask, index, 0)], 7)
    def store(memory, index, value, mask):
        mask = np.broadcast_to(mask, place.shape)
        memory[index[mask]] = value[mask]
    divide, remainder = lambda x, y: (x - np.fmod(x, y)) // y, np.fmod
    wide = lambda x: x.astype("int64")
    {numpy}
"""


class RunProgram:
    """Loads some tiles, overwrites what they were loaded from, and only then stores them."""

    def __init__(self, seed):
        self.rng = rng = random.Random(seed)
        rows, columns = rng.choice([(1, 256), (1, 512), (1, 128), (4, 64), (2, 16)])
        self.count = rows * columns
        lines = [f"i = {rng.choice(['place', 'place', 'wide(place)'])} + first"]
        for number in range(LOADS):
            lines += [*self.access(), f"tile{number} = load(memory, index, mask)"]
        lines += self.scatter()
        for number in range(LOADS):
            lines.append(f"store(out, place + {number * self.count}, tile{number}, True)")
        text = "\n    ".join(lines)
        self.source = _SOURCE.format(
            rows=rows,
            columns=columns,
            triton=text.replace("@", "tl."),
            numpy=text.replace("@", "np."),
        )

    def arguments(self):
        """Yields values of `first`, `n`, `d` and `step`: usual ones, then some that wrap."""
        yield 0, 1 << 20, 64, 1
        yield 1024, 1024 + self.count - 37, 200, 1
        yield 77, 300, 7, 3
        yield -100, 1 << 20, 33, 1
        yield 5, 1 << 20, -40, 0
        yield 2**31 - 70, 2**31 - 9, 96, -1

    def access(self):
        rng = self.rng
        divisor = rng.choice(["d", "d", "64", "96", "14", "200", "3"])
        dividend = rng.choice(["i", "i", "i", "i - 40", "i * 2"])
        yield f"q, r = divide({dividend}, {divisor}), remainder({dividend}, {divisor})"
        yield f"q = {rng.choice(['remainder(q, 5)', 'q & 15', 'remainder(divide(i, 192), 3)'])}"
        if rng.random() < 0.25:
            yield f"q = load(ids, q + 16, {rng.choice(['True', 'r < 50'])})"
        column = rng.choice(
            [
                *("r", "r", "r", "0", "r * 2", "r * 4", "r * 3", "r * step", "90 - r"),
                *(
                    "remainder(r, 24)",
                    "@where(r < 33, r, r + 500)",
                    "@where(r >= 8, r, 3)",
                    "r ^ 5",
                ),
            ]
        )
        yield f"index = {column} + q * 300 + {rng.choice([0, 1, 1000])}"
        limit = rng.choice(["i < n", "i < n", "r <= 31", "40 > r", "r * 2 > q + 9", "n - i >= r"])
        if rng.random() < 0.5:
            yield "index += 6000"
            yield f"mask = {rng.choice([limit, 'True'])}"
        else:
            yield f"mask = ({limit}) & (index >= 0) & (index < 2000)"

    def scatter(self):
        """No two elements have the same address, which would be a race on a GPU."""
        divisor = self.rng.choice([48, 14, 64])
        step, start = self.rng.choice([1, 1, 2]), self.rng.choice([0, 6000])
        index = self.rng.choice(
            [
                f"remainder(place, {divisor}) * {step} + divide(place, {divisor}) * 150",
                "place ^ 21",
                "place",
            ]
        )
        mask = self.rng.choice(["True", "i < n", "(place & 7) != 3"])
        yield f"store(memory, {index} + {start}, tile1 + 1, {mask})"
