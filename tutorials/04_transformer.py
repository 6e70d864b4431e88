"""Trains a small transformer whose norm is CUDA C and whose activation and loss are Triton.

`jk.torch_op` makes an operator of each pair of kernels. The model then trains eagerly and under
torch.compile, with the losses of the same model in plain torch.
"""

import copy

import torch
import torch.nn.functional as F
import triton.language as tl
from torch import Tensor, nn

import jitkit as jk

device = "cuda" if torch.cuda.is_available() else "cpu"
VOCABULARY, WIDTH, HEADS, STEPS = 50, 64, 4, 4

# RMS norm: one warp for each row.
NORM = """
__device__ float warp_sum(float value) {
    for (int lanes = 16; lanes; lanes /= 2) value += __shfl_xor_sync(~0u, value, lanes);
    return value;
}

__device__ float inverse_rms(const float* row, int n) {
    float squares = 0;
    for (int i = threadIdx.x; i < n; i += 32) squares += row[i] * row[i];
    return rsqrtf(warp_sum(squares) / n + 1e-6f);
}

__global__ void forward(const float* x, const float* weight, float* y, int n) {
    x += blockIdx.x * n, y += blockIdx.x * n;
    float scale = inverse_rms(x, n);
    for (int i = threadIdx.x; i < n; i += 32) y[i] = x[i] * scale * weight[i];
}

__global__ void backward(const float* x, const float* weight, const float* dy,
                         float* dx, float* dweight, int n) {
    x += blockIdx.x * n, dy += blockIdx.x * n, dx += blockIdx.x * n;
    float scale = inverse_rms(x, n), along = 0;
    for (int i = threadIdx.x; i < n; i += 32) along += dy[i] * weight[i] * x[i];
    along = warp_sum(along) * scale * scale / n;
    for (int i = threadIdx.x; i < n; i += 32) {
        dx[i] = scale * (dy[i] * weight[i] - x[i] * along);
        atomicAdd(dweight + i, dy[i] * x[i] * scale);
    }
}
"""
norm_forward = jk.from_source(NORM, "forward", block=32)
norm_backward = jk.from_source(NORM, "backward", block=32)


# The annotations give the schema. The same body, with its launches skipped, gives the shapes.
@jk.torch_op("tutorial::rms_norm")
def rms_norm(x: Tensor, weight: Tensor) -> Tensor:
    y, n = x.new_empty(x.shape), x.shape[-1]
    norm_forward[x.numel() // n](x.contiguous(), weight, y, n)
    return y


# A backward may launch directly: torch.compile captures plain launches too.
def rms_norm_backward(ctx, dy):
    x, weight = ctx.saved_tensors
    dx, dweight, n = x.new_empty(x.shape), torch.zeros_like(weight), x.shape[-1]
    norm_backward[x.numel() // n](x.contiguous(), weight, dy.contiguous(), dx, dweight, n)
    return dx, dweight


def save_inputs(ctx, inputs, output):
    ctx.save_for_backward(*inputs)


rms_norm.register_autograd(rms_norm_backward, setup_context=save_inputs)


@jk.kernel(grid=lambda n: jk.cdiv(n, 1024))
def silu_kernel(x, dy, out, n):
    i = tl.program_id(0) * 1024 + tl.arange(0, 1024)
    value = tl.load(x + i, i < n)
    gate = tl.sigmoid(value)
    if dy is None:
        tl.store(out + i, value * gate, i < n)
    else:
        tl.store(out + i, tl.load(dy + i, i < n) * gate * (1 + value * (1 - gate)), i < n)


def apply_silu(x, dy):
    out = x.new_empty(x.shape)
    silu_kernel(x.contiguous(), dy, out, x.numel())
    return out


@jk.torch_op("tutorial::silu")
def silu(x: Tensor) -> Tensor:
    return apply_silu(x, None)


silu.register_autograd(
    lambda ctx, dy: apply_silu(*ctx.saved_tensors, dy.contiguous()), setup_context=save_inputs
)


@jk.kernel(grid="rows")
def loss_kernel(logits, targets, dloss, out, rows, classes, BLOCK: tl.constexpr):
    row, i = tl.program_id(0), tl.arange(0, BLOCK)
    scores = tl.load(logits + row * classes + i, i < classes, other=-float("inf"))
    scores -= tl.max(scores)
    scores -= tl.log(tl.sum(tl.exp(scores)))
    is_target = i == tl.load(targets + row)
    if dloss is None:
        tl.store(out + row, -tl.sum(tl.where(is_target, scores, 0.0)))
    else:
        gradient = (tl.exp(scores) - is_target) * tl.load(dloss + row)
        tl.store(out + row * classes + i, gradient, i < classes)


def apply_loss(logits, targets, dloss):
    out = logits.new_empty(targets.shape if dloss is None else logits.shape)
    block = jk.next_power_of_2(logits.shape[1])
    loss_kernel(logits.contiguous(), targets.contiguous(), dloss, out, *logits.shape, block)
    return out


@jk.torch_op("tutorial::cross_entropy")
def cross_entropy(logits: Tensor, targets: Tensor) -> Tensor:
    return apply_loss(logits, targets, None)


cross_entropy.register_autograd(
    lambda ctx, dloss: (apply_loss(*ctx.saved_tensors, dloss.contiguous()), None),
    setup_context=save_inputs,
)

OURS = (rms_norm, silu, cross_entropy)
PLAIN = (
    lambda x, weight: F.rms_norm(x, weight.shape, weight, 1e-6),
    F.silu,
    lambda logits, targets: F.cross_entropy(logits, targets, reduction="none"),
)


class Transformer(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.head = nn.Embedding(VOCABULARY, WIDTH), nn.Linear(WIDTH, VOCABULARY)
        self.qkv, self.mix = nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, WIDTH)
        self.up, self.down = nn.Linear(WIDTH, 2 * WIDTH), nn.Linear(2 * WIDTH, WIDTH)
        self.scales = nn.Parameter(torch.ones(2, WIDTH))

    def forward(self, tokens, layers):
        norm, activation, loss = layers
        x = self.embed(tokens[:, :-1])
        heads = self.qkv(norm(x, self.scales[0])).unflatten(-1, (3, HEADS, -1))
        attended = F.scaled_dot_product_attention(*heads.permute(2, 0, 3, 1, 4), is_causal=True)
        x = x + self.mix(attended.transpose(1, 2).flatten(2))
        x = x + self.down(activation(self.up(norm(x, self.scales[1]))))
        return loss(self.head(x).flatten(0, 1), tokens[:, 1:].flatten()).mean()


def train(model, layers):
    optimizer, losses = torch.optim.SGD(model.parameters(), lr=0.5), []
    for _ in range(STEPS):
        optimizer.zero_grad()
        loss = model(tokens, layers)
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return torch.tensor(losses)


torch.manual_seed(0)
tokens = torch.randint(VOCABULARY, (4, 17), device=device)
start = Transformer().to(device)
expected = train(copy.deepcopy(start), PLAIN)
print(f"plain torch    {expected}")
for title, model in {
    "eager": copy.deepcopy(start),
    "torch.compile": torch.compile(copy.deepcopy(start), fullgraph=True),
}.items():
    losses = train(model, OURS)
    torch.testing.assert_close(losses, expected, rtol=1e-4, atol=1e-4)
    print(f"{title:14} {losses} matches torch on {device}")
