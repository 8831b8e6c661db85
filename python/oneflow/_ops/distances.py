"""Distances between points."""

from __future__ import annotations

import math
from typing import Any

from oneflow import _C
from oneflow._C import Tensor
from oneflow._ops._composing import float_on_gpu, in_blocks, rounded_once
from oneflow._ops._forms import as_floating
from oneflow._types import finfo
from oneflow.autograd import Function, grad

# The kernels vectorise along a set, so a smaller one is quicker as a composition.
_FEWEST_POINTS = 32


def _row_lengths(rows: Tensor, p: float) -> Tensor:
    """Their `p`-norms. A `p` that float32 does not hold is as good as infinite."""
    if rows.shape[-1] == 0:
        return rows.sum(-1)
    if p == 0:
        # Unlike in a norm, a NaN is not counted but passed on.
        return rows.abs().ceil().clamp(max=1).sum(-1)
    return rows.norm(math.inf if p > finfo(_C.float32).max else p, -1)


def _between(x1: Tensor, x2: Tensor, p: float) -> Tensor:
    pair = x1.unsqueeze(-2), x2.unsqueeze(-3)
    return in_blocks(lambda a, b: _row_lengths(a - b, p), *pair, whole=[-1])


def _within(input: Tensor, p: float) -> Tensor:
    n = len(input)
    # The pairs are numbered by the positions in a rectangle, so that no list of them is needed.
    height, width = (n // 2, max(n - 1, 0)) if n % 2 == 0 else (n, n // 2)

    def formula(rows: Tensor, high: Tensor, low: Tensor) -> Tensor:
        # From the end, the first of a pair changes at the triangular numbers.
        after = (height * width - 1 - high - low)[..., 0, 0]
        earlier = (((after.double() * 8 + 1).sqrt() - 1) / 2).long()
        first, second = n - 2 - earlier, n - 1 - (after - earlier * (earlier + 1) // 2)
        return _row_lengths(rows[first] - rows[second], p)

    high, low = (_C.arange(size, device=input.device) for size in (height, width))
    numbers = high.view(height, 1, 1, 1) * width, low.view(width, 1, 1)
    cost = 2 * input.shape[1] + 8
    return in_blocks(formula, input, *numbers, whole=[-2, -1], cost=cost).flatten()


def as_composition(points: Tensor, others: Tensor | None, p: float) -> Tensor:
    """What `Distances` gives."""
    return _within(points[0], p) if others is None else _between(points, others, p)


def _suits_kernels(p: float, *sets: Tensor) -> bool:
    if p not in (1, 2) or _C._top_transform() is not None:
        return False
    return all(
        not (x.is_meta or x.is_global) and x.is_floating_point() and x.dtype is sets[0].dtype
        for x in sets
    ) and all(x.numel() and x.shape[-2] >= _FEWEST_POINTS for x in sets)


class Distances(Function):
    """Between two batches of sets, or within one set if the second is None."""

    @staticmethod
    def forward(ctx: Any, points: Tensor, others: Tensor | None, p: float) -> Tensor:
        ctx.p, result = p, _C._distances(points, others, p == 2)
        ctx.save_for_backward(points, others, result if p == 2 else None)
        return result

    @staticmethod
    def backward(ctx: Any, *grads: Any) -> Any:
        (points, others, result), (weights,), p = ctx.saved_tensors, grads, ctx.p
        wanted = ctx.needs_input_grad[:2]
        if _C.is_grad_enabled():
            # One set may have been computed from the other. Its view has not.
            sets: list[Any] = [x if x is None else x.view_as(x) for x in (points, others)]
            again = as_composition(sets[0], sets[1], p)
            sources = [x for x, wants in zip(sets, wanted, strict=True) if wants]
            found = iter(grad(again, sources, weights, create_graph=True))
            return *(next(found) if wants else None for wants in wanted), None
        weights = _C._quotient_or_zero(weights, result) if p == 2 else weights
        return (
            _C._sum_differences(weights, points, others, p == 2) if wanted[0] else None,
            _C._sum_differences(weights.mT, others, points, p == 2) if wanted[1] else None,
            None,
        )


def _by_product(a: Tensor, b: Tensor) -> Tensor:
    """Of [..., rows, 1, size] and [..., 1, columns, size]. The squares are terms of the product."""
    a, b = a.squeeze(-2), b.squeeze(-3)
    first, second = ((x * x).sum(-1, keepdim=True) for x in (a, b))
    a = _C.cat([-2 * a, first, _C.ones_like(first)], -1)
    b = _C.cat([b, _C.ones_like(second), second], -1)
    return _C._clamped_sqrt(a @ b.mT)


def cdist(
    x1: Tensor,
    x2: Tensor,
    p: float = 2.0,
    compute_mode: str = "use_mm_for_euclid_dist_if_necessary",
) -> Tensor:
    """The `p`-norm distance between each row of `x1` and each row of `x2`."""
    if min(x1.ndim, x2.ndim) < 2 or x1.shape[-1] != x2.shape[-1] or not p >= 0:
        raise RuntimeError(f"cdist: cannot compare {list(x1.shape)} and {list(x2.shape)} at p={p}")
    by_product = {
        "use_mm_for_euclid_dist_if_necessary": max(x1.shape[-2], x2.shape[-2]) > 25,
        "use_mm_for_euclid_dist": True,
        "donot_use_mm_for_euclid_dist": False,
    }
    if compute_mode not in by_product:
        raise ValueError(f"cdist: compute_mode must be one of {list(by_product)}")
    x1, x2 = _C._autocast_float(x1), _C._autocast_float(x2)
    if p == 2 and by_product[compute_mode]:
        pair = as_floating(x1).unsqueeze(-2), as_floating(x2).unsqueeze(-3)
        return in_blocks(_by_product, *pair, whole=[-1], cost=1)
    if not _suits_kernels(p, x1, x2):
        return _between(x1, x2, p)
    batch = _C.broadcast_tensors(x1[..., 0, 0], x2[..., 0, 0])[0].shape
    sets = (x.expand(*batch, -1, -1).reshape(-1, *x.shape[-2:]) for x in (x1, x2))
    result = rounded_once(lambda a, b: Distances.apply(a, b, p), *sets)
    return result.view(*batch, *result.shape[1:])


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
    input = float_on_gpu(input)
    if _suits_kernels(p, input):
        return rounded_once(lambda x: Distances.apply(x[None], None, p), input)
    return _within(input, p)
