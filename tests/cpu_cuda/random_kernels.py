"""Seeded kernels that are free of races and undefined behaviour, and their scalar C++ results."""

import ctypes
import math
import random
import subprocess
from pathlib import Path

import numpy as np

BLOCKS = [(64, 1, 1), (128, 1, 1), (45, 1, 1), (16, 4, 1), (8, 4, 3), (5, 7, 2), (32, 2, 1)]
GRID = 3
SIZE = 1000
INPUT = np.random.default_rng(0).integers(0, 1 << 32, SIZE, np.uint32)
# Each thread writes four columns, and the last word is a total.
OUTPUT_SIZE = 4 * GRID * 128 + 1

_VARIABLES = "abcd"
_INDICES = [
    "threadIdx.x",
    "threadIdx.y",
    "threadIdx.z",
    "t",
    "g",
    "(threadIdx.y * n + threadIdx.x)",
]
_UNIFORMS = ["n", "blockIdx.x", "1u", "3u", "16u", "32u", "0x7ffffff0u", "0xffffffe7u"]
# A variable of each other integer type, by name.
_TYPES = {
    "flag": "bool",
    "s8": "signed char",
    "u8": "unsigned char",
    "s16": "short",
    "u16": "unsigned short",
    "s32": "int",
    "s64": "long long",
    "u64": "unsigned long long",
}

_KERNEL = """
__device__ __noinline__ unsigned mix(unsigned x, unsigned y) {{
  for (unsigned i = 0; i < y % 3; ++i) {{ if (x & 4) return x + i; x = x * 5 + 1; }}
  return x ^ y;
}}
template <class Type> __device__ __noinline__ Type halved(Type x) {{ return x >> 1; }}
__global__ void k(const unsigned* in, unsigned* out, unsigned n) {{
  const unsigned T = {threads};
  const unsigned t = (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
  const unsigned g = blockIdx.x * T + t, G = gridDim.x * T;
  __shared__ unsigned tile[T], lock;
  unsigned a = g, b = n, c = threadIdx.x, d = 0, local[4] = {{}};
  tile[t] = g;
  lock = 0;
  __syncthreads();
  {body}
  out[g] = a ^ b * 3;
  out[G + g] = c ^ d * 5;
}}"""


