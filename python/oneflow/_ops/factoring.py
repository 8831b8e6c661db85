"""The factorisations that `linalg` is built on, without gradients.

On a GPU the orthogonal ones and the eigenvalues come from cuSOLVER. On the CPU they come from
NumPy's LAPACK, but for the QR decomposition of real matrices.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from oneflow import _C
from oneflow._C import Tensor
from oneflow._ops._composing import block_size, in_blocks
from oneflow._ops._unbatchable import sees_whole_batches

# cuSOLVER takes one general matrix at a time, and works partly on the host itself. For a smaller
# one, LAPACK is quicker even with the copies.
_SMALLEST_FOR_GEEV = 128


class LinAlgError(RuntimeError):
    """A matrix is singular, or its decomposition did not converge."""


def check_matrices(op: str, A: Tensor, *, square: bool) -> None:
    """Raises unless `A` is a batch of float32 or float64 matrices, or of complex ones."""
    if A.dtype.to_real() not in (_C.float32, _C.float64):
        raise RuntimeError(f"linalg.{op}: expected float32 or float64, but got {A.dtype}")
    if A.ndim < 2 or (square and A.shape[-1] != A.shape[-2]):
        kind = "square matrices" if square else "matrices"
        raise RuntimeError(f"linalg.{op}: expected {kind}, but got the shape {list(A.shape)}")


@sees_whole_batches
def check_info(op: str, info: Tensor, problem: str) -> None:
    """Waits for LAPACK's `info`. `problem` has a place for the first that is not 0."""
    if info.is_meta or not info.any():
        return
    place = int(info.flatten().ne(0).int().argmax())
    which = f"matrix {place} of the batch" if info.ndim else "the matrix"
    raise LinAlgError(f"linalg.{op}: {which} {problem.format(info.flatten()[place].item())}")


def identity_like(like: Tensor) -> Tensor:
    return _C.eye(*like.shape[-2:], dtype=like.dtype, device=like.device).expand(like.shape)


def _in_numpy(name: str, A: Tensor, **options: Any) -> tuple[Tensor, ...]:
    import numpy as np

    try:
        with np.errstate(all="ignore"):
            array = A.detach().to("cpu", _C.promote_types(A.dtype, _C.float64), copy=True).numpy()
            result = getattr(np.linalg, name)(array, **options)
    except np.linalg.LinAlgError as error:
        raise LinAlgError(f"linalg.{name}: {str(error).lower()}") from None
    del array
    # NumPy's eigenvalues are real if they can be.
    always_complex = name in ("eig", "eigvals")
    real, complex = A.dtype.to_real(), A.dtype.to_complex()
    return tuple(
        A.new_tensor(part, dtype=complex if always_complex or np.iscomplexobj(part) else real)
        for part in (result if isinstance(result, tuple) else (result,))
    )


