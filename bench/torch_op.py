"""What calling a `jk.torch_op` costs, beside the same body under `torch.library.custom_op`.

python bench/torch_op.py

The bodies do next to nothing, so that the figures are the operators' own.
"""

import timeit

import torch
from torch import Tensor

import jitkit as jk

ROUNDS, BATCH = 40, 500


def returning(x: Tensor, y: Tensor, n: int) -> Tensor:
    return torch.empty_like(y)


def mutating(x: Tensor, y: Tensor, n: int) -> None:
    pass


def main() -> None:
    x, y = torch.zeros(4), torch.zeros(4)
    print(f"torch {torch.__version__}; best of {ROUNDS} interleaved rounds of {BATCH} calls, in us")
    print(f"{'':28}{'custom_op':>10}{'torch_op':>10}{'ratio':>8}")
    cases = [
        ("returns a tensor", returning, (), x),
        ("mutates an argument", mutating, ("x",), x),
        ("records a backward", returning, (), x.clone().requires_grad_()),
    ]
    for index, (title, body, mutates, first) in enumerate(cases):
        operators = [
            torch.library.custom_op(f"bench::theirs{index}", body, mutates_args=mutates),
            jk.torch_op(f"bench::ours{index}", mutates=mutates)(body),
        ]
        for operator in operators if first.requires_grad else ():
            operator.register_autograd(lambda ctx, gradient: (gradient, None, None))
        best = [float("inf")] * 2
        for _ in range(ROUNDS):
            for which, operator in enumerate(operators):
                scope = {"operator": operator, "x": first, "y": y}
                seconds = timeit.timeit("operator(x, y, 4)", globals=scope, number=BATCH)
                best[which] = min(best[which], seconds / BATCH * 1e6)
        print(f"{title:28}{best[0]:10.2f}{best[1]:10.2f}{best[1] / best[0]:8.2f}")


if __name__ == "__main__":
    main()
