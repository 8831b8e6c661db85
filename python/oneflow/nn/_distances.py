"""Distances between vectors."""

from __future__ import annotations

from oneflow import _C
from oneflow._C import Tensor
from oneflow._ops._composing import float_on_gpu, in_blocks
from oneflow._ops.contraction import row_lengths


def pairwise_distance(
    x1: Tensor, x2: Tensor, p: float = 2.0, eps: float = 1e-6, keepdim: bool = False
) -> Tensor:
    """The `p`-norm of `x1 - x2 + eps` along the last dimension."""
    pair = float_on_gpu(x1), x2
    return in_blocks(
        lambda a, b: (a - b + eps).norm(p, -1, keepdim), *pair, whole=[-1], recompute=False
    )


def pdist(input: Tensor, p: float = 2.0) -> Tensor:
    """The `p`-norm distance from each row to each later one."""
    if input.ndim != 2 or not p >= 0:
        raise RuntimeError(f"pdist: expected a matrix and p >= 0, not {list(input.shape)} and {p}")
    n = len(input)
    # The pairs are numbered by the positions in a rectangle, so that no list of them is needed.
    height, width = (n // 2, max(n - 1, 0)) if n % 2 == 0 else (n, n // 2)

    def formula(rows: Tensor, high: Tensor, low: Tensor) -> Tensor:
        # From the end, the first of a pair changes at the triangular numbers.
        after = (height * width - 1 - high - low)[..., 0, 0]
        earlier = (((after.double() * 8 + 1).sqrt() - 1) / 2).long()
        first, second = n - 2 - earlier, n - 1 - (after - earlier * (earlier + 1) // 2)
        return row_lengths(rows[first] - rows[second], p)

    high, low = (_C.arange(size, device=input.device) for size in (height, width))
    numbers = high.view(height, 1, 1, 1) * width, low.view(width, 1, 1)
    cost = 2 * input.shape[1] + 8
    return in_blocks(formula, float_on_gpu(input), *numbers, whole=[-2, -1], cost=cost).flatten()
