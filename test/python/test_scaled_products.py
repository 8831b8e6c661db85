"""Products with factors and addends round once, and broadcast ones give PyTorch's results."""

import pytest
import torch

import oneflow as flow
from twins import assert_same, to_flow


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


def with_gradients(lib, run, inputs, weights):
    inputs = [x.detach().requires_grad_() for x in inputs]
    result = run(lib, *inputs)
    return [result, *lib.autograd.grad(result, inputs, weights)]


def assert_rounded_once(run, shapes, dtype, device):
    inputs = [torch.randn(shape).to(dtype) for shape in shapes]
    wide = [x.double() for x in inputs]
    weights = torch.randn(run(torch, *wide).shape).to(dtype)
    exact = with_gradients(torch, run, wide, weights.double())
    ours = with_gradients(flow, run, [to_flow(x, device) for x in inputs], to_flow(weights, device))
    for actual, expected in zip(ours, exact, strict=True):
        actual = torch.from_numpy(actual.detach().double().cpu().numpy())
        # Half a unit in the last place, and the error of a sum in float32.
        bounds = {"rtol": torch.finfo(dtype).eps / 2, "atol": 1e-5 * expected.abs().max().item()}
        torch.testing.assert_close(actual, expected.detach(), **bounds)


def test_a_product_that_overflows_unscaled_is_finite(device):
    q = flow.full((1, 2, 64), 40.0, dtype=flow.float16, device=device)
    result = flow.baddbmm(q.new_zeros(1, 2, 2), q, q.mT, alpha=0.125)
    assert result.flatten().tolist() == [12800] * 4


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize(("alpha", "beta"), [(1, 1), (0.3, 1), (1, -1), (0.3, -1.7), (3, 0)])
@pytest.mark.parametrize(
    ("name", "shapes"),
    [
        ("addmm", [(9, 16), (9, 40), (40, 16)]),
        ("addmm", [(16,), (9, 40), (40, 16)]),
        ("addmm", [(), (9, 40), (40, 7)]),
        ("addmv", [(9,), (9, 40), (40,)]),
        ("baddbmm", [(3, 1, 16), (3, 9, 40), (3, 40, 16)]),
        ("addbmm", [(9, 1), (3, 9, 40), (3, 40, 16)]),
    ],
)
def test_16_bit_sums_with_products_round_once(name, shapes, alpha, beta, dtype, device):
    def run(lib, *inputs):
        return getattr(lib, name)(*inputs, alpha=alpha, beta=beta)

    assert_rounded_once(run, shapes, dtype, device)


@pytest.mark.parametrize("shapes", [[(2, 9, 40), (7, 40), (9, 7)], [(2, 9, 40), (40,), ()]])
def test_linear_rounds_once_with_any_bias(shapes, device):
    assert_rounded_once(
        lambda lib, *x: lib.nn.functional.linear(*x), shapes, torch.bfloat16, device
    )


@pytest.mark.parametrize("shapes", [[(5, 5, 5), (1, 5, 5)], [(3, 1, 9, 2), (4, 2, 9)]])
def test_a_shared_factors_gradient_is_rounded_once(shapes, device):
    assert_rounded_once(lambda lib, a, b: a @ b, shapes, torch.bfloat16, device)


@pytest.mark.parametrize(("m", "k", "n"), [(520, 3, 8200), (520, 8200, 3), (3, 8200, 520)])
def test_a_16_bit_product_too_large_to_widen_at_once(m, k, n):
    def run(lib, *inputs):
        return lib.baddbmm(*inputs, alpha=0.3, beta=2)

    assert_rounded_once(run, [(n,), (1, m, k), (1, k, n)], torch.bfloat16, "cpu")


@pytest.mark.cuda
def test_a_large_product_of_odd_sizes_is_scaled_in_every_part():
    shapes = [(1301, 1303), (1301, 1307), (1307, 1303)]
    addend, a, b = (torch.randint(-1, 2, shape).half() for shape in shapes)
    expected = torch.addmm(addend.float(), a.float(), b.float(), alpha=0.5, beta=-3)
    ours = flow.addmm(*(to_flow(x, "cuda") for x in (addend, a, b)), alpha=0.5, beta=-3)
    assert_same(ours.float(), expected, 0)


def test_a_beta_of_zero_hides_nan(device):
    x = flow.ones(2, 2, dtype=flow.float16, device=device)
    assert flow.addmm(x * float("nan"), x, x, beta=0).tolist() == [[2, 2], [2, 2]]


@pytest.mark.parametrize(
    "shapes",
    [
        [(20, 30), (9, 30, 2)],
        [(30,), (4, 9, 30, 2)],
        [(9, 2, 30), (1, 30, 20)],
        [(5, 1, 20, 30), (7, 30, 2)],
        [(1, 3, 6, 1, 4, 50), (5, 3, 1, 1, 50, 3)],
    ],
)
def test_broadcast_products_and_their_gradients(shapes, device):
    def run(lib, a, b):
        assert (a @ b).is_contiguous()
        return a @ b

    inputs = [torch.randn(shape, dtype=torch.float64) for shape in shapes]
    weights = torch.randn_like(run(torch, *inputs))
    ours = with_gradients(flow, run, [to_flow(x, device) for x in inputs], to_flow(weights, device))
    assert_same(ours, with_gradients(torch, run, inputs, weights), 1e-12)
