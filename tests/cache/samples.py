import numpy as np

import jitkit as jk


def source(value):
    return f"__global__ void k(int* out) {{ *out = {value}; }}"


def run(text, **options):
    """What a new kernel of this source writes, and how many compiles that took."""
    out, before = np.zeros(1, np.int32), jk.stats().compiles
    jk.from_source(text, "k", grid=1, block=1, **options)(out)
    return int(out[0]), jk.stats().compiles - before


def build(value):
    """Quicker than `run`. Returns how many compiles it took."""
    before = jk.stats().compiles
    built = jk.from_source(source(value), "k").compile("sm_80")
    assert f", {value};" in built.asm["ptx"] and built.binary.startswith(b"\x7fELF")
    return jk.stats().compiles - before
