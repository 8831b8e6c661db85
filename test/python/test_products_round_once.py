"""16-bit ops of several steps that are products, or sums of gradients."""

import pytest

import oneflow as flow
from oneflow.nn import functional as F


def drawn(device, *shapes):
    flow.manual_seed(0)
    return [flow.randn(shape).to(device, flow.bfloat16) for shape in shapes]


def assert_rounded_once(op, *inputs):
    exact = op(*(x.double() for x in inputs))
    flow.testing.assert_close(op(*inputs).double(), exact, rtol=2**-8, atol=1e-4)


def test_a_chain_of_products(device):
    matrices = drawn(device, (9, 40), (40, 30), (30, 7))
    assert_rounded_once(lambda *x: flow.einsum("ab,bc,cd->ad", *x), *matrices)
    assert_rounded_once(lambda *x: flow.linalg.multi_dot(x), *matrices)
    assert_rounded_once(lambda *x: flow.einsum("ab,bc->a", *x), *matrices[:2])


def test_a_product_that_the_cpu_takes_in_steps_of_depth():
    def product(start, a, b):
        return flow.baddbmm(start, a, b, beta=0.5, alpha=0.25)

    assert_rounded_once(product, *drawn("cpu", (2, 1, 5), (2, 3, 5000), (2, 5000, 5)))
    assert_rounded_once(flow.dot, *drawn("cpu", (5000,), (5000,)))


def test_the_gradient_of_nearest_interpolation(device):
    def gradient(x, weights):
        x = x.detach().requires_grad_()
        return flow.autograd.grad(F.interpolate(x, (20, 17)), x, weights)[0]

    assert_rounded_once(gradient, *drawn(device, (2, 3, 5, 4), (2, 3, 20, 17)))


@pytest.mark.parametrize("masked", [False, True])
def test_large_scores_keep_their_weights(masked, device):
    (x,) = drawn(device, (12, 2, 8))
    # Scores near 100 that differ by a few.
    x = x / 4 + 6

    def weights(x):
        eye = flow.eye(8, dtype=x.dtype, device=device)
        mask = flow.ones(12, 12, dtype=flow.bool, device=device).triu(1) if masked else None
        projections = eye.repeat(3, 1), None, None, None, False, 0.0, eye, None
        return F.multi_head_attention_forward(x, x, x, 8, 1, *projections, attn_mask=mask)[1]

    flow.testing.assert_close(weights(x).double(), weights(x.double()), rtol=0, atol=2**-8)


@pytest.mark.parametrize("sizes", [(1, 2048, 1000), (700, 515, 3), (129, 77, 333), (8, 9000, 64)])
def test_large_products_on_the_cpu_which_may_have_bfloat16_instructions(sizes):
    m, k, n = sizes
    a, b, bias = drawn("cpu", (3, m, k), (3, k, n), (n,))
    a = a / k**0.5
    for x in (a, a.mT.contiguous().mT, a.repeat(1, 1, 2)[..., :k]):
        for y in (b, b.mT.contiguous().mT, b[:1].expand_as(b)):
            assert_rounded_once(flow.bmm, x, y)
            assert_rounded_once(flow.addmm, bias, x[1], y[1])
            wide = flow.mm(x[2], y[2], flow.float32).double()
            flow.testing.assert_close(wide, x[2].double() @ y[2].double(), rtol=0, atol=1e-4)
