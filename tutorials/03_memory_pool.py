"""Trains a small network out of a memory pool, and watches the pool learn the step.

It writes memory-timeline.png (with matplotlib) to the working directory. On a GPU, torch's own
tensors can come from the pool: call jk.memory.install() first, and mark the same phases with
jk.memory.phase. Here the pool holds host memory, so the tutorial places each tensor itself.
"""

import ctypes
import importlib.util
import math
import weakref

import torch

import jitkit as jk

MIB = 1 << 20
BATCH, WIDTHS, RATE, STEPS = 16384, [32, 256, 64, 384, 16], 0.05, 4

pool = jk.memory.Pool("cpu")
timeline = []  # the pool's figures after each allocation and free


def release(address: int) -> None:
    pool.free(address)
    timeline.append(pool.stats())


def empty(*shape: int) -> torch.Tensor:
    """A tensor over a block of the pool, which goes back when the tensor dies."""
    count = math.prod(shape)
    address = pool.allocate(4 * count)
    timeline.append(pool.stats())
    block = (ctypes.c_float * count).from_address(address)
    weakref.finalize(block, release, address)
    return torch.frombuffer(block, dtype=torch.float32).view(shape)


def matmul(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    return torch.mm(a, b, out=empty(len(a), b.shape[1]))


def layer(x: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
    return torch.tanh(matmul(x, weight), out=empty(len(x), weight.shape[1]))


def train_step(weights: list[torch.Tensor], x: torch.Tensor, target: torch.Tensor) -> None:
    # "forward" tells the pool where a step's shapes are settled.
    with pool.phase("forward"):
        activations = [x]
        for weight in weights:
            activations.append(layer(activations[-1], weight))
    gradient = torch.sub(activations[-1], target, out=empty(*target.shape)).mul_(2 / target.numel())
    for weight in reversed(weights):
        gradient.mul_(activations.pop().square_().neg_().add_(1))
        update = matmul(activations[-1].T, gradient)
        gradient = matmul(gradient, weight.T)
        weight.sub_(update, alpha=RATE)


torch.manual_seed(0)
x, target = torch.randn(BATCH, WIDTHS[0]), torch.rand(BATCH, WIDTHS[-1])
layers = [torch.nn.Linear(WIDTHS[i], width, bias=False) for i, width in enumerate(WIDTHS[1:])]

# What is made in "init" is packed end to end.
with pool.phase("init"):
    weights = [empty(*linear.weight.T.shape).copy_(linear.weight.detach().T) for linear in layers]

# The first two steps are placed by best fit and recorded. The later ones follow a plan.
for step in range(1, STEPS + 1):
    pool.reset_peaks()
    with pool.phase("step"):
        train_step(weights, x, target)
    stats = pool.stats()
    live, reserved = stats.peak_allocated / MIB, stats.peak_reserved / MIB
    print(f"step {step}: {live:.1f} MiB live at the peak, {reserved:.0f} MiB reserved")

model = torch.nn.Sequential(*(part for linear in layers for part in (linear, torch.nn.Tanh())))
for _ in range(STEPS):
    loss = torch.nn.functional.mse_loss(model(x), target)
    gradients = torch.autograd.grad(loss, list(model.parameters()))
    for parameter, gradient in zip(model.parameters(), gradients, strict=True):
        parameter.data.sub_(gradient, alpha=RATE)
for weight, linear in zip(weights, layers, strict=True):
    torch.testing.assert_close(weight.T, linear.weight.detach())
print("the trained network matches torch")

if importlib.util.find_spec("matplotlib"):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 3.5), layout="constrained")
    axes = figure.subplots()
    axes.stairs([stats.reserved / MIB for stats in timeline], label="reserved")
    axes.stairs([stats.allocated / MIB for stats in timeline], label="live", fill=True, alpha=0.5)
    axes.set(xlabel="allocations and frees", ylabel="MiB")
    figure.legend(loc="outside upper center", ncols=2)
    figure.savefig("memory-timeline.png")
    print("wrote memory-timeline.png")
