"""Expressions that mix devices, and whether CUDA takes them. With a GPU, a test confirms that."""

import torch

ALLOWED = [
    "x + scalar",
    "scalar * x",
    "x.add_(scalar)",
    "x > scalar",
    "x ** scalar",
    "x.fill_(scalar)",
    "x.masked_fill(x > 1, scalar)",
    "torch.where(x > 1, x, scalar)",
    "torch.maximum(x, scalar)",
    "torch._foreach_mul([x, x], scalar)",
    "x[index]",
    "x[host > 1]",
    "x[[0, 2]]",
    "x[index[0], None]",
    "x.index_put_((index,), scalar)",
    "x.index_put_((index,), x[:2].clone())",
    "x.copy_(host)",
    "x.bernoulli_(host / 4)",
    "host.to(x)",
]
REFUSED = [
    "x + host",
    "host + x",
    "x + host[:1]",
    "x.sum() + host",
    "host.add_(x)",
    "scalar.add_(x.sum())",
    "torch.add(x, x, out=host)",
    "torch.add(host, host, out=x)",
    "x @ host",
    "x.outer(x) @ host.outer(host)",
    "torch.cat([x, host])",
    "torch.stack([x.sum(), scalar])",
    "torch.equal(x.sum(), scalar)",
    "torch.where(host > 1, x, x)",
    "x.masked_fill(host > 1, 0)",
    "x.clamp(min=scalar)",
    "x.gather(0, index)",
    "x.index_select(0, index)",
    "x.index_select(0, index[0])",
    "x.index_put_((index,), host[:2])",
    "host[index.to(x.device)]",
    "torch.nn.functional.embedding(index, x.outer(x))",
    "torch.nn.functional.layer_norm(x, (4,), host)",
    "torch.nn.functional.mse_loss(x, host)",
    "torch.nn.functional.cross_entropy(x.expand(2, 4), index)",
    "torch.nn.functional.conv1d(x.view(1, 1, 4), host.view(1, 1, 4))",
    "torch.nn.Linear(4, 4)(x)",
    "torch.nn.BatchNorm1d(2)(x.view(2, 2))",
    "torch._foreach_add([x], [host])",
    "x.normal_(generator=torch.Generator())",
    "host.normal_(generator=torch.Generator(x.device))",
]


def evaluate(expression, device):
    host = torch.arange(4.0)
    names = {"x": host.to(device, copy=True), "host": host, "torch": torch}
    return eval(expression, names | {"scalar": torch.tensor(2.0), "index": torch.tensor([3, 1])})
