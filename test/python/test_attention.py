"""Attention's choice of back end, and its flash kernels against PyTorch's float64."""

import math

import pytest
import torch

import oneflow as flow
from oneflow.nn.attention import SDPBackend, sdpa_kernel
from oneflow.nn.functional import scaled_dot_product_attention as attend
from twins import assert_same, to_flow

TOLERANCES = {torch.float16: 4e-3, torch.bfloat16: 3e-2}


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)
    flow.manual_seed(0)


@pytest.fixture
def _only_flash():
    """Makes it an error to fall back to the composed form."""
    with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
        yield


def flash_test(test):
    return pytest.mark.cuda(pytest.mark.usefixtures("_only_flash")(test))


def compare(run, tensors, device="cuda", order=1):
    """Compares `run(attention, *tensors)`, and the gradients of those that require one."""
    tolerance = TOLERANCES.get(tensors[0].dtype, 1e-5)
    ours = [to_flow(tensor, device) for tensor in tensors]
    exact = [tensor.double() if tensor.is_floating_point() else tensor for tensor in tensors]
    actual = run(attend, *ours)
    with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
        expected = run(torch.nn.functional.scaled_dot_product_attention, *exact)
    assert actual.dtype == ours[0].dtype
    assert_same(actual.double(), expected, tolerance)
    for remaining in reversed(range(order if expected.requires_grad else 0)):
        seed = torch.randn(expected.shape).to(tensors[0].dtype)
        our_grads, their_grads = (
            library.autograd.grad(
                result, [x for x in inputs if x.requires_grad], weights, create_graph=remaining > 0
            )
            for library, result, inputs, weights in (
                (flow, actual, ours, to_flow(seed, device)),
                (torch, expected, exact, seed.double()),
            )
        )
        assert_same([grad.double() for grad in our_grads], their_grads, 2 * tolerance)
        actual, expected = our_grads[0], their_grads[0]


def leaves(*shapes, dtype=torch.bfloat16):
    return [torch.randn(shape).to(dtype).requires_grad_() for shape in shapes]