def on_host(name: str, A: Tensor, **options: Any) -> tuple[Tensor, ...]:
    """Calls that function of `numpy.linalg`. That works in float64, so a batch goes in parts."""
    count = len(A) if A.ndim > 2 else 1
    step = max(block_size(A) * count // max(A.numel(), 1), 1)
    if step >= count:
        return _in_numpy(name, A, **options)
    results: list[Tensor] = []
    for start in range(0, count, step):
        parts = _in_numpy(name, A[start : start + step], **options)
        results = results or [part.new_empty((count, *part.shape[1:])) for part in parts]
        for result, part in zip(results, parts, strict=True):
            result[start : start + step] = part
    return tuple(results)


def _is_for_cusolver(A: Tensor) -> bool:
    """It must not be given NaN or infinity, of which LAPACK says what PyTorch's users expect."""
    return A.is_cuda and A.numel() > 0 and bool(A.isfinite().all())


@sees_whole_batches
def eigenpairs(A: Tensor, triangle: str, vectors: bool) -> tuple[Tensor, ...]:
    """The eigenvalues, and if they are wanted the eigenvectors."""
    if _is_for_cusolver(A):
        values, columns, info = _C._eigh(A if triangle == "U" else A.mT, vectors)
        if not info.any():
            columns = columns.conj() if triangle == "U" else columns
            return (values, columns.contiguous()) if vectors else (values,)
    return on_host("eigh" if vectors else "eigvalsh", A, UPLO=triangle)


@sees_whole_batches
def general_eigenpairs(A: Tensor, vectors: bool) -> tuple[Tensor, ...]:
    """As `eigenpairs`, of any square matrices."""
    if A.shape[-1] >= _SMALLEST_FOR_GEEV and _is_for_cusolver(A):
        values, columns, info = _C._eig(A, vectors)
        if not info.any():
            if vectors and not A.is_complex():
                side = values.imag.sign().unsqueeze(-2)
                real = _C.where(side < 0, columns.roll(1, -1), columns)
                columns = _C.complex(real, _C.where(side > 0, columns.roll(-1, -1), columns * side))
            return (values, columns.contiguous()) if vectors else (values,)
    return on_host("eig" if vectors else "eigvals", A)


@sees_whole_batches
def singular_triples(A: Tensor, full: bool, vectors: bool = True) -> tuple[Tensor, ...]:
    """U, S and Vh, or only S. LAPACK also takes over where Jacobi's method does not converge."""
    if _is_for_cusolver(A):
        U, S, Vh, info = _C._svd(A, vectors, full)
        if not info.any():
            return (U.conj().contiguous(), S, Vh.contiguous()) if vectors else (S,)
    return on_host("svd", A, full_matrices=full, compute_uv=vectors)


@sees_whole_batches
def reflectors(A: Tensor) -> tuple[Tensor, Tensor]:
    """R with the reflections of the QR decomposition below its diagonal, and their scales."""
    if A.is_cuda or not A.is_complex():
        packed, scales = _C._reflect(A)
        return packed, scales
    packed, scales = on_host("qr", A, mode="raw")
    return packed.mT, scales


def product_of_reflections(
    A: Tensor, scales: Tensor, solve: Callable[[Tensor, Tensor], Tensor]
) -> Tensor:
    """Schreiber and Van Loan: it is I - V T V', with a triangle T that `solve` finds.

    The scales are a column.
    """
    V = (A.tril(-1) + identity_like(A))[..., : scales.shape[-2]]
    steps, top = (V.mT @ V * scales).triu(1), V[..., : A.shape[-1], :].mT * scales
    return identity_like(A) - V @ solve(steps, top)


def _solve_unit_upper(triangle: Tensor, sides: Tensor) -> Tensor:
    return _C._solve_triangle(triangle, sides, True, True)


@sees_whole_batches
def orthogonal_and_triangle(A: Tensor, complete: bool) -> tuple[Tensor, ...]:
    if not A.numel() or (A.is_complex() and not A.is_cuda):
        return on_host("qr", A, mode="complete" if complete else "reduced")
    packed, scales = _C._reflect(A)
    width = A.shape[-2] if complete else scales.shape[-1]
    vectors = _C.pad(packed, (0, width - A.shape[-1]))
    if scales[..., 0].numel() <= 8 or A.is_complex() or not A.is_cuda:
        Q = _C._expand_reflections(vectors, scales)
    else:
        # cuSOLVER takes a matrix at a time. In float64, the products cannot use TF32.
        def formula(matrices: Tensor, column: Tensor) -> Tensor:
            return product_of_reflections(matrices.double(), column.double(), _solve_unit_upper)

        cost = 16 * vectors.shape[-2] * width
        Q = in_blocks(
            formula, vectors, scales.unsqueeze(-1), whole=[-2, -1], cost=cost, dtype=A.dtype
        )
    return Q.to(A.dtype).contiguous(), packed[..., :width, :].triu().contiguous()
