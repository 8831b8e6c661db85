"""Matrix decompositions with their gradients, and what is built on them."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from oneflow import _C
from oneflow._C import Tensor
from oneflow._ops._composing import in_blocks, rounded_once, widened_in_blocks
from oneflow._ops._forms import (
    float_on_cpu,
    is_autocast,
    may_need_derivative,
    whole,
    widened,
    with_out,
)
from oneflow._ops._unbatchable import holds_throughout, sees_whole_batches
from oneflow._ops.factoring import (
    check_info,
    check_matrices,
    eigenpairs,
    general_eigenpairs,
    identity_like,
    on_host,
    orthogonal_and_triangle,
    product_of_reflections,
    reflectors,
    singular_triples,
)
from oneflow._ops.shapes import diag_embed
from oneflow._ops.solvers import above_cutoff, from_lower, inv, inv_ex, solve_ex, solve_triangular
from oneflow.autograd import Function

INDEFINITE = "is not positive definite, as its minor of order {} shows"


def _symmetric(A: Tensor) -> Tensor:
    return (A + A.mH) / 2


class _Cholesky(Function):
    @staticmethod
    def forward(ctx: Any, A: Tensor) -> Any:
        factor, info = _C._cholesky(A.mT)
        factor = factor.triu()
        L = factor.mT.contiguous()
        del factor
        # A NaN need not stop cuSOLVER.
        spoilt = L.diagonal(0, -2, -1).isnan()
        info = _C.where(info == 0, (L.shape[-1] + 1 - spoilt.sum(-1)) * spoilt.any(-1), info).int()
        ctx.save_for_backward(L.masked_fill_(info[..., None, None] != 0, math.nan))
        return L, info

    @staticmethod
    def backward(ctx: Any, *grads: Any) -> Any:
        (L,) = ctx.saved_tensors
        product = L.mT @ grads[0]
        middle = (product.tril() + product.tril(-1).mT) / 2
        half = solve_triangular(L.mT, middle, upper=True)
        return solve_triangular(L, half, upper=False, left=False)


class Attempt(NamedTuple):
    L: Tensor
    info: Tensor


@with_out
@float_on_cpu
def cholesky_ex(A: Tensor, *, upper: bool = False, check_errors: bool = False) -> Attempt:
    """As `cholesky`, but `info` is the order of a minor that is not positive definite, or 0."""
    check_matrices("cholesky", A, square=True)
    L, info = _Cholesky.apply(A.mT if upper else A)
    if check_errors:
        check_info("cholesky", info, INDEFINITE)
    return Attempt(L.mT.contiguous() if upper else L, info)


@with_out
def cholesky(A: Tensor, *, upper: bool = False) -> Tensor:
    """The lower triangular L for which L @ L.mT is A, or with `upper` its transpose."""
    return cholesky_ex(A, upper=upper, check_errors=True).L


class SignAndLogarithm(NamedTuple):
    sign: Tensor
    logabsdet: Tensor


def inverse_or_nan(A: Tensor) -> Tensor:
    """The inverse of each matrix, which is all NaN for a singular one."""
    inverse, info = inv_ex(A)
    return inverse.masked_fill(info[..., None, None] != 0, math.nan)


def _pivots_of(A: Tensor) -> tuple[Tensor, Tensor]:
    """The diagonal of U, and the sign of the permutation."""
    LU, pivots, _ = _C._lu(A)
    swaps = (pivots != _C.arange(1, A.shape[-1] + 1, device=A.device)).sum(-1)
    return LU.diagonal(0, -2, -1), 1 - swaps % 2 * 2


def _determinant(A: Tensor) -> Tensor:
    if A.is_complex() and A.is_cpu:
        return on_host("det", A)[0]
    diagonal, sign = _pivots_of(A)
    return (diagonal.prod(-1, dtype=_C.promote_types(A.dtype, _C.float64)) * sign).to(A.dtype)


class _LogDeterminant(Function):
    @staticmethod
    def forward(ctx: Any, A: Tensor) -> Any:
        if A.is_complex() and A.is_cpu:
            sign, logarithm = on_host("slogdet", A)
        else:
            diagonal, sign = _pivots_of(A)
            sign, logarithm = diagonal.sgn().prod(-1) * sign, diagonal.abs().log().sum(-1)
        if not A.is_complex():
            ctx.mark_non_differentiable(sign)
        ctx.save_for_backward(A, sign if A.is_complex() else None)
        return sign, logarithm

    @staticmethod
    def backward(ctx: Any, *grads: Any) -> Any:
        (A, sign), grad = ctx.saved_tensors, grads[1]
        if sign is not None:
            grad = _C.complex(grad, (grads[0] * sign.conj()).imag)
        return grad[..., None, None] * inverse_or_nan(A).mH


@with_out
def slogdet(A: Tensor) -> SignAndLogarithm:
    """The sign of each determinant, and the logarithm of its size."""
    check_matrices("slogdet", A, square=True)
    return SignAndLogarithm(*_LogDeterminant.apply(A))


class _Determinant(Function):
    @staticmethod
    def forward(ctx: Any, A: Tensor) -> Any:
        result = _determinant(A)
        ctx.save_for_backward(A, result)
        return result

    @staticmethod
    def backward(ctx: Any, *grads: Any) -> Any:
        A, result = ctx.saved_tensors
        if holds_throughout(result != 0):
            return (grads[0] * result.conj())[..., None, None] * inv(A).mH
        # The cofactors of a singular matrix: for each singular value, the product of the others.
        U, S, Vh = svd(A)
        others = _C.where(identity_like(A) == 1, 1, S.unsqueeze(-2)).prod(-1)
        scale = grads[0] * _determinant(U @ Vh).conj()
        return scale[..., None, None] * (U * others.unsqueeze(-2)) @ Vh


@with_out
def det(A: Tensor) -> Tensor:
    """The determinant of each matrix."""
    check_matrices("det", A, square=True)
    result: Tensor = _Determinant.apply(A)
    return result


def _over_gaps(numerators: Tensor, values: Tensor) -> Tensor:
    """Divides element (i, j) by values[j] - values[i]. The diagonal becomes zero."""
    on_diagonal = identity_like(numerators) == 1
    gaps = (values.unsqueeze(-2) - values.unsqueeze(-1)).masked_fill(on_diagonal, 1)
    return (numerators / gaps).masked_fill(on_diagonal, 0)


class Eigenpairs(NamedTuple):
    eigenvalues: Tensor
    eigenvectors: Tensor


class _Eigh(Function):
    @staticmethod
    def forward(ctx: Any, A: Tensor, triangle: str) -> Any:
        values, vectors = eigenpairs(A, triangle, True)
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(values, vectors)
        return values, vectors

    @staticmethod
    def backward(ctx: Any, *grads: Any) -> Any:
        (values, V), (of_values, of_V) = ctx.saved_tensors, grads
        middle = _C.zeros_like(V) if of_values is None else diag_embed(of_values).to(V.dtype)
        if of_V is not None:
            middle = middle + _symmetric(_over_gaps(V.mH @ of_V, values))
        return V @ middle @ V.mH, None


class _Eig(Function):
    @staticmethod
    def forward(ctx: Any, A: Tensor) -> Any:
        values, vectors = general_eigenpairs(A, True)
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(values, vectors)
        return values, vectors

    @staticmethod
    def backward(ctx: Any, *grads: Any) -> Any:
        (values, V), (of_values, of_V) = ctx.saved_tensors, grads
        middle = _C.zeros_like(V) if of_values is None else diag_embed(of_values)
        if of_V is not None:
            # The vectors keep their length.
            across = of_V - V * (V.conj() * of_V).real.sum(-2, True)
            middle = middle + _over_gaps(V.mH @ across, values.conj())
        return solve_ex(V.mH, middle @ V.mH).result


@with_out
@float_on_cpu
def eig(A: Tensor) -> Eigenpairs:
    """The complex eigenvalues of each matrix, and its eigenvectors as columns of length 1."""
    check_matrices("eig", A, square=True)
    return Eigenpairs(*_Eig.apply(A))


@with_out
@float_on_cpu
def eigvals(A: Tensor) -> Tensor:
    """The complex eigenvalues of each matrix."""
    check_matrices("eigvals", A, square=True)
    return (eig(A) if may_need_derivative(A) else general_eigenpairs(A, False))[0]


def _triangle(op: str, A: Tensor, UPLO: str) -> str:
    check_matrices(op, A, square=True)
    if UPLO.upper() not in ("L", "U"):
        raise RuntimeError(f"linalg.{op}: UPLO must be 'L' or 'U', but is {UPLO!r}")
    return UPLO.upper()


@with_out
@float_on_cpu
def eigh(A: Tensor, UPLO: str = "L") -> Eigenpairs:
    """The rising eigenvalues of a symmetric matrix, and its eigenvectors as columns."""
    return Eigenpairs(*_Eigh.apply(A, _triangle("eigh", A, UPLO)))


@with_out
@float_on_cpu
def eigvalsh(A: Tensor, UPLO: str = "L") -> Tensor:
    """The rising eigenvalues of a symmetric matrix."""
    triangle = _triangle("eigvalsh", A, UPLO)
    return (eigh(A, UPLO) if may_need_derivative(A) else eigenpairs(A, triangle, False))[0]


class SingularTriple(NamedTuple):
    U: Tensor
    S: Tensor
    Vh: Tensor


class _Svd(Function):
    @staticmethod
    def forward(ctx: Any, A: Tensor, full: bool) -> Any:
        U, S, Vh = singular_triples(A, full)
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(U, S, Vh)
        return U, S, Vh

    @staticmethod
    def backward(ctx: Any, *grads: Any) -> Any:
        U, S, Vh = ctx.saved_tensors
        count = S.shape[-1]
        U, V = U[..., :count], Vh.mH[..., :count]

        def through_vectors(U: Tensor, V: Tensor, of_U: Tensor) -> Tensor:
            inside = U.mH @ of_U
            turn = _over_gaps(inside - inside.mH, S * S) * S.unsqueeze(-2)
            if U.is_complex():
                # A left vector and its right one share a change of their relative phase.
                turn = turn + diag_embed((inside - inside.mH).diagonal(0, -2, -1) / (4 * S))
            result: Tensor = U @ turn
            if U.shape[-2] > count:
                result = result + (of_U - U @ inside) / S.unsqueeze(-2)
            return result.matmul(V.mH)

        of_U, of_S, of_Vh = grads
        total = (U * (0 if of_S is None else of_S.unsqueeze(-2))) @ V.mH
        if of_U is not None:
            total = total + through_vectors(U, V, of_U[..., :count])
        if of_Vh is not None:
            total = total + through_vectors(V, U, of_Vh.mH[..., :count]).mH
        return total, None


@with_out
@float_on_cpu
def svd(A: Tensor, full_matrices: bool = True, *, driver: str | None = None) -> SingularTriple:
    """Orthonormal U and Vh and falling S, with U @ diag(S) @ Vh equal to A. `driver` is a hint."""
    check_matrices("svd", A, square=False)
    return SingularTriple(*_Svd.apply(A, full_matrices))


@with_out
@float_on_cpu
def svdvals(A: Tensor, *, driver: str | None = None) -> Tensor:
    """The falling singular values. `driver` is a hint."""
    check_matrices("svdvals", A, square=False)
    return svd(A, False).S if may_need_derivative(A) else singular_triples(A, False, False)[0]


@with_out
@float_on_cpu
def matrix_rank(
    A: Tensor, tol: Any = None, hermitian: bool = False, *, atol: Any = None, rtol: Any = None
) -> Tensor:
    """How many singular values are above `atol` (or `tol`), and `rtol` of the largest."""
    check_matrices("matrix_rank", A, square=hermitian)
    values = svdvals(from_lower(A.detach()) if hermitian else A.detach())
    return above_cutoff(A, values, atol if tol is None else tol, rtol).sum(-1)


class OrthogonalAndTriangular(NamedTuple):
    Q: Tensor
    R: Tensor


class _Qr(Function):
    @staticmethod
    def forward(ctx: Any, A: Tensor, mode: str) -> Any:
        Q, R = orthogonal_and_triangle(A, mode == "complete")
        ctx.save_for_backward(A, Q, R)
        return Q, R

    @staticmethod
    def backward(ctx: Any, *grads: Any) -> Any:
        (A, Q, R), (of_Q, of_R) = ctx.saved_tensors, grads
        count = Q.shape[-1]
        if count > A.shape[-1]:
            raise RuntimeError("linalg.qr: the complete Q of a tall matrix has no gradient")
        # The columns after the first `count` are Q.mH times those of A.
        of_Q = of_Q + A[..., count:] @ of_R[..., count:].mH
        square = R[..., :count]
        M = square @ of_R[..., :count].mH - of_Q.mH @ Q
        of_Q = of_Q + Q @ from_lower(M)
        leading = solve_triangular(square.mH, of_Q, upper=False, left=False)
        return _C.cat([leading, Q @ of_R[..., count:]], -1), None


@with_out
@float_on_cpu
def qr(A: Tensor, mode: str = "reduced") -> OrthogonalAndTriangular:
    """Orthonormal Q and upper triangular R whose product is A. The mode "r" leaves Q empty."""
    check_matrices("qr", A, square=False)
    if mode not in ("reduced", "complete", "r"):
        raise RuntimeError(f"linalg.qr: there is no mode {mode!r}")
    Q, R = _Qr.apply(A, "reduced" if mode == "r" else mode)
    return OrthogonalAndTriangular(A.new_empty(0) if mode == "r" else Q, R)


class Reflections(NamedTuple):
    a: Tensor
    tau: Tensor


def geqrf(input: Tensor) -> tuple[Tensor, Tensor]:
    """R with the reflections of the QR decomposition below it, and their scales. No gradient."""
    check_matrices("geqrf", input, square=False)
    packed, scales = reflectors(input)
    return Reflections(packed.contiguous(), scales)


@with_out
@float_on_cpu
def householder_product(A: Tensor, tau: Tensor) -> Tensor:
    """The first columns of a product of reflections, whose vectors lie below A's diagonal."""
    check_matrices("householder_product", A, square=False)
    if tau.shape[:-1] != A.shape[:-2] or not A.shape[-2] >= A.shape[-1] >= tau.shape[-1]:
        raise RuntimeError(f"householder_product: {list(tau.shape)} does not fit {list(A.shape)}")

    solve = functools.partial(solve_triangular, upper=True, unitriangular=True)
    formula = functools.partial(product_of_reflections, solve=solve)
    return in_blocks(formula, A.contiguous(), tau.unsqueeze(-1), whole=[-2, -1])


