"""Runs snippets of CUDA C and single PTX instructions."""

import os
from typing import NamedTuple
from unittest import mock

import numpy as np
import torch

import jitkit as jk
from jitkit.devices.cpu import building


def run(source, *args, device="cpu", both_builds=True, **options):
    """Launches `k`, and copies what it wrote back into the NumPy arguments.

    On the CPU, the quick build of a source first runs on copies, and must write the same bits.
    JITKIT_CPU_BUILD chooses one of the two.
    """
    both_builds = both_builds and not os.environ.get("JITKIT_CPU_BUILD")
    if not (both_builds and device == "cpu" and isinstance(source, str)):
        return _launch(source, args, device, **options)
    copies = [x.copy() if isinstance(x, np.ndarray) else x for x in args]
    for build, arguments in (("quick", copies), ("full", args)):
        # The compiler warns if the two builds turn out to need different workspaces.
        warning = mock.patch.object(
            building, "logger", mock.Mock(**{"warning.side_effect": AssertionError})
        )
        with mock.patch.dict(os.environ, JITKIT_CPU_BUILD=build), warning:
            _launch(source, arguments, device, **options)
    for quick, full in zip(copies, args, strict=True):
        if isinstance(full, np.ndarray):
            bits = f"u{full.itemsize}"
            np.testing.assert_array_equal(quick.view(bits), full.view(bits), source)


def _launch(source, args, device, grid=1, block=32, **options):
    kernel = jk.from_source(source, "k") if isinstance(source, str) else source
    moved = [torch.from_numpy(x).to(device) if isinstance(x, np.ndarray) else x for x in args]
    kernel[grid](*moved, block=block, device=device, **options)
    for array, tensor in zip(args, moved, strict=True):
        if isinstance(array, np.ndarray):
            array[...] = tensor.cpu().numpy()


def ints(*shape):
    return np.zeros(shape, np.int32)


def random_ints(*shape, high=1000):
    return np.random.default_rng(shape).integers(0, high, shape, np.int32)


class Case(NamedTuple):
    """PTX that computes %0 from %1, %2 and so on, with their widths and a Python model of the
    result.
    """

    ptx: str
    widths: tuple[int, ...]
    model: object


_CONSTRAINTS = {16: ("h", "unsigned short"), 32: ("r", "unsigned"), 64: ("l", "unsigned long")}


def case(opcode, widths, model):
    operands = ", ".join(f"%{index}" for index in range(len(widths)))
    return Case(opcode if "%" in opcode else f"{opcode} {operands};", tuple(widths), model)


def _statement(number, item):
    (letter, type), *sources = (_CONSTRAINTS[width] for width in item.widths)
    inputs = (f'"{c}"(({t})in[({number} * 4 + {k}) * n + i])' for k, (c, t) in enumerate(sources))
    asm = f'asm("{{ {item.ptx} }}" : "={letter}"(d) : {", ".join(inputs)});'
    return f"{{ {type} d; {asm} out[{number} * n + i] = d; }}"


def evaluate(cases, operands, device, block):
    """Runs the cases.

    `operands[c][k]` lists the values of source k of case c. A block of 1 thread tests the scalar
    code.
    """
    count = len(operands[0][0])
    inputs = np.zeros((len(cases), 4, count), np.uint64)
    for number, columns in enumerate(operands):
        inputs[number, : len(columns)] = np.array(columns, np.uint64)
    outputs = np.zeros((len(cases), count), np.uint64)
    source = f"""__global__ void k(const unsigned long* in, unsigned long* out) {{
        const long n = {count}, i = blockIdx.x * blockDim.x + threadIdx.x;
        {" ".join(_statement(*pair) for pair in enumerate(cases))}
    }}"""
    run(source, inputs, outputs, device=device, grid=count // block, block=block)
    return outputs.tolist()


def mismatches(cases, operands, results, same):
    """Returns the first wrong result of each case.

    A model returns None where PTX allows any result.
    """
    found = []
    for item, columns, row in zip(cases, operands, results, strict=True):
        for *values, result in zip(*columns, row, strict=True):
            expected = item.model(*values)
            if expected is not None and not same(item, result, expected):
                found.append(f"{item.ptx} {[hex(v) for v in values]}: {result:#x}, not {expected}")
                break
    return found
