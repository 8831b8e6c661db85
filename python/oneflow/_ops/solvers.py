"""Linear systems, which NumPy's LAPACK solves on the host. They wait for their arguments."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from oneflow import _C
from oneflow._C import Tensor
from oneflow._ops._composing import block_size
from oneflow._ops._forms import float_on_cpu, with_out, without_autocast
from oneflow._types import finfo
from oneflow.autograd import Function


class LinAlgError(RuntimeError):
    """A matrix is singular, or its decomposition did not converge."""


def _on_host(name: str | Callable[..., Any], *operands: Tensor, **options: Any) -> Any:
    """Calls a function of arrays, or the one of that name in `numpy.linalg`.

    NumPy makes several copies in float64, so a large batch goes to it in parts.
    """
    size = max(t.numel() for t in operands)
    count = len(operands[0]) if operands[0].ndim > 2 else 1
    step = max(block_size(operands[0]) * count // max(size, 1), 1)
    if step >= count or any(t.shape[:1] != (count,) for t in operands):
        return _in_numpy(name, *operands, **options)
    results: list[Tensor] = []
    for start in range(0, count, step):
        found = _in_numpy(name, *(t[start : start + step] for t in operands), **options)
        parts = found if isinstance(found, tuple) else (found,)
        results = results or [part.new_empty((count, *part.shape[1:])) for part in parts]
        for result, part in zip(results, parts, strict=True):
            result[start : start + step] = part
    return tuple(results) if isinstance(found, tuple) else results[0]


def _in_numpy(name: str | Callable[..., Any], *operands: Tensor, **options: Any) -> Any:
    import numpy as np

    function: Callable[..., Any] = getattr(np.linalg, name) if isinstance(name, str) else name
    try:
        arrays = [t.detach().to("cpu", copy=True).numpy() for t in operands]
        with np.errstate(all="ignore"):
            result = function(*arrays, **options)
    except np.linalg.LinAlgError as error:
        raise LinAlgError(f"linalg.{name}: {str(error).lower()}") from None
    like = operands[0]
    return (
        tuple(map(like.new_tensor, result))
        if isinstance(result, tuple)
        else like.new_tensor(result)
    )


def _check(op: str, A: Tensor, *, square: bool) -> None:
    if A.dtype not in (_C.float32, _C.float64):
        raise RuntimeError(f"linalg.{op}: expected float32 or float64, but got {A.dtype}")
    if A.ndim < 2 or (square and A.shape[-1] != A.shape[-2]):
        kind = "square matrices" if square else "matrices"
        raise RuntimeError(f"linalg.{op}: expected {kind}, but got the shape {list(A.shape)}")


def _as_columns(op: str, A: Tensor, B: Tensor) -> tuple[Tensor, bool]:
    """The right-hand sides as matrices, and whether they were vectors."""
    are_vectors = B.ndim == 1 or B.shape == A.shape[:-1]
    columns = B.unsqueeze(-1) if are_vectors else B
    if (
        B.ndim == 0
        or columns.shape[-2] != A.shape[-2]
        or (A.dtype, A.device) != (B.dtype, B.device)
    ):
        raise RuntimeError(
            f"linalg.{op}: {B.dtype} {list(B.shape)} on {B.device} is no right-hand side for "
            f"{A.dtype} {list(A.shape)} on {A.device}"
        )
    return columns, are_vectors


def _solved(solver: Callable[[Tensor, Tensor], Tensor], A: Tensor, B: Tensor) -> Tensor:
    """Broadcasts the batches. One matrix for all of them is not repeated."""
    batch = _C.broadcast_tensors(A[..., :0, :0], B[..., :0, :0])[0].shape[:-2]
    B = B.expand((*batch, -1, -1))
    if math.prod(A.shape[:-2]) != 1 or math.prod(batch) < 2:
        return solver(A.expand((*batch, -1, -1)), B).contiguous()

    def as_columns(part: Tensor) -> Tensor:
        columns = part.movedim(-2, 0)
        X = solver(A.reshape(A.shape[-2:]), columns.flatten(1))
        return X.reshape(columns.shape).movedim(0, -2)

    # A part is at least as large as the matrix, so that solving outweighs factoring.
    step = max(block_size(B), A.numel()) * len(B) // max(B.numel(), 1)
    return _C.cat([as_columns(part) for part in B.split(max(step, 1))]).contiguous()


class _Solve(Function):
    @staticmethod
    def forward(ctx: Any, A: Tensor, B: Tensor) -> Tensor:
        X: Tensor = _on_host("solve", A, B)
        ctx.save_for_backward(A, X)
        return X

    @staticmethod
    def backward(ctx: Any, *grads: Any) -> Any:
        A, X = ctx.saved_tensors
        of_B = _Solve.apply(A.mT, grads[0])
        return -of_B @ X.mT, of_B


@with_out
@float_on_cpu
def solve(A: Tensor, B: Tensor, *, left: bool = True) -> Tensor:
    """The X for which A @ X is B, or without `left`, for which X @ A is."""
    _check("solve", A, square=True)
    if not left:
        A, B = A.mT, B.mT
    columns, are_vectors = _as_columns("solve", A, B)
    X = _solved(_Solve.apply, A, columns)
    return X.squeeze(-1) if are_vectors else X if left else X.mT.contiguous()


def _substitute(A: Any, B: Any, upper: bool) -> Any:
    """Overwrites B with the solution, by halves. NumPy has no solver for triangles."""

    def solve_rows(begin: int, end: int) -> None:
        if end - begin < 2:
            B[..., begin:end, :] /= A[..., begin:end, begin : begin + 1]
            return
        middle = (begin + end) // 2
        known, rest = [(begin, middle), (middle, end)][:: -1 if upper else 1]
        solve_rows(*known)
        B[..., slice(*rest), :] -= A[..., slice(*rest), slice(*known)] @ B[..., slice(*known), :]
        solve_rows(*rest)

    if B.size:
        solve_rows(0, A.shape[-1])
    return B


class _SolveTriangle(Function):
    @staticmethod
    def forward(ctx: Any, A: Tensor, B: Tensor, upper: bool) -> Tensor:
        X: Tensor = _on_host(_substitute, A, B, upper=upper)
        ctx.upper = upper
        ctx.save_for_backward(A, X)
        return X

    @staticmethod
    def backward(ctx: Any, *grads: Any) -> Any:
        A, X = ctx.saved_tensors
        of_B = _SolveTriangle.apply(A.mT, grads[0], not ctx.upper)
        of_A = -of_B @ X.mT
        return of_A.triu() if ctx.upper else of_A.tril(), of_B, None


@with_out
def solve_triangular(
    A: Tensor, B: Tensor, *, upper: bool, left: bool = True, unitriangular: bool = False
) -> Tensor:
    """As `solve`, reading one triangle of A. With `unitriangular` its diagonal counts as ones."""
    _check("solve_triangular", A, square=True)
    B = B.to(A.dtype)
    _check("solve_triangular", B, square=False)
    if not left:
        A, B, upper = A.mT, B.mT, not upper
    # With equal ranks, B cannot be mistaken for a batch of vectors.
    B, _ = _as_columns("solve_triangular", A, B[(None,) * (A.ndim - B.ndim)])
    if unitriangular:
        A = A.masked_fill(_C.eye(A.shape[-1], dtype=_C.bool, device=A.device), 1)
    X = _solved(lambda A, B: _SolveTriangle.apply(A, B, upper), A, B)
    return X if left else X.mT.contiguous()


@with_out
@float_on_cpu
def inv(A: Tensor) -> Tensor:
    """The inverse of each matrix."""
    _check("inv", A, square=True)
    return solve(A, _C.eye(A.shape[-1], dtype=A.dtype, device=A.device).expand(A.shape))


class _PseudoInverse(Function):
    @staticmethod
    def forward(ctx: Any, A: Tensor, cutoff: Tensor, hermitian: bool) -> Tensor:
        P: Tensor = _on_host("pinv", A, cutoff, hermitian=hermitian)
        ctx.save_for_backward(A, P)
        return P

    @staticmethod
    def backward(ctx: Any, *grads: Any) -> Any:
        # Golub and Pereyra's derivative, which holds while the rank does.
        (A, P), G = ctx.saved_tensors, grads[0].mT
        outside_range, in_null_space = G - A @ (P @ G), G - (G @ P) @ A
        turn = -P.mT @ G.mT @ P.mT
        return turn + outside_range @ P @ P.mT + P.mT @ P @ in_null_space, None, None


def _cutoff(A: Tensor, atol: Any, rtol: Any) -> tuple[Tensor, Tensor]:
    """The singular values, and the fraction of the largest up to which they count as zero."""
    values = _on_host("svd", A, compute_uv=False)
    if rtol is None:
        rtol = 0.0 if atol else finfo(A.dtype).eps * max(A.shape[-2:])
    largest = values[..., :1].sum(-1).clamp(min=finfo(A.dtype).tiny)
    return values, ((0.0 if atol is None else atol) / largest).clamp(min=rtol)


@with_out
def pinv(
    A: Tensor,
    rcond: float | None = None,
    hermitian: bool = False,
    *,
    atol: float | None = None,
    rtol: float | None = None,
) -> Tensor:
    """The pseudoinverse. Singular values up to `atol`, or `rtol` of the largest, count as zero."""
    _check("pinv", A, square=hermitian)
    whole = A.tril() + A.tril(-1).mT if hermitian else A
    cutoff = _cutoff(whole, atol, rcond if rtol is None else rtol)[1]
    result: Tensor = _PseudoInverse.apply(A, cutoff, hermitian)
    # PyTorch's ends in a matrix product, which autocast lowers.
    return _C._autocast_lower(result)


class LeastSquares(NamedTuple):
    solution: Tensor
    residuals: Tensor
    rank: Tensor
    singular_values: Tensor


@float_on_cpu
def lstsq(
    A: Tensor, B: Tensor, rcond: float | None = None, *, driver: str | None = None
) -> LeastSquares:
    """The least X that minimizes |A @ X - B|. `driver` says which other results are not empty."""
    _check("lstsq", A, square=False)
    if driver is None:
        driver = "gels" if A.is_cuda else "gelsy"
    if driver not in ("gels", "gelsy", "gelsd", "gelss"):
        raise RuntimeError(f"linalg.lstsq: there is no driver {driver!r}")
    columns, are_vectors = _as_columns("lstsq", A, B)
    # LAPACK reads an `rcond` outside a driver's range as the precision of the dtype.
    if rcond is not None and (
        (driver == "gelsd" and not 0 < rcond < 1) or (driver == "gelss" and not rcond >= 0)
    ):
        rcond = finfo(A.dtype).eps
    values, cutoff = _cutoff(A, None, 0.0 if driver == "gels" else rcond)
    rank = (values > values[..., :1] * cutoff.unsqueeze(-1)).sum(-1)
    tall_and_full = A.shape[-2] > A.shape[-1] and bool((rank == A.shape[-1]).all())
    nothing = residuals = A.new_empty(0)
    with without_autocast(A):
        X = _PseudoInverse.apply(A, cutoff, False) @ columns
        if tall_and_full and driver != "gelsy":
            residuals = (A @ X - columns).square().sum(-2)
    return LeastSquares(
        X.squeeze(-1) if are_vectors else X,
        residuals,
        nothing.long() if driver == "gels" else rank,
        values if driver in ("gelsd", "gelss") else nothing,
    )
