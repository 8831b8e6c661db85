"""The CPU's attention, on problems of several tiles, against PyTorch's float64."""

import math

import pytest
import torch

import oneflow as flow
from twins import to_flow

F = torch.nn.functional


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


def results(lib, tensors, mask, order, options):
    lib.manual_seed(1)
    *inputs, weights = tensors
    inputs = [x.detach().requires_grad_() for x in inputs]
    found = [lib.nn.functional.scaled_dot_product_attention(*inputs, mask, **options)]
    loss = (found[0] * weights).sum()
    for remaining in reversed(range(order)):
        grads = lib.autograd.grad(loss, inputs, create_graph=remaining > 0)
        found += grads
        loss = sum(grad.square().sum() for grad in grads)
    return [torch.tensor(x.detach().double().numpy()) for x in found]


def compare(query, key, value=None, mask=None, dtype=torch.float32, order=1, **options):
    inputs = [torch.randn(shape).to(dtype) for shape in (query, key, value or key)]
    tensors = [*inputs, torch.randn(F.scaled_dot_product_attention(*inputs, **options).shape)]
    tensors[3] = tensors[3].to(dtype)
    our_mask = None if mask is None else to_flow(mask, "cpu")
    ours = results(flow, [to_flow(x, "cpu") for x in tensors], our_mask, order, options)
    exact_mask = mask.double() if mask is not None and mask.is_floating_point() else mask
    with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
        exact = results(torch, [x.double() for x in tensors], exact_mask, order, options)
    # A 16-bit result is rounded once. The others also add up the roundings of their sums.
    ulps = 1 if dtype.itemsize == 2 else 30
    for actual, expected in zip(ours, exact, strict=True):
        bound = ulps * torch.finfo(dtype).eps * expected.abs().max().item()
        torch.testing.assert_close(actual, expected, rtol=0, atol=bound)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.float16, torch.bfloat16])
@pytest.mark.parametrize(
    ("queries", "keys", "options"),
    [
        (300, 1100, {"scale": 0.7}),
        (1100, 600, {"is_causal": True}),
        (70, 600, {"is_causal": True, "dropout_p": 0.3}),
        (300, 520, {"dropout_p": 0.1}),
        (1, 513, {}),
    ],
)
def test_long_sequences_with_grouped_heads(queries, keys, options, dtype):
    shapes = (2, 4, queries, 8), (2, 2, keys, 8), (2, 2, keys, 5)
    compare(*shapes, dtype=dtype, enable_gqa=True, **options)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("kind", ["bool", "padding", "by query", "transposed", "float", "float32"])
def test_masks(kind, dtype):
    seen = torch.rand(2, 1, 260, 600) < 0.5
    # One query sees nothing, and another nothing in the first tile.
    seen[0, 0, 3] = seen[1, 0, 5, :550] = False
    added = torch.randn(seen.shape).masked_fill(~seen, -math.inf)
    mask = {
        "bool": seen,
        "padding": seen[:, :, 5:6],
        "by query": seen[0, 0, :, :1],
        "transposed": seen.mT.contiguous().mT,
        "float": added.to(dtype),
        "float32": added,
    }[kind]
    compare((2, 2, 260, 8), (2, 2, 600, 8), mask=mask, dtype=dtype)


def test_a_row_that_is_masked_by_a_huge_number_has_even_weights_in_backward_too():
    value = flow.randn(1, 1, 600, 4, requires_grad=True)
    mask = flow.full((1, 600), flow.finfo(flow.float32).min)
    flow.nn.functional.scaled_dot_product_attention(
        flow.randn(1, 1, 1, 4), value.detach(), value, mask
    ).sum().backward()
    assert value.grad.flatten().tolist() == pytest.approx([1 / 600] * 2400)


@pytest.mark.parametrize(
    ("query", "key", "mask"),
    [
        ((9, 4), (7, 4), (7,)),
        ((3, 9, 1), (1, 2, 1), (9, 1)),
        ((1, 9, 4), (2, 3, 7, 4), (2, 1, 1, 7)),
        ((2, 1, 3, 9, 4), (5, 3, 7, 4), (5, 1, 9, 7)),
    ],
)
@pytest.mark.parametrize("dropout", [0, 0.4])
def test_any_rank_broadcasts_and_is_differentiable_twice(query, key, mask, dropout):
    seen = torch.rand(mask) < 0.7
    compare(query, key, (*key[:-1], 3), seen, torch.float64, order=2, dropout_p=dropout)


def test_the_gradients_do_not_depend_on_the_threads():
    inputs = [flow.randn(1, 1, 1100, 8) for _ in range(4)]
    threads, found = flow.get_num_threads(), []
    try:
        for count in (1, 3):
            flow.set_num_threads(count)
            found.append(results(flow, inputs, None, 1, {"is_causal": True, "dropout_p": 0.2}))
    finally:
        flow.set_num_threads(threads)
    torch.testing.assert_close(*found, rtol=0, atol=0)


def test_a_nan_reaches_only_the_queries_that_it_concerns():
    query, key = flow.ones(1, 1, 3, 4), flow.ones(1, 1, 600, 4)
    query[0, 0, 1, 0] = math.nan
    result = flow.nn.functional.scaled_dot_product_attention(query, key, key)
    assert result[0, 0, :, 0].isnan().tolist() == [False, True, False]


def test_a_result_that_pytorch_does_not_save_may_be_changed_in_place():
    x = flow.randn(2, 5, 4, requires_grad=True)
    attend = flow.nn.functional.scaled_dot_product_attention
    changed, plain = attend(x, x, x).mul_(2), attend(x, x, x) * 2
    assert flow.equal(*(flow.autograd.grad(y.sum(), x)[0] for y in (changed, plain)))
