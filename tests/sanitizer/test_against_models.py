"""Random views and random programs, whose verdicts are worked out again here by brute force."""

import numpy as np

import jitkit as jk


def raises(kernel, *args):
    try:
        with jk.sanitize():
            kernel(*args)
    except jk.SanitizerError:
        return True
    return False


def test_a_view_allows_exactly_its_own_elements(tmp_path):
    (source := tmp_path / "touch.cu").write_text(
        """__global__ void touch(const short* view, int first, int count, short* out) {
            if (threadIdx.x < count) out[threadIdx.x] = view[first + (int)threadIdx.x];
        }"""
    )

    @jk.kernel(lang="cuda", grid=1, block=32)
    def touch(view: jk.strided, first, count, out):
        return source

    rng, memory, out = np.random.default_rng(0), np.arange(-400, 400, dtype=np.int16), []
    for _ in range(150):
        rank = rng.integers(1, 4)
        shape, strides = rng.integers(1, 6, rank), rng.integers(-12, 13, rank)
        view = np.lib.stride_tricks.as_strided(memory[400:], shape, 2 * strides)
        inside = set(view.ravel().tolist())
        for first in range(min(inside) - 2, max(inside) + 2):
            count = int(rng.integers(1, 4))
            out.append(not inside.issuperset(range(first, first + count)))
            assert raises(touch, view, first, count, np.zeros(3, np.int16)) == out[-1], view.strides
    assert 0.1 < np.mean(out) < 0.9


THREADS, CELLS = 64, 160
SYNC_BLOCK, SYNC_WARPS, SYNC_HALVES = 8, 9, 10
# By kind: whether it writes, and the words that thread t touches.
ACCESSES = [
    *((writes, lambda t, at: [at + t]) for writes in (False, True)),
    *((writes, lambda t, at: [at + t * 7 % THREADS]) for writes in (False, True)),
    *((writes, lambda t, at: [at // 2 * 2 + 2 * t, at // 2 * 2 + 2 * t + 1]) for writes in (0, 1)),
    (False, lambda t, at: [at]),
    (False, lambda t, at: [at + t, at + t + 2]),
]
INTERPRETER = """__global__ void k(const int4* steps, int count, int* out) {
    __shared__ alignas(8) int s[160];
    int t = threadIdx.x, sum = 0;
    for (int i = t; i < 150; i += 64) s[i] = -1;
    __syncthreads();
    for (int i = 0; i < count; ++i) {
        int kind = steps[i].x, at = steps[i].y, unique = 64 * i + t;
        if (kind == 8) __syncthreads();
        if (kind == 9) __syncwarp();
        if (kind == 10) __syncwarp(0xffffu << (t & 16));
        if (t < steps[i].z || t >= steps[i].w) continue;
        int2* pair = (int2*)s + at / 2 + t;
        if (kind == 0) sum += s[at + t];
        if (kind == 1) s[at + t] = unique;
        if (kind == 2) sum ^= s[at + t * 7 % 64];
        if (kind == 3) s[at + t * 7 % 64] = -2 - unique;
        if (kind == 4) sum -= pair->x * pair->y;
        if (kind == 5) *pair = {unique, unique};
        if (kind == 6) sum *= s[at];
        if (kind == 7) sum |= s[at + t] * s[at + t + 2];
    }
    out[t] = sum;
}"""


def is_faulty(steps):
    """With a vector clock for each thread, and every access kept."""
    known, history, written = np.eye(THREADS, dtype=int), [[] for _ in range(CELLS)], {*range(150)}
    for kind, at, first, end in steps:
        if size := {SYNC_BLOCK: 64, SYNC_WARPS: 32, SYNC_HALVES: 16}.get(kind):
            joint = known.reshape(-1, size, THREADS).max(1).repeat(size, 0)
            known = joint + np.eye(THREADS, dtype=int)
            continue
        writes, touched = ACCESSES[kind]
        for t, cell in [(u, cell) for u in range(first, end) for cell in touched(u, at)]:
            races = (known[t, u] < time and (writes or wrote) for u, time, wrote in history[cell])
            if any(races) or not (writes or cell in written):
                return True
            history[cell].append((t, known[t, t], writes))
            written.add(cell)
    return False


def test_shared_memory_faults_are_those_of_a_full_model(tmp_path):
    (source := tmp_path / "k.cu").write_text(INTERPRETER)
    kernel = jk.from_source(source, "k", grid=1, block=THREADS)
    rng, verdicts = np.random.default_rng(0), []
    for _ in range(1000):
        steps = np.zeros((rng.integers(2, 9), 4), np.int32)
        for step in steps:
            edges = sorted(rng.choice([0, 0, 1, 8, 16, 32, 40, 63, 64, 64], 2))
            step[:] = rng.integers(11), rng.choice([0, 0, 0, 0, 1, 16, 32]), *edges
        verdicts.append(is_faulty(steps.tolist()))
        found = raises(kernel, steps, len(steps), np.zeros(THREADS, np.int32))
        assert found == verdicts[-1], steps.tolist()
    assert 0.1 < np.mean(verdicts) < 0.9
