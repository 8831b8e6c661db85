"""The pooling layers that are compositions, against PyTorch."""

import pytest
import torch

import oneflow as flow
from twins import assert_twin_calls, leaf, random_twins, to_flow

WINDOW = {"kernel_size": (3, 2, 3), "stride": (2, 1, 3), "padding": (1, 0, 1), "ceil_mode": True}
LAYERS = [
    ("MaxPool3d", {"kernel_size": 2}),
    ("MaxPool3d", {**WINDOW, "dilation": (2, 3, 1), "return_indices": True}),
    ("AvgPool3d", {"kernel_size": 2}),
    ("AvgPool3d", WINDOW),
    ("AvgPool3d", {**WINDOW, "count_include_pad": False}),
    ("AvgPool3d", {**WINDOW, "divisor_override": 5}),
    ("AdaptiveAvgPool3d", {"output_size": 1}),
    ("AdaptiveAvgPool3d", {"output_size": (4, None, 9)}),
    ("AdaptiveMaxPool3d", {"output_size": (None, 2, 3)}),
    ("AdaptiveMaxPool3d", {"output_size": 4, "return_indices": True}),
    ("LPPool1d", {"norm_type": 2, "kernel_size": 4, "ceil_mode": True}),
    ("LPPool2d", {"norm_type": 1.5, "kernel_size": (2, 1), "stride": 1}),
    ("LPPool3d", {"norm_type": 3, "kernel_size": 2}),
]
EXTENT = (6, 5, 7)


def input_for(name, *leading):
    """With many ties and zeros."""
    return torch.randint(3, (*leading, *EXTENT[: int(name[-2])])).double().requires_grad_()


@pytest.mark.parametrize(("name", "options"), LAYERS, ids=str)
def test_pooling_matches_pytorch(name, options, device):
    twins = random_twins(lambda nn: getattr(nn, name)(**options), device)
    for leading in ((2, 3), (3,), (0, 3)):
        assert_twin_calls(*twins, input_for(name, *leading), device=device)


@pytest.mark.parametrize("rank", [1, 2, 3])
def test_unpooling_matches_pytorch(rank, device):
    twins = random_twins(lambda nn: getattr(nn, f"MaxUnpool{rank}d")(3, 2, 1), device)
    pool = getattr(torch.nn, f"MaxPool{rank}d")(3, 2, 1, return_indices=True)
    for shape, size in (((2, 3, *EXTENT[:rank]), True), ((3, 5, 7, 5)[: rank + 1], False)):
        values, indices = pool(leaf(*shape).detach())
        args = values.requires_grad_(), indices, shape if size else None
        assert_twin_calls(*twins, *args, device=device)


@pytest.mark.parametrize("rank", [2, 3])
@pytest.mark.parametrize("size", [{"output_size": 3}, {"output_size": 1}, {"output_ratio": 0.7}])
def test_fractional_pooling_matches_pytorch(rank, size, device):
    torch.manual_seed(0)
    size = {key: (value,) * rank for key, value in size.items()}
    name = f"fractional_max_pool{rank}d"
    twins = [getattr(lib.nn.functional, name) for lib in (flow, torch)]
    x, samples = input_for(name, 2, 3), torch.rand(2, 3, rank).double()
    options = {"return_indices": True, "_random_samples": samples, **size}
    assert_twin_calls(*twins, x, 2, device=device, **options)
    ours, theirs = random_twins(
        lambda nn: getattr(nn, f"FractionalMaxPool{rank}d")(2, **size), device
    )
    assert ours(to_flow(x[0], device)).shape == tuple(theirs(x[0]).shape)


@pytest.mark.parametrize(
    "call",
    [
        lambda F, x: F.max_pool3d(x[0, 0], 2),
        lambda F, x: F.max_pool3d(x, (2, 2)),
        lambda F, x: F.max_pool3d(x, (5, 1, 1)),
        lambda F, x: F.avg_pool3d(x, 2, padding=(2, 0, 0)),
        lambda F, x: F.avg_pool3d(x, 2, divisor_override=0),
        lambda F, x: F.adaptive_max_pool3d(x[:, :, :0], 2),
        lambda F, x: F.max_unpool3d(x, x.long()[0], 2),
        lambda F, x: F.max_unpool3d(x, x.long(), 2, output_size=(8, 8, 10)),
        lambda F, x: F.fractional_max_pool3d(x, 2),
        lambda F, x: F.fractional_max_pool3d(x, 2, 4),
    ],
)
def test_bad_calls_raise_what_pytorch_raises(call):
    with pytest.raises((RuntimeError, ValueError)) as expected:
        call(torch.nn.functional, torch.ones(1, 2, 4, 4, 4))
    with pytest.raises(expected.type):
        call(flow.nn.functional, flow.ones(1, 2, 4, 4, 4))
