"""Products of 16-bit factors that give float32: asked for, and as the gradients of parameters."""

import pytest

import oneflow as flow
from oneflow.nn import functional as F


def drawn(device, dtype, *shapes):
    flow.manual_seed(0)
    return [flow.randn(shape).to(device, dtype).requires_grad_() for shape in shapes]


def assert_near(ours, exact, share):
    assert (ours.double() - exact).abs().max() <= share * exact.abs().max()


@pytest.mark.parametrize("dtype", [flow.bfloat16, flow.float16], ids=str)
def test_out_dtype(dtype, device):
    a, b, start = drawn(device, dtype, (3, 9, 70), (3, 70, 5), (9, 5))
    x, y, z = (t.detach().double().requires_grad_() for t in (a, b, start))
    for ours, exact in [
        (flow.mm(a[0], b[0], flow.float32), x[0] @ y[0]),
        (flow.bmm(a, b, out_dtype=flow.float32), x @ y),
        (flow.addmm(start, a[0], b[0], flow.float32, alpha=2), z + 2 * x[0] @ y[0]),
        (flow.baddbmm(start.float(), a, b, flow.float32, beta=3), 3 * z + x @ y),
        (flow.vmap(flow.mm, (0, 0, None))(a, b, flow.float32), x @ y),
    ]:
        assert ours.dtype is flow.float32
        assert_near(ours, exact, 1e-5)
        found, wanted = (flow.autograd.grad(r.sum(), t)[0] for r, t in ((ours, a), (exact, x)))
        assert_near(found, wanted, 2**-8)
    assert flow.mm(a[0], b[0], dtype).dtype is dtype
    with pytest.raises(RuntimeError, match="out_dtype"):
        flow.mm(a[0], b[0], flow.float64)


@pytest.mark.cuda
@pytest.mark.parametrize("by_columns", [False, True])
@pytest.mark.parametrize("autocast", [False, True])
@pytest.mark.parametrize(
    "sizes", [(1, 8, 8), (24, 40, 16), (37, 13, 5), (4099, 768, 2304), (16384, 520, 517)], ids=str
)
def test_the_gradients_of_a_weight_and_a_bias(sizes, autocast, by_columns):
    rows, width, height = sizes
    x, seed = (t.detach() for t in drawn("cuda", flow.bfloat16, (rows, width), (rows, height)))
    dtype = flow.float32 if autocast else flow.bfloat16
    weight, bias = drawn("cuda", dtype, (width, height) if by_columns else (height, width), height)
    with flow.autocast("cuda", flow.bfloat16, enabled=autocast):
        y = flow.addmm(bias, x, weight) if by_columns else F.linear(x, weight, bias)
    exact = x.double().t() @ seed.double()
    for leaves in ([weight, bias], [weight], [bias]):
        grads = flow.autograd.grad(y, leaves, seed, retain_graph=True)
        for leaf, grad in zip(leaves, grads, strict=True):
            wanted = seed.double().sum(0) if leaf is bias else exact if by_columns else exact.t()
            assert grad.dtype is dtype
            assert_near(grad, wanted, 1e-4 if autocast else 2**-8)


@pytest.mark.cuda
def test_a_float16_gradient_still_overflows_for_loss_scaling():
    weight = flow.ones(8, 8, device="cuda", requires_grad=True)
    with flow.autocast("cuda", flow.float16):
        y = F.linear(flow.full((64, 8), 64.0, device="cuda"), weight)
    y.backward(flow.full_like(y, 1024))
    assert weight.grad.isinf().all()


@pytest.mark.cuda
def test_a_hook_on_a_cast_and_a_second_derivative_see_16_bits():
    x, weight = drawn("cuda", flow.float32, (16, 8), (8, 8))
    with flow.autocast("cuda", flow.bfloat16):
        loss = F.linear(x, weight).float().square().sum()
        y = x @ weight
    seen = []
    y.grad_fn.next_functions[1][0].register_prehook(lambda grads: seen.append(grads[0].dtype))
    y.sum().backward(retain_graph=True)
    assert seen == [flow.bfloat16]
    (grad,) = flow.autograd.grad(loss, weight, create_graph=True)
    (curvature,) = flow.autograd.grad(grad.sum(), weight)
    assert_near(curvature, 2 * (x.t() @ x).sum(0).double().expand(8, 8), 0.03)