@with_out
def matrix_power(A: Tensor, n: int) -> Tensor:
    """The product of `n` copies of each matrix, or of its inverse if `n` is negative."""
    if A.ndim < 2 or A.shape[-1] != A.shape[-2]:
        raise RuntimeError(f"matrix_power: expected square matrices, but got {list(A.shape)}")
    if (n := whole("matrix_power", "n", n)) < 0:
        inverse = inv(A)
        return matrix_power(inverse, -n - 1) @ inverse if n < -1 else inverse
    if n < 2:
        return (A if n else identity_like(A)).clone(memory_format=_C.contiguous_format)
    if n > 2 and A.is_floating_point() and A.itemsize == 2 and not is_autocast(A):
        return widened_in_blocks(lambda wide: matrix_power(wide, n), A, whole=[-2, -1])
    even = matrix_power(A @ A, n // 2)
    return even @ A if n % 2 else even


@sees_whole_batches
def _most(counts: Tensor) -> int:
    return int(counts.max())


def _exponential(A: Tensor) -> Tensor:
    norms = A.detach().double().abs().sum(-1).amax(-1).nan_to_num(0, 0)
    halvings = norms.log2().ceil().clamp(min=0)[..., None, None]
    small = A.double() / halvings.exp2()
    # Paterson and Stockmeyer's way: a polynomial in the fourth power, whose terms are cubics.
    square = small @ small
    powers, fourth = (small, square, square @ small), square @ square

    def cubic(first: int) -> Tensor:
        terms = identity_like(small) / math.factorial(first)
        for order, power in enumerate(powers, first + 1):
            terms = terms.add(power, alpha=1 / math.factorial(order))
        return terms

    result = cubic(16)
    for first in (12, 8, 4, 0):
        result = cubic(first) + fourth @ result
    for done in range(_most(halvings)):
        result = _C.where(halvings > done, result @ result, result)
    return result


def matrix_exp(A: Tensor) -> Tensor:
    """The exponential of each matrix: Taylor's series of a fraction of it, squared repeatedly."""
    check_matrices("matrix_exp", widened(A), square=True)
    if A.numel() == 0:
        return A.clone()
    cost = 8 * A.shape[-1] ** 2
    return in_blocks(_exponential, A.contiguous(), whole=[-2, -1], cost=cost, dtype=A.dtype)


@with_out
def multi_dot(tensors: Sequence[Tensor]) -> Tensor:
    """The product of matrices, in the cheapest order. The first and the last may be vectors."""
    ranks = [t.ndim for t in tensors]
    if len(ranks) < 2 or {*ranks[1:-1]} - {2} or {ranks[0], ranks[-1]} - {1, 2}:
        raise RuntimeError(f"multi_dot: expected two or more matrices, but the ranks are {ranks}")
    first = tensors[0]
    is_narrow = first.itemsize == 2 and first.is_floating_point() and not is_autocast(first)
    if len(ranks) > 2 and is_narrow and all(t.dtype is first.dtype for t in tensors):
        return rounded_once(lambda *wide: multi_dot(wide), *tensors)
    sizes = [tensors[0].shape[0] if ranks[0] == 2 else 1, *(t.shape[0] for t in tensors[1:])]
    sizes.append(tensors[-1].shape[1] if ranks[-1] == 2 else 1)
    # For each run of factors, its cost and where it splits.
    best = {(i, i + 1): (0, i) for i in range(len(ranks))}
    for length in range(2, len(sizes)):
        for i, j in enumerate(range(length, len(sizes))):
            best[i, j] = min(
                (best[i, k][0] + best[k, j][0] + sizes[i] * sizes[k] * sizes[j], k)
                for k in range(i + 1, j)
            )

    def product(i: int, j: int) -> Tensor:
        return tensors[i] if j - i == 1 else product(i, best[i, j][1]) @ product(best[i, j][1], j)

    return product(0, len(ranks))