class Generator:
    """Generates a random kernel.

    `converged` means that all live threads of the block reach that point.
    """

    def __init__(self, seed):
        self.begin(seed, BLOCKS)
        self.source = _KERNEL.format(threads=math.prod(self.block), body=self.body())

    def begin(self, seed, blocks):
        self.random = random.Random(seed)
        self.block = blocks[seed % len(blocks)]
        self.counters = []
        self.names = 0

    def body(self):
        return self.statements(3, converged=True, count=5)

    def pick(self, *options):
        choice = self.random.choice(options)
        return choice() if callable(choice) else choice

    def fresh(self, prefix):
        self.names += 1
        return f"{prefix}{self.names}"

    def variable(self):
        return self.pick(*_VARIABLES)

    def index(self):
        """Returns an index expression that is usually affine, and often close to overflowing."""
        base, other = self.pick(*_INDICES, *self.counters), self.pick(*_UNIFORMS)
        forms = [base, f"({base} + {other})", f"({other} - {base})", f"({base} - {other})"]
        forms += [f"({base} * {self.pick(2, 3, 33)} + {other})", f"({base} + {self.variable()})"]
        operator = self.pick("^ 1", "& 7", ">> 4", "/ 32", "% 16", "| 3", "& ~31u", "<< 28")
        return self.pick(*forms, f"({self.pick(*forms)} {operator})")

    def value(self, depth=2):
        if not depth:
            return self.pick(self.variable, self.variable, self.index, self.pick(*_UNIFORMS))
        x, y = self.value(depth - 1), self.value(0)
        return self.pick(
            x,
            f"({x} {self.pick(*'+-*^&|')} {y})",
            f"({x} + {self.pick(*_UNIFORMS)})",
            lambda: f"({self.condition()} ? {x} : {y})",
            lambda: f"({(i := self.index())} < n ? in[{i}] : {x})",
            lambda: f"((int){(i := self.index())} >= 0 && (int){i} < (int)n ? in[(int){i}] : {y})",
            f"(unsigned)(({self.pick('(long)(int)', '1ul * ')}{self.index()} * 12 + n) >> 20)",
            self.pick(f"local[{y} % 4]", f"mix({x}, {y})", f"({x} % ({y} | 1))"),
        )

    def condition(self):
        bound = self.pick("n / 16", "32u", "40u", "2u", "blockIdx.x", self.variable)
        comparison = f"{self.index()} {self.pick('<', '<=', '>', '>=', '!=')} {bound}"
        return self.pick(comparison, f"({self.value(0)} & {self.pick(1, 6, 32)})")

    def statements(self, depth, converged, count=2):
        kinds = [self.assignment] * 2
        if depth:
            kinds += [self.branch, self.branch, self.loop, self.loop, self.unusual]
        if converged:
            kinds += [self.exchange] * 2
        count = self.random.randint(count - 1, count)
        return " ".join(self.random.choice(kinds)(depth - 1, converged) for _ in range(count))

    def assignment(self, depth, converged):
        targets = [
            *_VARIABLES * 2,
            f"local[{self.variable()} % 4]",
            "out[2 * G + g]",
            "out[4 * G - 1 - g]",
        ]
        return f"{self.pick(*targets)} {self.pick('=', '+=', '+=')} {self.value()};"

    def branch(self, depth, converged):
        is_uniform = self.random.random() < 0.3
        condition = self.pick("blockIdx.x == 1", "n > 5") if is_uniform else self.condition()
        taken, otherwise = (self.statements(depth, converged and is_uniform) for _ in range(2))
        ending = self.pick("", "", "", "return;", f"out[g] = {self.variable()}; return;")
        return f"if ({condition}) {{ {taken} {ending} }} else {{ {self.pick(otherwise, '')} }}"

    def loop(self, depth, converged):
        i, is_uniform = self.fresh("i"), self.random.random() < 0.4
        headers = [f"{i} = t; {i} < n / 4; {i} += T", f"{i} = g; {i} < n; {i} += G"]
        headers.append(f"{i} = 0, e{i} = {self.value(1)} % 4; {i} < e{i}; ++{i}")
        header = f"{i} = 0; {i} < n / 300; ++{i}" if is_uniform else self.pick(*headers)
        self.counters.append(i)
        jump = f"if ({self.condition()}) {self.pick('break', 'continue')};"
        body = self.statements(depth, converged and is_uniform)
        self.counters.pop()
        if not is_uniform:
            body += f" {self.pick(jump, '')} {self.variable()} += in[{i}];"
        after = self.pick("", f"{self.variable()} += {i};")
        return f"{{ unsigned {i}, e{i}; for ({header}) {{ {body} }} {after} }}"

    def unusual(self, depth, converged):
        first, second, third = (self.statements(0, False, 2) for _ in range(3))
        name = self.fresh("u")
        return self.pick(
            f"switch ({self.value(1)} % 5) {{ case 0: {first} case 1: {second} break; "
            f"case 3: {third} }}",
            f"{{ unsigned {name} = 0; if ({self.condition()}) goto middle{name}; "
            f"top{name}: {first} middle{name}: {second} if (++{name} < t % 3) goto top{name}; }}",
            f"{{ while (atomicExch(&lock, 1)) {{}} __threadfence(); "
            f"atomicAdd(&out[{OUTPUT_SIZE - 1}], {self.variable()}); "
            f"__threadfence(); atomicExch(&lock, 0); }}",
        )

    def exchange(self, depth, converged):
        x, y, lane = self.variable(), self.variable(), f"{self.index()} % 32"
        write, read = f"tile[t] = {self.value(1)};", f"{x} += tile[{self.index()} % T];"
        return self.pick(
            f"{write} __syncthreads(); {read} __syncthreads();",
            f"if ({self.condition()}) {write} __syncthreads(); {read} __syncthreads();",
            f"if ({self.condition()}) {{ {write} __barrier_sync(0); {read} }} "
            f"else {{ {y} += 7; __barrier_sync(0); }} __syncthreads();",
            f"{x} ^= __ballot_sync(~0u, {self.condition()});",
            f"{{ unsigned lane = {lane}, got = __shfl_sync(~0u, {y}, lane); "
            f"if (__ballot_sync(~0u, 1) >> lane & 1) {x} += got; }}",
        )


