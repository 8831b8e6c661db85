"""The factorisations, at the sizes and batches where their kernels change method."""

import pytest

import oneflow as flow
from oneflow import linalg

SQUARES = [(1, 1), (5, 5), (40, 33, 33), (3, 70, 70), (2, 1, 150, 150), (300, 300)]
OBLONGS = [(7, 3), (20, 4, 9), (12, 80, 50), (2, 45, 100), (300, 40)]
each_dtype = pytest.mark.parametrize("dtype", [flow.float32, flow.float64], ids=str)


def drawn(shape, dtype, device):
    flow.manual_seed(0)
    return (flow.randn(shape, dtype=dtype) / shape[-1] ** 0.5).to(device)


def assert_near(ours, wanted):
    tolerance = 3000 * flow.finfo(ours.dtype).eps
    flow.testing.assert_close(ours, wanted.expand(ours.shape), rtol=tolerance, atol=tolerance)


def eye_for(A):
    return flow.eye(A.shape[-1], dtype=A.dtype, device=A.device)


@each_dtype
@pytest.mark.parametrize("shape", SQUARES, ids=str)
def test_solving(shape, dtype, device):
    A = drawn(shape, dtype, device)
    # Well conditioned, and in need of pivoting.
    A = (A + 3 * eye_for(A)).flip(-2).requires_grad_()
    assert_near(A @ linalg.inv(A), eye_for(A))
    for count in (1, 200):
        B = drawn((*shape[:-1], count), dtype, device).requires_grad_()
        X = linalg.solve(A, B)
        assert_near(A @ X, B)
        assert_near(A.mT @ flow.autograd.grad(X, B, X)[0], X)
        for upper in (False, True):
            for T in (A.flip(-2), A.flip(-2).mT):
                X = linalg.solve_triangular(T, B, upper=upper)
                assert_near((T.triu() if upper else T.tril()) @ X, B)
    S = A.mT @ A
    L = linalg.cholesky(S.tril())
    assert_near(L @ L.mT, S)
    assert_near(L.diagonal(0, -2, -1).log().sum(-1), linalg.slogdet(A).logabsdet)
    values, V = linalg.eigh(S.tril())
    assert_near(V * values.unsqueeze(-2) @ V.mT, S)
    assert_near(linalg.eigvalsh(S.detach().triu(), "U"), values)


@each_dtype
@pytest.mark.parametrize("shape", OBLONGS, ids=str)
def test_decomposing(shape, dtype, device):
    A = drawn(shape, dtype, device)
    P, L, U = linalg.lu(A)
    assert_near(P @ L @ U, A)
    assert L.abs().max() <= 1
    for mode in ("reduced", "complete"):
        Q, R = linalg.qr(A, mode)
        assert_near(Q @ R.triu(), A)
        assert_near(Q.mT @ Q, eye_for(Q))
    A[..., 0] = 0
    for full in (False, True):
        U, S, Vh = linalg.svd(A, full)
        count = S.shape[-1]
        assert_near(U[..., :count] * S.unsqueeze(-2) @ Vh[..., :count, :], A)
        assert_near(U.mT @ U, eye_for(U))
        assert_near(Vh @ Vh.mT, eye_for(Vh.mT))
    assert_near(linalg.svdvals(A), S)
    assert_near(A @ linalg.pinv(A) @ A, A)


@pytest.mark.parametrize("dtype", [flow.complex64, flow.complex128], ids=str)
@pytest.mark.parametrize("shape", [(5, 5), (40, 9, 9), (2, 70, 70), (20, 4, 9), (90, 40)], ids=str)
def test_decomposing_complex_matrices(shape, dtype, device):
    A = drawn(shape, dtype, device)
    Q, R = linalg.qr(A)
    assert_near(Q @ R.triu(), A)
    assert_near(Q.mH @ Q, eye_for(Q))
    U, S, Vh = linalg.svd(A, False)
    assert_near(U * S.unsqueeze(-2) @ Vh, A)
    assert_near(linalg.svdvals(A), S)
    H = A.mH @ A
    for triangle, part in (("L", H.tril()), ("U", H.triu())):
        values, V = linalg.eigh(part, triangle)
        assert_near(V * values.unsqueeze(-2) @ V.mH, H)
    square = (H * 0.3j + eye_for(H)).flip(-1)
    expected = linalg.det(square.cpu().cdouble())
    sign, logarithm = linalg.slogdet(square)
    for found in (linalg.det(square), sign * logarithm.exp()):
        assert_near((found.cpu() / expected).to(dtype), flow.ones((), dtype=dtype))


@pytest.mark.parametrize(("batch", "size"), [(1, 4), (3, 4), (1, 100), (3, 100)])
def test_a_failure_names_its_place(batch, size, device):
    A = flow.eye(size, device=device).repeat(batch, 1, 1)
    for bad in (0, flow.nan):
        A[-1, -2, -2] = bad
        assert linalg.cholesky_ex(A).info.tolist() == [0] * (batch - 1) + [size - 1]
    A[-1, -2, -2] = 0
    assert linalg.inv_ex(A).info.tolist() == [0] * (batch - 1) + [size - 1]
    with pytest.raises(linalg.LinAlgError, match=f"matrix {batch - 1} of the batch is singular"):
        linalg.solve(A, A)


@pytest.mark.parametrize("shape", [(3, 3), (4, 20, 20), (100, 100), (9, 5)], ids=str)
def test_a_zero_pivot_does_not_end_the_factoring(shape, device):
    A = drawn(shape, flow.float32, device)
    A[..., 0] = 0
    P, L, U = linalg.lu(A)
    assert_near(P @ L @ U, A)


@pytest.mark.parametrize("dtype", [flow.float32, flow.float64, flow.complex128], ids=str)
@pytest.mark.parametrize("shape", [(3, 20, 20), (2, 150, 150)], ids=str)
def test_general_eigenpairs(shape, dtype, device):
    A = drawn(shape, dtype, device)
    values, V = linalg.eig(A)
    assert_near(A.to(V.dtype) @ V, V * values.unsqueeze(-2))
    assert_near(V.abs().square().sum(-2), A.real.new_ones(()))
    assert_near(linalg.eigvals(A).abs().sort().values, values.abs().sort().values)
