"""Seeded kernels of the kinds that the compiler rearranges: trees, tiles and short loops."""

import math

from cpu_cuda.random_kernels import Generator

BLOCKS = [(128, 1, 1), (10, 10, 1), (64, 1, 1), (16, 8, 1), (5, 7, 2), (32, 4, 1), (4, 32, 1)]
BLOCKS += [(20, 5, 1), (100, 1, 1), (8, 16, 1), (3, 12, 3), (2, 3, 16), (12, 3, 3), (40, 3, 1)]
BLOCKS += [(15, 1, 1)]

_KERNEL = """
__global__ void k(const unsigned* in, unsigned* out, unsigned n) {{
  constexpr int T = {threads};
  const int x = threadIdx.x, y = threadIdx.y, z = threadIdx.z, G = gridDim.x * T;
  [[maybe_unused]] const int t = (z * blockDim.y + y) * blockDim.x + x;
  const int g = blockIdx.x * T + {position};
  [[maybe_unused]] __shared__ unsigned tile[8 * T];
  unsigned a = g, b = n, c = x, d = 0;
  float f = 0.1f;
  {body}
  out[g] = a ^ b * 3;
  out[G + g] = c ^ d * 5 ^ __float_as_uint(f);
}}"""


class TileGenerator(Generator):
    """Some kernels have barriers, and the rest have loops that warps can run side by side."""

    def __init__(self, seed):
        self.begin(seed, BLOCKS)
        self.has_barriers = self.random.random() < 0.6
        self.axes = self.pick("xyz", "yxz", "yxz", "zxy") if self.block[1] > 1 else "xyz"
        first, second, third = self.axes
        sizes = dict(zip("xyz", self.block, strict=True))
        self.position = f"(({third} * {sizes[second]} + {second}) * {sizes[first]} + {first})"
        self.source = _KERNEL.format(
            threads=math.prod(self.block), position=self.position, body=self.body()
        )

    def body(self):
        guard = self.pick("", "", "g >= (int)n / 4", "blockIdx.x == 1", "g > (int)n")
        parts = [f"if ({guard}) return;"] if guard else []
        kinds = [*[self.dot] * 4, *[self.neighbours, self.product, self.simple] * 2, self.local]
        if self.has_barriers:
            # Only whole blocks leave, since each thread fills a part of the tile.
            parts = parts if "n / 4" not in guard else ["if (blockIdx.x * T > n / 8) return;"]
            parts.append("for (int i = 0; i < 8; ++i) tile[i * T + t] = in[i * 100 + t] + g;")
            parts.append("__syncthreads();")
            kinds += [self.tree, self.tree, self.scan, self.strided, self.rounds, self.outer] * 2
        return "\n  ".join(parts + [self.pick(*kinds) for _ in range(self.random.randint(1, 4))])

    def index(self):
        """Returns a number from 0 to 127, which depends on no data."""
        base, divisor = (
            self.pick("t", "t", self.position, *self.axes),
            self.pick(2, 3, 8, 10, 16, 32),
        )
        return self.pick(
            base,
            f"({base} / {divisor})",
            f"({base} % {divisor})",
            f"(({base} - 40) / {divisor} + 20)",
            f"(({base} - 40) % {divisor} + {divisor})",
            f"(({base} ^ {base} >> {self.pick(1, 2, 3)}) & 127)",
            f"(127 - {base})",
            f"({base} & 15 | blockIdx.x << {self.pick(3, 4, 5)})",
            f"(({base} + 32 * blockIdx.x ^ {self.pick('t', *self.axes)} + n * 8) & 127)",
            f"({base} < {divisor} ? {base} : {divisor})",
        )

    def value(self, depth=1):
        word = self.pick(self.variable, f"in[{self.index()} * {self.pick(1, 1, 2, 7)}]", self.index)
        return f"({word} {self.pick(*'+^*')} {self.value(0)})" if depth else word

    def number(self, word):
        return f"((float)({word} & 1023) * 0.37f)"

    def condition(self):
        bound = self.pick(1, 5, 16, 32, 50, "(int)n / 40", "(int)(a & 63)")
        return f"{self.index()} {self.pick('<', '>=', '==', '!=')} {bound}"

    def simple(self):
        first, second = (f"{self.variable()} {self.pick('=', '+=')} {self.value()};" for _ in "12")
        known = f"{self.variable()} = {self.index()};"
        return f"if ({self.condition()}) {{ {first} }} else {{ {self.pick(second, known, '')} }}"

    def local(self):
        """Uses an array that a run-time index keeps in local memory."""
        first, second = (self.pick("n / 300", "n % 7", self.variable, self.index) for _ in "12")
        update = f"own[{first} % 4] += {self.value()};"
        return f"{{ unsigned own[4] = {{a, b, c, d}}; {update} b += own[{second} % 4]; }}"

    def dot(self):
        row, column, _ = self.axes
        left, right = f"in[{column} * (n / 150) + k]", f"in[k * (n / 40) + {row}]"
        step = (
            f"f = fmaf({self.number(left)}, {self.number(right)}, f); {self.pick('', self.simple)}"
        )
        end = self.pick(
            "(int)n / 70", "(int)n / 100 + (int)blockIdx.x", "(int)blockIdx.x", "9 + x % 2"
        )
        return f"for (int k = 0; k < {end}; ++k) {{ {step} }}"

    def neighbours(self):
        """Each thread reads several adjacent elements, and may write some in between."""
        count, stride = self.pick(2, 3, 4, 8, 9), self.pick(2, 4, 5, 8)
        type = self.pick("unsigned", "unsigned", "unsigned short", "unsigned char")
        start = f"(const {type}*)in + {self.index()} % 100 * {stride}"
        reads = [f"{self.variable()} += p[{at}] * {at + 3};" for at in range(count)]
        writes = [f"q[{at}] {self.pick('=', '=', '+=')} {self.variable()};" for at in range(4)]
        steps = reads + self.pick([], writes)
        if self.random.random() < 0.5:
            self.random.shuffle(steps)
        pointers = f"auto p = {start}; [[maybe_unused]] auto q = (short*)(out + 2 * G) + 4 * g;"
        return f"if ({self.pick('true', self.condition)}) {{ {pointers} {' '.join(steps)} }}"

    def product(self):
        source = "tile" if self.has_barriers else "in"
        left = self.number(f"{source}[(k * 4 + {self.pick(self.index, 'blockIdx.x')} % 8 * 4 + i)]")
        right = self.number(f"{source}[(k * 8 + {self.index()} % 16 * 4 + j)]")
        end, twist = (
            self.pick(4, 6, 7, "(int)n / 200"),
            self.pick("", "", "s[5] += s[2];", "f += s[9];"),
        )
        return f"""{{ float s[16]; for (int i = 0; i < 16; ++i) s[i] = i;
          _Pragma("unroll 1") for (int k = 0; k < {end}; ++k) {{
            _Pragma("unroll") for (int i = 0; i < 4; ++i) {{
              _Pragma("unroll") for (int j = 0; j < 4; ++j)
                s[i * 4 + j] = fmaf({left}, {right}, s[i * 4 + j]);
              if (i == 2) {{ {twist} }}
            }}
          }}
          for (int i = 0; i < 16; ++i) d = d * 3 + __float_as_uint(s[i]);
          {"__syncthreads();" * self.has_barriers} }}"""

    def outer(self):
        """Multiplies floats straight from shared memory, which it may overwrite between steps."""
        row, column = (
            self.pick("t / 16", "t / 32", "y", self.index),
            self.pick("t % 16", self.index),
        )
        overwrite = "__syncthreads(); cells[t] = s[3] * 0.01f; __syncthreads();"
        own = "cells[64 + t] = s[6] * 0.01f; f += cells[64 + t];"
        return f"""{{ __shared__ float cells[64 + T]; float s[16] = {{}};
          for (int i = t; i < 64 + T; i += T) cells[i] = {self.number("in[i]")};
          __syncthreads();
          _Pragma("unroll {self.pick(1, 1, 2)}") for (int k = 0; k < 4; ++k) {{
            _Pragma("unroll") for (int i = 0; i < 16; ++i) s[i] = fmaf(
                cells[k * 4 + {row} % 4 * 4 + i / 4], cells[k + {column} % 8 * 4 + i % 4], s[i]);
            {self.pick("", "", overwrite, own)}
          }}
          for (int i = 0; i < 16; ++i) d = d * 3 + __float_as_uint(s[i]);
          __syncthreads(); }}"""

    def read(self):
        place = f"{self.index()} % T * {self.pick(1, 3, 8)}"
        row = f"({self.index()} * 4u + n - 1000)"
        some = (f"tile[({row} {self.pick(*'+|')} {at}) % (4 * T)]" for at in range(self.pick(2, 4)))
        adjacent = (f"tile[{row} % T * 4 {self.pick(*'+|')} {at}] * {at + 2}" for at in range(4))
        total = self.pick(f"tile[{place}]", " ^ ".join(some), " + ".join(adjacent))
        return f"{self.variable()} += {total}; __syncthreads();"

    def tree(self):
        header, step = self.pick(
            ("s = T / 2; s > 0; s /= 2", "if (t < s) tile[t] += tile[t + s] * 3;"),
            ("s = 1; s < T; s *= 2", "if (t % (2 * s) == 0) tile[t] += tile[t + s] * 3;"),
            ("s = 1; s < T; s *= 2", "if (2 * s * t < T) tile[2 * s * t] += tile[2 * s * t + s];"),
            ("s = (int)n / 40; s > 0; s /= 2", "if (t < s) tile[t] += tile[t + s] * 3;"),
        )
        extra = self.pick("", "", f"if ({self.condition()}) c += s;", self.simple)
        return f"for (int {header}) {{ {step} {extra} __syncthreads(); }} {self.read()}"

    def scan(self):
        leave = self.pick("", "", "if (s > n / 100 + blockIdx.x) break;", "if (s == 2) continue;")
        return f"""for (int s = 1; s < {self.pick(4, 16)}; s *= 2) {{ {leave}
          unsigned v = t >= s ? tile[t - s] : {self.variable()};
          __syncthreads(); tile[t] += v; __syncthreads(); }} {self.read()}"""

    def strided(self):
        stride = self.pick(2, 3, 4, 8)
        writes = [
            f"tile[{self.position} * {stride} + {at}] = {self.value()};" for at in range(stride)
        ]
        some = " ".join(writes[: self.pick(1, 2, 8)])
        return (
            f"if ({self.pick('true', self.condition)}) {{ {some} }} __syncthreads(); {self.read()}"
        )

    def rounds(self):
        inner = self.pick(self.strided, self.tree, self.dot) + self.pick("", self.simple)
        header = self.pick("for (int r = 0; r < (int)n / 400; ++r)", "if (blockIdx.x != 1)")
        return f"{header} {{ {inner} }}"