def by_split(attention, projected):
    batch, length, width = projected.shape
    parts = projected.split(width // 3, 2)
    result = attention(
        *(x.view(batch, length, 2, -1).transpose(1, 2) for x in parts), is_causal=True
    )
    assert result.transpose(1, 2).is_contiguous() or isinstance(result, torch.Tensor)
    return result.transpose(1, 2).contiguous().view(batch, length, -1)


def by_unbind(attention, projected):
    heads = projected.view(*projected.shape[:2], 3, 2, -1).permute(2, 0, 3, 1, 4)
    return attention(*heads.unbind(0))


@pytest.mark.parametrize("run", [by_split, by_unbind])
def test_the_composed_form_takes_the_parts_of_one_projection(run, device):
    compare(run, leaves((2, 5, 24), dtype=torch.float32), device)


@flash_test
@pytest.mark.parametrize("run", [by_split, by_unbind])
def test_flash_takes_the_parts_of_one_projection(run):
    compare(run, leaves((2, 128, 384)))


@flash_test
def test_the_gradients_of_one_projection_need_no_joining():
    projected = flow.randn(2, 128, 384, dtype=flow.bfloat16, device="cuda", requires_grad=True)
    seen = []

    def watched(query, key, value, **options):
        key.register_hook(seen.append)
        return attend(query, key, value, **options)

    (grad,) = flow.autograd.grad(by_split(watched, projected).sum(), projected)
    assert seen[0].data_ptr() == grad[..., 128:].data_ptr()


@flash_test
@pytest.mark.parametrize(
    ("query", "key", "dtype", "options"),
    [
        ((1, 1, 77, 40), (1, 1, 50, 40), torch.float16, {"scale": 0.1}),
        (
            (2, 4, 72, 128),
            (2, 2, 136, 128),
            torch.bfloat16,
            {"enable_gqa": True, "is_causal": True},
        ),
    ],
)
def test_flash_takes_odd_lengths_and_grouped_heads(query, key, dtype, options):
    compare(lambda attention, *x: attention(*x, **options), leaves(query, key, key, dtype=dtype))


@pytest.mark.cuda
def test_one_causal_query_over_grouped_heads_is_kept_from_flash():
    def run(attention, *inputs):
        return attention(*inputs, is_causal=True, enable_gqa=True)

    inputs = [x.detach() for x in leaves((2, 4, 1, 64), (2, 2, 64, 64), (2, 2, 64, 64))]
    with sdpa_kernel(SDPBackend.FLASH_ATTENTION):
        compare(run, inputs)
    with sdpa_kernel(SDPBackend.CUDNN_ATTENTION), pytest.raises(RuntimeError, match="one query"):
        compare(run, inputs)


@flash_test
def test_flash_takes_misaligned_inputs_without_a_gradient():
    def run(attention, flat, transposed):
        query = flat[1:].view(2, 2, 64, 64)
        return attention(query, query, transposed.transpose(2, 3))

    compare(run, [x.detach() for x in leaves((4 * 64 * 64 + 1,), (2, 2, 64, 64))])


@flash_test
@pytest.mark.parametrize("kind", ["bool", "padding", "additive", "lowest"])
def test_flash_takes_masks(kind):
    seen = torch.rand(2, 1, 64, 256) < 0.5
    # One query sees nothing, and another nothing in the first blocks of keys.
    seen[0, 0, 3] = seen[1, 0, 5, :200] = False
    mask = {
        "bool": seen,
        "padding": seen[:, :, 5:6],
        "additive": torch.randn(seen.shape).bfloat16().masked_fill(~seen, -math.inf),
        "lowest": (~seen[[1, 1]] * torch.finfo(torch.bfloat16).min).bfloat16(),
    }[kind]
    inputs = leaves((2, 2, 64, 64), (2, 2, 256, 64), (2, 2, 256, 64))
    compare(lambda attention, *x: attention(*x), [*inputs, mask])


@flash_test
def test_flash_can_be_differentiated_twice():
    inputs = leaves((1, 4, 16, 32), (1, 2, 16, 32), (1, 2, 16, 32), dtype=torch.float16)
    compare(lambda attention, *x: attention(*x, is_causal=True, enable_gqa=True), inputs, order=2)


@flash_test
def test_flash_repeats_its_gradients_when_asked(monkeypatch):
    monkeypatch.setattr(flow.backends.cudnn, "deterministic", True)
    x = flow.randn(1, 2, 512, 64, dtype=flow.bfloat16, device="cuda", requires_grad=True)
    first, second = (flow.autograd.grad(attend(x, x, x).square().sum(), x)[0] for _ in range(2))
    assert flow.equal(first, second)


def test_dropout_draws_a_new_mask_each_time_and_the_gradient_uses_it(device):
    blank = flow.zeros(1, 1, 128, 128, dtype=flow.float16, device=device)
    identity = (blank + flow.eye(128, dtype=flow.float16, device=device)).requires_grad_()
    masks = []
    with sdpa_kernel(SDPBackend.CUDNN_ATTENTION if device == "cuda" else SDPBackend.MATH):
        for seed in (1, None, None, None, None, 1):
            if seed is not None:
                flow.manual_seed(seed)
            # Equal scores and the identity for values show the weights themselves.
            weights = attend(blank, blank, identity, dropout_p=0.5)
            (grad,) = flow.autograd.grad(weights, identity, identity.detach())
            assert flow.equal(grad.transpose(2, 3), weights)
            masks.append(tuple((weights * 64).flatten().tolist()))
    assert masks[0] == masks[-1] and len(set(masks)) == 5
    assert all(set(mask) == {0, 1} and 7800 < sum(mask) < 8600 for mask in masks)


def test_a_mask_and_causality_combine(device):
    x = flow.randn(1, 2, 6, 8, device=device)
    seen = flow.rand(6, 6, device=device) < 0.5
    assert flow.equal(attend(x, x, x, seen, is_causal=True), attend(x, x, x, seen.tril()))


def test_autocast_lowers_the_inputs_and_the_mask(device):
    x = flow.randn(1, 2, 8, 8, device=device)
    with flow.autocast(device, flow.bfloat16):
        result = attend(x, x.bfloat16(), x, x[0, 0])
    low = x.bfloat16()
    assert flow.equal(result, attend(low, low, low, low[0, 0]))


def test_a_back_end_that_cannot_run_says_why_at_the_call(device):
    x = flow.ones(1, 1, 2, 8, device=device)
    with sdpa_kernel(SDPBackend.CUDNN_ATTENTION), pytest.raises(RuntimeError, match="bfloat16"):
        attend(x, x, x)
    with sdpa_kernel([]), pytest.raises(RuntimeError, match="switched off"):
        attend(x, x, x)
    with sdpa_kernel([SDPBackend.EFFICIENT_ATTENTION]):
        assert flow.equal(attend(x, x, x), x)


def test_the_switches_are_restored():
    cuda = flow.backends.cuda
    switches = (cuda.math_sdp_enabled, cuda.flash_sdp_enabled, cuda.cudnn_sdp_enabled)
    order = [SDPBackend.CUDNN_ATTENTION, SDPBackend.MATH, SDPBackend.FLASH_ATTENTION]
    with pytest.raises(KeyError), sdpa_kernel(order, set_priority=True):
        assert [enabled() for enabled in switches] == [True, False, True]
        raise KeyError
    assert all(enabled() for enabled in switches) and cuda.mem_efficient_sdp_enabled()


@pytest.mark.parametrize("order", [(0, 1, 2), (0, 2, 1), (0, 1, 1)])
@pytest.mark.parametrize("cut", [lambda x: x.split(2, 1), lambda x: x.view(2, 3, 2).unbind(1)])
def test_gradients_that_are_parts_of_one_tensor_are_joined_in_the_right_order(cut, order, device):
    x = flow.zeros(2, 6, device=device, requires_grad=True)
    whole = flow.arange(12.0, device=device).view(2, 6)
    parts = [cut(whole)[i] for i in order]
    flow.autograd.backward(cut(x), parts)
    assert x.grad.tolist() == flow.cat(parts, 1).tolist()
    assert x.grad.data_ptr() != whole.data_ptr()


@pytest.mark.parametrize("origin", [flow.enable_grad, flow.inference_mode])
def test_the_gradient_does_not_need_the_callers_bool_mask(device, origin):
    query = flow.randn(2, 2, 8, 16, device=device, requires_grad=True)
    with origin():
        mask = flow.ones(8, 8, dtype=flow.bool, device=device).expand(2, 2, 8, 8)
    result = attend(query, query, query, mask)
    with origin():
        mask[0, 0, :, 4:] = False
    (actual,) = flow.autograd.grad(result.sum(), query)
    (expected,) = flow.autograd.grad(attend(query, query, query).sum(), query)
    assert flow.allclose(actual, expected, atol=1e-5)


def test_the_largest_floats_at_a_hidden_key_do_no_harm(device):
    query, value = flow.randn(2, 1, 2, 10, 32, device=device)
    mask = flow.arange(10, device=device).expand(10, 10) < 9
    expected = attend(query, query, value, mask)
    value[..., -1, :] = flow.finfo(flow.float32).min
    assert flow.equal(attend(query, query, value, mask), expected)


@pytest.mark.cuda
def test_a_result_over_broadcast_heads_may_be_changed_in_place():
    query, key = (
        flow.randn(8, heads, 1024, 64, device="cuda").bfloat16().requires_grad_()
        for heads in (16, 1)
    )
    attend(query, key, key).add_(1).sum().backward()
    assert key.grad.isfinite().all()
