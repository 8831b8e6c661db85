"""Norms, products and solvers. There are no decompositions."""

from __future__ import annotations

import math
from collections.abc import Sequence

from oneflow import _C
from oneflow._C import Tensor, matmul
from oneflow._ops import contraction
from oneflow._ops._forms import with_out, without_autocast
from oneflow._ops.solvers import LinAlgError, inv, lstsq, pinv, solve

__all__ = [
    "LinAlgError",
    "cross",
    "inv",
    "lstsq",
    "matmul",
    "matrix_norm",
    "norm",
    "pinv",
    "solve",
    "vecdot",
    "vector_norm",
]


@with_out
def vector_norm(
    x: Tensor,
    ord: float = 2,
    dim: int | Sequence[int] | None = None,
    keepdim: bool = False,
    *,
    dtype: _C.dtype | None = None,
) -> Tensor:
    """The `ord`-norm over `dim`, or over all elements."""
    with without_autocast(x):
        return x.norm(ord, dim, keepdim, dtype=dtype)


@with_out
def matrix_norm(
    A: Tensor,
    ord: float | str = "fro",
    dim: Sequence[int] = (-2, -1),
    keepdim: bool = False,
    *,
    dtype: _C.dtype | None = None,
) -> Tensor:
    """The Frobenius norm, or the extreme column (`ord` ±1) or row (±inf) sum of magnitudes."""
    if ord in (2, -2, "nuc"):
        raise NotImplementedError(f"matrix_norm: ord={ord!r} needs linalg.svd, which is missing")
    if A.ndim < 2 or len(dim) != 2 or ord not in ("fro", 1, -1, math.inf, -math.inf):
        raise RuntimeError(f"matrix_norm: no norm {ord!r} over {dim} of {list(A.shape)}")
    if isinstance(ord, str):
        return vector_norm(A, 2, dim, keepdim, dtype=dtype)
    sums = vector_norm(A, 1, dim[0] if abs(ord) == 1 else dim[1], True, dtype=dtype)
    return sums.amax(dim, keepdim) if ord > 0 else sums.amin(dim, keepdim)


@with_out
def norm(
    A: Tensor,
    ord: float | str | None = None,
    dim: int | Sequence[int] | None = None,
    keepdim: bool = False,
    *,
    dtype: _C.dtype | None = None,
) -> Tensor:
    """A vector norm over one dimension or a matrix norm over two. By default, the 2-norm of all."""
    if ord is None:
        return vector_norm(A, 2, dim, keepdim, dtype=dtype)
    dims = range(A.ndim) if dim is None else [dim] if isinstance(dim, int) else dim
    if len(dims) == 1 and not isinstance(ord, str):
        return vector_norm(A, ord, dims[0], keepdim, dtype=dtype)
    return matrix_norm(A, ord, tuple(dims), keepdim, dtype=dtype)


@with_out
def cross(input: Tensor, other: Tensor, *, dim: int = -1) -> Tensor:
    """The cross products of the 3-vectors along `dim`."""
    return contraction.cross(input, other, dim)


@with_out
def vecdot(x: Tensor, y: Tensor, *, dim: int = -1) -> Tensor:
    """The dot products of the vectors along `dim`."""
    products = _C._autocast_lower(x) * _C._autocast_lower(y)
    with without_autocast(products):
        return products.sum(dim)
