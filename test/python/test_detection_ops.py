"""oneflow.vision.ops against torchvision's C++ ops."""

import numpy as np
import pytest
import torch
import torchvision

import oneflow as flow
from oneflow.vision import ops

RANDOM = np.random.default_rng(0)
MAPS = RANDOM.normal(size=(2, 4, 13, 17))
# Some reach outside the maps, and the last two are empty and inside out.
CORNERS = np.sort(RANDOM.uniform(-8, 44, (12, 2, 2)), 1).reshape(-1, 4)
CORNERS = np.vstack([CORNERS, [5, 5, 5, 5], [20, 18, 9, 3]])
REGIONS = np.hstack([np.arange(14)[:, None] % 2, CORNERS])


def assert_same(call, device, *arrays):
    """The result, and the gradients of all the arrays."""
    outcomes = []
    for library, namespace, place in ((flow, ops, device), (torch, torchvision.ops, "cpu")):
        inputs = [library.tensor(array, device=place, requires_grad=True) for array in arrays]
        result = call(namespace, lambda x, new=inputs[0].new_tensor: new(x), *inputs)
        result.sin().sum().backward()
        outcomes.append([x.detach().cpu().numpy() for x in (result, *(x.grad for x in inputs))])
    for ours, theirs in zip(*outcomes, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-9, strict=True)


@pytest.mark.parametrize("aligned", [False, True])
@pytest.mark.parametrize("ratio", [-1, 2])
def test_roi_align(device, ratio, aligned):
    assert_same(
        lambda m, t, x: m.roi_align(x, t(REGIONS), (2, 3), 0.5, ratio, aligned), device, MAPS
    )


@pytest.mark.parametrize("name", ["roi_align", "roi_pool"])
@pytest.mark.parametrize("counts", [(9, 5), (0, 0)])
def test_regions_may_be_listed_by_image(device, name, counts):
    def call(m, t, x):
        return getattr(m, name)(x, [t(CORNERS[: counts[0]]), t(CORNERS[14 - counts[1] :])], 3, 0.4)

    assert_same(call, device, MAPS)


@pytest.mark.parametrize("masked", [False, True])
def test_deform_conv2d(device, masked):
    random = np.random.default_rng(1)
    shapes = [(2, 24, 7, 15), (6, 2, 3, 2), (6,), *[(2, 12, 7, 15)] * masked]

    def call(m, t, x, offset, weight, bias, mask=None):
        return m.deform_conv2d(x, offset, weight, bias, (2, 1), (1, 0), (1, 2), mask)

    assert_same(call, device, MAPS, *(2 * random.normal(size=shape) for shape in shapes))


@pytest.mark.parametrize("count", [0, 1, 2500])
def test_suppression_keeps_torchvisions_boxes(device, count):
    random = np.random.default_rng(count)
    corner, size = random.uniform(1, 60, (2, count, 2))
    arrays = (
        np.hstack([corner, corner + size]),
        random.permutation(count) * 1.0,
        np.arange(count) % 3,
    )
    ours, theirs = [flow.tensor(x, device=device) for x in arrays], list(map(torch.tensor, arrays))
    assert ops.nms(*ours[:2], 0.5).tolist() == torchvision.ops.nms(*theirs[:2], 0.5).tolist()
    assert (
        ops.batched_nms(*ours, 0.3).tolist() == torchvision.ops.batched_nms(*theirs, 0.3).tolist()
    )


def test_bad_shapes_are_named():
    x = flow.ones(1, 2, 4, 4)
    for text, call in [
        ("nms: 3 boxes have scores", lambda: ops.nms(flow.ones(3, 4), flow.ones(2), 0.5)),
        (r"roi_align: .*\[K, 5\]", lambda: ops.roi_align(x, flow.ones(3, 4), 2)),
        ("roi_pool: the output size", lambda: ops.roi_pool(x, flow.zeros(3, 5), 0)),
        (
            r"offset must be \[1, 2, 4, 4\]",
            lambda: ops.deform_conv2d(x, x[..., 1:], x[..., :1, :1]),
        ),
    ]:
        with pytest.raises(RuntimeError, match=text):
            call()
