"""The kernels that measure, scale and clamp many gradients at once, against PyTorch."""

import math

import pytest
import torch

import oneflow as flow
from twins import assert_same, to_flow

# Empty, less than a pack, whole pieces and a tail, and more tensors than one launch takes.
SIZES = [0, 1, 7, 4096, 40_001, *[3] * 200]
TOLERANCES = {"float32": 1e-5, "float64": 1e-12, "bfloat16": 2e-2, "float16": 2e-3}


def twin_parameters(dtypes, device, sizes=SIZES):
    torch.manual_seed(0)
    ours, theirs = [], []
    for index, size in enumerate(sizes):
        dtype = getattr(torch, dtypes[index % len(dtypes)])
        storage = (torch.rand(2 * size + 1) + 0.5).to(dtype) * (-1) ** index
        # Aligned, misaligned, and with gaps.
        window = [slice(size), slice(1, size + 1), slice(1, None, 2)][index % 3]
        for side, values in ((ours, to_flow(storage, device)), (theirs, storage)):
            side.append(values[window].clone().requires_grad_())
            side[-1].grad = values[window]
    return ours, theirs


def grads(params):
    return [param.grad for param in params]


@pytest.mark.parametrize(
    ("order", "dtypes"),
    [
        *((order, ["float32"]) for order in (1, 3, 0, -1, math.inf, -math.inf)),
        *((2, [dtype]) for dtype in TOLERANCES),
        (math.inf, ["bfloat16"]),
        (2, ["float32", "float64"]),
    ],
    ids=str,
)
def test_clipping_by_norm(order, dtypes, device):
    ours, theirs = twin_parameters(dtypes, device, SIZES[0 if 0 < order < 4 else 1 :])
    tolerance = max(TOLERANCES[dtype] for dtype in dtypes)
    for limit in (1e9, 0.5):
        norm = flow.nn.utils.clip_grad_norm_(ours, limit, order)
        assert_same(norm, torch.nn.utils.clip_grad_norm_(theirs, limit, order), tolerance)
        assert_same(grads(ours), grads(theirs), tolerance)


@pytest.mark.parametrize("dtype", TOLERANCES)
def test_clipping_by_value(dtype, device):
    ours, theirs = twin_parameters([dtype], device)
    for lib, params in ((flow, ours), (torch, theirs)):
        params[2].grad[1], params[3].grad[9] = math.nan, -math.inf
        lib.nn.utils.clip_grad_value_(params, 0.7)
    assert_same(grads(ours), grads(theirs))


@pytest.mark.parametrize("order", [2, math.inf])
@pytest.mark.parametrize("value", [math.nan, math.inf])
def test_one_bad_element_shows_in_the_norm_and_the_flag(value, order, device):
    for place in (0, 5000, -1):
        tensors = grads(twin_parameters(["float32"], device, [3, 4, 5, 10_001])[0])
        flag = flow.zeros((), device=device)
        flow._C.scale_many(tensors, flow.ones(()), flag)
        assert flag.item() == 0
        tensors[-1][place] = value
        flow._C.scale_many(tensors, flow.ones(()), flag)
        assert flag.item() == 1
        assert str(flow.nn.utils.get_total_norm(tensors, order).item()) == str(value)


def test_a_parameter_listed_twice_is_scaled_twice(device):
    ours, theirs = twin_parameters(["float32"], device, [50_000])
    flow.nn.utils.clip_grad_norm_(ours * 2, 100.0)
    torch.nn.utils.clip_grad_norm_(theirs * 2, 100.0)
    assert_same(grads(ours), grads(theirs), 1e-5)


def test_bad_input_changes_nothing():
    param = flow.ones(2, requires_grad=True)
    param.grad = flow.ones(2)
    with pytest.raises(RuntimeError, match="1 element"):
        flow.nn.utils.clip_grads_with_norm_(param, 0.1, flow.ones(2))
    with pytest.raises(RuntimeError, match="floating"):
        flow.nn.utils.get_total_norm([param.grad, flow.arange(2)])
    with pytest.warns(UserWarning, match="empty generator"):
        flow.nn.utils.clip_grad_norm_(flow.nn.ReLU().parameters(), 1.0)
    assert param.grad.tolist() == [1, 1]
