"""Matrix decompositions, which NumPy's LAPACK computes on the host, and what is built on them.

They wait for their arguments. Their gradients are written with ops.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from oneflow import _C
from oneflow._C import Tensor
from oneflow._ops._composing import in_blocks, rounded_once
from oneflow._ops._forms import float_on_cpu, is_autocast, whole, widened, with_out
from oneflow._ops.shapes import diag_embed
from oneflow._ops.solvers import LinAlgError, _check, _cutoff, _on_host, inv, solve_triangular
from oneflow.autograd import Function


def _identity(like: Tensor) -> Tensor:
    return _C.eye(*like.shape[-2:], dtype=like.dtype, device=like.device).expand(like.shape)


def _symmetric(A: Tensor) -> Tensor:
    return (A + A.mT) / 2


def _factor(A: Tensor) -> Tensor:
    L: Tensor = _on_host("cholesky", A)
    # NumPy lets NaN pass.
    if L.isnan().any():
        raise LinAlgError("linalg.cholesky: matrix is not positive definite")
    return L


class _Cholesky(Function):
    @staticmethod
    def forward(ctx: Any, A: Tensor) -> Tensor:
        L = _factor(A)
        ctx.save_for_backward(L)
        return L

    @staticmethod
    def backward(ctx: Any, *grads: Any) -> Any:
        (L,) = ctx.saved_tensors
        product = L.mT @ grads[0]
        middle = (product.tril() + product.tril(-1).mT) / 2
        half = solve_triangular(L.mT, middle, upper=True)
        return solve_triangular(L, half, upper=False, left=False)


@with_out
@float_on_cpu
def cholesky(A: Tensor, *, upper: bool = False) -> Tensor:
    """The lower triangular L for which L @ L.mT is A, or with `upper` its transpose."""
    _check("cholesky", A, square=True)
    L: Tensor = _Cholesky.apply(A.mT if upper else A)
    return L.mT.contiguous() if upper else L


class Attempt(NamedTuple):
    L: Tensor
    info: Tensor


def _first_bad_minor(matrix: Tensor) -> int:
    """The order of the first leading minor that is not positive definite, or 0."""
    good, bad = 0, len(matrix) + 1
    while bad - good > 1:
        order = len(matrix) if bad > len(matrix) else (good + bad) // 2
        try:
            _factor(matrix[:order, :order])
            good = order
        except LinAlgError:
            bad = order
    return bad % (len(matrix) + 1)


@with_out
@float_on_cpu
def cholesky_ex(A: Tensor, *, upper: bool = False, check_errors: bool = False) -> Attempt:
    """As `cholesky`, but `info` is the order of a minor that is not positive definite, or 0."""
    info = _C.zeros(A.shape[:-2], dtype=_C.int32, device=A.device)
    try:
        return Attempt(cholesky(A, upper=upper), info)
    except LinAlgError:
        if check_errors:
            raise
    matrices = (A.mT if upper else A).reshape(-1, *A.shape[-2:])
    info = info.new_tensor([_first_bad_minor(matrix) for matrix in matrices]).view(info.shape)
    failed = info[..., None, None] != 0
    L = cholesky(_C.where(failed, _identity(A), A), upper=upper)
    return Attempt(L.masked_fill(failed, math.nan), info)


class SignAndLogarithm(NamedTuple):
    sign: Tensor
    logabsdet: Tensor


def inverse_or_nan(A: Tensor) -> Tensor:
    """The inverse of each matrix, which is all NaN for a singular one."""
    singular = (_on_host("slogdet", A.detach())[0] == 0)[..., None, None]
    return inv(_C.where(singular, _identity(A), A)).masked_fill(singular, math.nan)


class _LogDeterminant(Function):
    @staticmethod
    def forward(ctx: Any, A: Tensor) -> Any:
        sign, logarithm = _on_host("slogdet", A)
        sign = sign.masked_fill(logarithm.isnan(), 0)
        ctx.mark_non_differentiable(sign)
        ctx.save_for_backward(A)
        return sign, logarithm

    @staticmethod
    def backward(ctx: Any, *grads: Any) -> Any:
        return grads[1][..., None, None] * inverse_or_nan(*ctx.saved_tensors).mT


@with_out
def slogdet(A: Tensor) -> SignAndLogarithm:
    """The sign of each determinant, and the logarithm of its size."""
    _check("slogdet", A, square=True)
    return SignAndLogarithm(*_LogDeterminant.apply(A))


class _Determinant(Function):
    @staticmethod
    def forward(ctx: Any, A: Tensor) -> Any:
        result = _on_host("det", A)
        ctx.save_for_backward(A, result)
        return result

    @staticmethod
    def backward(ctx: Any, *grads: Any) -> Any:
        A, result = ctx.saved_tensors
        if result.ne(0).all():
            return (grads[0] * result)[..., None, None] * inv(A).mT
        # The cofactors of a singular matrix: for each singular value, the product of the others.
        U, S, Vh = svd(A)
        others = _C.where(_identity(A) == 1, 1, S.unsqueeze(-2)).prod(-1)
        scale = grads[0] * _on_host("det", U @ Vh)
        return scale[..., None, None] * (U * others.unsqueeze(-2)) @ Vh


@with_out
def det(A: Tensor) -> Tensor:
    """The determinant of each matrix."""
    _check("det", A, square=True)
    result: Tensor = _Determinant.apply(A)
    return result


def _over_gaps(numerators: Tensor, values: Tensor) -> Tensor:
    """Divides element (i, j) by values[j] - values[i]. The diagonal becomes zero."""
    on_diagonal = _identity(numerators) == 1
    gaps = (values.unsqueeze(-2) - values.unsqueeze(-1)).masked_fill(on_diagonal, 1)
    return (numerators / gaps).masked_fill(on_diagonal, 0)


class Eigenpairs(NamedTuple):
    eigenvalues: Tensor
    eigenvectors: Tensor


class _Eigh(Function):
    @staticmethod
    def forward(ctx: Any, A: Tensor, triangle: str) -> Any:
        values, vectors = _on_host("eigh", A, UPLO=triangle)
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(values, vectors)
        return values, vectors

    @staticmethod
    def backward(ctx: Any, *grads: Any) -> Any:
        (values, V), (of_values, of_V) = ctx.saved_tensors, grads
        middle = _C.zeros_like(V) if of_values is None else diag_embed(of_values)
        if of_V is not None:
            middle = middle + _symmetric(_over_gaps(V.mT @ of_V, values))
        return V @ middle @ V.mT, None


@with_out
@float_on_cpu
def eigh(A: Tensor, UPLO: str = "L") -> Eigenpairs:
    """The rising eigenvalues of a symmetric matrix, and its eigenvectors as columns."""
    _check("eigh", A, square=True)
    if UPLO.upper() not in ("L", "U"):
        raise RuntimeError(f"linalg.eigh: UPLO must be 'L' or 'U', but is {UPLO!r}")
    return Eigenpairs(*_Eigh.apply(A, UPLO.upper()))


@with_out
def eigvalsh(A: Tensor, UPLO: str = "L") -> Tensor:
    """The rising eigenvalues of a symmetric matrix."""
    return eigh(A, UPLO).eigenvalues


class SingularTriple(NamedTuple):
    U: Tensor
    S: Tensor
    Vh: Tensor


class _Svd(Function):
    @staticmethod
    def forward(ctx: Any, A: Tensor, full: bool) -> Any:
        U, S, Vh = _on_host("svd", A, full_matrices=full)
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(U, S, Vh)
        return U, S, Vh

    @staticmethod
    def backward(ctx: Any, *grads: Any) -> Any:
        U, S, Vh = ctx.saved_tensors
        count = S.shape[-1]
        U, V = U[..., :count], Vh.mT[..., :count]

        def through_vectors(U: Tensor, V: Tensor, of_U: Tensor) -> Tensor:
            inside = U.mT @ of_U
            result: Tensor = U @ (_over_gaps(inside - inside.mT, S * S) * S.unsqueeze(-2))
            if U.shape[-2] > count:
                result = result + (of_U - U @ inside) / S.unsqueeze(-2)
            return result.matmul(V.mT)

        of_U, of_S, of_Vh = grads
        total = (U * (0 if of_S is None else of_S.unsqueeze(-2))) @ V.mT
        if of_U is not None:
            total = total + through_vectors(U, V, of_U[..., :count])
        if of_Vh is not None:
            total = total + through_vectors(V, U, of_Vh.mT[..., :count]).mT
        return total, None


@with_out
@float_on_cpu
def svd(A: Tensor, full_matrices: bool = True, *, driver: str | None = None) -> SingularTriple:
    """Orthonormal U and Vh and falling S, with U @ diag(S) @ Vh equal to A. `driver` is a hint."""
    _check("svd", A, square=False)
    return SingularTriple(*_Svd.apply(A, full_matrices))


@with_out
def svdvals(A: Tensor, *, driver: str | None = None) -> Tensor:
    """The falling singular values. `driver` is a hint."""
    return svd(A, False).S


@with_out
@float_on_cpu
def matrix_rank(
    A: Tensor, tol: Any = None, hermitian: bool = False, *, atol: Any = None, rtol: Any = None
) -> Tensor:
    """How many singular values are above `atol` (or `tol`), and `rtol` of the largest."""
    _check("matrix_rank", A, square=hermitian)
    full = A.tril() + A.tril(-1).mT if hermitian else A
    values, cutoff = _cutoff(full, atol if tol is None else tol, rtol)
    return (values > values[..., :1] * cutoff.unsqueeze(-1)).sum(-1)


class OrthogonalAndTriangular(NamedTuple):
    Q: Tensor
    R: Tensor


class _Qr(Function):
    @staticmethod
    def forward(ctx: Any, A: Tensor, mode: str) -> Any:
        Q, R = _on_host("qr", A, mode=mode)
        ctx.save_for_backward(A, Q, R)
        return Q, R

    @staticmethod
    def backward(ctx: Any, *grads: Any) -> Any:
        (A, Q, R), (of_Q, of_R) = ctx.saved_tensors, grads
        count = Q.shape[-1]
        if count > A.shape[-1]:
            raise RuntimeError("linalg.qr: the complete Q of a tall matrix has no gradient")
        # The columns after the first `count` are Q.mT times those of A.
        of_Q = of_Q + A[..., count:] @ of_R[..., count:].mT
        square = R[..., :count]
        M = square @ of_R[..., :count].mT - of_Q.mT @ Q
        of_Q = of_Q + Q @ (M.tril() + M.tril(-1).mT)
        leading = solve_triangular(square.mT, of_Q, upper=False, left=False)
        return _C.cat([leading, Q @ of_R[..., count:]], -1), None


@with_out
@float_on_cpu
def qr(A: Tensor, mode: str = "reduced") -> OrthogonalAndTriangular:
    """Orthonormal Q and upper triangular R whose product is A. The mode "r" leaves Q empty."""
    _check("qr", A, square=False)
    if mode not in ("reduced", "complete", "r"):
        raise RuntimeError(f"linalg.qr: there is no mode {mode!r}")
    Q, R = _Qr.apply(A, "reduced" if mode == "r" else mode)
    return OrthogonalAndTriangular(A.new_empty(0) if mode == "r" else Q, R)


def _reflectors(A: Tensor) -> tuple[Tensor, Tensor]:
    """R with the reflections of the QR decomposition below its diagonal, and their scales."""
    packed, scales = _on_host("qr", A, mode="raw")
    return packed.mT, scales


@with_out
@float_on_cpu
def householder_product(A: Tensor, tau: Tensor) -> Tensor:
    """The first columns of a product of reflections, whose vectors lie below A's diagonal."""
    _check("householder_product", A, square=False)
    if tau.shape[:-1] != A.shape[:-2] or not A.shape[-2] >= A.shape[-1] >= tau.shape[-1]:
        raise RuntimeError(f"householder_product: {list(tau.shape)} does not fit {list(A.shape)}")

    def formula(A: Tensor, scales: Tensor) -> Tensor:
        # Schreiber and Van Loan: the product is I - V T V', with a triangle T that solves this.
        V = (A.tril(-1) + _identity(A))[..., : scales.shape[-2]]
        steps, top = (V.mT @ V * scales).triu(1), V[..., : A.shape[-1], :].mT * scales
        return _identity(A) - V @ solve_triangular(steps, top, upper=True, unitriangular=True)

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
        return (A if n else _identity(A)).clone(memory_format=_C.contiguous_format)
    if n > 2 and A.is_floating_point() and A.itemsize == 2 and not is_autocast(A):
        return rounded_once(lambda wide: matrix_power(wide, n), A)
    even = matrix_power(A @ A, n // 2)
    return even @ A if n % 2 else even


def _exponential(A: Tensor) -> Tensor:
    norms = A.detach().double().abs().sum(-1).amax(-1).nan_to_num(0, 0)
    halvings = norms.log2().ceil().clamp(min=0)[..., None, None]
    small = A.double() / halvings.exp2()
    result = identity = _identity(small)
    for order in range(18, 0, -1):
        result = identity + small @ result / order
    for done in range(int(halvings.max())):
        result = _C.where(halvings > done, result @ result, result)
    return result


def matrix_exp(A: Tensor) -> Tensor:
    """The exponential of each matrix: Taylor's series of a fraction of it, squared repeatedly."""
    _check("matrix_exp", widened(A), square=True)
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
