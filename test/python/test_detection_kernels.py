"""The kernels of oneflow.vision.ops at their edges, against torchvision's in float64."""

import math

import pytest
import torch
import torchvision

import oneflow as flow
from oneflow.vision import ops
from twins import assert_same, assert_twin_calls, to_flow


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


@pytest.fixture(params=[False, True], ids=["any order", "deterministic"])
def _either_order(request):
    flow.use_deterministic_algorithms(request.param)
    yield
    flow.use_deterministic_algorithms(False)


def leaf(*shape):
    return torch.randn(shape, dtype=torch.float64, requires_grad=True)


def boxes_within(count, reach, side):
    corners = torch.rand(count, 2, dtype=torch.float64) * reach
    return torch.cat([corners, corners + torch.rand(count, 2) * side], 1)


def rois():
    """Some reach outside the image, and some are empty, reversed or on a pixel's edge."""
    odd = [[3, 3, 3, 3], [9, 8, 2, 1], [-90, -70, 200, 100], [1, 3, 17, 11], [60, 60, 70, 70]]
    boxes = torch.cat([boxes_within(20, 30, 20) - 6, torch.tensor(odd)])
    return torch.cat([torch.randint(2, (len(boxes), 1)), boxes], 1)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("count", [0, 1, 64, 65, 1000])
@pytest.mark.parametrize("limit", [0, 0.3, 0.7])
def test_suppression_keeps_torchvisions_boxes(count, limit, dtype, device):
    boxes, scores = boxes_within(count, 100, 60).to(dtype), torch.rand(count, dtype=dtype)
    assert_twin_calls(ops.nms, torchvision.ops.nms, boxes, scores, limit, device=device)
    arguments = boxes, scores, torch.randint(3, (count,)), limit
    assert_twin_calls(ops.batched_nms, torchvision.ops.batched_nms, *arguments, device=device)


def test_suppression_of_more_boxes_than_a_block_sweeps_at_once(device):
    boxes, scores = boxes_within(17000, 40, 60), torch.randint(99, (17000,)).double()
    assert_twin_calls(ops.nms, torchvision.ops.nms, boxes, scores, 0.4, device=device)


@pytest.mark.usefixtures("_either_order")
@pytest.mark.parametrize("aligned", [False, True])
@pytest.mark.parametrize("ratio", [-1, 2])
def test_roi_align(ratio, aligned, device):
    arguments = leaf(2, 11, 9, 12), rois(), (3, 4), 0.5, ratio, aligned
    assert_twin_calls(ops.roi_align, torchvision.ops.roi_align, *arguments, device=device)


@pytest.mark.parametrize("name", ["roi_align", "roi_pool"])
def test_boxes_come_as_a_tensor_or_a_list_and_may_be_none(name, device):
    ours, theirs = getattr(ops, name), getattr(torchvision.ops, name)
    for boxes in (rois(), [boxes_within(3, 9, 9), boxes_within(0, 9, 9), boxes_within(2, 9, 9)]):
        assert_twin_calls(ours, theirs, leaf(3, 11, 9, 12), boxes, 3, 0.5, device=device)
    x = flow.ones(1, 2, 3, 3, device=device, requires_grad=True)
    empty = ours(x, flow.zeros(0, 5, device=device), 2)
    empty.sum().backward()
    assert empty.shape == (0, 2, 2, 2) and not x.grad.any()


@pytest.mark.parametrize("pool", [ops.roi_align, ops.roi_pool])
def test_wild_boxes_end_at_once_and_a_bad_image_index_is_an_error(pool, device):
    x = flow.ones(1, 1, 4, 4, device=device)
    wild = [[0, -1e9, -1e9, 1e9, 1e9], [0, 0, 0, math.inf, 1e30], [0, *[math.nan] * 4]]
    assert (pool(x, flow.tensor(wild, device=device), 2) <= 1).all()
    with pytest.raises((IndexError, RuntimeError), match="out of"):
        pool(x, flow.tensor([[1.0, 0, 0, 2, 2]], device=device), 2).tolist()


def deformable(offset_scale, masked):
    offset = (leaf(3, 2 * 2 * 6, 5, 8).detach() * offset_scale).requires_grad_()
    options = {"stride": (2, 1), "padding": (2, 1), "dilation": (2, 1)}
    options["mask"] = leaf(3, 2 * 6, 5, 8) if masked else None
    return (leaf(3, 18, 9, 7), offset, leaf(6, 6, 3, 2), leaf(6) if masked else None), options


@pytest.mark.usefixtures("_either_order")
@pytest.mark.parametrize(("offset_scale", "masked"), [(0, True), (3, True), (1, False)])
def test_deform_conv2d(offset_scale, masked, device):
    tensors, options = deformable(offset_scale, masked)
    theirs = torchvision.ops.deform_conv2d
    assert_twin_calls(ops.deform_conv2d, theirs, *tensors, device=device, **options)


def test_16_bit_inputs_are_computed_in_float32(device):
    tensors, options = deformable(1, False)
    x, offset, weight = (to_flow(t, device).bfloat16() for t in tensors[:3])
    boxes = to_flow(rois(), device).float()
    for run in (
        lambda x: ops.roi_align(x, boxes, 3, 0.5),
        lambda x: ops.deform_conv2d(x, offset.to(x.dtype), weight.to(x.dtype), **options),
    ):
        assert flow.equal(run(x), run(x.float()).bfloat16())
        assert_same(flow.autograd.grad(run(x).sum(), x)[0].dtype, flow.bfloat16)


def test_bad_shapes_are_refused():
    x, ones = flow.ones(1, 4, 5, 5), flow.ones
    weight, offset = ones(2, 4, 3, 3), ones(1, 18, 3, 3)
    for message, call in [
        (r"idxs of shape \[2\]", lambda: ops.batched_nms(ones(3, 4), ones(3), ones(2), 0.5)),
        (r"\[K, 5\]", lambda: ops.roi_align(x, ones(2, 4), 2)),
        (r"\[L, 4\]", lambda: ops.roi_pool(x, [ones(2, 5)], 2)),
        ("height must be from 1", lambda: ops.roi_pool(x, flow.zeros(2, 5), 0)),
        ("must have 18 channels", lambda: ops.deform_conv2d(x, offset[:, 1:], weight)),
        (
            r"offset must be \[1, 18, 5, 5\]",
            lambda: ops.deform_conv2d(x, offset, weight, padding=1),
        ),
        ("mask of shape", lambda: ops.deform_conv2d(x, offset, weight, mask=offset)),
        ("does not fit", lambda: ops.deform_conv2d(x, offset, weight[:, :3])),
    ]:
        with pytest.raises(RuntimeError, match=message):
            call()
