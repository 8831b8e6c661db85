"""Matrix products with odd sizes or addresses. The GPU multiplies large ones in aligned parts."""

import pytest
import torch

import oneflow as flow
from twins import assert_same, to_flow

pytestmark = pytest.mark.cuda


@pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
@pytest.mark.parametrize("sizes", [(1024, 512, 4097), (1027, 1029, 2050), (4099, 2048, 264)])
def test_a_linear_layer_and_its_gradients_are_exact(sizes, dtype, monkeypatch):
    monkeypatch.setattr(flow.backends.cuda.matmul, "allow_tf32", True)
    rows, depth, columns = sizes
    generator = torch.Generator().manual_seed(0)

    def sparse_signs(*shape):
        """Their sums are whole numbers that even bfloat16 holds."""
        draws = torch.randint(8, shape, generator=generator)
        return (draws == 0).float() - (draws == 1).float()

    shapes = ((rows, depth), (columns, depth), (columns,))
    theirs = [sparse_signs(*shape).requires_grad_() for shape in shapes]
    grad = sparse_signs(rows, columns)
    expected = torch.nn.functional.linear(*theirs)
    expected.backward(grad)

    ours = [to_flow(tensor, "cuda") for tensor in theirs]
    actual = flow.nn.functional.linear(*(tensor.to(getattr(flow, dtype)) for tensor in ours))
    actual.backward(to_flow(grad, "cuda").to(actual.dtype))
    assert_same(actual.float(), expected)
    assert_same([tensor.grad for tensor in ours], [tensor.grad for tensor in theirs])


def test_an_output_that_is_made_in_bands_is_exact():
    rows, columns = 2 * 1024 + 3, 70001
    picks = flow.arange(rows, device="cuda") % 256
    selector = flow.nn.functional.one_hot(picks, 256).t().contiguous().t().half()
    matrix = flow.randn(256, columns, dtype=flow.float16, device="cuda")
    assert flow.equal(selector @ matrix, matrix[picks])


@pytest.mark.parametrize("dtype", [flow.float16, flow.float32])
def test_one_product_takes_a_bias_at_any_address(dtype):
    ones = flow.ones(64, 64, dtype=dtype, device="cuda")
    biases = flow.arange(256, dtype=dtype, device="cuda")
    for first in (0, 64, 8, 4, 1):
        bias = biases[first : first + 64]
        assert flow.equal(flow.nn.functional.linear(ones, ones, bias), ones * 64 + bias)


@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_batches_of_one_size_may_differ_in_alignment(device, dtype):
    values = (flow.arange(40000, device=device) % 5).to(getattr(flow, dtype))
    right = values[: 8 * 64 * 64].view(8, 64, 64)
    for stride in (4104, 4100, 4098, 4097):
        left = values.as_strided((8, 64, 64), (stride, 64, 1))
        assert flow.equal((left @ right).cpu().double(), left.cpu().double() @ right.cpu().double())