class JumpingGenerator(Generator):
    """Small kernels with jumps between any two statements, and with every integer type."""

    def body(self):
        declarations = [f"{type} {name} = {self.index()};" for name, type in _TYPES.items()]
        totals = [f"b = b * 7 + {name} + ((long long){name} >> 32);" for name in _TYPES]
        jumps = self.jumps(converged=self.random.random() < 0.2)
        ending = self.exchange(0, converged=True) if self.random.random() < 0.3 else ""
        return "\n  ".join([*declarations, *jumps, ending, *totals])

    def jumps(self, converged):
        """Generates an arbitrary control-flow graph.

        Backward jumps are counted, so that the kernel ends.
        """
        count = self.random.randint(3, 7)
        yield f"int fuel = n / 100{'' if converged else self.pick('', ' + t % 3')};"
        for here in range(count):
            depth = int(self.random.random() < 0.15)
            work = self.random.choice([self.statement, self.step, self.step])(depth, converged)
            jumps = (self.jump(here, count, converged) for _ in range(self.pick(1, 1, 2)))
            yield f"at{here}: {work} {' '.join(jumps)}"
        yield f"at{count}: d += fuel;"

    def jump(self, here, count, converged):
        uniform = self.pick("n > 5", "n < 5", "blockIdx.x == 1", "blockIdx.x != 2", "fuel & 2")
        divergent = self.pick(f"t & {self.pick(1, 4, 16, 32)}", self.condition)
        condition = uniform if converged else self.pick(uniform, divergent, divergent)
        target = self.random.randint(1, count if here else count - 1)
        return f"if ({'--fuel > 0 && ' * (target <= here)}({condition})) goto at{target};"

    def step(self, depth, converged):
        """Generates a counter update or an access that uses one, to exercise the loop passes."""
        name, stride = self.pick(*_VARIABLES, *_TYPES), self.pick("1u", "10u", "T", "n")
        load = f"d += in[{self.pick('a', 'c', 'u16')} % n]; a += T; if (a < n) b += in[a];"
        return f"{name} += {stride}; {self.pick('', '', load)}"

    def statement(self, depth, converged):
        return self.statements(depth, converged) if depth else self.assignment(0, converged)

    def assignment(self, depth, converged):
        byte = f"((unsigned char*)out)[4 * (2 * G + g) + {self.variable()} % 4]"
        narrow = f"{self.pick(*_TYPES, byte)} = {self.typed()};"
        waiting = self.exchange(depth, converged) if converged else narrow
        return self.pick(narrow, waiting, super().assignment(depth, converged))

    def value(self, depth=2):
        if self.random.random() < 0.6:
            return super().value(min(depth, 1))
        return f"(unsigned)({self.typed() if depth else self.pick(*_TYPES)})"

    def operand(self):
        """Returns an integer of any type. The added constants make an index wrap within a warp."""
        type = self.pick(*_TYPES.values(), "unsigned")
        near_edge = self.pick("0u", "120u", "250u", "32760u", "65530u", "0x7ffffffau", "-9u")
        return self.pick(self.pick(*_TYPES), f"({type})({self.index()} + {near_edge})")

    def typed(self):
        """Generates mixed-type arithmetic.

        Signed values appear only in operations that cannot overflow.
        """
        x, y, type = self.operand(), self.operand(), self.pick(*_TYPES.values())
        element = self.pick("signed char", "unsigned char", "short", "unsigned short", "int")
        place, wide = f"(long long){x}", f"(3ull * {x} + n * 0x20c49bull)"
        return self.pick(
            f"({type})(1ull * {x} {self.pick(*'+-*^')} {y})",
            f"({x} >> ({y} & 15))",
            f"({x} {self.pick(*'/%')} {self.pick(3, 8, f'(({y} & 63) + 1)')})",
            f"({x} {self.pick('<', '>=')} {y} ? {x} : {y})",
            f"(long long)(1ull * {x} * {y}) >> {self.pick(8, 31, 40)}",
            f"halved({x})",
            f"(1ull * ({type}){wide} + ({wide} >> 32))",
            f"((const {element}*)in + 500)[({self.pick('signed', 'unsigned')} char){x}]",
            f"({place} > -500 && {place} < 500 ? ((const {element}*)in + 500)[{x}] : {y})",
            f"in[(unsigned long long){x} % n]",
        )


def scalar_results(kernels, folder):
    """Builds the kernels with the host's C++ compiler, and runs each."""
    parts = [f'#include "{Path(__file__).with_name("scalar_threads.h")}"']
    for number, kernel in enumerate(kernels):
        block = ", ".join(map(str, kernel.block))
        parts.append(f"""namespace kernel{number} {{ {kernel.source}
            extern "C" void run{number}(const unsigned* in, unsigned* out) {{
                launch(k, {GRID}, {{{block}}}, in, out, {SIZE});
            }} }}""")
    source, library = folder / "kernels.cpp", folder / "kernels.so"
    source.write_text("\n".join(parts))
    subprocess.run(
        ["c++", "-std=c++17", "-w", "-shared", "-fPIC", source, "-o", library], check=True
    )
    results = np.zeros((len(kernels), OUTPUT_SIZE), np.uint32)
    for number, result in enumerate(results):
        ctypes.CDLL(library)[f"run{number}"](INPUT.ctypes, result.ctypes)
    return results
